//! What goes to a source, as which SQL, and that the answer is PostgreSQL's all the same.

mod columns;
pub mod fixture;
pub mod imitated;
mod indexes;
mod joins;
mod literals;
mod sqlserver;
mod traffic;
mod windows;

use postgres::Client;

use crate::rig::{Linkwire, Scripted, Source, Sql, TableDefinition};

/// A linkwire of its own with the source linked as `src`.
fn linked(source: &Source) -> (Linkwire, Client) {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(&source.link("src"));
    (linkwire, db)
}

/// A linkwire of its own with a scripted SQL Server linked as `src`.
fn scripted(tables: &'static [TableDefinition]) -> (Linkwire, Client) {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(&Scripted::start(tables).link("src"));
    (linkwire, db)
}

/// The one statement that a query would send to its source, as `EXPLAIN` shows it.
fn remote_statement(db: &mut Client, query: &str) -> String {
    let plan = db.rows(&format!("EXPLAIN {query}"));
    let statements: Vec<&str> = plan.iter().filter_map(|line| line.trim_start().strip_prefix("SQL: ")).collect();
    assert_eq!(statements.len(), 1, "{plan:?}");
    statements[0].into()
}

/// The rows of a query, and how many rows each remote statement returned for it.
fn traffic(db: &mut Client, query: &str) -> (Vec<String>, Vec<usize>) {
    let counts = "SELECT row_count FROM linkwire.remote_queries";
    let before = db.rows(counts).len();
    let rows = db.rows(query);
    (rows, db.rows(counts)[before..].iter().map(|count| count.parse().unwrap()).collect())
}

/// A table of the numbers from 1, as `id`, with more columns that `values` computes from `n`.
fn numbers(source: &Source, count: usize, columns: &str, values: &str) -> String {
    let table = source.table(&format!("id int PRIMARY KEY, {columns}"));
    let digit = format!("({})", (0..10).map(|d| format!("SELECT {d} AS d")).collect::<Vec<_>>().join(" UNION ALL "));
    let all = format!(
        "SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS n
         FROM {digit} a, {digit} b, {digit} c, {digit} e, {digit} f"
    );
    source.run(&format!("INSERT INTO {table} SELECT n, {values} FROM ({all}) AS counted WHERE n <= {count}"));
    table
}
