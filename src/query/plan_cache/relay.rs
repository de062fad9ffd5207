//! A generic plan that is one statement at one source.
//!
//! The long path asks the source before each statement whether its tables are still as they were. A relay skips that
//! check where the source would itself refuse the statement after any change that matters.
//!
//! Such a relay that keeps returning a few rows becomes a *lookup*, which reads them in one piece. If they prove too many
//! for that, the run is given up and the relay streams from then on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::scalar::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};

use super::placeholders::{Slot, Source};
use super::steps::{self, Step};
use super::{GenericPlan, compared};
use crate::error::{Error, Result};
use crate::functions::Builtin;
use crate::query::barrier::is_confidential;
use crate::query::metadata::Metadata;
use crate::query::optimize::optimize;
use crate::query::pushdown::{self, History, RemoteRelation, RemoteRows};
use crate::query::{Engine, Plan, nodes};
use crate::source::{RemoteStatement, Server};
use crate::types::{Batches, SqlType, Value, batch_bytes};

/// A relay becomes a lookup after so many runs in a row whose rows are within the next two limits.
const SMALL_RUNS: u32 = 16;
const FEW_ROWS: usize = 128;
const FEW_BYTES: usize = 256 << 10;

pub struct Relay {
    plan: LogicalPlan,
    /// Those of the values.
    types: Vec<SqlType>,
    history: Arc<History>,
    /// Whether its source would refuse it after any change that matters.
    pub is_guarded: bool,
    generic: Option<RemotePreparedStatement>,
    small_runs: AtomicU32,
    /// Whether it is never to be a lookup, or never again.
    always_streams: AtomicBool,
}

pub struct BuiltQuery {
    plan: Arc<GenericPlan>,
    relay: Arc<Relay>,
    query: QueryBuilder,
}

#[derive(Clone)]
struct QueryBuilder {
    server: Arc<Server>,
    statement: RemoteStatement,
    steps: Vec<Step>,
}

/// A statement whose text is the same for any values, so that only its parameters change. The values are integers.
struct RemotePreparedStatement {
    query: QueryBuilder,
    /// For each parameter that is a placeholder, its position and the position of its value.
    placeholders: Vec<(usize, usize)>,
}

/// Whether a generic plan is worth trying as a relay: its functions follow from their arguments, and so does its shape.
pub fn may_serve(plan: &LogicalPlan, slots: &[Slot]) -> bool {
    let is_impure =
        |expr: &Expr| expr.is_volatile_node() || matches!(expr, Expr::ScalarFunction(_)) && Builtin::of(expr).is_none();
    let varying = (0..slots.len()).filter(|at| !slots[*at].is_pinned && slots[*at].source != Source::Clock);
    !nodes::plan_contains(plan, is_impure) && compared::are_only_compared(plan, varying)
}

pub fn typed(types: &[SqlType], values: &[ScalarValue]) -> Vec<Value> {
    types.iter().zip(values).map(|(ty, scalar)| Value { ty: ty.clone(), scalar: scalar.clone() }).collect()
}

