//! `NEXT VALUE FOR`, which is `nextval('name')`, `setval`, `currval`, and a sequence in FROM.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::logical_expr::Expr;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast;
use futures::FutureExt;
use parking_lot::Mutex;

use super::from::Joined;
use super::scope::Label;
use super::{Binder, unsupported};
use crate::catalog::{Object, Relation, RelationId};
use crate::error::Result;
use crate::functions::Typed;
use crate::query::Caller;
use crate::query::nodes;
use crate::query::pg_catalog::{Counter, SEQUENCE_COLUMNS, counted_table};
use crate::query::waiting;
use crate::sql::{self, Kind, LockMode, OnLocked, Privilege};
use crate::txn::Database;
use crate::types::CatalogType;
use crate::types::SqlType;
use crate::types::Value;
use crate::{bail, error};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;

const NAME: &str = "nextval";

/// The sequences and identities that a statement moves. `None` stands for one that is only known when it runs.
#[derive(Clone, Default)]
pub struct MovedCounters(Arc<Mutex<Vec<Option<RelationId>>>>);

impl MovedCounters {
    pub fn add(&self, counter: Option<RelationId>) {
        self.0.lock().push(counter);
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn may_include(&self, counter: RelationId) -> bool {
        self.0.lock().iter().any(|moved| moved.is_none_or(|moved| moved == counter))
    }
}

pub fn is_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == NAME)
}

