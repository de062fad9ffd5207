//! Tables in mode `stream`, and the feeds that keep them. `source::changes` explains the idea.
//!
//! A table's first load is an ordinary one, which [`Caches::subscribe`] gives a position in the log. From its commit on, the
//! table's feed has it. A feed is one task, a [`follower`]. That opens a [`session`] for its present tables, and in each
//! [`round`] brings all of them to one snapshot of the source, in one transaction. After any failure it opens a new session
//! from the positions that are committed, so nothing that is only in memory matters.

mod apply;
mod follower;
mod requests;
mod round;
mod session;
mod summary;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Caches;
use super::dependencies::Dependencies;
use super::query::CachedQuery;
use super::table::Definition;
use crate::catalog::{FeedName, RelationId, Subscription};
use crate::error;
use crate::error::{Error, Result};
use crate::source::Server;
use crate::source::changes::{Inbox, Log};
use crate::txn::State;
use crate::types::{Column, now};
use requests::Request;
pub use summary::FeedSummary;
pub(super) use summary::fields;

pub struct Feed {
    name: FeedName,
    /// The name of its slot and its publication. It differs for each data folder.
    remote_name: String,
    /// Fires when there is a request, or the feed's tables may be others.
    wake: Notify,
    /// Held while anything is made or removed at the source.
    setup: tokio::sync::Mutex<()>,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    holds: usize,
    /// Counts the times that its tables may have changed.
    reviews: u64,
    /// Whether a hold has ended since the source was last tidied.
    is_untidy: bool,
    requests: Vec<Request>,
    /// The server as it was last known, and its log. They outlast the server's definition, for tidying up.
    source: Option<(Arc<Server>, Arc<dyn Log>)>,
    inbox: Option<Arc<Inbox>>,
    held_bytes: Option<u64>,
    /// When the first of its failures in a row came, and the last one.
    failure: Option<(Instant, Error)>,
}

/// Keeps a feed, and its place in the log, for a table whose load is not yet committed.
pub struct Hold(Arc<Feed>);

impl Drop for Hold {
    fn drop(&mut self) {
        let mut shared = self.0.shared.lock();
        shared.holds -= 1;
        shared.is_untidy = true;
        shared.reviews += 1;
        self.0.wake.notify_one();
    }
}

impl Feed {
    /// Makes it look whether its tables, or their server, are still the same.
    pub(super) fn review(&self) {
        self.shared.lock().reviews += 1;
        self.wake.notify_one();
    }

    fn about(&self, error: Error) -> Error {
        let subject = format!("linked server \"{}\"", self.name.server);
        if error.report().message.contains(&subject) { error } else { error.about(subject) }
    }
}

impl Caches {
    /// Starts the feeds that have tables, or may have left something at a source.
    pub(super) fn resume_feeds(self: &Arc<Self>) -> Result<()> {
        let (mut names, state) = (self.database.disk.catalog.reader().feeds()?, self.database.state());
        names.extend(state.loaded_caches().filter_map(|(_, it)| Some(it.metadata.subscription.as_ref()?.feed.clone())));
        names.into_iter().try_for_each(|name| self.hold(name).map(drop))
    }

    /// Finds or starts a feed.
    fn hold(self: &Arc<Self>, name: FeedName) -> Result<Hold> {
        let folder = self.database.disk.position()?.folder_id;
        let mut feeds = self.feeds.lock();
        let feed = feeds.entry(name.clone()).or_insert_with(|| {
            let hash = crc32fast::hash(serde_json::json!(name).to_string().as_bytes());
            let remote_name = format!("linkwire_{folder:016x}{hash:08x}");
            let (wake, setup, shared) = Default::default();
            let feed = Arc::new(Feed { name, remote_name, wake, setup, shared });
            self.spawn(self.stopping.clone().run_until_cancelled_owned(follower::run(self.clone(), feed.clone())));
            feed
        });
        feed.shared.lock().holds += 1;
        Ok(Hold(feed.clone()))
    }

    /// The feed of a table, if it has one that can serve it.
    pub(super) fn feed_of(&self, state: &State, id: RelationId) -> Option<Arc<Feed>> {
        let metadata = &state.cache(id)?.versions.last()?.metadata;
        let feed = self.feeds.lock().get(&metadata.subscription.as_ref()?.feed).cloned();
        feed.filter(|_| fingerprint(state, id) == Some(metadata.fingerprint))
    }

    /// Makes the source's log carry a table's changes, and plans the query for a load that joins it with no gap.
    pub(super) async fn subscribe(
        self: &Arc<Self>,
        state: Arc<State>,
        Definition { relation, options, .. }: &Definition,
    ) -> Result<(CachedQuery, (Subscription, Hold))> {
        let plan = || CachedQuery::plan(&self.engine, state.clone(), relation, options, now());
        let query = plan().await?;
        if !matches!(query.uses_clock().await, Ok(false)) {
            return Err(error!(
                FEATURE_NOT_SUPPORTED,
                "the query of a streamed table cannot depend on the current time"
            )
            .hint("Stream the plain rows, and put a view on them."));
        }
        let (server, mut subscription) = wanted_by(&query)?;
        let hold = self.hold(subscription.feed.clone())?;
        let feed = &hold.0;
        let log = server.change_log(feed.name.database.clone(), feed.remote_name.clone())?;
        {
            let _setup = feed.setup.lock().await;
            tokio::task::block_in_place(|| self.database.disk.catalog.note_feed(&feed.name))?;
            feed.shared.lock().source.get_or_insert((server.clone(), log.clone()));
            log.subscribe(&mut subscription).await.map_err(|why| feed.about(why))?;
        }
        // DDL that came before the subscription will not be told of.
        let query = plan().await?;
        if !follows_alike(&wanted_by(&query)?.1, &subscription) {
            return Err(error!(T_R_SERIALIZATION_FAILURE, "the source table's key has just changed").hint("Try again."));
        }
        Ok((query, (subscription, hold)))
    }
}

/// The server of a streamed table's query, and a subscription that has no position yet.
fn wanted_by(query: &CachedQuery) -> Result<(&Arc<Server>, Subscription)> {
    let (server, table) = query.sole_table("mode 'stream'")?;
    let column = |position: &usize| {
        let own = &query.layout.columns[*position];
        match query.lineage.remote_column(*position) {
            Some((_, column)) if column.ty == own.ty && !column.is_masked => {
                Ok(Column::new(&column.name, own.ty.clone()))
            }
            _ => Err(error!(
                FEATURE_NOT_SUPPORTED,
                "key column \"{}\" of a streamed table is not its source's own", own.name
            )
            .hint("Name columns in primary_key that the query returns as they are.")),
        }
    };
    let key = query.layout.key.iter().map(column).collect::<Result<_>>()?;
    let (publication, origin, position, signature) = Default::default();
    Ok((
        server,
        Subscription {
            feed: server.feed_of(table),
            path: table.path.clone(),
            key,
            publication,
            origin,
            position,
            signature,
            is_doubted: false,
        },
    ))
}

fn follows_alike(one: &Subscription, other: &Subscription) -> bool {
    (&one.feed, &one.path, &one.key) == (&other.feed, &other.path, &other.key)
}

fn fingerprint(state: &State, id: RelationId) -> Option<u32> {
    Some(Dependencies::of(&state.definitions, state.definitions.relations.get(&id)?).fingerprint(&state.servers))
}
