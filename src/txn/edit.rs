//! One statement's changes to one table. Until it is finished it has changed nothing.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::scalar::ScalarValue;
use roaring::RoaringTreemap;

use super::RowRules;
use super::row_ids::RowIds;
use super::{Database, MemoryTable, rules};
use crate::catalog::Relation;
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::sql::Identity;
use crate::storage::{Budget, IndexedSnapshot, Part, Snapshot, SnapshotEditor};
use crate::work;
use datafusion::arrow::compute::not;

pub struct Edit {
    database: Arc<Database>,
    pub table: Arc<Relation>,
    /// The table as the transaction had it when the statement began.
    pub(super) before: MemoryTable,
    editor: SnapshotEditor,
    pub(super) budget: Arc<Budget>,
    /// The ids of the rows that it has updated or deleted.
    touched: RowIds,
    /// Whether it is an error for a join to meet one row twice. If not, the first meeting counts.
    pub only_once: bool,
    /// The position of the unique index of `ON CONFLICT DO UPDATE`. Two new rows with one key of it meet one row twice.
    pub upsert_index: Option<usize>,
    /// Whether what it inserts depends on the table's rows, so that meeting another's new key is cause to run it again.
    pub reads_table: bool,
    /// Whether it only updates rows, and none of the columns that a unique index depends on.
    pub(super) keeps_keys: bool,
    /// The parts of its new rows, once it is finished.
    added: Vec<Part>,
    /// The position of each unique index whose key it is no error to bring twice, and the values that have come.
    repeats: Vec<(usize, HashSet<Vec<ScalarValue>>)>,
    pub rules: Arc<RowRules>,
    /// The rows inserted, updated and deleted.
    pub count: usize,
    /// The last value that the identity column was given.
    pub identity: Option<i64>,
}

/// The rows that are chosen, which most often are all.
fn only<'a>(batch: &'a RecordBatch, chosen: &BooleanArray) -> Result<Cow<'a, RecordBatch>> {
    Ok(if chosen.true_count() == batch.num_rows() {
        Cow::Borrowed(batch)
    } else {
        Cow::Owned(filter_record_batch(batch, chosen)?)
    })
}

fn met_twice() -> Error {
    error!(CARDINALITY_VIOLATION, "the command cannot affect a row a second time")
        .hint("Ensure that not more than one source row matches any one target row.")
}

impl Edit {
    pub(super) fn new(database: Arc<Database>, table: Arc<Relation>, before: MemoryTable) -> Self {
        let budget = database.budget_of(&table);
        Self {
            editor: SnapshotEditor::new(&before.rows, &budget),
            budget,
            database,
            table,
            before,
            touched: RowIds::default(),
            only_once: false,
            upsert_index: None,
            reads_table: false,
            keeps_keys: false,
            added: Vec::new(),
            repeats: Vec::new(),
            rules: Arc::default(),
            count: 0,
            identity: None,
        }
    }

    /// Says that it will only update rows, and change no other columns than these and the computed ones.
    pub fn only_assigns(&mut self, columns: &[usize]) {
        let has_computed = rules::of(&self.table).iter().any(|rule| rule.computed.is_some());
        self.keeps_keys = !has_computed && !self.before.rows.has_unique_key_in(columns);
    }

    /// From now on, a row that repeats an earlier one's key in one of these indexes is left out.
    pub fn skip_repeats(&mut self, indexes: &[usize]) {
        self.repeats = indexes.iter().map(|index| (*index, HashSet::new())).collect();
    }

    fn is_repeat(&mut self, columns: &[ArrayRef], row: usize) -> Result<bool> {
        let mut keys = Vec::new();
        for (number, seen) in &mut self.repeats {
            let index = &self.before.rows.physical_layout.indexes[*number];
            let is_pending = |at: usize| rules::of(&self.table)[at].identity.is_some() && columns[at].is_null(row);
            if index.inputs().any(is_pending) || !index.constrains(columns, row) {
                continue;
            }
            let values = index.columns().enumerate().map(|(place, at)| {
                match (columns[at].as_string_opt::<i32>(), index.collations.get(place)) {
                    (Some(texts), Some(Some(collation))) if texts.is_valid(row) => {
                        Ok(collation.key(texts.value(row)).as_ref().into())
                    }
                    _ => ScalarValue::try_from_array(&columns[at], row),
                }
            });
            match values.collect::<Result<Vec<_>, _>>()? {
                values if seen.contains(&values) => return Ok(true),
                values => keys.push((seen, values)),
            }
        }
        for (seen, values) in keys {
            seen.insert(values);
        }
        Ok(false)
    }

    /// Fails if the table's column at this position cannot hold one of these values.
    pub fn check_values(&self, position: usize, values: &ArrayRef) -> Result<()> {
        if rules::of(&self.table)[position].is_generated() {
            return Ok(());
        }
        rules::check_values(&self.table, position, values)
    }

    /// Takes a batch as [`crate::query::Writing`] describes it, and returns the rows that counted, without
    /// the first two columns. The table's columns are as they are stored.
    pub fn absorb(&mut self, batch: &RecordBatch) -> Result<Vec<Vec<ArrayRef>>> {
        work::check()?;
        let batch = self.without_repeats(batch)?;
        self.count += batch.num_rows();
        batch.column(0).as_primitive::<Int64Type>().iter().flatten().for_each(|id| self.editor.delete(id));
        let written = only(&batch, batch.column(1).as_boolean())?;
        let mut counted = Vec::new();
        if written.num_rows() < batch.num_rows() {
            counted.push(filter_record_batch(&batch, &not(batch.column(1).as_boolean())?)?.columns()[2..].to_vec());
        }
        if written.num_rows() > 0 {
            let (own, further) = written.columns()[2..].split_at(self.table.columns.len());
            counted.push([&self.insert(written.column(0).as_primitive(), own.to_vec())?, further].concat());
        }
        Ok(counted)
    }

