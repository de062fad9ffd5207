//! The cached query, planned afresh for one load so that it meets the source as it is now.
//!
//! Its result columns get names of their own, and a scan of the cache gets the same ones. So one
//! condition or checksum can be put on either side, and pushdown does the rest.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection, WindowFunctionDefinition, ident, lit,
};
use futures::TryStreamExt;

use super::dependencies::Dependencies;
use super::keys::{self, Key};
use super::lineage::{Input, Lineage};
use super::options::{Options, Readers};
use super::unfilter::{self, TimeDependentPredicate, Unfiltered};
use super::watermark::IncrementalColumn;
use crate::catalog::{Origin, Relation, RelationKind};
use crate::error::Result;
use crate::functions::{Context, Typed};
use crate::query::pushdown::{RemoteRelation, RemoteRows};
use crate::query::{Caller, Engine, Plan, Subject};
use crate::source::{RemoteTable, Server, Snapshots};
use crate::storage::{IndexedSnapshot, Layout, Rows, Snapshot};
use crate::txn::State;
use crate::types::Dialect;
use crate::types::Value;
use crate::types::{Batches, Column, SqlType, Zone};
use crate::{bail, error};
use datafusion::logical_expr::utils::conjunction;
use datafusion::scalar::ScalarValue;

/// A time that differs from now in every field, for finding out whether a query depends on the clock.
const LONG_AGO: i64 = ((400 * 24 + 1) * 3600 + 61) * 1_000_000 + 1001;

pub struct CachedQuery {
    engine: Arc<Engine>,
    state: Arc<State>,
    relation: Arc<Relation>,
    user: String,
    /// As bound, before its columns are put in the table's order.
    bound: LogicalPlan,
    /// The query's rows.
    pub rows: LogicalPlan,
    pub layout: Arc<Layout>,
    pub key: Key,
    pub lineage: Lineage,
    pub origins: Vec<Option<Origin>>,
    /// The incremental key, if the table has one.
    pub incremental: Option<IncrementalColumn>,
    pub readers: Readers,
    pub context: Context,
    /// See [`Dependencies::fingerprint`].
    pub fingerprint: u32,
    pub stands_in: bool,
    /// Whether it has neither a subquery nor a volatile call.
    is_row_wise: bool,
}

impl CachedQuery {
    /// The table's columns keep their order, whatever the source does, and new ones come last.
    pub async fn plan(
        engine: &Arc<Engine>,
        state: Arc<State>,
        relation: &Arc<Relation>,
        options: &Options,
        now: i64,
    ) -> Result<Self> {
        Self::plan_in(None, engine, state, relation, options, now).await
    }

    /// As [`Self::plan`], for a query that reads its sources in these snapshots.
    pub async fn plan_in(
        snapshots: Option<Arc<Snapshots>>,
        engine: &Arc<Engine>,
        state: Arc<State>,
        relation: &Arc<Relation>,
        options: &Options,
        now: i64,
    ) -> Result<Self> {
        let fingerprint = Dependencies::of(&state.definitions, relation).fingerprint(&state.servers);
        let plan = bind(engine, &state, relation, now, snapshots).await?;
        refuse_twin_columns(&plan.columns)?;
        let mut order: Vec<usize> = (0..plan.columns.len()).collect();
        let place = |name: &str| relation.columns.iter().position(|known| known.name == name).unwrap_or(usize::MAX);
        order.sort_by_key(|position| place(&plan.columns[*position].name));
        let columns: Vec<Column> = order.iter().map(|position| plan.columns[*position].clone()).collect();
        let outputs = order.iter().map(|position| plan.output(*position).expr);
        let rows = rename(without_order(&plan.logical)?, outputs)?;

        let lineage = Lineage::of(&rows)?;
        let origins = lineage.origins();
        let mut incremental = None;
        if let Some(name) = &options.incremental_key {
            unfilter::check_fit(&rows)?;
            if plan.is_volatile() {
                return Err(unfilter::unfit("it calls a volatile function, such as random()"));
            }
            let column = keys::position("incremental_key", name, &columns)?;
            incremental =
                Some(IncrementalColumn::new(column, &columns[column], origins[column].as_ref(), options.overlap)?);
        }
        let is_row_wise = !plan.is_volatile() && !plan.has_subquery();
        if options.is_streamed() {
            sole_table(&rows, &lineage, is_row_wise).ok_or_else(|| not_one_table("mode 'stream'"))?;
        }
        let key = Key::choose(options, &columns, &lineage, incremental.as_ref())?;
        Ok(Self {
            engine: Arc::clone(engine),
            state,
            relation: Arc::clone(relation),
            user: plan.user,
            bound: plan.logical,
            layout: Layout::new(columns, key.columns.clone()),
            context: Context {
                zone: zone_of(relation)?,
                date_order: relation.date_order(),
                dialect: Dialect::Postgres,
                first_weekday: 7,
                clock: None,
                literal_zone: None,
                now,
                parameters: Default::default(),
            },
            rows,
            key,
            lineage,
            origins,
            incremental,
            readers: options.readers,
            is_row_wise,
            stands_in: options.stands_in,
            fingerprint,
        })
    }

