//! The data folder of a running server: its catalog, its segment files, and the writing of commits.
//!
//! A commit's new files are flushed first ([`super::Staging`]), and then one catalog transaction makes them count.
//! A crash before that leaves only unlisted files, which the next start removes.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::recovery::{self, CommitMarker};
use super::staging::Frees;
use super::{Staged, derived, files};
use crate::catalog::{self, Catalog, Change, Definitions, Flush, Position, in_folder};
use crate::error::{Result, SqlState};

/// The folders of the two kinds of table.
pub(super) const CACHES: &str = "caches";
pub(super) const TABLES: &str = "tables";

/// A file that only holds space, which is given up in steps so that DROP and TRUNCATE can commit on a full disk.
const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 2 << 20;
const RESERVE_STEP: u64 = 128 << 10;

pub struct Disk {
    pub catalog: Catalog,
    pub(super) folder: PathBuf,
    marker: CommitMarker,
    /// Held, and so locked, for as long as the folder is open.
    _lock: File,
}

/// Files and folders that are removed when this is dropped. A folder goes only if it is empty by then.
#[derive(Default)]
pub struct Garbage {
    pub(super) files: Vec<PathBuf>,
    pub(super) folders: Vec<PathBuf>,
}

impl Garbage {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.folders.is_empty()
    }
}

impl Drop for Garbage {
    fn drop(&mut self) {
        // Whatever stays is unlisted, so the next start removes it.
        self.files.iter().for_each(|path| _ = fs::remove_file(path));
        self.folders.iter().for_each(|path| _ = fs::remove_dir(path));
    }
}

impl Disk {
    /// Creates the folder if need be, private to its owner, and locks it. It is refused, and nothing in it is changed,
    /// if its catalog is not the one that its files belong to.
    pub fn open(folder: &Path) -> Result<Self> {
        catalog::lock(folder).and_then(|lock| Self::open_locked(folder, lock)).map_err(in_folder(folder))
    }

    pub(super) fn open_locked(folder: &Path, lock: File) -> Result<Self> {
        let undecided = recovery::check_catalog(folder)?;
        if let Some(place) = recovery::set_aside(folder, &undecided)? {
            tracing::warn!("moved {} files that the catalog does not list to {}", undecided.len(), place.display());
        }
        let catalog = Catalog::open(folder)?;
        for kind in [CACHES, TABLES] {
            fs::create_dir_all(folder.join(kind))?;
        }
        let marker = CommitMarker::open(folder, catalog.position()?)?;
        let disk = Self { catalog, folder: folder.into(), marker, _lock: lock };
        // On a full disk the server can still serve what it has.
        if let Err(error) = disk.tidy() {
            tracing::warn!("could not tidy the data folder: {error}");
        }
        disk.refill_reserve();
        Ok(disk)
    }

    /// Clears away what a crash left of commits and loads that were under way.
    fn tidy(&self) -> Result<()> {
        // A killed server's last commit may not be flushed yet, and must be before the files that it freed go.
        self.catalog.checkpoint()?;
        let listed = self.catalog.reader().files()?;
        for kind in [CACHES, TABLES] {
            let files = recovery::unlisted(&self.folder, kind, &listed)?;
            drop(Garbage { files, folders: files::entries(&self.folder.join(kind))? });
        }
        let names: HashSet<&str> = listed.iter().map(|(_, file)| file.name.as_str()).collect();
        derived::resume(&self.folder, |segment| names.contains(segment))?;
        self.catalog.fail_interrupted_loads()?;
        self.catalog.prune_stray_loads()
    }

    /// Writes a group of commits, each with its number, all or none and with at most one flush.
    /// Returns for each the files that it left unused.
    pub fn commit(&self, group: &mut [(i64, &mut Staged)], definitions: &Definitions) -> Result<Vec<Garbage>> {
        let flush = group.iter().map(|(_, staged)| staged.flush).max().unwrap_or_default();
        let records: Vec<_> = group.iter().map(|(number, staged)| (*number, &staged.record)).collect();
        let write = || self.catalog.write(&records, definitions, flush);
        let mut outcome = write();
        if outcome.is_err() && self.catalog.checkpoint().is_ok() {
            outcome = write();
        }
        let kept = match group.iter().map(|(_, staged)| staged.frees).min().unwrap_or_default() {
            Frees::Nothing => RESERVE_BYTES,
            Frees::Definitions => RESERVE_BYTES / 2,
            Frees::Rows => 0,
        };
        while outcome.as_ref().is_err_and(|why| *why.state() == SqlState::DISK_FULL) && self.shrink_reserve(kept) {
            outcome = write();
        }
        let unused = outcome?;
        if let (Flush::Now, Some((commit, _))) = (flush, group.last()) {
            self.marker.advance(*commit);
        }
        let garbage = |((_, staged), unused): (&mut (i64, &mut Staged), Vec<_>)| {
            staged.new_files.files.clear();
            let mut garbage = Garbage::default();
            garbage.files.extend(unused.iter().map(|file| files::path_of(&self.folder, file)));
            for change in &staged.record.changes {
                if let Change::Relation(id, None) = change {
                    garbage.folders.extend([CACHES, TABLES].map(|kind| self.folder.join(kind).join(id.0.to_string())));
                }
            }
            garbage
        };
        Ok(group.iter_mut().zip(unused).map(garbage).collect())
    }

    pub fn position(&self) -> Result<Position> {
        self.catalog.position()
    }

    /// Takes back as much of the reserve as there is room for.
    pub fn refill_reserve(&self) {
        let refill = || {
            let mut file = File::options().create(true).append(true).open(self.folder.join(RESERVE))?;
            let missing = RESERVE_BYTES.saturating_sub(file.seek(SeekFrom::End(0))?);
            file.write_all(&vec![0; missing as usize])
        };
        if let Err(error) = refill() {
            tracing::warn!("could not reserve disk space for DROP and TRUNCATE: {error}");
        }
    }

    /// Returns false if there is nothing left to give up but the bytes that are to be `kept`.
    fn shrink_reserve(&self, kept: u64) -> bool {
        let shrink = || -> std::io::Result<bool> {
            let file = File::options().write(true).open(self.folder.join(RESERVE))?;
            let length = file.metadata()?.len();
            file.set_len(length.saturating_sub(RESERVE_STEP).max(kept).min(length)).map(|()| length > kept)
        };
        shrink().unwrap_or(false)
    }
}
