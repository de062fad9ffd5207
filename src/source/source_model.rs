//! A table's comments, indexes and foreign keys, from the three queries that each driver has for them.

use std::collections::BTreeMap;

use super::RemoteTable;
use crate::catalog::{SourceColumns, SourceForeignKey, SourceModel};
use crate::sql::{IndexDefinition, IndexKey, IndexRole, Name, OnChange};

/// The parts of one index or key are in order, and next to each other.
#[derive(Default)]
pub struct ModelRows {
    /// A column, or for the table nothing, and its comment.
    pub comments: Vec<[String; 2]>,
    /// A column that the source fills in, and how.
    pub defaults: Vec<[String; 2]>,
    /// An index, `1` if it is unique, a column or for an expression nothing, and `1` if that descends.
    pub indexes: Vec<[String; 4]>,
    /// A foreign key, its column, the schema, table and column that it refers to, and its actions on update and delete.
    pub foreign_keys: Vec<[String; 7]>,
}

impl ModelRows {
    /// `place` is the table's server, database, schema and name. The local columns have the source's names.
    pub fn into_model(self, place: [String; 4], table: &RemoteTable) -> SourceModel {
        let is_shown = |name: &String| table.visible().iter().any(|column| column.name == *name);
        let key_of = |names: Vec<&String>| SourceColumns {
            table: place.clone(),
            pairs: names.into_iter().map(|name| (name.clone(), name.clone())).collect(),
        };
        let comments: BTreeMap<_, _> = self.comments.into_iter().map(|[column, text]| (column, text)).collect();
        let defaults = self.defaults.into_iter().map(|[column, text]| (column, text)).collect();
        let mut model = SourceModel { comments, defaults, rows: table.rows, ..SourceModel::default() };
        model.comments.retain(|column, text| !text.is_empty() && (column.is_empty() || is_shown(column)));
        if !table.primary_key.is_empty() {
            model.keys.push(key_of(table.primary_key.iter().map(|at| &table.columns[*at].name).collect()));
        }
        for parts in self.indexes.chunk_by(|a, b| a[0] == b[0]).filter(|parts| parts.iter().all(|it| is_shown(&it[2])))
        {
            let [name, is_unique, ..] = &parts[0];
            let key = |[.., column, descends]: &[String; 4]| IndexKey {
                column: Name::exact(column),
                descending: descends == "1",
                collation: None,
            };
            let role = if is_unique == "1" { IndexRole::Unique } else { IndexRole::Plain };
            let index = IndexDefinition::new(Some(Name::exact(name)), role);
            model.indexes.push(IndexDefinition { keys: parts.iter().map(key).collect(), ..index });
            model.keys.extend((role == IndexRole::Unique).then(|| key_of(parts.iter().map(|it| &it[2]).collect())));
        }
        for parts in self.foreign_keys.chunk_by(|a, b| a[0] == b[0]) {
            let [name, _, schema, parent, _, on_update, on_delete] = &parts[0];
            let columns = SourceColumns {
                table: [&place[0], &place[1], schema, parent].map(String::clone),
                pairs: parts.iter().map(|part| (part[1].clone(), part[4].clone())).collect(),
            };
            let [on_update, on_delete] = [on_update, on_delete].map(|words| action(words));
            model.foreign_keys.push(SourceForeignKey { name: name.clone(), columns, on_update, on_delete });
        }
        model
    }
}

fn action(words: &str) -> OnChange {
    match words.replace('_', " ").as_str() {
        "CASCADE" => OnChange::Cascade,
        "SET NULL" => OnChange::SetNull,
        _ => OnChange::Refuse,
    }
}
