//! The query of a view or cached table, as it would have to be written today to mean what it is bound to.

use super::{BoundRelation, Definitions, Relation, RelationKind};
use crate::error::Result;
use crate::sql::{self, QualifiedName, quoted};

impl Definitions {
    /// `spell` gives a name for a relation, or `None` if its bare name finds it.
    pub fn query_text(&self, stored: &Relation, spell: impl Fn(&Relation) -> Option<String>) -> Result<String> {
        let mut text = stored.query.clone();
        for reference in sql::table_references(&sql::parse_query(&text, stored.dialect)?).into_iter().rev() {
            let Ok(name) = QualifiedName::from_parts(reference.parts) else { continue };
            let Some(bound) = stored.bindings.find(&name, &stored.search_path)? else { continue };
            let Some(table) = self.relations.get(&bound.id) else { continue };
            let is_renamed = table.name != bound.name;
            let mut new = match spell(table) {
                Some(name) => name,
                None if is_renamed || table.schema != bound.schema => quoted(&table.name),
                None => text[reference.place.clone()].into(),
            };
            let columns = known_columns(stored, bound, table);
            if let Some(columns) = &columns {
                new = format!("(SELECT {columns} FROM {new})");
            }
            if !reference.has_alias && (is_renamed || columns.is_some()) {
                new = format!("{new} AS {}", quoted(&bound.name));
            }
            text.replace_range(reference.place, &new);
        }
        Ok(text)
    }
}

impl Relation {
    /// The names of a view's columns in parentheses, unless they are those that its query gives them.
    pub fn column_list(&self) -> Option<String> {
        let names = || self.columns.iter().map(|column| &column.name);
        matches!(&self.kind, RelationKind::View { outputs, .. } if !outputs.iter().eq(names()))
            .then(|| format!("({})", names().map(|name| quoted(name)).collect::<Vec<_>>().join(", ")))
    }
}

/// The select list that gives a table the columns which a query knows it by, unless it has just those.
fn known_columns(stored: &Relation, bound: &BoundRelation, table: &Relation) -> Option<String> {
    let exists = |name: &String| table.columns.iter().any(|column| column.name == *name);
    let known: Vec<_> = bound.columns.iter().filter(|column| exists(&column.name)).collect();
    // A cached table gains the columns that its tables do.
    let has_no_others = known.len() == table.columns.len() || stored.cache_options().is_some();
    if known.is_empty() || has_no_others && known.iter().all(|column| column.label == column.name) {
        return None;
    }
    let items = known.iter().map(|column| match column.label == column.name {
        true => quoted(&column.name),
        false => format!("{} AS {}", quoted(&column.name), quoted(&column.label)),
    });
    Some(items.collect::<Vec<_>>().join(", "))
}
