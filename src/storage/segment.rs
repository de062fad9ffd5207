//! Segments: immutable rows with an index on their key.
//!
//! A segment is a list of chunks. A row's address is its chunk's number times [`CHUNK_ROWS`] plus its place there. The
//! chunks of a durable table's large segment lie in an [`Image`], and so need not stay in memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use roaring::RoaringBitmap;

use super::budget::{Budget, Overdraft};
use super::cells::{Row, hash_rows, hash_value, prefetch};
use super::chunk::{CHUNK_ROWS, Chunk};
use super::derived::{Shelf, Words};
use super::image::Image;
use super::index::{ADDRESS_BITS, Index};
use super::summary::Summary;
use crate::error::Result;
use crate::types::{Column, arrow_schema};
use crate::work;

/// A writer is full at half of what addresses can reach, which leaves room for the batch in hand.
pub(super) const FULL_CHUNKS: usize = (1 << ADDRESS_BITS) / CHUNK_ROWS / 2;

/// A segment below this size is most often merged before anything is looked up in it, so its indexes wait until then.
pub(super) const TINY_BYTES: usize = 4 << 10;

/// The columns of a table, and which of them are its key.
#[derive(Debug, PartialEq)]
pub struct Layout {
    pub columns: Vec<Column>,
    /// Positions in `columns`. Empty if rows have no identity.
    pub key: Vec<usize>,
    pub schema: SchemaRef,
}

impl Layout {
    pub fn new(columns: Vec<Column>, key: Vec<usize>) -> Arc<Self> {
        Arc::new(Self { schema: arrow_schema(&columns), columns, key })
    }

    /// The key columns of a batch in this layout.
    pub fn key_of(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        self.key.iter().map(|column| Arc::clone(batch.column(*column))).collect()
    }
}

pub struct Segment {
    name: String,
    /// A hash of the name, which is quicker to compare.
    pub(super) fingerprint: u64,
    /// Those of its rows, and of its index unless that is made later.
    bytes: usize,
    pub(super) chunks: Vec<Chunk>,
    rows: usize,
    pub(super) summary: Summary,
    paged: Option<(Arc<Image>, Shelf)>,
    index: OnceLock<Words>,
    has_key: bool,
    budget: Arc<Budget>,
}

impl std::fmt::Debug for Segment {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Segment {} of {} rows", self.name, self.rows)
    }
}

impl Segment {
    pub(super) fn held(
        name: String,
        chunks: Vec<Chunk>,
        summary: Summary,
        layout: &Layout,
        budget: &Arc<Budget>,
    ) -> Self {
        Self {
            fingerprint: hash_value(name.as_bytes()),
            bytes: chunks.iter().map(Chunk::held_bytes).sum(),
            rows: chunks.iter().map(|chunk| chunk.length).sum(),
            paged: None,
            index: OnceLock::new(),
            has_key: !layout.key.is_empty(),
            budget: budget.clone(),
            name,
            chunks,
            summary,
        }
    }

    /// This reads no row.
    pub(super) fn paged(name: String, image: Image, budget: &Arc<Budget>) -> Self {
        let (image, shelf) = (Arc::new(image), budget.pager().map(|pager| Shelf::of(&pager.folder, &name)));
        let held = Self::held(name, Chunk::all_of(&image), image.summary().clone(), &image.layout, budget);
        Self { bytes: image.region.bytes().len(), paged: Some(image).zip(shelf), ..held }
    }

    /// Indexes the key now, and not when that is first needed.
    pub(super) fn indexed(mut self, overdraft: Overdraft) -> Result<Self> {
        let index = self.build_index(overdraft)?;
        self.bytes += index.bytes();
        Ok(Self { index: index.into(), ..self })
    }

    fn build_index(&self, overdraft: Overdraft) -> Result<Words> {
        let build = || {
            let keyed = || self.chunks.iter().enumerate().filter(|_| self.has_key);
            let mut hashes = Vec::with_capacity(if self.has_key { self.rows } else { 0 });
            keyed().for_each(|(_, chunk)| hash_rows(chunk.key(), &mut hashes));
            Ok(Index::build(&hashes, keyed().flat_map(|(number, chunk)| chunk.addresses(number))))
        };
        let key = || self.image().map(|image| format!("key {:?}", image.layout.key)).unwrap_or_default();
        self.derive(key, overdraft, build)
    }

