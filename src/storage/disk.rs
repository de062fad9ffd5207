//! Tables in the data folder: a folder of segment files each, and their record in the catalog.
//!
//! New files are flushed first, and then one catalog transaction makes them count. A crash before it
//! leaves the last load as it was, and litter that is pruned later.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Budget, IndexedSnapshot, Layout, Part, Segment, Snapshot, Version, files};
use crate::catalog::{Catalog, Commit, Definitions, Flush, LoadOutcome, RelationId, SavedVersion};
use crate::error::Result;
use crate::{bail, error};

/// The folders of the two kinds of table.
pub const CACHES: &str = "caches";
pub const TABLES: &str = "tables";

pub struct Disk {
    catalog: Arc<Catalog>,
    folder: PathBuf,
}

/// A table's versions before and after a load, a compaction or a change of options. Oldest first.
pub struct Change<'a> {
    pub table: RelationId,
    pub old: &'a [Version],
    pub new: &'a [Version],
    pub durable: bool,
    pub load_outcome: Option<LoadOutcome>,
}

impl Disk {
    /// Also clears away what a crash left of running loads and of dropped tables.
    pub fn open(catalog: Arc<Catalog>, data_folder: &Path, name: &str) -> Result<Self> {
        let folder = data_folder.join(name);
        std::fs::create_dir_all(&folder)?;
        let tidy = || -> Result<()> {
            files::flush_folder(data_folder)?;
            let defined = catalog.definitions();
            files::prune(&folder, |name| name.parse().is_ok_and(|id| defined.relations.contains_key(&RelationId(id))))?;
            catalog.fail_interrupted_loads()?;
            catalog.stray_tables()?.into_iter().try_for_each(|table| catalog.forget_table(table))?;
            catalog.prune_stray_loads()
        };
        // On a full disk the server can still serve what it has.
        tidy().unwrap_or_else(|error| tracing::warn!("could not tidy the data folder: {error}"));
        Ok(Self { catalog, folder })
    }

    /// Reads a table's versions. A damaged older one is left out, but none stands in for the newest.
    pub fn restore(&self, table: RelationId, budget: &Arc<Budget>) -> Result<Vec<Version>> {
        self.prune(table);
        let mut segments = HashMap::new();
        let mut versions = Vec::new();
        for saved in self.catalog.versions(table)?.into_iter().rev() {
            match self.read(table, &saved, &mut segments, budget) {
                Ok(snapshot) => versions.insert(0, Version { batch: saved.batch, metadata: saved.metadata, snapshot }),
                Err(error) if versions.is_empty() => return Err(error),
                Err(error) => tracing::error!("batch {} of a cached table is lost: {error}", saved.batch),
            }
        }
        Ok(versions)
    }

    /// Makes changes last, all or none, together with what `edit` changes in the definitions.
    pub fn commit(
        &self,
        changes: &[Change],
        edit: impl FnOnce(&Definitions) -> Result<Option<Definitions>>,
    ) -> Result<()> {
        let commits = changes.iter().map(|change| self.prepare(change, changes)).collect::<Result<Vec<_>>>();
        let outcome = commits.and_then(|commits| self.catalog.commit(&commits, edit));
        changes.iter().for_each(|change| self.prune(change.table));
        outcome
    }

    fn prepare(&self, change: &Change, all: &[Change]) -> Result<Commit> {
        let mut commit = Commit {
            table: change.table,
            version: None,
            new_files: vec![],
            adopted: vec![],
            deletions: vec![],
            oldest_batch: if change.durable { 0 } else { i64::MAX },
            load_outcome: change.load_outcome.clone(),
            flush: Flush::Later,
        };
        if let (true, Some(oldest), Some(current)) = (change.durable, change.new.first(), change.new.last()) {
            commit.oldest_batch = oldest.batch;
            // Losing a load that changed no row costs only a longer delta, so it need not wait for the disk.
            if change.old.is_empty() || change.old.iter().any(|old| !old.snapshot.is_same_as(&current.snapshot)) {
                commit.flush = Flush::Now;
            }
            self.write(current, all, &mut commit)?;
        }
        Ok(commit)
    }

