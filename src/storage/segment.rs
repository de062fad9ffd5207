//! Segments: immutable rows with an index on their key, and the writer that makes them.
//!
//! A segment is a list of chunks, each an Arrow batch that a scan hands on as it is. A row's
//! address is its chunk's number times [`CHUNK_ROWS`] plus its place there.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, concat_batches, max, take};
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use roaring::RoaringBitmap;

use super::budget::{Budget, Charge, Overdraft};
use super::cells::{Row, hash_rows, hash_value};
use super::index::{ADDRESS_BITS, Index};
use super::snapshot::Part;
use crate::error::Result;
use crate::types::{Column, array_bytes, arrow_schema, widest_value};

/// The most rows in a chunk. Saved deletions hold addresses, so this is part of the folder's format.
pub(super) const CHUNK_ROWS: usize = 8192;

/// A chunk of wide rows is closed early, far below the 2 GiB that Arrow's offsets can reach.
const CHUNK_BYTES: usize = 16 << 20;

/// A writer is full at half of what addresses can reach, which leaves room for the batch in hand.
const FULL_CHUNKS: usize = (1 << ADDRESS_BITS) / CHUNK_ROWS / 2;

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

#[derive(Debug)]
pub(super) struct Chunk {
    pub rows: RecordBatch,
    key: Vec<ArrayRef>,
    /// For each column, once it has been asked for. See [`Chunk::greatest`].
    greatest: Vec<OnceLock<Option<i64>>>,
    charge: Charge,
}

impl Chunk {
    pub fn new(rows: RecordBatch, layout: &Layout, budget: &Arc<Budget>, overdraft: Overdraft) -> Result<Self> {
        let charge = budget.charge(size_of_rows(&rows), overdraft)?;
        Ok(Self { key: layout.key_of(&rows), greatest: vec![OnceLock::new(); rows.num_columns()], rows, charge })
    }

    /// A column's greatest value as a whole number, unless some value is NULL or has no such form.
    pub fn greatest(&self, column: usize) -> Option<i64> {
        *self.greatest[column].get_or_init(|| {
            let numbers = cast(self.rows.column(column), &DataType::Int64).ok()?;
            max(numbers.as_primitive::<Int64Type>()).filter(|_| numbers.null_count() == 0)
        })
    }
}

#[derive(Debug)]
pub struct Segment {
    name: String,
    /// A hash of the name, which is quicker to compare.
    pub(super) fingerprint: u64,
    bytes: usize,
    pub(super) chunks: Vec<Chunk>,
    rows: usize,
    /// For each column, the bytes of its largest value.
    pub(super) widest: Vec<usize>,
    index: Index,
    _index_charge: Charge,
}

impl Segment {
    pub fn has_nulls(&self, column: usize) -> bool {
        self.chunks.iter().any(|chunk| chunk.rows.column(column).null_count() > 0)
    }

    /// Indexes the chunks. It also returns the rows whose key a later row of theirs has.
    pub(super) fn new(
        name: String,
        chunks: Vec<Chunk>,
        budget: &Arc<Budget>,
        overdraft: Overdraft,
    ) -> Result<(Self, RoaringBitmap)> {
        let keyed = || chunks.iter().enumerate().filter(|(_, chunk)| !chunk.key.is_empty());
        let rows = chunks.iter().map(|chunk| chunk.rows.num_rows()).sum();
        let mut hashes = Vec::with_capacity(rows);
        keyed().for_each(|(_, chunk)| hash_rows(&chunk.key, &mut hashes));
        let index = Index::new(&hashes, keyed().flat_map(|(number, chunk)| addresses(number, &chunk.rows)));
        let repeats = index.repeats(|a, b| key_at(&chunks, a).same_as(key_at(&chunks, b))).into_iter().collect();
        let index_charge = budget.charge(index.bytes(), overdraft)?;
        let widest_of = |column| chunks.iter().map(|chunk| widest_value(chunk.rows.column(column))).max().unwrap_or(0);
        let widest = (0..chunks.first().map_or(0, |chunk| chunk.rows.num_columns())).map(widest_of).collect();
        let bytes = chunks.iter().map(|chunk| chunk.charge.bytes()).sum::<usize>() + index_charge.bytes();
        let fingerprint = hash_value(name.as_bytes());
        Ok((Self { name, fingerprint, bytes, chunks, rows, widest, index, _index_charge: index_charge }, repeats))
    }

    /// No other segment has it, in any table or run.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The memory that its rows and its index take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether merging it with others would gain little.
    pub(super) fn is_large(&self, budget: &Budget) -> bool {
        self.bytes() * 2 >= budget.segment_bytes() || self.chunks.len() * 2 >= FULL_CHUNKS
    }

    /// The address of the first row whose key has this hash and is the one wanted.
    pub(super) fn find(&self, hash: u64, deleted: &RoaringBitmap, is_wanted: impl Fn(Row) -> bool) -> Option<u32> {
        self.index.candidates(hash).find(|address| is_wanted(self.key(*address)) && !deleted.contains(*address))
    }

    pub(super) fn key(&self, address: u32) -> Row<'_> {
        key_at(&self.chunks, address)
    }

    /// The chunk that holds a row, and the row's place in it.
    pub(super) fn locate(&self, address: u32) -> (&RecordBatch, usize) {
        (&self.chunks[address as usize / CHUNK_ROWS].rows, address as usize % CHUNK_ROWS)
    }

    /// Its addresses in order.
    pub(super) fn each_address(&self) -> impl Iterator<Item = u32> {
        self.chunks.iter().enumerate().flat_map(|(number, chunk)| addresses(number, &chunk.rows))
    }

    /// The addresses of all its rows.
    pub(super) fn addresses(&self) -> RoaringBitmap {
        let mut all = RoaringBitmap::new();
        for (number, chunk) in self.chunks.iter().enumerate() {
            all.insert_range(addresses(number, &chunk.rows));
        }
        all
    }
}

