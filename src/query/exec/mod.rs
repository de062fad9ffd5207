//! One execution of a plan: optimize, push down, and stream the rows within a memory limit.

mod cooperative_yield;
mod explain;
pub mod lock_rows;
mod remote_write;

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::TreeNode;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::optimize::{Stage, apply_rules, optimize, stored};
use crate::error::{Error, Result};
use crate::query::pushdown;
use crate::query::subquery::{self, Outcomes, Subplan};
use crate::query::{Engine, Plan};
use crate::storage::STREAMS;
use crate::types::Batches;
use cooperative_yield::yield_in_joins;

static CONFIG: LazyLock<SessionConfig> = LazyLock::new(|| {
    let mut config =
        SessionConfig::new().with_create_default_catalog_and_schema(false).with_target_partitions(*STREAMS);
    let options = config.options_mut();
    // Dealing batches out to cores would shuffle rows that a source or a subquery has put in order.
    options.optimizer.enable_round_robin_repartition = false;
    // The check minds whether a column can be NULL, which logical and physical plans infer differently.
    options.execution.skip_physical_aggregate_schema_check = true;
    // No scan of ours takes DataFusion's.
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    config
});

pub struct Run {
    state: SessionState,
    pushdown: bool,
    history: Arc<pushdown::History>,
    pub outcomes: Outcomes,
    /// Fires when the reader of the rows has gone.
    pub abandoned: CancellationToken,
}

impl Run {
    pub fn new(engine: &Arc<Engine>, plan: &Plan) -> Arc<Self> {
        let runtime =
            RuntimeEnv { memory_pool: Arc::new(FairSpillPool::new(engine.query_memory)), ..engine.runtime.clone() };
        let outcomes = Outcomes::new(&runtime.memory_pool);
        let config = if plan.bulk { CONFIG.clone().with_extension(Arc::new(pushdown::Bulk)) } else { CONFIG.clone() };
        let state = SessionStateBuilder::new().with_config(config).with_runtime_env(Arc::new(runtime)).build();
        let (history, abandoned) = (engine.history.of(&plan.user), CancellationToken::new());
        Arc::new(Self { history, state, pushdown: plan.pushdown, outcomes, abandoned })
    }

    /// The rows of a whole statement.
    pub async fn start(self: Arc<Self>, plan: LogicalPlan) -> Result<Batches> {
        if Subplan::all_in(&plan).is_empty() {
            return self.rows(plan).await;
        }
        // A subquery holds its thread while it runs. On a task of its own, the caller can still cancel it.
        let stop = self.abandoned.clone().drop_guard();
        let mut relay = RecordBatchReceiverStreamBuilder::new(plan.schema().inner().clone(), 1);
        let sender = relay.tx();
        relay.spawn(async move {
            let mut batches = self.rows(plan).await?;
            while let Some(batch) = batches.try_next().await?
                && sender.send(Ok(batch)).await.is_ok()
            {}
            Ok(())
        });
        let batches = relay.build().map_err(move |error| {
            let _held_as_long_as_the_stream = &stop;
            Error::from(error)
        });
        Ok(batches.boxed())
    }

    /// The rows of a statement or a subquery.
    pub async fn rows(self: &Arc<Self>, plan: LogicalPlan) -> Result<Batches> {
        let prepared = self.prepare(plan, true).await?;
        self.stream(self.physical(&prepared).await?)
    }

    /// The optimized plan. Subqueries that depend on no row are run first, if `run_subqueries`,
    /// so that their values can go to a source.
    pub async fn settle(self: &Arc<Self>, plan: LogicalPlan, run_subqueries: bool) -> Result<LogicalPlan> {
        let plan = optimize(plan, &self.state)?;
        if run_subqueries && !Subplan::all_in(&plan).is_empty() {
            return optimize(subquery::start(self, plan).await?, &self.state);
        }
        Ok(plan)
    }

    /// The plan as it will run.
    pub async fn prepare(self: &Arc<Self>, plan: LogicalPlan, run_subqueries: bool) -> Result<LogicalPlan> {
        let settled = self.settle(plan, run_subqueries).await?;
        let pushed =
            pushdown::push_down(apply_rules(Stage::BeforePushdown, settled, &self.state)?, self.pushdown).await?;
        apply_rules(Stage::AfterPushdown, pushed, &self.state)
    }

    pub async fn physical(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![
            pushdown::planner(self.history.clone()),
            Arc::new(lock_rows::Planner),
        ]);
        if !stored::reads_only_stored(plan) {
            return Ok(yield_in_joins(planner.create_physical_plan(plan, &self.state).await?)?);
        }
        // Its joins have their order and their sides.
        let mut state = self.state.clone();
        let options = &mut state.config_mut().options_mut().optimizer;
        (options.join_reordering, options.repartition_joins) = (false, false);
        let physical = planner.create_physical_plan(&stored::quicken_filters(plan.clone())?, &state).await?;
        Ok(yield_in_joins(stored::pass_keys(physical)?)?)
    }

    pub fn stream(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        let context = self.state.task_ctx();
        // PostgreSQL returns the branches of UNION ALL one after another, and queries lean on that.
        if plan.exists(|node| Ok(node.is::<UnionExec>()))? && !plan.exists(|node| Ok(node.is::<RepartitionExec>()))? {
            let partitions = stream::iter(0..plan.output_partitioning().partition_count());
            let branches = partitions.map(move |partition| plan.execute(partition, context.clone()));
            return Ok(branches.try_flatten().map_err(Error::from).boxed());
        }
        Ok(execute_stream(plan, context)?.map_err(Error::from).boxed())
    }
}
