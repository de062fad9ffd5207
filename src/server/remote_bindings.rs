//! Completing the migration from format 1, which did not record the remote tables and columns of stored queries.
//!
//! Only a source can tell those, and a start must not wait for one. So each such view and cached table is bound in the
//! background, as soon as its sources answer.

use std::sync::Arc;
use std::time::Duration;

use super::Instance;
use crate::catalog::{Bindings, Relation};
use crate::error::Result;
use crate::query::{Caller, Subject};
use crate::sql::Kind;

const RETRY_DELAY: Duration = Duration::from_secs(60);

impl Instance {
    pub(super) async fn bind_remote_tables(self: Arc<Self>) {
        let is_unbound =
            |it: &&Arc<Relation>| it.bindings.remote.is_none() && matches!(it.bare_kind(), Kind::View | Kind::Cache);
        loop {
            let unbound: Vec<_> = self.database.definitions().relations.values().filter(is_unbound).cloned().collect();
            if unbound.is_empty() {
                return;
            }
            for relation in unbound {
                if let Err(error) = self.bind_remote_tables_of(&relation).await {
                    tracing::debug!("cannot bind {} yet: {}", relation.label(), error.one_line());
                }
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    async fn bind_remote_tables_of(&self, relation: &Arc<Relation>) -> Result<()> {
        let background = Caller::background(self.database.state(), &relation.owner, relation.search_path.clone());
        let caller = Caller { date_order: relation.date_order(), ..background };
        let remote = self.engine.plan(Subject::Stored(relation), &caller, &[]).await?.bindings.remote;
        let mut txn = self.database.transaction(0);
        txn.define_alone(|editor| {
            if editor.relations.get(&relation.id) == Some(relation) {
                let bindings = Bindings { remote: remote.clone(), ..relation.bindings.clone() };
                editor.put_relation(Relation { bindings, ..Relation::clone(relation) });
            }
            Ok(())
        })
        .await?;
        txn.commit().await
    }
}
