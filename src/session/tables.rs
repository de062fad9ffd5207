//! Creating and dropping memory tables, temporary ones among them.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array};
use datafusion::arrow::compute::cast;
use futures::TryStreamExt;
use tokio::task::block_in_place;

use super::objects::{Kind, name_columns, occupant};
use super::workspace::Held;
use super::write::batch_of;
use super::{Outcome, Session};
use crate::catalog::{Relation, RelationId, RelationKind, TEMPORARY_SCHEMA};
use crate::error::Result;
use crate::query::{Caller, Plan, Subject};
use crate::sql::{ColumnRule, Name, NewTable, QualifiedName, TableChange, TableShape};
use crate::txn::WriteSet;
use crate::types::{Numeric, NumericForm, SqlType};
use crate::{bail, error};

/// PostgreSQL's limit.
pub(super) const MAX_COLUMNS: usize = 1_600;
const MAX_TEMPORARY: usize = 1_000;
/// The ids of temporary tables and their indexes start here, far above any in the catalog.
const FIRST_TEMPORARY_ID: u32 = 1 << 27;

impl Session {
    pub(super) async fn create_table(&mut self, new: NewTable, plan: Option<Plan>) -> Result<Outcome> {
        const TAG: &str = "CREATE TABLE";
        let caller = self.caller()?;
        let is_needed = new.temporary && self.routine.as_ref().is_some_and(|routine| routine.probing);
        if !is_needed && !self.may_change(TAG, new.temporary)? || !self.is_vacant(&caller, &new)? {
            return Ok(Outcome::done(TAG));
        }
        let table = Arc::new(self.define(&caller, &new, plan.as_ref())?);
        let empty = WriteSet::new(table.clone(), self.instance.tables.empty(&table)?);
        // Binds the defaults as an insert would, so that a wrong one is refused now.
        self.instance.engine.plan(Subject::Padding(&table, 0), &caller, &[]).await?;
        let mut edit = self.instance.tables.edit(empty.clone());
        if let Some(plan) = plan.as_ref().filter(|_| new.filled) {
            let mut batches = self.rows_of(plan).await?;
            while let Some(batch) = batches.try_next().await? {
                let count = batch.num_rows();
                let marks: [ArrayRef; 2] =
                    [Arc::new(Int64Array::new_null(count)), Arc::new(BooleanArray::from(vec![true; count]))];
                let values = batch
                    .columns()
                    .iter()
                    .zip(&table.columns)
                    .map(|(values, column)| Ok(cast(values, &column.ty.arrow())?));
                edit.absorb(&batch_of(marks.into_iter().map(Ok).chain(values).collect::<Result<_>>()?)?)?;
            }
        }
        let (count, pending) = (edit.count, block_in_place(|| edit.finish())?);
        if new.temporary {
            self.workspace.hold(Held { pending, scope: self.scope_of(&new.name) });
        } else {
            let is_free = |definitions: &_| match occupant(definitions, &caller, &new.name)? {
                Some(old) => bail!(DUPLICATE_TABLE, "relation \"{}\" already exists", old.name),
                None => Ok(()),
            };
            block_in_place(|| self.instance.tables.create(table.clone(), empty.rows, is_free))?;
            self.note_creation(table.id);
            self.keep((count > 0).then_some(pending))?;
        }
        new.notices.into_iter().for_each(|notice| self.notice(notice));
        self.counters.set_rows(count);
        Ok(if plan.is_some() && new.filled {
            Outcome::Done(format!("SELECT {count}").into())
        } else {
            Outcome::done(TAG)
        })
    }

    /// A table variable ends with its batch, and any temporary table with the procedure that made it.
    fn scope_of(&self, name: &QualifiedName) -> Option<Weak<()>> {
        let routine = self.routine.as_ref()?;
        (routine.settings.is_some() || name.name.text.starts_with('@')).then(|| routine.scope.clone())
    }

