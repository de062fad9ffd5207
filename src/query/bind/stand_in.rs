//! Reading a cached table in place of the source table that a four-part name means. `query::stand_in` explains when.

use std::sync::Arc;

use super::scope::Label;
use super::table::{SourceRows, labelled};
use super::{Binder, Rows};
use crate::catalog::{Relation, StandIn};
use crate::error::Result;
use crate::functions::Typed;
use crate::query::stand_in::{Candidate, Choice, is_named};
use crate::source::{Server, TablePath};
use crate::txn::OnStale;
use crate::types::{Column, Value, Zone};

impl Binder<'_> {
    pub(super) fn stand_in(&mut self, server: &Server, path: &TablePath) -> Result<Option<SourceRows>> {
        let candidates = self.candidates(server, path);
        let (rows, table) = match self.metadata.stand_ins.choose((server.id(), path.clone()), candidates) {
            Choice::Source => return Ok(None),
            Choice::Probe(table, source) => {
                self.carry(None);
                (self.scan(&table.path[2], source, labelled(&table.columns))?, table)
            }
            Choice::Cache(Candidate { cache, .. }) if self.is_too_old(cache.id) => return Ok(None),
            Choice::Cache(Candidate { cache, table }) => (self.as_source_table(&cache, &table)?, table),
        };
        Ok(Some(SourceRows { rows, name: table.path[2].clone(), visible: table.visible, key: table.key.clone() }))
    }

    /// The cached tables that could stand in here, if they hold what is needed.
    fn candidates(&self, server: &Server, path: &TablePath) -> Vec<Candidate> {
        let (caller, hints) = (self.caller, self.place.hints);
        let is_load = self.recorder.is_some() || self.place.loader.is_some();
        let is_written =
            self.writes_remotely || caller.written_server.as_ref().is_some_and(|it| it.name() == server.name());
        if is_load
            || is_written
            || !caller.use_cache
            || hints.bypasses_caches
            || hints.has_only
            || !self.hints().are_plain()
        {
            return Vec::new();
        }
        let candidates = caller.state.loaded_caches().filter_map(|(id, version)| {
            let table =
                version.metadata.stand_in.as_ref().filter(|it| it.server == server.name() && is_named(it, path))?;
            let cache = self.definitions.relations.get(&id)?;
            // Anyone else could keep others' reports as old as they like.
            let owner = self.definitions.owner_now(cache);
            let is_trusted =
                self.definitions.is_admin(owner) || self.definitions.rights(self.acting_user()).belongs_to(owner);
            let is_same_source = table.login.as_deref() == server.login() && table.address == server.status().address;
            let is_served = !matches!(caller.state.cache(id)?.staleness(), Some((_, OnStale::Source | OnStale::Error)));
            (is_trusted && is_same_source && is_served)
                .then(|| Candidate { cache: cache.clone(), table: table.clone() })
        });
        let mut candidates = Vec::from_iter(candidates);
        candidates.sort_by_key(|candidate| candidate.cache.id);
        candidates
    }

    /// A cached table's rows with its source table's columns. Those that it lacks are NULL, and are known to be unused.
    fn as_source_table(&mut self, cache: &Arc<Relation>, table: &StandIn) -> Result<Rows> {
        self.stand_ins.insert(format!("{}.{}", cache.schema, cache.name));
        let (Rows { plan, fields }, _) = self.cached(cache, None, Zone::parse(cache.zone().unwrap_or("UTC"))?)?;
        let value = |(column, at): (&Column, &Option<usize>)| {
            let value = at.map_or_else(|| Typed::from(Value::null(column.ty.clone())), |at| fields[at].typed());
            (Label::any_case(&column.name), value.with(column.facets))
        };
        self.project(plan, table.columns.iter().zip(&table.cached_at).map(value).collect())
    }
}
