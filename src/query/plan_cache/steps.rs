//! Filters, projections, sorts and limits, applied to batches directly.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{
    SortColumn, SortOptions, concat_batches, filter_record_batch, lexsort_to_indices, take_record_batch,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType};
use datafusion::physical_expr::PhysicalExpr;

use super::placeholders;
use crate::error::Result;
use crate::query::barrier::Barrier;
use crate::query::nodes;
use crate::query::optimize::guard::lazy;
use crate::types::Value;

#[derive(Clone)]
pub enum Step {
    Filter(Formula),
    Project(Vec<Formula>, SchemaRef),
    Sort(Vec<(Formula, SortOptions)>),
    Limit { skip: usize, fetch: usize },
}

impl Step {
    /// If the step only selects columns, returns those of its input's `columns` that it passes on.
    pub fn picks_of(&self, columns: &[usize]) -> Option<Vec<usize>> {
        let Self::Project(formulas, _) = self else { return None };
        formulas
            .iter()
            .map(|formula| if let Formula::Column(at) = formula { Some(columns[*at]) } else { None })
            .collect()
    }
}

/// An expression over a step's input.
#[derive(Clone)]
pub enum Formula {
    Column(usize),
    Compiled(Arc<dyn PhysicalExpr>),
    Generic(Arc<Expr>, DFSchemaRef),
}

impl Formula {
    /// Compiles an expression. With `only_truth`, NULL may come out as false.
    pub fn new(expr: &Expr, input: &DFSchemaRef, only_truth: bool) -> Option<Self> {
        let bare = if let Expr::Alias(alias) = expr { &*alias.expr } else { expr };
        if let Expr::Column(column) = bare {
            return input.maybe_index_of_column(column).map(Self::Column);
        }
        let guarded = lazy(bare.clone(), only_truth).ok()?;
        match placeholders::has_any(&guarded) {
            true => Some(Self::Generic(Arc::new(guarded), input.clone())),
            false => nodes::compile(&guarded, input).ok().map(Self::Compiled),
        }
    }

    fn evaluate(&self, rows: &RecordBatch, values: &[Value]) -> Result<datafusion::arrow::array::ArrayRef> {
        match self {
            Self::Column(position) => Ok(rows.column(*position).clone()),
            Self::Compiled(compiled) => nodes::evaluate(compiled.as_ref(), rows),
            Self::Generic(expr, input) => {
                let compiled = nodes::compile(&placeholders::fill(Expr::clone(expr), values)?, input)?;
                nodes::evaluate(compiled.as_ref(), rows)
            }
        }
    }

    /// Keeps the rows for which the formula is true.
    pub fn keep(&self, rows: &RecordBatch, values: &[Value]) -> Result<RecordBatch> {
        Ok(filter_record_batch(rows, self.evaluate(rows, values)?.as_boolean())?)
    }
}

/// The steps of a plan from the bottom up, down to the first node for which `is_floor` holds, and that node.
pub fn of(mut plan: &LogicalPlan, is_floor: impl Fn(&LogicalPlan) -> bool) -> Option<(Vec<Step>, &LogicalPlan)> {
    let mut steps = Vec::new();
    while !is_floor(plan) {
        let input = *plan.inputs().first()?;
        let formula = |expr: &Expr| Formula::new(expr, input.schema(), false);
        match plan {
            LogicalPlan::Filter(filter) => {
                steps.push(Step::Filter(Formula::new(&filter.predicate, input.schema(), true)?))
            }
            LogicalPlan::Projection(projection) => {
                let formulas: Vec<Formula> = projection.expr.iter().map(formula).collect::<Option<_>>()?;
                let is_same = |(at, formula): (usize, &Formula)| matches!(formula, Formula::Column(own) if *own == at);
                // Steps find columns by their positions, so new names need no step.
                if formulas.len() != input.schema().fields().len() || !formulas.iter().enumerate().all(is_same) {
                    steps.push(Step::Project(formulas, projection.schema.inner().clone()));
                }
            }
            LogicalPlan::Sort(sort) => {
                steps.extend(sort.fetch.map(|fetch| Step::Limit { skip: 0, fetch }));
                let keys = sort
                    .expr
                    .iter()
                    .map(|key| Some((formula(&key.expr)?, SortOptions::new(!key.asc, key.nulls_first))));
                steps.push(Step::Sort(keys.collect::<Option<_>>()?));
            }
            LogicalPlan::Limit(limit) => match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                    steps.push(Step::Limit { skip, fetch: fetch.unwrap_or(usize::MAX) })
                }
                _ => return None,
            },
            _ if Barrier::of(plan).is_some() => {}
            _ => return None,
        }
        plan = input;
    }
    steps.reverse();
    Some((steps, plan))
}

/// The state of steps that are applied to a stream of batches. A sort is right only if all rows come as one batch.
#[derive(Default)]
pub struct Progress {
    /// For each limit, how many rows have reached it.
    reached: Vec<usize>,
    /// Whether a limit lets no more rows through.
    pub done: bool,
}

impl Progress {
    pub fn apply<'a>(
        &mut self,
        steps: impl Iterator<Item = &'a Step>,
        mut rows: RecordBatch,
        values: &[Value],
    ) -> Result<RecordBatch> {
        for (number, step) in steps.enumerate() {
            rows = match step {
                Step::Filter(condition) => condition.keep(&rows, values)?,
                Step::Project(formulas, schema) => {
                    let arrays =
                        formulas.iter().map(|formula| formula.evaluate(&rows, values)).collect::<Result<_>>()?;
                    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
                    RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?
                }
                Step::Sort(keys) => {
                    let column = |(key, options): &(Formula, _)| {
                        Ok(SortColumn { values: key.evaluate(&rows, values)?, options: Some(*options) })
                    };
                    take_record_batch(
                        &rows,
                        &lexsort_to_indices(&keys.iter().map(column).collect::<Result<Vec<_>>>()?, None)?,
                    )?
                }
                Step::Limit { skip, fetch } => {
                    self.reached.resize(self.reached.len().max(number + 1), 0);
                    let (before, end) = (self.reached[number], skip.saturating_add(*fetch));
                    self.reached[number] += rows.num_rows();
                    self.done |= self.reached[number] >= end;
                    let [first, last] = [*skip, end].map(|row| row.saturating_sub(before).min(rows.num_rows()));
                    rows.slice(first, last - first)
                }
            };
        }
        Ok(rows)
    }
}

/// Concatenates batches into one. Returns `None` if there are none.
pub fn joined(batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Option<RecordBatch>> {
    let batches = batches.collect::<Result<Vec<_>>>()?;
    Ok(batches.first().map(|first| concat_batches(&first.schema(), &batches)).transpose()?)
}
