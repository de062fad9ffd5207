//! An operator for groupings of stored tables, in place of DataFusion's two stages.
//!
//! Each stream groups its own rows with [`Keys`], and their groups are then merged. It cannot spill, so it is used only
//! where the estimate leaves room, and not in a query that has run out of memory once.

mod keys;
mod sets;
mod table;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{EmitTo, Expr, ExprSchemable, GroupsAccumulator, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, replace_children_if_necessary};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::union::InterleaveExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
    collect,
};
use futures::future::try_join_all;
use futures::{TryStreamExt, stream};

use crate::query::optimize::early::has_sets;
use crate::query::optimize::stored::{Origin, estimate};
use crate::storage::STREAMS;
use crate::types::batch_bytes;
use crate::work;
use keys::{Keys, Width, fitted, width_of};

type Node = Arc<dyn ExecutionPlan>;

/// With fewer rows there is nothing to gain.
const LEAST_ROWS: f64 = 10_000.0;
/// One thread merges the groups of all streams, which takes too long for more than these.
const MAX_MERGED: f64 = 8e6;
/// About what a group takes for its key, and for each aggregate.
const BYTES_PER_COLUMN: f64 = 32.0;
/// How many groups all grouping sets are expected to have for each of the finest.
const SETS_GROWTH: f64 = 3.0;
/// Groups are merged so many at a time.
const STEP: usize = 8_192;

/// The groupings that qualify, by the names of their columns, each with the widths of its keys.
pub type Candidates = Vec<(Vec<String>, Vec<Width>)>;

