//! The plan step that collects the ids of the rows to lock, and passes the rows on unchanged.
//!
//! It is a step and not a function, since an optimizer may move a function below a filter or a limit. That would lock
//! rows which the query does not return.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchemaRef, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::StreamExt;

use crate::query::locks::{RowLock, Shared};

type Node = Arc<dyn ExecutionPlan>;

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct LockRows {
    lock: Shared,
    /// NULL where an outer join found no row.
    id: Expr,
    input: LogicalPlan,
}

impl LockRows {
    pub fn over(input: LogicalPlan, lock: Arc<RowLock>, id: Expr) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Self { lock: Shared(lock), id, input }) })
    }

    /// The same step for the lock that takes the place of its own.
    pub fn renewed(&self, renew: impl FnOnce(&Arc<RowLock>) -> Arc<RowLock>) -> LogicalPlan {
        Self::over(self.input.clone(), renew(&self.lock.0), self.id.clone())
    }
}

impl UserDefinedLogicalNodeCore for LockRows {
    fn name(&self) -> &str {
        "LockRows"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![self.id.clone()]
    }

    /// A condition on a view or a subquery may be tested first, so that fewer rows are locked.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        HashSet::new()
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.lock)
    }

    fn with_exprs_and_inputs(&self, mut exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let Some((id, input)) = exprs.pop().zip(inputs.pop()) else { return internal_err!("LockRows takes one input") };
        Ok(Self { lock: self.lock.clone(), id, input })
    }
}

pub struct Planner;

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _logical_inputs: &[&LogicalPlan],
        inputs: &[Node],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Node>> {
        let (Some(LockRows { lock, id, input }), [child]) = (node.as_any().downcast_ref(), inputs) else {
            return Ok(None);
        };
        let id = planner.create_physical_expr(id, input.schema(), session, context)?;
        Ok(Some(Arc::new(LockRowsExec { lock: lock.clone(), id, input: child.clone() })))
    }
}

#[derive(Debug)]
struct LockRowsExec {
    lock: Shared,
    id: Arc<dyn PhysicalExpr>,
    input: Node,
}

impl DisplayAs for LockRowsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.lock)
    }
}

impl ExecutionPlan for LockRowsExec {
    fn name(&self) -> &str {
        "LockRowsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Node> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        visit(&self.id)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Node>) -> Result<Node> {
        Ok(Arc::new(Self { lock: self.lock.clone(), id: self.id.clone(), input: children.remove(0) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let lock = self.lock.0.clone();
        let id = self.id.clone();
        let collect = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let ids = id.evaluate(&batch)?.into_array(batch.num_rows())?;
            lock.ids.lock().extend(ids.as_primitive::<Int64Type>().iter().flatten().map(i64::cast_unsigned));
            Ok(batch)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), self.input.execute(partition, context)?.map(collect))))
    }
}
