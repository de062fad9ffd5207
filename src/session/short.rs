//! The short path of a client's query: finding its generic plan by its text, and running that without leaving the thread.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, stream};

use super::dispatch::Planned;
use super::{Bound, Position, Session};
use crate::command::{Columns, Outcome, Tag, short};
use crate::error::Result;
use crate::query::{Budget, BuiltQuery, Entry, Filled, GenericPlan, Given, Identity, Lookup, Plan, Prepared};
use crate::sql::{self, Parameterized, Query, Statement, Write};
use crate::types::{Dialect, Value};

impl Session {
    pub(super) fn cache_entry(&self, text: &str) -> Option<Arc<Entry>> {
        if self.scripts.routine.is_some() || self.routine.is_some() {
            return None;
        }
        let key =
            self.settings().plan_key(Identity::Text(Cow::Borrowed(text)), (self.login_id, &self.login), &self.txn)?;
        self.instance.engine.plans.entry(&self.txn.view().definitions, key)
    }

    /// Parses a message, or finds its statements in the cache.
    pub fn parse(&self, text: &str) -> Result<Vec<Statement>> {
        let mode = self.settings().mode;
        match self.cache_entry(text) {
            Some(entry) => self.instance.engine.plans.statements(&entry, text, mode),
            None => sql::parse(text, mode),
        }
    }

    fn query_entry(&self, text: &str) -> Option<Arc<Entry>> {
        (self.settings().mode != sql::Mode::Tsql).then(|| self.cache_entry(text))?
    }

    /// Whether a query can run without noting the tables that it reads, and without waiting for one.
    fn reads_freely(&self) -> bool {
        !self.txn.is_serializable() && !self.instance.database.locks.readers_may_wait()
    }

    /// It finds no plan that reads a setting or a system variable.
    fn look_up(&self, entry: &Entry, parameters: &[Value]) -> Lookup {
        let (zone, date_order) = (self.settings().zone, self.settings().date_order);
        let given = Given {
            parameters,
            now: self.clock(),
            variables: None,
            backend: None,
            process_id: self.process_id,
            zone,
            date_order,
            targets: &[],
        };
        entry.look_up(&self.txn, &given)
    }

    /// Moves to a thread on which a remote plan may run.
    async fn leave_for(&self, plan: &GenericPlan) {
        if plan.is_light { self.lane.leave().await } else { self.lane.offload().await }
    }

    /// Binds a simple query without parsing it, if one that differs only in its constants has come before.
    pub async fn bind_text(&mut self, text: &str) -> Result<Option<Bound>> {
        let Some(Parameterized { text, values, is_query }) = self.parameterizer.parameterize(text) else {
            return Ok(None);
        };
        if !is_query {
            return self.bind_write(&text, values).await;
        }
        self.enter_query()?;
        Ok(self.bind_short(&text, values, || sql::parse_query(&text, Dialect::Postgres).ok()).await)
    }

    /// A write runs with its constants as parameters only if that has a generic plan, which vouches for their types.
    async fn bind_write(&mut self, text: &str, values: Vec<Value>) -> Result<Option<Bound>> {
        let Some(entry) = self.query_entry(text) else {
            return Ok(None);
        };
        let known = entry.prepared.lock().as_ref().and_then(|(_, prepared)| prepared.statement.clone());
        let statement = match known {
            Some(statement) => statement,
            None if entry.wants_plan() => {
                self.lane.offload().await;
                let parsed = sql::parse(text, self.settings().mode).ok().and_then(|all| <[_; 1]>::try_from(all).ok());
                let Some([statement]) = parsed else { return Ok(None) };
                let prepared =
                    Prepared { statement: Some(statement.clone()), text: None, parameters: Vec::new(), columns: None };
                self.instance.engine.plans.keep_prepared(&entry, None, Arc::new(prepared));
                statement
            }
            None => return Ok(None),
        };
        let Statement::Write(Write::Dml(dml)) = &statement else { return Ok(None) };
        self.enter(Some(&statement))?;
        self.lane.leave().await;
        if dml.dialect.is_tsql() || short::returned_columns(&self.txn, &self.context(), dml, &values).await.is_none() {
            return Ok(None);
        }
        Ok(Some(Bound::unplanned(statement, values)))
    }

    /// As [`Self::find`], for a simple query.
    pub fn find_by_text(&mut self, text: &str) -> Option<Filled> {
        let Parameterized { text, values, .. } = self.parameterizer.parameterize(text).filter(|it| it.is_query)?;
        self.find(&text, &values)
    }

    /// A query's generic plan with these values, if it has one already.
    pub fn find(&mut self, text: &str, values: &[Value]) -> Option<Filled> {
        if !self.enter_brief_query() || !self.reads_freely() {
            return None;
        }
        self.look_up(&*self.query_entry(text)?, values).short()
    }

