//! The history of loads: the rows behind `linkwire.control_table`.
//!
//! A row is written as `RUNNING` when its load starts. The transaction that commits the load's rows
//! also turns it into `SUCCESS`, so a row still `RUNNING` at start-up is a load that a crash cut off.

use std::sync::Arc;

use rusqlite::{Connection, Row, params};

use super::rows::{advance_counter, select};
use super::{Catalog, Flush, Reader, Relation, RelationId};
use crate::error::Result;

const INTERRUPTED: &str = "interrupted: the server stopped during the load";

/// Rows kept for each table, besides those of versions that can still be read.
const KEPT_PER_TABLE: i64 = 1000;

/// Rows kept in all for tables whose first load failed.
const KEPT_WITHOUT_TABLE: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadType {
    Full,
    Incremental,
    Verify,
    /// A run of a job, which is recorded as a load is.
    Job,
}

impl LoadType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "FULL",
            Self::Incremental => "INCREMENTAL",
            Self::Verify => "VERIFY",
            Self::Job => "JOB",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub inserted: i64,
    pub updated: i64,
    pub deleted: i64,
}

/// Names a load: `sno` among all loads, and `batch` among those of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadId {
    pub sno: i64,
    pub batch: i64,
}

/// How a load ended.
#[derive(Clone, Debug)]
pub struct LoadOutcome {
    pub sno: i64,
    pub load_type: LoadType,
    pub succeeded: bool,
    pub counts: Counts,
    pub duration_ms: i64,
    pub error: Option<String>,
}

#[derive(Clone)]
pub struct LoadRecord {
    pub id: LoadId,
    pub table: RelationId,
    pub schema: String,
    pub name: String,
    pub source: String,
    pub load_type: String,
    pub status: String,
    /// Microseconds since 1970.
    pub started_at: i64,
    /// When the last successful load before this one started.
    pub previous_at: Option<i64>,
    pub counts: Counts,
    pub duration_ms: Option<i64>,
    pub error: Option<String>,
}

impl Catalog {
    /// Adds a `RUNNING` row, and prunes the table's oldest.
    pub fn begin_load(&self, table: &Relation, source: &str, load_type: LoadType, now: i64) -> Result<LoadId> {
        self.transact(Flush::Later, |database| {
            // The table may never be committed, and a later one must not inherit its history.
            advance_counter(database, "relation", table.id.0.into())?;
            let id = database.query_row(
                "INSERT INTO loads (table_id, batch_id, schema, name, source, load_type, status, started_at, previous_at)
                 SELECT ?1, coalesce(max(batch_id), 0) + 1, ?2, ?3, ?4, ?5, 'RUNNING', ?6,
                        (SELECT started_at FROM loads WHERE table_id = ?1 AND status = 'SUCCESS' ORDER BY batch_id DESC)
                 FROM loads WHERE table_id = ?1 RETURNING sno, batch_id",
                params![table.id.0, table.schema, table.name, source, load_type.name(), now],
                load_id,
            )?;
            database.execute(
                "DELETE FROM loads WHERE table_id = ?1 AND batch_id <= ?2
                 AND batch_id NOT IN (SELECT batch_id FROM versions WHERE table_id = ?1)",
                params![table.id.0, id.batch - KEPT_PER_TABLE],
            )?;
            Ok(id)
        })
    }

    /// Records the end of a load that commits no rows.
    pub fn end_load(&self, outcome: &LoadOutcome) -> Result<()> {
        self.transact(Flush::Later, |database| end(database, outcome))
    }

    /// Marks as failed the loads that were running when the server last ended.
    pub fn fail_interrupted_loads(&self) -> Result<()> {
        let update = "UPDATE loads SET status = 'FAILED', error = ? WHERE status = 'RUNNING'";
        self.transact(Flush::Later, |database| database.execute(update, [INTERRUPTED])).map(drop)
    }

    /// Prunes the rows of loads that left no table behind.
    pub fn prune_stray_loads(&self) -> Result<()> {
        let delete = "DELETE FROM loads WHERE sno IN (SELECT sno FROM loads WHERE status <> 'RUNNING'
                      AND table_id NOT IN (SELECT id FROM relations) ORDER BY sno DESC LIMIT -1 OFFSET ?)";
        self.transact(Flush::Later, |database| database.execute(delete, [KEPT_WITHOUT_TABLE]))?;
        Ok(())
    }
}

impl Reader<'_> {
    /// The last `limit` loads of a table or runs of a job, newest first.
    pub fn loads(&self, table: RelationId, limit: usize) -> Result<Vec<LoadRecord>> {
        let query = "SELECT * FROM loads WHERE table_id = ? ORDER BY batch_id DESC LIMIT ?";
        select(&self.0, query, params![table.0, i64::try_from(limit).unwrap_or(-1)], |row| {
            Ok(LoadRecord {
                id: load_id(row)?,
                table: RelationId(row.get("table_id")?),
                schema: row.get("schema")?,
                name: row.get("name")?,
                source: row.get("source")?,
                load_type: row.get("load_type")?,
                status: row.get("status")?,
                started_at: row.get("started_at")?,
                previous_at: row.get("previous_at")?,
                counts: Counts {
                    inserted: row.get("inserted")?,
                    updated: row.get("updated")?,
                    deleted: row.get("deleted")?,
                },
                duration_ms: row.get("duration_ms")?,
                error: row.get("error")?,
            })
        })
    }

    /// The tables and jobs that have loads on record, also those that were never committed.
    pub fn loaded_tables(&self) -> Result<Vec<RelationId>> {
        let skip_scan = "WITH RECURSIVE ids(id) AS (
                             SELECT min(table_id) FROM loads
                             UNION ALL SELECT (SELECT min(table_id) FROM loads WHERE table_id > id) FROM ids WHERE id NOT NULL
                         ) SELECT id FROM ids WHERE id NOT NULL";
        select(&self.0, skip_scan, [], |row| row.get(0).map(RelationId))
    }
}

impl LoadRecord {
    /// Whether a crash cut it off.
    pub fn was_interrupted(&self) -> bool {
        self.error.as_deref() == Some(INTERRUPTED)
    }

    /// With the name that its table has now, if that still exists.
    pub fn named_after(self, table: Option<&Arc<Relation>>) -> Self {
        match table {
            Some(table) => Self { schema: table.schema.clone(), name: table.name.clone(), ..self },
            None => self,
        }
    }
}

impl LoadOutcome {
    pub fn status(&self) -> &'static str {
        if self.succeeded { "SUCCESS" } else { "FAILED" }
    }
}

pub(super) fn end(database: &Connection, outcome: &LoadOutcome) -> rusqlite::Result<()> {
    let LoadOutcome { sno, load_type, counts: Counts { inserted, updated, deleted }, duration_ms, error, .. } = outcome;
    database.execute(
        "UPDATE loads SET load_type = ?, status = ?, inserted = ?, updated = ?, deleted = ?, duration_ms = ?, error = ?
         WHERE sno = ?",
        params![load_type.name(), outcome.status(), inserted, updated, deleted, duration_ms, error, sno],
    )?;
    Ok(())
}

fn load_id(row: &Row) -> rusqlite::Result<LoadId> {
    Ok(LoadId { sno: row.get("sno")?, batch: row.get("batch_id")? })
}
