//! A portal: a statement with its values, and how far its rows have been sent.
//!
//! Rows are pulled from the stream only as fast as the client takes them, so a result of any size
//! holds one batch and one buffer here.

use std::pin::pin;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use futures::TryStreamExt;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::EmptyQueryResponse;

use super::link::Link;
use super::reply::{Replies, shape_changed};
use super::request::{Bind, Formats};
use super::{Flow, copy};
use crate::command::settings::Values;
use crate::command::{Columns, Completion, Outcome, Severity, Tag};
use crate::error::Result;
use crate::query::Prepared;
use crate::session::{Bound, Session, Started};
use crate::source::spool;
use crate::tsql::Execution;
use crate::types::{
    Batches, Column, Encoder, Format, SqlType, Value, Zone, batch_bytes, utf8, widest_padding, widest_value,
};
use crate::work::{self, Meter};
use crate::{bail, error};

pub struct Portal {
    state: State,
    columns: Option<Columns>,
    /// Its statement, if that may be shown.
    pub text: Option<Arc<str>>,
    formats: Formats,
    /// Whether its rows come with their description, as those of a simple query do.
    announces: bool,
    /// The columns are no longer those that the client was told of.
    misdescribed: bool,
    /// That of the statement, which goes on when the portal is executed.
    meter: Option<Meter>,
}

enum State {
    /// The text held no statement.
    Empty,
    Bound(Box<Bound>),
    Sending(Cursor),
    Spent,
}

struct Cursor {
    batches: Batches,
    /// The rows of the last batch that are still to be sent.
    rest: Option<RecordBatch>,
    tag: Tag,
    /// The script that goes on after these rows.
    script: Option<Box<Execution>>,
}

impl Portal {
    pub fn simple(bound: Bound) -> Self {
        let formats = if bound.binary { Formats::all(Format::Binary) } else { Formats::default() };
        Self { announces: true, ..Self::new(Some(bound), formats) }
    }

    fn new(bound: Option<Bound>, formats: Formats) -> Self {
        let columns = bound.as_ref().and_then(|bound| bound.columns.clone());
        let state = bound.map_or(State::Empty, |bound| State::Bound(Box::new(bound)));
        Self { state, columns, text: None, formats, announces: false, misdescribed: false, meter: Meter::current() }
    }

    pub async fn bind(session: &mut Session, bind: Bind<'_>) -> Result<Self> {
        let prepared = session.prepared(bind.statement)?;
        let values = read_values(&prepared, &bind, session.settings())?;
        let bound = match prepared.statement.clone() {
            Some(statement) => Some(session.bind(statement, &values).await?),
            None => None,
        };
        let mut portal = Self { text: prepared.text.clone(), ..Self::new(bound, bind.result_formats) };
        if let Some((was, is)) = prepared.columns.as_ref().zip(portal.columns.as_ref()) {
            portal.misdescribed = !look_alike(was, is);
            portal.formats.check(was.len(), "columns")?;
            portal.formats.check(is.len(), "columns").map_err(|_| shape_changed())?;
        }
        Ok(portal)
    }

    pub fn describe(&mut self, replies: &mut Replies) -> Result<()> {
        self.misdescribed = false;
        replies.describe(self.columns.as_deref(), &self.formats)
    }