impl Binder<'_> {
    /// The one row that tells how far a sequence has come, if the name is a sequence's.
    pub(super) fn sequence_state(
        &mut self,
        name: &sql::QualifiedName,
        alias: Option<&ast::TableAlias>,
    ) -> Result<Option<Joined>> {
        let is_other = self.find_relation(name)?.is_some_and(|(found, _)| found.bare_kind() != Kind::Sequence);
        if is_other || self.recorder.is_some() || !self.place.views.is_empty() {
            return Ok(None);
        }
        let objects = self.objects()?;
        let Some((class, Counter { relation, column, sequence, .. })) = Counter::named(objects, name)? else {
            return Ok(None);
        };
        self.check(if column.is_some() { Privilege::Select } else { Privilege::Usage }, relation)?;
        let (table, end) =
            (Arc::new(relation.clone()), if sequence.step > 0 { sequence.greatest } else { sequence.least });
        let state = |name, ty: SqlType, value: fn(Option<i64>, i64) -> ScalarValue| {
            let table = table.clone();
            let read = move |caller: Arc<Caller>, _, rows| {
                let given = caller.state.memory_table(&table).map(|own| own.identities());
                let value = given.map(|given| value(sequence.value(given.max(1) - 1).or(Some(end)), given));
                std::future::ready(value.and_then(|value| Ok(value.to_array_of_size(rows)?))).boxed()
            };
            Typed::new(waiting::call((name, self.names.number()), self.caller, Vec::new(), ty.arrow(), read), ty)
        };
        let values = [
            state("last value", SqlType::Int8, |last, _| last.into()),
            Value::int(0).into(),
            state("is called", SqlType::Bool, |_, given| (given > 0).into()),
        ];
        let values = SEQUENCE_COLUMNS.iter().map(|column| Label::any_case(&column.name)).zip(values);
        let rows = self.project(nodes::one_row(), values.collect())?;
        super::table::named(rows, vec!["linkwire".into(), class.schema.clone(), class.name.clone()], &[], alias)
            .map(Some)
    }

    fn check_may_count(&self) -> Result<()> {
        if self.recorder.is_some() || self.place.stored.is_some() || self.place.parameters.is_some() {
            return Err(unsupported("a sequence in a view, a cached table or a function"));
        }
        Ok(())
    }

    /// `setval(sequence, value [, is_called])`.
    pub(super) fn set_value(&mut self, args: &[std::borrow::Cow<ast::Expr>]) -> Result<Typed> {
        self.check_may_count()?;
        let mut args = self.exprs(args.iter().map(|arg| &**arg))?;
        args.extend((args.len() == 2).then(|| Value { ty: SqlType::Bool, scalar: true.into() }.into()));
        if args.len() != 3 || !self.place.views.is_empty() {
            bail!(UNDEFINED_FUNCTION, "setval takes a sequence, a value and perhaps a boolean, in a query");
        }
        let types = [SqlType::Catalog(CatalogType::RegClass), SqlType::Int8, SqlType::Bool];
        let mut args =
            args.into_iter().zip(&types).map(|(arg, ty)| self.explicit_cast(arg, ty)).collect::<Result<Vec<_>>>()?;
        self.moved.add(None);
        args[0] = counted_table(self.objects()?, args[0].clone());
        let (args, database) = (args.into_iter().map(|arg| arg.expr).collect(), self.engine.database.clone());
        let set = waiting::call(
            ("setval", self.names.number()),
            self.caller,
            args,
            SqlType::Int8.arrow(),
            move |caller, args, _| {
                let database = database.clone();
                async move {
                    let [tables, values] = [0, 1].map(|at| args[at].as_primitive::<Int64Type>());
                    let mut results = Vec::new();
                    for ((table, value), is_called) in tables.iter().zip(values).zip(args[2].as_boolean()) {
                        results.push(match (table, value, is_called) {
                            (Some(table), Some(value), Some(is_called)) => {
                                Some(set(&database, &caller, RelationId(table as u32), value, is_called).await?)
                            }
                            _ => None,
                        });
                    }
                    Ok(Arc::new(Int64Array::from(results)) as _)
                }
                .boxed()
            },
        );
        Ok(Typed::new(set, SqlType::Int8))
    }

    /// `currval(sequence)`.
    pub(super) fn current_value(&mut self, args: &[std::borrow::Cow<ast::Expr>]) -> Result<Typed> {
        self.check_may_count()?;
        let ([name], true) = (args, self.place.views.is_empty()) else {
            bail!(UNDEFINED_FUNCTION, "currval takes a sequence, in a query");
        };
        let name = self.expr(name)?;
        let table = counted_table(self.objects()?, self.explicit_cast(name, &SqlType::Catalog(CatalogType::RegClass))?);
        let moved = self.moved.clone();
        let read = move |caller: Arc<Caller>, args: Vec<ArrayRef>, _| {
            let value = |table: i64| current(&caller, RelationId(table as u32), &moved);
            let tables = args[0].as_primitive::<Int64Type>().iter();
            let values: Result<Int64Array> = tables.map(|table| table.map(value).transpose()).collect();
            std::future::ready(values.map(|values| Arc::new(values) as _)).boxed()
        };
        let number = self.names.number();
        let value = waiting::call(("currval", number), self.caller, vec![table.expr], SqlType::Int8.arrow(), read);
        Ok(Typed::new(value, SqlType::Int8))
    }

    pub(super) fn next_value(&mut self, args: &[std::borrow::Cow<ast::Expr>]) -> Result<Typed> {
        let name = match args.iter().map(|arg| &**arg).collect::<Vec<_>>()[..] {
            [ast::Expr::Cast { expr, data_type: ast::DataType::Regclass, .. }] => expr.as_ref(),
            [name] => name,
            _ => bail!(UNDEFINED_FUNCTION, "nextval takes the name of a sequence"),
        };
        let name = sql::parse_qualified_name(&self.constant_text(name, "the name of a sequence")?)?;
        self.check_may_count()?;
        let sequence = match self.find_relation(&name)? {
            Some((sequence, _)) => {
                sequence.expect_kind(Kind::Sequence)?;
                let rights = self.definitions.rights(self.acting_user());
                if !rights.holds(Privilege::Update, &Object::Relation(sequence.id)) {
                    self.check(Privilege::Usage, &sequence)?;
                }
                sequence
            }
            None => {
                let Some((_, Counter { relation, .. })) = Counter::named(self.objects()?, &name)? else {
                    return Err(self.definitions.missing_relation(&name, &self.place.search_path));
                };
                if !self.place.views.is_empty() {
                    return Err(unsupported("an identity's sequence in a table's definition"));
                }
                self.check(Privilege::Insert, relation)?;
                Arc::new(relation.clone())
            }
        };
        // In T-SQL, the two would have to give one value.
        if self.is_tsql() && self.level()?.sequences.contains(&sequence.id) {
            return Err(unsupported("a second NEXT VALUE FOR one sequence in a row"));
        }
        self.level()?.sequences.push(sequence.id);
        self.moved.add(Some(sequence.id));
        self.locks.tables.push((sequence.id, LockMode::RowExclusive, OnLocked::Wait));
        let position = counter(Some(&sequence))?.column.map_or(0, |(position, _)| position);
        let ty = if self.is_tsql() { sequence.columns[position].declaration() } else { SqlType::Int8.into() };
        Ok(self.cx.convert(self.take_next(&sequence)?, &ty.ty)?.with(ty.facets))
    }

    /// For each row, the next value of a sequence or of a table's identity.
    pub(super) fn take_next(&self, table: &Arc<Relation>) -> Result<Typed> {
        let (database, table, sequence) = (self.engine.database.clone(), table.clone(), counter(Some(table))?.sequence);
        let take = move |caller: Arc<Caller>, _, rows| {
            let (database, table) = (database.clone(), table.clone());
            async move {
                let values = database.next_values(&table, sequence, caller.state.memory_table(&table)?, rows).await?;
                if let Some(last) = values.last() {
                    caller.backend.note_next_value(table.id, *last);
                }
                Ok(Arc::new(Int64Array::from(values)) as _)
            }
            .boxed()
        };
        let next = waiting::call((NAME, self.names.number()), self.caller, Vec::new(), SqlType::Int8.arrow(), take);
        Ok(Typed::new(next, SqlType::Int8))
    }
}