    pub fn column(&self, position: usize) -> Typed {
        Typed::new(ident(name_of(position)), self.layout.columns[position].ty.clone())
    }

    pub fn columns(&self) -> Vec<Typed> {
        (0..self.layout.columns.len()).map(|position| self.column(position)).collect()
    }

    pub fn key_columns(&self) -> Vec<Typed> {
        self.layout.key.iter().map(|position| self.column(*position)).collect()
    }

    /// The rows with and without a match for the query's filters.
    pub fn unfiltered(&self, predicate: Option<&TimeDependentPredicate>) -> Result<Unfiltered> {
        let needed =
            self.layout.key.iter().copied().chain(self.incremental.as_ref().map(|incremental| incremental.column));
        let needed: HashSet<_> =
            needed.map(|position| datafusion::common::Column::from_name(name_of(position))).collect();
        unfilter::unfilter(&self.rows, needed, predicate)
    }

    /// The conditions of the query whose meaning at `earlier` was not what it is now.
    pub async fn predicates_changed_since(&self, earlier: i64) -> Result<Vec<TimeDependentPredicate>> {
        unfilter::time_dependent_predicates(
            &self.bound,
            &bind(&self.engine, &self.state, &self.relation, earlier, None).await?.logical,
        )
    }

    /// The rows of a snapshot, under the names that `rows` has.
    pub fn scan(&self, snapshot: Snapshot) -> Result<LogicalPlan> {
        let rows = provider_as_source(Arc::new(Rows::new(Arc::new(IndexedSnapshot::plain(snapshot)))));
        let scan = LogicalPlanBuilder::scan("cache", rows, None)?.build()?;
        let columns = scan.schema().columns();
        rename(scan, columns.into_iter().map(Expr::Column))
    }

    /// The source table, if the query only filters and projects one. `feature` is what needs that.
    pub fn sole_table(&self, feature: &str) -> Result<(&Arc<Server>, &Arc<RemoteTable>)> {
        sole_table(&self.rows, &self.lineage, self.is_row_wise).ok_or_else(|| not_one_table(feature))
    }

    /// Whether the query's result depends on the clock.
    pub async fn uses_clock(&self) -> Result<bool> {
        Ok(!self.predicates_changed_since(self.context.now - LONG_AGO).await?.is_empty())
    }

    /// The linked server of the first table that the query reads.
    pub fn server(&self) -> Option<&Arc<Server>> {
        match self.lineage.inputs.first()? {
            Input::Remote(remote) => Some(&remote.server),
            _ => None,
        }
    }

    /// `SELECT outputs FROM rows WHERE condition`.
    pub async fn select(&self, outputs: Vec<Typed>, rows: &LogicalPlan, condition: Option<Expr>) -> Result<Batches> {
        self.engine.execute(&Plan { bulk: true, ..self.selection(outputs, filter(rows, condition)?)? }).await
    }

    /// `SELECT group, aggregates FROM rows WHERE condition GROUP BY group`, where each aggregate is
    /// a function's name and its arguments.
    pub fn summary(
        &self,
        group: Option<Typed>,
        aggregates: Vec<(&str, Vec<Typed>)>,
        rows: &LogicalPlan,
        condition: Option<Expr>,
    ) -> Result<Plan> {
        let mut outputs: Vec<Typed> = group.iter().map(|group| Typed::new(ident("group"), group.ty.clone())).collect();
        let mut calls: Vec<Expr> = Vec::new();
        for (function, arguments) in aggregates {
            let fold = self.context.aggregate(function, arguments, false)?;
            let mut results = Vec::new();
            for part in fold.parts {
                let WindowFunctionDefinition::AggregateUDF(function) = part.function else {
                    bail!(INTERNAL_ERROR, "{function} is not an aggregate");
                };
                let name = format!("aggregate {}", calls.len());
                calls.push(function.call(part.args).alias(&name));
                results.push(ident(name));
            }
            outputs.push((fold.finish)(results)?);
        }
        let group = group.into_iter().map(|group| group.expr.alias("group")).collect();
        let input = Arc::new(filter(rows, condition)?);
        self.selection(outputs, LogicalPlan::Aggregate(Aggregate::try_new(input, group, calls)?))
    }

    /// Whether two of the query's rows that meet a condition have one key.
    pub async fn repeats_a_key(&self, condition: Option<Expr>) -> Result<bool> {
        let keys = self.key_columns().into_iter().map(|column| column.expr).collect();
        let counts =
            Aggregate::try_new(Arc::new(filter(&self.rows, condition)?), keys, vec![count(lit(1_i64)).alias("rows")])?;
        let repeats = filter(&LogicalPlan::Aggregate(counts), Some(ident("rows").gt(lit(1_i64))))?;
        let first = LogicalPlanBuilder::from(repeats).limit(0, Some(1))?.build()?;
        let found = self.fetch(&self.selection(vec![Typed::new(ident("rows"), SqlType::Int8)], first)?).await?;
        Ok(found.iter().any(|batch| batch.num_rows() > 0))
    }

