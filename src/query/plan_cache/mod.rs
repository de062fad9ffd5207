//! The plan cache: a statement that comes again is planned once, and then runs for any values without a planner.
//!
//! Planning costs a hundred times what a key lookup does. So a query, a write or a step of a procedure is bound with
//! [`placeholders`] for its values, and optimized into a [`GenericPlan`]. If that reads only stored tables, it becomes
//! a program of the [direct executor](super::direct). If one source can do nearly all of it, [`relay`] sends it there.
//! Anything else starts from a [`template`], as does a run that one of those gives up.

mod compared;
mod entries;
mod placeholders;
mod premises;
mod relay;
mod steps;
mod template;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::scalar::ScalarValue;
pub use entries::{BYTES_PER_CHARACTER, Entry, Identity, Lookup, PlanCache, PlanKey, Prepared};
pub use placeholders::{Given, Placeholders, Source};
pub use relay::BuiltQuery;

use super::bind::Parameters;
use super::direct::{Budget, Inputs, Program, Table};
use super::metadata::Metadata;
use super::moment::Moment;
use super::optimize::optimize;
use super::subquery::Subplan;
use super::{Caller, Engine, Locks, Plan, Subject, Writing, nodes};
use crate::catalog::RelationId;
use crate::error::{Error, Result};
use crate::functions::Builtin;
use crate::sql::Statement;
use crate::storage::{Layout, Rows};
use crate::txn::{State, Transaction};
use crate::types::{Column, SqlType, Value, reads_clock};
use entries::Variant;
use premises::Premises;
use template::Template;

const SECOND: i64 = 1_000_000;

/// After so many runs in a row that were given up, only one in as many is tried.
const MAX_FAILURES: u32 = 8;

/// A join order holds until a table has grown or shrunk by this factor. Sizes up to [`SMALL_TABLE`] count as one.
const DRIFT: usize = 4;
const SMALL_TABLE: usize = 64;

/// A plan is kept as it was bound, and as it runs.
const FORMS: usize = 2;

/// It holds its user's rights and logins and the definitions as they were, but no rows.
pub struct GenericPlan {
    /// What the long path runs in its place, if the plan was made for a text.
    pub statement: Option<Statement>,
    pub columns: Arc<[Column]>,
    /// Such as that a cached table is stale.
    pub warnings: Vec<Error>,
    pub locks: Locks,
    pub writing: Option<Arc<Writing>>,
    pub reads_tables: bool,
    /// Whether it calls no function that may take long over one row.
    pub is_light: bool,
    /// How its transaction saw the sources, if it names a table of one, be it read from a cached table.
    sources: Option<SourceView>,
    /// If a source was asked about one.
    premises: Option<Premises>,
    /// Whether something that it rests on has changed.
    is_retired: AtomicBool,
    way: Option<Way>,
    template: Option<Template>,
}

/// What a transaction has begun at its sources, which decides whether a cached table may stand in and a relay serve.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct SourceView {
    /// The id of the server that it has written to.
    written: Option<u64>,
    has_snapshots: bool,
}

impl SourceView {
    fn of(txn: &Transaction) -> Self {
        Self { written: txn.remote.as_ref().map(|remote| remote.server().id()), has_snapshots: txn.snapshots.is_some() }
    }
}

enum Way {
    Direct(Direct),
    Relay(Arc<relay::Relay>),
}

struct Direct {
    program: Program,
    tables: Vec<PlannedTable>,
    failures: AtomicU32,
}

struct PlannedTable {
    id: RelationId,
    layout: Arc<Layout>,
    /// Its size, if the plan depends on that.
    rows: Option<usize>,
}

/// A generic plan with its values, and the rows of its stored tables. Nothing has run yet.
pub struct Filled {
    pub plan: Arc<GenericPlan>,
    values: Vec<ScalarValue>,
    tables: Vec<Table>,
}

