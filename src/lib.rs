//! linkwire: a PostgreSQL-protocol server that links SQL Server, MySQL, PostgreSQL and SQLite.
//!
//! A statement flows from `wire` through `session`, `tables`, `cache`, `engine`, `remote`, `store`, `source`,
//! `catalog`, `sql`, `functions` and `types`, and a module imports only from those after it.
//! `http` stands beside `wire`. `docs/architecture.md` follows a query and a load through them.

pub mod allocator;
pub mod cache;
pub mod catalog;
pub mod cli;
pub mod engine;
pub mod error;
pub mod functions;
pub mod http;
pub mod remote;
pub mod session;
pub mod source;
pub mod sql;
pub mod store;
pub mod tables;
pub mod types;
pub mod wire;

/// Parsing, binding and planning recurse as deeply as a statement nests. The pages of a stack that
/// are never reached cost nothing.
const STACK_SIZE: usize = 64 << 20;