    /// False if the name is taken and that is no error.
    fn is_vacant(&self, caller: &Caller, new: &NewTable) -> Result<bool> {
        let name = &new.name.name;
        if new.temporary
            && new
                .name
                .schema
                .as_ref()
                .is_some_and(|schema| !schema.matches(TEMPORARY_SCHEMA) && !schema.matches("dbo"))
        {
            bail!(INVALID_TABLE_DEFINITION, "a temporary table cannot be in a schema");
        }
        let scope = self.scope_of(&new.name).map(|scope| scope.as_ptr());
        let is_rival =
            |held: &Held| name.matches(&held.pending.table.name) && held.scope.as_ref().map(Weak::as_ptr) == scope;
        let is_taken = match new.temporary {
            true => self.workspace.temporary().any(is_rival),
            false => occupant(&self.instance.engine.catalog.definitions(), caller, &new.name)?.is_some(),
        };
        // A loop passes a table variable's declaration again and again.
        if is_taken && !(new.temporary && name.text.starts_with('@')) {
            self.skip_if(new.if_not_exists, error!(DUPLICATE_TABLE, "relation \"{name}\" already exists"))?;
        }
        if new.temporary && self.workspace.temporary().count() >= MAX_TEMPORARY {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a connection can have at most {MAX_TEMPORARY} temporary tables");
        }
        Ok(!is_taken)
    }

    pub(super) fn new_id(&mut self, temporary: bool) -> Result<RelationId> {
        if !temporary {
            return self.instance.edit(|definitions| Ok(definitions.new_id()));
        }
        self.temporary_ids += 1;
        Ok(RelationId(FIRST_TEMPORARY_ID + self.temporary_ids % FIRST_TEMPORARY_ID))
    }

    fn define(&mut self, caller: &Caller, new: &NewTable, plan: Option<&Plan>) -> Result<Relation> {
        let names: Vec<Name> = new.columns.iter().map(|column| Name::exact(&column.name)).collect();
        let mut columns = name_columns(plan.map_or(&new.columns, |plan| &plan.columns).clone(), &names)?;
        for column in &mut columns {
            // The precision of a sum or a literal is just enough for it, and would refuse most later rows.
            if let SqlType::Numeric(Numeric { precision, scale, form: NumericForm::Computed }) = column.ty {
                column.ty = SqlType::Numeric(Numeric::declared(precision.max(38), scale));
            }
        }
        if !(1..=MAX_COLUMNS).contains(&columns.len()) {
            bail!(TOO_MANY_COLUMNS, "a table has from 1 to {MAX_COLUMNS} columns");
        }
        let (schema, name) = match new.temporary {
            true => (TEMPORARY_SCHEMA.into(), new.name.name.spelling()),
            false => self.instance.engine.catalog.definitions().place(&new.name, &caller.search_path)?,
        };
        let mut shape = TableShape { indexes: Vec::new(), zone: caller.zone.to_string(), ..new.shape.clone() };
        shape.rules.resize(columns.len(), ColumnRule::default());
        let (id, owner, kind) = (self.new_id(new.temporary)?, self.user.clone(), RelationKind::Table(shape));
        let (query, search_path, reads) = Default::default();
        let mut table = Relation { id, schema, name, owner, query, search_path, columns, reads, kind };
        let indexes =
            new.shape.indexes.iter().map(|index| TableChange::AddIndex { index: index.clone(), if_not_exists: false });
        self.try_changes(&mut table, indexes.collect())?;
        Ok(table)
    }

    pub(super) async fn drop_tables(
        &mut self,
        names: Vec<QualifiedName>,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        const TAG: &str = "DROP TABLE";
        let (caller, mut lasting, mut temporary) = (self.caller()?, Vec::new(), Vec::new());
        for name in names {
            match self.memory_table(&caller, &name).ok().filter(|table| table.is_temporary()) {
                Some(table) => temporary.push(table.id),
                None => lasting.push(name),
            }
        }
        let is_probe = self.routine.as_ref().is_some_and(|routine| routine.probing);
        if !lasting.is_empty() && self.may_change(TAG, false)? {
            self.drop_relations(&caller, Kind::Table, &lasting, if_exists, cascade).await?;
            self.note_change(TAG);
        }
        if is_probe || self.may_change(TAG, true)? {
            self.workspace.remove(|held| temporary.contains(&held.pending.table.id));
        }
        Ok(())
    }
}