impl Engine {
    /// Plans a statement for values like the `given` ones, and keeps the outcome in its entry, be it that there is no plan.
    pub async fn plan_generically(
        self: &Arc<Self>,
        entry: &Entry,
        subject: Subject<'_>,
        statement: Option<Statement>,
        (caller, txn): (&Caller, &Transaction),
        given: &Given<'_>,
    ) {
        let (placeholders, mut metadata) = (Placeholders::new(given, subject.dialect()), Metadata::default());
        let view = SourceView::of(txn);
        metadata.refuses_passthrough = view != SourceView::default();
        let bound = self.bind_generically(subject, caller, &placeholders, &mut metadata).await;
        let mut variant = Variant::new(placeholders.slots(), given.targets);
        let premises = metadata.has_asked().then(|| Premises::new(&metadata, &caller.state));
        let names_sources = premises.is_some() || bound.as_ref().is_none_or(|bound| !bound.stand_ins.is_empty());
        variant.sources = names_sources.then_some(view);
        // A table that is missing or stale may not be so for long.
        if bound.as_ref().is_none_or(|bound| !bound.warnings.is_empty()) {
            variant.expire_soon();
        }
        if let Some(bound) = bound.filter(|_| placeholders.can_be_kept() && !metadata.stand_ins.moves) {
            let is_written = |id| bound.writing.as_ref().is_some_and(|writing| writing.table.id == id);
            let is_read =
                |id| metadata.reads_catalogs || bound.reads.relations.contains(&id) || bound.locks.read.contains(&id);
            variant.note_temporary(txn, |id| is_read(id) || is_written(id));
            variant.bytes += size_of_plan(&bound.logical) * FORMS;
            let template = Template::new(&bound);
            let way = match &template {
                Some(Template { needs_moment: false, .. }) if !metadata.has_asked() => {
                    direct_way(&bound, &variant, given)
                }
                Some(Template { needs_moment: false, .. }) if view == SourceView::default() => {
                    self.relay_way(subject, (caller, &mut metadata), &bound, &variant, given).await
                }
                _ => None,
            };
            let has_rules = |it: &Arc<Writing>| !(it.rules.checks.is_empty() && it.rules.computed.is_empty());
            let plan = GenericPlan {
                statement,
                template,
                is_light: is_light(&bound.logical) && !bound.writing.as_ref().is_some_and(has_rules),
                reads_tables: !bound.reads.relations.is_empty(),
                columns: bound.columns.into(),
                warnings: bound.warnings,
                locks: bound.locks,
                writing: bound.writing,
                sources: variant.sources,
                premises,
                is_retired: false.into(),
                way,
            };
            variant.plan = (plan.way.is_some() || plan.template.is_some()).then(|| Arc::new(plan));
        }
        self.plans.keep(entry, variant);
    }

    /// As [`Self::plan`], but from the template of a generic plan where that holds.
    pub async fn plan_from(
        self: &Arc<Self>,
        Filled { plan, values: filling, .. }: &Filled,
        subject: Subject<'_>,
        (caller, txn): (&Caller, &Transaction),
        values: &[Value],
    ) -> Result<Plan> {
        let Some(template) = plan.template.as_ref().filter(|it| !it.is_useless() && plan.holds_in(txn)) else {
            return self.plan(subject, caller, values).await;
        };
        if !template.is_tried() {
            let custom = self.plan(subject, caller, values).await?;
            template.try_against(&custom, filling, &Moment::of(self, caller));
        }
        let tables = |rows: &Rows| {
            let table = plan.table((txn, &caller.state), rows.current_of?, &rows.table.layout).cloned();
            table.is_none().then(|| plan.retire());
            table
        };
        if plan.is_confirmed(&caller.state, Some(caller), false).await
            && let Some(filled) = template.filled(filling, &tables, &Moment::of(self, caller))
        {
            self.plans.template_runs.fetch_add(1, Relaxed);
            return Ok(Plan { distribute: caller.distribute, process_id: caller.process_id, ..filled });
        }
        self.plan(subject, caller, values).await
    }

