//! A hash join whose first input does not fit in memory: a grace hash join.
//!
//! Both inputs are divided into files by the hashes of their keys, so that rows which match are in files of one number.
//! DataFusion's own operator then joins each pair of files, and a pair that is still too large is divided again. That
//! runs in one stream, so it is only for a query that has run out of memory once.

use std::fmt;
use std::io::BufWriter;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::hash_utils::create_hashes;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::batching::Batching;
use super::governor::govern;
use crate::types::batch_bytes;
use crate::work::{self, Account, SpillFile, SpillWriter};

type Node = Arc<dyn ExecutionPlan>;
type Rows = BoxStream<'static, Result<RecordBatch>>;

/// Each division takes this many bits of a hash.
const BITS: u32 = 4;
const FILES: usize = 1 << BITS;
const MAX_DIVISIONS: u32 = 4;

/// What a hash table takes for each row, besides the row.
const BYTES_PER_ROW: usize = 32;

/// The rule that puts such joins in place of the others.
#[derive(Debug)]
pub struct SpillJoins {
    /// What all the joins of a plan may hold together.
    pub memory: usize,
    pub batching: Arc<Batching>,
    pub account: Arc<Account>,
}

impl PhysicalOptimizerRule for SpillJoins {
    fn optimize(&self, plan: Node, _: &ConfigOptions) -> Result<Node> {
        let mut joins = 0;
        plan.apply(|node| {
            joins += usize::from(node.is::<HashJoinExec>());
            Ok(TreeNodeRecursion::Continue)
        })?;
        let replaced = plan.transform_up(|node| {
            let Some(join) = node.downcast_ref::<HashJoinExec>() else {
                return Ok(Transformed::no(node));
            };
            let (equivalence, one) = (EquivalenceProperties::new(join.schema()), Partitioning::UnknownPartitioning(1));
            Ok(Transformed::yes(Arc::new(SpillingJoinExec {
                inputs: vec![join.left().clone(), join.right().clone()],
                join: Arc::new(join.builder().with_partition_mode(PartitionMode::CollectLeft).build()?),
                memory: self.memory / joins,
                batching: self.batching.clone(),
                account: self.account.clone(),
                properties: Arc::new(PlanProperties::new(
                    equivalence,
                    one,
                    EmissionType::Incremental,
                    Boundedness::Bounded,
                )),
            })))
        });
        Ok(replaced?.data)
    }

