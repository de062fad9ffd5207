//! Adding indexes to a table and dropping them. As in SQL Server, an index's name is its table's own affair.

use super::Session;
use crate::catalog::{Object, Relation};
use crate::engine::Caller;
use crate::error::Result;
use crate::sql::{IndexDefinition, IndexRole, Name, QualifiedName, TableChange};
use crate::store::find_column;
use crate::{bail, error};

impl Session {
    pub(super) async fn alter_table(
        &self,
        caller: &Caller,
        name: &QualifiedName,
        changes: Vec<TableChange>,
    ) -> Result<()> {
        let definitions = self.instance.engine.catalog.definitions();
        let table = definitions.get(name, &caller.search_path)?;
        definitions.rights(&caller.user).require_owner(&Object::Relation(table.id))?;
        // Each change is tried on a copy first, which settles names and tells what is to be skipped.
        let (mut trial, mut settled) = (Relation::clone(table), Vec::new());
        for mut change in changes {
            let lenient = match &mut change {
                TableChange::AddIndex { index, if_not_exists } => {
                    self.settle_index(index, &trial).map(|()| *if_not_exists)?
                }
                TableChange::DropIndex { if_exists, .. } => *if_exists,
            };
            match apply(&mut trial, &change) {
                Ok(()) => settled.push(change),
                Err(error) => self.skip_if(lenient && trial.indexes_mut().is_some(), error)?,
            }
        }
        let edit = move |table: &mut Relation| settled.iter().try_for_each(|change| apply(table, change));
        self.instance.caches.redefine(table, edit, self.progress()).await
    }

    /// Gives a new index its id, its columns their own spellings, and if need be, a name.
    fn settle_index(&self, index: &mut IndexDefinition, table: &Relation) -> Result<()> {
        if index.role == IndexRole::PrimaryKey {
            return Err(error!(INVALID_TABLE_DEFINITION, "a cached table's primary key is one of its options")
                .hint("Use ALTER CACHED TABLE ... SET (primary_key = 'columns')."));
        }
        for key in &mut index.keys {
            let column = &table.columns[find_column(&table.label(), &key.column, &table.columns)?];
            key.column = Name::exact(&column.name);
            if column.ty.is_float() {
                self.notice(format!(
                    "no query is answered through column \"{}\" of an index, as it is a float",
                    column.name
                ));
            }
        }
        if index.name.is_empty() {
            let columns: Vec<&str> = index.keys.iter().map(|key| key.column.text.as_str()).collect();
            let suffix = if index.role == IndexRole::UniqueConstraint { "key" } else { "idx" };
            let stem = format!("{}_{}_{suffix}", table.name, columns.join("_"));
            let mut names = [stem.clone()].into_iter().chain((1..).map(|number| format!("{stem}{number}")));
            index.name = names.find(|name| table.indexes().iter().all(|old| old.name != *name)).unwrap_or_default();
        }
        if std::mem::take(&mut index.tuned) {
            self.notice(format!("index \"{}\" is sized to its rows, and needs no storage options", index.name));
        }
        index.id = self.instance.edit(|definitions| Ok(definitions.new_id().0))?;
        Ok(())
    }

    pub(super) async fn drop_indexes(&self, caller: &Caller, names: &[QualifiedName], if_exists: bool) -> Result<()> {
        for QualifiedName { schema, name } in names {
            let definitions = self.instance.engine.catalog.definitions();
            let named = schema.as_ref().map(|schema| definitions.get_schema(schema)).transpose()?;
            let is_searched =
                |table: &Relation| named.map_or(caller.search_path.contains(&table.schema), |it| it == table.schema);
            let has_it = |table: &Relation| table.indexes().iter().any(|index| name.matches(&index.name));
            let mut owners = definitions.relations.values().filter(|table| is_searched(table) && has_it(table));
            match (owners.next(), owners.next()) {
                (None, _) => self.skip_if(if_exists, error!(UNDEFINED_OBJECT, "index \"{name}\" does not exist"))?,
                (Some(table), None) => {
                    let table =
                        QualifiedName { schema: Some(Name::exact(&table.schema)), name: Name::exact(&table.name) };
                    self.alter_table(caller, &table, vec![TableChange::DropIndex { name: name.clone(), if_exists }])
                        .await?;
                }
                (Some(first), Some(second)) => {
                    return Err(error!(
                        AMBIGUOUS_ALIAS,
                        "both {} and {} have an index \"{name}\"",
                        first.label(),
                        second.label()
                    )
                    .hint("Write DROP INDEX name ON table."));
                }
            }
        }
        Ok(())
    }
}

fn apply(table: &mut Relation, change: &TableChange) -> Result<()> {
    let label = table.label();
    let Some(indexes) = table.indexes_mut() else { bail!(WRONG_OBJECT_TYPE, "{label} cannot have indexes") };
    match change {
        TableChange::AddIndex { index, .. }
            if indexes.iter().any(|old| Name::plain(&index.name).matches(&old.name)) =>
        {
            bail!(DUPLICATE_TABLE, "{label} already has an index \"{}\"", index.name)
        }
        TableChange::AddIndex { index, .. } => indexes.push(index.clone()),
        TableChange::DropIndex { name, .. } => {
            let found = name.find_local(indexes.iter().enumerate(), |(_, index)| &index.name)?;
            let missing = || error!(UNDEFINED_OBJECT, "{label} has no index \"{name}\"");
            indexes.remove(found.ok_or_else(missing)?.0);
        }
    }
    Ok(())
}
