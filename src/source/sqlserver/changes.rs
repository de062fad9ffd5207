//! SQL Server's Change Tracking. It is polled, and a position is a version.

use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;

use super::dialect::SqlServerDialect;
use crate::catalog::{LogPosition, Signature, Subscription};
use crate::error::Result;
use crate::source::changes::{Changes, Dirty, Horizon, Inbox, Log, LogPlace, Lost, Mark, Scope, Span};
use crate::source::changes::{first, unentitled, unprepared, unstreamable};
use crate::source::datum::Datum;
use crate::source::dialect::Dialect;
use crate::source::fetch::fetch;
use crate::source::{RemoteStatement, Server, stream};
use crate::types::{Column, Value};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

const VERSION: &str = "SELECT CHANGE_TRACKING_CURRENT_VERSION()";
const OLDEST: &str = "SELECT CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID(@P1))";

const RIGHTS: &str = "SELECT HAS_PERMS_BY_NAME(@P1, 'OBJECT', 'VIEW CHANGE TRACKING'), USER_NAME()";

/// A restore starts a new fork, whose versions may be ones that were used before.
const FORK: &str =
    "SELECT CAST(recovery_fork_guid AS char(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID()";

/// `TRUNCATE` starts a table's tracking anew.
const SIGNATURE: &str = "SELECT t.object_id, t.begin_version,
        (SELECT CHECKSUM_AGG(CHECKSUM(name, column_id, system_type_id, max_length, precision, scale))
        FROM sys.all_columns WHERE object_id = t.object_id)
    FROM sys.change_tracking_tables t WHERE t.object_id = OBJECT_ID(@P1)";

pub struct Tracking(pub(super) LogPlace);

impl Tracking {
    async fn version(&self) -> Result<u64> {
        let [version] = self.0.row(VERSION, &[]).await?;
        version.parse().map_err(|_| untracked())
    }

    /// The least version from which a table's changes are all there, if it is tracked.
    async fn oldest(&self, table: &Subscription) -> Result<Option<u64>> {
        let [version] = self.0.row(OLDEST, &[&full_name(table)]).await?;
        Ok(version.parse().ok())
    }

    /// Asks in the table's database, on the connection that reads the table.
    async fn ask<const N: usize>(&self, server: &Server, table: &Subscription, text: &str) -> Result<[String; N]> {
        let name = full_name(table);
        let (database, text) = match &table.path[..] {
            [database, _, _] => {
                let text = text.replace('\'', "''");
                (None, format!("EXEC {}.sys.sp_executesql N'{text}', N'@P1 nvarchar(600)', @P1", quote(database)))
            }
            _ => (self.0.database.as_deref(), text.to_owned()),
        };
        let parameters = [name.as_str()];
        Ok(first(server.pool().ask(database, |connection| Box::pin(fetch(connection, &text, &parameters))).await?))
    }

