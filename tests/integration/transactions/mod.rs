//! Transactions that meet: isolation, locks, definitions, and procedures that must finish.
//!
//! The cases in which no statement waits are in `tests/slt/transactions`.

mod definitions;
mod hints;
mod isolation;
mod procedures;
mod row_locks;
mod server;
mod table_locks;

/// The table that most tests start with.
const ACCOUNTS: &str = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)";
const ALL: &str = "SELECT * FROM t ORDER BY id";
