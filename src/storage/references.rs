//! The look-ups that foreign keys need: rows by their ids, by a unique key, and by the key that they refer to.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::logical_expr::Operator;

use super::cells::Row;
use super::collated::CollatedTest;
use super::index::Index;
use super::physical_layout::is_plainly_ordered;
use super::snapshot::RowId;
use super::{IndexedSnapshot, Part, Test};
use crate::error::Result;
use crate::types::Collation;

impl IndexedSnapshot {
    /// The rows of a memory table that have these ids, with the position of each among the ids.
    pub fn rows_with_ids(&self, ids: &ArrayRef) -> Result<Option<(RecordBatch, Vec<u32>)>> {
        let found = |at: usize| Some((self.find(Row { columns: std::slice::from_ref(ids), at })?, at as u32));
        let (places, positions): (Vec<RowId>, Vec<u32>) = (0..ids.len()).filter_map(found).unzip();
        let columns = Vec::from_iter(0..self.layout.columns.len());
        (!places.is_empty()).then(|| Ok((self.gather(&places, &columns, &self.layout.schema)?, positions))).transpose()
    }

    /// For each of these keys of a memory table's unique index, the id of the row that has it, or NULL.
    pub fn ids_by_key(&self, index: usize, keys: &[ArrayRef]) -> Int64Array {
        let id = |at| {
            let (rows, at) = self.locate(self.find_equal(index, Row { columns: keys, at }).next()?);
            Some(rows.columns().last()?.as_primitive::<Int64Type>().value(at))
        };
        (0..keys[0].len()).map(id).collect()
    }

    /// Batches that hold at least the rows in which a column equals one of these values under some collation.
    pub fn rows_near(
        self: &Arc<Self>,
        column: usize,
        values: ArrayRef,
    ) -> Box<dyn Iterator<Item = Result<RecordBatch>> + '_> {
        let found = match &self.layout.columns[column].ty {
            ty if ty.is_text() => self.seek_collated(&CollatedTest { column, values }),
            ty if is_plainly_ordered(ty) && values.null_count() == 0 => {
                self.seek(&[Test { is_zipped: false, column, operator: Operator::Eq, values }])
            }
            _ => None,
        };
        match found {
            Some(found) => {
                Box::new(found.batches((0..self.layout.columns.len()).collect(), self.layout.schema.clone()))
            }
            None => Box::new(self.parts.iter().flat_map(Part::live_rows)),
        }
    }
}

/// A batch of keys in which others can be looked up.
pub struct KeySet<'a> {
    keys: &'a [ArrayRef],
    collations: &'a [Option<Collation>],
    table: Vec<u32>,
}

impl<'a> KeySet<'a> {
    pub fn new(keys: &'a [ArrayRef], collations: &'a [Option<Collation>]) -> Self {
        let hashes: Vec<u64> = (0..keys[0].len()).map(|at| Row { columns: keys, at }.hash_under(collations)).collect();
        Self { keys, collations, table: Index::build(&hashes, 0..hashes.len() as u32) }
    }

    /// The position of the key that row `at` of some columns equals. A key with a NULL in it equals none.
    pub fn position(&self, columns: &[ArrayRef], at: usize) -> Option<u32> {
        let key = Some(Row { columns, at }).filter(|key| key.is_whole())?;
        let is_equal = |own: &u32| key.equals_under(Row { columns: self.keys, at: *own as usize }, self.collations);
        Index(&self.table).candidates(key.hash_under(self.collations)).find(is_equal)
    }
}
