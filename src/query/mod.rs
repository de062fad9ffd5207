//! Queries: from a syntax tree to a stream of Arrow batches, with PostgreSQL's meaning.
//!
//! DataFusion's SQL planner has its own ideas of types, names and subqueries, so it is not used.
//! [`bind`] builds the logical plan with every type settled, and DataFusion optimizes and runs it.

mod barrier;
mod bind;
mod caller;
mod clients;
mod direct;
mod exec;
mod input_order;
mod locks;
mod metadata;
mod moment;
mod nodes;
pub use nodes::evaluate;
mod optimize;
mod partitions;
mod pg_catalog;
mod plan_cache;
mod portable;
pub mod pushdown;
mod shared;
mod stand_in;
mod subquery;
mod system_view;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use parking_lot::RwLock;

use crate::catalog::{Bindings, Reads, Relation, RelationId};
use crate::error::{Error, Result};
use crate::functions::Typed;
use crate::query::pushdown::{History, Write};
use crate::sql::{CapturedRows, Formula, QueryHints};
use crate::sql::{CopyFrom, Dml, Expressions, Query};
use crate::txn::Database;
use crate::txn::RowRules;
use crate::types::{Batches, Column, SqlType, Value};
use crate::types::{Declared, Dialect};
use crate::work::{Account, Resources};
pub use barrier::Barrier;
pub use bind::validate;
use bind::{Binder, Bound, Parameters};
pub use bind::{FunctionCalls, RunFunction};
pub use caller::{Backend, Caller, CursorEntry, Freshness, PreparedEntry, Variables};
pub use clients::{Client, Clients, ConnectionSlot, Socket as ClientSocket};
pub use direct::Budget;
pub use exec::{BarrierExec, Distribute, Distributor, Job, Rule, Runtime, Tuning, copy_of, environment};
use exec::{Run, Settings, retry};
pub use locks::Locks;
use metadata::Metadata;
pub use optimize::stored::estimate;
pub use pg_catalog::relation_oid;
pub use plan_cache::{
    BYTES_PER_CHARACTER, BuiltQuery, Entry, Filled, GenericPlan, Given, Identity, Lookup, PlanCache, PlanKey, Prepared,
};
pub use portable::PortableScalar;
use std::sync::OnceLock;
pub use system_view::{Field, SystemView, Viewer, instant};

pub struct Engine {
    pub database: Arc<Database>,
    pub plans: PlanCache,
    pub clients: Clients,
    pub history: Arc<History>,
    system_views: RwLock<BTreeMap<&'static str, Arc<SystemView>>>,
    pub resources: Arc<Resources>,
    /// Set at the start, since running a function's body takes a session.
    pub run_function: OnceLock<RunFunction>,
    /// Set once the cached tables are open.
    pub catch_up: OnceLock<CatchUp>,
    /// Set once the cluster is open.
    pub distributor: OnceLock<Arc<dyn Distributor>>,
}

/// Brings a cached table up to what its sources had at a moment.
pub type CatchUp = Box<dyn Fn(RelationId, i64) -> futures::future::BoxFuture<'static, Result<()>> + Send + Sync>;

/// A bound query. Making one reads metadata, and runs nothing.
#[derive(Clone)]
pub struct Plan {
    /// Not yet optimized. It has one field for each of `columns`.
    pub logical: LogicalPlan,
    pub columns: Vec<Column>,
    pub reads: Reads,
    /// What the names stood for, if it is the plan of a [`Subject::Definition`] or a [`Subject::Stored`].
    pub bindings: Bindings,
    pub locks: Locks,
    /// For the client, such as that a cached table is stale.
    pub warnings: Vec<Error>,
    /// The names of the cached tables that it reads in place of their source tables.
    pub stand_ins: BTreeSet<String>,
    pub pushdown: bool,
    /// Whether the direct executor may run it, or its subqueries.
    pub short_path: bool,
    pub distribute: Distribute,
    /// Whether its rows are for a load, which reads them all.
    pub bulk: bool,
    /// Whom it was bound for. It holds their rights and logins, so it is good for nobody else.
    pub user: String,
    /// That of its connection, or 0.
    pub process_id: i32,
    /// If it changes a table. `columns` are then those of `RETURNING`.
    pub writing: Option<Arc<Writing>>,
    /// If it changes a table at a linked server.
    pub remote_write: Option<Arc<Write>>,
}

/// What a statement does with its plan's rows. Each holds the id of a row that goes, or NULL; whether a
/// row comes; and the table's columns, which are those of the row that comes, or else of the one that goes.
/// Any further columns are for `returning`.
pub struct Writing {
    pub table: Arc<Relation>,
    /// Whether it gives values to an identity column that wants none.
    pub overrides_identity: bool,
    /// Whether the plan itself takes the identity's next values. Otherwise a row gets one when it is stored.
    pub numbers_first: bool,
    /// The positions of the unique indexes that its `ON CONFLICT` is about.
    pub arbiters: Vec<usize>,
    /// For an `UPDATE`, the positions of the columns that it sets.
    pub assigned: Option<Vec<usize>>,
    pub rules: Arc<RowRules>,
    /// Over the table's columns and the further ones.
    pub returning: Vec<Arc<dyn PhysicalExpr>>,
    /// For `COPY` and padding.
    pub copied: Option<Copied>,
}

