//! How a cached table stands at one moment, for `linkwire.caches`, the status page and the metrics.

use super::control_row::describe;
use super::table::{Definition, Outcomes, Status};
use super::watermark::Kind;
use crate::catalog::{LoadType, Object, RelationId, Rights, VersionMetadata};
use crate::storage::Version;
use crate::txn::CachedTable;

pub struct Summary {
    pub id: RelationId,
    pub schema: String,
    pub name: String,
    pub mode: &'static str,
    pub state: &'static str,
    pub current: Option<Version>,
    pub bytes: usize,
    pub resident_bytes: usize,
    pub next_refresh_at: Option<i64>,
    pub next_verify_at: Option<i64>,
    pub last_error: Option<String>,
    /// Only for its owner, since a hook may hold any SQL.
    pub options: Option<String>,
    pub query: String,
    /// The load that is running, and how many rows it has read.
    pub running: Option<(LoadType, usize)>,
    pub outcomes: Outcomes,
}

impl Summary {
    pub(super) fn of(
        Definition { relation, options, .. }: &Definition,
        rows: Option<&CachedTable>,
        status: &Status,
        rights: &Rights,
    ) -> Self {
        let versions = rows.map_or(&[][..], |rows| &rows.versions);
        let current = versions.last().cloned();
        Self {
            id: relation.id,
            schema: relation.schema.clone(),
            name: relation.name.clone(),
            mode: options.mode.name(),
            state: match &current {
                _ if rows.is_some_and(|rows| rows.staleness().is_some()) => "stale",
                _ if status.running.is_some() => "loading",
                _ if status.last_error.is_some() => "failed",
                None => "loading",
                Some(_) => "ready",
            },
            current,
            bytes: Version::bytes(versions),
            resident_bytes: Version::resident_bytes(versions),
            next_refresh_at: status.refresh.due,
            next_verify_at: status.verify.due,
            last_error: status.last_error.as_ref().map(describe),
            options: rights
                .owns(&Object::Relation(relation.id))
                .then(|| serde_json::json!(relation.cache_options()).to_string()),
            query: relation.query.clone(),
            running: status.running.as_ref().map(|load| (load.load_type, load.progress.lock().rows_read)),
            outcomes: status.outcomes,
        }
    }

    pub fn rows(&self) -> Option<usize> {
        self.current.as_ref().map(|version| version.snapshot.rows())
    }

    pub(super) fn metadata(&self) -> Option<&VersionMetadata> {
        self.current.as_ref().map(|version| &*version.metadata)
    }

    pub(super) fn watermark(&self) -> Option<String> {
        let (metadata, mark) = self.metadata().and_then(|metadata| Some((metadata, metadata.checkpoint.as_ref()?)))?;
        Kind::of(&metadata.columns[mark.column], metadata.origins[mark.column].as_ref()).ok()?.text(mark.watermark?)
    }
}
