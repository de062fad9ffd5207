//! The walk over a plan, from its leaves, that decides where each step runs.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::aggregate::Groups;
use super::draft::{Counters, QueryBuilder};
use super::key_join::{JoinId, KeyJoin, MAX_KEYS};
use super::request::{Leaf, Lookup};
use super::size::{rows_of, slot_of};
use super::{Local, Pushed, RemoteRelation, join, partial};
use crate::error::Result;
use crate::source::dialect::Purpose;

/// A join that returns more than this many times its inputs is cheaper done here.
const MAX_GROWTH: u64 = 4;

/// So few rows are read sooner than a way to avoid them is found.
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
    let rewriter = Rewriter { enabled, multiplying_joins: true, counters: Arc::default() };
    let part = rewriter.rewrite(&plan).await?;
    rewriter.finish(rewriter.settle(part, &plan).await?)
}

#[derive(Clone)]
struct Rewriter {
    enabled: bool,
    multiplying_joins: bool,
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
            let mut parts = Vec::new();
            for input in plan.inputs() {
                parts.push(self.rewrite(input).await?);
            }
            match self.push(plan, &mut parts) {
                Some(draft) => Ok(Part::Remote(draft)),
                None => self.keep_local(plan, parts).boxed().await,
            }
        }
        .boxed()
    }

    /// The draft that includes this step. If there is none, the inputs' drafts are told why.
    fn push(&self, plan: &LogicalPlan, parts: &mut [Part]) -> Option<Box<QueryBuilder>> {
        if let LogicalPlan::TableScan(scan) = plan {
            let mut draft = QueryBuilder::scan(scan, RemoteRelation::of(scan.source.as_ref())?, &self.counters);
            if !self.enabled {
                draft.sealed = Some(Local::because("linkwire.pushdown is off"));
            }
            return Some(Box::new(draft));
        }
        let drafts: Option<Vec<QueryBuilder>> = parts.iter_mut().map(|part| part.draft().cloned()).collect();
        let pushed = drafts.ok_or_else(|| Local::because("some of its rows are here already"));
        match pushed.and_then(|drafts| self.step(plan, drafts)) {
            Ok(draft) => Some(Box::new(draft)),
            Err(reason) => {
                parts.iter_mut().filter_map(Part::draft).for_each(|draft| draft.note(step_name(plan), &reason));
                None
            }
        }
    }

    fn step(&self, plan: &LogicalPlan, drafts: Vec<QueryBuilder>) -> Pushed<QueryBuilder> {
        let unsent = || Local::because("such a step is not sent to sources");
        let mut drafts = drafts.into_iter();
        let mut draft = drafts.next().ok_or_else(unsent)?;
        match plan {
            LogicalPlan::Projection(projection) => draft.project(projection),
            LogicalPlan::Filter(filter) => draft.filter(&filter.predicate),
            LogicalPlan::Sort(sort) => draft.sort(sort),
            LogicalPlan::Limit(limit) => draft.limit(limit),
            LogicalPlan::Union(union) => draft.union(drafts.as_slice(), &union.schema),
            LogicalPlan::SubqueryAlias(alias) => {
                draft.schema = Arc::clone(&alias.schema);
                Ok(draft)
            }
            LogicalPlan::Aggregate(aggregate) => {
                let resolve = |exprs: &[Expr]| exprs.iter().map(|expr| draft.resolve(expr)).collect::<Pushed<Vec<_>>>();
                let (keys, aggregates) = (resolve(&aggregate.group_expr)?, resolve(&aggregate.aggr_expr)?);
                draft.aggregate(&keys, &aggregates, &aggregate.schema, Groups::Whole)
            }
            LogicalPlan::Join(node) => {
                let joined = join::join(draft, drafts.next().ok_or_else(unsent)?, node)?;
                if joined.size.multiplied_from.is_some() && !self.multiplying_joins {
                    return Err(Local::because("it returns far more rows than it reads"));
                }
                Ok(joined)
            }
            _ => Err(unsent()),
        }
    }

    async fn keep_local(&self, plan: &LogicalPlan, parts: Vec<Part>) -> Result<Part> {
        if let [Part::Remote(draft)] = parts.as_slice()
            && let Some(plan) = self.share(plan, draft)?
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

    /// A step that the source cannot finish, with as much of it done there as can be.
    fn share(&self, plan: &LogicalPlan, draft: &QueryBuilder) -> Result<Option<LogicalPlan>> {
        let finish = |draft| self.finish(Part::Remote(Box::new(draft)));
        Ok(Some(match plan {
            LogicalPlan::Aggregate(aggregate) if let Some(grouped) = draft.pregroup(aggregate) => {
                partial::regroup(aggregate, finish(grouped)?)?
            }
            // The rows come in order, so reading stops when enough have passed the local filter.
            LogicalPlan::Sort(sort) if let Ok(sorted) = draft.clone().sort_all(sort) => {
                LogicalPlanBuilder::from(finish(sorted)?).limit(0, sort.fetch)?.build()?
            }
            LogicalPlan::Sort(sort) if let Ok(first) = draft.clone().presort(sort) => {
                with_inputs(plan, vec![finish(first)?])?
            }
            _ => return Ok(None),
        }))
    }

    /// Called when nothing more will be added to a draft. If it holds a join that multiplies rows
    /// and nothing above has shrunk them, `plan` is rewritten again with such joins kept local.
    async fn settle(&self, mut part: Part, plan: &LogicalPlan) -> Result<Part> {
        if let Some(draft) = part.draft()
            && let Some(inputs) = draft.size.multiplied_from
            && measure(draft).await > inputs.saturating_mul(MAX_GROWTH).max(FEW_ROWS)
        {
            return Self { multiplying_joins: false, ..self.clone() }.rewrite(plan).await;
        }
        Ok(part)
    }

    fn finish(&self, part: Part) -> Result<LogicalPlan> {
        match part {
            Part::Local(plan) => Ok(plan),
            Part::Remote(draft) => {
                let rows = draft.size.guess();
                draft.into_plan(rows, None)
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
        let keyed = parts[large].draft().filter(|_| worthwhile).and_then(|draft| lookup_key(draft, join, large));
        let Some((draft, key, small_key)) = keyed else {
            return with_inputs(plan, parts.into_iter().map(|part| self.finish(part)).collect::<Result<_>>()?);
        };
        let id = JoinId(self.counters.slot());
        let small = self.finish(parts.swap_remove(1 - large))?;
        let replay = Leaf::Replay { join: id, schema: Arc::clone(small.schema()), rows: small_rows };
        // More rows than the small side, so that the join's table is built from that.
        let expected = if small_rows > MAX_KEYS as u64 { large_rows } else { small_rows * 2 + 1 };
        let mut inputs = vec![replay.into_plan()];
        inputs.insert(large, draft.into_plan(expected, Some(Lookup { join: id, key }))?);
        // Past half of the rows, a scan is cheaper than their keys.
        let most_keys = usize::try_from(large_rows / 2).map_or(MAX_KEYS, |half| half.min(MAX_KEYS));
        Ok(KeyJoin { id, small, key: small_key, most_keys, join: with_inputs(plan, inputs)? }.into_plan())
    }
}

impl Part {
    fn draft(&mut self) -> Option<&mut QueryBuilder> {
        match self {
            Self::Remote(draft) => Some(draft),
            Self::Local(_) => None,
        }
    }

    async fn rows(&mut self) -> u64 {
        match self {
            Self::Remote(draft) => measure(draft).await,
            Self::Local(plan) => rows_of(plan),
        }
    }
}

/// The rows to expect, by the source's own estimate where statistics do not tell.
async fn measure(draft: &mut QueryBuilder) -> u64 {
    if !draft.size.measured
        && !draft.verbatim
        && let Some(rows) = draft.server.estimate(&draft.statement(Vec::new())).await
    {
        (draft.size.most, draft.size.measured) = (Some(rows), true);
    }
    draft.size.guess()
}

/// If the rows of one side that match nothing are not needed: its draft made ready for a list of
/// keys, its key over the slots, and the other side's key.
fn lookup_key(draft: &QueryBuilder, join: &Join, side: usize) -> Option<(QueryBuilder, Expr, Expr)> {
    let unmatched_dropped = match join.join_type {
        JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => true,
        JoinType::Left | JoinType::LeftAnti => side == 1,
        JoinType::Right | JoinType::RightAnti => side == 0,
        _ => false,
    };
    let nulls_matter = join.null_aware || join.null_equality == NullEquality::NullEqualsNull;
    // Each batch would cut its own page out of rows that may come in any order.
    if !unmatched_dropped || nulls_matter || draft.sealed.is_some() || draft.select.is_paged() {
        return None;
    }
    let mut draft = draft.clone();
    draft.forget_order();
    draft.open();
    let usable = |(left, right): &(Expr, Expr)| {
        let (own, other) = if side == 0 { (left, right) } else { (right, left) };
        let key = draft.resolve(own).ok().filter(|_| !other.is_volatile())?;
        let scope = draft.scope();
        scope.key(&scope.operand(&key).ok()?, Purpose::Equal).ok().map(|_| (key, other.clone()))
    };
    // A part of the primary key is likeliest to have an index, and then any plain column.
    let rank = |(key, _): &(Expr, Expr)| match (slot_of(key), &draft.size.unique) {
        (Some(slot), Some(unique)) if unique.contains(slot) => 0,
        (Some(_), _) => 1,
        (None, _) => 2,
    };
    let (key, other) = join.on.iter().filter_map(usable).min_by_key(rank)?;
    Some((draft, key, other))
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
