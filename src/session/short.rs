//! The plan cache: what is kept of queries that come again, and when that may be used.
//!
//! Everything in it is dropped each second, and at once when a definition, a grant or a server changes.
//! So nothing has to know what depends on what, and a plan costs its making once a second.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Bound, Columns, Outcome, Prepared, SELECT, Session, Values};
use crate::catalog::Definitions;
use crate::error::Result;
use crate::query::{Engine, GenericPlan, Quick, Sought};
use crate::sql::{self, Parameterized, Query, Statement};
use crate::types::{SqlType, Value, now};

/// Texts in one second, and variants of each.
const MAX_TEXTS: usize = 4_096;
const MAX_VARIANTS: usize = 64;
const LONGEST_TEXT: usize = 8_192;

#[derive(Default)]
pub struct PlanCache {
    second: Mutex<Second>,
    /// How many statements have run on the short path.
    pub runs: AtomicU64,
}

#[derive(Default)]
struct Second {
    /// The time, and the version of the servers.
    stamp: (i64, u64),
    definitions: Weak<Definitions>,
    by_text: HashMap<String, Vec<Arc<Entry>>, foldhash::fast::RandomState>,
}

/// One text, for one user, their settings and the types of their values.
pub struct Entry {
    user: u32,
    settings: Arc<Values>,
    types: Vec<SqlType>,
    /// What the protocol's Parse learnt, if no source had a part in it.
    pub prepared: Mutex<Option<Arc<Prepared>>>,
    generic_plan: Mutex<Planned>,
}

#[derive(Clone)]
enum Planned {
    Unseen,
    SeenOnce,
    Long,
    Short(Arc<GenericPlan>),
}

/// A statement that is bound to run on the short path.
pub struct Short {
    quick: Quick,
    values: Vec<Value>,
}

/// The few rows that an index led to, and the values that it was asked for.
pub struct Found {
    pub rows: Sought,
    pub values: Vec<Value>,
    pub columns: Columns,
}

impl PlanCache {
    fn entry<'a>(
        &self,
        engine: &Engine,
        session: &Session,
        text: &str,
        types: impl Iterator<Item = &'a SqlType> + Clone,
    ) -> Option<Arc<Entry>> {
        let mut second = self.second.lock();
        let (definitions, stamp) = (engine.catalog.definitions(), (this_second(), engine.servers.version()));
        if second.stamp != stamp || !std::ptr::eq(second.definitions.as_ptr(), Arc::as_ptr(&definitions)) {
            *second = Second { stamp, definitions: Arc::downgrade(&definitions), ..Second::default() };
        }
        let settings = session.settings();
        let fits = |entry: &&Arc<Entry>| {
            entry.user == session.user_id && entry.settings.plan_alike(settings) && entry.types.iter().eq(types.clone())
        };
        if let Some(entry) = second.by_text.get(text).and_then(|variants| variants.iter().find(fits)) {
            return Some(entry.clone());
        }
        if second.by_text.len() >= MAX_TEXTS || text.len() > LONGEST_TEXT {
            return None;
        }
        let variants = Some(second.by_text.entry(text.into()).or_default()).filter(|all| all.len() < MAX_VARIANTS)?;
        let (prepared, generic_plan) = (Mutex::default(), Mutex::new(Planned::Unseen));
        variants.push(Arc::new(Entry {
            user: session.user_id,
            settings: settings.clone(),
            types: types.cloned().collect(),
            prepared,
            generic_plan,
        }));
        variants.last().cloned()
    }

    /// Lets go of the rows and the connections that old plans hold.
    pub fn expire(&self) {
        let mut second = self.second.lock();
        if second.stamp.0 != this_second() {
            *second = Second::default();
        }
    }
}

fn this_second() -> i64 {
    now() / 1_000_000
}

