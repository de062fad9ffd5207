//! The walk over a plan, from its leaves, that decides where each step runs.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, NullEquality};
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::aggregate::Groups;
use super::builder::{Counters, QueryBuilder, Slot};
use super::key_join::{JoinId, KeyJoin};
use super::request::{Leaf, Lookup};
use super::size::{rows_of, slot_of};
use super::{Local, Pushed, RemoteRelation, join, partial};
use crate::error::Result;
use crate::query::barrier::Barrier;
use crate::source::dialect::Purpose;
use crate::work;

/// A join that returns more than this many times its inputs is cheaper done here.
const MAX_GROWTH: u64 = 4;

/// Past this many distinct keys, the large side of a join is scanned. With an index it takes more, up to one for so many
/// of its rows.
const MAX_KEYS: u64 = 50_000;
const MAX_INDEXED_KEYS: u64 = 200_000;
const ROWS_PER_KEY: u64 = 16;

/// Up to this many rows are cheaper to read than to find a way of avoiding.
const FEW_ROWS: u64 = 1_000;

/// Replaces each remote scan of an optimized plan, with all the work above it that its source can
/// do exactly, by one remote statement. If not `enabled`, only column lists are sent.
pub async fn push_down(plan: LogicalPlan, enabled: bool) -> Result<LogicalPlan> {
    let is_remote = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::TableScan(scan) if RemoteRelation::of(scan.source.as_ref()).is_some()))
    };
    if !plan.exists(is_remote)? {
        return Ok(plan);
    }
    let rewriter = Rewriter { enabled, multiplying_joins: true, local_windows: Vec::new(), counters: Arc::default() };
    let part = rewriter.rewrite(&plan).await?;
    rewriter.finish(rewriter.settle(part, &plan).await?)
}

#[derive(Clone)]
struct Rewriter {
    enabled: bool,
    multiplying_joins: bool,
    /// The schemas of the windows that are not worth sending.
    local_windows: Vec<DFSchemaRef>,
    counters: Arc<Counters>,
}

/// A node of the plan, with everything below it.
enum Part {
    Remote(Box<QueryBuilder>),
    Local(LogicalPlan),
}

impl Rewriter {
    fn rewrite<'a>(&'a self, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<Part>> {
        async move {
            work::check()?;
            let mut parts = Vec::new();
            for input in plan.inputs() {
                parts.push(self.rewrite(input).await?);
            }
            match self.push(plan, &mut parts) {
                Some(query) => Ok(Part::Remote(query)),
                None => self.keep_local(plan, parts).boxed().await,
            }
        }
        .boxed()
    }

    /// The query builder that includes this step. If the step stays local, the reason is noted in its inputs' builders.
    fn push(&self, plan: &LogicalPlan, parts: &mut [Part]) -> Option<Box<QueryBuilder>> {
        if let LogicalPlan::TableScan(scan) = plan {
            let mut query = QueryBuilder::scan(scan, RemoteRelation::of(scan.source.as_ref())?, &self.counters);
            if !self.enabled {
                query.sealed = Some(Local::because("linkwire.pushdown is off"));
            }
            return Some(Box::new(query));
        }
        let queries: Option<Vec<QueryBuilder>> = parts.iter_mut().map(|part| part.query().cloned()).collect();
        let pushed = queries.ok_or_else(|| Local::because("some of its rows are here already"));
        match pushed.and_then(|queries| self.step(plan, queries)) {
            Ok(query) => Some(Box::new(query)),
            Err(reason) => {
                parts.iter_mut().filter_map(Part::query).for_each(|query| query.note(step_name(plan), &reason));
                None
            }
        }
    }

    fn step(&self, plan: &LogicalPlan, queries: Vec<QueryBuilder>) -> Pushed<QueryBuilder> {
        let unsent = || Local::because("such a step is not sent to sources");
        let mut queries = queries.into_iter();
        let mut query = queries.next().ok_or_else(unsent)?;
        match plan {
            LogicalPlan::Projection(projection) => query.project(projection),
            LogicalPlan::Filter(filter) => query.filter(&filter.predicate),
            LogicalPlan::Sort(sort) => query.sort(sort),
            LogicalPlan::Limit(limit) => query.limit(limit),
            LogicalPlan::Union(union) => query.union(queries.as_slice(), &union.schema),
            LogicalPlan::Window(window) if self.local_windows.iter().any(|it| Arc::ptr_eq(it, &window.schema)) => {
                Err(Local::because("no step that could be sent with it leaves fewer rows"))
            }
            LogicalPlan::Window(window) => query.window(window),
            LogicalPlan::SubqueryAlias(alias) => {
                query.schema = Arc::clone(&alias.schema);
                Ok(query)
            }
            LogicalPlan::Aggregate(aggregate) => {
                let resolve = |exprs: &[Expr]| exprs.iter().map(|expr| query.resolve(expr)).collect::<Pushed<Vec<_>>>();
                let (keys, aggregates) = (resolve(&aggregate.group_expr)?, resolve(&aggregate.aggr_expr)?);
                query.aggregate(&keys, &aggregates, &aggregate.schema, Groups::Whole)
            }
            LogicalPlan::Join(node) => {
                let joined = join::join(query, queries.next().ok_or_else(unsent)?, node)?;
                if joined.size.multiplied_from.is_some() && !self.multiplying_joins {
                    return Err(Local::because("it returns far more rows than it reads"));
                }
                Ok(joined)
            }
            _ if let Some(barrier) = Barrier::of(plan) => {
                query.hides_rows |= barrier.is_security;
                Ok(query)
            }
            _ => Err(unsent()),
        }
    }

