//! One execution of a plan: optimize, push down, and stream the rows within a memory limit.

mod barrier;
mod batching;
mod explain;
mod governor;
mod grouping;
mod join_filter;
pub mod lock_rows;
mod long_arrays;
mod pool;
mod remote_write;
mod report;
pub mod retry;
mod rules;
mod series;
mod sharing;
mod spilling_join;

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::disk_manager::DiskManagerBuilder;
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

use super::barrier::is_confidential;
use super::clients::Pins;
use super::direct::{Budget, Inputs, Program, Table};
use super::optimize::{Stage, apply_rules, join_keys, optimize, optimize_sharing, spilling, stored};
use crate::error::{Error, Result};
use crate::query::pushdown;
use crate::query::subquery::{self, Outcomes, Subplan};
use crate::query::{Engine, Plan};
use crate::storage::{Rows, STREAMS};
use crate::types::Batches;
use crate::work::{self, SpillFile};
use batching::Batching;
use datafusion::arrow::array::RecordBatch;
use governor::govern;
use pool::QueryPool;
use retry::Economy;
use rules::{PHYSICAL_RULES, with_join_rule};
use series::stream_series;
use sharing::SharedRows;
use spilling_join::SpillJoins;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static CONFIG: LazyLock<SessionConfig> = LazyLock::new(|| {
    let mut config =
        SessionConfig::new().with_create_default_catalog_and_schema(false).with_target_partitions(*STREAMS);
    let options = config.options_mut();
    // Dealing batches out to cores would shuffle rows that a source or a subquery has put in order.
    options.optimizer.enable_round_robin_repartition = false;
    // The check minds whether a column can be NULL, which logical and physical plans infer differently.
    options.execution.skip_physical_aggregate_schema_check = true;
    // An array of a join's keys is faster than a hash table long before it is full.
    options.execution.perfect_hash_join_small_build_threshold = 1 << 16;
    options.execution.perfect_hash_join_min_key_density = 0.03;
    // No scan of ours takes DataFusion's.
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    config
});

fn has_subqueries(plan: &LogicalPlan) -> bool {
    !Subplan::all_in(plan).is_empty()
}

/// How a plan is to run.
#[derive(Clone)]
pub struct Settings {
    pushdown: bool,
    short_path: bool,
    bulk: bool,
    process_id: i32,
    history: Arc<pushdown::History>,
    can_restart: bool,
    economy: Economy,
}

impl Settings {
    pub fn of(engine: &Engine, plan: &Plan) -> Self {
        let Plan { pushdown, short_path, bulk, process_id, .. } = *plan;
        let history = engine.history.of(&plan.user, is_confidential(&plan.logical));
        Self { pushdown, short_path, bulk, process_id, history, can_restart: false, economy: Economy::default() }
    }
}

pub struct Run {
    state: SessionState,
    settings: Settings,
    batching: Arc<Batching>,
    /// What a query may have.
    memory: usize,
    /// The stored rows that it reads.
    pins: Arc<Pins>,
    /// Whether it has a grouping that cannot spill.
    groups_in_memory: AtomicBool,
    pub outcomes: Outcomes,
    shared: SharedRows,
    /// Fires when the reader of the rows has gone.
    pub abandoned: CancellationToken,
}

impl Run {
    pub fn new(engine: &Engine, settings: Settings) -> Result<Arc<Self>> {
        let query_memory = engine.resources.limits.query_memory;
        let account = work::account().unwrap_or_else(|| engine.resources.account("", true));
        let disk = DiskManagerBuilder::default().with_temp_file_factory(SpillFile::factory(account.clone())).build()?;
        let runtime = RuntimeEnv {
            memory_pool: Arc::new(QueryPool::new(query_memory)),
            disk_manager: Arc::new(disk),
            ..engine.runtime.clone()
        };
        let outcomes = Outcomes::new(&runtime.memory_pool, query_memory / 4);
        let mut config = CONFIG.clone();
        // Each sort sets this much aside for merging its spills.
        let merging = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *merging = (*merging).min(query_memory / 16 / *STREAMS);
        if settings.bulk {
            config.set_extension(Arc::new(pushdown::Bulk));
        }
        let batching = Arc::new(Batching::new(query_memory, settings.economy.batch_rows, settings.can_restart));
        let rules = match settings.economy.spills_joins {
            true => with_join_rule(SpillJoins { memory: query_memory / 3, batching: batching.clone(), account }),
            false => PHYSICAL_RULES.clone(),
        };
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(Arc::new(runtime))
            .with_physical_optimizer_rules(rules)
            .build();

        let pins = engine.clients.find(settings.process_id).map(|client| client.new_pins()).unwrap_or_default();
        Ok(Arc::new(Self {
            state,
            settings,
            batching,
            pins,
            outcomes,
            shared: SharedRows::new(query_memory / 4),
            memory: query_memory,
            groups_in_memory: false.into(),
            abandoned: CancellationToken::new(),
        }))
    }

