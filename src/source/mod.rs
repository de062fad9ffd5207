//! Linked servers: several kinds of database behind one trait, each with a pool and cached metadata.
//!
//! A [`Server`] is all that other modules see. It finds tables (`tables`), describes `OPENQUERY`
//! texts (`passthrough`) and streams results (`stream`) on connections from its `pool`. What differs
//! between databases is behind the traits of `driver`, in one folder for each, listed in [`WRAPPERS`].

mod address;
mod certificate;
pub mod changes;
mod datum;
pub mod dialect;
mod driver;
mod fetch;
mod lexer;
mod link;
mod lookup;
mod model;
mod mysql;
pub mod odbc;
mod options;
mod outlet;
mod parts;
mod passthrough;
mod pool;
pub mod postgres;
mod server;
mod servers;
mod sink;
mod snapshots;
mod source_model;
mod spill;
mod sqlite;
mod sqlserver;
mod stream;
mod tables;
mod tls;
mod transaction;
mod ttl_cache;

pub use address::without_secrets;
pub use certificate::end_point_hash;
pub use datum::reduced;
pub use driver::Reads;
pub use link::Link;
pub use model::{
    Clock, Effect, Entry, Listing, Passthrough, RemoteColumn, RemoteStatement, RemoteTable, Status, TablePath,
};
pub use parts::{Divisible, LEAST_ROWS};
pub use server::Server;
pub use servers::Servers;
pub use snapshots::Snapshots;
pub use spill::spool;
pub use transaction::Transaction;

/// The kinds of source that `FOREIGN DATA WRAPPER` can name.
const WRAPPERS: &[&driver::Wrapper] =
    &[&mysql::WRAPPER, &odbc::WRAPPER, &postgres::WRAPPER, &sqlite::WRAPPER, &sqlserver::WRAPPER];

/// What `FOREIGN DATA WRAPPER` may be followed by.
pub fn wrapper_names() -> impl Iterator<Item = &'static str> {
    WRAPPERS.iter().map(|wrapper| wrapper.name)
}

/// Whether a wrapper reads a URL without a colon as a file's path.
pub fn takes_paths(wrapper: &str) -> bool {
    WRAPPERS.iter().any(|known| known.name == wrapper && known.takes_paths)
}
