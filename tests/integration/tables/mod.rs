//! Memory tables: their definitions, the statements that write them, transactions, partitions and files.

mod copy;
mod definitions;
mod durability;
mod partitions;
mod random;
mod writes;

use postgres::Client;

use crate::rig::{Linkwire, Sql};

/// A server on which `sql` has run, and the admin's connection.
fn server_with(sql: &str) -> (Linkwire, Client) {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(sql);
    (linkwire, db)
}
