//! The next snapshot of a table while it is made: upserts and deletes on top of the last one.
//!
//! Rows arrive in *reads*, each the result of one statement. The builder remembers which of its rows
//! the current read has *seen*. That tells a key that comes twice from an update, and once a read
//! that covered some rows has ended, those it did not see are the ones that are gone.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use datafusion::scalar::ScalarValue;
use roaring::RoaringBitmap;

use super::budget::{Budget, Overdraft};
use super::cells::Row;
use super::chunk::CHUNK_ROWS;
use super::segment::Layout;
use super::snapshot::{Part, RowId, Snapshot};
use super::summary::span_of;
use super::writer::Writer;
use crate::catalog::Counts;
use crate::error;
use crate::error::{Error, Result};
use crate::types::{Value, Zone};

/// What it means when one read brings a key twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeats {
    /// The key is not unique.
    Refuse,
    /// The source enforces the key, so its scan met a row again that moved meanwhile. The later copy is the newer.
    KeepLast,
}

pub struct SnapshotBuilder {
    snapshot: Snapshot,
    /// For each part, the addresses that the current read has seen.
    seen: Vec<RoaringBitmap>,
    writer: Writer,
    repeats: Repeats,
    counts: Counts,
}

impl SnapshotBuilder {
    pub fn new(base: Snapshot, budget: &Arc<Budget>, repeats: Repeats) -> Self {
        let writer = Writer::new(&base.layout, budget, Overdraft::Refused);
        let seen = vec![RoaringBitmap::new(); base.parts.len()];
        Self { snapshot: base, seen, writer, repeats, counts: Counts::default() }
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The rows as of the last read that ended, less those deleted since.
    pub fn snapshot(&self) -> Snapshot {
        let parts = self.snapshot.parts.iter().filter(|part| part.rows() > 0).cloned().collect();
        Snapshot { layout: Arc::clone(&self.snapshot.layout), parts }
    }

    pub fn begin_read(&mut self) {
        self.seen.iter_mut().for_each(RoaringBitmap::clear);
    }

    /// Inserts rows, or replaces those with their keys. An unchanged row is not copied.
    pub fn upsert(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let rows = RecordBatch::try_new(Arc::clone(&self.snapshot.layout.schema), columns.to_vec())?;
        for start in (0..rows.num_rows()).step_by(CHUNK_ROWS) {
            let count = CHUNK_ROWS.min(rows.num_rows() - start);
            if count == rows.num_rows() {
                self.upsert_slice(&rows)
            } else {
                self.upsert_slice(&rows.slice(start, count))
            }?;
            // Only between slices: rows that were probed before a segment was added would miss their repeats in it.
            if self.writer.is_full() {
                self.add_segment()?;
            }
        }
        Ok(())
    }

    pub fn end_read(&mut self) -> Result<()> {
        self.add_segment()
    }

    /// Which of these keys belong to a row that the current read has not seen.
    pub fn unseen(&self, keys: &RecordBatch) -> BooleanArray {
        let is_unseen = |at| self.find(keys, at).is_some_and(|place| !self.seen[place.part].contains(place.address));
        (0..keys.num_rows()).map(|at| Some(is_unseen(at))).collect()
    }

    /// Which of these rows have the key of a row that differs from them.
    pub fn would_replace(&self, columns: &[ArrayRef]) -> BooleanArray {
        let key: Vec<ArrayRef> = self.snapshot.layout.key.iter().map(|column| Arc::clone(&columns[*column])).collect();
        let differs = |at| {
            self.snapshot.find(Row { columns: &key, at }).is_some_and(|place| !self.holds(place, Row { columns, at }))
        };
        (0..columns.first().map_or(0, |column| column.len())).map(|at| Some(differs(at))).collect()
    }

    /// Deletes the rows with these keys that the read which just ended has not seen.
    pub fn delete_unseen_of(&mut self, keys: &RecordBatch) {
        for at in 0..keys.num_rows() {
            if let Some(place) = self.find(keys, at).filter(|place| !self.seen[place.part].contains(place.address)) {
                self.mark_deleted(place);
                self.counts.deleted += 1;
            }
        }
    }

    /// Deletes every row that the read which just ended has not seen.
    pub fn delete_unseen(&mut self) {
        for (part, seen) in self.snapshot.parts.iter_mut().zip(&self.seen) {
            let gone = part.segment.addresses() - seen - &*part.deleted;
            if !gone.is_empty() {
                self.counts.deleted += gone.len() as i64;
                *Arc::make_mut(&mut part.deleted) |= gone;
            }
        }
    }

    fn upsert_slice(&mut self, rows: &RecordBatch) -> Result<()> {
        let key = self.snapshot.layout.key_of(rows);
        refuse_null_key(&self.snapshot.layout, &key)?;
        // Keys that come in order are looked for in no earlier segment.
        let (parts, span) = (&self.snapshot.parts, key.first().and_then(span_of));
        let near: Vec<usize> = (0..parts.len()).filter(|part| parts[*part].segment.summary.may_hold(span)).collect();
        if key.is_empty() || near.is_empty() {
            self.counts.inserted += rows.num_rows() as i64;
            return self.writer.push(rows, &(0..rows.num_rows() as u32).collect::<Vec<_>>());
        }
        let mut fresh = Vec::new();
        for at in 0..rows.num_rows() {
            let key = Row { columns: &key, at };
            match self.snapshot.find_among(&near, key) {
                None => self.counts.inserted += 1,
                Some(place) if !self.seen[place.part].insert(place.address) => {
                    self.allow_repeat(key)?;
                    self.mark_deleted(place);
                }
                Some(place) if self.holds(place, Row { columns: rows.columns(), at }) => continue,
                Some(place) => {
                    self.mark_deleted(place);
                    self.counts.updated += 1;
                }
            }
            fresh.push(at as u32);
        }
        self.writer.push(rows, &fresh)
    }

    fn add_segment(&mut self) -> Result<()> {
        let Some(segment) = self.writer.finish()? else { return Ok(()) };
        let repeats = segment.repeats();
        if let Some(first) = repeats.min() {
            self.allow_repeat(segment.key(first))?;
            self.counts.inserted -= repeats.len() as i64;
        }
        self.seen.push(segment.addresses());
        self.snapshot.parts.push(Part { segment: Arc::new(segment), deleted: Arc::new(repeats) });
        Ok(())
    }

    fn find(&self, keys: &RecordBatch, at: usize) -> Option<RowId> {
        self.snapshot.find(Row { columns: keys.columns(), at })
    }

    fn holds(&self, place: RowId, row: Row) -> bool {
        let (chunk, at) = self.snapshot.locate(place);
        Row { columns: chunk.columns(), at }.same_as(row)
    }

    fn mark_deleted(&mut self, place: RowId) {
        Arc::make_mut(&mut self.snapshot.parts[place.part].deleted).insert(place.address);
    }

    fn allow_repeat(&self, key: Row) -> Result<()> {
        match self.repeats {
            Repeats::KeepLast => Ok(()),
            Repeats::Refuse => Err(not_unique(&self.snapshot.layout, key)?),
        }
    }
}

fn refuse_null_key(layout: &Layout, key: &[ArrayRef]) -> Result<()> {
    let Some((column, _)) = layout.key.iter().zip(key).find(|(_, values)| values.null_count() > 0) else {
        return Ok(());
    };
    Err(error!(NOT_NULL_VIOLATION, "primary key column \"{}\" is NULL in a row", layout.columns[*column].name)
        .hint("Choose a primary_key that is never NULL, or leave such rows out with WHERE."))
}

fn not_unique(layout: &Layout, key: Row) -> Result<Error> {
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for (column, array) in layout.key.iter().map(|column| &layout.columns[*column]).zip(key.columns) {
        let value = Value { ty: column.ty.clone(), scalar: ScalarValue::try_from_array(array, key.at)? };
        names.push(column.name.as_str());
        values.extend(value.to_text(Zone::UTC));
    }
    let (names, values) = (names.join(", "), values.join(", "));
    Ok(error!(UNIQUE_VIOLATION, "primary key ({names}) is not unique in the query's result")
        .detail(format!("Key ({names})=({values}) is duplicated."))
        .hint("Name columns that identify a row in the option primary_key."))
}
