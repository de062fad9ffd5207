//! What is known of a load besides its rows. It is kept as JSON, so these names are part of the
//! data folder's format: a new field needs `#[serde(default)]`, and none may be renamed.

use serde::{Deserialize, Serialize};

use crate::types::Column;

/// All times are in microseconds since 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
