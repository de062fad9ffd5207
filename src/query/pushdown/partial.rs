//! Partial pushdown: steps that a source cannot finish, but can do most of. The step then runs again locally, on the
//! source's result.
//!
//! ```text
//! GROUP BY upper(name): count(*)     =>   GROUP BY upper(name): sum(n)
//!                                           Remote: SELECT name, count(*) AS n ... GROUP BY name
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, Sort, cast, lit, when};

use super::aggregate::Groups;
use super::builder::{QueryBuilder, schema_of, substitute};
use super::{Local, Pushed};
use crate::error::Result;
use crate::source::dialect::standard;
use crate::source::dialect::{Page, Purpose};
use crate::types::SqlType;

impl QueryBuilder {
    /// Partial aggregation: groups by the columns that the keys are computed from. The result has those columns, and
    /// then one for each aggregate.
    pub fn pregroup(&self, aggregate: &Aggregate) -> Option<Self> {
        let read = |column: &Column| aggregate.group_expr.iter().any(|key| key.column_refs().contains(column));
        let columns: Vec<Column> = self.schema.columns().into_iter().filter(read).collect();
        let mut pieces: Vec<Expr> = Vec::new();
        for output in columns.iter().filter_map(|column| self.output(column)) {
            let slots =
                self.slots.keys().map(Column::new_unqualified).filter(|slot| output.column_refs().contains(slot));
            let new = if self.can_group(output) { vec![output.clone()] } else { slots.map(Expr::Column).collect() };
            pieces.extend(new.into_iter().filter(|piece| !pieces.contains(piece)).collect::<Vec<_>>());
        }
        let repeatable = !aggregate.group_expr.iter().any(Expr::is_volatile);
        if !repeatable || !self.shrinks(&pieces) {
            return None;
        }
        let aggregates = aggregate.aggr_expr.iter().map(|call| self.resolve(call).ok().filter(is_mergeable));
        let aggregates: Vec<Expr> = aggregates.collect::<Option<_>>()?;
        let results = aggregate.schema.fields().iter().skip(aggregate.schema.fields().len() - aggregates.len());
        let partials: Vec<FieldRef> =
            results.enumerate().map(|(at, field)| numbered("partial", at, field.data_type())).collect();

        let slots = self.slot_schema().ok()?;
        let keys =
            pieces.iter().enumerate().map(|(at, piece)| Some(numbered("key", at, &piece.get_type(&slots).ok()?)));
        let fields = keys.chain(partials.iter().cloned().map(Some)).collect::<Option<Vec<_>>>()?;
        let mut grouped = self.clone().aggregate(&pieces, &aggregates, &schema_of(fields).ok()?, Groups::Split).ok()?;

        let find = |piece: &Expr| grouped.outputs.get(pieces.iter().position(|known| known == piece)?);
        let rebuild = |output: &Expr| {
            find(output).cloned().or_else(|| substitute(output, |slot| find(&Expr::Column(slot.clone()))).ok())
        };
        let mut outputs: Vec<Expr> =
            columns.iter().map(|column| rebuild(self.output(column)?)).collect::<Option<_>>()?;
        outputs.extend_from_slice(grouped.outputs.get(pieces.len()..)?);
        grouped.outputs = outputs;
        grouped.schema = self.schema_with(&columns, partials)?;
        Some(grouped)
    }

    fn can_group(&self, expr: &Expr) -> bool {
        self.scope().operand(expr).and_then(|term| self.scope().key(&term, Purpose::Group)).is_ok()
    }

    /// Whether grouping by these keys is likely to reduce the rows. A timestamp, a float or a unique key leaves about
    /// as many as before.
    fn shrinks(&self, keys: &[Expr]) -> bool {
        let is_fine = |key: &Expr| {
            let stored = self.scope().term(key).ok().filter(|term| term.stored.is_some());
            stored
                .is_some_and(|term| term.ty.is_float() || matches!(term.ty, SqlType::Timestamp | SqlType::TimestampTz))
        };
        !keys.iter().any(is_fine) && !self.size.is_unique_on(keys.iter())
    }

