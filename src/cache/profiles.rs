//! Putting other profiles in force while the server runs.

use std::sync::Arc;

use super::Caches;
use super::runner::Requester;
use super::table::Definition;
use crate::catalog::{Relation, RelationId};
use crate::error::Result;
use crate::txn::Profiles;

impl Caches {
    /// Changes nothing if a table could not live under the new profiles. Otherwise each table that they concern
    /// is altered in the background, which takes a full load where `ALTER CACHED TABLE` would.
    pub fn set_profiles(self: &Arc<Self>, profiles: Profiles) -> Result<()> {
        let profiles = Arc::new(profiles);
        let state = self.database.state();
        let mut concerned = Vec::new();
        for relation in state.definitions.relations.values() {
            let Some((given, rows)) = relation.cache_options().zip(state.cache(relation.id)) else { continue };
            let mut names = given.get("profile").map(String::as_str).into_iter().chain(["default"]);
            if names.all(|name| rows.profiles.get(name) == profiles.get(name)) {
                continue;
            }
            Definition::new(relation.clone(), profiles.clone())
                .and_then(|definition| definition.physical_layout(&relation.columns))
                .map_err(|error| error.about(relation.label()))?;
            concerned.push(relation.clone());
        }
        self.profiles.store(profiles);
        for relation in concerned {
            let caches = self.clone();
            self.spawn(self.stopping.clone().run_until_cancelled_owned(async move {
                if let Err(error) = caches.apply_profiles(relation.id).await {
                    tracing::error!(table = relation.name, error = error.one_line(), "the table keeps its old options");
                }
            }));
        }
        Ok(())
    }

    async fn apply_profiles(self: &Arc<Self>, id: RelationId) -> Result<()> {
        let mut txn = self.database.transaction(0);
        loop {
            let start = txn.begin_attempt()?;
            let Some(relation) = txn.view().definitions.relations.get(&id).cloned() else { return Ok(()) };
            let outcome = self.alter(&mut txn, &relation, Relation::clone(&relation), Requester::BACKGROUND).await;
            if let Some(outcome) = txn.end_attempt(start, outcome) {
                outcome?;
                return txn.commit().await;
            }
        }
    }
}
