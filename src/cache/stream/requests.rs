//! What others ask of a feed: a round, for a fresh read, and repairs, for `REFRESH` and `VERIFY`.
//!
//! A verification must not hold up the feed. So it borrows a round's snapshot, in which the source should have exactly the
//! cached rows however busy it is, compares the two meanwhile, and asks a later round to read what differed.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;
use tokio::task::block_in_place;

use super::Feed;
use super::follower::Follower;
use crate::cache::checksum::{Checksummer, Comparison, Difference};
use crate::cache::control_row::ControlRow;
use crate::cache::options::MAX_VERIFY_INTERVAL;
use crate::cache::query::CachedQuery;
use crate::cache::runner::cancelled;
use crate::cache::schedule::micros;
use crate::cache::table::{Definition, Table};
use crate::cache::{Caches, Requester};
use crate::catalog::{Counts, LoadType, RelationId};
use crate::error::{Error, Result};
use crate::source::Snapshots;
use crate::storage::{Layout, Snapshot};
use crate::txn::State;
use crate::types::now;
use crate::work;

pub struct Request {
    pub table: RelationId,
    pub repair: Option<Repair>,
    pub asked: Instant,
    pub reply: oneshot::Sender<Result<Served>>,
}

pub struct Repair {
    pub load_type: LoadType,
    /// `None` if a verification found none.
    pub difference: Option<Difference>,
    /// The columns that its condition is about.
    pub layout: Arc<Layout>,
    pub began: Instant,
}

/// A round that began after the request.
pub struct Served {
    pub snapshots: Arc<Snapshots>,
    /// It has the table's rows as of that snapshot.
    pub state: Arc<State>,
    pub counts: Counts,
}

impl Feed {
    pub(in crate::cache) async fn ask(&self, table: RelationId, repair: Option<Repair>) -> Result<Served> {
        let (reply, served) = oneshot::channel();
        self.shared.lock().requests.push(Request { table, repair, asked: Instant::now(), reply });
        self.wake.notify_one();
        served.await.map_err(|_| cancelled())?
    }
}

impl Follower {
    pub fn take_requests(&mut self) {
        self.requests.append(&mut self.feed.shared.lock().requests);
        self.requests.retain(|request| !request.reply.is_closed());
    }

    /// Answers each request for which there is an error.
    pub fn refuse_requests(&mut self, error_for: impl Fn(&Request) -> Option<Error>) {
        for request in std::mem::take(&mut self.requests) {
            match error_for(&request) {
                Some(error) => _ = request.reply.send(Err(error)),
                None => self.requests.push(request),
            }
        }
    }
}

impl Caches {
    /// `REFRESH` or `VERIFY`. The feed commits it, whatever becomes of the statement's transaction.
    pub(in crate::cache) async fn refresh_stream(
        self: &Arc<Self>,
        feed: &Feed,
        id: RelationId,
        load_type: LoadType,
        requester: Requester<'_>,
    ) -> Result<()> {
        let began = Instant::now();
        let (definition, layout) = {
            let (definition, rows) = Definition::in_state(&self.database.state(), id).ok_or_else(cancelled)?;
            (definition, rows.versions.last().ok_or_else(cancelled)?.snapshot.layout.clone())
        };
        let counts = match load_type {
            LoadType::Full => {
                feed.ask(id, Some(Repair { load_type, difference: None, layout, began })).await.map(|it| it.counts)
            }
            LoadType::Incremental if !definition.options.verifies_itself => {
                feed.ask(id, None).await.map(|it| it.counts)
            }
            _ => self.verify_stream(feed, &definition).await,
        };
        let name = format!("{} \"{}\"", definition.relation.noun(), definition.relation.name);
        let Counts { inserted, updated, deleted } = counts.map_err(|error| error.about(&name))?;
        let took = began.elapsed().as_millis();
        (requester.progress)(format!(
            "{name}: {inserted} rows inserted, {updated} updated, {deleted} deleted in {took} ms"
        ));
        Ok(())
    }

    /// Runs a verification that is due, or puts it off until its source can afford it.
    pub(in crate::cache) async fn verify_stream_if_affordable(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let (definition, feed, affordable_at) = {
            let state = self.database.state();
            let (definition, rows) = Definition::in_state(&state, table.id).ok_or_else(cancelled)?;
            let affordable_at = rows.versions.last().map_or(0, |version| self.affordable_at(&version.metadata));
            (definition, self.feed_of(&state, table.id).ok_or_else(cancelled)?, affordable_at)
        };
        if definition.options.verifies_itself && affordable_at > now() {
            table.status.lock().verify.due = Some(affordable_at);
            return Ok(());
        }
        // Its scheduler goes on compacting meanwhile. The commit or the failure sets the timer again.
        table.status.lock().verify.due = Some(now() + micros(MAX_VERIFY_INTERVAL));
        let (caches, table) = (self.clone(), table.clone());
        self.spawn(table.closed.clone().run_until_cancelled_owned(async move {
            let _permits = caches.permits.wait(&[feed.name.server.clone()].into()).await;
            let account = caches.engine.account(&definition.relation.owner);
            if let Some(Err(error)) =
                work::background(account, &table.closed, caches.verify_stream(&feed, &definition)).await
                && let Ok(row) = block_in_place(|| {
                    ControlRow::open(&caches, &table, &definition, &feed.name.server, LoadType::Verify)
                })
            {
                row.fail(&error);
            }
        }));
        Ok(())
    }

    async fn verify_stream(&self, feed: &Feed, Definition { relation, options, .. }: &Definition) -> Result<Counts> {
        let Served { snapshots, state, .. } = feed.ask(relation.id, None).await?;
        let (began, rows) =
            (Instant::now(), state.rows(relation.id).map(|rows| Snapshot::clone(rows)).ok_or_else(cancelled)?);
        let query = CachedQuery::plan_in(Some(snapshots), &self.engine, state, relation, options, now()).await?;
        let layout = rows.layout.clone();
        let difference = match Checksummer::new(&query).await?.filter(|_| query.layout == layout) {
            Some(checksummer) => Comparison::new(checksummer, query.scan(rows)?, None).difference().await?,
            None => Some(Difference::ALL),
        };
        drop(query);
        Ok(feed.ask(relation.id, Some(Repair { load_type: LoadType::Verify, difference, layout, began })).await?.counts)
    }
}
