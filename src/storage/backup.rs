//! Checking and copying a data folder while its server runs.
//!
//! Segment files never change, so a backup is the catalog as of one moment and the files that it then listed. The
//! server may remove one of those before it is copied. The backup then moves on to a later moment and keeps what it
//! has, so each round has less to copy than the last.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{files, recovery};
use crate::catalog::{ReadOnlyCatalog, Relation, RelationId, SALVAGE_HINT, SegmentFile, in_folder};
use crate::error;
use crate::error::{Error, Result, SqlState};

const MAX_ROUNDS: usize = 1_000;

/// A moment at which every listed file has been visited.
struct Visited {
    catalog: ReadOnlyCatalog,
    listed: BTreeSet<SegmentFile>,
    /// Files that were visited, and that the server has removed since.
    outdated: Vec<SegmentFile>,
    /// An error for each damaged table.
    damage: Vec<Error>,
}

/// Reads every table's files and log, and returns an error for each table that is damaged.
pub fn check(folder: &Path) -> Result<Vec<Error>> {
    Ok(visit_files(folder, |file| files::verify(folder, file))?.damage)
}

/// Fills the empty folder `to`, and returns how many segments that took.
pub fn back_up(from: &Path, to: &Path) -> Result<usize> {
    let Visited { catalog, listed, outdated, damage } = visit_files(from, |file| files::copy(from, to, file))?;
    if let Some(error) = damage.into_iter().next() {
        return Err(error);
    }
    outdated.iter().try_for_each(|file| std::fs::remove_file(files::path_of(to, file)))?;
    for folder in listed.iter().map(|file| &file.folder).collect::<BTreeSet<_>>() {
        to.join(folder).ancestors().take(2).try_for_each(files::flush_folder)?;
    }
    catalog.copy_to(to)?;
    Ok(listed.len())
}

/// Calls `visit` once for each listed file. It returns false for a file that is not there.
fn visit_files(folder: &Path, visit: impl Fn(&SegmentFile) -> Result<bool>) -> Result<Visited> {
    recovery::check_catalog(folder).map_err(in_folder(folder))?;
    let mut visited = BTreeSet::new();
    let mut missed = BTreeSet::new();
    let mut damage = BTreeMap::<RelationId, Error>::new();
    for _ in 0..MAX_ROUNDS {
        let catalog = ReadOnlyCatalog::open(folder)?;
        let listed = catalog.reader().files()?;
        let mut is_whole = true;
        for (table, file) in &listed {
            if visited.contains(file) || damage.contains_key(table) {
                continue;
            }
            match visit(file) {
                Ok(true) => _ = visited.insert(file.clone()),
                Ok(false) if missed.insert(file.clone()) => is_whole = false,
                // The catalog lists it even after it was found gone, so it was not the server that removed it.
                Ok(false) => _ = damage.insert(*table, files::missing(folder, file)),
                Err(error) if *error.state() == SqlState::DATA_CORRUPTED => _ = damage.insert(*table, error),
                Err(error) => return Err(error),
            }
        }
        if is_whole {
            let definitions = catalog.reader().definitions()?;
            let damage_of = |table: &Relation| {
                let error = damage.get(&table.id).cloned().or_else(|| catalog.reader().log(table.id).err())?;
                let hint = if table.shape().is_some() { SALVAGE_HINT } else { "Run REFRESH CACHED TABLE with FULL." };
                Some(error.about(table.label()).hint(hint))
            };
            let damage = definitions.relations.values().filter_map(|table| damage_of(table)).collect();
            let listed: BTreeSet<SegmentFile> = listed.into_iter().map(|(_, file)| file).collect();
            let outdated = visited.difference(&listed).cloned().collect();
            return Ok(Visited { catalog, listed, outdated, damage });
        }
    }
    Err(error!(OBJECT_IN_USE, "the tables change faster than they can be read").hint("Try again at a quieter time."))
}
