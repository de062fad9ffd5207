//! PostgreSQL's logical replication: one slot and one publication for each feed, both of the feed's name.

mod decode;
mod publication;
mod reader;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Postgres;
use crate::catalog::{LogPosition, Signature, Subscription};
use crate::error::{Result, SqlState};
use crate::source::changes::{Horizon, Inbox, Log, LogPlace, Lost, Mark, Span, first, unentitled, unprepared};
use crate::source::fetch::fetch_rows;
use crate::source::pool::Pool;
use crate::source::{RemoteStatement, Server};
use crate::sql::string_literal;
use crate::types::Value;
use crate::{bail, error};

/// Lists each of the tables in `$1` with its partitions. `n` counts them from 1.
const FAMILY: &str = "WITH RECURSIVE family(n, id, root, path) AS (
    SELECT n, c.oid, c.oid, path FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY t(path, n)
    JOIN pg_namespace s ON nspname = (path ->> 0)::name
    JOIN pg_class c ON relnamespace = s.oid AND relname = (path ->> 1)::name
    UNION ALL SELECT n, inhrelid, root, path FROM family JOIN pg_inherits ON inhparent = id)";

/// The columns of the index by which PostgreSQL names a changed row of table `c`, as a JSON array.
const IDENTITY: &str = "(SELECT jsonb_agg(attname ORDER BY attname) FROM pg_index
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
    WHERE indrelid = c.oid AND indimmediate AND indisvalid
        AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)";

const COLUMNS: &str = "(SELECT string_agg(concat_ws('/', attnum, attname, atttypid, atttypmod,
        CASE WHEN atttypid >= 16384 THEN (SELECT string_agg(enumlabel, '/' ORDER BY enumsortorder) FROM pg_type t
            JOIN pg_enum ON enumtypid = ANY (ARRAY[t.oid, typelem, typbasetype]) WHERE t.oid = atttypid) END),
    ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)";

const MEMBERSHIP: &str = "(SELECT concat(p.oid, pubinsert, pubupdate, pubdelete, pubtruncate, '/',
        (SELECT r.oid FROM pg_publication_rel r WHERE prrelid = c.oid AND prpubid = p.oid))
    FROM pg_publication p WHERE pubname = (path ->> 2)::name)";

/// The planner takes the queries on [`FAMILY`] for large ones, and would compile them.
const HORIZON: &str = "SELECT txid_current_snapshot()::text,
    CASE WHEN NOT pg_is_in_recovery() THEN (pg_current_wal_insert_lsn() - '0/0')::text END, 
    current_setting('synchronous_standby_names'), set_config('jit', 'off', true)";

const SETTINGS: &str = "SELECT current_setting('wal_level'), pg_is_in_recovery()::text,
    (rolsuper OR rolreplication)::text, quote_ident(rolname), current_setting('synchronous_standby_names'),
    CASE WHEN NOT pg_is_in_recovery() THEN (SELECT system_identifier FROM pg_control_system()) || '/'
        || ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END
    FROM pg_roles WHERE rolname = session_user";

const SLOT: &str =
    "SELECT (confirmed_flush_lsn - '0/0')::text, (pg_current_wal_lsn() - restart_lsn)::text, slot_name::text
    FROM pg_replication_slots WHERE slot_name = $1::name";

/// How often, and how far apart, a slot is asked for that the last connection may not have let go of yet.
const SLOT_TRIES: usize = 40;
const SLOT_PAUSE: Duration = Duration::from_millis(50);

pub struct Slot {
    pub(super) source: Arc<Postgres>,
    pub(super) place: LogPlace,
}

impl Slot {
    /// Runs statements as one transaction that may write, and that waits for no standby.
    async fn run(&self, text: &str) -> Result<()> {
        let mut lease = self.place.pool.lease(self.place.database.as_deref()).await?.confirm().await?;
        let start = "BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE; SET LOCAL synchronous_commit = local";
        lease.connection().send(&format!("{start}; {text}; COMMIT")).await?;
        lease.release();
        Ok(())
    }

    /// Runs a query on [`FAMILY`].
    async fn about<const N: usize>(
        &self,
        pool: &Arc<Pool>,
        tables: &[Subscription],
        query: &str,
    ) -> Result<Vec<[String; N]>> {
        let paths: Vec<_> = tables.iter().map(|it| [it.table()[0], it.table()[1], &it.publication]).collect();
        let parameters = vec![Value::text(serde_json::json!(paths).to_string())];
        let statement =
            RemoteStatement { repeated: true, ..RemoteStatement::new(format!("{FAMILY} {query}"), parameters) };
        pool.ask(self.place.database.as_deref(), |connection| Box::pin(fetch_rows(connection, statement.clone()))).await
    }

