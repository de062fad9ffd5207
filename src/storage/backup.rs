//! Copying a data folder while its server runs.
//!
//! Segment files never change, so a backup is the catalog as of one moment and the files that it then listed. The
//! server may remove one of those before it is copied. The backup then moves on to a later moment and keeps what it
//! has, so each round has less to copy than the last.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{CACHES, TABLES, files};
use crate::catalog::{ReadOnlyCatalog, SegmentFile};
use crate::error;
use crate::error::Result;

const MAX_ROUNDS: usize = 1_000;

/// A segment: its table's folder within the data folder, and its name.
type Place = (PathBuf, String);

/// Fills the empty folder `to`, and returns how many segments that took.
pub fn back_up(from: &Path, to: &Path) -> Result<usize> {
    let catalog = ReadOnlyCatalog::open(from)?;
    let (mut copied, mut missed) = (BTreeSet::<Place>::new(), BTreeSet::new());
    for _ in 0..MAX_ROUNDS {
        let (wanted, mut is_whole) = (listed(&catalog)?, true);
        for (place @ (folder, name), checksum) in &wanted {
            if copied.contains(place) || files::copy(&from.join(folder), &to.join(folder), name, *checksum)? {
                copied.insert(place.clone());
            } else if missed.insert(place.clone()) {
                is_whole = false;
            } else {
                // The catalog lists it even after it was found gone, so it was not the server that removed it.
                return Err(error!(
                    DATA_CORRUPTED,
                    "segment {name} is missing from \"{}\"",
                    from.join(folder).display()
                )
                .hint("If it is a cached table's, run REFRESH CACHED TABLE with FULL."));
            }
        }
        if is_whole {
            let kept: BTreeSet<Place> = wanted.into_iter().map(|(place, _)| place).collect();
            for folder in copied.iter().map(|(folder, _)| folder).collect::<BTreeSet<_>>() {
                files::prune(&to.join(folder), |name| kept.contains(&(folder.clone(), name.into())))?;
                to.join(folder).ancestors().take(2).try_for_each(files::flush_folder)?;
            }
            catalog.copy_to(to)?;
            return Ok(kept.len());
        }
        catalog.catch_up()?;
    }
    Err(error!(OBJECT_IN_USE, "the tables change faster than they can be copied").hint("Try again at a quieter time."))
}

fn listed(catalog: &ReadOnlyCatalog) -> Result<Vec<(Place, u32)>> {
    let definitions = catalog.definitions()?;
    let placed = |SegmentFile { table, name, checksum }| {
        let kind = if definitions.relations.get(&table)?.shape().is_some() { TABLES } else { CACHES };
        Some(((Path::new(kind).join(table.0.to_string()), name), checksum))
    };
    Ok(catalog.segments()?.into_iter().filter_map(placed).collect())
}