    async fn bind_generically(
        &self,
        subject: Subject<'_>,
        caller: &Caller,
        placeholders: &Placeholders,
        metadata: &mut Metadata,
    ) -> Option<Plan> {
        loop {
            let outcome = self.bind(subject, caller, Parameters::Placeholders(placeholders), metadata).await;
            if !placeholders.learn(outcome.as_ref().ok().map(|bound| &bound.parameters[..])) {
                return outcome.ok().map(|bound| bound.plan);
            }
        }
    }

    async fn relay_way(
        &self,
        subject: Subject<'_>,
        (caller, metadata): (&Caller, &mut Metadata),
        bound: &Plan,
        variant: &Variant,
        given: &Given<'_>,
    ) -> Option<Way> {
        (matches!(subject, Subject::Query(_)) && bound.locks.tables.is_empty()).then_some(())?;
        let values = placeholders::values(&variant.slots, given)?;
        let (Ok(plan), false) = reads_clock(|| optimize(bound.logical.clone())) else { return None };
        relay::may_serve(&plan, &variant.slots).then_some(())?;
        let types: Vec<SqlType> = variant.slots.iter().map(|slot| slot.ty.clone()).collect();
        let sample = relay::typed(&types, &values);
        let parameters = Parameters::Values(&sample[..given.parameters.len()]);
        let long = self.bind(subject, caller, parameters, metadata).await.ok()?.plan;
        Some(Way::Relay(Arc::new(relay::Relay::new(self, plan, &long, &sample, metadata).await?)))
    }
}

fn direct_way(bound: &Plan, variant: &Variant, given: &Given) -> Option<Way> {
    let values = placeholders::values(&variant.slots, given)?;
    let compile = || Program::compile(&optimize(bound.logical.clone()).ok()?, &values);
    let (Some((program, sources)), false) = reads_clock(compile) else { return None };
    let tables = || sources.iter().map(|source| source.table.clone()).collect();
    // An estimate may be wrong, and other values may find fewer rows, so it is still tried now and then.
    let failures = if program.is_likely_to_fail(tables) { MAX_FAILURES + 1 } else { 0 };
    let planned = |source: Rows| {
        let rows = program.has_join().then(|| source.table.rows());
        Some(PlannedTable { id: source.current_of?, layout: source.table.layout.clone(), rows })
    };
    let tables = sources.into_iter().map(planned).collect::<Option<_>>()?;
    Some(Way::Direct(Direct { program, tables, failures: failures.into() }))
}

impl GenericPlan {
    pub fn is_remote(&self) -> bool {
        matches!(self.way, Some(Way::Relay(_)))
    }

    /// Whether it fetches a few rows from a source, and has nothing else to do.
    pub fn is_remote_lookup(&self) -> bool {
        self.is_light && self.warnings.is_empty() && matches!(&self.way, Some(Way::Relay(relay)) if relay.is_lookup())
    }

    pub fn is_direct(&self) -> bool {
        self.direct().is_some()
    }

    fn direct(&self) -> Option<&Direct> {
        if let Some(Way::Direct(direct)) = &self.way { Some(direct) } else { None }
    }

    fn holds_in(&self, txn: &Transaction) -> bool {
        self.sources.is_none_or(|own| own == SourceView::of(txn))
    }

    /// Has the statement planned anew when it next comes.
    fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    async fn is_confirmed(&self, state: &State, caller: Option<&Caller>, is_guarded: bool) -> bool {
        if let Some(premises) = &self.premises
            && !premises.hold(state, caller, is_guarded).await
        {
            self.retire();
        }
        !self.is_retired.load(Relaxed)
    }