    /// Runs the statement or goes on with its rows. After a failure, its stream is gone.
    pub async fn execute(&mut self, session: &mut Session, link: &mut Link, max_rows: Option<usize>) -> Flow<()> {
        if let Some(meter) = &self.meter {
            meter.resume();
        }
        let mut cursor = match std::mem::replace(&mut self.state, State::Spent) {
            _ if self.misdescribed => return Err(shape_changed().into()),
            State::Spent => return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the portal has already run").into()),
            State::Empty => {
                self.state = State::Empty;
                link.socket.replies.send(EmptyQueryResponse::new());
                return Ok(());
            }
            State::Sending(cursor) => {
                link.lane.offload().await;
                session.enter(None).map(|()| cursor)?
            }
            State::Bound(bound) => match start(bound, session, link).await? {
                Started::Statement(Outcome::Rows(batches, columns, tag)) => {
                    self.expect(columns, link)?;
                    Cursor { batches, rest: None, tag, script: None }
                }
                Started::Script(mut script) => {
                    let Some((batches, columns)) = link.run_cancellably(Box::pin(session.resume(&mut script))).await?
                    else {
                        return Ok(complete(
                            &mut link.socket.replies,
                            script.completion.unwrap_or(Tag::Other("EXEC").after(0)),
                        )?);
                    };
                    self.expect(columns, link)?;
                    Cursor { batches, rest: None, tag: Tag::Select, script: Some(script) }
                }
                Started::Statement(Outcome::CopyIn(copy)) => {
                    return Box::pin(copy::receive(link, session, *copy)).await;
                }
                Started::Statement(Outcome::CopyOut(batches, columns, writer)) => {
                    return Box::pin(copy::send(link, batches, &columns, &writer, session.settings().zone)).await;
                }
                Started::Statement(Outcome::Done(completion)) => {
                    return Ok(complete(&mut link.socket.replies, completion)?);
                }
            },
        };
        let max_rows = max_rows.unwrap_or(usize::MAX);
        let sent = self.send_rows(&mut cursor, link, session.settings().zone, max_rows).await?;
        if sent == max_rows {
            // A script's step or a cursor has a meter of its own.
            self.meter = Meter::current();
            // The client may never ask for more, and must not get at a procedure's temporary tables meanwhile. So the
            // other rows wait in a file while the script runs to its end.
            if let Some(script) = cursor.script.take().filter(|script| session.must_resume(script)) {
                cursor.batches = link
                    .run_cancellably(Box::pin(spool(link.interrupts.slot.client.account.clone(), cursor.batches)))
                    .await?;
                Box::pin(self.finish_script(script, session, link)).await?;
            }
            link.socket.replies.send(PortalSuspended::new());
        } else {
            cursor.batches = Box::pin(futures::stream::empty());
            // An error in the rest of a script must come before the one completion of a prepared statement.
            if let Some(script) = cursor.script.take_if(|_| !self.announces) {
                Box::pin(self.finish_script(script, session, link)).await?;
            }
            complete(&mut link.socket.replies, cursor.tag.after(sent))?;
            if let Some(script) = cursor.script.take() {
                Box::pin(self.finish_script(script, session, link)).await?;
            }
        }
        self.state = State::Sending(cursor);
        Ok(())
    }

    /// Tells the client of the columns that are about to come, or if it has been told, holds them to that.
    fn expect(&mut self, columns: Columns, link: &mut Link) -> Result<()> {
        match &self.columns {
            _ if self.announces => link.socket.replies.describe(Some(&columns), &self.formats)?,
            Some(told) if Arc::ptr_eq(told, &columns) || look_alike(told, &columns) => {}
            Some(_) => return Err(shape_changed()),
            None => {
                return Err(error!(
                    FEATURE_NOT_SUPPORTED,
                    "the statement returns rows whose columns could not be known before it ran"
                )
                .hint("Send it as a simple query, without parameters."));
            }
        }
        self.columns = Some(columns);
        Ok(())
    }

    /// Runs the rest of a script after its first result. Only a simple query can have more results.
    async fn finish_script(&mut self, mut script: Box<Execution>, session: &mut Session, link: &mut Link) -> Flow<()> {
        while let Some((batches, columns)) = link.run_cancellably(session.resume(&mut script)).await? {
            let mut cursor = Cursor { batches, rest: None, tag: Tag::Select, script: None };
            if self.announces {
                self.expect(columns, link)?;
                let sent = self.send_rows(&mut cursor, link, session.settings().zone, usize::MAX).await?;
                complete(&mut link.socket.replies, Tag::Select.after(sent))?;
            } else {
                while link.run_cancellably(cursor.batches.try_next()).await?.is_some() {}
                let warning =
                    error!(WARNING, "a further result set is left out, since a prepared statement can return only one");
                link.socket.replies.report(Severity::Warning, &warning);
            }
        }
        Ok(())
    }

    async fn send_rows(&mut self, cursor: &mut Cursor, link: &mut Link, zone: Zone, max_rows: usize) -> Flow<usize> {
        let mut sent = 0;
        while sent < max_rows {
            let batch = match cursor.rest.take() {
                Some(rest) => rest,
                None => match link.run_cancellably(cursor.batches.try_next()).await? {
                    Some(batch) => batch,
                    None => break,
                },
            };
            let columns = self.columns.as_deref().unwrap_or_default();
            let count = batch.num_rows().min(max_rows - sent);
            send_batch((&batch, count), columns, (&self.formats, zone), link).await?;
            sent += count;
            cursor.rest = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
        }
        Ok(sent)
    }
}

