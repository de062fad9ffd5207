//! Foreign keys whose checks are put off until the commit.
//!
//! Such a key is still checked after each statement. Only the rows that fail are noted, and checked again at the end.

use std::sync::Arc;

use roaring::RoaringTreemap;
use rpds::RedBlackTreeMapSync;

use super::Transaction;
use crate::catalog::{Relation, RelationId};
use crate::error::Result;
use crate::sql::{Deferral, ForeignKey};

#[derive(Clone, Default)]
pub(super) struct Deferred {
    /// What `SET CONSTRAINTS` has said of all keys, and since then of single ones.
    all: Option<bool>,
    named: RedBlackTreeMapSync<(RelationId, String), bool>,
    /// By table, the ids of the rows that may refer to nothing.
    suspects: RedBlackTreeMapSync<RelationId, Arc<RoaringTreemap>>,
}

impl Transaction {
    pub(super) fn is_deferred(&self, table: &Relation, key: &ForeignKey) -> bool {
        let Deferred { all, named, .. } = &self.work.deferred;
        let chosen = || named.get(&(table.id, key.name.clone())).copied().or(*all);
        key.deferral != Deferral::Never && chosen().unwrap_or(key.deferral == Deferral::InitiallyDeferred)
    }

    pub(super) fn suspect(&mut self, table: RelationId, ids: RoaringTreemap) {
        match self.work.deferred.suspects.get_mut(&table) {
            Some(known) => *Arc::make_mut(known) |= ids,
            None if ids.is_empty() => {}
            None => self.work.deferred.suspects.insert_mut(table, Arc::new(ids)),
        }
    }

    /// `SET CONSTRAINTS`. Each key is given by its table and name, and none stand for all.
    pub async fn set_constraints(&mut self, keys: Vec<(RelationId, String)>, defers: bool) -> Result<()> {
        let deferred = &mut self.work.deferred;
        if keys.is_empty() {
            deferred.all = Some(defers);
            deferred.named = Default::default();
        }
        keys.into_iter().for_each(|key| deferred.named.insert_mut(key, defers));
        self.check_deferred(false).await
    }

    /// Holds the noted rows to the keys that are no longer deferred, which at the commit is all.
    pub(super) async fn check_deferred(&mut self, at_commit: bool) -> Result<()> {
        for (id, ids) in &self.work.deferred.suspects.clone() {
            let temporary = self.work.temporary.0.get(id).map(|held| held.relation.clone());
            let Some(table) = temporary.or_else(|| self.view().definitions.relations.get(id).cloned()) else {
                continue;
            };
            for key in table.foreign_keys().iter().filter(|key| key.is_enforced && key.deferral != Deferral::Never) {
                if at_commit || !self.is_deferred(&table, key) {
                    Box::pin(self.validate_rows(&table, key, ids)).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn has_deferred_checks(&self) -> bool {
        !self.work.deferred.suspects.is_empty()
    }
}
