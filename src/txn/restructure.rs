//! Replacing a memory table's rows as a whole: creating, truncating, altering, and switching partitions.
//!
//! The caller holds the table's `ACCESS EXCLUSIVE` lock, so no other transaction has writes to rebase on the result.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use super::memory_table::physical_layout_of;
use super::state::serialization_failure;
use super::transaction::WriteSet;
use super::{Edit, MemoryTable, Transaction, rules};
use crate::catalog::Relation;
use crate::error::Result;
use crate::storage::{IndexedSnapshot, Part, Snapshot};
use crate::{bail, error};

/// How a table's rows get other columns.
pub struct Rewrite<'a> {
    /// The positions of the columns that stay, which come first afterwards.
    pub kept: &'a [usize],
    /// From those to what [`Edit::absorb`] takes.
    pub padded: &'a dyn Fn(&RecordBatch) -> Result<RecordBatch>,
    pub rules: Arc<super::RowRules>,
}

impl Transaction {
    /// Gives a table that has just been defined its rows, which are none.
    pub fn create_table(&mut self, table: &Arc<Relation>) -> Result<()> {
        self.replace(table, MemoryTable::empty(table, Arc::default(), &self.database.budget)?);
        Ok(())
    }

    /// Empties a table, also a damaged one. With `restart`, its identity starts over.
    pub fn truncate(&mut self, table: &Arc<Relation>, restart: bool) -> Result<()> {
        let is_own = table.is_temporary() || self.work.tables.contains_key(&table.id);
        let old = if is_own { Some(self.table(table)?) } else { self.database.state().memory(table.id).cloned() };
        let identity = old.filter(|_| !restart).map(|old| old.identity).unwrap_or_default();
        self.replace(table, MemoryTable::empty(table, identity, &self.database.budget)?);
        self.work.wrote_rows |= !table.is_temporary();
        Ok(())
    }

    /// The rows of `old` under the definition of `new`, which [`Self::replace`] then makes the table's.
    pub fn restructured(&self, old: &Relation, new: &Arc<Relation>, rewrite: Option<Rewrite>) -> Result<MemoryTable> {
        let MemoryTable { rows, identity, .. } = self.whole_table(old)?;
        let budget = &self.database.budget_of(new);
        let Some(Rewrite { kept, padded, rules }) = rewrite else {
            rules::check_parts(new, old, &rows.parts)?;
            let rows = IndexedSnapshot::new(Snapshot::clone(&rows), &physical_layout_of(new)?, &[&rows], budget)?;
            return Ok(MemoryTable::new(rows, identity));
        };
        let keeps_identity = kept.iter().any(|position| rules::of(old)[*position].identity.is_some());
        let empty = MemoryTable::empty(new, if keeps_identity { identity } else { Arc::default() }, budget)?;
        let mut edit = Edit::new(self.database.clone(), new.clone(), empty.clone());
        edit.rules = rules;
        for batch in rows.parts.iter().flat_map(Part::live_rows) {
            edit.absorb(&padded(&batch?.project(kept)?)?)?;
        }
        Ok(empty.with_rows(edit.finish()?.0))
    }

    /// Hands the segments of one table's partition to another's. Partitions are counted from 0.
    pub fn switch(
        &mut self,
        (from, from_number): (&Arc<Relation>, usize),
        (to, to_number): (&Arc<Relation>, usize),
        truncate_target: bool,
    ) -> Result<()> {
        let source = self.whole_table(from)?;
        let target = self.whole_table(to)?;
        let place = format!("partition {} of {}", to_number + 1, to.label());
        if source.rows.layout != target.rows.layout {
            bail!(DATATYPE_MISMATCH, "{} and {} do not have the same columns", from.label(), to.label());
        }
        if source.rows.physical_layout.distribution != target.rows.physical_layout.distribution {
            bail!(INVALID_TABLE_DEFINITION, "{} and {} differ in their distribution", from.label(), to.label());
        }
        if !truncate_target && target.rows.partition(to_number).next().is_some() {
            return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{place} is not empty")
                .hint("Add WITH (TRUNCATE_TARGET = ON) to replace its rows."));
        }
        let moved = || source.rows.partition(from_number);
        rules::check_parts(to, from, moved())?;
        let budget = &self.database.budget_of(to);
        let mut grown = without_partition(&target.rows, to_number);
        grown.parts.extend(moved().cloned());
        let grown = IndexedSnapshot::new(grown, &target.rows.physical_layout, &[&target.rows, &source.rows], budget)?;
        if grown.partition(to_number).map(Part::rows).sum::<usize>() != moved().map(Part::rows).sum::<usize>() {
            bail!(CHECK_VIOLATION, "some of the rows are outside the bounds of {place}");
        }
        let shrunk = without_partition(&source.rows, from_number);
        let shrunk = IndexedSnapshot::new(shrunk, &source.rows.physical_layout, &[&source.rows], budget)?;
        self.replace(from, MemoryTable::new(shrunk, source.identity));
        self.replace(to, MemoryTable::new(grown, target.identity));
        self.work.wrote_rows |= !(from.is_temporary() && to.is_temporary());
        Ok(())
    }

    /// Puts these rows in place of a table's. For a temporary table, `table` also becomes its definition.
    pub fn replace(&mut self, table: &Arc<Relation>, rows: MemoryTable) {
        if table.is_temporary() {
            self.put_temporary(table, rows);
        } else {
            self.put_table(table.id, WriteSet { base: None, table: rows, removed: Default::default() });
        }
    }

    /// A table with every committed row, which a pinned snapshot may not have.
    fn whole_table(&self, table: &Relation) -> Result<MemoryTable> {
        if let Some(seen) = self.shared_base(table)?
            && self.database.state().memory(table.id).is_some_and(|latest| latest.changed_at != seen.changed_at)
        {
            let detail = || format!("Another transaction has written to {}.", table.label());
            return Err(self.conflict(|| serialization_failure(detail())));
        }
        self.table(table)
    }
}

fn without_partition(rows: &IndexedSnapshot, number: usize) -> Snapshot {
    let others = (0..rows.physical_layout.partition_count()).filter(|other| *other != number);
    Snapshot { layout: rows.layout.clone(), parts: others.flat_map(|other| rows.partition(other)).cloned().collect() }
}
