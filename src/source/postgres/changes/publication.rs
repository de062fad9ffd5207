//! Getting a table into a publication, without making the application's writes fail.

use std::slice;
use std::time::Duration;

use super::{IDENTITY, Slot};
use crate::catalog::Subscription;
use crate::error::{Result, SqlState};
use crate::source::changes::{unentitled, unprepared, unstreamable};
use crate::sql::quoted;

/// Lists the publications that carry every change of a table. Those of other feeds may go at any time.
const CARRYING: &str = "SELECT pubname::text FROM pg_publication p
    WHERE pubinsert AND pubupdate AND pubdelete AND pubtruncate AND (pubname = $3::name OR pubname !~ '^linkwire_[0-9a-f]{24}$')
    AND (SELECT bool_or(carries AND id = root) OR bool_and(carries) FILTER (WHERE is_leaf)
            OR EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND pubname = $3::name
                AND prrelid = format('%I.%I', $1, $2)::regclass)
        FROM to_regclass(format('%I.%I', $1, $2)) root,
            LATERAL (SELECT root::oid, false UNION SELECT relid, isleaf FROM pg_partition_tree(root)) family(id, is_leaf),
            LATERAL (SELECT EXISTS (SELECT FROM pg_publication_tables t JOIN pg_namespace s ON nspname = schemaname
                JOIN pg_class c ON relnamespace = s.oid AND relname = tablename
                WHERE t.pubname = p.pubname AND c.oid = id AND to_jsonb(t) ->> 'rowfilter' IS NULL)) c(carries))
    ORDER BY pubname <> $3::name, puballtables, pubname";

const MEMBERS: &str =
    "SELECT nspname::text, relname::text FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
    JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace s ON s.oid = relnamespace WHERE pubname = $1::name";

const OWN: &str =
    "SELECT current_setting('server_version_num'), (SELECT oid::text FROM pg_publication WHERE pubname = $1::name)";

/// Lists the transactions that are writing to a table. `virtualtransaction` does not change when one is prepared.
const WRITERS: &str = "SELECT DISTINCT virtualtransaction FROM pg_locks
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation IN (SELECT id FROM family)
        AND granted AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')";

impl Slot {
    /// Puts the table into the feed's own publication, or if the login may not, finds one that has it.
    pub(super) async fn publish(&self, table: &mut Subscription) -> Result<()> {
        let own = &self.place.name;
        let [schema, name] = table.table();
        let (full_name, parameters) = (full_name(table.table()), [schema, name, own]);
        if let Err(why) = self.check_identity(table).await {
            // It may have lost its key since it was published.
            if !why.is_connection_failure() {
                self.unpublish(|member| member == [schema, name]).await?;
            }
            return Err(why);
        }
        let [mut found] = self.place.row(CARRYING, &parameters).await?;
        if found != *own {
            match self.add(&full_name).await {
                Ok(()) => found = own.clone(),
                Err(why) if *why.state() != SqlState::INSUFFICIENT_PRIVILEGE => return Err(why),
                Err(why) if found.is_empty() => {
                    let remedy =
                        format!("CREATE PUBLICATION {} FOR TABLE {full_name};", quoted(&format!("linkwire_{name}")));
                    let problem = "no publication has the table, and the login may not publish it";
                    return Err(unentitled(problem, remedy).detail(why.to_string()));
                }
                Err(_) => {}
            }
        }
        table.publication = found;
        Ok(())
    }

    async fn add(&self, table: &str) -> Result<()> {
        let own = &self.place.name;
        let [version, exists] = self.place.row(OWN, &[own]).await?;
        if exists.is_empty() {
            // Without this, PostgreSQL 18 refuses to update a row whose identity has a generated column.
            let options =
                if version.parse().unwrap_or(0) >= 180_000 { " WITH (publish_generated_columns = stored)" } else { "" };
            self.run(&format!("CREATE PUBLICATION {own}{options}")).await?;
        }
        match self.run(&format!("ALTER PUBLICATION {own} ADD TABLE ONLY {table}")).await {
            Err(why) if *why.state() != SqlState::DUPLICATE_OBJECT => Err(why),
            // Someone may have narrowed it.
            _ => self.run(&format!("ALTER PUBLICATION {own} SET (publish = 'insert, update, delete, truncate')")).await,
        }
    }

