//! The filters, projections and limits that stay local in a relay, applied to each batch from the source.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType};

use crate::error::Result;
use crate::query::direct::{Batch, Expression};

#[derive(Clone)]
pub enum Step {
    Filter(Expression),
    Project(Vec<Expression>),
    /// What it has still to skip, and then to let through.
    Limit {
        skip: usize,
        fetch: usize,
    },
}

/// The steps of a plan from the bottom up, and the node below them, which is none of DataFusion's.
pub fn of(mut plan: &LogicalPlan) -> Option<(Vec<Step>, &LogicalPlan)> {
    let mut steps = Vec::new();
    while !matches!(plan, LogicalPlan::Extension(_)) {
        let input = *plan.inputs().first()?;
        match plan {
            LogicalPlan::Filter(filter) => {
                steps.push(Step::Filter(Expression::compile(&filter.predicate, input.schema(), true)?));
            }
            LogicalPlan::Projection(projection) => {
                let columns = projection.expr.iter().map(|expr| expr.clone().unalias());
                // Steps find columns by their positions, so new names need no step.
                if !columns.eq(crate::query::nodes::columns(input)) {
                    let all = projection.expr.iter().map(|expr| Expression::compile(expr, input.schema(), false));
                    steps.push(Step::Project(all.collect::<Option<_>>()?));
                }
            }
            LogicalPlan::Limit(limit) => match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                    steps.push(Step::Limit { skip, fetch: fetch.unwrap_or(usize::MAX) })
                }
                _ => return None,
            },
            _ => return None,
        }
        plan = input;
    }
    steps.reverse();
    Some((steps, plan))
}

pub fn apply(steps: &mut [Step], rows: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    steps.iter_mut().try_fold(Batch::from(rows), |rows, step| step.apply(rows))?.into_record(schema)
}

impl Step {
    /// Whether it lets no more rows through.
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Limit { fetch: 0, .. })
    }

    fn apply(&mut self, batch: Batch) -> Result<Batch> {
        match self {
            Self::Filter(condition) => {
                let truths = condition.evaluate(&batch)?;
                batch.filter(truths.as_boolean())
            }
            Self::Project(values) => {
                let columns = values.iter().map(|value| value.evaluate(&batch)).collect::<Result<_>>()?;
                Ok(Batch { columns, rows: batch.rows })
            }
            Self::Limit { skip, fetch } => {
                let later = skip.saturating_sub(batch.rows);
                let kept = batch.slice(*skip, *fetch);
                (*skip, *fetch) = (later, *fetch - kept.rows);
                Ok(kept)
            }
        }
    }
}
