//! Reading tables back from the data folder at a start.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Budget, Disk, IndexedSnapshot, Layout, Part, Segment, Snapshot, Version, files, log};
use crate::catalog::{LogEntry, Relation, RelationId, SavedVersion};
use crate::error::Result;
use crate::{bail, error};

/// A memory table's checkpoint with its log replayed.
pub struct RestoredTable {
    pub rows: Snapshot,
    pub identities: i64,
    pub log_bytes: usize,
}

/// What to do about a file or a log that cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnDamage {
    Fail,
    Skip,
}

/// Reads one table's segments, each once however many versions share it.
struct SegmentReader<'a> {
    disk: &'a Disk,
    budget: &'a Arc<Budget>,
    on_damage: OnDamage,
    segments: HashMap<String, Arc<Segment>>,
}

impl Disk {
    /// Reads a cached table's versions, oldest first. A damaged older one is left out, but none stands in for the newest.
    pub fn restore_cache(&self, table: RelationId, budget: &Arc<Budget>) -> Result<Vec<Version>> {
        let mut reader = SegmentReader { disk: self, budget, on_damage: OnDamage::Fail, segments: HashMap::new() };
        let saved_versions = self.catalog.reader().versions(table)?;
        let mut versions = Vec::new();
        for saved in saved_versions.into_iter().rev() {
            match reader.version(&saved) {
                Ok(rows) => {
                    let snapshot = Arc::new(IndexedSnapshot::plain(rows));
                    versions.insert(0, Version { batch: saved.batch, metadata: saved.metadata, snapshot });
                }
                Err(error) if versions.is_empty() => return Err(error),
                Err(error) => tracing::error!("batch {} of a cached table is lost: {error}", saved.batch),
            }
        }
        Ok(versions)
    }

    pub fn restore_table(&self, table: &Relation, budget: &Arc<Budget>) -> Result<RestoredTable> {
        self.read_table(table, budget, OnDamage::Fail)
    }

    pub(super) fn read_table(
        &self,
        table: &Relation,
        budget: &Arc<Budget>,
        on_damage: OnDamage,
    ) -> Result<RestoredTable> {
        let mut reader = SegmentReader { disk: self, budget, on_damage, segments: HashMap::new() };
        let checkpoint = self.catalog.reader().versions(table.id)?.pop();
        let entries = match self.catalog.log(table.id) {
            Err(_) if on_damage == OnDamage::Skip => Vec::new(),
            entries => entries?,
        };
        let rows = match &checkpoint {
            Some(saved) => reader.version(saved)?,
            None => Snapshot::empty(log::layout_with_row_id(&table.columns)),
        };
        let saved_identities = checkpoint.map(|saved| saved.metadata.identities);
        let identities = entries.iter().map(|entry| entry.identities).chain(saved_identities).max().unwrap_or(0);
        let log_bytes = entries.iter().map(LogEntry::bytes).sum();
        let with_parts = |entry: LogEntry| reader.parts(&entry.segments, 0, &rows.layout).map(|parts| (entry, parts));
        let entries = entries.into_iter().map(with_parts).collect::<Result<_>>()?;
        Ok(RestoredTable { rows: log::replay(rows, entries, budget)?, identities, log_bytes })
    }
}

impl SegmentReader<'_> {
    fn version(&mut self, saved: &SavedVersion) -> Result<Snapshot> {
        let metadata = &saved.metadata;
        let incremental = metadata.checkpoint.as_ref().map(|checkpoint| checkpoint.column);
        let positions = metadata.primary_key.iter().copied().chain(incremental);
        if metadata.origins.len() != metadata.columns.len() || positions.max() >= Some(metadata.columns.len()) {
            bail!(DATA_CORRUPTED, "the catalog's list of its columns is damaged");
        }
        let layout = Layout::new(metadata.columns.clone(), metadata.primary_key.clone());
        let rows = Snapshot { parts: self.parts(&saved.segments, saved.batch, &layout)?, layout };
        if rows.rows() as i64 != saved.row_count && self.on_damage == OnDamage::Fail {
            bail!(DATA_CORRUPTED, "its files are damaged: they hold {} rows, not {}", rows.rows(), saved.row_count);
        }
        Ok(rows)
    }

    fn parts(&mut self, names: &[String], batch: i64, layout: &Arc<Layout>) -> Result<Vec<Part>> {
        let fails = self.on_damage == OnDamage::Fail;
        names.iter().map(|name| self.part(name, batch, layout)).filter(|part| fails || part.is_ok()).collect()
    }

    fn part(&mut self, name: &str, batch: i64, layout: &Arc<Layout>) -> Result<Part> {
        let catalog = &self.disk.catalog;
        let deleted = Arc::new(catalog.reader().deletions(name, batch)?);
        if let Some(segment) = self.segments.get(name) {
            return Ok(Part { segment: segment.clone(), deleted });
        }
        let file =
            catalog.reader().file(name)?.ok_or_else(|| error!(DATA_CORRUPTED, "segment {name} is not listed"))?;
        let segment = Arc::new(files::read(&self.disk.folder, &file, layout, self.budget)?);
        self.segments.insert(name.into(), segment.clone());
        Ok(Part { segment, deleted })
    }
}