/// Sends the first `count` rows of a batch, at the client's pace.
pub async fn send_batch(
    (batch, count): (&RecordBatch, usize),
    columns: &[Column],
    (formats, zone): (&Formats, Zone),
    link: &mut Link,
) -> Flow<()> {
    let encoders = encoders(batch.columns().iter(), columns, |position| formats.get(position), zone)?;
    require_room(batch, columns)?;
    for row in 0..count {
        link.socket.replies.row(&encoders, row)?;
        if link.socket.replies.is_full() {
            link.flush().await?;
        }
    }
    Ok(())
}

async fn start(bound: Box<Bound>, session: &mut Session, link: &mut Link) -> Flow<Started> {
    link.run_cancellably(pin!(session.execute(*bound))).await
}

/// Fails unless the statement has the memory to send any row of a batch, whose columns may all be one wide value.
pub fn require_room(batch: &RecordBatch, columns: &[Column]) -> Result<()> {
    const SMALL_BATCH: usize = 4 << 20;
    let padding: usize = batch.columns().iter().zip(columns).map(|(array, it)| widest_padding(array, &it.ty)).sum();
    if batch_bytes(batch) + padding < SMALL_BATCH {
        return Ok(());
    }
    work::require(batch.columns().iter().map(widest_value).sum::<usize>() + padding)
}

/// Sends CommandComplete.
pub fn complete(replies: &mut Replies, Completion { tag, rows }: Completion) -> Result<()> {
    replies.write(b'C', |out| {
        out.extend(tag.name().as_bytes());
        if !matches!(tag, Tag::Other(_)) {
            // The 0 was once the new row's OID.
            out.extend(if tag == Tag::Insert { &b" 0 "[..] } else { b" " });
            out.extend(itoa::Buffer::new().format(rows).as_bytes());
        }
        out.push(0);
    })
}

pub fn look_alike(was: &[Column], is: &[Column]) -> bool {
    let same = |(was, is): (&Column, &Column)| {
        was.name == is.name && (was.ty == is.ty || was.ty.postgres() == is.ty.postgres())
    };
    was.len() == is.len() && was.iter().zip(is).all(same)
}

pub fn encoders<'a>(
    arrays: impl ExactSizeIterator<Item = &'a ArrayRef>,
    columns: &[Column],
    format: impl Fn(usize) -> Format,
    zone: Zone,
) -> Result<Vec<Encoder<'a>>> {
    if columns.len() != arrays.len() {
        bail!(INTERNAL_ERROR, "a result of {} columns came with {}", columns.len(), arrays.len());
    }
    let mut encoders = Vec::with_capacity(columns.len());
    for (array, column) in arrays.zip(columns) {
        encoders.push(Encoder::new(array, &column.ty, format(encoders.len()), zone)?);
    }
    Ok(encoders)
}

pub fn read_values(prepared: &Prepared, bind: &Bind, settings: &Values) -> Result<Vec<Value>> {
    let (given, needed) = (bind.values.len(), prepared.parameters.len());
    if given != needed {
        let name = bind.statement;
        bail!(
            PROTOCOL_VIOLATION,
            "bind message supplies {given} parameters, but prepared statement \"{name}\" requires {needed}"
        );
    }
    bind.value_formats.check(given, "parameters")?;
    let read = |(position, (ty, bytes)): (usize, (&SqlType, &Option<&[u8]>))| {
        read_value(ty, *bytes, bind.value_formats.get(position), settings)
            .map_err(|error| error.about(format_args!("parameter ${}", position + 1)))
    };
    prepared.parameters.iter().zip(&bind.values).enumerate().map(read).collect()
}

fn read_value(ty: &SqlType, bytes: Option<&[u8]>, format: Format, settings: &Values) -> Result<Value> {
    let ty = ty.unlimited();
    match bytes {
        None => Ok(Value::null(ty)),
        Some(bytes) if format == Format::Binary && !ty.is_text() && ty != SqlType::Unknown => {
            Value::from_binary(&ty, bytes)
        }
        Some(bytes) if bytes.contains(&0) => {
            bail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x00")
        }
        Some(bytes) => Value::from_typed_text(&ty, utf8(bytes)?, settings.zone, settings.date_order),
    }
}
