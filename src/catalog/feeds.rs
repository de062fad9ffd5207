//! What is kept of change streams: where each streamed table stands, and the feeds that may have left something at a source.

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::rows::{Json, json, select};
use super::{Catalog, Flush, Reader};
use crate::error::Result;
use crate::types::Column;

/// One feed serves the tables that are read from one database under one login.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeedName {
    pub server: String,
    /// The user of a mapping, or `None` for the URL's.
    pub login: Option<String>,
    /// `None` for the URL's, and where one log serves all.
    pub database: Option<String>,
}

/// A place in a source's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    pub number: u64,
    /// Tells a log file from a later one of the same name. 0 if it is not known.
    pub file_time: u32,
}

/// What a source's catalog says of a table, for noticing the changes that its log leaves out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// If this changes, the table must be subscribed to again.
    pub definition: String,
    /// If this changes, all its rows must be read again.
    pub contents: String,
}

/// A streamed table's tie to its feed. It is kept as JSON, with the rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub feed: FeedName,
    /// The parts of the source table's name, of which the last two are its schema and its own.
    pub path: Vec<String>,
    /// The cached table's key, by the source's names.
    pub key: Vec<Column>,
    /// PostgreSQL's publication that has the table.
    pub publication: String,
    /// Tells the log from that of another server or timeline. It is empty while the table does not follow.
    pub origin: String,
    /// The rows have every transaction up to here.
    pub position: LogPosition,
    pub signature: Signature,
    /// Whether something before that position may have changed rows unseen, and they have not been compared since.
    pub is_doubted: bool,
}

impl Subscription {
    /// The source table's schema and name.
    pub fn table(&self) -> [&str; 2] {
        self.path.last_chunk().map_or([""; 2], |parts| parts.each_ref().map(String::as_str))
    }
}

impl Catalog {
    /// Notes a feed before it makes anything at its source, so that no crash leaves that there for good.
    pub fn note_feed(&self, feed: &FeedName) -> Result<()> {
        self.transact(Flush::Now, |database| database.execute("REPLACE INTO feeds VALUES (?)", [Json(feed)])).map(drop)
    }

    pub fn forget_feed(&self, feed: &FeedName) -> Result<()> {
        let delete = "DELETE FROM feeds WHERE name = ?";
        self.transact(Flush::Later, |database| database.execute(delete, params![Json(feed)])).map(drop)
    }
}

impl Reader<'_> {
    pub fn feeds(&self) -> Result<Vec<FeedName>> {
        select(&self.0, "SELECT name FROM feeds", [], |row| json(row, "name"))
    }
}
