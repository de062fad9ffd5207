//! The statements that change the rows of memory tables. Each is all or nothing, and counts once its transaction commits.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::physical_expr::PhysicalExpr;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::block_in_place;

use super::{Outcome, Session, Status, Tag};
use crate::catalog::Relation;
use crate::error::Result;
use crate::query::{Caller, Subject, Writing};
use crate::sql::dml::Action;
use crate::sql::{Dml, Privilege, QualifiedName, Switch};
use crate::txn::Edit;
use crate::types::{Column, Value, arrow_schema};
use crate::{bail, error};

impl Session {
    /// It is planned only now, so that it sees all that its transaction has done since it was bound.
    pub(super) async fn write(&mut self, dml: &Dml, values: &[Value]) -> Result<Outcome> {
        if !matches!(dml.action, Action::Insert { .. }) || dml.on_conflict.is_some() {
            self.wait_for_turn(dml).await?;
        }
        let engine = self.instance.engine.clone();
        let plan = engine.plan(Subject::Dml(dml), &self.caller()?, values).await?;
        let writing = plan.writing.clone().ok_or_else(|| error!(INTERNAL_ERROR, "the statement writes no table"))?;
        let mut edit = self.start_edit(&writing, dml.tag())?;
        edit.only_once = matches!(dml.action, Action::Merge { .. }) || dml.on_conflict.is_some();
        edit.skip_repeats(&writing.skipped_repeats);
        let (mut batches, mut returned, mut bytes) = (self.rows_of(&plan).await?, Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            let rows = edit.absorb(&batch)?;
            if !writing.returning.is_empty() {
                let batch = evaluate(
                    &writing.returning,
                    &plan.columns,
                    &RecordBatch::try_new(arrow_schema(&writing.table.columns), rows)?,
                )?;
                bytes += batch.get_array_memory_size();
                if bytes > engine.query_memory {
                    bail!(OUT_OF_MEMORY, "the rows of RETURNING need more memory than a query may have");
                }
                returned.push(Ok(batch));
            }
        }
        let count = self.finish_edit(edit)?;
        Ok(match dml.returning.is_empty() {
            true => Outcome::Done(format!("{} {count}", dml.tag()).into()),
            false => Outcome::Rows(stream::iter(returned).boxed(), plan.columns.into(), Tag::Counted(dml.tag())),
        })
    }

    async fn wait_for_turn(&mut self, dml: &Dml) -> Result<()> {
        let caller = self.caller()?;
        let table = QualifiedName::of(&dml.table).and_then(|name| self.memory_table(&caller, &name)).ok();
        // Whoever may not write must not hold up those who may.
        let rights = |table: &Arc<Relation>| {
            let definitions = self.instance.engine.catalog.definitions();
            [Privilege::Insert, Privilege::Update, Privilege::Delete]
                .into_iter()
                .any(|it| definitions.rights(&self.user).require_on(it, table).is_ok())
        };
        if let Some(table) = table
            .filter(|table| !self.has_waited_for(table.id))
            .filter(|table| self.status() == Status::Idle && self.workspace.get(table.id).is_none() && rights(table))
        {
            let turn = self.instance.tables.turn(table.id).await;
            self.hold_turn(table.id, turn);
        }
        Ok(())
    }

    pub(super) fn start_edit(&self, writing: &Writing, tag: &str) -> Result<Edit> {
        let table = &writing.table;
        self.check_writable(table, tag)?;
        if writing.overrides_identity && self.identity_insert != Some(table.id) {
            return Err(error!(
                GENERATED_ALWAYS,
                "cannot insert a value into the identity column of {}",
                table.label()
            )
            .hint(format!("Leave the column out, or first run SET IDENTITY_INSERT {} ON.", table.name)));
        }
        Ok(self.instance.tables.edit(self.pending(table)?))
    }

    /// Returns the number of rows that it changed.
    pub(super) fn finish_edit(&mut self, edit: Edit) -> Result<usize> {
        let (count, identity) = (edit.count, edit.identity);
        if count > 0 {
            self.keep([block_in_place(|| edit.finish())?])?;
        }
        self.counters.set_rows(count);
        self.counters.identity = identity.or(self.counters.identity);
        Ok(count)
    }

    fn check_writable(&self, table: &Relation, tag: &str) -> Result<()> {
        if self.settings().read_only && !table.is_temporary() {
            bail!(
                READ_ONLY_SQL_TRANSACTION,
                "cannot execute {} in a read-only transaction",
                tag.trim_end_matches(" 0")
            );
        }
        Ok(())
    }

    pub(super) fn memory_table(&self, caller: &Caller, name: &QualifiedName) -> Result<Arc<Relation>> {
        let table = self.instance.engine.definitions(caller).get(name, &caller.lookup_path())?.clone();
        if table.shape().is_none() {
            bail!(WRONG_OBJECT_TYPE, "\"{name}\" is a {}, not a table", table.noun());
        }
        Ok(table)
    }

    fn writable_table(&self, name: &QualifiedName, privileges: &[Privilege], tag: &str) -> Result<Arc<Relation>> {
        let caller = self.caller()?;
        let (table, definitions) = (self.memory_table(&caller, name)?, self.instance.engine.definitions(&caller));
        privileges.iter().try_for_each(|privilege| definitions.rights(&self.user).require_on(*privilege, &table))?;
        self.check_writable(&table, tag).map(|()| table)
    }

    pub(super) fn truncate(&mut self, names: &[QualifiedName], restart: Option<bool>) -> Result<()> {
        let emptied = |name: &QualifiedName| {
            let table = self.writable_table(name, &[Privilege::Truncate], "TRUNCATE")?;
            let restarts =
                table.shape().and_then(|shape| shape.identity()).is_some_and(|(_, identity)| identity.restarts);
            self.instance.tables.truncated(&self.pending(&table)?, restart.unwrap_or(restarts))
        };
        let emptied = names.iter().map(emptied).collect::<Result<Vec<_>>>()?;
        self.keep(emptied)
    }

    pub(super) fn switch(&mut self, Switch { from, to, truncate_target }: &Switch) -> Result<()> {
        let side = |(name, number): &(QualifiedName, Option<i64>), privileges: &[Privilege]| {
            let pending = self.pending(&self.writable_table(name, privileges, "ALTER TABLE")?)?;
            let count = pending.rows.rows.physical_layout.partition_count() as i64;
            match number.or((count == 1).then_some(1)) {
                Some(number) if (1..=count).contains(&number) => Ok((pending, number as usize - 1)),
                _ => bail!(
                    INVALID_PARAMETER_VALUE,
                    "SWITCH needs the number of a partition of \"{name}\", from 1 to {count}"
                ),
            }
        };
        let source = side(from, &[Privilege::Select, Privilege::Truncate])?;
        let target = side(to, &[Privilege::Insert, Privilege::Truncate])?;
        if source.0.table.id == target.0.table.id {
            bail!(INVALID_PARAMETER_VALUE, "a partition can only be switched to another table");
        }
        let both = block_in_place(|| {
            self.instance.tables.switched((&source.0, source.1), (&target.0, target.1), *truncate_target)
        })?;
        self.keep(both)
    }
}

fn evaluate(exprs: &[Arc<dyn PhysicalExpr>], columns: &[Column], rows: &RecordBatch) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(arrow_schema(columns), arrays(exprs, rows)?)?)
}

pub(super) fn arrays(exprs: &[Arc<dyn PhysicalExpr>], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| Ok(expr.evaluate(rows)?.into_array(rows.num_rows())?)).collect()
}

/// These arrays as a batch, where their names do not matter.
pub(super) fn batch_of(arrays: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array)))?)
}
