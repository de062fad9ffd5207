//! Cooperative yielding: makes joins give up their thread now and then, so that they can be cancelled and hold up no
//! other client.
//!
//! DataFusion yields only after a number of batches have been scanned, and a join can work for hours on one.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};

type Node = Arc<dyn ExecutionPlan>;

/// A join that takes longer than this over a slice of rows yields, and gets smaller slices.
const TIME_SLICE: Duration = Duration::from_millis(20);

/// With fewer rows than this, DataFusion's nested loop join takes a slower path.
const SMALLEST_SLICE: usize = 1024;

/// Makes each join of a plan yield: by the rows that it produces and, since it may produce none, by the time that it
/// spends on its right side.
pub fn yield_in_joins(plan: Node) -> Result<Node> {
    let wrapped = plan.transform_up(|mut node| {
        if node.is::<HashJoinExec>() || node.is::<NestedLoopJoinExec>() {
            let mut sides: Vec<Node> = node.children().into_iter().cloned().collect();
            sides[1] = Arc::new(YieldExec(sides[1].clone()));
            node = replace_children_if_necessary(node, sides)?;
        } else if !node.is::<CrossJoinExec>() {
            return Ok(Transformed::no(node));
        }
        Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as Node))
    });
    Ok(wrapped?.data)
}

#[derive(Debug)]
struct YieldExec(Node);

impl DisplayAs for YieldExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for YieldExec {
    fn name(&self) -> &str {
        "YieldExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Node> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Node>) -> Result<Node> {
        Ok(Arc::new(Self(children.remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (input, rest) = (self.0.execute(partition, context)?, RecordBatch::new_empty(self.schema()));
        let slices = Slices { input, rest, size: SMALLEST_SLICE, last: None };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::try_unfold(slices, Slices::next))))
    }
}

struct Slices {
    input: SendableRecordBatchStream,
    /// What is left of the input's last batch.
    rest: RecordBatch,
    size: usize,
    /// The number of rows in the last slice, and when the join got it.
    last: Option<(usize, Instant)>,
}

impl Slices {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        match self.last {
            Some((_, since)) if since.elapsed() > TIME_SLICE => {
                self.size = SMALLEST_SLICE.max(self.size / 2);
                tokio::task::yield_now().await;
            }
            Some((rows, _)) => self.size = self.size.max(2 * rows),
            None => {}
        }
        while self.rest.num_rows() == 0 {
            let Some(batch) = self.input.try_next().await? else { return Ok(None) };
            self.rest = batch;
        }
        let (all, taken) = (self.rest.num_rows(), self.rest.num_rows().min(self.size));
        let slice = self.rest.slice(0, taken);
        self.rest = self.rest.slice(taken, all - taken);
        self.last = Some((taken, Instant::now()));
        Ok(Some((slice, self)))
    }
}