    /// To be called once the rows of what [`Self::find`] returned have been sent.
    pub fn count_short_run(&self) {
        self.lane.note_quick_statement();
        self.instance.engine.plans.runs.fetch_add(1, Ordering::Relaxed);
    }

    /// Fetches the rows of a remote lookup that [`Self::find`] returned. `None` if the run was given up.
    pub async fn look_up_remotely(&self, found: &Filled) -> Result<Option<RecordBatch>> {
        self.lane.leave().await;
        let Some(query) = found.remote_query(&self.txn.view()).await else { return Ok(None) };
        let rows = query.look_up().await?;
        if rows.is_some() {
            self.lane.note_remote_lookup();
            self.instance.engine.plans.runs.fetch_add(1, Ordering::Relaxed);
        }
        Ok(rows)
    }

    pub(super) async fn bind_short(
        &self,
        text: &str,
        values: Vec<Value>,
        query: impl FnOnce() -> Option<Query>,
    ) -> Option<Bound> {
        let entry = self.query_entry(text)?;
        let known = match self.look_up(&entry, &values) {
            Lookup::Unplanned if entry.has_been_planned() => entry.look_up(&self.txn, &self.context().given(&values)),
            known => known,
        };
        let filled = match known {
            Lookup::Unplanned if entry.wants_plan() => {
                self.lane.offload().await;
                let (query, cx) = (query()?, self.context());
                let planned = ((&query).into(), Some(Statement::Query(query.clone())));
                Box::pin(short::make_plan(&self.txn, &cx, &entry, planned, &values)).await?
            }
            known => known.short()?,
        };
        let plan = filled.plan.clone();
        let takes_locks = !plan.locks.tables.is_empty();
        let runs_here = !takes_locks && self.reads_freely();
        let (statement, mut columns) = (plan.statement.clone()?, plan.columns.clone());
        let plan = if runs_here && plan.is_direct() {
            Planned::Short(filled, None)
        } else if runs_here && plan.is_remote() {
            self.leave_for(&plan).await;
            let remote = filled.remote_query(&self.txn.view()).await?;
            Planned::Short(filled, Some(remote))
        } else {
            let query = statement.query()?;
            // Each attempt to lock finds the plan by its tree.
            let long = match takes_locks {
                true => Box::pin(self.plan(query, &values)).await,
                false => Box::pin(self.plan_from(&filled, query, &values)).await,
            };
            // An error is left to the long path, which has the statement as it was typed.
            let long = long.ok()?;
            columns = long.columns.as_slice().into();
            Planned::Long(Box::new(long))
        };
        Some(Bound { statement, plan, values, columns: Some(columns), binary: false, position: Position::default() })
    }

    /// A query's plan, from a generic one if its tree has come before.
    pub(super) async fn plan(&self, query: &Query, values: &[Value]) -> Result<Plan> {
        self.lane.offload().await;
        short::plan(&self.txn, &self.context(), query.into(), values, short::Run::New).await
    }

    async fn plan_from(&self, filled: &Filled, query: &Query, values: &[Value]) -> Result<Plan> {
        self.lane.offload().await;
        let caller = self.context().caller(&self.txn)?;
        self.instance.engine.plan_from(filled, query.into(), (&caller, &self.txn), values).await
    }

    pub(super) async fn run_short(
        &mut self,
        (filled, remote): (Filled, Option<BuiltQuery>),
        query: &Query,
        values: &[Value],
        columns: Columns,
    ) -> Result<Outcome> {
        let batches = match remote {
            Some(remote) => {
                self.leave_for(&filled.plan).await;
                if filled.plan.is_remote_lookup() {
                    self.lane.note_remote_lookup();
                }
                Box::pin(remote.send()).await?
            }
            None => self.run_directly(&filled).await.map(|rows| stream::iter([Ok(rows)]).boxed()),
        };
        let Some(batches) = batches else {
            let plan = Box::pin(self.plan_from(&filled, query, values)).await?;
            return Box::pin(self.run_query(query, values, Some(plan))).await;
        };
        self.instance.engine.plans.note_run(&filled.plan, |warning| self.context().warn(warning));
        Ok(Outcome::Rows(batches, columns, Tag::Select))
    }

    /// Moves to another thread only when a run proves too long for this one.
    async fn run_directly(&self, filled: &Filled) -> Option<RecordBatch> {
        if filled.is_light() {
            if let Some(rows) = filled.run(Budget::Few) {
                self.lane.note_quick_statement();
                return Some(rows);
            }
            self.lane.leave().await;
            if let Some(rows) = filled.run(Budget::Brief) {
                return Some(rows);
            }
        }
        self.lane.offload().await;
        filled.run(Budget::Most)
    }
}