    async fn keep_local(&self, plan: &LogicalPlan, parts: Vec<Part>) -> Result<Part> {
        if let [Part::Remote(query)] = parts.as_slice()
            && let Some(plan) = self.share(plan, query)?
        {
            return Ok(Part::Local(plan));
        }
        let mut settled = Vec::new();
        for (part, input) in parts.into_iter().zip(plan.inputs()) {
            settled.push(self.settle(part, input).await?);
        }
        let plan = match plan {
            LogicalPlan::Join(join) if self.enabled => self.local_join(plan, join, settled).await?,
            _ => with_inputs(plan, settled.into_iter().map(|part| self.finish(part)).collect::<Result<_>>()?)?,
        };
        Ok(Part::Local(plan))
    }

    /// Plans a step that the source cannot finish, with as much of it pushed down as can be.
    fn share(&self, plan: &LogicalPlan, query: &QueryBuilder) -> Result<Option<LogicalPlan>> {
        let finish = |query| self.finish(Part::Remote(Box::new(query)));
        Ok(Some(match plan {
            LogicalPlan::Aggregate(aggregate) if let Some(grouped) = query.pregroup(aggregate) => {
                partial::regroup(aggregate, finish(grouped)?)?
            }
            // The rows come in order, so reading stops when enough have passed the local filter.
            LogicalPlan::Sort(sort) if let Ok(sorted) = query.clone().sort_all(sort) => {
                LogicalPlanBuilder::from(finish(sorted)?).limit(0, sort.fetch)?.build()?
            }
            LogicalPlan::Sort(sort) if let Ok(first) = query.clone().presort(sort) => {
                with_inputs(plan, vec![finish(first)?])?
            }
            _ => return Ok(None),
        }))
    }

    /// Called when nothing more will be added to a query builder. If it holds a window, or a join that multiplies rows,
    /// and nothing above has reduced the rows, `plan` is rewritten again with that kept local.
    async fn settle(&self, mut part: Part, plan: &LogicalPlan) -> Result<Part> {
        if let Some(query) = part.query().filter(|query| !query.unreduced_windows.is_empty()) {
            let unreduced = query.unreduced_windows.iter().map(|window| &window.schema);
            let local_windows = self.local_windows.iter().chain(unreduced).cloned().collect();
            return Self { local_windows, ..self.clone() }.rewrite(plan).await;
        }
        if let Some(query) = part.query()
            && let Some(inputs) = query.size.multiplied_from
            && measure(query).await > inputs.saturating_mul(MAX_GROWTH).max(FEW_ROWS)
        {
            return Self { multiplying_joins: false, ..self.clone() }.rewrite(plan).await;
        }
        Ok(part)
    }

    fn finish(&self, part: Part) -> Result<LogicalPlan> {
        match part {
            Part::Local(plan) => Ok(plan),
            Part::Remote(query) => {
                let rows = query.size.guess();
                query.into_plan(rows, None)
            }
        }
    }

