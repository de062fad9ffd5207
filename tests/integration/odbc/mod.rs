//! Sources that are reached through ODBC, on Debian's drivers.

mod jobs;
mod process;
mod strings;
mod types;

use postgres::Client;

use crate::rig::{Linkwire, Source, Sql};

/// Each driver, in its source's own dialect and in the generic one. MariaDB's finds no primary key in Oracle's MySQL,
/// which the generic dialect depends on.
fn sources() -> [Source; 5] {
    [
        Source::postgres().through_odbc("own"),
        Source::mysql().through_odbc("own"),
        Source::postgres().through_odbc("generic"),
        Source::mariadb().through_odbc("generic"),
        Source::sqlite().through_odbc("generic"),
    ]
}

/// A linkwire with the source linked as `s`, with more options.
fn linked(source: &Source, options: &str) -> (Linkwire, Client) {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(&format!("{}{options}); SET TimeZone = 'UTC'", source.link("s").strip_suffix(')').unwrap()));
    (linkwire, db)
}

/// The statements that a query sends.
fn sent(db: &mut Client, query: &str) -> String {
    let plan = db.rows(&format!("EXPLAIN {query}"));
    plan.iter().filter_map(|line| line.trim().strip_prefix("SQL: ")).collect::<Vec<_>>().join("\n")
}
