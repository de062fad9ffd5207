//! The message loop of a client that has logged in.
//!
//! A simple query stands alone. The extended protocol's messages come in runs that end in Sync, and
//! after an error the rest of the run is passed over, so a client may send far ahead.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::FutureExt;
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, ParseComplete};
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::express::{self, Answer, QUICK_MESSAGE};
use super::link::Link;
use super::portal::Portal;
use super::reply::Replies;
use super::request::{Bind, Formats, Request, Target};
use super::socket::Frame;
use super::{Flow, Stop};
use crate::command::Severity;
use crate::command::settings::Values;
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::server::Instance;
use crate::session::{MAX_CURSORS, Position, Session, Status};
use crate::sql::Statement;
use crate::types::{Format, SqlType, now};
use crate::work::{self, Meter};

/// An error goes out after this long, if no Flush or Sync has sent it. psycopg raises another exception in its place if it
/// comes in while a pipeline is still being written.
const ERROR_DELAY: Duration = Duration::from_millis(20);

pub struct Connection {
    link: Link,
    session: Session,
    portals: HashMap<String, Portal>,
    /// The settings as the client last heard of them.
    reported: Option<Arc<Values>>,
    instance: Arc<Instance>,
    /// When the first message of the statement under way came.
    began: Option<Instant>,
}

impl Connection {
    pub fn new(link: Link, session: Session, instance: Arc<Instance>) -> Self {
        Self { link, session, portals: HashMap::default(), reported: None, instance, began: None }
    }

    pub async fn run(self) {
        work::scope(self.link.interrupts.slot.client.account.clone(), self.run_in_scope()).await;
    }

    async fn run_in_scope(mut self) {
        let Err(why) = self.serve().await;
        self.portals.clear();
        // Its locks must not wait for a client that is slow to take its last message.
        drop(self.session);
        drop(self.link.interrupts);
        self.link.socket.close(why).await;
    }

    async fn serve(&mut self) -> Flow<std::convert::Infallible> {
        self.ready().await?;
        let (mut skipping, mut error_due) = (false, None);
        loop {
            let deadline = self.session.idle_timeout().map(|idle_timeout| Instant::now() + idle_timeout);
            let frame = match error_due {
                None => self.link.read(deadline).await?,
                Some(due) => tokio::select! {
                    biased;
                    () = tokio::time::sleep_until(due) => Frame { tag: b'H', body: Ok(Default::default()) },
                    frame = self.link.read(deadline) => frame?,
                },
            };
            match frame.tag {
                b'X' => return Err(Stop::Gone),
                b'S' => {
                    (skipping, error_due) = (false, None);
                    self.ready().await?;
                }
                // The data of a COPY that was refused may still be on its way.
                b'd' | b'c' | b'f' => {}
                b'H' if skipping => {
                    error_due = None;
                    self.flush().await?;
                }
                b'Q' | b'F' | b'P' | b'B' | b'D' | b'E' | b'C' if skipping => {}
                b'Q' | b'B' if self.answer_at_once(&frame).await? => self.ready().await?,
                b'Q' | b'F' => {
                    self.answer(frame).await?;
                    self.ready().await?;
                }
                b'P' | b'B' | b'D' | b'E' | b'C' | b'H' => {
                    skipping = !self.answer(frame).await?;
                    error_due = skipping.then(|| Instant::now() + ERROR_DELAY);
                    if self.link.socket.replies.is_full() {
                        self.flush().await?;
                    }
                }
                tag => return Err(Stop::Fatal(error!(PROTOCOL_VIOLATION, "invalid frontend message type {tag}"))),
            }
        }
    }

    /// Whether `express` has dealt with the message and those up to its Sync.
    async fn answer_at_once(&mut self, frame: &Frame) -> Flow<bool> {
        let began = *self.began.get_or_insert_with(Instant::now);
        self.start_clock();
        let succeeded = match express::answer(frame, &mut self.session, &mut self.link) {
            Answer::Declined => return Ok(false),
            Answer::Sent => true,
            Answer::Remote(lookup) => {
                work::begin_statement();
                let outcome = AssertUnwindSafe(pin!(lookup.relay(&self.session, &mut self.link))).catch_unwind().await;
                if matches!(outcome, Ok(Ok(false))) {
                    return Ok(false);
                }
                self.link.socket.skip(lookup.unread);
                self.conclude(outcome)?
            }
        };
        self.portals.remove("");
        self.instance.timings.record(&self.link.interrupts.slot.client, began.elapsed(), !succeeded);
        Ok(true)
    }

    /// Handles a message or reports why not, and says whether it succeeded.
    async fn answer(&mut self, frame: Frame) -> Flow<bool> {
        let (runs, began) = (matches!(frame.tag, b'Q' | b'E'), *self.began.get_or_insert_with(Instant::now));
        work::begin_statement();
        let outcome = AssertUnwindSafe(pin!(self.handle(frame))).catch_unwind().await;
        if runs {
            self.began = None;
            let failed = !matches!(outcome, Ok(Ok(())));
            self.instance.timings.record(&self.link.interrupts.slot.client, began.elapsed(), failed);
        }
        self.conclude(outcome)
    }

