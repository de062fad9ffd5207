//! Preparing a commit for the disk: writing its large segments to files, and describing it for the catalog.
//!
//! This is the slow part of a commit, and each transaction does its own before it joins a group.

use std::collections::BTreeSet;
use std::sync::Arc;

use roaring::RoaringTreemap;

use super::disk::{CACHES, Disk, Garbage, TABLES};
use super::{Layout, Part, Snapshot, Version, files, log};
use crate::catalog::{
    Change, Flush, LoadOutcome, LogEntry, Record, RelationId, SavedSegment, SavedVersion, SegmentFile, TableRecord,
    VersionMetadata,
};
use crate::error::Result;

/// New rows up to this size go into the log. More are cheaper to write once, as segment files.
const MAX_LOGGED_BYTES: usize = 1 << 20;

pub struct Staging<'a> {
    disk: &'a Disk,
    staged: Staged,
    /// The folders that have new files.
    folders: BTreeSet<String>,
    /// The files that this commit has written.
    written: Vec<SegmentFile>,
}

/// A commit that is ready for the catalog. Dropping it uncommitted removes its files.
#[derive(Default)]
pub struct Staged {
    pub record: Record,
    pub(super) flush: Flush,
    pub(super) frees: Frees,
    pub(super) new_files: Garbage,
}

/// What a commit removes, which decides how much of a full disk's reserve it may use.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Frees {
    #[default]
    Nothing,
    Definitions,
    Rows,
}

impl Disk {
    pub fn stage(&self) -> Staging<'_> {
        Staging { disk: self, staged: Staged::default(), folders: BTreeSet::new(), written: Vec::new() }
    }
}

impl Staged {
    pub fn frees_space(&self) -> bool {
        self.frees != Frees::Nothing
    }
}