impl Relay {
    /// Makes a relay of the generic `plan`. `long` is the query as bound with the `sample` values, and the generic plan
    /// must send the same statement as that would.
    pub async fn new(
        engine: &Engine,
        plan: LogicalPlan,
        long: &Plan,
        sample: &[Value],
        metadata: &Metadata,
    ) -> Option<Self> {
        let is_join = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Join(_)));
        (long.pushdown && !metadata.has_passthrough()).then_some(())?;
        // Where a join runs depends on estimates, which depend on the values.
        let ours =
            QueryBuilder::of(fill(Some(&plan).filter(|plan| !plan.exists(is_join).unwrap_or(true))?, sample)?).await?;
        let theirs = QueryBuilder::of(optimize(long.logical.clone()).ok()?).await?;
        if ours.statement.text != theirs.statement.text {
            return None;
        }
        let is_guarded = ours.server.guards_repeats() && shows_every_change(&plan, &ours.statement);
        // A run that is given up is sent again, and at a writable server a view may call a function that writes.
        let always_streams = !is_guarded || ours.server.is_writable() && may_read_view(&plan);
        let generic = RemotePreparedStatement::of(&plan, ours, sample, &compared::positions(&plan)).await;
        Some(Self {
            plan,
            types: sample.iter().map(|value| value.ty.clone()).collect(),
            history: engine.history.of(&long.user, is_confidential(&long.logical)),
            is_guarded,
            generic,
            small_runs: 0.into(),
            always_streams: always_streams.into(),
        })
    }

    pub fn is_lookup(&self) -> bool {
        self.small_runs.load(Relaxed) >= SMALL_RUNS && !self.always_streams.load(Relaxed)
    }

    /// Takes note of a run's first batch. One that is not full is also the last.
    fn note_rows(&self, first: Option<&RecordBatch>) {
        if first.is_none_or(|rows| rows.num_rows() <= FEW_ROWS && batch_bytes(rows) <= FEW_BYTES) {
            self.small_runs.store(SMALL_RUNS.min(self.small_runs.load(Relaxed) + 1), Relaxed);
        } else {
            self.small_runs.store(0, Relaxed);
        }
    }

    pub async fn build(self: &Arc<Self>, plan: &Arc<GenericPlan>, values: &[ScalarValue]) -> Option<BuiltQuery> {
        let values = &typed(&self.types, values);
        let mut query = match &self.generic {
            _ if values.iter().any(Value::is_null) => return None,
            Some(generic) => generic.fill(values)?,
            None => Box::pin(QueryBuilder::of(fill(&self.plan, values)?)).await?,
        };
        query.statement.repeated = self.is_guarded;
        Some(BuiltQuery { plan: plan.clone(), relay: self.clone(), query })
    }
}

impl QueryBuilder {
    async fn of(plan: LogicalPlan) -> Option<Self> {
        let pushed = pushdown::push_down(plan, true).await.ok()?;
        let (steps, floor) = steps::of(&pushed)?;
        let (server, statement) = pushdown::request(floor)?;
        Some(Self { server, statement, steps })
    }
}

impl RemotePreparedStatement {
    /// Finds the placeholders by building the statement with the greatest values. Filling them in must also reproduce
    /// the statements for the least values and for the `sample`, and no local step may have a value in it.
    async fn of(plan: &LogicalPlan, query: QueryBuilder, sample: &[Value], used: &[usize]) -> Option<Self> {
        let extremes = |sign: i8| {
            let extreme = |(at, value): (usize, &Value)| {
                let greatest = match value.ty {
                    _ if !used.contains(&at) => return Some(value.clone()),
                    SqlType::Int2 => i16::MAX.into(),
                    SqlType::Int4 => i32::MAX.into(),
                    SqlType::Int8 => i64::MAX,
                    _ => return None,
                };
                retyped(&Value::int((greatest - at as i64) * i64::from(sign)), &value.ty)
            };
            sample.iter().enumerate().map(extreme).collect::<Option<Vec<_>>>()
        };
        let (greatest, least) = (extremes(1)?, extremes(-1)?);
        let high = QueryBuilder::of(fill(plan, &greatest)?).await?;
        let source = |(at, parameter): (usize, &Value)| {
            Some((at, *used.iter().find(|own| retyped(&greatest[**own], &parameter.ty).as_ref() == Some(parameter))?))
        };
        let generic = Self {
            placeholders: high.statement.parameters.iter().enumerate().filter_map(source).collect(),
            query: high,
        };
        let explains = |query: &QueryBuilder, values| {
            generic.fill(values).is_some_and(|filled| filled.statement == query.statement)
                && !query.steps.iter().any(|step| matches!(step, Step::Filter(_)))
        };
        let low = QueryBuilder::of(fill(plan, &least)?).await?;
        (explains(&generic.query, &greatest) && explains(&low, &least) && explains(&query, sample)).then_some(generic)
    }

    fn fill(&self, values: &[Value]) -> Option<QueryBuilder> {
        let mut query = self.query.clone();
        for (parameter, value) in &self.placeholders {
            let parameter = &mut query.statement.parameters[*parameter];
            *parameter = retyped(values.get(*value)?, &parameter.ty)?;
        }
        Some(query)
    }
}

/// Converts an integer to `ty`, if that is an integer type with room for it.
fn retyped(value: &Value, ty: &SqlType) -> Option<Value> {
    let scalar = if value.ty == *ty { value.scalar.clone() } else { value.scalar.cast_to(&ty.arrow()).ok()? };
    ty.is_integer().then(|| Value { ty: ty.clone(), scalar })
}