    /// Whether the source would work out a summary itself, so that no rows travel for it.
    pub async fn is_pushed(&self, summary: &Plan) -> Result<bool> {
        let local = self.engine.local_steps(summary).await?;
        Ok(!local.exists(|step| Ok(matches!(step, LogicalPlan::Aggregate(_))))?)
    }

    pub async fn fetch(&self, summary: &Plan) -> Result<Vec<RecordBatch>> {
        self.engine.execute(summary).await?.try_collect().await
    }

    fn selection(&self, outputs: Vec<Typed>, rows: LogicalPlan) -> Result<Plan> {
        let name = |position| format!("output {position}");
        let columns = outputs.iter().enumerate().map(|(at, output)| Column::new(name(at), output.ty.clone())).collect();
        let logical = project(rows, outputs.into_iter().enumerate().map(|(at, output)| output.expr.alias(name(at))))?;
        Ok(Plan::new(logical, columns, &self.user))
    }

    /// A condition that selects these keys. It may select other keys too if the key has several columns.
    pub fn among(&self, keys: &RecordBatch) -> Result<Option<Expr>> {
        let mut conditions = Vec::new();
        for (column, values) in self.key_columns().into_iter().zip(keys.columns()) {
            let scalars = (0..values.len()).map(|row| ScalarValue::try_from_array(values, row));
            let distinct: HashSet<ScalarValue> = scalars.collect::<Result<_, _>>()?;
            let list = distinct.into_iter().map(|scalar| Value { ty: column.ty.clone(), scalar }.into()).collect();
            conditions.push(self.context.in_list(column, list)?.expr);
        }
        Ok(conjunction(conditions))
    }

    pub fn compare(&self, left: Typed, operator: &str, right: impl Into<Typed>) -> Result<Expr> {
        Ok(self.context.operator(operator, left, right.into())?.expr)
    }
}

pub fn boolean(expr: Expr) -> Typed {
    Typed::new(expr, SqlType::Bool)
}

/// The time zone that a cached table was created under.
pub fn zone_of(relation: &Relation) -> Result<Zone> {
    match &relation.kind {
        RelationKind::Cache { zone, .. } => Zone::parse(zone),
        _ => bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a cached table", relation.name),
    }
}

async fn bind(
    engine: &Arc<Engine>,
    state: &Arc<State>,
    relation: &Arc<Relation>,
    now: i64,
    snapshots: Option<Arc<Snapshots>>,
) -> Result<Plan> {
    let background =
        Caller::background(state.clone(), state.definitions.owner_now(relation), relation.search_path.clone());
    let caller = Caller { zone: zone_of(relation)?, date_order: relation.date_order(), now, snapshots, ..background };
    engine.plan(Subject::Stored(relation), &caller, &[]).await
}

fn sole_table<'a>(
    rows: &LogicalPlan,
    lineage: &'a Lineage,
    is_row_wise: bool,
) -> Option<(&'a Arc<Server>, &'a Arc<RemoteTable>)> {
    let is_limited = rows.exists(|node| Ok(matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Sort(_)))).ok()?;
    match &lineage.inputs[..] {
        [Input::Remote(RemoteRelation { server, rows: RemoteRows::Table(table) })]
            if lineage.one_to_one && is_row_wise && !is_limited =>
        {
            Some((server, table))
        }
        _ => None,
    }
}

fn not_one_table(feature: &str) -> crate::error::Error {
    error!(FEATURE_NOT_SUPPORTED, "{feature} needs a query that only filters and projects one table of a linked server")
        .detail("It cannot have a join, a subquery, an aggregate, DISTINCT, LIMIT, OPENQUERY or a volatile function.")
        .hint("Cache each table on its own, and put a view or another cached table on top.")
}

fn refuse_twin_columns(columns: &[Column]) -> Result<()> {
    let mut names = HashSet::new();
    match columns.iter().find(|column| !names.insert(&column.name)) {
        Some(twin) => Err(error!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", twin.name)
            .hint("Give each column of the query its own name with AS.")),
        None if columns.is_empty() => bail!(INVALID_TABLE_DEFINITION, "a cached table needs at least one column"),
        None => Ok(()),
    }
}

fn name_of(position: usize) -> String {
    format!("cached {position}")
}

fn rename(plan: LogicalPlan, outputs: impl Iterator<Item = Expr>) -> Result<LogicalPlan> {
    project(plan, outputs.enumerate().map(|(position, output)| output.alias(name_of(position))))
}

fn project(plan: LogicalPlan, exprs: impl Iterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs.collect(), Arc::new(plan))?))
}

fn filter(plan: &LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    let Some(condition) = condition else { return Ok(plan.clone()) };
    Ok(LogicalPlan::Filter(Filter::try_new(condition, Arc::new(plan.clone()))?))
}

/// A table's rows have no order, so a final `ORDER BY` is work for nothing.
fn without_order(plan: &LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => without_order(&sort.input),
        LogicalPlan::Projection(outer) => project(without_order(&outer.input)?, outer.expr.iter().cloned()),
        _ => Ok(plan.clone()),
    }
}