    /// The rows of a table as a transaction sees them, or `None` if the plan was not made for such.
    fn table<'a>(
        &self,
        (txn, state): (&'a Transaction, &'a State),
        id: RelationId,
        layout: &Arc<Layout>,
    ) -> Option<&'a Table> {
        let shared = || if self.warnings.is_empty() { state.fresh_rows(id) } else { state.rows(id) };
        let table = txn.temporary_rows(id).or_else(shared)?;
        (Arc::ptr_eq(&table.layout, layout) || table.layout == *layout).then_some(table)
    }

    /// Likewise, all the tables of its program.
    fn tables(&self, txn: &Transaction) -> Option<Vec<Table>> {
        let planned = self.direct().map_or(&[][..], |direct| &direct.tables);
        let (state, mut tables) = (txn.view(), Vec::with_capacity(planned.len()));
        for PlannedTable { id, layout, rows } in planned {
            let table = self.table((txn, &state), *id, layout)?;
            let is_alike = |was: usize| {
                let [was, is] = [was, table.rows()].map(|rows| rows.max(SMALL_TABLE));
                was.max(is) <= was.min(is) * DRIFT
            };
            tables.push(rows.is_none_or(is_alike).then(|| table.clone())?);
        }
        Some(tables)
    }
}

impl Filled {
    /// The rows of a plan that is not remote. `None` if the run was given up.
    pub fn run(&self, budget: Budget) -> Option<RecordBatch> {
        let Direct { program, failures, .. } = self.plan.direct()?;
        let failed = failures.load(Relaxed);
        let is_tried = failed < MAX_FAILURES || failed % MAX_FAILURES == 0;
        let rows = is_tried.then(|| program.run(self.inputs(), budget)).flatten();
        match &rows {
            Some(_) if failed > 0 => failures.store(0, Relaxed),
            None if budget == Budget::Most => _ = failures.fetch_add(1, Relaxed),
            _ => {}
        }
        rows
    }

    /// Whether no row takes long, neither to compute nor to fetch from a disk.
    pub fn is_light(&self) -> bool {
        self.plan.is_light && !self.tables.iter().any(|table| table.is_mapped())
    }

    /// The program, if it may be tried where only microseconds can be spared.
    pub fn quick_program(&self) -> Option<&Program> {
        let direct = self.plan.direct()?;
        let GenericPlan { warnings, locks, .. } = &*self.plan;
        (self.is_light() && warnings.is_empty() && locks.tables.is_empty()).then_some(&direct.program)
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs { tables: &self.tables, values: &self.values }
    }

    /// The statement for the source, if the plan is remote and holds for these values.
    pub async fn remote_query(&self, state: &State) -> Option<BuiltQuery> {
        let Some(Way::Relay(relay)) = &self.plan.way else { return None };
        let query = relay.build(&self.plan, &self.values).await?;
        self.plan.is_confirmed(state, None, relay.is_guarded).await.then_some(query)
    }
}

/// Whether no function works on values of any length, other than by converting them.
fn is_light(plan: &LogicalPlan) -> bool {
    let is_long = |ty: &SqlType| ty.size() < 0 && !ty.is_number();
    let may_take_long = |call: &Builtin| match call.name {
        "assign" if call.returns.is_text() && !matches!(call.returns, SqlType::Char(_)) => false,
        _ => call.args.iter().chain([&call.returns]).any(is_long),
    };
    !nodes::plan_contains(plan, |expr| match Subplan::of(expr) {
        Some((subplan, _)) => !is_light(&subplan.plan),
        None => Builtin::of(expr).is_some_and(|(call, _)| may_take_long(call)),
    })
}

/// About the memory that a plan takes when it is kept.
fn size_of_plan(plan: &LogicalPlan) -> usize {
    const BYTES_PER_PART: usize = 256;
    let bytes = std::cell::Cell::new(0);
    nodes::plan_contains(plan, |expr| {
        let own = match (expr, Subplan::of(expr)) {
            (Expr::Literal(value, _), _) => value.size(),
            (_, subplan) => subplan.map_or(0, |(subplan, _)| size_of_plan(&subplan.plan)),
        };
        bytes.set(bytes.get() + own + BYTES_PER_PART);
        false
    });
    bytes.get()
}
