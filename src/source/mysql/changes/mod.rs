//! The binary log of MySQL and MariaDB. Reading it leaves nothing at the source, which purges it by its own rules.
//!
//! A position is a file's number in the high bits, and an offset in the low ones.

mod events;
mod rows;
mod statements;
mod values;
mod watchers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::StreamExt;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{MySql, failure};
use crate::catalog::{LogPosition, Signature, Subscription};
use crate::error::{Result, SqlState};
use crate::source::Server;
use crate::source::address::first_reachable;
use crate::source::changes::{Horizon, Inbox, Log, LogPlace, Lost, Mark, Span, unentitled, unprepared, unstreamable};
use crate::source::pool::{Pool, lost, no_answer};

const OFFSET_BITS: u32 = 40;

const SETTINGS: &str = "SELECT VERSION(), @@log_bin, @@global.binlog_format, @@global.server_id, CURRENT_USER()";

/// MariaDB sends its own events only to a replica that asks. Heartbeats are in nanoseconds.
const SESSION: &str = "SET @mariadb_slave_capability = 4, @master_heartbeat_period = 1000000000, \
    @source_heartbeat_period = 1000000000, @source_binlog_checksum = @@global.binlog_checksum";

const MAX_SILENCE: Duration = Duration::from_secs(30);

/// How long after it is logged an XA transaction is taken to be visible.
const SETTLING: Duration = Duration::from_secs(1);

/// The source cannot send the log from that position.
const CANNOT_SEND: u16 = 1236;

pub struct Binlog {
    source: Arc<MySql>,
    place: LogPlace,
    /// As they were when the source was last checked.
    facts: Mutex<Facts>,
}

#[derive(Clone, Default)]
struct Facts {
    is_mariadb: bool,
    /// The statement that shows the log's end.
    status: &'static str,
    /// The files' name without their number.
    stem: String,
}

impl Binlog {
    pub(super) fn new(source: Arc<MySql>, place: LogPlace) -> Self {
        Self { source, place, facts: Mutex::default() }
    }

    fn facts(&self) -> Facts {
        self.facts.lock().clone()
    }

    /// Fails unless the source logs rows, those of `schema` too, and the login may ask how far. It returns the origin,
    /// and the statement that gives the login its rights.
    async fn check_source(&self, schema: Option<&str>) -> Result<(String, String)> {
        let [version, is_on, format, server_id, user] = self.place.row(SETTINGS, &[]).await?;
        if is_on != "1" {
            let remedy =
                "SET GLOBAL binlog_format = 'ROW'; and restart it with log_bin, server_id and binlog_format = ROW.";
            return Err(unprepared("the source keeps no binary log, since log_bin is off", remedy));
        }
        if format != "ROW" {
            let remedy = "SET GLOBAL binlog_format = 'ROW'; and set binlog_format = ROW in its option file.";
            return Err(unprepared(format!("binlog_format is {format}, and a stream needs ROW"), remedy));
        }
        let (user, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
        let [user, host] = [user, host].map(crate::sql::string_literal);
        let grant = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}@{host};");

        let is_mariadb = version.contains("MariaDB");
        let release: Vec<u32> = version.split('.').take(2).filter_map(|part| part.parse().ok()).collect();
        let status =
            if is_mariadb || release[..] < [8, 2][..] { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" };
        let [file, _, logged, ignored] = self.place.row(status, &[]).await.map_err(|why| lacks_right(why, &grant))?;
        let has = |list: &str, schema| list.split(',').any(|name| name == schema);
        if let Some(schema) =
            schema.filter(|schema| if logged.is_empty() { has(&ignored, *schema) } else { !has(&logged, *schema) })
        {
            let remedy = "SHOW MASTER STATUS; and restart it without that binlog_do_db or binlog_ignore_db.";
            return Err(unprepared(format!("the binary log leaves out database \"{schema}\""), remedy));
        }
        self.check_relayed().await?;
        let stem = file.rsplit_once('.').unwrap_or_default().0.to_owned();
        let origin = format!("{server_id}/{stem}");
        *self.facts.lock() = Facts { is_mariadb, status, stem };
        Ok((origin, grant))
    }

    /// A replica does not log what it copies unless it is told to.
    async fn check_relayed(&self) -> Result<()> {
        let relayed = self
            .place
            .rows::<2>("SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_slave_updates', 'log_replica_updates')", &[])
            .await?;
        if relayed.iter().all(|[_, value]| value == "OFF")
            && self.place.rows::<1>("SHOW REPLICA STATUS", &[]).await.is_ok_and(|it| !it.is_empty())
        {
            return Err(unprepared(
                "the source is a replica that does not log what it copies",
                "SHUTDOWN; and start it with log_slave_updates.",
            ));
        }
        Ok(())
    }

    /// The end of the log as it is now.
    async fn end(&self) -> Result<u64> {
        let [file, offset] = self.place.row(self.facts().status, &[]).await?;
        position_of(&file, &offset)
    }

    /// MariaDB's position of the session's snapshot, or without one, of the last transaction that is visible.
    async fn snapshot_position(&self, pool: &Arc<Pool>) -> Result<u64> {
        match &self.place.rows_on(pool, "SHOW STATUS LIKE 'binlog_snapshot_%'", &[]).await?[..] {
            [[_, file], [_, offset]] => position_of(file, offset),
            _ => Err(lost("the source does not tell the position of its snapshot")),
        }
    }

    /// How many of Oracle's MySQL's transactions are logged and not yet visible. They are the last ones.
    async fn committing(&self) -> Result<usize> {
        let [_, anonymous] =
            self.place.row("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'", &[]).await?;
        let [named] = self.place.row("SELECT @@global.gtid_owned", &[]).await?;
        Ok(anonymous.parse().unwrap_or(0) + named.matches('#').count())
    }

    /// A position up to which every transaction is visible.
    async fn settled(&self) -> Result<u64> {
        if self.facts().is_mariadb {
            return self.snapshot_position(&self.place.pool).await;
        }
        // At most three groups of commits are under way at once.
        let mut ends = vec![self.end().await?];
        while ends.len() <= 4 && self.committing().await? > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
            ends.push(self.end().await?);
            ends.dedup();
        }
        Ok(ends[0])
    }

