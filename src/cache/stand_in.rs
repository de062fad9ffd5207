//! What a cached table with `stands_in` keeps of its source table. `query::stand_in` uses it.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;

use super::lineage::Trace;
use super::query::CachedQuery;
use crate::catalog::StandIn;
use crate::error::Result;
use crate::source::RemoteColumn;
use crate::storage::Version;
use crate::types::Column;

/// The table's names are taken from `known` if there is one, which saves asking the source.
pub async fn of(query: &CachedQuery, known: Option<&Version>) -> Result<Option<Arc<StandIn>>> {
    if !query.stands_in {
        return Ok(None);
    }
    let (server, table) = query.sole_table("stands_in")?;
    let (path, may_omit, has_twin) = match known.and_then(|version| version.metadata.stand_in.as_deref()) {
        Some(known) => (known.path.clone(), known.may_omit, known.has_twin),
        None => server.naming_of(table).await?,
    };
    let column =
        |it: &RemoteColumn| Column { facets: server.dialect().facets(it), ..Column::new(&it.name, it.ty.clone()) };
    let cached_at = |(column, remote): (usize, &RemoteColumn)| {
        let mut cached = query.lineage.traces.iter().zip(&query.layout.columns);
        cached.position(|(trace, own)| *trace == Some(Trace { input: 0, column }) && own.ty == remote.ty)
    };
    Ok(Some(Arc::new(StandIn {
        server: server.name().into(),
        address: server.status().address,
        login: server.login().map(String::from),
        path,
        may_omit,
        has_twin,
        columns: table.columns.iter().map(column).collect(),
        visible: table.visible().len(),
        key: table.primary_key.clone(),
        cached_at: table.columns.iter().enumerate().map(cached_at).collect(),
        is_filtered: query.rows.exists(|node| Ok(matches!(node, LogicalPlan::Filter(_))))?,
    })))
}