    /// Leaves out the rows that meet a row of the table again, or repeat a key that [`Self::skip_repeats`] has named.
    fn without_repeats<'a>(&mut self, batch: &'a RecordBatch) -> Result<Cow<'a, RecordBatch>> {
        let is_first = |id: Option<i64>| id.is_none_or(|id| self.touched.insert(id.cast_unsigned()));
        let mut firsts: Vec<bool> = batch.column(0).as_primitive::<Int64Type>().iter().map(is_first).collect();
        if self.only_once && firsts.contains(&false) {
            return Err(met_twice());
        }
        if !self.repeats.is_empty() {
            let is_new = |row| self.is_repeat(&batch.columns()[2..], row).map(|repeats| !repeats);
            firsts = (0..batch.num_rows()).map(is_new).collect::<Result<_>>()?;
        }
        if firsts.contains(&false) { only(batch, &firsts.into()) } else { Ok(Cow::Borrowed(batch)) }
    }

    /// Takes the table's columns, with NULL for an identity that is to be given, and returns them as stored.
    /// An updated row keeps its id.
    fn insert(&mut self, ids: &Int64Array, mut columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let table = self.table.clone();
        for (position, (values, rule)) in columns.iter_mut().zip(rules::of(&table)).enumerate() {
            if let Some(identity) = rule.identity {
                *values = self
                    .number(values, identity)
                    .map_err(|error| error.about(format_args!("column \"{}\"", table.columns[position].name)))?;
            }
        }
        self.rules.compute(&table, &mut columns)?;
        columns.iter().enumerate().try_for_each(|(position, values)| rules::check_values(&table, position, values))?;
        self.rules.check(&table, &columns)?;
        let mut new_ids = self.database.new_row_ids(ids.null_count());
        let ids: Vec<i64> = ids.iter().filter_map(|id| id.or_else(|| new_ids.next())).collect();
        self.editor.append(columns.iter().cloned().chain([Arc::new(Int64Array::from(ids)) as _]).collect())?;
        Ok(columns)
    }

    /// Fills in the NULLs. A given value moves the counter past itself, so that it is not given again.
    fn number(&mut self, given: &ArrayRef, Identity { start, step, .. }: Identity) -> Result<ArrayRef> {
        let counter = &self.before.identity;
        let mut numbers = Vec::with_capacity(given.len());
        let exhausted =
            || error!(SEQUENCE_GENERATOR_LIMIT_EXCEEDED, "the identity has reached the greatest value of its type");
        for value in cast(given, &DataType::Int64)?.as_primitive::<Int64Type>() {
            numbers.push(match value {
                Some(value) => {
                    counter.skip_to(value.saturating_sub(start).saturating_div(step).saturating_add(1));
                    value
                }
                None => {
                    let taken = counter.take();
                    *self.identity.insert(
                        taken.and_then(|count| count.checked_mul(step)?.checked_add(start)).ok_or_else(exhausted)?,
                    )
                }
            });
        }
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(&Int64Array::from(numbers), given.data_type(), &strictly).map_err(|_| exhausted())
    }

    /// Inserts rows that have just the table's columns.
    pub fn insert_rows(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let count = columns.first().map_or(0, |values| values.len());
        self.count += count;
        self.insert(&Int64Array::new_null(count), columns.to_vec()).map(drop)
    }

    /// The table's next rows, and the ids of those that it updated or deleted. Fails if the rows break a unique index.
    pub(super) fn finish(&mut self) -> Result<(IndexedSnapshot, RowIds)> {
        let before = &self.before.rows;
        let rows = self.editor.finish()?;
        let rows = if self.keeps_keys {
            IndexedSnapshot::with_same_keys(rows, before, &self.budget)?
        } else {
            let known = before.by_segment();
            self.added = rows.parts.iter().rev().take_while(|part| !known.has(part)).cloned().collect();
            match IndexedSnapshot::new(rows, &before.physical_layout, &[before], &self.budget) {
                // Asking only now spares an upsert a set of all its keys.
                Err(error) if *error.state() == SqlState::UNIQUE_VIOLATION && self.upserts_a_key_twice()? => {
                    return Err(met_twice());
                }
                rows => rows?,
            }
        };
        Ok((rows, std::mem::take(&mut self.touched)))
    }

    /// After [`Self::finish`] has found a duplicate, the ids of the older rows that have one of the new rows' keys.
    pub(super) fn key_holders(&self) -> Result<RoaringTreemap> {
        let ids = self.before.rows.sharing_keys(&self.indexed(self.added_rows())?, self.table.columns.len())?;
        Ok(ids.iter().flat_map(|ids| ids.as_primitive::<Int64Type>().values()).map(|id| id.cast_unsigned()).collect())
    }

    fn upserts_a_key_twice(&self) -> Result<bool> {
        let Some(index) = self.upsert_index else { return Ok(false) };
        let mut inserted = SnapshotEditor::new(&self.added_rows(), &self.budget);
        self.touched.iter().for_each(|id| inserted.delete(id.cast_signed()));
        self.indexed(inserted.finish()?)?.repeats_key(index)
    }

    fn added_rows(&self) -> Snapshot {
        Snapshot { layout: self.before.rows.layout.clone(), parts: self.added.clone() }
    }

    fn indexed(&self, rows: Snapshot) -> Result<IndexedSnapshot> {
        IndexedSnapshot::of_same_rows(rows, &[&self.before.rows], &self.database.budget)
    }
}