/// The columns that are given, and a plan's columns as expressions over those.
pub type Copied = (Vec<Column>, Vec<Arc<dyn PhysicalExpr>>);

impl Plan {
    /// A plan that only reads, and that the binder did not make.
    pub fn new(logical: LogicalPlan, columns: Vec<Column>, user: &str) -> Self {
        let (reads, bindings, locks, warnings) = Default::default();
        let user = user.into();
        Self {
            logical,
            columns,
            reads,
            bindings,
            locks,
            warnings,
            stand_ins: BTreeSet::new(),
            pushdown: true,
            short_path: true,
            distribute: Distribute::Never,
            bulk: false,
            user,
            process_id: 0,
            writing: None,
            remote_write: None,
        }
    }

    /// Whether two runs may differ though the data is the same, as with `random()`.
    pub fn is_volatile(&self) -> bool {
        subquery::is_volatile(&self.logical)
    }

    pub fn has_subquery(&self) -> bool {
        !subquery::Subplan::all_in(&self.logical).is_empty()
    }

    /// Whether it is one row of values that are known already.
    pub fn is_constant(&self) -> bool {
        nodes::constant_row(&self.logical).is_some()
    }

    /// A result column, for building on top of `logical`.
    pub fn output(&self, position: usize) -> Typed {
        let column = self.logical.schema().qualified_field(position).into();
        Typed::declared(Expr::Column(column), self.columns[position].declaration())
    }
}

