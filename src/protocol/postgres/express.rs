//! Answers a key lookup in one step, from the client's messages to the rows where they are stored.
//!
//! A portal, a transaction and a stream of batches cost more than finding a row does. They can be left out where the
//! query ends with its message, or where its Execute and Sync have come with its Bind. Whatever is out of the ordinary,
//! an error too, makes this step decline without a trace, and the messages then take their usual way.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use pgwire::messages::extendedquery::BindComplete;

use super::link::Link;
use super::portal::{complete, encoders, look_alike, read_values};
use super::reply::Replies;
use super::request::{Bind, Formats, Request};
use super::socket::Frame;
use crate::command::Tag;
use crate::error;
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

/// If it says so, all has been read and answered up to the ReadyForQuery, which the caller sends.
pub fn answer(frame: &Frame, session: &mut Session, link: &mut Link) -> bool {
    let is_likely = matches!(frame.tag, b'Q' | b'B') && link.lane.was_quick() && link.interrupts.are_quiet();
    let Some(body) = frame.body.as_ref().ok().filter(|body| is_likely && body.len() <= QUICK_MESSAGE) else {
        return false;
    };
    let mark = link.socket.replies.mark();
    let attempt = || match Request::read(frame.tag, body).ok()? {
        Request::Query(text) => simple(text, session, link),
        Request::Bind(bind) => extended(&bind, session, link),
        _ => None,
    };
    let answered = matches!(catch_unwind(AssertUnwindSafe(attempt)), Ok(Some(())));
    if answered {
        session.count_short_run()
    } else {
        link.socket.replies.go_back(mark)
    }
    answered
}

fn simple(text: &str, session: &mut Session, link: &mut Link) -> Option<()> {
    let (found, formats) = (session.find_by_text(text)?, Formats::default());
    link.socket.replies.describe(Some(&found.plan.columns), &formats).ok()?;
    send(&found, &formats, session.settings().zone, &mut link.socket.replies)?;
    link.interrupts.slot.client.activity().begin(text, now());
    Some(())
}

fn extended(bind: &Bind, session: &mut Session, link: &mut Link) -> Option<()> {
    let unread = link.socket.unread();
    let described = unread.strip_prefix(DESCRIBE);
    let later = described.unwrap_or(unread).strip_prefix(EXECUTE)?.strip_prefix(SYNC)?;
    let (is_described, length) = (described.is_some(), unread.len() - later.len());
    // In a block the portal would outlast the Sync.
    if !bind.portal.is_empty() || session.status() != Status::Idle {
        return None;
    }
    let prepared = session.prepared(bind.statement).ok()?;
    let (Some(Statement::Query(query)), Some(told)) = (&prepared.statement, &prepared.columns) else { return None };
    let found = session.find(&query.text, &read_values(&prepared, bind, session.settings()).ok()?)?;
    if !Arc::ptr_eq(told, &found.plan.columns) && !look_alike(told, &found.plan.columns) {
        return None;
    }
    let (formats, replies) = (&bind.result_formats, &mut link.socket.replies);
    formats.check(told.len(), "columns").ok()?;
    replies.send(BindComplete::new());
    if is_described {
        replies.describe(Some(&found.plan.columns), formats).ok()?;
    }
    send(&found, formats, session.settings().zone, replies)?;
    link.interrupts.slot.client.activity().begin(prepared.text.as_deref()?, now());
    link.socket.skip(length);
    Some(())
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
