//! Memory tables: their definitions, the statements that write them, transactions, partitions and files.

mod copy;
mod definitions;
mod durability;
mod partitions;
mod random;
mod transactions;
mod writes;

use postgres::{Client, NoTls};

use crate::rig::{Linkwire, PASSWORD, Sql};

/// A server on which `sql` has run, and the admin's connection.
fn server_with(sql: &str) -> (Linkwire, Client) {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(sql);
    (linkwire, db)
}

fn new_user(linkwire: &Linkwire, name: &str) -> Client {
    linkwire.connect().run(&format!("CREATE USER {name} PASSWORD '{PASSWORD}'"));
    linkwire.login().user(name).connect(NoTls).unwrap()
}
