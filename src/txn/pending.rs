//! What one transaction has changed in one table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use super::{Tables, rules};
use crate::catalog::Relation;
use crate::error::{Error, Result, SqlState};
use crate::storage::{Budget, IndexedSnapshot, MemoryTable, Part, Repeats, Snapshot, SnapshotBuilder, compact_beside};
use crate::{bail, error};

#[derive(Clone)]
pub struct WriteSet {
    pub table: Arc<Relation>,
    /// The committed rows that the transaction started from.
    base: MemoryTable,
    /// The rows as the transaction sees them: the base's segments with more deleted, and its own.
    pub rows: MemoryTable,
}

impl WriteSet {
    pub fn new(table: Arc<Relation>, base: MemoryTable) -> Self {
        Self { table, rows: base.clone(), base }
    }

    pub fn is_changed(&self) -> bool {
        !Arc::ptr_eq(&self.rows.rows, &self.base.rows)
    }

    /// The next state, with these rows. `donor` is another table that some of their segments come from.
    pub(super) fn with(
        &self,
        snapshot: Snapshot,
        donor: Option<&IndexedSnapshot>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let earlier: Vec<&IndexedSnapshot> = [&*self.rows.rows].into_iter().chain(donor).collect();
        let mut rows = IndexedSnapshot::new(snapshot, &self.rows.rows.physical_layout, &earlier, budget)?;
        while donor.is_none()
            && let Some(compacted) = compact_beside(&rows, &self.base.rows.parts, budget)?
        {
            rows = compacted;
        }
        Ok(Self { rows: MemoryTable { rows: Arc::new(rows), ..self.rows.clone() }, ..self.clone() })
    }

    /// The ids of the committed rows that it has updated or deleted.
    fn gone(&self) -> Result<Vec<RecordBatch>> {
        let (base, later) = (&self.base.rows, by_name(&self.rows.rows));
        let of_part = |part: &Part| part.keys_gone(later.get(part.segment.name()).copied(), &base.layout.key);
        Ok(base.parts.iter().map(of_part).collect::<Result<Vec<_>>>()?.concat())
    }

    pub(super) fn check_against(&self, current: &MemoryTable) -> Result<()> {
        if Arc::ptr_eq(&current.rows, &self.base.rows) {
            Ok(())
        } else {
            self.without_gone(current, &Budget::new(0)).map(drop)
        }
    }

    fn without_gone(&self, current: &MemoryTable, budget: &Arc<Budget>) -> Result<Snapshot> {
        if !Arc::ptr_eq(&current.rows.layout, &self.base.rows.layout) {
            return Err(self.conflict("changed the columns"));
        }
        let (gone, mut builder) =
            (self.gone()?, SnapshotBuilder::new(Snapshot::clone(&current.rows), budget, Repeats::Refuse));
        gone.iter().for_each(|ids| builder.delete_unseen_of(ids));
        if builder.counts().deleted as usize != gone.iter().map(RecordBatch::num_rows).sum::<usize>() {
            return Err(self.conflict("changed or deleted one of the same rows"));
        }
        Ok(builder.snapshot())
    }

    /// The table's rows once these changes are made to those that are committed now.
    pub(super) fn on_top_of(
        &self,
        table: &Relation,
        current: &MemoryTable,
        budget: &Arc<Budget>,
    ) -> Result<MemoryTable> {
        if Arc::ptr_eq(&current.rows, &self.base.rows) {
            return Ok(self.rows.clone());
        }
        let (mut snapshot, base) = (self.without_gone(current, budget)?, by_name(&self.base.rows));
        let own = || self.rows.rows.parts.iter().filter(|part| !base.contains_key(part.segment.name()));
        rules::check_parts(table, &self.table, own())?;
        snapshot.parts.extend(own().cloned());
        let rows =
            IndexedSnapshot::new(snapshot, &current.rows.physical_layout, &[&current.rows, &self.rows.rows], budget)
                .map_err(|error| {
                    let is_race = *error.state() == SqlState::UNIQUE_VIOLATION
                        && current.rows.physical_layout == self.base.rows.physical_layout;
                    if is_race { self.conflict("added a row with one of the same keys") } else { error }
                })?;
        let restarted = !Arc::ptr_eq(&self.rows.identities, &self.base.identities);
        Ok(MemoryTable {
            rows: Arc::new(rows),
            identities: if restarted { &self.rows } else { current }.identities.clone(),
        })
    }

    fn conflict(&self, what: &str) -> Error {
        error!(T_R_SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
            .detail(format!("Another transaction {what} of {}.", self.table.label()))
            .hint("Run the transaction again.")
    }
}

impl Tables {
    /// The same changes, made to the table as it is now defined and committed.
    pub fn rebased(&self, pending: &WriteSet) -> Result<WriteSet> {
        let (table, base) = self.current(pending.table.id)?;
        let rows = if pending.is_changed() { pending.on_top_of(&table, &base, &self.budget)? } else { base.clone() };
        Ok(WriteSet { table, base, rows })
    }

    /// Without any rows. With `restart`, its identity starts over.
    pub fn truncated(&self, pending: &WriteSet, restart: bool) -> Result<WriteSet> {
        let mut emptied = pending.with(Snapshot::empty(pending.rows.rows.layout.clone()), None, &self.budget)?;
        if restart {
            emptied.rows.identities = Arc::default();
        }
        Ok(emptied)
    }

    /// Hands the segments of one table's partition to another's. Partitions are counted from 0.
    pub fn switched(
        &self,
        from: (&WriteSet, usize),
        to: (&WriteSet, usize),
        truncate_target: bool,
    ) -> Result<[WriteSet; 2]> {
        let (source, target) = (&from.0.rows.rows, &to.0.rows.rows);
        let place = format!("partition {} of {}", to.1 + 1, to.0.table.label());
        if source.layout != target.layout {
            bail!(
                DATATYPE_MISMATCH,
                "{} and {} do not have the same columns",
                from.0.table.label(),
                to.0.table.label()
            );
        }
        if source.physical_layout.distribution != target.physical_layout.distribution {
            bail!(
                INVALID_TABLE_DEFINITION,
                "{} and {} differ in their distribution",
                from.0.table.label(),
                to.0.table.label()
            );
        }
        if !truncate_target && target.partition(to.1).next().is_some() {
            return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{place} is not empty")
                .hint("Add WITH (TRUNCATE_TARGET = ON) to replace its rows."));
        }
        rules::check_parts(&to.0.table, &from.0.table, source.partition(from.1))?;
        let others = |rows: &IndexedSnapshot, number: usize| Snapshot {
            layout: rows.layout.clone(),
            parts: (0..rows.physical_layout.partition_count())
                .filter(|other| *other != number)
                .flat_map(|other| rows.partition(other))
                .cloned()
                .collect(),
        };
        let (mut grown, moved) = (others(target, to.1), source.partition(from.1).map(Part::rows).sum::<usize>());
        grown.parts.extend(source.partition(from.1).cloned());
        let grown = to.0.with(grown, Some(source), &self.budget)?;
        if grown.rows.rows.partition(to.1).map(Part::rows).sum::<usize>() != moved {
            bail!(CHECK_VIOLATION, "some of the rows are outside the bounds of {place}");
        }
        Ok([from.0.with(others(source, from.1), None, &self.budget)?, grown])
    }
}

fn by_name(rows: &Snapshot) -> HashMap<&str, &Part> {
    rows.parts.iter().map(|part| (part.segment.name(), part)).collect()
}
