//! Recent remote statements, for `linkwire.remote_queries` and the status page, and the totals for each server.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::scalar::ScalarValue;
use futures::StreamExt;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::source::{Divisible, Effect, RemoteStatement, Server};
use crate::sql::without_strings;
use crate::types::{Batches, Column, SqlType, Value, Zone, now};

const KEPT: usize = 1_000;

/// A flood of quick statements must not push out one that is slow or still running, so those are kept longer.
const SLOW: Duration = Duration::from_millis(250);
const KEPT_SLOW: usize = 200;

/// Characters of a statement that are kept.
const MAX_TEXT: usize = 8_000;

/// How many parameters are shown, and how many characters of each.
const SHOWN_PARAMETERS: usize = 20;
const SHOWN_CHARACTERS: usize = 100;

#[derive(Debug, Default)]
pub struct History {
    log: Arc<Mutex<Log>>,
    /// The user whose statements are sent through this handle.
    user: String,
    is_confidential: bool,
}

/// The recorded statements, newest first.
#[derive(Debug, Default)]
struct Log {
    recent: VecDeque<Arc<Mutex<Sent>>>,
    /// The slow or still running statements that have left `recent`.
    slow: VecDeque<Arc<Mutex<Sent>>>,
    traffic: BTreeMap<String, Arc<Traffic>>,
}

/// What a server has been sent and has returned since the start.
#[derive(Debug, Default)]
pub struct Traffic {
    pub statements: AtomicU64,
    pub failures: AtomicU64,
    pub rows: AtomicU64,
    pub bytes: AtomicU64,
}

/// The record of one statement and its progress.
#[derive(Clone, Debug)]
pub struct Sent {
    pub server: String,
    pub text: String,
    pub parameters: String,
    pub rows: usize,
    /// The size of the rows once decoded.
    pub bytes: usize,
    pub user: String,
    /// Whether its values and counts may tell of rows that its user may not see.
    pub is_confidential: bool,
    pub started_at: i64,
    started: Instant,
    ended: Option<Instant>,
    pub error: Option<String>,
}

impl Sent {
    pub fn is_running(&self) -> bool {
        self.ended.is_none()
    }

    pub fn duration(&self) -> Duration {
        self.ended.unwrap_or_else(Instant::now) - self.started
    }
}

/// Ends its statement's record when the stream is dropped, also in mid-result.
struct Running(Arc<Mutex<Sent>>, Arc<Traffic>);

impl Running {
    fn follow(self, batches: Batches) -> (Batches, Arc<Mutex<Sent>>) {
        let sent = Arc::clone(&self.0);
        let note = move |batch: &Result<RecordBatch>| match batch {
            Ok(batch) => self.count(batch),
            Err(error) => self.fail(error),
        };
        (batches.inspect(note).boxed(), sent)
    }

    fn count(&self, batch: &RecordBatch) {
        let bytes = batch.columns().iter().filter_map(|column| match column.data_type().primitive_width() {
            Some(width) if column.nulls().is_none() => Some(width * column.len()),
            _ => column.to_data().get_slice_memory_size().ok(),
        });
        let (rows, bytes, mut sent) = (batch.num_rows(), bytes.sum::<usize>(), self.0.lock());
        (sent.rows, sent.bytes) = (sent.rows + rows, sent.bytes + bytes);
        self.1.rows.fetch_add(rows as u64, Ordering::Relaxed);
        self.1.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    fn fail(&self, error: &Error) {
        self.0.lock().error = Some(error.to_string());
        self.1.failures.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().ended = Some(Instant::now());
    }
}

impl History {
    /// The same history, for recording one user's statements.
    pub fn of(&self, user: &str, is_confidential: bool) -> Arc<Self> {
        Arc::new(Self { log: Arc::clone(&self.log), user: user.into(), is_confidential })
    }

    /// Runs a statement, and keeps its record up to date.
    pub fn send(&self, server: &Arc<Server>, statement: RemoteStatement) -> (Batches, Arc<Mutex<Sent>>) {
        self.record(server, &statement).follow(server.query(statement))
    }

    /// As [`Self::send`]. The parts are recorded as the one statement that they stand for.
    pub fn send_in_parts(&self, server: &Arc<Server>, read: Divisible) -> (Batches, Arc<Mutex<Sent>>) {
        self.record(server, &(read.statement)(None)).follow(server.query_in_parts(read))
    }

    /// As [`Self::send`], for [`Server::look_up`].
    pub async fn look_up(&self, server: &Server, statement: &RemoteStatement) -> Result<Option<RecordBatch>> {
        let running = self.record(server, statement);
        let outcome = server.look_up(statement).await;
        match &outcome {
            Ok(Some(batch)) => running.count(batch),
            Ok(None) => {
                running.0.lock().error = Some("stopped, and sent again to read its many rows in batches".into())
            }
            Err(error) => running.fail(error),
        }
        outcome
    }

