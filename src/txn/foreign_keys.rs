//! Foreign keys, checked at the end of each statement.
//!
//! A row that refers to another takes a shared lock on it. So whoever deletes that one waits, and then finds the
//! referring row among the committed ones.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::{cast, filter, filter_record_batch, is_null, take};

use datafusion::common::ScalarValue;
use roaring::RoaringTreemap;

use super::Transaction;
use super::row_ids::RowIds;
use super::state::serialization_failure;
use crate::catalog::{Relation, RelationId};
use crate::error::SqlState;
use crate::error::{Error, Result};
use crate::sql::{ForeignKey, LockMode, Name, OnChange, OnLocked, RowLockMode};
use crate::storage::{IndexedSnapshot, KeySet, Part, Row, find_column};
use crate::types::{Value, Zone};
use crate::{error, work};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;

/// The most removed keys that are looked for at once.
const KEYS_AT_ONCE: usize = 1 << 20;

/// What one statement has done to a table.
pub struct Changed {
    pub table: Arc<Relation>,
    pub(super) before: Arc<IndexedSnapshot>,
    /// The ids of the rows that were updated or deleted.
    pub(super) removed: RowIds,
    /// Whether each of them is still there, with the same unique keys.
    pub(super) keeps_keys: bool,
    /// The rows that were inserted or updated.
    pub(super) fresh: Vec<Part>,
}

/// What a foreign key's action does to the table that has it, as batches that [`super::Edit::absorb`] takes.
pub struct RowChanges {
    pub table: Arc<Relation>,
    pub batches: Vec<RecordBatch>,
}

/// The rows that are held to a key.
#[derive(Clone, Copy)]
enum Checked<'a> {
    Parts(&'a [Part]),
    Rows(&'a RecordBatch),
}

/// A foreign key with its columns found.
struct Link<'a> {
    key: &'a ForeignKey,
    child: &'a Arc<Relation>,
    columns: Vec<usize>,
    parent: Arc<Relation>,
    parent_rows: Arc<IndexedSnapshot>,
    index: usize,
}

impl Link<'_> {
    fn parent_columns(&self) -> impl Iterator<Item = usize> {
        self.parent_rows.physical_layout.indexes[self.index].columns()
    }

    fn child_key(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.columns.iter().map(|column| rows.column(*column).clone()).collect()
    }

    fn parent_key(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.parent_columns().map(|column| rows.column(column).clone()).collect()
    }

    /// The referring columns in the layouts of the referred ones. An integer that those cannot hold becomes NULL.
    fn as_parent_key(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let pairs = self.columns.iter().zip(self.parent_columns());
        pairs.map(|(own, theirs)| Ok(cast(rows.column(*own), &self.parent.columns[theirs].ty.arrow())?)).collect()
    }

    fn violation(&self, rows: &RecordBatch, at: usize, problem: &str) -> Error {
        let shown = |column: &usize| {
            let scalar = ScalarValue::try_from_array(rows.column(*column), at).ok()?;
            Value { ty: self.child.columns[*column].ty.clone(), scalar }.to_text(Zone::UTC)
        };
        let values = self.columns.iter().filter_map(shown).collect::<Vec<_>>().join(", ");
        error!(
            FOREIGN_KEY_VIOLATION,
            "the statement violates foreign key constraint \"{}\" of {}",
            self.key.name,
            self.child.label()
        )
        .detail(format!("Key ({})=({values}) {problem} {}.", self.key.columns.join(", "), self.parent.label()))
    }
}

impl Transaction {
    /// `None` if the table that it refers to was a temporary one, and is gone.
    fn link<'a>(&self, child: &'a Arc<Relation>, key: &'a ForeignKey) -> Result<Option<Link<'a>>> {
        let view = self.view_with_temporary(&child.owner);
        let Some(parent) = view.definitions.relations.get(&RelationId(key.table)).cloned() else { return Ok(None) };
        let Some(index) = parent.indexes().iter().position(|index| index.id == key.index) else { return Ok(None) };
        let columns = key.columns.iter().map(|name| find_column(&child.label(), &Name::exact(name), &child.columns));
        let (columns, parent_rows) = (columns.collect::<Result<_>>()?, self.table(&parent)?.rows);
        Ok(Some(Link { key, child, columns, parent, parent_rows, index }))
    }

