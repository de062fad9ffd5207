//! Runtime filters: a join's keys are passed from its build side to the scan under its probe side.
//!
//! A bitmap test at the scan is far cheaper than a probe of the hash table, and saves work in every operator between.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::JoinType;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{TryStreamExt, stream};

use crate::storage::{KeyFilter, Scan};

type Node = Arc<dyn ExecutionPlan>;
type Physical = Arc<dyn PhysicalExpr>;

/// Operators whose rows are some of their input's, with the same names for their columns.
const PASSING: [&str; 4] = ["BarrierExec", "CoalescePartitionsExec", "FilterExec", "RepartitionExec"];

/// Adds runtime filters to a plan's hash joins. Two sides that are distributed by their keys are instead joined bucket
/// by bucket.
pub fn pass_keys(plan: Node) -> Result<Node> {
    let rewritten = plan.transform_down(|node| {
        use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, RightSemi};
        let Some(join) = node.downcast_ref::<HashJoinExec>() else { return Ok(Transformed::no(node)) };
        if let Some(joined) = by_bucket(join) {
            return joined.map(Transformed::yes);
        }
        let drops_unmatched = matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi);
        let nulls_matter = join.null_aware || join.null_equality() == NullEquality::NullEqualsNull;
        if !drops_unmatched || nulls_matter || *join.partition_mode() != PartitionMode::CollectLeft {
            return Ok(Transformed::no(node));
        }
        let (mut left, mut right) = (join.left().clone(), join.right().clone());
        for (key, other) in join.on() {
            let filter = Arc::<KeyFilter>::default();
            if key.data_type(&left.schema())?.is_integer()
                && let Some(filtered) = column_of(other).and_then(|column| attach(&right, column, &filter, false))
            {
                (left, right) = (Arc::new(CollectKeysExec { input: left, key: key.clone(), filter }), filtered);
            }
        }
        replace_children_if_necessary(node, vec![left, right]).map(Transformed::yes)
    });
    Ok(rewritten?.data)
}

fn by_bucket(join: &HashJoinExec) -> Option<Result<Node>> {
    let left = join.left().downcast_ref::<CoalescePartitionsExec>().filter(|all| all.fetch().is_none())?.input();
    let (Partitioning::Hash(ours, count), Partitioning::Hash(theirs, same)) =
        (left.output_partitioning(), join.right().output_partitioning())
    else {
        return None;
    };
    let is_key = |(a, b): &(Physical, Physical)| ours == std::slice::from_ref(a) && theirs == std::slice::from_ref(b);
    (*join.join_type() == JoinType::Inner && count == same && join.on().iter().any(is_key)).then(|| {
        let builder = join.builder().with_new_children(vec![left.clone(), join.right().clone()])?;
        builder.with_partition_mode(PartitionMode::Partitioned).reset_state().build_exec()
    })
}

/// The name of the column that an expression refers to, looking through a cast to a wider integer.
fn column_of(expr: &Physical) -> Option<&str> {
    match expr.downcast_ref::<CastExpr>() {
        Some(widened) => column_of(widened.expr()).filter(|_| widened.cast_type().is_integer()),
        None => expr.downcast_ref::<Column>().map(Column::name),
    }
}

/// Attaches the filter to the scan that `column` comes from, if rows may be dropped there. `grouped` says that an
/// aggregate lies above `node`.
fn attach(node: &Node, column: &str, filter: &Arc<KeyFilter>, grouped: bool) -> Option<Node> {
    let position = only_field(node, column).filter(|_| node.fetch().is_none())?;
    if let Some(source) = node.downcast_ref::<DataSourceExec>() {
        let scan = source.data_source().downcast_ref::<Scan>()?;
        return Some(DataSourceExec::from_data_source(scan.with_key_filter(position, filter.clone(), grouped)));
    }
    let (side, column) = if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        (0, column_of(&projection.expr()[position].expr)?)
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>().filter(|it| it.group_expr().is_single()) {
        (0, column_of(&aggregate.group_expr().expr().get(position)?.0)?)
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightSemi};
        match (join.join_type(), only_field(join.left(), column), only_field(join.right(), column)) {
            (Inner | Left | LeftSemi | LeftAnti | LeftMark, Some(_), None) => (0, column),
            (Inner | Right | RightSemi | RightAnti, None, Some(_)) => (1, column),
            _ => return None,
        }
    } else {
        (PASSING.contains(&node.name()) || node.is::<CollectKeysExec>()).then_some((0, column))?
    };
    let mut children: Vec<Node> = node.children().into_iter().cloned().collect();
    children[side] = attach(&children[side], column, filter, grouped || node.is::<AggregateExec>())?;
    replace_children_if_necessary(node.clone(), children).ok()
}

fn only_field(node: &Node, name: &str) -> Option<usize> {
    let schema = node.schema();
    let mut named = schema.fields().iter().enumerate().filter(|(_, field)| field.name() == name);
    named.next().filter(|_| named.next().is_none()).map(|(position, _)| position)
}

/// Passes on the single stream of its input, and at its end publishes the keys that were in it to the runtime filter.
#[derive(Debug)]
struct CollectKeysExec {
    input: Node,
    key: Physical,
    filter: Arc<KeyFilter>,
}

impl DisplayAs for CollectKeysExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for CollectKeysExec {
    fn name(&self) -> &str {
        "CollectKeysExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Node> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Physical) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        visit(&self.key)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Node>) -> Result<Node> {
        Ok(Arc::new(Self { input: children.remove(0), key: self.key.clone(), filter: self.filter.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let state = (self.input.execute(partition, context)?, Vec::new(), self.key.clone(), self.filter.clone());
        let batches = stream::try_unfold(state, async |(mut input, mut keys, key, filter)| {
            let Some(batch) = input.try_next().await? else {
                filter.publish(&keys);
                return Ok(None);
            };
            let values = cast(&key.evaluate(&batch)?.into_array(batch.num_rows())?, &DataType::Int64)?;
            keys.push(values.as_primitive::<Int64Type>().clone());
            Ok(Some((batch, (input, keys, key, filter))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
