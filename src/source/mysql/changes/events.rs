//! From the binary log's events to transactions. The library only cuts the events apart, since it passes over some kinds.

use std::collections::HashMap;
use std::io::Read;

use mysql_async::binlog::events::{Event, TransactionPayloadEvent};

use super::rows::{Cursor, RowsEvent, TableMap, Verb};
use super::statements::{self, Statement};
use super::watchers::Watchers;
use super::{position_of, split};
use crate::catalog::{LogPosition, Subscription};
use crate::source::changes::{Changes, Inbox, Lost, Scope};

const QUERY: u8 = 2;
const ROTATE: u8 = 4;
const FORMAT: u8 = 15;
const XID: u8 = 16;
const LOAD_QUERY: u8 = 18;
const TABLE_MAP: u8 = 19;
const XA_PREPARE: u8 = 38;
const PAYLOAD: u8 = 40;
const MARIADB_GTID: u8 = 162;
const COMPRESSED_QUERY: u8 = 165;
const HEARTBEATS: [u8; 2] = [27, 41];
const GTIDS: [u8; 4] = [33, 34, 42, MARIADB_GTID];

/// The events that stand between transactions: a stop, lists of GTIDs, checkpoints and the like.
const BETWEEN: [u8; 6] = [3, 35, 37, 161, 163, 164];

/// The events that only accompany a statement or rows.
const ACCOMPANYING: [u8; 9] = [5, 9, 11, 13, 14, 17, 29, 36, 160];

/// The flags of an event that is in no file, and of one that may be passed over.
const ARTIFICIAL: u16 = 0x20;
const IGNORABLE: u16 = 0x80;

pub struct Decoder<'a> {
    tables: &'a [Subscription],
    watchers: Watchers,
    inbox: &'a Inbox,
    position: LogPosition,
    /// Until then the library cannot tell an event's checksum from its data.
    knows_format: bool,
    /// By their numbers in this transaction, the tables that are watched.
    maps: HashMap<u64, TableMap>,
    changes: Changes,
    is_open: bool,
    /// Whether the events are those of a compressed transaction, which have no positions.
    is_in_payload: bool,
    /// Whether the source makes it visible in the order of the log, which it need not for XA.
    is_ordered: bool,
    xid: String,
    /// The changes of XA transactions that are prepared.
    prepared: HashMap<String, Changes>,
}

impl<'a> Decoder<'a> {
    pub fn new(tables: &'a [Subscription], watchers: Watchers, inbox: &'a Inbox) -> Self {
        Self {
            tables,
            watchers,
            inbox,
            position: inbox.reached(),
            knows_format: false,
            maps: HashMap::new(),
            changes: Changes::new(),
            is_open: false,
            is_in_payload: false,
            is_ordered: true,
            xid: String::new(),
            prepared: HashMap::new(),
        }
    }

    pub fn take(&mut self, event: &Event) -> Option<Lost> {
        let (header, body) = (event.header(), Cursor(event.data()));
        let kind = header.event_type_raw();
        if GTIDS.contains(&kind) && self.is_in_payload {
            // The library could not unpack the last transaction.
            self.doubt_all();
            self.commit();
        }
        if !(self.is_in_payload || HEARTBEATS.contains(&kind) || header.flags_raw() & ARTIFICIAL != 0) {
            self.advance(header.log_pos());
        }
        let understood = match kind {
            ROTATE => return self.rotate(body),
            FORMAT => return self.begin_file(header.timestamp()),
            TABLE_MAP => self.map(body),
            QUERY | LOAD_QUERY | COMPRESSED_QUERY => self.statement(kind, body),
            XID => {
                self.commit();
                Some(())
            }
            XA_PREPARE => event.data().first().map(|is_one_phase| self.prepare(*is_one_phase == 1)),
            MARIADB_GTID => event.data().get(12).map(|flags| self.is_open = flags & 1 == 0),
            PAYLOAD => event.read_event::<TransactionPayloadEvent>().ok().map(|_| self.is_in_payload = true),
            _ if let Some(verb) = Verb::of(kind) => self.rows(verb, kind, body),
            _ if BETWEEN.contains(&kind) && !self.is_open => {
                self.inbox.reach(self.position);
                Some(())
            }
            _ if [&GTIDS[..], &HEARTBEATS, &BETWEEN, &ACCOMPANYING].iter().any(|kinds| kinds.contains(&kind)) => {
                Some(())
            }
            _ => (header.flags_raw() & IGNORABLE != 0).then_some(()),
        };
        if understood.is_none() {
            self.doubt_all();
            if !self.is_open {
                self.commit();
            }
        }
        None
    }

    /// An event has only the lower 32 bits of where it ends, and some have 0.
    fn advance(&mut self, end: u32) {
        let step = end.wrapping_sub(self.position.number as u32);
        if end != 0 && (step.cast_signed() > 0 || end > self.position.number as u32) {
            self.position.number += u64::from(step);
        }
    }

