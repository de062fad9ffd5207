//! What is known of a load besides its rows. It is kept as JSON, so these names are part of the
//! data folder's format: a new field needs `#[serde(default)]`, and none may be renamed.

use serde::{Deserialize, Serialize};

use crate::types::Column;

/// All times are in microseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VersionMetadata {
    pub columns: Vec<Column>,
    /// Positions in `columns`.
    pub primary_key: Vec<usize>,
    /// For each column, where it comes from, unless it is computed.
    pub origins: Vec<Option<Origin>>,
    /// A checksum of the views and the server addresses that the query was read through.
    pub fingerprint: u32,
    /// When the load began to read.
    pub read_at: i64,
    /// When all rows were last compared with the source, or read from it.
    pub verified_at: i64,
    /// Only an incremental table has one.
    #[serde(rename = "bookmark")]
    pub checkpoint: Option<Checkpoint>,
    /// For a memory table, how many values its identity column has been given.
    #[serde(default)]
    pub identities: i64,
    #[serde(default)]
    pub model: std::sync::Arc<super::SourceModel>,
    /// Only a streamed table has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscription: Option<super::Subscription>,
    /// How long it last took to compare or read all rows.
    #[serde(default)]
    pub verify_cost: i64,
    /// What the source's counters of deletes said before that.
    #[serde(default)]
    pub deletions: String,
    /// The oldest [`Self::read_at`] of the cached tables that it was made from, directly or not.
    #[serde(default)]
    pub inputs_at: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<std::sync::Arc<StandIn>>,
}

impl VersionMetadata {
    /// Whether a streamed table need not save this in place of `saved`, since it only says that time has passed.
    pub fn only_ages(&self, saved: &Self) -> bool {
        self.subscription.is_some() && self.subscription == saved.subscription && self.verified_at == saved.verified_at
    }
}

/// The source table that a cached table stands in for, in enough detail to bind a query while the source is down.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StandIn {
    pub server: String,
    pub address: String,
    pub login: Option<String>,
    /// Its database, which is empty where there are none above schemas, its schema and its name.
    pub path: [String; 3],
    /// Whether a name may leave out its database, and its schema.
    pub may_omit: [bool; 2],
    /// Whether another name at the source differs from one of those parts only in letter case.
    pub has_twin: bool,
    /// The hidden ones come last.
    pub columns: Vec<Column>,
    pub visible: usize,
    pub key: Vec<usize>,
    /// For each of `columns`, its position in the cached table, if it is there.
    pub cached_at: Vec<Option<usize>>,
    pub is_filtered: bool,
}

/// A column at a linked server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub server: String,
    /// None for a column of an `OPENQUERY`.
    pub table: Option<String>,
    pub column: String,
    pub native_type: String,
    /// Whether it is never NULL, there and in the cached table.
    pub not_null: bool,
}

/// Where the next delta starts. Values of the incremental key are held as whole numbers: a
/// timestamp's microseconds, a date's days, a rowversion's eight bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The incremental key's position in the columns.
    pub column: usize,
    /// None until a row with a usable value has been read.
    pub watermark: Option<i64>,
    /// The greatest value read that was not in the future by any of the source's clocks.
    pub newest: Option<i64>,
    /// How far the source's wall clock was behind UTC, which shows when it is set back.
    pub clock_lag: i64,
    /// Whether so many rows are within the overlap that a delta compares before it reads.
    #[serde(rename = "crowded")]
    pub large_overlap: bool,
    /// The checksum of the rows within the overlap that the query's filter leaves out.
    pub excluded: Option<String>,
    /// What `now()` stood for in the query's filter, if that depends on it.
    pub filtered_at: Option<i64>,
}
