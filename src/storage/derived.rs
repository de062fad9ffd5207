//! Arrays that are derived from a segment's rows, such as its indexes.
//!
//! Those of a large segment are paged as its rows are, and kept in files, so that a start need not read the rows to make
//! them again. Such a file is only a cache. It is not flushed or backed up, and is made anew if it is missing or damaged.

use std::fs;
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::ToByteSlice;

use super::budget::{Budget, Charge, Overdraft};
use super::paging::{Draft, Region};
use super::{cells, files};
use crate::error::Result;

const FOLDER: &str = "indexes";
/// Holds the release that made the files, and the seed of their hashes.
const SEED: &str = "seed";

/// A smaller array is not worth a page and an open file.
const LEAST_PAGED_BYTES: usize = 16 << 10;

pub enum Words {
    Held(Vec<u32>, Charge),
    Paged(ScalarBuffer<u32>, Arc<Region>),
}

impl Deref for Words {
    type Target = [u32];

    #[inline]
    fn deref(&self) -> &[u32] {
        match self {
            Self::Held(words, _) => words,
            Self::Paged(words, region) => {
                region.touch();
                words
            }
        }
    }
}

impl std::fmt::Debug for Words {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} bytes", self.bytes())
    }
}

impl Words {
    pub fn held(words: Vec<u32>, budget: &Arc<Budget>, overdraft: Overdraft) -> Result<Self> {
        let charge = budget.charge(size_of_val(&words[..]), overdraft)?;
        Ok(Self::Held(words, charge))
    }

    fn paged(region: Arc<Region>) -> Option<Self> {
        Some(Self::Paged(region.buffer(region.bytes())?.into(), region))
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Held(_, charge) => charge.bytes(),
            Self::Paged(_, region) => region.bytes().len(),
        }
    }

    pub fn resident_bytes(&self) -> usize {
        if let Self::Paged(_, region) = self { region.resident_bytes() } else { self.bytes() }
    }
}

/// The folder of one segment's arrays, which goes when this is dropped. A file is named by what it is and by its CRC-32.
pub struct Shelf(PathBuf);

impl Shelf {
    pub fn of(data_folder: &Path, segment: &str) -> Self {
        Self(data_folder.join(FOLDER).join(segment))
    }

    /// `tag` tells one array of the segment from all others.
    pub fn get(&self, tag: u64, budget: &Arc<Budget>) -> Option<Words> {
        let is_it = |path: &PathBuf| path.file_stem().is_some_and(|stem| *stem == *format!("{tag:x}"));
        let path = files::entries(&self.0).ok()?.into_iter().find(is_it)?;
        let checksum = u32::from_str_radix(path.extension()?.to_str()?, 16).ok()?;
        let read = || {
            let length = path.metadata().ok()?.len() as usize;
            if length < LEAST_PAGED_BYTES {
                let bytes = fs::read(&path).ok().filter(|bytes| crc32fast::hash(bytes) == checksum)?;
                let words = bytes.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)).collect();
                return Words::held(words, budget, Overdraft::Allowed).ok();
            }
            let region = Region::open(budget.pager()?, &path, checksum).ok()?;
            let is_loaded = budget.has_room(length) && region.load().is_ok();
            let is_whole = is_loaded || region.checksum_in_file(0..length).ok()?.is_none_or(|found| found == checksum);
            is_whole.then(|| Words::paged(region))?
        };
        read().or_else(|| fs::remove_file(&path).ok().and(None))
    }

    pub fn put(&self, tag: u64, words: Vec<u32>, budget: &Arc<Budget>, overdraft: Overdraft) -> Result<Words> {
        let bytes = words.to_byte_slice();
        let path = self.0.join(format!("{tag:x}.{:x}", crc32fast::hash(bytes)));
        // A file that is there already may be mapped, so it is not written to.
        let write =
            || fs::create_dir_all(&self.0).and_then(|()| files::write_in_pieces(&fs::File::create_new(&path)?, bytes));
        let _ = write();
        let Some(pager) = budget.pager().filter(|_| bytes.len() >= LEAST_PAGED_BYTES) else {
            return Words::held(words, budget, overdraft);
        };
        let mut draft = Draft::new(bytes.len())?;
        let _charge = draft.write_all(bytes).map(|()| budget.charge_passing(bytes.len(), overdraft))??;
        let region = draft.finish(pager)?;
        region.note_saved(path);
        Words::paged(region).ok_or_else(|| crate::error!(INTERNAL_ERROR, "an index lies outside its region"))
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// At a start, takes over the seed of the saved arrays, and removes those that are of no use any more.
pub fn resume(data_folder: &Path, is_listed: impl Fn(&str) -> bool) -> Result<()> {
    let folder = data_folder.join(FOLDER);
    let release = concat!(env!("CARGO_PKG_VERSION"), " ");
    let saved = fs::read_to_string(folder.join(SEED)).ok().and_then(|text| text.strip_prefix(release)?.parse().ok());
    let seed = cells::seed(saved);
    for path in files::entries(&folder)?.into_iter().filter(|path| path.is_dir()) {
        if saved != Some(seed) || !path.file_name().and_then(|name| name.to_str()).is_some_and(&is_listed) {
            fs::remove_dir_all(path)?;
        }
    }
    if saved != Some(seed) {
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(SEED), format!("{release}{seed}"))?;
    }
    Ok(())
}