    /// Reports a failure or a panic, and says whether there was none.
    fn conclude<T>(&mut self, outcome: std::thread::Result<Flow<T>>) -> Flow<bool> {
        let error = match outcome {
            Ok(Ok(_)) => return Ok(true),
            Ok(Err(Stop::Failed(error))) => error,
            Ok(Err(stop)) => return Err(stop),
            Err(payload) => error!(INTERNAL_ERROR, "the statement ran into a bug in linkwire")
                .detail("The server's log says where. The connection can be used again.")
                .unless_unwound(payload),
        };
        self.fail(&error);
        Ok(false)
    }

    fn fail(&mut self, error: &Error) {
        if *error.state() == SqlState::INTERNAL_ERROR {
            tracing::error!("{}", error.one_line());
        }
        self.instance.timings.errors.inc();
        self.session.fail();
        // That stops the statement's tasks, and then the cancel has done its work.
        work::begin_statement();
        self.link.interrupts.slot.client.account.clear_cancel();
        self.link.pass_on_notices();
        self.replies().report(Severity::Error, error);
    }

    async fn handle(&mut self, frame: Frame) -> Flow<()> {
        let body = frame.body.map_err(|length| self.link.too_long(length))?;
        if body.len() > QUICK_MESSAGE {
            self.link.lane.offload().await;
            work::count(body.len().cast_signed());
        }
        self.start_clock();
        match Request::read(frame.tag, &body)? {
            Request::Query(text) => self.query(text).await,
            Request::Parse { name, text, types } => self.parse(name, text, &types).await,
            Request::Bind(bind) => self.bind(bind).await,
            Request::Describe(target) => Ok(self.describe(target)?),
            Request::Execute { portal, max_rows } => self.execute(portal, max_rows).await,
            Request::Close(target) => {
                match target {
                    Target::Statement(name) => self.session.close(name),
                    Target::Portal(name) => {
                        self.portals.remove(name);
                        self.session.close_cursors(|cursor| cursor.declaration.name == name);
                    }
                }
                self.replies().send(CloseComplete::new());
                Ok(())
            }
            Request::Flush => {
                // What follows waits for the client, which is no statement's time.
                self.began = None;
                self.flush().await
            }
        }
    }

    async fn query(&mut self, text: &str) -> Flow<()> {
        self.portals.remove("");
        // Binding may wait for a source, before it is known whether the text may be shown.
        self.show_active(Some(""));
        let known = self.link.run_cancellably(pin!(self.session.bind_text(text))).await?;
        if let Some(bound) = known {
            self.show_active(Some(text));
            return self.run_portal(&mut Portal::simple(bound), None).await;
        }
        self.link.lane.offload().await;
        let statements = self.session.parse(text)?;
        let _parsed = Meter::current();
        self.show_active(Statement::shown(&statements, text).as_deref());
        if statements.is_empty() {
            self.replies().send(EmptyQueryResponse::new());
        }
        let in_tsql = statements.iter().any(Statement::is_tsql);
        let mut statements = statements.into_iter();
        while let Some(statement) = statements.next() {
            self.start_clock();
            work::begin_statement();
            let mut bound = self.link.run_cancellably(Box::pin(self.session.bind_long(statement, &[]))).await?;
            bound.position = Position { is_followed: statements.len() > 0, in_tsql };
            self.run_portal(&mut Portal::simple(bound), None).await?;
        }
        Ok(())
    }

    async fn parse(&mut self, name: &str, text: &str, types: &[u32]) -> Flow<()> {
        let declared = types.iter().zip(1..).map(|(oid, number)| declared_type(*oid, number)).collect::<Result<_>>()?;
        self.link.run_cancellably(pin!(self.session.prepare(name, text, declared))).await?;
        self.replies().send(ParseComplete::new());
        Ok(())
    }

    async fn bind(&mut self, bind: Bind<'_>) -> Flow<()> {
        let name = bind.portal;
        if !name.is_empty() && self.portals.contains_key(name) {
            return Err(error!(DUPLICATE_CURSOR, "portal \"{name}\" already exists").into());
        }
        self.portals.remove(name);
        if !name.is_empty() && self.portals.len() - usize::from(self.portals.contains_key("")) >= MAX_CURSORS {
            return Err(
                error!(PROGRAM_LIMIT_EXCEEDED, "a connection can have at most {MAX_CURSORS} open portals").into()
            );
        }
        if !name.is_empty() {
            work::check_held()?;
        }
        let portal = self.link.run_cancellably(pin!(Portal::bind(&mut self.session, bind))).await?;
        self.portals.insert(name.into(), portal);
        self.replies().send(BindComplete::new());
        Ok(())
    }

