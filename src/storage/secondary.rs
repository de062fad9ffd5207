//! One segment's part of a secondary index. Like the segment, it is built once and never changed.
//!
//! It holds only addresses: in a hash table for equality, in key order for ranges and sorting, or both.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn, SortOptions, concat, lexsort_to_indices};

use super::budget::Overdraft;
use super::cells::Row;
use super::chunk::CHUNK_ROWS;
use super::derived::Words;
use super::index::Index;
use super::physical_layout::IndexLayout;
use super::segment::Segment;
use crate::error::Result;
use crate::work;

/// Rows are sorted in runs of this many, each of which takes a small part of a second.
const RUN_ROWS: usize = 1 << 17;

/// The parts of its array, which starts with the position of each and that of its end.
#[derive(Clone, Copy)]
enum Section {
    Sorted,
    /// The hash table, under the index's collations. It omits a key with a NULL in it that need not be unique.
    /// An ordered index has one only if it is unique.
    Hashed,
    /// The rows whose keys need not be unique, in order.
    Exempt,
}

#[derive(Debug)]
pub struct Secondary {
    segment: Arc<Segment>,
    layout: Arc<IndexLayout>,
    /// The key's columns, for each chunk.
    keys: Vec<OnceLock<Vec<ArrayRef>>>,
    words: OnceLock<Words>,
}

impl Secondary {
    /// It is built or read when it is first used.
    pub fn deferred(segment: &Arc<Segment>, layout: &Arc<IndexLayout>) -> Self {
        let keys = vec![OnceLock::new(); segment.chunks.len()];
        Self { segment: segment.clone(), layout: layout.clone(), keys, words: OnceLock::new() }
    }

    pub fn build(segment: &Arc<Segment>, layout: &Arc<IndexLayout>, overdraft: Overdraft) -> Result<Self> {
        let deferred = Self::deferred(segment, layout);
        Ok(Self { words: deferred.derive(overdraft)?.into(), ..deferred })
    }

    fn derive(&self, overdraft: Overdraft) -> Result<Words> {
        let describe = || format!("{:?}", IndexLayout { name: String::new(), ..IndexLayout::clone(&self.layout) });
        self.segment.derive(describe, overdraft, || self.work_out())
    }

    fn work_out(&self) -> Result<Vec<u32>> {
        let (segment, index) = (&*self.segment, &*self.layout);
        let mut addresses = Vec::with_capacity(segment.rows());
        addresses.extend(segment.each_address());
        let is_exempt = |address: u32| {
            let (rows, at) = segment.locate(address);
            index.unique && !index.constrains(rows.columns(), at)
        };
        let exempt: Vec<u32> = addresses.iter().copied().filter(|address| is_exempt(*address)).collect();
        let mut hashed = Vec::new();
        if index.unique || !index.ordered {
            let is_keyed = |address: &u32| self.key(*address).is_whole() || index.unique && !is_exempt(*address);
            let keyed: Vec<u32> = addresses.iter().copied().filter(is_keyed).collect();
            let mut hashes = Vec::with_capacity(keyed.len());
            for some in keyed.chunks(CHUNK_ROWS) {
                work::check_interrupt()?;
                hashes.extend(some.iter().map(|address| self.key(*address).hash_under(&index.collations)));
            }
            hashed = Index::build(&hashes, keyed.into_iter());
        }
        let mut sorted = Vec::new();
        if index.ordered && addresses.len() == 1 {
            sorted = addresses;
        } else if index.ordered {
            let keys: Vec<_> = (0..self.keys.len()).map(|chunk| self.key_columns(chunk)).collect();
            sorted = sort(&keys, index)?.into_iter().map(|row| addresses[row as usize]).collect();
        }
        let mut starts = [4; 4];
        for (number, section) in [&sorted, &hashed, &exempt].into_iter().enumerate() {
            starts[number + 1] = starts[number] + section.len() as u32;
        }
        Ok([&starts[..], &sorted, &hashed, &exempt].concat())
    }

    #[inline]
    fn section(&self, section: Section) -> &[u32] {
        let words: &[u32] = self.words.get_or_init(|| self.derive_late());
        &words[words[section as usize] as usize..words[section as usize + 1] as usize]
    }

    /// A cancel stops this by unwinding, unless the segment is tiny.
    fn derive_late(&self) -> Words {
        let derive = || self.derive(Overdraft::Allowed);
        work::check_or_unwind(if self.segment.is_tiny() { work::unmetered(derive) } else { derive() })
    }

    pub fn bytes(&self) -> usize {
        self.words.get().map_or(0, Words::bytes)
    }

    pub fn resident_bytes(&self) -> usize {
        self.words.get().map_or(0, Words::resident_bytes)
    }

    /// The addresses in key order, if the index has one.
    pub fn sorted(&self) -> &[u32] {
        self.section(Section::Sorted)
    }

    #[inline]
    fn key_columns(&self, chunk: usize) -> &[ArrayRef] {
        self.keys[chunk].get_or_init(|| {
            self.layout.columns().map(|column| self.segment.chunks[chunk].rows().column(column).clone()).collect()
        })
    }

    #[inline]
    pub fn key(&self, address: u32) -> Row<'_> {
        Row { columns: self.key_columns(address as usize / CHUNK_ROWS), at: address as usize % CHUNK_ROWS }
    }

    /// The addresses of the rows whose keys may have this hash, including deleted rows.
    pub fn candidates(&self, hash: u64) -> impl Iterator<Item = u32> {
        let hashed = Some(self.section(Section::Hashed)).filter(|words| !words.is_empty());
        hashed.into_iter().flat_map(move |words| Index(words).candidates(hash))
    }

    /// A row's key, if that must be unique.
    pub fn unique_key(&self, address: u32) -> Option<Row<'_>> {
        self.section(Section::Exempt).binary_search(&address).is_err().then(|| self.key(address))
    }
}

/// The numbers of the rows in key order. Arrow's sort cannot be cancelled, so it only makes runs, which are then merged.
fn sort(keys: &[&[ArrayRef]], index: &IndexLayout) -> Result<Vec<u32>> {
    let mut columns = Vec::new();
    for (position, key) in index.keys.iter().enumerate() {
        let values = concat(&keys.iter().map(|chunk| chunk[position].as_ref()).collect::<Vec<_>>())?;
        let options = Some(SortOptions { descending: key.descending, nulls_first: key.descending });
        columns.push(SortColumn { values, options });
    }
    let count = columns.first().map_or(0, |column| column.values.len());
    let mut rows = Vec::with_capacity(count);
    for start in (0..count).step_by(RUN_ROWS) {
        work::check_interrupt()?;
        let length = RUN_ROWS.min(count - start);
        let slice = |column: &SortColumn| SortColumn { values: column.values.slice(start, length), ..*column };
        let run = lexsort_to_indices(&columns.iter().map(slice).collect::<Vec<_>>(), None)?;
        rows.extend(run.values().iter().map(|row| row + start as u32));
    }
    if count > RUN_ROWS {
        let comparator = LexicographicalComparator::try_new(&columns)?;
        // The stable sort finds the runs, and only merges them.
        work::catch_stop(|| {
            rows.sort_by(|a, b| {
                work::check_or_unwind(work::check_interrupt());
                comparator.compare(*a as usize, *b as usize)
            })
        })?;
    }
    Ok(rows)
}