fn counter(table: Option<&Arc<Relation>>) -> Result<Counter<'_>> {
    table.and_then(|table| Counter::of(table)).ok_or_else(|| error!(INTERNAL_ERROR, "the sequence has no counter"))
}

fn current(caller: &Caller, table: RelationId, moved: &MovedCounters) -> Result<i64> {
    let Counter { relation, .. } = counter(caller.definitions().relations.get(&table))?;
    if moved.may_include(table) {
        return Err(unsupported("currval() in a statement that moves the same sequence"));
    }
    let rights = caller.definitions().rights(&caller.user);
    if ![Privilege::Usage, Privilege::Insert, Privilege::Update]
        .iter()
        .any(|it| rights.holds(*it, &Object::Relation(table)))
    {
        rights.require_on(Privilege::Select, relation)?;
    }
    caller.backend.current_value(table).ok_or_else(|| {
        error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "currval of {} is not yet defined in this session", relation.label())
    })
}

async fn set(database: &Database, caller: &Caller, table: RelationId, value: i64, is_called: bool) -> Result<i64> {
    if caller.backend.setting("transaction_read_only").as_deref() == Some("on") {
        bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute setval() in a read-only transaction");
    }
    let Counter { relation, column, sequence, .. } = counter(caller.definitions().relations.get(&table))?;
    let rights = caller.definitions().rights(&caller.user);
    if column.is_some() {
        rights.require_owner(&Object::Relation(relation.id))
    } else {
        rights.require_on(Privilege::Update, relation)
    }?;
    let earlier =
        i64::try_from((i128::from(value) - i128::from(sequence.first)) / i128::from(sequence.step)).unwrap_or(-1);
    if earlier < 0 || sequence.value(earlier) != Some(value) {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "setval: {value} is not among the values that the sequence gives");
    }
    database
        .set_identities(relation, caller.state.memory_table(relation)?, earlier.saturating_add(is_called.into()))
        .await?;
    if is_called {
        caller.backend.note_set_value(table, value);
    }
    Ok(value)
}
