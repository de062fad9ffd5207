//! What `CREATE`, `ALTER`, `REFRESH` and `VERIFY CACHED TABLE` do in a transaction, once their rights are checked.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::block_in_place;
use tokio::time::timeout;

use super::Caches;
use super::query::CachedQuery;
use super::ranges::Divisible;
use super::runner::{Job, Requester};
use super::table::Definition;
use super::watermark::IncrementalColumn;
use crate::catalog::{LoadType, Relation, RelationId};
use crate::error::{Error, Result};
use crate::storage::Version;
use crate::txn::Transaction;
use crate::types::now;

/// How long `ALTER` lets a scheduled load go on before it cancels it.
const GRACE: Duration = Duration::from_secs(1);

impl Caches {
    /// Refuses a table whose options are wrong.
    pub fn check(&self, relation: Arc<Relation>) -> Result<()> {
        Definition::new(relation, self.profiles.load_full()).map(drop)
    }

    /// Gives a table that the transaction has just defined its first load. If that fails, there is no table.
    pub async fn create(
        self: &Arc<Self>,
        txn: &mut Transaction,
        relation: Arc<Relation>,
        requester: Requester<'_>,
    ) -> Result<()> {
        let id = relation.id;
        let definition = Definition::new(relation, self.profiles.load_full())?;
        txn.put_cache(id, definition.with_versions(Vec::new()), None);
        let job = self.lock(txn, id, LoadType::Full).await?;
        let outcome = self.run(txn, job, requester).await;
        // It was `after_refresh` that failed.
        if outcome.is_err() && self.database.definitions().relations.contains_key(&id) {
            txn.define_alone(|editor| {
                // The hook may have built on the table.
                if editor.readers_of(id).next().is_none() {
                    editor.remove_relation(id);
                }
                Ok(())
            })
            .await?;
            txn.commit().await?;
        }
        outcome
    }

    pub async fn refresh(
        self: &Arc<Self>,
        txn: &mut Transaction,
        id: RelationId,
        load_type: LoadType,
        requester: Requester<'_>,
    ) -> Result<()> {
        // The feed could be waiting for this transaction, which then loads the table itself.
        let feed = self.feed_of(&self.database.state(), id).filter(|_| !txn.may_hold_up_loads());
        if let Some(feed) = feed {
            txn.release_snapshot();
            return self.refresh_stream(&feed, id, load_type, requester).await;
        }
        let job = self.lock(txn, id, load_type).await?;
        self.run(txn, Job { is_thorough: true, ..job }, requester).await
    }

    /// Gives a table that was `old` other options or indexes, and the profiles of the config. Options that change what
    /// is loaded take effect with a full load, or not at all. It may fail with [`Error::stale_snapshot`].
    pub async fn alter(
        self: &Arc<Self>,
        txn: &mut Transaction,
        old: &Arc<Relation>,
        new: Relation,
        requester: Requester<'_>,
    ) -> Result<()> {
        // A mistake should be told at once, and cancel nothing.
        let definition = Definition::new(Arc::new(new.clone()), self.profiles.load_full())?;
        let job = {
            let mut lock = std::pin::pin!(self.lock(txn, old.id, LoadType::Full));
            match timeout(GRACE, &mut lock).await {
                Ok(job) => job?,
                Err(_) => {
                    self.table(old.id).status.lock().scheduled.cancel();
                    lock.await?
                }
            }
        };
        if job.definition.relation != *old {
            return Err(Error::stale_snapshot());
        }
        txn.define(|editor| Ok(editor.put_relation(new))).await?;
        let Definition { relation, options, .. } = &definition;
        if !options.loads_like(&job.definition.options) {
            return self.run(txn, Job { definition, ..job }, requester).await;
        }
        if options.readers.count > Some(1) && options.readers != job.definition.options.readers {
            Divisible::of(&CachedQuery::plan(&self.engine, txn.view(), relation, options, now()).await?)?;
        }
        if let Some(Version { metadata, .. }) = job.rows.versions.last()
            && let Some(checkpoint) = &metadata.checkpoint
        {
            let at = checkpoint.column;
            IncrementalColumn::new(at, &metadata.columns[at], metadata.origins[at].as_ref(), options.overlap)?;
        }
        let versions =
            block_in_place(|| definition.rearranged(job.rows.versions.clone(), &self.budget_of(&definition)))?;
        txn.put_cache(old.id, definition.with_versions(versions), None);
        Ok(())
    }
}
