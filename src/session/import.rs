//! `IMPORT FOREIGN SCHEMA`: a source's tables under local names, so that tools can browse them.
//!
//! A foreign table is a view of one four-part name that also remembers the table's key and which
//! columns are never NULL. Importing again brings the ones that exist up to date.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::Session;
use crate::catalog::{Definitions, Object, Reads, Relation, RelationId, RelationKind};
use crate::error::Result;
use crate::functions::quote_ident;
use crate::query::Caller;
use crate::source::{RemoteTable, Server, TablePath};
use crate::sql::{Import, Name, Privilege};
use crate::types::Column;
use crate::{bail, error};

/// Tables that are described at once. It leaves most of a pool to queries.
const AT_ONCE: usize = 3;
const TABLES_PER_NOTICE: usize = 500;

impl Session {
    pub(super) async fn import(&self, caller: &Caller, import: &Import) -> Result<()> {
        let server = self.usable_server(&import.server)?;
        local_schema(&self.instance.engine.catalog.definitions(), caller, &import.into)?;
        let paths = chosen(server.tables_in(import.database.as_ref(), &import.schema).await?, import)?;
        let tables = self.describe_all(&server, paths).await?;
        self.instance.edit(|definitions| {
            if !definitions.servers.contains_key(server.name())
                && !self.instance.configured.load().contains_key(server.name())
            {
                bail!(T_R_SERIALIZATION_FAILURE, "server \"{}\" was dropped meanwhile", server.name());
            }
            let schema = local_schema(definitions, caller, &import.into)?;
            let in_schema = definitions.relations.values().filter(|relation| relation.schema == schema);
            let existing: HashMap<_, _> = in_schema.map(|relation| (relation.name.clone(), relation.clone())).collect();
            for (path, table) in &tables {
                let mut new = foreign_table(&server, path, table, &schema, &caller.user);
                new.id = match existing.get(&new.name) {
                    None => definitions.new_id(),
                    Some(old) if matches!(old.kind, RelationKind::Foreign { .. }) && old.query == new.query => {
                        definitions.rights(&caller.user).require_owner(&Object::Relation(old.id))?;
                        new.owner.clone_from(&old.owner);
                        old.id
                    }
                    Some(old) => {
                        return Err(error!(DUPLICATE_TABLE, "{} already exists", old.label())
                            .hint("Import into another schema, or leave the table out with EXCEPT."));
                    }
                };
                definitions.relations.insert(new.id, Arc::new(new));
            }
            Ok(())
        })
    }

    /// A table that cannot be described, such as a broken view, is passed over with a warning.
    async fn describe_all(
        &self,
        server: &Arc<Server>,
        paths: Vec<TablePath>,
    ) -> Result<Vec<(TablePath, Arc<RemoteTable>)>> {
        let (count, mut tables) = (paths.len(), Vec::new());
        let describe = |path: TablePath| {
            let server = server.clone();
            async move { (server.listed_table(&path).await, path) }
        };
        let mut described = stream::iter(paths).map(describe).buffered(AT_ONCE);
        while let Some((outcome, path)) = described.next().await {
            match outcome {
                Ok(table) => tables.push((path, table)),
                Err(error) if ["08", "28", "53", "57"].iter().any(|class| error.state().code().starts_with(class)) => {
                    return Err(error);
                }
                Err(error) => self.warn(error.about(format_args!("table \"{}\" is not imported", path.table))),
            }
            if !tables.is_empty() && tables.len() % TABLES_PER_NOTICE == 0 {
                self.notice(format!("described {} of {count} tables", tables.len()));
            }
        }
        Ok(tables)
    }
}

/// A schema that the caller may create in.
fn local_schema(definitions: &Definitions, caller: &Caller, name: &Name) -> Result<String> {
    let schema = definitions.get_schema(name)?.to_owned();
    definitions.rights(&caller.user).require(Privilege::Create, &Object::Schema(schema.clone())).map(|()| schema)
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

fn foreign_table(server: &Server, path: &TablePath, table: &RemoteTable, schema: &str, owner: &str) -> Relation {
    let exactly = |name: &str| if quote_ident(name) == name { format!("\"{name}\"") } else { quote_ident(name) };
    let part = |name: &Option<Name>| name.as_ref().map(|name| exactly(&name.text)).unwrap_or_default();
    let parts = [exactly(server.name()), part(&path.database), part(&path.schema), exactly(&path.table.text)];
    let not_null = (0..table.columns.len()).filter(|position| !table.columns[*position].nullable).collect();
    Relation {
        id: RelationId(0),
        schema: schema.into(),
        name: path.table.text.clone(),
        owner: owner.into(),
        query: format!("SELECT * FROM {}", parts.join(".")),
        search_path: Vec::new(),
        columns: table.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect(),
        reads: Reads { servers: [server.name().to_owned()].into(), ..Reads::default() },
        kind: RelationKind::Foreign { primary_key: table.primary_key.clone(), not_null },
    }
}
