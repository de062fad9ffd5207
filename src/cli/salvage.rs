//! `linkwire salvage`: turns the rows that `storage` can still read from a damaged data folder into new tables.

use std::sync::Arc;

use super::config::Config;
use super::serve::{ADMIN, given_password, random_password, show_password};
use crate::catalog::{Relation, RelationKind, Schema, User};
use crate::error::Result;
use crate::server::Verifier;
use crate::sql::{ColumnRule, TableShape};
use crate::storage::{self, Budget, Part, Salvage, SalvagedRows};
use crate::txn::{Database, Transaction};
use crate::types::Zone;

const SCHEMA: &str = "salvaged";

pub async fn run(config: &Config) -> Result<()> {
    // The rows are held twice for a moment, and refusing them would help nobody.
    let budget = Budget::new(usize::MAX / 2);
    let Salvage { disk, set_aside, catalog_is_new, tables, skipped } = storage::salvage(&config.data_dir, &budget)?;
    let database = Database::open(disk, budget, |_| Ok(()))?;
    let mut txn = database.transaction(0);
    let mut new_password = None;
    if database.definitions().oldest_admin().is_none() {
        let password = given_password().unwrap_or_else(|| new_password.insert(random_password()).clone());
        let verifier = Some(Verifier::store(&password)?);
        txn.define(|editor| {
            editor.put_user(User { verifier, admin: true, login: true, ..User::new(editor.new_id(), ADMIN) });
            Ok(())
        })
        .await?;
    }
    let mut report = Vec::new();
    for table in tables {
        let origin =
            table.known.as_ref().map_or_else(|| "a table that the catalog does not have".into(), |known| known.label());
        let count = table.rows.rows();
        report.push(format!("{SCHEMA}.{} has {count} rows of {origin}.", store(&mut txn, table).await?.name));
    }
    txn.commit().await?;
    database.close().await?;

    if catalog_is_new {
        println!("The catalog could not be read, so there is a new one, without the old definitions and users.");
    }
    if let Some(place) = &set_aside {
        println!("The files that the catalog does not list are now in {}", place.display());
    }
    report.iter().for_each(|line| println!("{line}"));
    skipped.iter().for_each(|path| println!("No rows could be read from {}", path.display()));
    match report.is_empty() {
        true if skipped.is_empty() => println!("There were no rows to salvage. The server can be started."),
        true => println!("No rows could be salvaged. The server can be started."),
        false => println!("These may lack recent changes and hold deleted rows. The server can be started."),
    }
    if let Some(password) = new_password {
        show_password(ADMIN, &password);
    }
    Ok(())
}

/// Creates a table of the rows, without keys or other rules.
async fn store(txn: &mut Transaction, SalvagedRows { id, rows, .. }: SalvagedRows) -> Result<Arc<Relation>> {
    // The last column holds the row ids.
    let columns = rows.layout.columns.split_last().map_or(&[][..], |(_, columns)| columns);
    let table = txn
        .define(|editor| {
            if !editor.schemas.contains_key(SCHEMA) {
                editor.put_schema(SCHEMA, Schema { owner: None, properties: Vec::new() });
            }
            let mut names = (0..).map(|number| {
                format!("table_{}{}", id.0, if number > 0 { format!("_{number}") } else { String::new() })
            });
            let name = names.find(|name| editor.namesakes(SCHEMA, name).next().is_none()).unwrap_or_default();
            let rules = vec![ColumnRule::default(); columns.len()];
            let kind = RelationKind::Table(TableShape { rules, zone: Zone::UTC.to_string(), ..TableShape::default() });
            let blank =
                Relation::new(editor.new_id(), (SCHEMA.into(), name), editor.oldest_admin().unwrap_or(ADMIN), kind);
            Ok(editor.put_relation(Relation { columns: columns.to_vec(), ..blank }))
        })
        .await?;
    txn.create_table(&table)?;
    let mut edit = txn.edit(&table)?;
    for batch in rows.parts.iter().flat_map(Part::live_rows) {
        edit.insert_rows(&batch?.columns()[..columns.len()])?;
    }
    txn.finish_edit(&mut edit).await.map(|_| table)
}
