//! One load's row in `linkwire.control_table`, from `RUNNING` to its end.
//!
//! Only the commit of the load's transaction writes `SUCCESS`. A row that is dropped without one is marked as failed,
//! so a cancel, a rollback or a lost connection leaves none running.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Caches;
use super::dependencies::Dependencies;
use super::runner::cancelled;
use super::table::{Definition, Table};
use super::verification::TIME_PER_COST;
use crate::catalog::{Counts, LoadId, LoadOutcome, LoadType};
use crate::error;
use crate::error::{Error, Result};
use crate::txn::{PendingLoad, State};
use crate::types::now;

/// After a load, a change of the table's inputs starts no other for so many times its duration, and at least so many
/// microseconds.
const REST_PER_COST: i64 = 3;
const MIN_REST: i64 = 200_000;

pub struct ControlRow {
    pub id: LoadId,
    caches: Arc<Caches>,
    table: Arc<Table>,
    definition: Definition,
    /// What the load was expected to be.
    load_type: LoadType,
    pub started: Instant,
    /// See [`super::load::Loaded::hold`].
    pub hold: Mutex<Option<super::stream::Hold>>,
    stage: Mutex<Stage>,
}

enum Stage {
    Reading,
    /// It waits for its transaction.
    Read(LoadOutcome),
    Ended,
}

impl ControlRow {
    pub fn open(
        caches: &Arc<Caches>,
        table: &Arc<Table>,
        definition: &Definition,
        source: &str,
        load_type: LoadType,
    ) -> Result<Self> {
        let id = caches.database.disk.catalog.begin_load(&definition.relation, source, load_type, now());
        Ok(Self {
            id: id.inspect_err(|error| note_failure(table, definition, Some(load_type), error))?,
            caches: caches.clone(),
            table: table.clone(),
            definition: definition.clone(),
            load_type,
            started: Instant::now(),
            hold: Mutex::default(),
            stage: Mutex::new(Stage::Reading),
        })
    }

    /// Notes that the load has read its rows, and returns what its commit will record.
    pub fn finish_reading(&self, load_type: LoadType, counts: Counts) -> LoadOutcome {
        let outcome = self.ending(load_type, counts, None);
        *self.stage.lock() = Stage::Read(outcome.clone());
        self.table.status.lock().running = None;
        outcome
    }

    pub fn fail(&self, error: &Error) {
        note_failure(&self.table, &self.definition, Some(self.load_type), error);
        self.end(error);
    }

    fn end(&self, error: &Error) {
        *self.stage.lock() = Stage::Ended;
        self.table.status.lock().running.take_if(|running| running.id == self.id);
        self.caches.record(&self.table, self.ending(self.load_type, Counts::default(), Some(error)));
        if !self.table.status.lock().has_scheduler
            && let Err(error) = self.caches.database.disk.catalog.prune_stray_loads()
        {
            tracing::warn!("could not prune the history after a first load: {error}");
        }
    }

    fn ending(&self, load_type: LoadType, counts: Counts, error: Option<&Error>) -> LoadOutcome {
        let duration_ms = self.started.elapsed().as_millis() as i64;
        LoadOutcome {
            sno: self.id.sno,
            load_type,
            succeeded: error.is_none(),
            counts,
            duration_ms,
            error: error.map(describe),
        }
    }
}

impl PendingLoad for ControlRow {
    fn outcome(&self) -> LoadOutcome {
        match &*self.stage.lock() {
            Stage::Read(outcome) => outcome.clone(),
            Stage::Reading | Stage::Ended => self.ending(self.load_type, Counts::default(), Some(&cancelled())),
        }
    }

    fn committed(&self, state: &State) {
        let Stage::Read(outcome) = std::mem::replace(&mut *self.stage.lock(), Stage::Ended) else { return };
        let mut status = self.table.status.lock();
        status.last_error = None;
        status.outcomes.loads += 1;
        if let Some((definition, rows)) = Definition::in_state(state, self.table.id) {
            status.reschedule(&definition, &rows, outcome.load_type);
        }
        // A table that also reads a source leaves that alone for longer.
        let reads_source = !Dependencies::of(&state.definitions, &self.definition.relation).servers.is_empty();
        let rest = outcome.duration_ms * 1000 * if reads_source { TIME_PER_COST } else { REST_PER_COST };
        status.rests_until = status.rests_until.map(|_| now() + rest.max(MIN_REST));
        drop(status);
        if outcome.counts != Counts::default() {
            self.caches.wake_readers(self.table.id);
        }
        self.table.changed.notify_one();
        if self.definition.options.log {
            let LoadOutcome { load_type, counts: Counts { inserted, updated, deleted }, duration_ms, .. } = outcome;
            let (table, load_type) = (&self.definition.relation.name, load_type.name());
            tracing::info!(table, load_type, inserted, updated, deleted, duration_ms, "loaded");
        }
    }

    fn commit_failed(&self, error: &Error) {
        self.fail(error);
    }
}

impl Drop for ControlRow {
    fn drop(&mut self) {
        match self.stage.get_mut() {
            Stage::Reading => {
                note_failure(&self.table, &self.definition, None, &cancelled());
                self.end(&cancelled());
            }
            // A rollback says nothing about the table's health.
            Stage::Read(_) => self.end(&error!(TRANSACTION_ROLLBACK, "the load's transaction did not commit")),
            Stage::Ended => {}
        }
    }
}

impl Caches {
    /// Writes the end of a load to its control row, with any that could not be written before.
    pub(super) fn record(&self, table: &Table, outcome: LoadOutcome) {
        table.status.lock().unrecorded.push(outcome);
        self.record_pending(table);
    }

    pub(super) fn record_pending(&self, table: &Table) {
        let pending = table.status.lock().unrecorded.clone();
        for outcome in pending.iter().take_while(|outcome| self.database.disk.catalog.end_load(outcome).is_ok()) {
            table.status.lock().unrecorded.retain(|other| other.sno != outcome.sno);
        }
    }
}

/// Counts and logs a failed load, and puts off the next load of the type that is `retried`.
fn note_failure(table: &Table, definition: &Definition, retried: Option<LoadType>, error: &Error) {
    let mut status = table.status.lock();
    status.last_error = Some(error.clone());
    status.outcomes.loads += 1;
    status.outcomes.failures += 1;
    if let Some(load_type) = retried {
        status.back_off(load_type);
    }
    table.changed.notify_one();
    tracing::warn!(table = definition.relation.name, error = describe(error), "load failed");
}

/// An error in one line, for the control table and the log.
pub fn describe(error: &Error) -> String {
    match &error.report().detail {
        Some(detail) => format!("{error}. {detail}"),
        None => error.to_string(),
    }
}