    /// Removes the files of a table that is gone.
    pub fn remove(&self, table: RelationId) -> Result<()> {
        match std::fs::remove_dir_all(self.folder_of(table)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Writes the files that a version is the first to use, and describes it in `commit`.
    fn write(&self, version: &Version, changes: &[Change], commit: &mut Commit) -> Result<()> {
        let (folder, snapshot) = (self.folder_of(commit.table), &version.snapshot);
        // The segments that have files, each as its table last saved it. One may be moving from another table.
        let mut saved = HashMap::new();
        for change in changes {
            let listed = self.catalog.segments(change.table)?;
            let parts = change.old.last().into_iter().flat_map(|old| &old.snapshot.parts);
            saved.extend(
                parts
                    .filter(|old| listed.contains(old.segment.name()))
                    .map(|old| (old.segment.name(), (change.table, old))),
            );
        }
        for part in &snapshot.parts {
            let name = part.segment.name();
            if let Some((owner, _)) = saved.get(name).filter(|(owner, _)| *owner != commit.table) {
                std::fs::create_dir_all(&folder)?;
                files::link(&self.folder_of(*owner), &folder, name)?;
                commit.adopted.push(name.into());
            }
            let mut deleted = match saved.get(name).map(|(_, old)| old) {
                Some(old) if Arc::ptr_eq(&old.deleted, &part.deleted) => continue,
                Some(old) => &*part.deleted - &*old.deleted,
                None => {
                    std::fs::create_dir_all(&folder)?;
                    commit.new_files.push((name.into(), files::write(&folder, &part.segment, &snapshot.layout)?));
                    (*part.deleted).clone()
                }
            };
            deleted.optimize();
            commit.deletions.extend((!deleted.is_empty()).then(|| (name.into(), deleted)));
        }
        if !commit.new_files.is_empty() || !commit.adopted.is_empty() {
            commit.flush = Flush::Now;
            files::flush_folder(&folder)?;
            files::flush_folder(&self.folder)?;
        }
        commit.version = Some(SavedVersion {
            batch: version.batch,
            row_count: snapshot.rows() as i64,
            segments: snapshot.parts.iter().map(|part| part.segment.name().into()).collect(),
            metadata: Arc::clone(&version.metadata),
        });
        Ok(())
    }

    /// `segments` holds those read so far, which versions share.
    fn read(
        &self,
        table: RelationId,
        saved: &SavedVersion,
        segments: &mut HashMap<String, Arc<Segment>>,
        budget: &Arc<Budget>,
    ) -> Result<Arc<IndexedSnapshot>> {
        let metadata = &saved.metadata;
        let positions =
            metadata.primary_key.iter().copied().chain(metadata.checkpoint.as_ref().map(|mark| mark.column));
        if metadata.origins.len() != metadata.columns.len() || positions.max() >= Some(metadata.columns.len()) {
            bail!(DATA_CORRUPTED, "the catalog's list of its columns is damaged");
        }
        let mut snapshot = Snapshot::empty(Layout::new(metadata.columns.clone(), metadata.primary_key.clone()));
        for name in &saved.segments {
            let segment = match segments.get(name) {
                Some(segment) => Arc::clone(segment),
                None => {
                    let checksum = self.catalog.segment_checksum(name)?;
                    Arc::new(files::read(&self.folder_of(table), name, checksum, &snapshot.layout, budget)?)
                }
            };
            segments.insert(name.clone(), Arc::clone(&segment));
            snapshot.parts.push(Part { segment, deleted: Arc::new(self.catalog.deletions(name, saved.batch)?) });
        }
        let (found, expected) = (snapshot.rows() as i64, saved.row_count);
        if found != expected {
            return Err(error!(DATA_CORRUPTED, "its files are damaged: they hold {found} rows, not {expected}"));
        }
        Ok(Arc::new(IndexedSnapshot::plain(snapshot)))
    }

    /// Removes the files that the catalog does not list. What fails now is tried again next time.
    fn prune(&self, table: RelationId) {
        let prune = self
            .catalog
            .segments(table)
            .and_then(|kept| files::prune(&self.folder_of(table), |name| kept.contains(name)));
        prune.unwrap_or_else(|error| tracing::warn!("could not remove old files of a table: {error}"));
    }

    fn folder_of(&self, table: RelationId) -> PathBuf {
        self.folder.join(table.0.to_string())
    }
}