    fn schema_with(&self, columns: &[Column], more: Vec<FieldRef>) -> Option<DFSchemaRef> {
        let kept = self.schema.iter().filter(|field| columns.contains(&Column::from(*field)));
        let kept = kept.map(|(table, field)| (table.cloned(), Arc::new(field.as_ref().clone().with_nullable(true))));
        let fields = kept.chain(more.into_iter().map(|field| (None, field))).collect();
        DFSchema::new_with_metadata(fields, Default::default()).ok().map(Arc::new)
    }

    /// Partial `ORDER BY ... LIMIT n`, for a source that misplaces a few odd texts: fetches all the rows with such a
    /// text, and the source's first `n` of the others.
    pub fn presort(mut self, sort: &Sort) -> Pushed<Self> {
        let hopeless = || Local::because("the source has no order close to it");
        self.require_exact()?;
        // The two parts would each run an OPENQUERY, or apply a limit, and might not see the same rows.
        let fetch = sort.fetch.filter(|_| !self.passthrough && !self.select.is_paged()).ok_or_else(hopeless)?;
        self.forget_order();
        self.open();
        let mut odd = Vec::new();
        let order = self.order(&sort.expr, |term, purpose| {
            self.scope().key(term, purpose).map(|key| key.sql).or_else(|_| {
                let (key, misplaced) = self.scope().rough_order(term).ok_or_else(hopeless)?;
                odd.push(misplaced);
                Ok(key.sql)
            })
        })?;
        let odd = Some(odd).filter(|odd| !odd.is_empty()).map(standard::any).ok_or_else(hopeless)?;
        let mut rest = self.clone();
        rest.select.filters.push(odd.clone());
        self.select.filters.push(standard::not_true(&odd));
        self.select.order = order;
        self.select.page = Page { skip: 0, fetch: Some(fetch.try_into().map_err(|_| hopeless())?) };
        self.size.limit(self.select.page.fetch);

        let alias = self.counters.table();
        self.wrap_as(alias.clone());
        rest.wrap_as(alias);
        self.select.order.clear();
        self.select.and_also = Some(Box::new(rest.select));
        Ok(self)
    }
}

fn numbered(name: &str, position: usize, layout: &DataType) -> FieldRef {
    Arc::new(Field::new(format!("{name} {position}"), layout.clone(), true))
}

fn is_mergeable(call: &Expr) -> bool {
    matches!(call, Expr::AggregateFunction(call) if !call.params.distinct)
}

/// The final aggregate, which merges the partial results of [`QueryBuilder::pregroup`].
pub fn regroup(aggregate: &Aggregate, grouped: LogicalPlan) -> Result<LogicalPlan> {
    let partials = grouped.schema().columns().split_off(grouped.schema().fields().len() - aggregate.aggr_expr.len());
    let merge = |(call, partial): (&Expr, Column)| match call.clone().unalias() {
        Expr::AggregateFunction(AggregateFunction { func, .. }) if func.name() != "count" => {
            func.call(vec![partial.into()])
        }
        _ => sum(partial.into()),
    };
    let merges = aggregate.aggr_expr.iter().zip(partials).map(merge).collect();
    let merged = Aggregate::try_new(Arc::new(grouped), aggregate.group_expr.clone(), merges)?;
    let mut outputs = Vec::new();
    for (found, (table, wanted)) in merged.schema.iter().zip(aggregate.schema.iter()) {
        let mut value = Expr::Column(found.into());
        if found.1.data_type() != wanted.data_type() {
            value = cast(value, wanted.data_type().clone());
        }
        // A count of no rows is 0, and a sum of no counts is NULL.
        if found.1.is_nullable() && !wanted.is_nullable() && *wanted.data_type() == DataType::Int64 {
            value = when(value.clone().is_not_null(), value).otherwise(lit(0_i64))?;
        }
        outputs.push(value.alias_qualified(table.cloned(), wanted.name()));
    }
    Ok(LogicalPlan::Projection(Projection::try_new(outputs, Arc::new(LogicalPlan::Aggregate(merged)))?))
}