    fn describe(&mut self, target: Target) -> Result<()> {
        let replies = &mut self.link.socket.replies;
        match target {
            Target::Statement(name) => {
                let prepared = self.session.prepared(name)?;
                replies.send(ParameterDescription::new(
                    prepared.parameters.iter().map(|ty| ty.postgres().oid()).collect(),
                ));
                replies.describe(prepared.columns.as_deref(), &Formats::default())
            }
            Target::Portal(name) => match (self.portals.get_mut(name), name) {
                (Some(portal), _) => portal.describe(replies),
                // A cursor is a portal too, and psycopg learns its columns this way.
                (None, cursor) => {
                    let cursor = self.session.cursor(cursor).map_err(|_| no_portal(name))?;
                    let format = if cursor.declaration.binary { Format::Binary } else { Format::Text };
                    replies.describe(Some(&cursor.columns), &Formats::all(format))
                }
            },
        }
    }

    async fn execute(&mut self, name: &str, max_rows: Option<usize>) -> Flow<()> {
        let (name, mut portal) = self.portals.remove_entry(name).ok_or_else(|| no_portal(name))?;
        self.show_active(portal.text.as_deref());
        self.run_portal(&mut portal, max_rows).await?;
        self.portals.insert(name, portal);
        Ok(())
    }

    /// Portals end with their transaction, and let go of their sources.
    async fn run_portal(&mut self, portal: &mut Portal, max_rows: Option<usize>) -> Flow<()> {
        let was_in_block = self.session.status() != Status::Idle;
        portal.execute(&mut self.session, &mut self.link, max_rows).await?;
        if was_in_block && self.session.status() == Status::Idle {
            self.portals.clear();
        }
        Ok(())
    }

    /// Ends an implicit transaction, and writes all that the client is waiting for.
    async fn ready(&mut self) -> Flow<()> {
        let ended = if self.session.has_written_remotely() && self.session.status() == Status::Idle {
            self.start_clock();
            Box::pin(self.link.run_cancellably(self.session.end_implicit_transaction())).await
        } else {
            // The statement is over, and its time too.
            self.link.interrupts.start_clock(None);
            self.session.end_implicit_transaction().await.map_err(Stop::Failed)
        };
        match ended {
            Ok(()) => {}
            Err(Stop::Failed(error)) => self.fail(&error),
            Err(stop) => return Err(stop),
        }
        let (status, state) = match self.session.status() {
            Status::Idle => {
                self.portals.clear();
                (TransactionStatus::Idle, "idle")
            }
            Status::InBlock => (TransactionStatus::Transaction, "idle in transaction"),
            Status::Failed => (TransactionStatus::Error, "idle in transaction (aborted)"),
        };
        self.began = None;
        self.show_idle(state);
        self.report_settings();
        self.replies().send(ReadyForQuery::new(status));
        self.flush().await
    }

    async fn flush(&mut self) -> Flow<()> {
        self.link.flush_idle(self.session.idle_timeout()).await
    }

    /// For `pg_stat_activity`. `None` stands for text with a secret in it.
    fn show_active(&self, text: Option<&str>) {
        let text = text.unwrap_or("<a statement that may hold a password>");
        self.link.interrupts.slot.client.activity().begin(text, now());
    }

    fn show_idle(&self, state: &'static str) {
        let mut activity = self.link.interrupts.slot.client.activity();
        (activity.state, activity.changed_at) = (state, now());
        activity.view = self.session.kept_view();
        activity.transaction_at.take_if(|_| self.session.status() == Status::Idle);
    }

    fn report_settings(&mut self) {
        let current = self.session.settings();
        if self.reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, current)) {
            return;
        }
        let before = self.reported.replace(current.clone());
        let application = current.get("application_name").map_or("", |(_, name)| name);
        self.link.interrupts.slot.client.activity().application = application.into();
        for (name, value) in current.reported() {
            if before.as_ref().and_then(|before| before.get(name).ok()) != Some((name, value)) {
                self.link.socket.replies.send(ParameterStatus::new(name.into(), value.into()));
            }
        }
    }

    fn start_clock(&mut self) {
        self.link.interrupts.start_clock(self.session.settings().statement_timeout);
    }

    fn replies(&mut self) -> &mut Replies {
        &mut self.link.socket.replies
    }
}

fn declared_type(oid: u32, number: usize) -> Result<SqlType> {
    match Type::from_oid(oid) {
        None if oid == 0 => Ok(SqlType::Unknown),
        known => SqlType::from_postgres(oid, -1).or_else(|| SqlType::catalog_type(oid)).ok_or_else(|| {
            let name = known.map_or_else(|| format!("with OID {oid}"), |known| known.name().into());
            error!(FEATURE_NOT_SUPPORTED, "parameter ${number} is of type {name}, which is not supported")
        }),
    }
}

fn no_portal(name: &str) -> Error {
    error!(INVALID_CURSOR_NAME, "portal \"{name}\" does not exist")
}