    fn name(&self) -> &str {
        "SpillJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Clone, Debug)]
struct SpillingJoinExec {
    inputs: Vec<Node>,
    /// Its own inputs are never run.
    join: Arc<HashJoinExec>,
    memory: usize,
    batching: Arc<Batching>,
    account: Arc<Account>,
    properties: Arc<PlanProperties>,
}

impl SpillingJoinExec {
    /// Joins rows whose hashes agree in the bits that so many divisions have taken.
    fn rows(self: Arc<Self>, inputs: [Rows; 2], divisions: u32, context: Arc<TaskContext>) -> Rows {
        let start = async move {
            let [first, second] = inputs;
            let (mut first, mut held, mut bytes) = (first.fuse(), Vec::new(), 0);
            while bytes <= self.memory
                && let Some(batch) = first.try_next().await?
            {
                // The join copies the rows into one batch.
                bytes += batch_bytes(&batch) * 2 + batch.num_rows() * BYTES_PER_ROW;
                held.push(Ok(batch));
            }
            let first = stream::iter(held).chain(first).boxed();
            if bytes <= self.memory || divisions == MAX_DIVISIONS {
                return self.join_in_memory([first, second], context);
            }
            let firsts = self.divide(0, first, divisions).await?;
            let seconds = self.divide(1, second, divisions).await?;
            let pair =
                move |(first, second)| self.clone().rows([read(first), read(second)], divisions + 1, context.clone());
            Ok(stream::iter(firsts.into_iter().zip(seconds)).flat_map(pair).boxed())
        };
        stream::once(start).try_flatten().boxed()
    }

    fn join_in_memory(&self, inputs: [Rows; 2], context: Arc<TaskContext>) -> Result<Rows> {
        let source = |(rows, input): (Rows, &Node)| -> Result<Node> {
            let rows = Arc::new(Given { schema: input.schema(), rows: Mutex::new(Some(rows)) });
            Ok(Arc::new(StreamingTableExec::try_new(input.schema(), vec![rows], None, [], false, None)?))
        };
        let inputs = inputs.into_iter().zip(&self.inputs).map(source).collect::<Result<_>>()?;
        let join = self.join.builder().reset_state().with_new_children(inputs)?.recompute_properties().build_exec()?;
        Ok(govern(join, &self.batching)?.execute(0, context)?.boxed())
    }

    async fn divide(&self, side: usize, mut rows: Rows, divisions: u32) -> Result<Vec<SpillFile>> {
        let schema = self.inputs[side].schema();
        let open = |_| -> Result<(SpillFile, StreamWriter<BufWriter<SpillWriter>>)> {
            let file = SpillFile::new(self.account.clone())?;
            Ok((file.clone(), StreamWriter::try_new_buffered(file.writer()?, &schema)?))
        };
        let mut files = (0..FILES).map(open).collect::<Result<Vec<_>>>()?;
        while let Some(batch) = rows.try_next().await? {
            work::yield_now().await;
            work::check()?;
            let key = |(first, second): &(Arc<dyn PhysicalExpr>, _)| {
                if side == 0 { first } else { second }.evaluate(&batch)?.into_array(batch.num_rows())
            };
            let keys = self.join.on().iter().map(key).collect::<Result<Vec<_>>>()?;
            let (mut hashes, mut places) = (vec![0; batch.num_rows()], vec![Vec::new(); FILES]);
            create_hashes(&keys, REPARTITION_RANDOM_STATE.random_state(), &mut hashes)?;
            for (at, hash) in (0..).zip(hashes) {
                // The hash of a small integer is not random enough as it comes.
                let mixed = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                places[(mixed << (divisions * BITS) >> (u64::BITS - BITS)) as usize].push(at);
            }
            // For NOT IN, each file must tell whether the whole list has a NULL, or any row. A repeat there does no harm.
            if self.join.null_aware && side == 1 && batch.num_rows() > 0 {
                let null = keys[0].logical_nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid));
                places.iter_mut().for_each(|places| places.push(null.unwrap_or(0) as u32));
            }
            for ((_, writer), places) in files.iter_mut().zip(places).filter(|(_, places)| !places.is_empty()) {
                let options = RecordBatchOptions::new().with_row_count(Some(places.len()));
                let columns = take_arrays(batch.columns(), &UInt32Array::from(places), None)?;
                writer.write(&RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)?;
            }
        }
        files
            .into_iter()
            .map(|(file, mut writer)| Ok(writer.finish().and_then(|()| writer.flush()).map(|()| file)?))
            .collect()
    }
}

fn read(file: SpillFile) -> Rows {
    let open = async move {
        let batches = StreamReader::try_new_buffered(file.reader()?, None)?;
        Result::<_>::Ok(stream::iter(batches).map(move |batch| {
            let _kept_until_read = &file;
            Result::<RecordBatch>::Ok(batch?)
        }))
    };
    stream::once(open).try_flatten().boxed()
}

/// Rows that are under way already, as the input of an operator.
struct Given {
    schema: SchemaRef,
    rows: Mutex<Option<Rows>>,
}

impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Given")
    }
}

impl PartitionStream for Given {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let twice = || stream::iter([datafusion::common::internal_err!("a join's input was read twice")]).boxed();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), self.rows.lock().take().unwrap_or_else(twice)))
    }
}

impl DisplayAs for SpillingJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Hash join that can spill")
    }
}

impl ExecutionPlan for SpillingJoinExec {
    fn name(&self) -> &str {
        "SpillingJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Node> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Node>) -> Result<Node> {
        Ok(Arc::new(Self { inputs, ..Arc::unwrap_or_clone(self) }))
    }

    fn execute(&self, _partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // An input starts only when it is read, or its streams would hold memory meanwhile.
        let input = |side: usize| {
            let (input, context) = (self.inputs[side].clone(), context.clone());
            stream::once(async move { execute_stream(input, context) }).try_flatten().boxed()
        };
        let rows = Arc::new(self.clone()).rows([input(0), input(1)], 0, context.clone());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
