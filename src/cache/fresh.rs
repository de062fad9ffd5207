//! Loads that no timer starts: for a reader with `linkwire.max_staleness`, and after a change of a cached table's input.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Caches;
use super::dependencies::Dependencies;
use super::runner::{Job, cancelled};
use crate::catalog::{LoadType, RelationId};
use crate::error::Result;
use crate::txn::CachedTable;

impl Caches {
    /// Returns once a table has all that its sources had at `since`. Readers share a load, since each takes the table's
    /// lock in turn, and finds it fresh if a load has begun since it asked.
    pub(super) fn catch_up(self: Arc<Self>, id: RelationId, since: i64) -> BoxFuture<'static, Result<()>> {
        async move {
            let is_behind = move |table: &CachedTable| table.is_older_than(since);
            let state = self.database.state();
            let Some(relation) = state
                .definitions
                .relations
                .get(&id)
                .filter(|_| state.cache(id).is_some_and(|it| is_behind(it)))
                .cloned()
            else {
                return Ok(());
            };
            let inputs = Dependencies::of(&state.definitions, &relation).inputs;
            let feed = self.feed_of(&state, id);
            drop(state);
            if let Some(feed) = feed {
                return feed.ask(id, None).await.map(drop).map_err(|why| why.about(relation.label()));
            }
            for input in inputs {
                self.clone().catch_up(input, since).await?;
            }
            let caches = self.clone();
            let load = async move {
                let mut txn = caches.database.transaction(0);
                let job = caches.lock(&mut txn, id, LoadType::Incremental).await?;
                if is_behind(&job.rows) {
                    caches.run_in_background(txn, Job { is_thorough: true, ..job }).await
                } else {
                    Ok(())
                }
            };
            self.spawn(self.stopping.clone().run_until_cancelled_owned(load)).await?.ok_or_else(cancelled)?
        }
        .boxed()
    }

    /// Makes due the cached tables that read one whose rows have changed, also through views.
    pub(super) fn wake_readers(&self, id: RelationId) {
        let definitions = self.database.definitions();
        let (mut seen, mut next) = (BTreeSet::new(), vec![id]);
        while let Some(read) = next.pop() {
            for reader in definitions.readers_of(read).filter(|reader| seen.insert(reader.id)) {
                match self.tables.find(&reader.id) {
                    Some(table) => {
                        table.status.lock().has_changed_input = true;
                        table.changed.notify_one();
                    }
                    None => next.push(reader.id),
                }
            }
        }
    }
}
