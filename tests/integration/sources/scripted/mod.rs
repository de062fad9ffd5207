//! What a real SQL Server does and Babelfish does not, played by a scripted one as Microsoft's documentation describes it.

mod catalog;
mod changes;
mod logins;
mod reads;
mod statements;

use postgres::Client;

use super::{linked_by, with_options};
use crate::rig::{Linkwire, Reply, Scripted, TableDefinition};

const LEDGER: TableDefinition = ("ledger", &["id int PRIMARY KEY", "amount int", "changed bigint"]);
const CLOCK: &str = "2025-01-10 08:00:00|2025-01-10 08:00:00";
/// What SQL Server computes for the text by which linkwire tries out its checksums.
const SAMPLE_DIGEST: &str = "43661078152567411";

/// A scripted server that is linked as `s`, and may be written.
fn linked(tables: &'static [TableDefinition]) -> (Scripted, Linkwire, Client) {
    let server = Scripted::start(tables);
    server.on("SYSUTCDATETIME", Reply::rows([CLOCK]));
    server.on("AS digest|", Reply::rows([SAMPLE_DIGEST]));
    let (linkwire, db) = linked_by(&with_options(&server.link("s"), "writable 'true'"));
    (server, linkwire, db)
}

/// A row of `sp_describe_first_result_set`, for a column given as `name|type|bytes|precision|scale`. `origin` is what
/// browse mode adds: `server|database|schema|table|column`.
fn described(column: &str, origin: &str) -> String {
    let [name, ty, bytes, precision, scale] = column.split('|').collect::<Vec<_>>()[..] else { panic!("{column}") };
    format!("0|1|{name}|1|0|{ty}|{bytes}|{precision}|{scale}{}{origin}", "|".repeat(14))
}

/// Gives every `OPENQUERY` text and view these columns.
fn describe_as(server: &Scripted, columns: &[&str]) {
    server.on("sp_describe_first_result_set", Reply::rows(columns.iter().map(|column| described(column, "||||"))));
}
