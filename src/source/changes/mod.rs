//! A source's log of changes, as a feed of cached tables needs it.
//!
//! The log tells only *which* rows changed. Their values are then read by key, in one snapshot of the source, with the
//! cached query itself. So no value is decoded twice, a filter and the login's rights apply as in any load, and a row that
//! was logged and rolled back does no harm.
//!
//! That gives the source's exact state if every transaction that the snapshot sees has been read from the log. A
//! [`Horizon`] says how far that is, and which of the transactions that were read the snapshot does not see yet.

mod dirty;
mod inbox;

use std::sync::Arc;

use async_trait::async_trait;

use super::Server;
use super::fetch::fetch;
use super::pool::Pool;
use crate::catalog::{Signature, Subscription};
use crate::error::{Error, Result, SqlState};
pub use dirty::{Changes, Dirty, Keys, Scope};
pub use inbox::{Commit, Inbox, Mark};

/// Which log is meant.
pub struct LogPlace {
    /// Connections of the log's own, so that it waits for no query.
    pub pool: Arc<Pool>,
    pub database: Option<String>,
    /// The name of whatever is made at the source.
    pub name: String,
}

/// The part of a log that can be read now.
pub struct Span {
    /// See [`Subscription::origin`].
    pub origin: String,
    pub oldest: u64,
    pub newest: u64,
}

/// How a snapshot lies to the log.
pub struct Horizon {
    /// The snapshot sees no transaction that ends after this.
    pub end: u64,
    pub sees: Sees,
    /// One for each table, as the snapshot has it.
    pub signatures: Vec<Signature>,
}

/// For each of some transactions, oldest first, whether a snapshot is certain to see it.
pub type Sees = Box<dyn Fn(&[Mark]) -> Vec<bool> + Send + Sync>;

/// Why the changes since a position cannot be had.
pub struct Lost(pub String);

#[async_trait]
pub trait Log: Send + Sync {
    /// Makes the log carry a table's changes, or says what the source lacks. It fills in the origin, the signature, and a
    /// position such that any later snapshot sees all that the log will not carry from there.
    async fn subscribe(&self, table: &mut Subscription) -> Result<()>;

    async fn span(&self) -> Result<Span>;

    /// Reads from the inbox's position on, for as long as it can.
    async fn read(&self, tables: &[Subscription], inbox: &Inbox) -> Result<Lost>;

    /// Begins the snapshot in which `server` is read, and places it.
    async fn horizon(&self, server: &Server, tables: &[Subscription]) -> Result<Horizon>;

    /// Makes the source send its log up to its present end, if it may be holding some back.
    async fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// DDL that comes after a snapshot can hide a table's rows from it. For tables that have been read, this fails with
    /// 40001 if some did, or else returns a position before which the log tells of any.
    async fn confirm(&self, _server: &Server, _tables: &[Subscription]) -> Result<u64> {
        Ok(0)
    }

    /// The bytes of log that the source keeps for this feed alone.
    async fn held_bytes(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Lets the source remove its log. All positions are then lost.
    async fn give_up(&self) -> Result<()> {
        Ok(())
    }

    /// Removes what was made at the source for other tables than these, and with none, all of it.
    async fn tidy(&self, _kept: &[Subscription]) -> Result<()> {
        Ok(())
    }

    /// A position as the source's own tools show it.
    fn show(&self, position: u64) -> String {
        position.to_string()
    }
}

impl LogPlace {
    pub(super) async fn rows<const N: usize>(&self, text: &str, parameters: &[&str]) -> Result<Vec<[String; N]>> {
        match self.rows_on(&self.pool, text, parameters).await {
            // A MySQL session keeps the global rights that it logged in with.
            Err(why) if *why.state() == SqlState::INSUFFICIENT_PRIVILEGE => {
                self.pool.close_idle();
                self.rows_on(&self.pool, text, parameters).await
            }
            outcome => outcome,
        }
    }

    /// The first row. If there is none, all its fields are empty.
    pub(super) async fn row<const N: usize>(&self, text: &str, parameters: &[&str]) -> Result<[String; N]> {
        Ok(first(self.rows(text, parameters).await?))
    }

    pub(super) async fn rows_on<const N: usize>(
        &self,
        pool: &Arc<Pool>,
        text: &str,
        parameters: &[&str],
    ) -> Result<Vec<[String; N]>> {
        pool.ask(self.database.as_deref(), |connection| Box::pin(fetch(connection, text, parameters))).await
    }
}

pub(super) fn first<const N: usize>(rows: Vec<[String; N]>) -> [String; N] {
    rows.into_iter().next().unwrap_or_else(|| std::array::from_fn(|_| String::new()))
}

/// The error for a source that lacks a setting, with what to run there.
pub(super) fn unprepared(problem: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Error {
    crate::error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{problem}").hint(format!("At the source, run: {remedy}"))
}

/// As [`unprepared`], for a right.
pub(super) fn unentitled(problem: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Error {
    crate::error!(INSUFFICIENT_PRIVILEGE, "{problem}").hint(format!("At the source, run as an administrator: {remedy}"))
}

pub(super) fn unstreamable(table: &Subscription, reason: &str) -> Error {
    crate::error!(FEATURE_NOT_SUPPORTED, "table \"{}\" cannot be streamed: {reason}", table.path.join("."))
        .hint("Use mode 'incremental' or 'single'.")
}
