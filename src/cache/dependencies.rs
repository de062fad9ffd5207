//! What a cached query depends on, as the catalog tells it without asking any source.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{Definitions, Relation, RelationId};
use crate::source::Servers;
use crate::sql::Name;

/// What a query reads, itself or through views.
#[derive(Default)]
pub struct Dependencies {
    pub servers: BTreeSet<String>,
    /// Also those that its cached tables read, for one that is stale and reads its source.
    pub relations: BTreeSet<RelationId>,
    /// The cached tables among those that it reads without another cached table in between.
    pub inputs: Vec<RelationId>,
    views: Vec<Arc<Relation>>,
    caches: BTreeSet<String>,
    /// The names that mappings give it at those servers.
    logins: BTreeSet<String>,
}

impl Dependencies {
    pub fn of(definitions: &Definitions, table: &Relation) -> Self {
        let (mut dependencies, mut seen, mut next) = (Self::default(), BTreeSet::new(), vec![&table.reads]);
        while let Some(reads) = next.pop() {
            dependencies.servers.extend(reads.servers.iter().cloned());
            let unseen = reads.relations.iter().filter(|id| seen.insert(**id));
            for relation in unseen.filter_map(|id| definitions.relations.get(id)) {
                if relation.cache_options().is_some() {
                    dependencies.caches.insert(relation.name.clone());
                    dependencies.inputs.push(relation.id);
                } else {
                    dependencies.views.push(Arc::clone(relation));
                    next.push(&relation.reads);
                }
            }
        }
        let mut next = Vec::from_iter(&table.reads.relations);
        while let Some(id) = next.pop() {
            if dependencies.relations.insert(*id) {
                next.extend(definitions.relations.get(id).iter().flat_map(|relation| &relation.reads.relations));
            }
        }
        let owners = dependencies.views.iter().map(|view| view.owner.as_str()).chain([definitions.owner_now(table)]);
        for rights in owners.map(|owner| definitions.rights(owner)) {
            dependencies
                .logins
                .extend(dependencies.servers.iter().filter_map(|server| Some(rights.login(server)?.user.clone())));
        }
        dependencies
    }

    /// What the control table calls the source: the servers, or else the cached tables.
    pub fn source(&self) -> String {
        let names = if self.servers.is_empty() { &self.caches } else { &self.servers };
        names.iter().map(String::as_str).collect::<Vec<_>>().join(", ")
    }

    /// Changes when a view is replaced, or a server or login is another, which voids a watermark.
    pub fn fingerprint(&self, servers: &Servers) -> u32 {
        let addresses =
            self.servers.iter().filter_map(|name| Some(servers.find(&Name::exact(name)).ok()??.status().address));
        // One text may be bound to other tables, after those were renamed.
        let bound = |view: &Arc<Relation>| {
            view.reads.relations.iter().fold(view.query.clone(), |text, id| format!("{text} {}", id.0))
        };
        let texts: Vec<String> =
            addresses.chain(self.views.iter().map(bound)).chain(self.logins.iter().cloned()).collect();
        crc32fast::hash(texts.join("\0").as_bytes())
    }
}