    /// A published table without a replica identity refuses `UPDATE` and `DELETE`.
    async fn check_identity(&self, table: &Subscription) -> Result<()> {
        let query = format!(
            "SELECT id::regclass::text, relkind::text, relpersistence::text, relreplident::text, {IDENTITY}::text,
                (id <> root AND NOT relispartition)::text,
                EXISTS (SELECT FROM pg_attribute WHERE attrelid = id AND attgenerated = 'v')::text
            FROM family JOIN pg_class c ON c.oid = id"
        );
        let family = self.about(&self.place.pool, slice::from_ref(table), &query).await?;
        for [name, kind, persistence, identity, columns, inherits, has_virtual] in family {
            let columns: Vec<String> = serde_json::from_str(&columns).unwrap_or_default();
            let is_named = table.key.iter().all(|column| columns.contains(&column.name));
            let reason = match (kind.as_str(), identity.as_str()) {
                _ if inherits == "true" => "other tables inherit from it",
                ("r" | "p", _) if persistence != "p" => "it is unlogged",
                ("r", "f") if has_virtual == "true" => "its replica identity is FULL, and it has a virtual column",
                ("r", "f") => continue,
                ("r" | "p", _) if is_named => continue,
                // A new partition takes its key, and not its replica identity.
                ("p", _) => "it is partitioned, and the cached table's key is not its primary key",
                ("r", _) => {
                    let problem = match columns.is_empty() {
                        true => {
                            format!("table {name} has no replica identity, so publishing it would fail its updates")
                        }
                        false => format!(
                            "the replica identity of table {name} is ({}), and not the cached table's key",
                            columns.join(", ")
                        ),
                    };
                    return Err(unprepared(problem, format!("ALTER TABLE {name} REPLICA IDENTITY FULL;")));
                }
                _ => "it is a view or a foreign table, or has one as a partition",
            };
            return Err(unstreamable(table, reason));
        }
        Ok(())
    }

    /// The log lacks what these wrote before the table was published. One may also have committed and not be visible yet.
    pub(super) async fn wait_for_writers(&self, table: &Subscription) -> Result<()> {
        let writers = || self.about::<1>(&self.place.pool, slice::from_ref(table), WRITERS);
        let mut open = writers().await?;
        if open.is_empty() {
            return Ok(());
        }
        while !open.is_empty() {
            tokio::time::sleep(Duration::from_millis(20)).await;
            let now = writers().await?;
            open.retain(|writer| now.contains(writer));
        }
        // After decoding such a transaction, older servers remember the table as unpublished until its publications change.
        if table.publication == self.place.name {
            let (passing, name) = (format!("{}_", self.place.name), full_name(table.table()));
            self.run(&format!("CREATE PUBLICATION {passing} FOR TABLE ONLY {name}; DROP PUBLICATION {passing}"))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn unpublish_all_but(&self, kept: &[Subscription]) -> Result<()> {
        if kept.is_empty() {
            return self.run(&format!("DROP PUBLICATION IF EXISTS {}", self.place.name)).await;
        }
        self.unpublish(|member| kept.iter().all(|table| table.table() != member)).await
    }

    async fn unpublish(&self, is_unwanted: impl Fn([&str; 2]) -> bool) -> Result<()> {
        for [schema, name] in self.place.rows(MEMBERS, &[&self.place.name]).await? {
            if is_unwanted([&schema, &name]) {
                let remove =
                    format!("ALTER PUBLICATION {} DROP TABLE ONLY {}", self.place.name, full_name([&schema, &name]));
                self.run(&format!("SET LOCAL lock_timeout = '2s'; {remove}")).await?;
            }
        }
        Ok(())
    }
}

fn full_name(path: [&str; 2]) -> String {
    path.map(quoted).join(".")
}
