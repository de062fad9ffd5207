//! Paging: the rows and indexes of durable tables leave memory when it is full, the least recently used first.
//!
//! A large segment lies in a [`Region`], byte for byte as in its file, and so does each of its indexes. To evict a
//! region is to map its file over it, at the same address. So no snapshot changes and no reader waits, and the
//! operating system keeps as much of the file in its page cache as it has room for.

mod leased;
mod memory;
mod region;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
pub use region::{Draft, Region};
use tempfile::NamedTempFile;

use crate::error::Result;
use crate::{error, work};

/// The folder for evicted regions that have no file yet, such as those of a running load.
const SCRATCH: &str = "evicted";

/// Tables that pass their budget leave this much of the disk free, or as much as that budget if it is less.
const FREE_DISK: usize = 1 << 30;

/// The clock advances by this much ten times a second, and by one for each new region.
const TICK: u64 = 1 << 10;
/// A mapped region that has been used this lately is worth its memory.
const HOT: u64 = 100 * TICK;
/// A resident one that has not been used for this long, a minute, gives its memory up to such a one.
const COLD: u64 = 600 * TICK;

pub struct Pager {
    pub(super) folder: PathBuf,
    limit: usize,
    regions: Mutex<Vec<Weak<Region>>>,
    /// The bytes of the resident regions.
    resident: AtomicUsize,
    /// How many regions are mapped.
    mapped: AtomicUsize,
    clock: AtomicU64,
}

impl Pager {
    pub fn new(data_folder: &Path, limit: usize) -> Result<Arc<Self>> {
        work::allow_more_open_files();
        let scratch = data_folder.join(SCRATCH);
        super::files::entries(&scratch)?.iter().try_for_each(fs::remove_file)?;
        let (regions, resident, mapped) = Default::default();
        Ok(Arc::new(Self { folder: data_folder.into(), limit, regions, resident, mapped, clock: COLD.into() }))
    }

    pub fn resident(&self) -> usize {
        self.resident.load(Relaxed)
    }

    pub fn has_mapped(&self) -> bool {
        self.mapped.load(Relaxed) > 0
    }

    /// Evicts regions until the rest hold no more than `room`, which says what there is at each moment.
    pub fn shrink_to(&self, room: impl Fn() -> usize) -> Result<()> {
        while self.resident() > room()
            && let Some(coldest) = self.coldest()
        {
            coldest.evict()?;
        }
        Ok(())
    }

    /// The background's share of the work, ten times a second.
    pub fn tick(&self, room: impl Fn() -> usize) -> Result<()> {
        let now = self.clock.fetch_add(TICK, Relaxed);
        if self.has_mapped() {
            let mut mapped = self.regions();
            mapped.retain(|region| region.is_mapped());
            mapped.iter().try_for_each(|region| region.give_way_to_writer())?;
            mapped.retain(|region| region.used_at.load(Relaxed) + HOT > now && !region.is_damaged.load(Relaxed));
            if let Some(hottest) = mapped.into_iter().max_by_key(|region| region.used_at.load(Relaxed)) {
                // A margin is left, or each small write would evict it again.
                if self.resident() + hottest.bytes().len() + self.limit / 32 <= room() {
                    let _ = hottest.load();
                } else if let Some(coldest) = self.coldest().filter(|it| it.used_at.load(Relaxed) + COLD < now) {
                    coldest.evict()?;
                }
            }
        }
        self.shrink_to(room)
    }

    fn regions(&self) -> Vec<Arc<Region>> {
        self.regions.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn coldest(&self) -> Option<Arc<Region>> {
        self.regions().into_iter().filter(|region| !region.is_mapped()).min_by_key(|it| it.used_at.load(Relaxed))
    }

    fn add(&self, region: &Arc<Region>) {
        let mut regions = self.regions.lock();
        if regions.len() == regions.capacity() {
            regions.retain(|region| region.strong_count() > 0);
        }
        regions.push(Arc::downgrade(region));
    }

    fn next_moment(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed) + 1
    }

    fn count_resident(&self, bytes: isize) {
        self.resident.fetch_add(bytes.cast_unsigned(), Relaxed);
        work::unmetered(|| work::allocated(bytes));
    }

    fn scratch_file(&self, bytes: usize) -> Result<NamedTempFile> {
        let folder = self.folder.join(SCRATCH);
        fs::create_dir_all(&folder)?;
        let file = NamedTempFile::new_in(folder)?;
        self.check_disk(file.as_file(), bytes).map(|()| file)
    }

    /// Fails if tables that have passed their budget would fill the disk, and so stop everyone's writes.
    fn check_disk(&self, file: &File, bytes: usize) -> Result<()> {
        if self.has_mapped() && work::free_disk(file).is_some_and(|free| free < bytes + FREE_DISK.min(self.limit)) {
            return Err(error!(DISK_FULL, "the rows fit neither in limits.cache_memory nor on the data folder's disk")
                .hint("Drop a table, or make room on the disk."));
        }
        Ok(())
    }
}
