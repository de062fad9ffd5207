//! A chunk of a segment: an Arrow batch that a scan hands on as it is.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, Int64Type};

use super::budget::Charge;
use super::image::Image;
use super::segment::Layout;
use crate::work;

/// The most rows in a chunk. Saved deletions hold addresses, so this is part of the folder's format.
pub const CHUNK_ROWS: usize = 8192;

pub struct Chunk {
    pub length: usize,
    decoded: OnceLock<Decoded>,
    /// For each column, once it has been asked for. See [`Chunk::greatest`].
    greatest: OnceLock<Box<[OnceLock<Option<i64>>]>>,
    place: Place,
}

struct Decoded {
    rows: RecordBatch,
    key: Vec<ArrayRef>,
}

enum Place {
    Held(Charge),
    /// With its number there.
    Image(Arc<Image>, usize),
}

impl Chunk {
    pub fn held(rows: RecordBatch, layout: &Layout, charge: Charge) -> Self {
        Self {
            length: rows.num_rows(),
            greatest: OnceLock::new(),
            decoded: Decoded { key: layout.key_of(&rows), rows }.into(),
            place: Place::Held(charge),
        }
    }

    pub fn all_of(image: &Arc<Image>) -> Vec<Self> {
        let chunk = |(number, length)| Self {
            length,
            decoded: OnceLock::new(),
            greatest: OnceLock::new(),
            place: Place::Image(image.clone(), number),
        };
        image.lengths().enumerate().map(chunk).collect()
    }

    /// If its file proves to be damaged, this unwinds with that error: see [`work::catch_stop`].
    #[inline]
    pub fn rows(&self) -> &RecordBatch {
        &self.decoded().rows
    }

    /// The key's columns. It may unwind as [`Self::rows`] does.
    #[inline]
    pub fn key(&self) -> &[ArrayRef] {
        &self.decoded().key
    }

    #[inline]
    fn decoded(&self) -> &Decoded {
        if let Place::Image(image, _) = &self.place {
            image.region.touch();
        }
        self.decoded.get_or_init(|| {
            let Place::Image(image, number) = &self.place else { unreachable!("held rows are decoded") };
            let rows = work::check_or_unwind(work::unmetered(|| image.chunk(*number)));
            Decoded { key: image.layout.key_of(&rows), rows }
        })
    }

    /// The memory that it holds apart from an image.
    pub fn held_bytes(&self) -> usize {
        if let Place::Held(charge) = &self.place { charge.bytes() } else { 0 }
    }

    pub fn into_charge(self) -> Option<Charge> {
        if let Place::Held(charge) = self.place { Some(charge) } else { None }
    }

    /// The addresses of its rows, if it has this number in its segment.
    pub fn addresses(&self, number: usize) -> Range<u32> {
        let first = number * CHUNK_ROWS;
        first as u32..(first + self.length) as u32
    }

    /// A column's greatest value as a whole number, unless some value is NULL or has no such form.
    pub fn greatest(&self, column: usize) -> Option<i64> {
        let known = self.greatest.get_or_init(|| vec![OnceLock::new(); self.rows().num_columns()].into());
        *known[column].get_or_init(|| {
            let numbers = cast(self.rows().column(column), &DataType::Int64).ok()?;
            max(numbers.as_primitive::<Int64Type>()).filter(|_| numbers.null_count() == 0)
        })
    }
}
