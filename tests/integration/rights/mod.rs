//! Who may do what, under which login at a source, and what stays secret.

mod activity;
mod catalogs;
mod grants;
mod mappings;
mod secrets;

use postgres::{Client, NoTls};

use crate::rig::{Fails, Linkwire, PASSWORD, Source, Sql};

/// The server `s` with a table `t` of one row, a view `v` and a cached table `c` of it, and the
/// users `ann` and `bob`, who have been granted nothing.
struct Office {
    admin: Client,
    ann: Client,
    bob: Client,
    linkwire: Linkwire,
    _source: Source,
}

impl Office {
    fn new() -> Self {
        let (linkwire, source) = (Linkwire::start(), Source::sqlite());
        source.run("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (7)");
        let mut admin = linkwire.connect();
        admin.run(&source.link("s"));
        admin.run("CREATE VIEW v AS SELECT * FROM s...t");
        admin.run("CREATE CACHED TABLE c WITH (mode = 'multi', refresh = 'manual') AS SELECT * FROM s...t");
        let [ann, bob] = ["ann", "bob"].map(|name| new_user(&linkwire, name));
        Self { admin, ann, bob, linkwire, _source: source }
    }
}

fn new_user(linkwire: &Linkwire, name: &str) -> Client {
    linkwire.connect().run(&format!("CREATE USER {name} PASSWORD '{PASSWORD}'"));
    log_in(linkwire, name)
}

fn log_in(linkwire: &Linkwire, name: &str) -> Client {
    linkwire.login().user(name).connect(NoTls).unwrap()
}

/// Expects each of the statements, which have `;` between them, to be refused for lack of a right.
#[track_caller]
fn denied(user: &mut Client, statements: &str) {
    for statement in statements.split(';') {
        user.fails(statement, "42501", "");
    }
}
