//! The short path: running a query from its generic plan in the plan cache, where this connection may use that.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::dispatch::Planned;
use super::{Bound, Position, Session};
use crate::command::{Columns, Outcome, Tag};
use crate::error::Result;
use crate::query::{Caller, Entry, GenericPlan, Quick, Sought};
use crate::sql::{self, Parameterized, Query, Statement};
use crate::txn::State;
use crate::types::Dialect;
use crate::types::{SqlType, Value};

/// The few rows that an index led to, and the values that it was asked for.
pub struct Found {
    pub rows: Sought,
    pub values: Vec<Value>,
    pub columns: Columns,
}

impl Session {
    /// `state` is the transaction's view.
    pub(super) fn cache_entry<'a>(
        &self,
        state: &State,
        text: &str,
        types: impl Iterator<Item = &'a SqlType> + Clone,
    ) -> Option<Arc<Entry>> {
        let settings = self.settings();
        // What only this connection has must not get into a plan that others use.
        let is_ordinary = self.scripts.routine.is_none()
            && self.routine.is_none()
            && settings.role.is_none()
            && settings.max_staleness.is_none()
            && self.txn.remote.is_none()
            && !self.txn.has_own_definitions();
        // The short path neither notes the tables that it reads nor waits for one.
        let reads_freely = !self.txn.is_serializable() && !self.instance.database.locks.readers_may_wait();
        if !(settings.short_path
            && !settings.fmtonly
            && settings.mode != sql::Mode::Tsql
            && is_ordinary
            && reads_freely)
        {
            return None;
        }
        self.instance.engine.plans.entry(&state.definitions, settings.plan_key(self.login_id), text, types)
    }

    /// Binds a simple query without parsing it, if one that differs only in its constants has a generic plan.
    pub async fn bind_text(&mut self, text: &str) -> Result<Option<Bound>> {
        let Some(Parameterized { text, values }) = self.parameterizer.parameterize(text) else { return Ok(None) };
        self.enter_query()?;
        Ok(self.bind_short(&text, values, || sql::parse_query(&text, Dialect::Postgres).ok()).await)
    }

    /// As [`Self::find`], for a simple query.
    pub fn find_by_text(&mut self, text: &str) -> Option<Found> {
        let Parameterized { text, values } = self.parameterizer.parameterize(text)?;
        self.find(&text, values)
    }

    /// A query's rows, if it has a generic plan already and finding them takes only microseconds.
    pub fn find(&mut self, text: &str, values: Vec<Value>) -> Option<Found> {
        if !self.enter_brief_query() {
            return None;
        }
        let state = self.txn.view();
        let plan = self.cache_entry(&state, text, values.iter().map(|value| &value.ty))?.generic_plan()?;
        let values = plan.typed(values, self.settings().zone, self.settings().date_order)?;
        Some(Found { rows: plan.seek_few(&state, &values)?, values, columns: plan.columns.clone() })
    }

    /// To be called once the rows of a [`Found`] have been sent.
    pub fn count_short_run(&self) {
        self.lane.note_quick_statement();
        self.instance.engine.plans.runs.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) async fn bind_short(
        &self,
        text: &str,
        values: Vec<Value>,
        query: impl FnOnce() -> Option<Query>,
    ) -> Option<Bound> {
        let state = self.txn.view();
        let entry = self.cache_entry(&state, text, values.iter().map(|value| &value.ty))?;
        let plan = match entry.generic_plan() {
            Some(plan) => plan,
            // While one session makes the generic plan, the others take the long path. Making one may take a connection,
            // which a transaction that holds some could wait for in vain.
            None if !self.txn.snapshots.as_ref().is_some_and(|snapshots| snapshots.any_taken())
                && entry.count_miss() =>
            {
                self.lane.offload().await;
                let make = async {
                    let caller = Caller { snapshots: None, ..self.context().caller(&self.txn).ok()? };
                    self.instance.engine.generic_plan(&query()?, &caller, &values).await
                };
                let plan = Arc::new(Box::pin(make).await?);
                entry.keep(plan.clone());
                plan
            }
            None => return None,
        };
        if plan.is_remote() && self.txn.snapshots.is_some() {
            return None;
        }
        if !plan.is_light {
            self.lane.offload().await;
        } else if plan.is_remote() {
            self.lane.leave().await;
        }
        let values = plan.typed(values, self.settings().zone, self.settings().date_order)?;
        Some(Bound {
            statement: Statement::Query(plan.query.clone()),
            plan: Planned::Short(plan.fill(&state, &values).await?, plan.clone()),
            values,
            columns: Some(plan.columns.clone()),
            binary: false,
            position: Position::default(),
        })
    }

    pub(super) async fn run_short(
        &mut self,
        (quick, plan): (Quick, &GenericPlan),
        query: &Query,
        values: &[Value],
        columns: Columns,
    ) -> Result<Outcome> {
        if !plan.is_light {
            self.lane.offload().await
        } else if quick.is_slight() {
            self.lane.note_quick_statement()
        } else {
            self.lane.leave().await
        }
        match quick.run(values).await? {
            Some(batches) => {
                plan.warnings.iter().for_each(|warning| self.context().warn(warning.clone()));
                self.instance.engine.plans.runs.fetch_add(1, Ordering::Relaxed);
                Ok(Outcome::Rows(batches, columns, Tag::Select))
            }
            None => {
                self.lane.offload().await;
                Box::pin(self.run_query(query, values, None)).await
            }
        }
    }
}