    /// As [`Self::send`], for a statement that writes.
    pub async fn execute(&self, server: &Server, statement: &RemoteStatement) -> Result<Effect> {
        let running = self.record(server, statement);
        // A user's own text may set a password at the source.
        if statement.passthrough {
            let mut sent = running.0.lock();
            (sent.text, sent.parameters) = (without_strings(&sent.text), String::new());
        }
        let outcome = server.execute(statement).await;
        match &outcome {
            Ok(effect) => running.0.lock().rows = effect.rows as usize,
            Err(error) => running.fail(error),
        }
        outcome
    }

    fn record(&self, server: &Server, statement: &RemoteStatement) -> Running {
        let sent = Arc::new(Mutex::new(Sent {
            server: server.name().to_owned(),
            text: shortened(&statement.text, MAX_TEXT),
            parameters: describe_parameters(&statement.parameters),
            user: self.user.clone(),
            is_confidential: self.is_confidential,
            rows: 0,
            bytes: 0,
            started_at: now(),
            started: Instant::now(),
            ended: None,
            error: None,
        }));
        let log = &mut *self.log.lock();
        log.recent.push_front(Arc::clone(&sent));
        let is_slow = |sent: &Sent| sent.is_running() || sent.duration() >= SLOW;
        if log.recent.len() > KEPT
            && let Some(old) = log.recent.pop_back().filter(|old| is_slow(&old.lock()))
        {
            log.slow.push_front(old);
            let oldest_ended = || log.slow.iter().rposition(|old| !old.lock().is_running());
            if let Some(at) = (log.slow.len() > KEPT_SLOW).then(oldest_ended).flatten() {
                log.slow.remove(at);
            }
        }
        let traffic = match log.traffic.get(server.name()) {
            Some(known) => Arc::clone(known),
            None => Arc::clone(log.traffic.entry(server.name().into()).or_default()),
        };
        traffic.statements.fetch_add(1, Ordering::Relaxed);
        Running(sent, traffic)
    }

    /// The recorded statements, oldest first.
    pub fn statements(&self) -> Vec<Sent> {
        let log = self.log.lock();
        log.recent.iter().chain(&log.slow).rev().map(|sent| sent.lock().clone()).collect()
    }

    pub fn traffic(&self, server: &str) -> Arc<Traffic> {
        self.log.lock().traffic.get(server).cloned().unwrap_or_default()
    }

    pub fn columns() -> Vec<Column> {
        let columns = [
            ("started_at", SqlType::TimestampTz),
            ("server", SqlType::Text),
            ("statement", SqlType::Text),
            ("parameters", SqlType::Text),
            ("running", SqlType::Bool),
            ("row_count", SqlType::Int8),
            ("bytes", SqlType::Int8),
            ("duration_ms", SqlType::Float8),
            ("error", SqlType::Text),
            ("user_name", SqlType::Text),
        ];
        columns.into_iter().map(|(name, ty)| Column::new(name, ty)).collect()
    }

    /// The rows of `linkwire.remote_queries` that `shown` accepts, oldest first.
    pub fn rows(&self, shown: impl Fn(&Sent) -> bool) -> Vec<Vec<Value>> {
        let row = |sent: Sent| {
            let scalars = [
                ScalarValue::TimestampMicrosecond(Some(sent.started_at), Some("+00:00".into())),
                sent.server.as_str().into(),
                sent.text.as_str().into(),
                sent.parameters.as_str().into(),
                sent.ended.is_none().into(),
                (sent.rows as i64).into(),
                (sent.bytes as i64).into(),
                (sent.duration().as_micros() as f64 / 1e3).into(),
                ScalarValue::Utf8(sent.error),
                sent.user.as_str().into(),
            ];
            Self::columns().into_iter().zip(scalars).map(|(column, scalar)| Value { ty: column.ty, scalar }).collect()
        };
        self.statements().into_iter().filter(shown).map(row).collect()
    }
}

/// The first few values, for people to read.
pub fn describe_parameters(parameters: &[Value]) -> String {
    let show = |value: &Value| match value.to_text(Zone::UTC) {
        None => "NULL".to_owned(),
        Some(text) if value.ty.is_number() => text,
        Some(text) => format!("'{}'", shortened(&text, SHOWN_CHARACTERS).replace('\'', "''")),
    };
    let mut shown: Vec<String> = parameters.iter().take(SHOWN_PARAMETERS).map(show).collect();
    if parameters.len() > SHOWN_PARAMETERS {
        shown.push(format!("and {} more", parameters.len() - SHOWN_PARAMETERS));
    }
    shown.join(", ")
}

pub fn shortened(text: &str, most: usize) -> String {
    let cut = if text.len() > most { text.char_indices().nth(most) } else { None };
    cut.map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}