    /// Notes the keys that changed after a version. Each comes as it was logged and as its row has it now, since a
    /// collation may take two spellings for one key.
    async fn note_changes(&self, table: &Subscription, since: u64, dirty: &mut Dirty) -> Result<()> {
        let key: Vec<String> = table.key.iter().map(|column| quote(&column.name)).collect();
        let list = |alias: &str| key.iter().map(|name| format!("{alias}.{name}")).collect::<Vec<_>>().join(", ");
        let matching = key.iter().map(|name| format!("t.{name} = c.{name}")).collect::<Vec<_>>().join(" AND ");
        let name = full_name(table);
        let text = format!(
            "SELECT {}, {} FROM CHANGETABLE(CHANGES {name}, @P1) AS c LEFT JOIN {name} AS t ON {matching}",
            list("c"),
            list("t")
        );
        let columns = [&table.key[..], &table.key].concat().into();
        let statement = RemoteStatement::new(text, vec![Value::int(since.cast_signed())]);
        let statement = RemoteStatement { database: self.0.database.clone(), columns, ..statement };
        let mut batches = stream::batches(self.0.pool.clone(), statement);
        while let Some(batch) = batches.try_next().await? {
            for (row, arrays) in
                (0..batch.num_rows()).flat_map(|row| batch.columns().chunks(key.len()).map(move |it| (row, it)))
            {
                let value = |(array, column): (&ArrayRef, &Column)| {
                    Ok(Value { ty: column.ty.clone(), scalar: ScalarValue::try_from_array(array, row)? })
                };
                let values = arrays.iter().zip(&table.key).map(value).collect::<Result<Vec<_>>>()?;
                dirty.note(&table.key, values.iter().map(|value| Some(Datum::of(value))));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Log for Tracking {
    async fn subscribe(&self, table: &mut Subscription) -> Result<()> {
        let (name, Span { origin, newest, .. }) = (full_name(table), self.span().await?);
        let key = self.0.rows::<1>(super::catalog::KEY, &[&name]).await?.concat();
        if key.len() != table.key.len() || !table.key.iter().all(|column| key.contains(&column.name)) {
            return Err(unstreamable(
                table,
                "Change Tracking goes by its primary key, which is not the cached table's",
            ));
        }
        let [may_view, user] = self.0.row(RIGHTS, &[&name]).await?;
        if may_view != "1" {
            let grant = format!("GRANT VIEW CHANGE TRACKING ON {name} TO {};", quote(&user));
            return Err(unentitled("the login may not see the table's changes", grant));
        }
        if self.oldest(table).await?.is_none() {
            return Err(unprepared(
                "the table's changes are not tracked",
                format!("ALTER TABLE {name} ENABLE CHANGE_TRACKING;"),
            ));
        }
        (table.origin, table.position) = (origin, LogPosition { number: newest, file_time: 0 });
        table.signature = signature(self.0.row(SIGNATURE, &[&name]).await?);
        Ok(())
    }

    async fn span(&self) -> Result<Span> {
        let newest = self.version().await?;
        let [fork] = match self.0.row(FORK, &[]).await {
            Err(why) if why.is_connection_failure() => return Err(why),
            // Azure SQL has no such view.
            outcome => outcome.unwrap_or_default(),
        };
        Ok(Span { origin: format!("fork {fork}"), oldest: 0, newest })
    }

    /// The version is read before the changes and their validity after them, so no clean-up in between goes unseen.
    async fn read(&self, tables: &[Subscription], inbox: &Inbox) -> Result<Lost> {
        loop {
            let (last, version) = (inbox.reached().number, self.version().await?);
            if version < last {
                return Ok(Lost("the database's version has gone back".into()));
            }
            let mut changes = Changes::new();
            for (position, table) in
                tables.iter().enumerate().filter(|(_, table)| version > last.max(table.position.number))
            {
                let (since, mut dirty) = (last.max(table.position.number), Dirty::default());
                match self.note_changes(table, since, &mut dirty).await {
                    Err(why) if why.is_connection_failure() => return Err(why),
                    Err(_) => dirty.widen(Scope::Redefined),
                    Ok(()) if self.oldest(table).await?.is_none_or(|oldest| oldest > since) => {
                        dirty.widen(Scope::Redefined)
                    }
                    Ok(()) if dirty.keys.is_empty() && dirty.scope == Scope::Known => continue,
                    Ok(()) => {}
                }
                changes.insert(position, dirty);
            }
            inbox.push(changes, LogPosition { number: version, file_time: 0 }, 0, true);
            let _ = tokio::time::timeout(POLL_INTERVAL, inbox.hurry.notified()).await;
        }
    }

    /// Without snapshot isolation, later reads see at least this version.
    async fn horizon(&self, server: &Server, tables: &[Subscription]) -> Result<Horizon> {
        let (mut end, mut signatures) = (0, Vec::new());
        for table in tables {
            if signatures.is_empty() {
                let [version] = self.ask(server, table, VERSION).await?;
                end = version.parse().map_err(|_| untracked())?;
            }
            signatures.push(signature(self.ask(server, table, SIGNATURE).await?));
        }
        Ok(Horizon {
            end,
            sees: Box::new(move |marks| marks.iter().map(|mark: &Mark| mark.end <= end).collect()),
            signatures,
        })
    }
}

fn signature([id, begin_version, columns]: [String; 3]) -> Signature {
    Signature { definition: format!("{id}/{columns}"), contents: begin_version }
}

fn untracked() -> crate::error::Error {
    let remedy =
        "ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON; ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON;";
    unprepared("Change Tracking is off in the database", remedy)
}

fn quote(name: &str) -> String {
    SqlServerDialect::CURRENT.quote(name)
}

fn full_name(table: &Subscription) -> String {
    table.table().map(quote).join(".")
}