    #[inline]
    fn index(&self) -> Index<'_> {
        Index(self.index.get_or_init(|| work::check_or_unwind(self.build_index(Overdraft::Allowed))))
    }

    /// An array that follows from its rows and from what `describe` says. It is built unless it has been saved.
    pub(super) fn derive(
        &self,
        describe: impl FnOnce() -> String,
        overdraft: Overdraft,
        build: impl FnOnce() -> Result<Vec<u32>>,
    ) -> Result<Words> {
        let Some((_, shelf)) = &self.paged else { return Words::held(build()?, &self.budget, overdraft) };
        let tag = hash_value(describe().as_bytes());
        shelf.get(tag, &self.budget).map_or_else(|| shelf.put(tag, build()?, &self.budget, overdraft), Ok)
    }

    /// What [`Self::derive`] has saved under this description.
    pub(super) fn saved(&self, description: &str) -> Option<Words> {
        self.paged.as_ref()?.1.get(hash_value(description.as_bytes()), &self.budget)
    }

    /// The rows whose key a later row has.
    pub(super) fn repeats(&self) -> RoaringBitmap {
        self.index().repeats(|a, b| self.key(a).same_as(self.key(b))).into_iter().collect()
    }

    pub(super) fn image(&self) -> Option<&Image> {
        self.paged.as_ref().map(|(image, _)| &**image)
    }

    /// Whether reading it may wait for a disk.
    pub fn is_mapped(&self) -> bool {
        self.image().is_some_and(|image| image.region.is_mapped())
    }

    /// Whether a reader has found its file damaged.
    pub fn is_damaged(&self) -> bool {
        self.image().is_some_and(|image| image.region.is_damaged.load(Relaxed))
    }

    pub fn has_nulls(&self, column: usize) -> bool {
        self.summary.has_nulls(column)
    }

    /// No other segment has it, in any table or run.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The size of its rows and its index.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// As much of [`Self::bytes`] as is in memory.
    pub fn resident_bytes(&self) -> usize {
        let Some(image) = self.image() else { return self.bytes };
        let index = self.index.get().map_or(0, Words::resident_bytes);
        image.region.resident_bytes() + index.min(self.bytes - image.region.bytes().len())
    }

    /// See [`TINY_BYTES`].
    pub(super) fn is_tiny(&self) -> bool {
        self.bytes < TINY_BYTES
    }

    /// Whether merging it with others would gain little.
    pub(super) fn is_large(&self, budget: &Budget) -> bool {
        self.bytes() * 2 >= budget.segment_bytes() || self.chunks.len() * 2 >= FULL_CHUNKS
    }

    /// The address of the first row whose key has this hash and is the one wanted.
    pub(super) fn find(&self, hash: u64, deleted: &RoaringBitmap, is_wanted: impl Fn(Row) -> bool) -> Option<u32> {
        self.index().candidates(hash).find(|address| is_wanted(self.key(*address)) && !deleted.contains(*address))
    }

    /// Prefetches the rows that [`Self::find`] would look at, so that their values arrive with their keys. A small
    /// segment is in the processor's cache already.
    pub(super) fn prefetch(&self, hash: u64, columns: &[usize]) {
        if self.chunks.len() > 1 {
            self.index().candidates(hash).for_each(|address| prefetch(self.locate(address), columns));
        }
    }

    pub(super) fn key(&self, address: u32) -> Row<'_> {
        Row { columns: self.chunks[address as usize / CHUNK_ROWS].key(), at: address as usize % CHUNK_ROWS }
    }

    /// The chunk that holds a row, and the row's place in it.
    pub(super) fn locate(&self, address: u32) -> (&RecordBatch, usize) {
        (self.chunks[address as usize / CHUNK_ROWS].rows(), address as usize % CHUNK_ROWS)
    }

    /// Its addresses in order.
    pub(super) fn each_address(&self) -> impl Iterator<Item = u32> {
        self.chunks.iter().enumerate().flat_map(|(number, chunk)| chunk.addresses(number))
    }

    /// The addresses of all its rows.
    pub(super) fn addresses(&self) -> RoaringBitmap {
        let mut all = RoaringBitmap::new();
        for (number, chunk) in self.chunks.iter().enumerate() {
            all.insert_range(chunk.addresses(number));
        }
        all
    }
}