    /// Fails unless each new key among the changed rows has its row in the table that it refers to.
    pub async fn check_references(&mut self, changed: &Changed) -> Result<()> {
        for key in changed.table.foreign_keys().iter().filter(|key| key.is_enforced && !changed.fresh.is_empty()) {
            let rows = || changed.fresh.iter().flat_map(Part::live_rows);
            match self.lock_parents(&changed.table, key, Checked::Parts(&changed.fresh), Some(&changed.before)).await {
                Err(error)
                    if *error.state() == SqlState::FOREIGN_KEY_VIOLATION && self.is_deferred(&changed.table, key) =>
                {
                    let ids = rows()
                        .try_fold(RoaringTreemap::new(), |ids, rows| Ok::<_, Error>(ids | id_set(row_ids(&rows?))))?;
                    self.suspect(changed.table.id, ids);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Holds all the rows of a table to one of its foreign keys.
    pub async fn validate_reference(&mut self, table: &Arc<Relation>, key: &ForeignKey) -> Result<()> {
        self.lock_parents(table, key, Checked::Parts(&self.table(table)?.rows.parts), None).await
    }

    /// As [`Self::validate_reference`], for those of these rows that are still there.
    pub(super) async fn validate_rows(
        &mut self,
        table: &Arc<Relation>,
        key: &ForeignKey,
        ids: &RoaringTreemap,
    ) -> Result<()> {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids.iter().map(u64::cast_signed)));
        let Some((rows, _)) = self.table(table)?.rows.rows_with_ids(&ids)? else { return Ok(()) };
        self.lock_parents(table, key, Checked::Rows(&rows), None).await
    }

    /// It looks again when it meets a newer commit, since a `COPY` cannot be run again.
    async fn lock_parents(
        &mut self,
        child: &Arc<Relation>,
        key: &ForeignKey,
        rows: Checked<'_>,
        before: Option<&IndexedSnapshot>,
    ) -> Result<()> {
        loop {
            self.refresh()?;
            let attempt = async {
                self.lock_table(RelationId(key.table), LockMode::RowShare, OnLocked::Wait).await?;
                let Some(link) = self.link(child, key)? else { return Ok(()) };
                let mut ids = RoaringTreemap::new();
                match rows {
                    Checked::Rows(batch) => ids = parents_of(&link, batch, before)?,
                    Checked::Parts(parts) => {
                        for batch in parts.iter().flat_map(Part::live_rows) {
                            ids |= parents_of(&link, &batch?, before)?;
                        }
                    }
                }
                self.lock_rows(&link.parent, RowLockMode::Share, &ids.into(), OnLocked::Wait).await
            };
            match attempt.await {
                Err(error) if error.is_stale_snapshot() => {}
                outcome => return outcome,
            }
        }
    }

    /// The foreign keys that refer to a changed table, if it may have lost a key.
    pub fn affected_referrers(&mut self, changed: &Changed) -> Result<Vec<(Arc<Relation>, ForeignKey)>> {
        let Changed { table, removed, .. } = changed;
        if removed.is_empty() || changed.keeps_keys || !changed.before.has_unique_index() {
            return Ok(Vec::new());
        }
        if self.database.definitions().referrers(table.id).next().is_some() {
            self.refresh()?;
        }
        let view = if table.is_temporary() { self.view_with_temporary(&table.owner) } else { self.view() };
        Ok(view.definitions.referrers(table.id).map(|(child, key)| (child.clone(), key.clone())).collect())
    }

    /// What must become of the rows that refer to keys which a changed table has lost. It fails if the key allows nothing.
    pub fn consequences(&mut self, changed: &Changed, child: &Arc<Relation>, key: &ForeignKey) -> Result<RowChanges> {
        let mut changes = RowChanges { table: child.clone(), batches: Vec::new() };
        let Some(link) = self.link(child, key)? else { return Ok(changes) };
        let mut orphans = self.is_deferred(child, key).then(RoaringTreemap::new);
        let mut removed = changed.removed.iter().map(u64::cast_signed).peekable();
        while removed.peek().is_some() {
            let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(removed.by_ref().take(KEYS_AT_ONCE)));
            let Some((old, _)) = changed.before.rows_with_ids(&ids)? else { continue };
            let is_lost = is_null(&link.parent_rows.ids_by_key(link.index, &link.parent_key(&old)))?;
            let lost = filter_record_batch(&old, &is_lost)?;
            if lost.num_rows() > 0 {
                self.refuse_unseen_children(&link, &lost)?;
                for (rows, parents) in children(&link, &self.table(child)?.rows, &lost)? {
                    changes.batches.extend(follow(&link, &rows, &take(row_ids(&lost), &parents, None)?, &mut orphans)?);
                }
            }
        }
        self.suspect(child.id, orphans.unwrap_or_default());
        Ok(changes)
    }

    /// Fails if a row that was committed after a pinned snapshot refers to one of the `lost` rows.
    fn refuse_unseen_children(&self, link: &Link, lost: &RecordBatch) -> Result<()> {
        let (base, latest) = (self.base(), self.database.state());
        let Some((seen, now)) = base.memory(link.child.id).zip(latest.memory(link.child.id)) else { return Ok(()) };
        if seen.changed_at == now.changed_at {
            return Ok(());
        }
        let count =
            |rows| Ok::<usize, Error>(children(link, rows, lost)?.iter().map(|(_, parents)| parents.len()).sum());
        if count(&Arc::new(now.rows.added_since(&seen.rows)))? > 0 {
            let detail = || {
                format!("Another transaction has added a row to {} that refers to one of these.", link.child.label())
            };
            return Err(self.conflict(|| serialization_failure(detail())));
        }
        Ok(())
    }
}

fn row_ids(rows: &RecordBatch) -> &ArrayRef {
    rows.column(rows.num_columns() - 1)
}

fn id_set(ids: &ArrayRef) -> RoaringTreemap {
    ids.as_primitive::<Int64Type>().values().iter().map(|id| id.cast_unsigned()).collect()
}

/// The ids of the rows that these refer to. A row that had the same key `before` is passed over.
fn parents_of(link: &Link, rows: &RecordBatch, before: Option<&IndexedSnapshot>) -> Result<RoaringTreemap> {
    work::check()?;
    let key = link.child_key(rows);
    let mut is_new: Vec<bool> = (0..rows.num_rows()).map(|at| Row { columns: &key, at }.is_whole()).collect();
    if let Some((old, positions)) = before.map(|before| before.rows_with_ids(row_ids(rows))).transpose()?.flatten() {
        let old = link.child_key(&old);
        for (was, at) in positions.into_iter().map(|at| at as usize).enumerate() {
            is_new[at] &= !Row { columns: &old, at: was }.same_as(Row { columns: &key, at });
        }
    }
    let rows = filter_record_batch(rows, &is_new.into())?;
    let key = link.as_parent_key(&rows)?;
    let ids = link.parent_rows.ids_by_key(link.index, &key);
    let found = |(at, id): (usize, Option<i64>)| {
        let id = id.filter(|_| Row { columns: &key, at }.is_whole());
        id.map(i64::cast_unsigned).ok_or_else(|| link.violation(&rows, at, "is not present in"))
    };
    ids.iter().enumerate().map(found).collect()
}

/// The rows that refer to one of the `lost` ones, each with that one's position.
fn children(link: &Link, table: &Arc<IndexedSnapshot>, lost: &RecordBatch) -> Result<Vec<(RecordBatch, UInt32Array)>> {
    let keys = link.parent_key(lost);
    let set = KeySet::new(&keys, &link.parent_rows.physical_layout.indexes[link.index].collations);
    let mut found = Vec::new();
    for rows in table.rows_near(link.columns[0], cast(&keys[0], &link.child.columns[link.columns[0]].ty.arrow())?) {
        work::check()?;
        let rows = rows?;
        let key = link.as_parent_key(&rows)?;
        let parents: Vec<Option<u32>> = (0..rows.num_rows()).map(|at| set.position(&key, at)).collect();
        let refers: BooleanArray = parents.iter().map(|parent| Some(parent.is_some())).collect();
        if refers.true_count() > 0 {
            found.push((filter_record_batch(&rows, &refers)?, parents.into_iter().flatten().collect()));
        }
    }
    Ok(found)
}

/// What the key's actions do to rows whose parents, which have these ids, were deleted or given another key.
/// If the key is deferred, the rows that it would refuse go into `orphans`.
fn follow(
    link: &Link,
    rows: &RecordBatch,
    parent_ids: &ArrayRef,
    orphans: &mut Option<RoaringTreemap>,
) -> Result<Vec<RecordBatch>> {
    let (parents, updated) = link.parent_rows.rows_with_ids(parent_ids)?.unzip();
    let mut is_updated = vec![false; rows.num_rows()];
    updated.into_iter().flatten().for_each(|at| is_updated[at as usize] = true);
    let mut batches = Vec::new();
    for (action, stays) in [(link.key.on_delete, false), (link.key.on_update, true)] {
        let is_meant: BooleanArray = is_updated.iter().map(|is_updated| Some(*is_updated == stays)).collect();
        let (ids, mut columns) =
            (filter(row_ids(rows), &is_meant)?, filter_record_batch(rows, &is_meant)?.columns().to_vec());
        let Some(first) = is_meant.values().set_indices().next() else { continue };
        if let Some(orphans) = orphans.as_mut().filter(|_| action == OnChange::Refuse) {
            *orphans |= id_set(&ids);
            continue;
        }
        for (own, theirs) in link.columns.iter().zip(link.parent_columns()) {
            columns[*own] = match (action, &parents) {
                (OnChange::Refuse | OnChange::Restrict, _) => {
                    return Err(link.violation(rows, first, "would no longer be present in"));
                }
                (OnChange::Cascade, Some(parents)) if stays => parents.column(theirs).clone(),
                _ => new_null_array(columns[*own].data_type(), ids.len()),
            };
        }
        columns.pop();
        let comes = BooleanArray::from(vec![stays || action == OnChange::SetNull; ids.len()]);
        let all = [ids, Arc::new(comes)].into_iter().chain(columns);
        batches.push(RecordBatch::try_from_iter(all.map(|array| ("", array)))?);
    }
    Ok(batches)
}