/// What can be planned.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Query(&'a Query),
    /// The query of a view or cached table that is being created.
    Definition(&'a Query),
    /// The query of a view or cached table that exists.
    Stored(&'a Arc<Relation>),
    /// One row of values, each converted as if it were assigned to the type at its place, unless that is `Unknown`.
    Values(&'a Expressions, &'a [Declared]),
    /// As `Values`, for a value that is known, by T-SQL's rules for variables.
    Conversion(&'a Typed, &'a Declared),
    /// An expression over a table's columns, to learn its type.
    Formula(&'a Arc<Relation>, &'a Formula),
    Rows(&'a CapturedRows),
    Dml(&'a Arc<Dml>),
    Copy(&'a CopyFrom),
    /// Whole rows of a table, which need not exist yet, from these columns in place of its first, and the others' defaults.
    /// Each column that is named comes from its formula.
    Padding(&'a Arc<Relation>, &'a [Column], &'a [(&'a str, &'a Formula)]),
}

impl Subject<'_> {
    fn parameters(self) -> usize {
        match self {
            Self::Query(query) | Self::Definition(query) => query.parameters,
            Self::Values(values, _) => values.parameters,
            Self::Dml(dml) => dml.parameters,
            Self::Stored(_)
            | Self::Copy(_)
            | Self::Padding(..)
            | Self::Conversion(..)
            | Self::Formula(..)
            | Self::Rows(_) => 0,
        }
    }

    fn dialect(self) -> Dialect {
        match self {
            Self::Query(query) | Self::Definition(query) => query.dialect,
            Self::Values(values, _) => values.dialect,
            Self::Dml(dml) => dml.dialect,
            Self::Stored(relation) => relation.dialect,
            Self::Formula(_, formula) => formula.dialect,
            Self::Conversion(..) | Self::Rows(_) => Dialect::Tsql,
            Self::Copy(_) | Self::Padding(..) => Dialect::Postgres,
        }
    }

    fn hints(self) -> QueryHints {
        match self {
            Self::Query(query) => query.hints,
            Self::Dml(dml) => dml.query_hints,
            _ => QueryHints::default(),
        }
    }
}

impl<'a> From<&'a Query> for Subject<'a> {
    fn from(query: &'a Query) -> Self {
        Self::Query(query)
    }
}

pub struct Shape {
    /// Whether it was learnt without asking a source.
    pub local: bool,
    pub parameters: Vec<SqlType>,
    pub columns: Vec<Column>,
}

impl Engine {
    pub fn new(database: Arc<Database>, resources: Arc<Resources>) -> Result<Arc<Self>> {
        let engine = Arc::new(Self {
            database,
            plans: PlanCache::default(),
            clients: Clients::default(),
            history: Arc::default(),
            system_views: RwLock::default(),
            distributor: OnceLock::new(),
            run_function: OnceLock::new(),
            catch_up: OnceLock::new(),
            resources,
        });
        let history = Arc::clone(&engine.history);
        let rows = Box::new(move |Viewer { rights, .. }: &Viewer| {
            Ok(history.rows(|sent| rights.admin || sent.user == rights.user && !sent.is_confidential))
        });
        engine.add_system_view(SystemView { name: "remote_queries", columns: History::columns(), rows });
        engine.add_system_view(partitions::view());
        Ok(engine)
    }

    /// A new account for a connection, a load or a job of this user.
    pub fn account(&self, user: &str) -> Arc<Account> {
        self.resources.account(user, self.database.definitions().is_admin(user))
    }

    pub fn add_system_view(&self, view: SystemView) {
        self.system_views.write().insert(view.name, Arc::new(view));
    }

    /// Infers the parameters' types and the result's. `declared` may be short, or hold `Unknown`.
    pub async fn describe<'a>(
        self: &Arc<Self>,
        query: impl Into<Subject<'a>>,
        caller: &Caller,
        declared: &[SqlType],
    ) -> Result<Shape> {
        let (query, mut parameters) = (query.into(), declared.to_vec());
        parameters.resize(declared.len().max(query.parameters()), SqlType::Unknown);
        let mut metadata = Metadata::default();
        // A parameter may be used before the place that settles its type, so the first pass only infers.
        if parameters.contains(&SqlType::Unknown) {
            parameters = self.bind(query, caller, Parameters::Types(&parameters), &mut metadata).await?.parameters;
            parameters.iter_mut().filter(|ty| **ty == SqlType::Unknown).for_each(|ty| *ty = SqlType::Text);
        }
        let columns = self.bind(query, caller, Parameters::Types(&parameters), &mut metadata).await?.plan.columns;
        Ok(Shape { parameters, columns, local: !metadata.has_asked() })
    }

    pub async fn plan<'a>(
        self: &Arc<Self>,
        query: impl Into<Subject<'a>>,
        caller: &Caller,
        parameters: &[Value],
    ) -> Result<Plan> {
        let (query, parameters, mut metadata) = (query.into(), Parameters::Values(parameters), Metadata::default());
        let outcome = self.bind(query, caller, parameters, &mut metadata).await;
        let (Some(freshness), Some(catch_up), false) =
            (caller.freshness, self.catch_up.get(), metadata.behind.is_empty())
        else {
            return Ok(outcome?.plan);
        };
        drop(outcome);
        futures::future::try_join_all(metadata.behind.iter().map(|id| catch_up(*id, freshness.since))).await?;
        let state = Arc::new(caller.state.with_caches_of(&self.database.state()));
        let caller = Caller { state, freshness: Some(Freshness { may_wait: false, ..freshness }), ..caller.clone() };
        Ok(self.bind(query, &caller, parameters, &mut Metadata::default()).await?.plan)
    }

    /// Dropping the stream stops all the work, also at the sources.
    pub async fn execute(self: &Arc<Self>, plan: &Plan) -> Result<Batches> {
        // Optimizing would be most of the work of a one-row `INSERT`.
        if let Some(row) = plan.writing.as_ref().and_then(|_| nodes::constant_row(&plan.logical)) {
            let arrays = row.iter().map(|value| Ok(("", value.to_array()?))).collect::<Result<Vec<_>>>()?;
            return Ok(Box::pin(futures::stream::iter([Ok(RecordBatch::try_from_iter(arrays)?)])));
        }
        if nodes::is_void(&plan.logical) {
            return Ok(Box::pin(futures::stream::empty()));
        }
        retry::start(self, Settings::of(self, plan), plan.logical.clone()).await
    }

    /// The one row of a plan of [`Subject::Values`]. Constants need no run.
    pub async fn row(self: &Arc<Self>, plan: &Plan) -> Result<Vec<Value>> {
        let scalars = match nodes::constant_row(&plan.logical) {
            Some(scalars) => scalars,
            None => {
                let batches: Vec<_> = self.execute(plan).await?.try_collect().await?;
                let arrays = batches.iter().filter(|batch| batch.num_rows() > 0).flat_map(|batch| batch.columns());
                arrays.map(|array| ScalarValue::try_from_array(array, 0)).collect::<Result<_, _>>()?
            }
        };
        Ok(plan.columns.iter().zip(scalars).map(|(column, scalar)| Value { ty: column.ty.clone(), scalar }).collect())
    }

    /// The steps of a plan that linkwire itself would take, once its sources have taken theirs.
    pub async fn local_steps(self: &Arc<Self>, plan: &Plan) -> Result<LogicalPlan> {
        Run::new(self, Settings::of(self, plan))?.prepare(plan.logical.clone(), false).await
    }

    /// The binder cannot wait for a source. When it lacks metadata it says which, and starts over.
    async fn bind(
        &self,
        query: Subject<'_>,
        caller: &Caller,
        parameters: Parameters<'_>,
        metadata: &mut Metadata,
    ) -> Result<Bound> {
        loop {
            let outcome = Binder::bind(self, caller, parameters, metadata, query);
            let trials = std::mem::take(&mut metadata.stand_ins.trials);
            if metadata.fetch_missing().await? {
                continue;
            }
            let is_run = !matches!(parameters, Parameters::Types(_));
            if !metadata.stand_ins.judge(self, caller, trials, &outcome, is_run) {
                return outcome;
            }
        }
    }
}
