//! The writer that gathers rows into chunks, and those into a segment.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, take, take_arrays};
use datafusion::arrow::datatypes::DataType;

use super::budget::{Budget, Charge, Overdraft};
use super::chunk::{CHUNK_ROWS, Chunk};
use super::image::ImageWriter;
use super::segment::{FULL_CHUNKS, Layout, Segment, TINY_BYTES};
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
    /// The rows of the next chunk, as the columns of each piece.
    pieces: Vec<Vec<ArrayRef>>,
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
            self.push_piece(match now.iter().copied().eq(0..batch.num_rows() as u32) {
                true => compacted(batch.columns().to_vec())?,
                false => take_arrays(batch.columns(), &UInt32Array::from(now.to_vec()), None)?,
            })?;
            places = later;
        }
        Ok(())
    }

    /// Adds all the rows of these columns, however many.
    pub fn push_all(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let rows = rows_in(&columns);
        if (1..=CHUNK_ROWS - self.piece_rows).contains(&rows) {
            return self.push_piece(compacted(columns)?);
        }
        let batch = RecordBatch::try_new(self.layout.schema.clone(), columns)?;
        let places: Vec<u32> = (0..rows as u32).collect();
        places.chunks(CHUNK_ROWS).try_for_each(|places| self.push(&batch, places))
    }

    /// As [`Self::push_all`], for rows whose keys are known to differ. Each segment that fills up is added to `parts`.
    pub fn write_parts(&mut self, columns: Vec<ArrayRef>, parts: &mut Vec<Part>) -> Result<()> {
        let rows = rows_in(&columns);
        if rows > CHUNK_ROWS {
            let chunk = |start| columns.iter().map(|all| all.slice(start, CHUNK_ROWS.min(rows - start))).collect();
            return (0..rows).step_by(CHUNK_ROWS).try_for_each(|start| self.write_parts(chunk(start), parts));
        }
        self.push_all(columns)?;
        if self.is_full() {
            parts.extend(self.finish_part()?);
        }
        Ok(())
    }

    fn push_piece(&mut self, piece: Vec<ArrayRef>) -> Result<()> {
        self.piece_rows += rows_in(&piece);
        self.piece_bytes += size_of_rows(&piece);
        self.pieces.push(piece);
        if self.piece_rows == CHUNK_ROWS || self.piece_bytes >= CHUNK_BYTES { self.close_chunk() } else { Ok(()) }
    }

    pub fn is_full(&self) -> bool {
        self.closed.bytes >= self.budget.segment_bytes()
            || self.closed.held.len() + self.closed.charges.len() >= FULL_CHUNKS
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
        if segment.is_tiny() { Ok(segment) } else { segment.indexed(self.overdraft) }
    }

    /// As [`Self::finish`], for rows whose keys are known to differ.
    pub fn finish_part(&mut self) -> Result<Option<Part>> {
        Ok(self.finish()?.map(|segment| Part { segment: Arc::new(segment), deleted: Arc::default() }))
    }

    fn close_chunk(&mut self) -> Result<()> {
        let (bytes, mut columns) = match <[_; 1]>::try_from(std::mem::take(&mut self.pieces)) {
            Ok([only]) => (self.piece_bytes, only),
            Err(pieces) => concat_columns(&pieces).map(|columns| (size_of_rows(&columns), columns))?,
        };
        if self.closed.image.is_none() && bytes >= TINY_BYTES {
            columns.iter_mut().for_each(Array::shrink_to_fit);
        }
        (self.piece_rows, self.piece_bytes) = (0, 0);
        self.add_chunk(RecordBatch::try_new(self.layout.schema.clone(), columns)?, bytes)
    }

    /// Adds a chunk as it is.
    pub fn push_chunk(&mut self, rows: RecordBatch) -> Result<()> {
        let bytes = size_of_rows(rows.columns());
        self.add_chunk(rows, bytes)
    }

    fn add_chunk(&mut self, rows: RecordBatch, bytes: usize) -> Result<()> {
        let Self { layout, budget, closed, .. } = self;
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

/// Puts the rows of pieces that have the same columns one after another.
pub fn concat_columns(pieces: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
    let column = |at: usize| concat(&pieces.iter().map(|piece| piece[at].as_ref()).collect::<Vec<_>>());
    Ok((0..pieces.first().map_or(0, Vec::len)).map(column).collect::<Result<_, _>>()?)
}

fn rows_in(columns: &[ArrayRef]) -> usize {
    columns.first().map_or(0, |column| column.len())
}

fn size_of_rows(columns: &[ArrayRef]) -> usize {
    columns.iter().map(size_of_array).sum()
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

/// The same rows, in arrays that own next to no spare capacity.
fn compacted(mut columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
    let mut all = None;
    for array in columns.iter_mut().filter(|array| !is_compact(array)) {
        *array = take(array, all.get_or_insert_with(|| UInt32Array::from_iter_values(0..array.len() as u32)), None)?;
    }
    Ok(columns)
}
