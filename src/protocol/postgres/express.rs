//! Answers a key lookup in one step, from the client's messages to the rows where they are stored or as a source sends them.
//!
//! A portal, a transaction and a stream of batches cost more than finding a row does. They can be left out where the
//! query ends with its message, or where its Execute and Sync have come with its Bind. Whatever is out of the ordinary
//! makes this step decline without a trace, and the messages then take their usual way. So does an error, unless it comes
//! from waiting for a source.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;

use pgwire::messages::extendedquery::BindComplete;

use super::Flow;
use super::link::Link;
use super::portal::{complete, encoders, look_alike, read_values, send_batch};
use super::reply::Replies;
use super::request::{Bind, Formats, Request};
use super::socket::Frame;
use crate::command::Tag;
use crate::error;
use crate::error::Result;
use crate::query::Filled;
use crate::session::{Session, Status};
use crate::sql::Statement;
use crate::types::{Zone, now, widest_value};

/// For the portal without a name, and all of its rows.
const DESCRIBE: &[u8] = b"D\0\0\0\x06P\0";
const EXECUTE: &[u8] = b"E\0\0\0\x09\0\0\0\0\0";
const SYNC: &[u8] = b"S\0\0\0\x04";

/// Just reading a longer message may be too much work for the fast lane.
pub const QUICK_MESSAGE: usize = 2_048;

/// With more columns than this, one wide value that they all repeat could fill the memory.
const WIDE_RESULT: usize = 16;

pub enum Answer {
    Declined,
    /// All has been read and answered up to the ReadyForQuery, which the caller sends.
    Sent,
    /// Nothing has been answered yet. See [`Lookup::relay`].
    Remote(Lookup),
}

pub struct Lookup {
    found: Filled,
    formats: Formats,
    is_bound: bool,
    is_described: bool,
    /// The bytes of the messages that belong to it, after the first.
    pub unread: usize,
}

pub fn answer(frame: &Frame, session: &mut Session, link: &mut Link) -> Answer {
    let is_likely = matches!(frame.tag, b'Q' | b'B') && link.lane.was_quick() && link.interrupts.are_quiet();
    let Some(body) = frame.body.as_ref().ok().filter(|body| is_likely && body.len() <= QUICK_MESSAGE) else {
        return Answer::Declined;
    };
    let mark = link.socket.replies.mark();
    let attempt = || match Request::read(frame.tag, body).ok()? {
        Request::Query(text) => simple(text, session, link),
        Request::Bind(bind) => extended(bind, session, link),
        _ => None,
    };
    catch_unwind(AssertUnwindSafe(attempt)).ok().flatten().unwrap_or_else(|| {
        link.socket.replies.go_back(mark);
        Answer::Declined
    })
}

fn simple(text: &str, session: &mut Session, link: &mut Link) -> Option<Answer> {
    let found = session.find_by_text(text)?;
    Lookup { found, formats: Formats::default(), is_bound: false, is_described: true, unread: 0 }
        .start(text, session, link)
}

fn extended(bind: Bind, session: &mut Session, link: &mut Link) -> Option<Answer> {
    let unread = link.socket.unread();
    let described = unread.strip_prefix(DESCRIBE);
    let later = described.unwrap_or(unread).strip_prefix(EXECUTE)?.strip_prefix(SYNC)?;
    let (is_described, unread) = (described.is_some(), unread.len() - later.len());
    // In a block the portal would outlast the Sync.
    if !bind.portal.is_empty() || session.status() != Status::Idle {
        return None;
    }
    let prepared = session.prepared(bind.statement).ok()?;
    let (Some(Statement::Query(query)), Some(told)) = (&prepared.statement, &prepared.columns) else { return None };
    let found = session.find(&query.text, &read_values(&prepared, &bind, session.settings()).ok()?)?;
    if !Arc::ptr_eq(told, &found.plan.columns) && !look_alike(told, &found.plan.columns) {
        return None;
    }
    bind.result_formats.check(told.len(), "columns").ok()?;
    let lookup = Lookup { found, formats: bind.result_formats, is_bound: true, is_described, unread };
    lookup.start(prepared.text.as_deref()?, session, link)
}

impl Lookup {
    fn start(self, text: &str, session: &Session, link: &mut Link) -> Option<Answer> {
        let answer = if self.found.plan.is_remote_lookup() {
            Answer::Remote(self)
        } else {
            self.announce(&mut link.socket.replies).ok()?;
            send(&self.found, &self.formats, session.settings().zone, &mut link.socket.replies)?;
            link.socket.skip(self.unread);
            session.count_short_run();
            Answer::Sent
        };
        link.interrupts.slot.client.activity().begin(text, now());
        Some(answer)
    }

    fn announce(&self, replies: &mut Replies) -> Result<()> {
        if self.is_bound {
            replies.send(BindComplete::new());
        }
        if self.is_described { replies.describe(Some(&self.found.plan.columns), &self.formats) } else { Ok(()) }
    }

    /// Sends the source's rows, or says that it declines. Unless it does, the caller skips [`Self::unread`].
    pub async fn relay(&self, session: &Session, link: &mut Link) -> Flow<bool> {
        let Some(rows) = link.run_cancellably(pin!(session.look_up_remotely(&self.found))).await? else {
            return Ok(false);
        };
        self.announce(&mut link.socket.replies)?;
        let (columns, zone) = (&self.found.plan.columns, session.settings().zone);
        send_batch((&rows, rows.num_rows()), columns, (&self.formats, zone), link).await?;
        complete(&mut link.socket.replies, Tag::Select.after(rows.num_rows()))?;
        Ok(true)
    }
}

fn send(found: &Filled, formats: &Formats, zone: Zone, replies: &mut Replies) -> Option<()> {
    let (columns, mut sent) = (&found.plan.columns, 0);
    found.quick_program()?.visit(found.inputs(), |batch, picks, mut rows| {
        if picks.len() > WIDE_RESULT
            && picks.iter().any(|pick| widest_value(&batch[*pick].slice(rows.start, rows.len())) > QUICK_MESSAGE)
        {
            return Err(error!(PROGRAM_LIMIT_EXCEEDED, "the rows are too wide"));
        }
        let encoders = encoders(picks.iter().map(|pick| &batch[*pick]), columns, |at| formats.get(at), zone)?;
        sent += rows.len();
        rows.try_for_each(|row| {
            replies.row(&encoders, row)?;
            // Only the usual way waits for a slow client between rows.
            if replies.is_full() { Err(error!(PROGRAM_LIMIT_EXCEEDED, "the rows fill the buffer")) } else { Ok(()) }
        })
    })?;
    complete(replies, Tag::Select.after(sent)).ok()
}