impl Staging<'_> {
    /// Whether [`Self::append`] puts these rows into the log, and so waits for no disk.
    pub fn fits_log<'p>(parts: impl IntoIterator<Item = &'p Part>) -> bool {
        parts.into_iter().map(|part| part.segment.bytes()).sum::<usize>() <= MAX_LOGGED_BYTES
    }

    pub fn definitions(&mut self, changes: Vec<Change>) {
        if !changes.is_empty() {
            self.staged.flush = Flush::Now;
        }
        if changes.iter().any(|change| matches!(change, Change::Relation(_, None))) {
            self.staged.frees = self.staged.frees.max(Frees::Definitions);
        }
        self.staged.record.changes = changes;
    }

    /// Notes that the commit drops or empties a table that takes up room on the disk.
    pub fn frees_rows(&mut self) {
        self.staged.frees = Frees::Rows;
    }

    pub fn load_outcome(&mut self, outcome: LoadOutcome) {
        self.staged.record.loads.push(outcome);
    }

    /// Logs a change to a memory table, and returns the size of the entry.
    pub fn append(
        &mut self,
        table: RelationId,
        layout: &Layout,
        removed: RoaringTreemap,
        added: &[&Part],
        identities: i64,
    ) -> Result<usize> {
        let mut entry = LogEntry { identities, removed: log::encode_ids(removed)?, ..LogEntry::default() };
        let mut segments = Vec::new();
        if Self::fits_log(added.iter().copied()) {
            entry.added = log::encode_rows(layout, added)?;
        } else {
            segments = self.whole_segments(table, layout, added)?;
            entry.segments = names(added.iter().copied());
        }
        let bytes = entry.bytes();
        self.push(table, TableRecord::Append(entry, segments));
        Ok(bytes)
    }

    /// Saves all of a memory table's rows as of commit `through`, in place of its log up to there.
    pub fn checkpoint(&mut self, table: RelationId, rows: &Snapshot, identities: i64, through: i64) -> Result<()> {
        self.save_parts(table, &rows.layout, &Vec::from_iter(&rows.parts), identities, Some(through))
    }

    /// Saves these rows in place of all that a memory table has on disk, and returns the size of its new log.
    pub fn replace(&mut self, table: RelationId, rows: &Snapshot, identities: i64) -> Result<usize> {
        let mut saved = Vec::new();
        let mut unsaved = Vec::new();
        for part in &rows.parts {
            let has_file = self.file_of(part)?.is_some();
            if has_file { &mut saved } else { &mut unsaved }.push(part);
        }
        self.save_parts(table, &rows.layout, &saved, identities, None)?;
        if unsaved.is_empty() {
            return Ok(0);
        }
        self.append(table, &rows.layout, RoaringTreemap::new(), &unsaved, identities)
    }

    /// Saves the versions of a cached table, given those that are saved already. Both lists are oldest first.
    pub fn versions(&mut self, table: RelationId, saved: &[Version], versions: &[Version]) -> Result<()> {
        let is_saved = |new: &&Version| {
            saved
                .iter()
                .filter(|old| Arc::ptr_eq(&old.snapshot, &new.snapshot))
                .any(|old| Arc::ptr_eq(&old.metadata, &new.metadata) || new.metadata.only_ages(&old.metadata))
        };
        if saved.len() == versions.len() && !versions.is_empty() && versions.iter().all(|version| is_saved(&version)) {
            return Ok(());
        }
        let mut previous = saved.last();
        for version in versions.iter().filter(|version| !is_saved(version)) {
            let segments = self.changed_segments(table, previous.map(|old| &**old.snapshot), &version.snapshot)?;
            let saved_version = SavedVersion {
                batch: version.batch,
                row_count: version.snapshot.rows() as i64,
                segments: names(&version.snapshot.parts),
                metadata: version.metadata.clone(),
            };
            self.staged.record.tables.push((table, TableRecord::Version { version: saved_version, segments }));
            previous = Some(version);
        }
        // Losing a load that changed no row costs only a longer delta, so it need not wait for the disk.
        let keeps_all_rows = |current: &Version| saved.iter().all(|old| old.snapshot.is_same_as(&current.snapshot));
        // But a source may forget its log up to a position that is saved.
        let is_streamed = versions.iter().any(|version| version.metadata.subscription.is_some());
        if is_streamed || saved.is_empty() != versions.is_empty() || !versions.iter().all(keeps_all_rows) {
            self.staged.flush = Flush::Now;
        }
        let oldest = versions.first().map_or(i64::MAX, |version| version.batch);
        self.staged.record.tables.push((table, TableRecord::KeepFrom(oldest)));
        Ok(())
    }

    /// Flushes the names of the new files.
    pub fn finish(mut self) -> Result<Staged> {
        let kinds: BTreeSet<&str> = self.folders.iter().filter_map(|folder| folder.split('/').next()).collect();
        for folder in self.folders.iter().map(String::as_str).chain(kinds) {
            files::flush_folder(&self.disk.folder.join(folder))?;
            self.staged.flush = Flush::Now;
        }
        Ok(self.staged)
    }

    fn push(&mut self, table: RelationId, record: TableRecord) {
        self.staged.flush = Flush::Now;
        self.staged.record.tables.push((table, record));
    }

    fn save_parts(
        &mut self,
        table: RelationId,
        layout: &Layout,
        parts: &[&Part],
        identities: i64,
        through: Option<i64>,
    ) -> Result<()> {
        let metadata = VersionMetadata {
            columns: layout.columns.clone(),
            primary_key: layout.key.clone(),
            origins: vec![None; layout.columns.len()],
            identities,
            ..VersionMetadata::default()
        };
        let version = SavedVersion {
            batch: 0,
            row_count: parts.iter().map(|part| part.rows() as i64).sum(),
            segments: names(parts.iter().copied()),
            metadata: Arc::new(metadata),
        };
        let segments = self.whole_segments(table, layout, parts)?;
        self.push(table, TableRecord::Checkpoint { through, version, segments });
        Ok(())
    }

    /// The files of a memory table's parts, each with all its deleted rows.
    fn whole_segments(&mut self, table: RelationId, layout: &Layout, parts: &[&Part]) -> Result<Vec<SavedSegment>> {
        let segment = |part: &&Part| {
            let file = match self.file_of(part)? {
                Some(file) => file,
                None => self.write_file(TABLES, table, part, layout)?,
            };
            Ok(saved_segment(file, (*part.deleted).clone()))
        };
        parts.iter().map(segment).collect()
    }

    /// The segments of a cached table that are new or have lost rows since `previous`, each with the rows that it lost.
    fn changed_segments(
        &mut self,
        table: RelationId,
        previous: Option<&Snapshot>,
        rows: &Snapshot,
    ) -> Result<Vec<SavedSegment>> {
        let earlier = previous.map(Snapshot::by_segment).unwrap_or_default();
        let mut segments = Vec::new();
        for part in &rows.parts {
            let old = earlier.get(part);
            segments.push(match (self.file_of(part)?, old) {
                (Some(_), Some(old)) if Arc::ptr_eq(&old.deleted, &part.deleted) => continue,
                (Some(file), Some(old)) => saved_segment(file, &*part.deleted - &*old.deleted),
                (Some(file), None) => saved_segment(file, (*part.deleted).clone()),
                (None, _) => {
                    saved_segment(self.write_file(CACHES, table, part, &rows.layout)?, (*part.deleted).clone())
                }
            });
        }
        Ok(segments)
    }

    fn file_of(&self, part: &Part) -> Result<Option<SegmentFile>> {
        match self.written.iter().find(|file| file.name == part.segment.name()) {
            Some(file) => Ok(Some(file.clone())),
            None => self.disk.catalog.reader().file(part.segment.name()),
        }
    }

    fn write_file(&mut self, kind: &str, table: RelationId, part: &Part, layout: &Layout) -> Result<SegmentFile> {
        let mut file =
            SegmentFile { folder: format!("{kind}/{}", table.0), name: part.segment.name().into(), checksum: 0 };
        if self.folders.insert(file.folder.clone()) {
            std::fs::create_dir_all(self.disk.folder.join(&file.folder))?;
        }
        let path = files::path_of(&self.disk.folder, &file);
        self.staged.new_files.files.push(path.clone());
        file.checksum = files::write(&path, &part.segment, layout)?;
        self.written.push(file.clone());
        Ok(file)
    }
}

fn saved_segment(file: SegmentFile, mut deleted: roaring::RoaringBitmap) -> SavedSegment {
    deleted.optimize();
    SavedSegment { file, deleted }
}

fn names<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Vec<String> {
    parts.into_iter().map(|part| part.segment.name().into()).collect()
}