    /// That of a table which is gone is empty.
    async fn signatures(&self, pool: &Arc<Pool>, tables: &[Subscription]) -> Result<Vec<Signature>> {
        let query = format!(
            "SELECT n::text, hashtextextended(string_agg(concat_ws('/', id, relreplident, relpersistence, relrowsecurity,
                    {IDENTITY}, CASE WHEN id = root THEN concat({COLUMNS}, {MEMBERSHIP}) END), ',' ORDER BY id), 0)::text,
                hashtextextended(string_agg(relfilenode::text, ',' ORDER BY id), 0)::text
            FROM family JOIN pg_class c ON c.oid = id GROUP BY n"
        );
        let mut signatures = vec![Signature::default(); tables.len()];
        for [number, definition, contents] in self.about(pool, tables, &query).await? {
            if let Some(signature) = table_at(&number).and_then(|at| signatures.get_mut(at)) {
                *signature = Signature { definition, contents };
            }
        }
        Ok(signatures)
    }

    /// Fails unless the source and the login can replicate, and returns the origin.
    async fn check_source(&self) -> Result<String> {
        let [level, in_recovery, may_replicate, user, standbys, origin] = self.place.row(SETTINGS, &[]).await?;
        if in_recovery == "true" {
            return Err(standby());
        }
        let grant = format!("ALTER ROLE {user} REPLICATION;");
        if level != "logical" {
            let grant = if may_replicate == "true" { "" } else { &grant };
            let remedy = format!("{grant} ALTER SYSTEM SET wal_level = logical; and restart it.");
            return Err(unprepared(format!("wal_level is {level}, and a stream needs logical"), remedy.trim()));
        }
        check_not_synchronous(&standbys)?;
        if may_replicate == "true" && self.confirmed().await?.is_some() {
            return Ok(origin);
        }
        match self.connect().await {
            Ok((wire, origin)) => {
                wire.close().await;
                Ok(origin)
            }
            // Some hosted services give the right by a role, so the attribute alone decides nothing.
            Err(why) if may_replicate != "true" => {
                Err(unentitled("the login may not replicate", grant).detail(why.to_string()))
            }
            Err(why) => Err(why),
        }
    }

    /// Where the slot has been acknowledged to, if it is there and its log has not been removed.
    async fn confirmed(&self) -> Result<Option<u64>> {
        let [confirmed, held] = self.place.row(SLOT, &[&self.place.name]).await?;
        Ok(confirmed.parse().ok().filter(|_| !held.is_empty()))
    }

    async fn flushed(&self) -> Result<u64> {
        let [flushed] = self.place.row("SELECT (pg_current_wal_flush_lsn() - '0/0')::text", &[]).await?;
        Ok(flushed.parse().unwrap_or(0))
    }

    /// Making a slot waits for each transaction that has written anything.
    async fn ensure_slot(&self) -> Result<u64> {
        if let Some(confirmed) = self.confirmed().await? {
            return Ok(confirmed);
        }
        self.give_up().await?;
        let create =
            format!("SELECT pg_create_logical_replication_slot({}, 'pgoutput')", string_literal(&self.place.name));
        self.run(&create).await.map_err(|why| match *why.state() {
            SqlState::CONFIGURATION_LIMIT_EXCEEDED => {
                unprepared(why, "ALTER SYSTEM SET max_replication_slots = <more>; and restart it.")
            }
            _ => why,
        })?;
        Ok(self.confirmed().await?.unwrap_or(0))
    }
}

#[async_trait]
impl Log for Slot {
    async fn subscribe(&self, table: &mut Subscription) -> Result<()> {
        table.origin = self.check_source().await?;
        self.publish(table).await?;
        let confirmed = self.ensure_slot().await?;
        table.position = LogPosition { number: confirmed.max(self.flushed().await?), file_time: 0 };
        table.signature = self.signatures(&self.place.pool, std::slice::from_ref(table)).await?.remove(0);
        self.wait_for_writers(table).await
    }

    async fn span(&self) -> Result<Span> {
        let origin = self.check_source().await?;
        Ok(Span { origin, oldest: self.confirmed().await?.unwrap_or(u64::MAX), newest: self.flushed().await? })
    }