    async fn open(&self, position: u64) -> Result<BinlogStream> {
        let hosts = &self.source.settings.hosts;
        let mut link =
            first_reachable(hosts, self.place.pool.connect_timeout(), |host| self.source.log_in(host)).await?;
        link.query_drop(SESSION).await.map_err(failure)?;
        // A request has 32 bits for the offset. A file ends with the transaction that takes it past those.
        let (number, offset) = match split(position) {
            (number, offset) if offset > u32::MAX.into() => (number + 1, 4),
            place => place,
        };
        let file = format!("{}.{number:06}", self.facts().stem);
        // The source drops a replica when another comes with its number.
        let request =
            BinlogStreamRequest::new(rand::random::<u32>() | 1 << 31).with_filename(file.as_bytes()).with_pos(offset);
        link.get_binlog_stream(request).await.map_err(failure)
    }
}

#[async_trait]
impl Log for Binlog {
    async fn subscribe(&self, table: &mut Subscription) -> Result<()> {
        let (origin, grant) = self.check_source(Some(table.table()[0])).await?;
        let kind = "SELECT table_type FROM information_schema.tables WHERE table_schema = ? AND table_name = ?";
        let [kind] = self.place.row(kind, &table.table()).await?;
        if kind.contains("VIEW") {
            return Err(unstreamable(table, "it is a view"));
        }
        let number = self.settled().await?;
        let try_out = async { self.open(number).await?.next().await.transpose().map_err(failure) };
        try_out.await.map_err(|why| lacks_right(why, &grant))?;
        (table.origin, table.position) = (origin, LogPosition { number, file_time: 0 });
        Ok(())
    }

    async fn span(&self) -> Result<Span> {
        let (origin, _) = self.check_source(None).await?;
        let [oldest] = self.place.row("SHOW BINARY LOGS", &[]).await?;
        Ok(Span { origin, oldest: position_of(&oldest, "0")?, newest: self.end().await? })
    }

    async fn read(&self, tables: &[Subscription], inbox: &Inbox) -> Result<Lost> {
        let mut decoder = events::Decoder::new(tables, watchers::Watchers::fetch(&self.place, tables).await?, inbox);
        let mut stream = self.open(inbox.reached().number).await?;
        loop {
            match timeout(MAX_SILENCE, stream.next()).await.map_err(|_| no_answer(MAX_SILENCE))? {
                Some(Ok(event)) => {
                    if let Some(lost) = decoder.take(&event) {
                        return Ok(lost);
                    }
                }
                Some(Err(mysql_async::Error::Server(why))) if why.code == CANNOT_SEND => return Ok(Lost(why.message)),
                Some(Err(why)) => return Err(failure(why)),
                None => return Err(lost("the source has ended the stream")),
            }
        }
    }

    async fn horizon(&self, server: &Server, tables: &[Subscription]) -> Result<Horizon> {
        let began = Instant::now();
        let (settled, committing, end) = if self.facts().is_mariadb {
            let exact = self.snapshot_position(server.pool()).await?;
            (exact, 0, exact)
        } else {
            let (settled, committing) = (self.end().await?, self.committing().await?);
            // Its first statement begins the snapshot.
            self.place.rows_on::<1>(server.pool(), "SELECT 1", &[]).await?;
            (settled, committing, self.end().await?)
        };
        let sees = move |marks: &[Mark]| {
            let certain = marks.partition_point(|mark| mark.end <= settled).saturating_sub(committing);
            let is_visible =
                |(at, mark): (usize, &Mark)| at < certain && (mark.is_ordered || mark.received + SETTLING < began);
            marks.iter().enumerate().map(is_visible).collect()
        };
        Ok(Horizon { end, sees: Box::new(sees), signatures: vec![Signature::default(); tables.len()] })
    }

    /// No DDL can run on a table that an open transaction has read, so any that did is logged by now.
    async fn confirm(&self, _server: &Server, _tables: &[Subscription]) -> Result<u64> {
        self.end().await
    }

    fn show(&self, position: u64) -> String {
        let (number, offset) = split(position);
        format!("{}.{number:06}:{offset}", self.facts().stem)
    }
}

fn lacks_right(why: crate::error::Error, grant: &str) -> crate::error::Error {
    match *why.state() {
        SqlState::INSUFFICIENT_PRIVILEGE => {
            unentitled("the login may not read the binary log", grant).detail(why.to_string())
        }
        _ => why,
    }
}

fn position_of(file: &str, offset: &str) -> Result<u64> {
    let number = file.rsplit_once('.').and_then(|(_, number)| number.parse::<u64>().ok());
    let position = number.zip(offset.parse::<u64>().ok()).map(|(number, offset)| number << OFFSET_BITS | offset);
    position.ok_or_else(|| lost(format!("the source's binary log is at \"{file}:{offset}\"")))
}

/// A position's file number and offset.
fn split(position: u64) -> (u64, u64) {
    (position >> OFFSET_BITS, position & ((1 << OFFSET_BITS) - 1))
}
