//! Streams `generate_series`.
//!
//! A set is planned as an array that is then unnested. This operator replaces the projection that makes the arrays,
//! and repeats each row with one page of its series after another:
//!
//! ```text
//! Unnest: g                                         Unnest: g
//!   Projection: a, generate_series(1, n) AS g   =>    Series: (a, [1..8192]), (a, [8193..16384]), ...
//! ```

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};

use crate::functions::{Builtin, Series};
use crate::query::nodes;

type Node = Arc<dyn ExecutionPlan>;

pub fn stream_series(plan: Node) -> Result<Node> {
    let rewritten = plan.transform_up(|node| {
        let Some(unnest) = node.downcast_ref::<UnnestExec>() else { return Ok(Transformed::no(node)) };
        let Some(projection) = unnest.input().downcast_ref::<ProjectionExec>() else {
            return Ok(Transformed::no(node));
        };
        let exprs: Vec<_> = projection.expr().iter().map(|it| it.expr.clone()).collect();
        let series: Vec<usize> = unnest.list_column_indices().iter().map(|it| it.index_in_input_schema).collect();
        if !series.iter().all(|position| series_call(&exprs[*position]).is_some()) {
            return Ok(Transformed::no(node));
        }
        let (input, properties) = (projection.input().clone(), projection.properties().clone());
        let pages = Arc::new(SeriesExec { input, exprs: exprs.into(), series: series.into(), properties });
        replace_children_if_necessary(node, vec![pages]).map(Transformed::yes)
    });
    Ok(rewritten?.data)
}

fn series_call(expr: &Arc<dyn PhysicalExpr>) -> Option<(&Builtin, &[Arc<dyn PhysicalExpr>])> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let function = call.fun().inner().downcast_ref::<Builtin>()?;
    function.is_series().then(|| (function, call.args()))
}

#[derive(Clone, Debug)]
struct SeriesExec {
    input: Node,
    exprs: Arc<[Arc<dyn PhysicalExpr>]>,
    /// The positions of the series among `exprs`.
    series: Arc<[usize]>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for SeriesExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SeriesExec {
    fn name(&self) -> &str {
        "SeriesExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Node> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Node>) -> Result<Node> {
        Ok(Arc::new(Self { input: children.remove(0), ..Arc::unwrap_or_clone(self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (step, batch_rows) = (self.clone(), context.session_config().batch_size());
        let pages = self.input.execute(partition, context)?.and_then(move |batch| {
            let pages = Pages::of(step.clone(), &batch, batch_rows);
            std::future::ready(
                pages.map(|mut pages| stream::iter(std::iter::from_fn(move || pages.next().transpose()))),
            )
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), pages.try_flatten())))
    }
}

/// The pages of one batch of rows.
struct Pages {
    step: SeriesExec,
    batch_rows: usize,
    rows: usize,
    /// For each expression its value, or for a series its arguments.
    columns: Vec<Vec<ArrayRef>>,
    row: usize,
    /// The series of that row, once it has begun.
    running: Vec<Series>,
}

impl Pages {
    fn of(step: SeriesExec, batch: &RecordBatch, batch_rows: usize) -> Result<Self> {
        let rows = batch.num_rows();
        let evaluate = |expr: &Arc<dyn PhysicalExpr>| Ok(nodes::evaluate(expr.as_ref(), batch)?);
        let mut columns = Vec::new();
        for (position, expr) in step.exprs.iter().enumerate() {
            let call = series_call(expr).filter(|_| step.series.contains(&position));
            let parts = call.map_or(std::slice::from_ref(expr), |(_, args)| args);
            columns.push(parts.iter().map(evaluate).collect::<Result<Vec<_>>>()?);
        }
        Ok(Self { step, batch_rows, rows, columns, row: 0, running: Vec::new() })
    }

    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let SeriesExec { exprs, series, .. } = &self.step;
        let (mut rows, mut pages, mut values) = (Vec::new(), vec![Vec::new(); series.len()], 0);
        while self.row < self.rows && values < self.batch_rows {
            if self.running.is_empty() {
                for (function, position) in series.iter().filter_map(|at| Some((series_call(&exprs[*at])?.0, *at))) {
                    let args = self.columns[position].iter().map(|arg| arg.slice(self.row, 1));
                    self.running.push(Series::new(function, args.collect()));
                }
            }
            let mut longest = 1;
            for (series, pages) in self.running.iter_mut().zip(&mut pages) {
                let page = series.next_page()?;
                longest = page.len().max(longest);
                pages.push(page);
            }
            values += longest;
            rows.push(self.row as u32);
            if self.running.iter().all(Series::has_ended) {
                self.running.clear();
                self.row += 1;
            }
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let rows = UInt32Array::from(rows);
        let column = |(position, arrays): (usize, &Vec<ArrayRef>)| match series.iter().position(|at| *at == position) {
            Some(number) => Ok(Series::list_of(&pages[number])?),
            None => Ok(take(&arrays[0], &rows, None)?),
        };
        let columns = self.columns.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Some(RecordBatch::try_new(self.step.schema(), columns)?))
    }
}
