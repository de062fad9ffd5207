//! The short path of a write or of a script's step: its generic plan from the plan cache.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use super::settings::Values;
use super::{Columns, Context, read};
use crate::error::Result;
use crate::query::{Budget, Distribute, Entry, Filled, GenericPlan, Given, Identity, Lookup, Plan, PlanKey, Subject};
use crate::sql::{Dml, Statement};
use crate::txn::Transaction;
use crate::types::Value;
use crate::work;

/// Whether asking for a plan counts as another run of its statement. Only one that runs again is worth a generic plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Run {
    New,
    Same,
}

impl Values {
    /// The key of a client's own statement, or `None` if these settings keep it off the short path.
    pub fn plan_key<'a>(
        &'a self,
        identity: Identity<'a>,
        login: (u32, &'a str),
        txn: &Transaction,
    ) -> Option<PlanKey<'a>> {
        let Self { zone, date_order, pushdown, use_cache, first_weekday, mode, .. } = *self;
        let is_short = self.short_path && self.distribute != Distribute::Always;
        (is_short && !self.fmtonly && self.max_staleness.is_none()).then(|| PlanKey {
            identity,
            login_id: login.0,
            user: self.role.as_deref().unwrap_or(login.1).into(),
            role: self.role.as_deref().map(Cow::from),
            routine: None,
            routine_path: None,
            temporary_names: txn.temporary_names(),
            zone,
            date_order,
            mode,
            first_weekday,
            database: self.database.as_deref().map(Cow::from),
            pushdown,
            use_cache,
            search_path: Cow::Borrowed(&self.search_path),
        })
    }
}

impl Context {
    pub fn cache_entry(&self, txn: &Transaction, identity: Identity) -> Option<Arc<Entry>> {
        let key = PlanKey {
            user: Cow::Borrowed(&self.user),
            routine: self.routine.as_ref().map(|routine| routine.id),
            routine_path: self.script.as_ref().and_then(|script| script.search_path.as_deref()).map(Cow::from),
            ..self.settings.plan_key(identity, (self.login_id, &self.login), txn)?
        };
        self.instance.engine.plans.entry(&txn.view().definitions, key)
    }

    pub fn given<'a>(&'a self, parameters: &'a [Value]) -> Given<'a> {
        Given {
            parameters,
            now: self.now,
            variables: self.script.as_ref().map(|script| &*script.variables),
            backend: Some(&*self.backend),
            process_id: self.process_id,
            zone: self.settings.zone,
            date_order: self.settings.date_order,
            targets: &[],
        }
    }

    fn given_for<'a>(&'a self, subject: Subject<'a>, parameters: &'a [Value]) -> Given<'a> {
        Given { targets: if let Subject::Values(_, types) = subject { types } else { &[] }, ..self.given(parameters) }
    }
}

/// Plans a statement that its entry has no plan for, if that is worth it. `statement` is what is kept with the plan.
pub async fn make_plan(
    txn: &Transaction,
    cx: &Context,
    entry: &Entry,
    (subject, statement): (Subject<'_>, Option<Statement>),
    values: &[Value],
) -> Option<Filled> {
    let (caller, given) = (cx.caller(txn).ok()?, cx.given_for(subject, values));
    cx.instance.engine.plan_generically(entry, subject, statement, (&caller, txn), &given).await;
    entry.look_up(txn, &given).short()
}

/// Takes a statement's locks and runs its generic plan, within an attempt. For a write, the rows are its changes.
/// `None` means that it must take the long path.
pub async fn run(
    txn: &mut Transaction,
    cx: &Context,
    subject: Subject<'_>,
    values: &[Value],
) -> Result<Option<(Arc<GenericPlan>, RecordBatch)>> {
    let Some(filled) = find(txn, cx, subject, values, Run::New).await.filter(|it| it.plan.is_direct()) else {
        return Ok(None);
    };
    let plan = filled.plan.clone();
    if let Some(writing) = &plan.writing {
        super::dml::check_writing(txn, cx, writing, subject)?;
    } else if !plan.locks.tables.is_empty() {
        return Ok(None);
    }
    if plan.reads_tables {
        txn.start_reading(cx.settings.isolation);
    }
    read::lock_tables(txn, &plan.locks).await?;
    let mut rows = filled.is_light().then(|| filled.run(Budget::Few)).flatten();
    if rows.is_none() {
        work::offload().await;
        rows = filled.run(Budget::Most);
    }
    let Some(rows) = rows else { return Ok(None) };
    cx.instance.engine.plans.note_run(&plan, |warning| cx.warn(warning));
    Ok(Some((plan, rows)))
}

/// As [`run`], for a statement that only reads, in attempts of its own.
pub async fn read(
    txn: &mut Transaction,
    cx: &Context,
    subject: Subject<'_>,
    values: &[Value],
) -> Result<Option<(Arc<GenericPlan>, RecordBatch)>> {
    loop {
        txn.lock_timeout = cx.settings.lock_timeout;
        txn.refresh()?;
        match run(txn, cx, subject, values).await {
            Err(error) if error.is_stale_snapshot() => {}
            outcome => return outcome,
        }
    }
}

/// The columns that a write returns, if it has a generic plan for these values. That is made if need be.
pub async fn returned_columns(txn: &Transaction, cx: &Context, dml: &Arc<Dml>, values: &[Value]) -> Option<Columns> {
    Some(find(txn, cx, Subject::Dml(dml), values, Run::New).await?.plan.columns.clone())
}

/// The plan that DataFusion is to run, from the generic one if the statement has that by now.
pub async fn plan(txn: &Transaction, cx: &Context, subject: Subject<'_>, values: &[Value], run: Run) -> Result<Plan> {
    let (engine, caller) = (&cx.instance.engine, cx.caller(txn)?);
    match find(txn, cx, subject, values, run).await {
        Some(filled) => engine.plan_from(&filled, subject, (&caller, txn), values).await,
        None => engine.plan(subject, &caller, values).await,
    }
}

fn entry_of(txn: &Transaction, cx: &Context, subject: Subject) -> Option<Arc<Entry>> {
    let identity = match subject {
        Subject::Query(query) => Identity::of_tree(&query.tree),
        Subject::Values(expressions, _) if !expressions.trees.is_empty() => Identity::of_tree(&expressions.trees),
        Subject::Dml(dml) => Identity::of_tree(dml),
        _ => return None,
    };
    cx.cache_entry(txn, identity)
}

async fn find(txn: &Transaction, cx: &Context, subject: Subject<'_>, values: &[Value], run: Run) -> Option<Filled> {
    let entry = entry_of(txn, cx, subject)?;
    match entry.look_up(txn, &cx.given_for(subject, values)) {
        Lookup::Unplanned if (run == Run::New || entry.has_been_planned()) && entry.wants_plan() => {
            work::offload().await;
            Box::pin(make_plan(txn, cx, &entry, (subject, None), values)).await
        }
        known => known.short(),
    }
}