    /// The rows of a whole statement.
    async fn start(self: Arc<Self>, plan: LogicalPlan) -> Result<Batches> {
        if !has_subqueries(&plan) {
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
        let settled = self.settle(plan, true).await?;
        if let Some(rows) = self.program(&settled).and_then(|(program, tables)| Self::run_directly(&program, &tables)) {
            return Ok(stream::iter([Ok(rows)]).boxed());
        }
        self.stream(self.physical(&self.place(settled).await?).await?)
    }

    pub fn may_run_directly(&self) -> bool {
        self.settings.short_path
    }

    /// An optimized plan as a program with its tables, if indexes make that the faster way.
    fn program(&self, plan: &LogicalPlan) -> Option<(Program, Vec<Table>)> {
        let has_join = || plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_)))).unwrap_or(false);
        let is_candidate = self.may_run_directly() && has_join() && stored::reads_only_stored(plan);
        let (program, sources) = is_candidate.then(|| Program::compile(plan, &[]))??;
        let tables: Vec<Table> = sources.into_iter().map(|source| source.table).collect();
        program.beats_scans(&tables).then_some((program, tables))
    }

    fn run_directly(program: &Program, tables: &[Table]) -> Option<RecordBatch> {
        program.run(Inputs { tables, values: &[] }, Budget::Most)
    }

    /// The optimized plan. Subqueries that depend on no row are run first, if `run_subqueries`,
    /// so that their values can go to a source.
    pub async fn settle(self: &Arc<Self>, plan: LogicalPlan, run_subqueries: bool) -> Result<LogicalPlan> {
        let shared = self.share(optimize_sharing(plan)?, run_subqueries).await?;
        let plan = if shared.transformed { optimize(shared.data)? } else { shared.data };
        if run_subqueries && has_subqueries(&plan) {
            return optimize(subquery::start(self, plan).await?);
        }
        Ok(plan)
    }

    /// The plan as it will run.
    pub async fn prepare(self: &Arc<Self>, plan: LogicalPlan, run_subqueries: bool) -> Result<LogicalPlan> {
        self.place(self.settle(plan, run_subqueries).await?).await
    }

    /// Gives the sources their parts of an optimized plan, and the rest its last form.
    async fn place(&self, settled: LogicalPlan) -> Result<LogicalPlan> {
        let mut pushed =
            pushdown::push_down(apply_rules(Stage::BeforePushdown, settled)?, self.settings.pushdown).await?;
        if self.settings.economy.must_spill {
            pushed = spilling::let_spill(pushed)?;
        }
        apply_rules(Stage::AfterPushdown, pushed)
    }

    pub async fn physical(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![
            pushdown::planner(self.settings.history.clone()),
            Arc::new(lock_rows::Planner),
            Arc::new(barrier::Planner),
        ]);
        self.pin_rows(plan)?;
        self.batching.fit(plan)?;
        let mut state = self.state();
        let plan = join_keys::compute_join_keys(plan.clone())?;
        let physical = if stored::reads_only_stored(&plan) {
            // Its joins have their order and their sides.
            let options = &mut state.config_mut().options_mut().optimizer;
            (options.join_reordering, options.repartition_joins) = (false, false);
            let memory = if self.settings.economy.groups_in_memory { self.memory / 2 } else { 0 };
            let groupings = grouping::candidates(&plan, memory)?;
            let physical =
                stored::pass_keys(planner.create_physical_plan(&stored::quicken_filters(plan)?, &state).await?)?;
            let physical = grouping::replace_groupings(physical, &groupings)?
                .transform_data(|physical| grouping::cascade_sets(physical, memory / 2 / *crate::storage::STREAMS))?;
            self.groups_in_memory.fetch_or(physical.transformed, Relaxed);
            physical.data
        } else {
            planner.create_physical_plan(&plan, &state).await?
        };
        Ok(govern(stream_series(physical)?, &self.batching)?)
    }

    fn pin_rows(&self, plan: &LogicalPlan) -> Result<()> {
        plan.apply(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Some(Rows { table, .. }) = Rows::behind(scan)
            {
                self.pins.add(&table);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    /// With the batch size that is now in force.
    fn state(&self) -> SessionState {
        let mut state = self.state.clone();
        if self.batching.rows() != state.config().batch_size() {
            *state.config_mut() = state.config().clone().with_batch_size(self.batching.rows());
        }
        state
    }

    pub fn stream(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        let is_default = self.batching.rows() == self.state.config().batch_size();
        let context = if is_default { self.state.task_ctx() } else { self.state().task_ctx() };
        // PostgreSQL returns the branches of UNION ALL one after another, and queries lean on that.
        if plan.exists(|node| Ok(node.is::<UnionExec>()))? && !plan.exists(|node| Ok(node.is::<RepartitionExec>()))? {
            let partitions = stream::iter(0..plan.output_partitioning().partition_count());
            let branches = partitions.map(move |partition| plan.execute(partition, context.clone()));
            return Ok(branches.try_flatten().map_err(Error::from).boxed());
        }
        Ok(execute_stream(plan, context)?.map_err(Error::from).boxed())
    }
}
