//! A join across sources that sends the small side's keys to the large side.
//!
//! ```text
//! KeyJoin            reads the small side first, and notes its keys
//!   small side
//!   Join             DataFusion's own
//!     Replay         the small side's rows again
//!     Remote         ... WHERE key IN (the keys), in batches
//! ```
//!
//! The keys and rows reach the two leaves through the task's context, so the plan holds no state.
//! If the small side proves large, reading stops early and the large side is scanned.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchemaRef, internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, Statistics, StatisticsArgs, execute_stream,
};
use datafusion::scalar::ScalarValue;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::scan::{Visit, about, one_partition};

/// The most rows of the small side that are buffered while its keys are collected.
const MAX_HELD_ROWS: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct JoinId(pub usize);

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct KeyJoin {
    pub id: JoinId,
    pub small: LogicalPlan,
    /// The join key, as an expression over the small side.
    pub key: Expr,
    pub max_keys: usize,
    pub join: LogicalPlan,
}

impl KeyJoin {
    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }
}

impl UserDefinedLogicalNodeCore for KeyJoin {
    fn name(&self) -> &str {
        "KeyJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.small, &self.join]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.join.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "KeyJoin: {}", self.key)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let Ok([small, join]) = <[_; 2]>::try_from(inputs) else { return internal_err!("KeyJoin takes two inputs") };
        Ok(Self { small, join, key: self.key.clone(), ..*self })
    }
}

/// What was read of a small side.
pub struct Collected {
    id: JoinId,
    /// The distinct non-NULL keys, sorted. `None` if there are too many.
    pub keys: Option<Vec<ScalarValue>>,
    rows: Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>,
    /// What an enclosing key join collected.
    outer: Option<Arc<Collected>>,
}

impl Collected {
    pub fn find(context: &TaskContext, id: JoinId) -> Option<Arc<Self>> {
        let innermost = context.session_config().get_extension::<Self>();
        std::iter::successors(innermost, |collected| collected.outer.clone()).find(|collected| collected.id == id)
    }
}

#[derive(Clone, Debug)]
pub struct KeyJoinExec {
    id: JoinId,
    key: Arc<dyn PhysicalExpr>,
    max_keys: usize,
    small: Arc<dyn ExecutionPlan>,
    join: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl KeyJoinExec {
    pub(super) fn new(node: &KeyJoin, key: Arc<dyn PhysicalExpr>, inputs: &[Arc<dyn ExecutionPlan>]) -> Result<Self> {
        let (small, join) = two(inputs)?;
        Ok(Self { id: node.id, key, max_keys: node.max_keys, small, properties: one_partition(join.schema()), join })
    }

    async fn collect(&self, context: &Arc<TaskContext>) -> Result<Collected> {
        let mut rest = execute_stream(Arc::clone(&self.small), Arc::clone(context))?.fuse();
        let memory = MemoryConsumer::new("join keys").register(context.memory_pool());
        let (mut held, mut rows, mut keys, mut complete) = (Vec::new(), 0, HashSet::new(), true);
        while complete && let Some(batch) = rest.try_next().await? {
            let values = self.key.evaluate(&batch)?.into_array(batch.num_rows())?;
            for row in (0..values.len()).filter(|row| values.is_valid(*row)) {
                keys.insert(ScalarValue::try_from_array(&values, row)?);
            }
            rows += batch.num_rows();
            let fits = memory.try_grow(batch.get_array_memory_size()).is_ok();
            complete = fits && keys.len() <= self.max_keys && rows <= MAX_HELD_ROWS;
            held.push(Ok(batch));
        }
        let mut keys: Vec<ScalarValue> = keys.into_iter().collect();
        keys.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        // From here the join counts these rows as its own.
        drop(memory);
        let rows = Mutex::new(Some(stream::iter(held).chain(rest).boxed()));
        Ok(Collected {
            id: self.id,
            keys: complete.then_some(keys),
            rows,
            outer: context.session_config().get_extension(),
        })
    }

    async fn run(self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let config = context.session_config().clone().with_extension(Arc::new(self.collect(&context).await?));
        let context = TaskContext::default().with_session_config(config).with_runtime(context.runtime_env());
        execute_stream(self.join, Arc::new(context))
    }
}

fn two(inputs: &[Arc<dyn ExecutionPlan>]) -> Result<(Arc<dyn ExecutionPlan>, Arc<dyn ExecutionPlan>)> {
    let [small, join] = inputs else { return internal_err!("KeyJoin takes two inputs") };
    Ok((Arc::clone(small), Arc::clone(join)))
}

impl DisplayAs for KeyJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Send join keys: up to {} from the first input", self.max_keys)
    }
}

impl ExecutionPlan for KeyJoinExec {
    fn name(&self) -> &str {
        "KeyJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.small, &self.join]
    }

    fn apply_expressions(&self, visit: &mut Visit) -> Result<TreeNodeRecursion> {
        visit(&self.key)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let (small, join) = two(&children)?;
        Ok(Arc::new(Self { small, join, ..Arc::unwrap_or_clone(self) }))
    }

    fn execute(&self, _partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = stream::once(self.clone().run(context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::Skip, ChildStats::At(None)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        inputs.last().cloned().ok_or_else(|| internal_datafusion_err!("KeyJoin takes two inputs"))
    }
}

/// Gives a join the rows that its [`KeyJoinExec`] has begun to read.
#[derive(Debug)]
pub struct ReplayExec {
    join: JoinId,
    rows: u64,
    properties: Arc<PlanProperties>,
}

impl ReplayExec {
    pub(super) fn new(join: JoinId, schema: &DFSchemaRef, rows: u64) -> Self {
        Self { join, rows, properties: one_partition(Arc::clone(schema.inner())) }
    }
}

impl DisplayAs for ReplayExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Rows that gave the keys")
    }
}

impl ExecutionPlan for ReplayExec {
    fn name(&self) -> &str {
        "ReplayExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(&self, _: &mut Visit) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = Collected::find(&context, self.join).and_then(|collected| collected.rows.lock().take());
        let rows = rows.ok_or_else(|| internal_datafusion_err!("a join's small side was read twice"))?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(about(self.rows, &self.schema()))
    }
}
