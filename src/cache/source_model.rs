//! The comments and foreign keys that a cached table has from the tables that its columns come from.

use std::sync::Arc;

use super::lineage::{Input, Trace};
use super::query::CachedQuery;
use crate::catalog::{SourceForeignKey, SourceModel};
use crate::error::Result;
use crate::query::pushdown::{RemoteRelation, RemoteRows};

pub async fn of(query: &CachedQuery) -> Result<SourceModel> {
    let (lineage, columns, mut model) = (&query.lineage, &query.layout.columns, SourceModel::default());
    for (input, read) in lineage.inputs.iter().enumerate() {
        let (theirs, names): (_, Vec<&String>) = match read {
            _ if lineage.traces.iter().flatten().all(|trace| trace.input != input) => continue,
            Input::Remote(RemoteRelation { server, rows: RemoteRows::Table(table) }) => {
                (Arc::new(server.model(table).await?), table.columns.iter().map(|column| &column.name).collect())
            }
            Input::Cache(metadata) => (metadata.model.clone(), metadata.columns.iter().map(|it| &it.name).collect()),
            _ => continue,
        };
        let local = |name: &str| {
            let trace = Some(Trace { input, column: names.iter().position(|own| *own == name)? });
            Some(columns[lineage.traces.iter().position(|own| *own == trace)?].name.clone())
        };
        for (column, text) in &theirs.comments {
            let is_whole = column.is_empty() && input == 0 && lineage.one_to_one;
            model.comments.extend(local(column).or(is_whole.then(String::new)).map(|name| (name, text.clone())));
        }
        let key = || query.layout.key.iter().map(|at| &columns[*at].name);
        let keys = theirs.keys.iter().filter_map(|it| it.renamed(local));
        model.keys.extend(keys.filter(|it| {
            it.pairs.len() == key().len() && it.pairs.iter().all(|(own, _)| key().any(|name| name == own))
        }));
        for foreign in &theirs.foreign_keys {
            let is_new = model.foreign_keys.iter().all(|known| known.name != foreign.name);
            let columns = foreign.columns.renamed(local).filter(|_| is_new);
            model.foreign_keys.extend(columns.map(|columns| SourceForeignKey { columns, ..foreign.clone() }));
        }
    }
    Ok(model)
}