/// `memory` is what one of them may be expected to take.
pub fn candidates(plan: &LogicalPlan, memory: usize) -> Result<Candidates> {
    let mut found = Candidates::new();
    plan.apply(|node| {
        let LogicalPlan::Aggregate(aggregate) = node else { return Ok(TreeNodeRecursion::Continue) };
        let keys: Vec<Expr> = grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter().cloned().collect();
        let input = &*aggregate.input;
        if keys.is_empty() || !estimate::has_many_rows(input, LEAST_ROWS) {
            return Ok(TreeNodeRecursion::Continue);
        }
        let width = |key: &Expr| {
            width_of(&key.get_type(input.schema()).ok()?, key.try_as_col().and_then(|column| Origin::of(column, input)))
        };
        let widths = fitted(keys.iter().map(width).collect());
        let held = (estimate::groups(&keys, input) * *STREAMS as f64).min(estimate::rows(input));
        let columns = aggregate.aggr_expr.len() + 1 + widths.iter().filter(|width| width.is_none()).count();
        let copies = if has_sets(aggregate) { SETS_GROWTH } else { 1.0 };
        if held <= MAX_MERGED && held * copies * BYTES_PER_COLUMN * columns as f64 <= memory as f64 {
            found.push((node.schema().fields().iter().map(|field| field.name().clone()).collect(), widths));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

pub fn replace_groupings(plan: Node, candidates: &Candidates) -> Result<Transformed<Node>> {
    replace_within(plan, candidates, false)
}

/// `is_keyed` says that an operator above relies on which stream each row is in.
fn replace_within(node: Node, candidates: &Candidates, is_keyed: bool) -> Result<Transformed<Node>> {
    let mixes =
        node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>();
    let mut needs = node.input_distribution_requirements().into_per_child().into_iter();
    let passes_on = is_keyed && !mixes || node.is::<InterleaveExec>();
    let below = node.map_children(|child| {
        let needs_keys =
            !matches!(needs.next(), Some(Distribution::UnspecifiedDistribution | Distribution::SinglePartition));
        replace_within(child, candidates, passes_on || needs_keys)
    })?;
    below.transform_data(|node| {
        let Some(grouping) = GroupingExec::in_place_of(&node, candidates) else { return Ok(Transformed::no(node)) };
        let streams = match node.output_partitioning() {
            any if any.partition_count() == 1 => return Ok(Transformed::yes(Arc::new(grouping))),
            hash @ Partitioning::Hash(..) if is_keyed => hash.clone(),
            _ if is_keyed => return Ok(Transformed::no(node)),
            any => Partitioning::RoundRobinBatch(any.partition_count()),
        };
        Ok(Transformed::yes(Arc::new(RepartitionExec::try_new(Arc::new(grouping), streams)?)))
    })
}

/// DataFusion's stages over no rows.
fn over_nothing(node: &Node, first: &AggregateExec) -> Result<Node> {
    let input = node.children()[0];
    let input = match Arc::ptr_eq(input, first.input()) {
        true => Arc::new(EmptyExec::new(input.schema()).with_partitions(input.output_partitioning().partition_count())),
        false => over_nothing(input, first)?,
    };
    replace_children_if_necessary(node.clone(), vec![input])
}

#[derive(Clone, Debug)]
struct GroupingExec {
    input: Node,
    /// DataFusion's first stage, for its expressions.
    stage: Arc<AggregateExec>,
    widths: Vec<Width>,
    /// If it has grouping sets. One without keys has a row even if no row comes.
    over_nothing: Option<Node>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// The groups of one stream.
struct Groups {
    keys: Keys,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    memory: MemoryReservation,
    /// See [`sets::ids`].
    set_ids: Vec<ScalarValue>,
}

impl GroupingExec {
    fn in_place_of(node: &Node, candidates: &Candidates) -> Option<Self> {
        let last = node.downcast_ref::<AggregateExec>().filter(|last| last.limit_options().is_none())?;
        let schema = node.schema();
        let (_, widths) =
            candidates.iter().rfind(|(names, _)| names.iter().eq(schema.fields().iter().map(|it| it.name())))?;
        let mut below = last.input();
        while (below.is::<RepartitionExec>() || below.is::<CoalescePartitionsExec>()) && below.fetch().is_none() {
            below = below.children()[0];
        }
        let stage = match last.mode() {
            AggregateMode::Single => last,
            AggregateMode::Final | AggregateMode::FinalPartitioned => {
                below.downcast_ref::<AggregateExec>().filter(|first| *first.mode() == AggregateMode::Partial)?
            }
            _ => return None,
        };
        // Steps above may rely on a key being constant.
        let (mut known, one) = (node.equivalence_properties().clone(), Partitioning::UnknownPartitioning(1));
        known.clear_per_partition_constants();
        let has_sets = !stage.group_expr().is_single();
        let fits = widths.len() == stage.group_expr().expr().len() && (!has_sets || sets::cascade(stage));
        (fits && can_accumulate(stage) && node.output_ordering().is_none()).then_some(())?;
        Some(Self {
            input: stage.input().clone(),
            stage: Arc::new(stage.clone()),
            widths: widths.clone(),
            over_nothing: has_sets.then(|| over_nothing(node, stage)).transpose().ok()?,
            properties: Arc::new(PlanProperties::new(known, one, EmissionType::Final, Boundedness::Bounded)),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    async fn group(self, partition: usize, context: Arc<TaskContext>) -> Result<Groups> {
        let mut groups = Groups {
            keys: Keys::new(self.widths.clone()),
            set_ids: Vec::new(),
            accumulators: accumulators_of(&self.stage)?,
            memory: MemoryConsumer::new("grouping").register(context.memory_pool()),
        };
        let (mut batches, mut numbers) = (self.input.execute(partition, context)?, Vec::new());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        while let Some(batch) = batches.try_next().await? {
            let _timer = metrics.elapsed_compute().timer();
            if self.over_nothing.is_some() && groups.set_ids.is_empty() && batch.num_rows() > 0 {
                groups.set_ids = sets::ids(&self.stage, &batch.slice(0, 1))?;
            }
            groups.keys.number(&keys_of(&self.stage, &batch)?, &mut numbers)?;
            accumulate(&self.stage, &mut groups.accumulators, &batch, &numbers, groups.keys.count)?;
            groups.reserve()?;
        }
        Ok(groups)
    }

    async fn rows(self, context: Arc<TaskContext>) -> Result<(Vec<RecordBatch>, Option<MemoryReservation>)> {
        let streams =
            (0..self.input.output_partitioning().partition_count()).map(|at| self.clone().group(at, context.clone()));
        let mut parts = try_join_all(streams.map(work::spawn)).await?.into_iter().filter(|part| part.keys.count > 0);
        let Some(mut all) = parts.next() else {
            let Some(nothing) = self.over_nothing else { return Ok((Vec::new(), None)) };
            return Ok((collect(nothing, context).await?, None));
        };
        let metrics = BaselineMetrics::new(&self.metrics, 0);
        let _timer = metrics.elapsed_compute().timer();
        parts.try_for_each(|part| all.absorb(part))?;
        let batches = match self.over_nothing {
            Some(_) => self.all_sets(&mut all)?,
            None => {
                let results = all.accumulators.iter_mut().map(|accumulator| accumulator.evaluate(EmitTo::All));
                let columns = all.keys.columns()?.into_iter().map(Ok).chain(results);
                vec![RecordBatch::try_new(self.schema(), columns.collect::<Result<_>>()?)?]
            }
        };
        metrics.record_output(batches.iter().map(RecordBatch::num_rows).sum());
        all.memory.try_resize(batches.iter().map(batch_bytes).sum())?;
        Ok((batches, Some(all.memory)))
    }
}

fn slices(rows: RecordBatch, size: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    (0..rows.num_rows()).step_by(size).map(move |start| Ok(rows.slice(start, size.min(rows.num_rows() - start))))
}

fn can_accumulate(stage: &AggregateExec) -> bool {
    stage.aggr_expr().iter().all(|call| call.groups_accumulator_supported() && call.order_bys().is_empty())
}

fn accumulators_of(stage: &AggregateExec) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
    stage.aggr_expr().iter().map(|call| call.create_groups_accumulator()).collect()
}

fn keys_of(stage: &AggregateExec, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    stage.group_expr().expr().iter().map(|(key, _)| key.evaluate(batch)?.into_array(batch.num_rows())).collect()
}

/// Adds each row to the group that has its number, of `count` groups.
fn accumulate(
    stage: &AggregateExec,
    accumulators: &mut [Box<dyn GroupsAccumulator>],
    batch: &RecordBatch,
    numbers: &[usize],
    count: usize,
) -> Result<()> {
    let column = |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(batch)?.into_array(batch.num_rows());
    for ((call, filter), accumulator) in stage.aggr_expr().iter().zip(stage.filter_expr()).zip(accumulators) {
        let filter = filter.as_ref().map(column).transpose()?;
        let args = call.expressions().iter().map(column).collect::<Result<Vec<_>>>()?;
        accumulator.update_batch(&args, numbers, filter.as_ref().map(AsArray::as_boolean), count)?;
    }
    Ok(())
}

/// Adds `count` groups, given as their keys and each aggregate's state, to other groups. Without keys they become one.
fn merge(
    (groups, accumulators): (&mut Keys, &mut [Box<dyn GroupsAccumulator>]),
    (keys, states): (&[ArrayRef], &[Vec<ArrayRef>]),
    count: usize,
) -> Result<()> {
    let mut numbers = Vec::new();
    for start in (0..count).step_by(STEP) {
        work::check()?;
        let length = STEP.min(count - start);
        let step = |columns: &[ArrayRef]| Vec::from_iter(columns.iter().map(|column| column.slice(start, length)));
        if keys.is_empty() {
            numbers.resize(length, 0)
        } else {
            groups.number(&step(keys), &mut numbers)?
        }
        for (accumulator, state) in accumulators.iter_mut().zip(states) {
            accumulator.merge_batch(&step(state), &numbers, groups.count.max(1))?;
        }
    }
    Ok(())
}

impl Groups {
    fn absorb(&mut self, mut other: Self) -> Result<()> {
        let from = (&other.keys.columns()?[..], &sets::states(&mut other.accumulators)?[..]);
        merge((&mut self.keys, &mut self.accumulators), from, other.keys.count)?;
        self.reserve()
    }

    fn reserve(&self) -> Result<()> {
        self.memory.try_resize(self.keys.bytes() + self.accumulators.iter().map(|it| it.size()).sum::<usize>())
    }
}

impl DisplayAs for GroupingExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stage.fmt_as(format, f)
    }
}

impl ExecutionPlan for GroupingExec {
    fn name(&self) -> &str {
        "GroupingExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Node> {
        vec![&self.input]
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stage.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Node>) -> Result<Node> {
        Ok(Arc::new(Self { input: children.remove(0), ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let size = context.session_config().batch_size();
        let slices = stream::once(self.clone().rows(context)).map_ok(move |(batches, memory)| {
            stream::iter(batches.into_iter().flat_map(move |rows| slices(rows, size)).inspect(move |_| _ = &memory))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), slices.try_flatten())))
    }
}
