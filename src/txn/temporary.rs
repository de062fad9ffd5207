//! Temporary tables and views, and table variables. They are part of a connection's transactions, and never of the database.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Weak};

use rpds::RedBlackTreeMapSync;

use super::state::StoredTable;
use super::{MemoryTable, State, Transaction};
use crate::catalog::{Change, Relation, RelationId, Schema, TEMPORARY_SCHEMA, fold_case};
use crate::error::Result;
use crate::sql::OnCommit;
use crate::storage::{Budget, IndexedSnapshot};

/// The ids of temporary tables and their indexes start here, far above any in the catalog.
const FIRST_ID: u32 = 1 << 27;

/// How long a temporary table lasts at most. A script's scope lives as long as its procedure or batch runs.
#[derive(Clone)]
pub enum Lifetime {
    Connection,
    /// A temporary table that a procedure made.
    Scope(Weak<()>),
    /// A table variable, which no rollback changes.
    Variable(Weak<()>),
}

impl Lifetime {
    fn scope(&self) -> Option<&Weak<()>> {
        match self {
            Self::Connection => None,
            Self::Scope(scope) | Self::Variable(scope) => Some(scope),
        }
    }

    pub fn has_same_scope(&self, other: &Self) -> bool {
        self.scope().map(Weak::as_ptr) == other.scope().map(Weak::as_ptr)
    }
}

#[derive(Clone)]
pub(super) struct TemporaryTable {
    pub relation: Arc<Relation>,
    /// A view has none.
    pub table: Option<MemoryTable>,
    pub lifetime: Lifetime,
}

#[derive(Clone, Default)]
pub(super) struct TemporaryTables(pub RedBlackTreeMapSync<RelationId, TemporaryTable>);

impl TemporaryTables {
    /// Those whose scope has not ended, oldest first.
    fn live(&self) -> impl Iterator<Item = &TemporaryTable> {
        self.0.values().filter(|held| held.lifetime.scope().is_none_or(|scope| scope.strong_count() > 0))
    }

    pub fn any(&self) -> bool {
        !self.0.is_empty() && self.live().next().is_some()
    }

    pub fn keep_variables_of(&mut self, later: &Self) {
        for held in later.live().filter(|held| matches!(held.lifetime, Lifetime::Variable(_))) {
            self.0.insert_mut(held.relation.id, held.clone());
        }
    }

    /// The tables that a commit leaves.
    pub fn after_commit(&self, budget: &Arc<Budget>) -> Result<Self> {
        let mut kept = Self::default();
        for held in self.live() {
            let table = match held.relation.shape().map(|shape| shape.on_commit).unwrap_or_default() {
                OnCommit::Preserve => held.table.clone(),
                OnCommit::DeleteRows => held
                    .table
                    .as_ref()
                    .map(|table| MemoryTable::empty(&held.relation, table.identity.clone(), budget))
                    .transpose()?,
                OnCommit::Drop => continue,
            };
            kept.0.insert_mut(held.relation.id, TemporaryTable { table, ..held.clone() });
        }
        Ok(kept)
    }
}

impl Transaction {
    /// The view with the temporary tables, which belong to whoever acts now. A procedure's hides its caller's of the
    /// same name.
    pub fn view_with_temporary(&self, user: &str) -> Arc<State> {
        let mut view = self.view();
        if !self.work.temporary.any() {
            return view;
        }
        let by_name: BTreeMap<_, _> =
            self.work.temporary.live().map(|held| (fold_case(&held.relation.name), held)).collect();
        let state = Arc::make_mut(&mut view);
        let definitions = Arc::make_mut(&mut state.definitions);
        definitions.apply(&Change::Schema(
            TEMPORARY_SCHEMA.into(),
            Some(Schema { owner: Some(user.into()), ..Schema::default() }),
        ));
        for TemporaryTable { relation, table, .. } in by_name.into_values() {
            // A view must not come to read with the rights of a procedure's owner.
            let Some(table) = table else {
                definitions.apply(&Change::Relation(relation.id, Some(relation.clone())));
                continue;
            };
            let owned = Relation { owner: user.into(), ..Relation::clone(relation) };
            definitions.apply(&Change::Relation(relation.id, Some(Arc::new(owned))));
            state.tables.insert_mut(relation.id, StoredTable::Memory(table.clone()));
        }
        view
    }

    pub fn temporary_tables(&self) -> impl Iterator<Item = (&Arc<Relation>, &Lifetime)> {
        self.work.temporary.live().map(|held| (&held.relation, &held.lifetime))
    }

    /// The rows of a temporary table.
    pub fn temporary_rows(&self, id: RelationId) -> Option<&Arc<IndexedSnapshot>> {
        Some(&self.work.temporary.0.get(&id)?.table.as_ref()?.rows)
    }

    /// A hash of the names of the temporary tables.
    pub fn temporary_names(&self) -> u64 {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        if self.work.temporary.0.is_empty() {
            return 0;
        }
        self.temporary_tables().fold(0, |hash, (table, _)| HASHER.hash_one((hash, &table.name)))
    }

    pub fn new_temporary_id(&mut self) -> RelationId {
        self.last_temporary_id += 1;
        RelationId(FIRST_ID + self.last_temporary_id % FIRST_ID)
    }

    pub fn create_temporary(&mut self, relation: Arc<Relation>, lifetime: Lifetime) -> Result<()> {
        let table = relation
            .shape()
            .map(|_| MemoryTable::empty(&relation, Arc::default(), &self.database.budget))
            .transpose()?;
        self.work.temporary.0.insert_mut(relation.id, TemporaryTable { relation, table, lifetime });
        Ok(())
    }

    pub fn drop_temporary(&mut self, id: RelationId) {
        self.work.temporary.0.remove_mut(&id);
    }

    pub fn drop_all_temporary(&mut self) {
        self.work.temporary = TemporaryTables::default();
    }

    /// Gives a temporary table another definition, other rows, or both.
    pub(super) fn put_temporary(&mut self, relation: &Arc<Relation>, table: MemoryTable) {
        if let Some(held) = self.work.temporary.0.get_mut(&relation.id) {
            held.relation = relation.clone();
            held.table = Some(table);
        }
    }

    /// Leaves the definition as the very same allocation, by which kept plans know it.
    pub(super) fn put_temporary_rows(&mut self, id: RelationId, table: MemoryTable) {
        if let Some(held) = self.work.temporary.0.get_mut(&id) {
            held.table = Some(table);
        }
    }

    /// Gives a temporary table or view another definition, which its rows do not depend on.
    pub fn redefine_temporary(&mut self, relation: Relation) {
        if let Some(held) = self.work.temporary.0.get_mut(&relation.id) {
            held.relation = Arc::new(relation);
        }
    }
}
