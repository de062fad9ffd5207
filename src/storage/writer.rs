//! The writer that gathers rows into chunks, and those into a segment.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take};
use datafusion::arrow::datatypes::DataType;

use super::budget::{Budget, Charge, Overdraft};
use super::chunk::{CHUNK_ROWS, Chunk};
use super::image::ImageWriter;
use super::segment::{FULL_CHUNKS, Layout, Segment};
use super::snapshot::Part;
use super::summary::Summary;
use crate::error::Result;
use crate::types::array_bytes;

/// A chunk of wide rows is closed early, far below the 2 GiB that Arrow's offsets can reach.
const CHUNK_BYTES: usize = 16 << 20;

/// A batch that is a whole chunk is not copied, unless it goes into an image.
pub struct Writer {
    layout: Arc<Layout>,
    budget: Arc<Budget>,
    overdraft: Overdraft,
    closed: Closed,
    /// The rows of the next chunk.
    pieces: Vec<RecordBatch>,
    piece_rows: usize,
    piece_bytes: usize,
}

/// The chunks of the next segment.
#[derive(Default)]
struct Closed {
    /// They are here until they are large enough for an image.
    held: Vec<Chunk>,
    image: Option<Box<ImageWriter>>,
    /// For those in the image.
    charges: Vec<Charge>,
    summary: Summary,
    bytes: usize,
}

impl Writer {
    pub fn new(layout: &Arc<Layout>, budget: &Arc<Budget>, overdraft: Overdraft) -> Self {
        let (layout, budget) = (Arc::clone(layout), Arc::clone(budget));
        Self { layout, budget, overdraft, closed: Closed::default(), pieces: vec![], piece_rows: 0, piece_bytes: 0 }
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
        self.closed.bytes >= self.budget.segment_bytes()
            || self.closed.held.len() + self.closed.charges.len() >= FULL_CHUNKS
    }

    /// Adds all the rows of some small batches with one copy.
    pub fn push_joined(&mut self, batches: &[RecordBatch]) -> Result<()> {
        self.push_all(&concat_batches(&self.layout.schema, batches)?)
    }

    /// Takes the rows pushed so far, if there are any.
    pub fn finish(&mut self) -> Result<Option<Segment>> {
        if !self.pieces.is_empty() {
            self.close_chunk()?;
        }
        let has_rows = !self.closed.held.is_empty() || self.closed.image.is_some();
        let name = || uuid::Uuid::from_u128(rand::random()).simple().to_string();
        has_rows.then(|| self.finish_as(name())).transpose()
    }

    /// Takes the chunks that have been closed.
    pub fn finish_as(&mut self, name: String) -> Result<Segment> {
        let Closed { held, image, charges, summary, .. } = std::mem::take(&mut self.closed);
        let segment = match image.zip(self.budget.pager()) {
            Some((image, pager)) => Segment::paged(name, image.finish(summary, pager)?, &self.budget),
            None => Segment::held(name, held, summary, &self.layout, &self.budget),
        };
        drop(charges);
        segment.indexed(self.overdraft)
    }

    /// As [`Self::finish`], for rows whose keys are known to differ.
    pub fn finish_part(&mut self) -> Result<Option<Part>> {
        Ok(self.finish()?.map(|segment| Part { segment: Arc::new(segment), deleted: Arc::default() }))
    }

    fn close_chunk(&mut self) -> Result<()> {
        let joined = match <[_; 1]>::try_from(std::mem::take(&mut self.pieces)) {
            Ok([only]) => only,
            Err(pieces) => concat_batches(&self.layout.schema, &pieces)?,
        };
        let (schema, (_, mut columns, _)) = (self.layout.schema.clone(), joined.into_parts());
        if self.closed.image.is_none() {
            columns.iter_mut().for_each(Array::shrink_to_fit);
        }
        (self.piece_rows, self.piece_bytes) = (0, 0);
        self.push_chunk(RecordBatch::try_new(schema, columns)?)
    }

    /// Adds a chunk as it is.
    pub fn push_chunk(&mut self, rows: RecordBatch) -> Result<()> {
        let Self { layout, budget, closed, .. } = self;
        let bytes = size_of_rows(&rows);
        let is_paged = budget.pages(closed.bytes + bytes);
        let charge =
            if is_paged { budget.charge_passing(bytes, self.overdraft) } else { budget.charge(bytes, self.overdraft) }?;
        closed.bytes += bytes;
        closed.summary.add(&rows, layout);
        closed.held.push(Chunk::held(rows, layout, charge));
        if closed.image.is_none() && is_paged {
            closed.image = Some(Box::new(ImageWriter::new(layout, budget.segment_bytes() + 2 * CHUNK_BYTES)?));
        }
        if let Some(image) = &mut closed.image {
            for chunk in closed.held.drain(..) {
                image.push(chunk.rows())?;
                closed.charges.extend(chunk.into_charge());
            }
        }
        Ok(())
    }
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
    if is_whole && batch.columns().iter().all(is_compact) {
        return Ok(batch.clone());
    }
    let places = UInt32Array::from(places.to_vec());
    let pick = |array: &ArrayRef| {
        if is_whole && is_compact(array) { Ok(Arc::clone(array)) } else { take(array, &places, None) }
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(pick).collect::<Result<_, _>>()?)?)
}