/// The addresses of the rows of chunk `number`.
pub(super) fn addresses(number: usize, chunk: &RecordBatch) -> Range<u32> {
    let first = number * CHUNK_ROWS;
    first as u32..(first + chunk.num_rows()) as u32
}

fn key_at(chunks: &[Chunk], address: u32) -> Row<'_> {
    Row { columns: &chunks[address as usize / CHUNK_ROWS].key, at: address as usize % CHUNK_ROWS }
}

fn size_of_rows(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(size_of_array).sum()
}

fn size_of_array(array: &ArrayRef) -> usize {
    let bitmaps = usize::from(array.nulls().is_some()) + usize::from(*array.data_type() == DataType::Boolean);
    array_bytes(array) + bitmaps * array.len().div_ceil(8)
}

/// Whether keeping an array holds on to little memory besides its values. A list's size does not tell.
fn is_compact(array: &ArrayRef) -> bool {
    const PADDING: usize = 128;
    let needed = size_of_array(array);
    !array.data_type().is_nested() && array.get_buffer_memory_size() <= needed + PADDING.max(needed / 16)
}

/// The rows at these places, in arrays that own next to no spare capacity.
fn pick(batch: &RecordBatch, places: &[u32]) -> Result<RecordBatch> {
    let is_whole = places.iter().copied().eq(0..batch.num_rows() as u32);
    let places = std::cell::LazyCell::new(|| UInt32Array::from(places.to_vec()));
    let pick = |array: &ArrayRef| {
        if is_whole && is_compact(array) { Ok(Arc::clone(array)) } else { take(array, &*places, None) }
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(pick).collect::<Result<_, _>>()?)?)
}

/// Gathers rows into chunks, and those into a segment. A batch that is a whole chunk is not copied.
pub(super) struct Writer {
    layout: Arc<Layout>,
    budget: Arc<Budget>,
    overdraft: Overdraft,
    chunks: Vec<Chunk>,
    /// The rows of the next chunk.
    pieces: Vec<RecordBatch>,
    piece_rows: usize,
    piece_bytes: usize,
    bytes: usize,
}

impl Writer {
    pub fn new(layout: &Arc<Layout>, budget: &Arc<Budget>, overdraft: Overdraft) -> Self {
        let (layout, budget) = (Arc::clone(layout), Arc::clone(budget));
        Self { layout, budget, overdraft, chunks: vec![], pieces: vec![], piece_rows: 0, piece_bytes: 0, bytes: 0 }
    }

    /// Adds the rows of `batch` at these places, of which there are at most [`CHUNK_ROWS`].
    pub fn push(&mut self, batch: &RecordBatch, mut places: &[u32]) -> Result<()> {
        // One short chunk is cheaper than cutting up every whole one that follows.
        if places.len() == CHUNK_ROWS && self.piece_rows > 0 {
            self.close_chunk()?;
        }
        while !places.is_empty() {
            let (now, later) = places.split_at(places.len().min(CHUNK_ROWS - self.piece_rows));
            let piece = pick(batch, now)?;
            self.piece_rows += now.len();
            self.piece_bytes += size_of_rows(&piece);
            self.pieces.push(piece);
            if self.piece_rows == CHUNK_ROWS || self.piece_bytes >= CHUNK_BYTES {
                self.close_chunk()?;
            }
            places = later;
        }
        Ok(())
    }

    /// Adds all the rows of a batch of any length.
    pub fn push_all(&mut self, batch: &RecordBatch) -> Result<()> {
        let places: Vec<u32> = (0..batch.num_rows() as u32).collect();
        places.chunks(CHUNK_ROWS).try_for_each(|places| self.push(batch, places))
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.budget.segment_bytes() || self.chunks.len() >= FULL_CHUNKS
    }

    /// Adds all the rows of some small batches with one copy.
    pub fn push_joined(&mut self, batches: &[RecordBatch]) -> Result<()> {
        self.push_all(&concat_batches(&self.layout.schema, batches)?)
    }

    /// Takes the rows pushed so far, if there are any, as [`Segment::new`] returns them.
    pub fn finish(&mut self) -> Result<Option<(Segment, RoaringBitmap)>> {
        if !self.pieces.is_empty() {
            self.close_chunk()?;
        }
        if self.chunks.is_empty() {
            return Ok(None);
        }
        self.bytes = 0;
        let name = uuid::Uuid::from_u128(rand::random()).simple().to_string();
        Segment::new(name, std::mem::take(&mut self.chunks), &self.budget, self.overdraft).map(Some)
    }

    /// As [`Self::finish`], for rows whose keys are known to differ.
    pub fn finish_part(&mut self) -> Result<Option<Part>> {
        Ok(self.finish()?.map(|(segment, _)| Part { segment: Arc::new(segment), deleted: Arc::default() }))
    }

    fn close_chunk(&mut self) -> Result<()> {
        let joined = match <[_; 1]>::try_from(std::mem::take(&mut self.pieces)) {
            Ok([only]) => only,
            Err(pieces) => concat_batches(&self.layout.schema, &pieces)?,
        };
        let (schema, (_, mut columns, _)) = (self.layout.schema.clone(), joined.into_parts());
        columns.iter_mut().for_each(Array::shrink_to_fit);
        let chunk = Chunk::new(RecordBatch::try_new(schema, columns)?, &self.layout, &self.budget, self.overdraft)?;
        self.bytes += chunk.charge.bytes();
        self.chunks.push(chunk);
        (self.piece_rows, self.piece_bytes) = (0, 0);
        Ok(())
    }
}
