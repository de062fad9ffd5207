//! `IMPORT FOREIGN SCHEMA`: a source's tables under local names, so that tools can browse them.
//!
//! A foreign table is a view of one four-part name that also remembers the table's key, which
//! columns are never NULL, and its `SourceModel`. Importing again brings the ones that exist up to date.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::relations::refuse_twin;
use crate::catalog::SourceModel;
use crate::catalog::{Definitions, Object, Reads, Relation, RelationId, RelationKind};
use crate::command::Context;
use crate::error;
use crate::error::Result;
use crate::functions::quote_ident;
use crate::source::{RemoteTable, Server, TablePath};
use crate::sql::{Import, Name, Privilege};
use crate::txn::Transaction;
use crate::types::Column;

/// Tables that are described at once. It leaves most of a pool to queries.
const AT_ONCE: usize = 3;
const TABLES_PER_NOTICE: usize = 500;

pub async fn run(txn: &mut Transaction, cx: &Context, import: &Import) -> Result<()> {
    let server = cx.usable_server(txn, &import.server)?;
    let schema = local_schema(&txn.view().definitions, cx, &import.into)?;
    let paths = chosen(server.tables_in(import.database.as_ref(), &import.schema).await?, import)?;
    let tables = describe_all(cx, &server, paths).await?;
    txn.define(|editor| {
        for (path, table, mut model) in tables {
            let old = editor.namesakes(&schema, &path.table.text).find(|old| old.name == path.table.text);
            for index in &mut model.indexes {
                let known =
                    old.into_iter().flat_map(|old| old.imported_indexes()).find(|known| known.name == index.name);
                index.id = known.map_or_else(|| editor.new_id().0, |known| known.id);
            }
            let mut new = foreign_table(&server, &path, &table, model, &schema, &cx.user);
            match old {
                None => {
                    refuse_twin(editor, &schema, &new.name, &cx.user)?;
                    new.id = editor.new_id();
                    new.named_at = new.id;
                }
                Some(old) if matches!(old.kind, RelationKind::Foreign { .. }) && old.query == new.query => {
                    editor.rights(&cx.user).require_owner(&Object::Relation(old.id))?;
                    (new.id, new.named_at, new.owner) = (old.id, old.named_at, old.owner.clone());
                    new.properties.clone_from(&old.properties);
                }
                Some(old) => {
                    return Err(error!(DUPLICATE_TABLE, "{} already exists", old.label())
                        .hint("Import into another schema, or leave the table out with EXCEPT."));
                }
            }
            editor.put_relation(new);
        }
        Ok(())
    })
    .await
}

/// A table that cannot be described, such as a broken view, is passed over with a warning.
async fn describe_all(
    cx: &Context,
    server: &Arc<Server>,
    paths: Vec<TablePath>,
) -> Result<Vec<(TablePath, Arc<RemoteTable>, SourceModel)>> {
    let (count, mut tables) = (paths.len(), Vec::new());
    let describe = |path: TablePath| {
        let server = server.clone();
        async move {
            let described = async {
                let table = server.listed_table(&path).await?;
                Result::<_>::Ok((server.model(&table).await?, table))
            };
            (described.await, path)
        }
    };
    let mut described = stream::iter(paths).map(describe).buffered(AT_ONCE);
    while let Some((outcome, path)) = described.next().await {
        match outcome {
            Ok((model, table)) => tables.push((path, table, model)),
            Err(error) if ["08", "28", "53", "57"].iter().any(|class| error.state().code().starts_with(class)) => {
                return Err(error);
            }
            Err(error) => cx.warn(error.about(format_args!("table \"{}\" is not imported", path.table))),
        }
        if !tables.is_empty() && tables.len() % TABLES_PER_NOTICE == 0 {
            cx.progress(format!("described {} of {count} tables", tables.len()));
        }
    }
    Ok(tables)
}

/// A schema that the caller may create in.
fn local_schema(definitions: &Definitions, cx: &Context, name: &Name) -> Result<String> {
    let schema = definitions.get_schema(name)?.to_owned();
    definitions.rights(&cx.user).require(Privilege::Create, &Object::Schema(schema.clone())).map(|()| schema)
}

/// The tables that `LIMIT TO` or `EXCEPT` leaves. A name in either must be a table's.
fn chosen(mut paths: Vec<TablePath>, import: &Import) -> Result<Vec<TablePath>> {
    let (mut listed, mut alike) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
    let folded = |name: &Name| name.text.chars().flat_map(char::to_lowercase).collect::<String>();
    paths.iter().for_each(|path| alike.entry(folded(&path.table)).or_default().push(path));
    for name in &import.listed {
        let Some(path) = name.find(alike.get(&folded(name)).into_iter().flatten(), |path| &path.table.text)? else {
            return Err(error!(UNDEFINED_TABLE, "table \"{name}\" does not exist in schema \"{}\"", import.schema)
                .suggest(&name.text, paths.iter().map(|path| &path.table.text)));
        };
        listed.insert(path.table.clone());
    }
    paths.retain(|path| listed.contains(&path.table) == import.only_listed);
    Ok(paths)
}

fn foreign_table(
    server: &Server,
    path: &TablePath,
    table: &RemoteTable,
    model: SourceModel,
    schema: &str,
    owner: &str,
) -> Relation {
    let exactly = |name: &str| if quote_ident(name) == name { format!("\"{name}\"") } else { quote_ident(name) };
    let part = |name: &Option<Name>| name.as_ref().map(|name| exactly(&name.text)).unwrap_or_default();
    let parts = [exactly(server.name()), part(&path.database), part(&path.schema), exactly(&path.table.text)];
    let columns = table.visible();
    let not_null = (0..columns.len()).filter(|position| !columns[*position].nullable).collect();
    let primary_key =
        Some(table.primary_key.clone()).filter(|key| key.iter().all(|position| *position < columns.len()));
    let kind = RelationKind::Foreign { primary_key: primary_key.unwrap_or_default(), not_null, model: Arc::new(model) };
    Relation {
        query: format!("SELECT * FROM {}", parts.join(".")),
        columns: columns
            .iter()
            .map(|column| Column {
                facets: server.dialect().facets(column),
                ..Column::new(&column.name, column.ty.clone())
            })
            .collect(),
        reads: Reads { servers: [server.name().to_owned()].into(), ..Reads::default() },
        ..Relation::new(RelationId(0), (schema.into(), path.table.text.clone()), owner, kind)
    }
}