    async fn read(&self, tables: &[Subscription], inbox: &Inbox) -> Result<Lost> {
        let mut tries = 1..SLOT_TRIES;
        loop {
            let Err(why) = self.replicate(tables, inbox).await;
            match *why.state() {
                SqlState::OBJECT_IN_USE if tries.next().is_some() => tokio::time::sleep(SLOT_PAUSE).await,
                // A publication that was dropped fails the slot for good, even if it is made again.
                SqlState::UNDEFINED_OBJECT | SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE | SqlState::UNDEFINED_FILE => {
                    return self.give_up().await.map(|()| Lost(why.to_string()));
                }
                _ => return Err(why),
            }
        }
    }

    async fn horizon(&self, server: &Server, tables: &[Subscription]) -> Result<Horizon> {
        let [snapshot, end, standbys] = first(self.place.rows_on(server.pool(), HORIZON, &[]).await?);
        check_not_synchronous(&standbys)?;
        let end = end.parse().map_err(|_| standby())?;
        // It is `xmin:xmax:open,open`, and the log has only the lower half of each number.
        let mut open: Vec<u32> =
            snapshot.split([':', ',']).skip(1).filter_map(|id| Some(id.parse::<u64>().ok()? as u32)).collect();
        if open.is_empty() {
            bail!(PROTOCOL_VIOLATION, "the source's snapshot is \"{snapshot}\"");
        }
        let next = open.remove(0);
        let sees = move |mark: &Mark| mark.id.wrapping_sub(next).cast_signed() < 0 && !open.contains(&mark.id);
        let signatures = self.signatures(server.pool(), tables).await?;
        Ok(Horizon { end, sees: Box::new(move |marks| marks.iter().map(&sees).collect()), signatures })
    }

    /// Only what is on disk is sent. An asynchronous commit gets there late, and an open transaction's records perhaps
    /// never, so an empty message is committed after them.
    async fn flush(&self) -> Result<()> {
        self.run("SELECT pg_logical_emit_message(true, 'linkwire', '') WHERE pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn()").await
    }

    /// `pg_class` is read in the snapshot, and the functions tell of the present.
    async fn confirm(&self, server: &Server, tables: &[Subscription]) -> Result<u64> {
        let replaced = "SELECT relname::text FROM family JOIN pg_class c ON c.oid = id
            WHERE relfilenode <> coalesce(pg_relation_filenode(id), 0)
                OR root IS DISTINCT FROM to_regclass(format('%I.%I', path ->> 0, path ->> 1))";
        match self.about(server.pool(), tables, replaced).await?.first() {
            Some([name]) => bail!(T_R_SERIALIZATION_FAILURE, "table \"{name}\" was replaced while it was read"),
            None => Ok(0),
        }
    }

    async fn held_bytes(&self) -> Result<Option<u64>> {
        let [_, held] = self.place.row(SLOT, &[&self.place.name]).await?;
        Ok(held.parse().ok())
    }

    async fn give_up(&self) -> Result<()> {
        let name = string_literal(&self.place.name);
        let remove =
            format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {name}");
        let mut tries = 1..SLOT_TRIES;
        loop {
            match self.run(&remove).await {
                Err(why) if *why.state() == SqlState::OBJECT_IN_USE && tries.next().is_some() => {
                    tokio::time::sleep(SLOT_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn tidy(&self, kept: &[Subscription]) -> Result<()> {
        if kept.is_empty() {
            self.give_up().await?;
        }
        self.unpublish_all_but(kept).await
    }

    fn show(&self, position: u64) -> String {
        format!("{:X}/{:X}", position >> 32, position as u32)
    }
}

/// The position of the table that [`FAMILY`] gives this number.
fn table_at(number: &str) -> Option<usize> {
    number.parse::<usize>().ok()?.checked_sub(1)
}

/// The source's commits would wait for a feed that it takes for a synchronous standby, and the feed for them.
fn check_not_synchronous(standbys: &str) -> Result<()> {
    if standbys.contains('*') {
        let problem = "synchronous_standby_names has *, so the source's commits could wait for linkwire";
        return Err(unprepared(problem, "ALTER SYSTEM SET synchronous_standby_names = '<the standbys by name>';"));
    }
    Ok(())
}

fn standby() -> crate::error::Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "a stream needs the primary, and this server is a standby")
        .hint("Link the primary, or with several hosts, add target_session_attrs=primary to the URL.")
}
