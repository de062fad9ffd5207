//! Whose rights apply where the binder stands.
//!
//! Every table and server enters a plan through one of the two checks here, and before its source is
//! asked anything. So there is no plan, and no shape, of what its user may not read.

use std::rc::Rc;
use std::sync::Arc;

use super::Binder;
use crate::catalog::{Object, Relation, RelationKind};
use crate::error::{Error, Result};
use crate::query::Caller;
use crate::source::Server;
use crate::sql::{Name, Privilege};

impl Binder<'_> {
    /// The owner of the innermost view, or outside any, the caller.
    pub(super) fn acting_user(&self) -> &str {
        self.user_within(&self.place.views)
    }

    pub(super) fn check_select(&self, relation: &Relation) -> Result<()> {
        self.check(Privilege::Select, relation)
    }

    pub(super) fn check(&self, privilege: Privilege, relation: &Relation) -> Result<()> {
        let rights = self.definitions.rights(self.acting_user());
        rights.require_on(privilege, relation).map_err(|refusal| self.blame_owner(refusal))
    }

    /// Fails unless the caller could read all that a cached table's query does.
    pub(super) fn check_source_of(&self, cache: &Relation) -> Result<()> {
        self.definitions.rights(&self.caller.user).require_reads(&cache.reads).map_err(|refusal| {
            refusal.detail(format!("With linkwire.use_cache = off, {} is read from there.", cache.label()))
        })
    }

    /// A linked server, under the login that applies here.
    pub(super) fn server(&mut self, name: &Name) -> Result<Arc<Server>> {
        let server = self.caller.state.servers.get(&self.bound_server(name)?)?;
        let (name, rights) = (server.name(), self.definitions.rights(self.acting_user()));
        rights.require(Privilege::Usage, &Object::Server(name.into())).map_err(|refusal| self.blame_owner(refusal))?;
        // As in PostgreSQL, a foreign table is read under its reader's mapping. Its owner's is the fallback.
        let readers = match self.place.views.split_last() {
            Some((table, outer)) if matches!(table.kind, RelationKind::Foreign { .. }) => {
                self.definitions.rights(self.user_within(outer)).login(name)
            }
            _ => None,
        };
        let mapped = server.with_login(readers.or_else(|| rights.login(name)))?;
        if self.place.views.is_empty() {
            self.reads.servers.insert(name.to_owned());
        }
        self.servers.push(mapped.id());
        Ok(self.caller.view_of(mapped))
    }

    /// A cached table's query gives the rows that a load would, whoever reads it and with what settings.
    pub(super) fn loader_of(&self, relation: &Relation) -> Option<Rc<Caller>> {
        match relation.kind {
            RelationKind::Cache { .. } => Some(Rc::new(Caller::background(
                self.caller.state.clone(),
                &relation.owner,
                relation.search_path.clone(),
            ))),
            _ => self.place.loader.clone(),
        }
    }

    fn user_within<'s>(&'s self, views: &'s [Arc<Relation>]) -> &'s str {
        views.last().map_or(&self.caller.user, |view| &view.owner)
    }

    fn blame_owner(&self, refusal: Error) -> Error {
        match self.place.views.last() {
            Some(view) => refusal.detail(format!("The {} reads it as its owner, \"{}\".", view.label(), view.owner)),
            None => refusal,
        }
    }
}
