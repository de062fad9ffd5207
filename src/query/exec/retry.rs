//! Starting a query again, in a way that needs less memory, if it runs out before its first row.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt, stream};

use super::batching::MAX_ROWS;
use super::{Run, Settings};
use crate::error::{Error, Result};
use crate::query::Engine;
use crate::query::optimize::spilling::could_spill_more;
use crate::query::pushdown::{RemoteRelation, RemoteRows};
use crate::query::subquery::Subplan;
use crate::types::Batches;
use crate::work::Meter;

/// How long the tasks of a failed attempt get to let go of their memory, in steps of a millisecond.
const CLEAN_UP_STEPS: usize = 1_000;

/// What an attempt does to save memory.
#[derive(Clone, Copy, PartialEq)]
pub struct Economy {
    pub batch_rows: usize,
    /// See `optimize::spilling::let_spill`.
    pub must_spill: bool,
    /// See `spilling_join`.
    pub spills_joins: bool,
    /// Whether `grouping`, which cannot spill, may be used.
    pub groups_in_memory: bool,
}

impl Default for Economy {
    fn default() -> Self {
        Self { batch_rows: MAX_ROWS, must_spill: false, spills_joins: false, groups_in_memory: true }
    }
}

struct Attempts {
    engine: Arc<Engine>,
    plan: LogicalPlan,
    run: Arc<Run>,
}

/// The rows of a whole statement.
pub async fn start(engine: &Arc<Engine>, settings: Settings, plan: LogicalPlan) -> Result<Batches> {
    let run = Run::new(engine, Settings { can_restart: !may_write(&plan), ..settings })?;
    let mut attempts = Attempts { engine: engine.clone(), plan, run };
    let mut batches = attempts.start().await?;
    let rows = async move {
        let first = loop {
            match batches.try_next().await {
                Ok(Some(batch)) if batch.num_rows() == 0 => {}
                Ok(first) => break first,
                Err(error) => {
                    drop(batches);
                    attempts.economize(error).await?;
                    batches = attempts.start().await?;
                }
            }
        };
        let run = attempts.run;
        run.batching.can_restart.store(false, Relaxed);
        let rest = first.is_some().then_some(batches);
        let rest = stream::iter(rest).flatten().inspect(move |_| _ = &run);
        Ok::<_, Error>(stream::iter(first.map(Ok)).chain(rest))
    };
    Ok(stream::once(rows).try_flatten().boxed())
}

impl Attempts {
    async fn start(&mut self) -> Result<Batches> {
        loop {
            match self.run.clone().start(self.plan.clone()).await {
                Err(error) => self.economize(error).await?,
                started => return started,
            }
        }
    }

    /// Prepares another attempt, or returns the error if none would do better.
    async fn economize(&mut self, error: Error) -> Result<()> {
        let Run { settings, batching, .. } = &*self.run;
        let meter = Meter::current().filter(|_| settings.can_restart && error.is_lack_of_room());
        let Some(meter) = meter else { return Err(error) };
        let fitting = batching.rows_of_width(meter.take_row_width());
        let economy = Economy {
            batch_rows: if fitting <= batching.rows() / 2 { fitting } else { settings.economy.batch_rows },
            must_spill: in_any_plan(&self.plan, could_spill_more),
            spills_joins: in_any_plan(&self.plan, |plan| {
                plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_)))).unwrap_or(false)
            }),
            groups_in_memory: settings.economy.groups_in_memory && !self.run.groups_in_memory.load(Relaxed),
        };
        if economy == settings.economy {
            return Err(error);
        }
        self.run = Run::new(&self.engine, Settings { economy, ..settings.clone() })?;
        for _ in (0..CLEAN_UP_STEPS).take_while(|_| meter.tasks() > 0) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }
}

/// Whether a plan sends a user's own text to a server where it could change something.
fn may_write(plan: &LogicalPlan) -> bool {
    let writes = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        let remote = RemoteRelation::of(scan.source.as_ref());
        Ok(remote.is_some_and(|it| matches!(it.rows, RemoteRows::Passthrough { .. }) && it.server.is_writable()))
    };
    in_any_plan(plan, |plan| plan.exists(writes).unwrap_or(true))
}

/// Whether `test` holds for a plan or for any of its subqueries.
fn in_any_plan(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool + Copy) -> bool {
    test(plan) || Subplan::all_in(plan).iter().any(|subplan| in_any_plan(&subplan.plan, test))
}