    fn rotate(&mut self, mut body: Cursor) -> Option<Lost> {
        let offset = body.number(8).filter(|_| self.knows_format)?;
        let next = position_of(&String::from_utf8_lossy(body.0), &offset.to_string()).ok()?;
        match split(next).0.cmp(&split(self.position.number).0) {
            std::cmp::Ordering::Less => return Some(Lost("the binary log has been reset".into())),
            std::cmp::Ordering::Equal => {}
            std::cmp::Ordering::Greater => self.position = LogPosition { number: next, file_time: 0 },
        }
        self.inbox.reach(self.position);
        None
    }

    fn begin_file(&mut self, time: u32) -> Option<Lost> {
        if ![0, time].contains(&self.position.file_time) {
            return Some(Lost("the binary log's file has been replaced by another of its name".into()));
        }
        (self.knows_format, self.position.file_time) = (true, time);
        // A crash of the source may have left half a transaction at the end of the last file.
        self.commit();
        None
    }

    fn map(&mut self, mut body: Cursor) -> Option<()> {
        let number = body.number(6)?;
        body.take(2)?;
        let mut name = || {
            let length = body.number(1)? as usize;
            Some(String::from_utf8_lossy(&body.take(length + 1)?[..length]).to_lowercase())
        };
        let path = [name()?, name()?];
        if self.watchers.by_table.contains_key(&path) {
            self.maps.insert(number, TableMap::read(path, body)?);
        }
        Some(())
    }

    fn rows(&mut self, verb: Verb, kind: u8, mut body: Cursor) -> Option<()> {
        let Some(map) = self.maps.get(&body.number(6)?) else { return Some(()) };
        let watchers = self.watchers.by_table.get(&map.path)?;
        let changes = &mut self.changes;
        let read = RowsEvent::read(verb, kind, body).and_then(|event| {
            event.each_row(map, |before, after| {
                for watcher in watchers {
                    watcher.note(&self.tables[watcher.table].key, before, after, changes);
                }
            })
        });
        if read.is_none() {
            watchers.iter().for_each(|watcher| changes.entry(watcher.table).or_default().widen(Scope::Compare));
        }
        Some(())
    }

    fn statement(&mut self, kind: u8, mut body: Cursor) -> Option<()> {
        body.take(8)?;
        let database_length = body.number(1)? as usize;
        body.take(2)?;
        let status_length = body.number(2)? as usize;
        body.take(status_length + if kind == LOAD_QUERY { 13 } else { 0 })?;
        let database = String::from_utf8_lossy(&body.take(database_length + 1)?[..database_length]).to_lowercase();
        let text = if kind == COMPRESSED_QUERY { inflate(body)?.into() } else { std::borrow::Cow::from(body.0) };
        let text = String::from_utf8_lossy(&text).to_lowercase();
        match Statement::of(&text) {
            Statement::Begin => self.is_open = true,
            // The rows before a rollback are logged if a table could not undo them.
            Statement::End => self.commit(),
            Statement::Savepoint => {}
            Statement::XaEnd(xid) => self.xid = xid.into(),
            Statement::XaCommit(xid) => {
                match self.prepared.remove(xid) {
                    Some(changes) => self.changes = changes,
                    // It was prepared before the reading began.
                    None => self.doubt_all(),
                }
                self.is_ordered = false;
                self.commit();
            }
            Statement::XaRollback(xid) => {
                self.prepared.remove(xid);
                self.commit();
            }
            Statement::Other(verb) => {
                for (path, watchers) in &self.watchers.by_table {
                    let Some(scope) = statements::effect(verb, &text, &database, path) else { continue };
                    watchers.iter().for_each(|watcher| self.changes.entry(watcher.table).or_default().widen(scope));
                }
                if !self.is_open {
                    self.commit();
                }
            }
        }
        Some(())
    }

    fn prepare(&mut self, is_one_phase: bool) {
        if !is_one_phase {
            self.prepared.insert(std::mem::take(&mut self.xid), std::mem::take(&mut self.changes));
        }
        self.commit();
    }

    fn commit(&mut self) {
        self.inbox.push(std::mem::take(&mut self.changes), self.position, 0, self.is_ordered);
        self.maps.clear();
        (self.is_open, self.is_in_payload, self.is_ordered) = (false, false, true);
    }

    fn doubt_all(&mut self) {
        (0..self.tables.len()).for_each(|table| self.changes.entry(table).or_default().widen(Scope::Compare));
    }
}

/// Unpacks what MariaDB has compressed. Its first byte says how many more hold the length.
pub fn inflate(mut body: Cursor) -> Option<Vec<u8>> {
    let header = body.number(1)?;
    body.take(header as usize & 7)?;
    let mut bytes = Vec::new();
    flate2::read::ZlibDecoder::new(body.0).read_to_end(&mut bytes).ok().map(|_| bytes)
}
