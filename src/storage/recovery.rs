//! Telling whether a data folder's catalog is the one that its files belong to.
//!
//! A file that the catalog does not list is either what a crash left of an unfinished commit, or rows that an older
//! catalog has never heard of. The commit marker tells the two apart. It lies beside the tables' files and is advanced
//! after each flush, so it can be behind the catalog but never ahead, unless the catalog has lost commits.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::disk::{CACHES, TABLES};
use super::files;
use crate::catalog::{FILE, FORMAT, JOURNAL, Position, ReadOnlyCatalog, RelationId, SALVAGE_HINT, SegmentFile};
use crate::error;
use crate::error::{Error, Result};

const MARKER: &str = "tables/last-commit";
/// The folder for files that are not in use and must not be deleted.
const SALVAGED: &str = "salvaged";

pub struct CommitMarker {
    file: File,
    folder_id: i64,
}

impl CommitMarker {
    /// Opens the marker, or makes one that claims no commit.
    pub fn open(folder: &Path, catalog: Position) -> Result<Self> {
        let is_new = Self::read(folder).is_none();
        let file = File::options().write(true).create(true).truncate(is_new).open(folder.join(MARKER))?;
        let marker = Self { file, folder_id: catalog.folder_id };
        if is_new {
            marker.write(0)?;
            marker.file.sync_all()?;
            files::flush_folder(&folder.join(TABLES))?;
            files::flush_folder(folder)?;
        }
        Ok(marker)
    }

    /// Notes that a commit is flushed. The marker itself is not, since it may lag.
    pub fn advance(&self, commit: i64) {
        if let Err(error) = self.write(commit) {
            tracing::warn!("could not write {MARKER}: {error}");
        }
    }

    pub fn remove(folder: &Path) -> io::Result<()> {
        fs::remove_file(folder.join(MARKER))
            .or_else(|why| if why.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(why) })
    }

    fn write(&self, commit: i64) -> io::Result<()> {
        self.file.write_all_at(format!("{:020} {commit:020}\n", self.folder_id).as_bytes(), 0)
    }

    fn read(folder: &Path) -> Option<Position> {
        let text = fs::read_to_string(folder.join(MARKER)).ok()?;
        let (folder_id, commit) = text.trim_end().split_once(' ')?;
        Some(Position { folder_id: folder_id.parse().ok()?, commit: commit.parse().ok()? })
    }
}

/// The catalog, unless its file is missing or empty. SQLite is not let near an empty one, as it would delete its log.
pub fn existing_catalog(folder: &Path) -> Result<Option<ReadOnlyCatalog>> {
    if !has_bytes(&folder.join(FILE)) {
        return Ok(None);
    }
    Ok(Some(ReadOnlyCatalog::open_in(folder)?).filter(|catalog| catalog.format > 0))
}

/// Fails if the catalog has lost commits. It changes nothing, and may run beside a server.
///
/// Format 1 has no marker, so its unlisted files cannot be judged. Those are returned.
pub fn check_catalog(folder: &Path) -> Result<Vec<PathBuf>> {
    // Read first, since a running server advances it after the catalog.
    let marker = CommitMarker::read(folder);
    let Some(catalog) = existing_catalog(folder)? else { return check_new(folder, marker).map(|()| Vec::new()) };
    let position = catalog.position()?;
    let reader = catalog.reader();
    match marker {
        Some(marker) if marker.folder_id != position.folder_id => {
            Err(lost(format!("{FILE} is from another data folder, or from before this one was upgraded")))
        }
        Some(Position { commit, .. }) if commit > position.commit => Err(lost(format!(
            "{FILE} ends at commit {}, but the folder has reached commit {commit}: it is an older copy, or {FILE}-wal or {JOURNAL} is lost or damaged",
            position.commit
        ))),
        Some(_) => Ok(Vec::new()),
        None => {
            let strays = unlisted(folder, TABLES, &reader.files()?)?;
            let last_id = reader.last_id()?;
            let is_unheard_of = |path: &PathBuf| table_of(path).is_some_and(|id| i64::from(id.0) > last_id);
            if strays.iter().any(|path| catalog.format == FORMAT || is_unheard_of(path)) {
                let count = strays.len();
                return Err(lost(format!(
                    "{FILE} does not list {count} of the files in {TABLES}/: it is an older copy, or has lost {FILE}-wal"
                )));
            }
            Ok(strays)
        }
    }
}

/// Fails unless a folder without a catalog shows no sign of having had one.
fn check_new(folder: &Path, marker: Option<Position>) -> Result<()> {
    let count = files::list(&folder.join(TABLES))?.len() + files::list(&folder.join(CACHES))?.len();
    let has_only_log = !has_bytes(&folder.join(FILE)) && has_bytes(&folder.join(format!("{FILE}-wal")));
    if marker.is_none() && count == 0 && !has_only_log {
        return Ok(());
    }
    let state =
        if folder.join(FILE).exists() { format!("is empty, or has lost {FILE}-wal") } else { "is missing".into() };
    Err(lost(format!("{FILE} {state}, but the folder has been used and holds {count} segment files")))
}

/// The files of one kind of table that are not among those listed.
pub fn unlisted(folder: &Path, kind: &str, listed: &[(RelationId, SegmentFile)]) -> Result<Vec<PathBuf>> {
    let listed: HashSet<PathBuf> = listed.iter().map(|(_, file)| files::path_of(folder, file)).collect();
    Ok(files::list(&folder.join(kind))?.into_iter().filter(|path| !listed.contains(path)).collect())
}

/// The table in whose folder a segment file is.
pub fn table_of(path: &Path) -> Option<RelationId> {
    path.parent()?.file_name()?.to_str()?.parse().ok().map(RelationId)
}

/// Moves files of the data folder to a new folder under `salvaged`, which it returns if there are any.
pub fn set_aside(folder: &Path, paths: &[PathBuf]) -> Result<Option<PathBuf>> {
    if paths.is_empty() {
        return Ok(None);
    }
    let place = folder.join(SALVAGED).join(chrono::Utc::now().format("%Y%m%dT%H%M%S%.3f").to_string());
    for path in paths {
        let moved = place.join(path.strip_prefix(folder).unwrap_or(path));
        fs::create_dir_all(moved.parent().unwrap_or(&place))?;
        fs::rename(path, &moved)?;
        moved.ancestors().skip(1).take_while(|parent| parent.starts_with(folder)).try_for_each(files::flush_folder)?;
    }
    Ok(Some(place))
}

fn has_bytes(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > 0)
}

fn lost(finding: String) -> Error {
    error!(DATA_CORRUPTED, "{finding}").detail("Nothing has been changed or deleted.").hint(SALVAGE_HINT)
}