impl BuiltQuery {
    /// The rows of a lookup. `None` if the run was given up.
    pub async fn look_up(self) -> Result<Option<RecordBatch>> {
        let QueryBuilder { server, statement, mut steps } = self.query;
        match self.relay.history.look_up(&server, &statement).await {
            Ok(Some(rows)) if steps.is_empty() => Ok(Some(rows)),
            Ok(Some(rows)) => steps::apply(&mut steps, rows, self.relay.plan.schema().inner()).map(Some),
            Ok(None) => {
                self.relay.always_streams.store(true, Relaxed);
                Ok(None)
            }
            Err(error) if is_outdated(&error) => {
                self.plan.retire();
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The rows of any relay. `None` if the run was given up.
    pub async fn send(self) -> Result<Option<Batches>> {
        if self.relay.is_lookup() {
            return Ok(self.look_up().await?.map(|rows| stream::iter([Ok(rows)]).boxed()));
        }
        let QueryBuilder { server, statement, steps } = self.query;
        let mut batches = self.relay.history.send(&server, statement).0;
        let first = match batches.try_next().await {
            Err(error) if self.relay.is_guarded && is_outdated(&error) => {
                self.plan.retire();
                return Ok(None);
            }
            first => first.inspect(|first| self.relay.note_rows(first.as_ref())).transpose(),
        };
        let batches = stream::iter(first).chain(batches);
        if steps.is_empty() {
            return Ok(Some(batches.boxed()));
        }
        let start = (batches, steps, self.relay.plan.schema().inner().clone());
        let stepped = stream::try_unfold(start, async |(mut batches, mut steps, schema)| {
            let Some(rows) = (if steps.iter().any(Step::is_done) { None } else { batches.try_next().await? }) else {
                return Ok(None);
            };
            Ok(Some((steps::apply(&mut steps, rows, &schema)?, (batches, steps, schema))))
        });
        Ok(Some(stepped.boxed()))
    }
}

/// Whether a source's error is of the SQLSTATE classes of a name or a type that no longer fits, or of a lost prepared statement.
fn is_outdated(error: &Error) -> bool {
    ["42", "0A", "26", "3F"].contains(&&error.state().code()[..2])
}

fn fill(plan: &LogicalPlan, values: &[Value]) -> Option<LogicalPlan> {
    let filled = plan.clone().transform_up(|node| match node {
        LogicalPlan::Filter(_) => node.map_expressions(|expr| Ok(Transformed::yes(compared::fill(expr, values)?))),
        _ => Ok(Transformed::no(node)),
    });
    Some(filled.ok()?.data)
}

/// Whether a plan reads anything but tables with a primary key.
fn may_read_view(plan: &LogicalPlan) -> bool {
    let reads_one = plan.exists(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        let rows = RemoteRelation::of(scan.source.as_ref()).map(|relation| &relation.rows);
        Ok(!matches!(rows, Some(RemoteRows::Table(table)) if !table.primary_key.is_empty()))
    });
    reads_one.unwrap_or(true)
}

/// Whether the source would reveal any relevant change to its tables: each column that the plan reads is returned as it
/// is, or is a key that would compare alike as any other type of number.
fn shows_every_change(plan: &LogicalPlan, statement: &RemoteStatement) -> bool {
    let hides_one = plan.exists(|node| {
        let LogicalPlan::TableScan(scan) = node else {
            return Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Union(_)));
        };
        let Some(relation) = RemoteRelation::of(scan.source.as_ref()) else { return Ok(true) };
        let read = relation
            .columns()
            .iter()
            .enumerate()
            .filter(|(at, _)| scan.projection.as_ref().is_none_or(|all| all.contains(at)));
        Ok(!read.map(|(_, column)| column).all(|column| {
            let is_returned =
                statement.columns.iter().any(|returned| (&returned.name, &returned.ty) == (&column.name, &column.ty));
            column.base == column.ty.postgres().name()
                && (is_returned || column.ty.is_integer() || column.ty == SqlType::Uuid)
        }))
    });
    !hides_one.unwrap_or(true)
}
