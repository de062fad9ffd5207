//! linkwire: a PostgreSQL-protocol server that links SQL Server, MySQL, PostgreSQL and SQLite.
//!
//! A statement flows down this list, and a module imports only from those below it.
//! `docs/architecture.md` follows a query and a load through them.

pub mod error;
pub mod functions;
pub mod types;
