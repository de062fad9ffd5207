//! The replication connection: it takes the slot's messages, and tells the source how far they are on disk.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::BufMut;

use super::decode::Decoder;
use super::{Slot, standby, table_at};
use crate::catalog::{LogPosition, Subscription};
use crate::error::Result;
use crate::source::address::first_reachable;
use crate::source::changes::{Inbox, Log};
use crate::source::pool::{lost, no_answer};
use crate::source::postgres::login::log_in_with;
use crate::source::postgres::{Reply, Wire};
use crate::sql::{quoted, string_literal};
use crate::types::calendar::MICROS_TO_2000;
use crate::types::{Reader, now};

/// Keys are sent as text, whose form these settings fix.
const SESSION: [(&str, &str); 6] = [
    ("replication", "database"),
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("standard_conforming_strings", "on"),
];

const STATUS_INTERVAL: Duration = Duration::from_millis(500);

/// A source that decodes a long transaction of other tables answers only after half its `wal_sender_timeout`.
const MAX_SILENCE: Duration = Duration::from_secs(90);

/// A source that is shutting down asks for an acknowledgement without pause, and waits until it is up to date.
const MAX_DEMANDS: usize = 50;

/// The source writes each row on its own, and is slower if each write has to wake its reader. So past this many messages
/// between two statuses, a reader that has run out of them lets some gather.
const BACKLOG: usize = 10_000;
const GATHERING: Duration = Duration::from_millis(2);

impl Slot {
    /// A replication connection to the primary, and the origin of its log.
    pub(super) async fn connect(&self) -> Result<(Wire, String)> {
        let settings = &self.source.settings;
        let database = self.place.database.as_deref().unwrap_or(&settings.database);
        let session = [&SESSION[..], &[("application_name", &self.place.name)]].concat();
        let open = async |host| {
            let (mut wire, _) = log_in_with(settings, host, database, &session).await?;
            if ask(&mut wire, "SELECT pg_is_in_recovery()").await? == ["t"] {
                return Err(standby());
            }
            let system = ask(&mut wire, "IDENTIFY_SYSTEM").await?;
            Ok((wire, system.into_iter().take(2).collect::<Vec<_>>().join("/")))
        };
        first_reachable(&settings.hosts, self.place.pool.connect_timeout(), &open).await
    }

    pub(super) async fn replicate(&self, tables: &[Subscription], inbox: &Inbox) -> Result<Infallible> {
        let family = self.about(&self.place.pool, tables, "SELECT id::text, n::text FROM family").await?;
        let members = family.iter().filter_map(|[id, number]| Some((id.parse().ok()?, table_at(number)?)));
        let mut decoder = Decoder::new(tables, members.collect());

        let (mut wire, origin) = self.connect().await?;
        if tables.iter().any(|table| table.origin != origin) {
            return Err(lost("the replication connection leads to another server than the others do"));
        }
        let publications: BTreeSet<String> = tables.iter().map(|table| quoted(&table.publication)).collect();
        let publications = string_literal(&Vec::from_iter(publications).join(","));
        let (slot, start) = (&self.place.name, self.show(inbox.reached().number));
        wire.is_replicating = true;
        wire.query(&format!(
            "START_REPLICATION SLOT {slot} LOGICAL {start} (proto_version '1', publication_names {publications})"
        ))?;
        wire.send().await?;

        let mut ticks = tokio::time::interval(STATUS_INTERVAL);
        let (mut messages, mut heard_at, mut demands) = (0, Instant::now(), 0);
        let (mut is_started, mut has_gathered) = (false, false);
        loop {
            let wants_answer = tokio::select! {
                biased;
                reply = wire.reply() => {
                    let message = match reply? {
                        Some(Reply::Copy(message)) => message,
                        None | Some(Reply::Complete(_)) => return Err(lost("the source has ended the stream")),
                        Some(_) => continue,
                    };
                    (is_started, has_gathered, messages) = (true, false, messages + 1);
                    if !take(message, &mut decoder, inbox)? {
                        continue;
                    }
                    demands += 1;
                    if demands > MAX_DEMANDS {
                        return Err(lost("the source is shutting down"));
                    }
                    false
                }
                () = inbox.hurry.notified(), if is_started => true,
                _ = ticks.tick() => {
                    demands = 0;
                    if std::mem::take(&mut messages) > 0 {
                        heard_at = Instant::now();
                    } else if heard_at.elapsed() > MAX_SILENCE {
                        return Err(no_answer(MAX_SILENCE));
                    }
                                        true
                }
                () = std::future::ready(()), if messages > BACKLOG && !has_gathered => {
                    wire.gather(GATHERING).await;
                    has_gathered = true;
                    continue;
                }
            };
            send_status(&mut wire, inbox, wants_answer).await?;
        }
    }
}

/// Takes one message of the stream, and returns whether the source wants a status now.
fn take(message: &[u8], decoder: &mut Decoder, inbox: &Inbox) -> Result<bool> {
    let mut reader = Reader(message);
    match reader.array()? {
        [b'w'] => {
            reader.array::<24>()?;
            decoder.take(reader, inbox).map(|()| false)
        }
        [b'k'] => {
            inbox.reach(LogPosition { number: u64::from_be_bytes(reader.array()?), file_time: 0 });
            Ok(reader.array::<9>()?[8] != 0)
        }
        _ => Ok(false),
    }
}

async fn send_status(wire: &mut Wire, inbox: &Inbox, wants_answer: bool) -> Result<()> {
    let out = &mut wire.outbound;
    out.put_slice(b"d\0\0\0\x26r");
    [inbox.reached().number, inbox.acknowledged(), inbox.acknowledged()]
        .into_iter()
        .for_each(|position| out.put_u64(position));
    out.put_i64(now() - MICROS_TO_2000);
    out.put_u8(wants_answer.into());
    wire.send().await
}

/// The fields of a command's only row.
async fn ask(wire: &mut Wire, command: &str) -> Result<Vec<String>> {
    wire.query(command)?;
    wire.send().await?;
    let mut fields = Vec::new();
    while let Some(reply) = wire.reply().await? {
        if let Reply::Row(row) = reply {
            let mut reader = Reader(row);
            for _ in 0..u16::from_be_bytes(reader.array()?) {
                fields.push(String::from_utf8_lossy(reader.value()?.unwrap_or_default()).into_owned());
            }
        }
    }
    Ok(fields)
}