impl Session {
    pub(super) fn cache_entry<'a>(
        &self,
        text: &str,
        types: impl Iterator<Item = &'a SqlType> + Clone,
    ) -> Option<Arc<Entry>> {
        let settings = self.settings();
        // What only this connection has must not get into a plan that others use.
        let is_ordinary = self.routine.is_none()
            && self.remote_transaction().is_none()
            && self.workspace.temporary().next().is_none();
        (settings.short_path && !settings.fmtonly && is_ordinary)
            .then(|| self.instance.plans.entry(&self.instance.engine, self, text, types))?
    }

    /// Binds a simple query without parsing it, if one with its outline has a template.
    pub async fn bind_text(&mut self, text: &str) -> Result<Option<Bound>> {
        let Some(Parameterized { text, values }) = self.parameterizer.parameterize(text) else { return Ok(None) };
        self.enter_query()?;
        Ok(self.bind_short(&text, values, || sql::parse_query(&text).ok()).await)
    }

    /// As [`Self::find`], for a simple query.
    pub fn find_by_text(&mut self, text: &str) -> Option<Found> {
        let Parameterized { text, values } = self.parameterizer.parameterize(text)?;
        self.find(&text, values)
    }

    /// A query's rows, if it has a template already and finding them takes only microseconds.
    pub fn find(&mut self, text: &str, values: Vec<Value>) -> Option<Found> {
        if !self.enter_brief_query() {
            return None;
        }
        let entry = self.cache_entry(text, values.iter().map(|value| &value.ty))?;
        let Planned::Short(generic_plan) = entry.generic_plan.lock().clone() else { return None };
        let values = generic_plan.typed(values, self.settings().zone, self.settings().date_order)?;
        let rows = generic_plan.seek_few(&self.instance.engine, &self.snapshots(), &values)?;
        Some(Found { rows, values, columns: generic_plan.columns.clone() })
    }

    /// To be called once the rows of a [`Found`] have been sent.
    pub fn count_short_run(&self) {
        self.lane.note_quick_statement();
        self.instance.plans.runs.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) async fn bind_short(
        &self,
        text: &str,
        values: Vec<Value>,
        query: impl FnOnce() -> Option<Query>,
    ) -> Option<Bound> {
        let entry = self.cache_entry(text, values.iter().map(|value| &value.ty))?;
        let planned = {
            let mut planned = entry.generic_plan.lock();
            // While one session makes the template, the others take the long path.
            let next = match &*planned {
                Planned::Unseen => Planned::SeenOnce,
                Planned::SeenOnce => Planned::Long,
                settled => settled.clone(),
            };
            std::mem::replace(&mut *planned, next)
        };
        let engine = &self.instance.engine;
        let generic_plan = match planned {
            Planned::Unseen | Planned::Long => return None,
            Planned::Short(generic_plan) => generic_plan,
            Planned::SeenOnce => {
                self.lane.leave().await;
                let generic_plan =
                    Arc::new(Box::pin(engine.generic_plan(&query()?, &self.caller().ok()?, &values)).await?);
                *entry.generic_plan.lock() = Planned::Short(generic_plan.clone());
                generic_plan
            }
        };
        if generic_plan.is_remote() {
            self.lane.leave().await;
        }
        let values = generic_plan.typed(values, self.settings().zone, self.settings().date_order)?;
        let short = Some(Short { quick: generic_plan.fill(engine, &self.snapshots(), &values).await?, values });
        let (statement, columns) = (Statement::Query(generic_plan.query.clone()), Some(generic_plan.columns.clone()));
        Some(Bound { statement, plan: None, short, values: Vec::new(), columns, binary: false })
    }

    pub(super) async fn run_short(
        &self,
        Short { quick, values }: Short,
        query: &Query,
        columns: Columns,
    ) -> Result<Outcome> {
        if quick.is_slight() {
            self.lane.note_quick_statement()
        } else {
            self.lane.leave().await
        }
        if let Some(batches) = quick.run(&values).await? {
            self.instance.plans.runs.fetch_add(1, Ordering::Relaxed);
            return Ok(Outcome::Rows(batches, columns, SELECT));
        }
        let long = async {
            let plan = self.instance.engine.plan(query, &self.caller()?, &values).await?;
            Ok(Outcome::Rows(self.rows_of(&plan).await?, plan.columns.into(), SELECT))
        };
        Box::pin(long).await
    }
}
