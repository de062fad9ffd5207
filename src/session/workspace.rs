//! The tables as only one connection sees them: those that its transaction has written, and its temporary ones.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tokio::task::block_in_place;

use super::Session;
use crate::catalog::{Definitions, Relation, RelationId, Schema, TEMPORARY_SCHEMA};
use crate::error::Result;
use crate::query::Snapshots;
use crate::sql::OnCommit;
use crate::txn::WriteSet;

/// It is copied when it is changed, so a savepoint costs one reference count.
#[derive(Clone, Default)]
pub struct Workspace(Arc<BTreeMap<RelationId, Held>>);

#[derive(Clone)]
pub struct Held {
    pub pending: WriteSet,
    /// For a temporary table that ends with a procedure or a batch, what lives as long as that does.
    pub scope: Option<Weak<()>>,
}

impl Workspace {
    pub fn get(&self, id: RelationId) -> Option<&Held> {
        self.0.get(&id)
    }

    pub fn put(&mut self, pending: WriteSet) {
        let scope = self.get(pending.table.id).and_then(|held| held.scope.clone());
        self.hold(Held { pending, scope });
    }

    pub fn hold(&mut self, held: Held) {
        Arc::make_mut(&mut self.0).insert(held.pending.table.id, held);
    }

    pub fn remove(&mut self, doomed: impl Fn(&Held) -> bool) {
        if self.0.values().any(&doomed) {
            Arc::make_mut(&mut self.0).retain(|_, held| !doomed(held));
        }
    }

    /// Whether a table that others see has been written.
    pub fn has_writes(&self) -> bool {
        self.0.values().any(|held| !held.pending.table.is_temporary())
    }

    /// Oldest first.
    pub fn temporary(&self) -> impl Iterator<Item = &Held> {
        self.0.values().filter(|held| held.pending.table.is_temporary() && !held.has_ended())
    }
}

impl Held {
    pub fn has_ended(&self) -> bool {
        self.scope.as_ref().is_some_and(|scope| scope.strong_count() == 0)
    }

    fn on_commit(&self) -> OnCommit {
        self.pending.table.shape().map(|shape| shape.on_commit).unwrap_or_default()
    }
}

impl Session {
    pub(super) fn snapshots(&self) -> Snapshots {
        let (mut snapshots, held) = (self.transaction_snapshots(), &self.workspace.0);
        snapshots.own = (!held.is_empty())
            .then(|| Arc::new(held.iter().map(|(id, held)| (*id, held.pending.rows.clone())).collect()));
        snapshots
    }

    /// The definitions with the temporary tables, which belong to whoever acts now. A procedure's hides its caller's of the same name.
    pub(super) fn own_definitions(&self) -> Option<Arc<Definitions>> {
        self.workspace.temporary().next()?;
        let by_name: BTreeMap<_, _> = self
            .workspace
            .temporary()
            .map(|held| (held.pending.table.name.to_lowercase(), &held.pending.table))
            .collect();
        let mut definitions = Definitions::clone(&self.instance.engine.catalog.definitions());
        definitions.schemas.insert(TEMPORARY_SCHEMA.into(), Schema { owner: Some(self.user.clone()) });
        let owned = |table: &Arc<Relation>| {
            (table.id, Arc::new(Relation { owner: self.user.clone(), ..Relation::clone(table) }))
        };
        definitions.relations.extend(by_name.into_values().map(owned));
        Some(Arc::new(definitions))
    }

    /// A table as this transaction has it so far.
    pub(super) fn pending(&self, table: &Arc<Relation>) -> Result<WriteSet> {
        let pending = match self.workspace.get(table.id) {
            Some(held) => held.pending.clone(),
            None => {
                WriteSet::new(table.clone(), self.transaction_snapshots().table(&self.instance.engine.store, table.id)?)
            }
        };
        pending.rows.clone().matching(table).map(|_| pending)
    }

    /// Makes a statement's result the transaction's, unless another transaction has already won.
    pub(super) fn keep(&mut self, changed: impl IntoIterator<Item = WriteSet> + Clone) -> Result<()> {
        changed
            .clone()
            .into_iter()
            .filter(|pending| !pending.table.is_temporary())
            .try_for_each(|pending| self.check_nothing_remote().and_then(|()| self.instance.tables.check(&pending)))?;
        changed.into_iter().for_each(|pending| self.workspace.put(pending));
        Ok(())
    }

    pub(super) fn commit_writes(&mut self) -> Result<()> {
        let (tables, held) = (&self.instance.tables, self.workspace.0.clone());
        let written = || {
            held.values()
                .map(|held| &held.pending)
                .filter(|pending| !pending.table.is_temporary() && pending.is_changed())
        };
        if written().next().is_some() {
            block_in_place(|| tables.commit(written()))?;
        }
        self.workspace.remove(|held| {
            !held.pending.table.is_temporary() || held.has_ended() || held.on_commit() == OnCommit::Drop
        });
        for emptied in held.values().filter(|held| held.on_commit() == OnCommit::DeleteRows && !held.has_ended()) {
            self.workspace.put(tables.truncated(&emptied.pending, false)?);
        }
        Ok(())
    }
}