    /// A join that runs here, with the small side's keys sent to the large one where that can be done.
    async fn local_join(&self, plan: &LogicalPlan, join: &Join, mut parts: Vec<Part>) -> Result<LogicalPlan> {
        let rows = futures::future::join_all(parts.iter_mut().map(Part::rows)).await;
        // Local rows cost nothing to count, so their keys are tried however many are expected.
        let local = parts.iter().position(|part| matches!(part, Part::Local(_)));
        let large = local.map_or(usize::from(rows[1] >= rows[0]), |local| 1 - local);
        let (small_rows, large_rows) = (rows[1 - large], rows[large]);
        let worthwhile = large_rows > FEW_ROWS && (local.is_some() || small_rows < large_rows / 2);
        let keyed = parts[large].query().filter(|_| worthwhile).and_then(|query| lookup_key(query, join, large));
        let Some((query, key, small_key)) = keyed else {
            return with_inputs(plan, parts.into_iter().map(|part| self.finish(part)).collect::<Result<_>>()?);
        };
        let id = JoinId(self.counters.slot());
        let small = self.finish(parts.swap_remove(1 - large))?;
        let replay = Leaf::Replay { join: id, schema: Arc::clone(small.schema()), rows: small_rows };
        // Each batch of keys is a statement of its own, which without an index reads the whole table.
        let is_indexed = |slot: &Slot| slot.term.stored.as_ref().is_some_and(|stored| stored.column.is_indexed);
        let has_index = slot_of(&key).and_then(|name| query.slots.get(name)).is_some_and(is_indexed);
        let most = if has_index { (large_rows / ROWS_PER_KEY).clamp(MAX_KEYS, MAX_INDEXED_KEYS) } else { MAX_KEYS };
        // Claim more rows than the small side has, so that the small side becomes the join's build side.
        let expected = if small_rows > most { large_rows } else { small_rows * 2 + 1 };
        let mut inputs = vec![replay.into_plan()];
        inputs.insert(large, query.into_plan(expected, Some(Lookup { join: id, key }))?);
        // With keys for more than half of the rows, a scan is cheaper than sending the keys.
        let max_keys = (large_rows / 2).min(most) as usize;
        Ok(KeyJoin { id, small, key: small_key, max_keys, join: with_inputs(plan, inputs)? }.into_plan())
    }
}

impl Part {
    fn query(&mut self) -> Option<&mut QueryBuilder> {
        match self {
            Self::Remote(query) => Some(query),
            Self::Local(_) => None,
        }
    }

    async fn rows(&mut self) -> u64 {
        match self {
            Self::Remote(query) => measure(query).await,
            Self::Local(plan) => rows_of(plan),
        }
    }
}

/// Estimates a builder's rows, asking the source's planner where statistics do not tell.
async fn measure(query: &mut QueryBuilder) -> u64 {
    if !query.size.measured
        && !query.verbatim
        && let Some(rows) = query.server.estimate(&query.statement(Vec::new())).await
    {
        (query.size.most, query.size.measured) = (Some(rows), true);
    }
    query.size.guess()
}

/// Prepares one side of a join to be filtered by a list of keys, if its unmatched rows are not needed. Returns its
/// query builder, its key over the slots, and the other side's key.
fn lookup_key(query: &QueryBuilder, join: &Join, side: usize) -> Option<(QueryBuilder, Expr, Expr)> {
    let unmatched_dropped = match join.join_type {
        JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => true,
        JoinType::Left | JoinType::LeftAnti => side == 1,
        JoinType::Right | JoinType::RightAnti => side == 0,
        _ => false,
    };
    let nulls_matter = join.null_aware || join.null_equality == NullEquality::NullEqualsNull;
    // With a limit, each batch of keys would apply its own, to rows that may come in any order.
    if !unmatched_dropped || nulls_matter || query.sealed.is_some() || query.select.is_paged() {
        return None;
    }
    let mut query = query.clone();
    query.forget_order();
    query.open();
    let usable = |(left, right): &(Expr, Expr)| {
        let (own, other) = if side == 0 { (left, right) } else { (right, left) };
        let key = query.resolve(own).ok().filter(|key| !other.is_volatile() && query.require_leakproof(key).is_ok())?;
        let scope = query.scope();
        let is_exact = scope.same_under_collation(&key, &scope, &key).is_some_and(|same| same.is_ok())
            || scope.operand(&key).is_ok_and(|term| scope.key(&term, Purpose::Equal).is_ok())
            || scope.seeks_integers(&key);
        is_exact.then(|| (key, other.clone()))
    };
    // A part of the primary key is likeliest to have an index, and then any plain column.
    let rank = |(key, _): &(Expr, Expr)| match (slot_of(key), &query.size.unique) {
        (Some(slot), Some(unique)) if unique.contains(slot) => 0,
        (Some(_), _) => 1,
        (None, _) => 2,
    };
    let (key, other) = join.on.iter().filter_map(usable).min_by_key(rank)?;
    Some((query, key, other))
}

fn with_inputs(plan: &LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    Ok(plan.clone().map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data)
}

fn step_name(plan: &LogicalPlan) -> &'static str {
    match plan {
        LogicalPlan::Projection(_) => "the select list",
        LogicalPlan::Filter(_) => "the filter",
        LogicalPlan::Sort(sort) if sort.fetch.is_some() => "the choice of the first rows",
        LogicalPlan::Sort(_) => "ORDER BY",
        LogicalPlan::Limit(_) => "LIMIT",
        LogicalPlan::Union(_) => "UNION",
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => "the grouping",
        LogicalPlan::Join(_) => "the join",
        LogicalPlan::Window(_) => "the window function",
        _ => "the next step",
    }
}
