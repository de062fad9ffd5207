//! A feed's task: it opens one session after another, and when no table is left, removes what it made at the source.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::requests::Request;
use super::session::Session;
use super::{Feed, fingerprint};
use crate::cache::control_row::{ControlRow, describe};
use crate::cache::table::Definition;
use crate::cache::{Caches, Timer};
use crate::catalog::{LoadType, RelationId, Subscription};
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::source::Server;
use crate::source::changes::Log;
use crate::sql::Name;
use crate::types::now;

/// The least and the most time between two sessions.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(5)];

/// A table holds up the others for this many failures in a row, since most causes pass, and leaving it behind would show
/// transactions in part.
const STRIKES: u8 = 3;

pub struct Follower {
    pub caches: Arc<Caches>,
    pub feed: Arc<Feed>,
    /// Those that have been taken from the feed and not yet answered.
    pub requests: Vec<Request>,
    pub troubles: BTreeMap<RelationId, Trouble>,
}

/// Why a table does not simply go on from its position.
#[derive(Default)]
pub struct Trouble {
    /// Whether it must be subscribed to, and read whole.
    pub is_redefined: bool,
    strikes: u8,
    /// Once it has been left behind, when it is tried again, and why it failed.
    pub failure: Option<(Timer, Error)>,
}

/// A table of a feed, as it is committed.
#[derive(Clone, PartialEq)]
pub struct Member {
    pub id: RelationId,
    pub saved: Subscription,
    /// Whether its views, its server or its login have changed, so that only an ordinary load can go on.
    pub is_outdated: bool,
}

pub async fn run(caches: Arc<Caches>, feed: Arc<Feed>) {
    caches.run_sql.wait().await;
    let mut follower = Follower { caches, feed, requests: Vec::new(), troubles: BTreeMap::new() };
    loop {
        let began = Instant::now();
        let outcome = follower.step().await;
        follower.feed.shared.lock().inbox = None;
        match outcome {
            Ok(true) => return,
            Ok(false) => {}
            Err(error) if is_passing(&error) => sleep(PAUSES[0]).await,
            Err(error) => {
                let pause = follower.fail(follower.feed.about(error), began).clamp(PAUSES[0], PAUSES[1]);
                sleep(PAUSES[0]).await;
                if follower.requests.is_empty() {
                    let _ = timeout(pause, follower.feed.wake.notified()).await;
                }
            }
        }
    }
}

/// Whether an error only says that a round met another transaction, here or at the source.
pub fn is_passing(error: &Error) -> bool {
    [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED].contains(error.state())
}

impl Follower {
    /// Runs a session until the feed's tables change. It returns whether the feed has ended.
    async fn step(&mut self) -> Result<bool> {
        self.take_requests();
        let reviews = self.feed.shared.lock().reviews;
        let members = self.members();
        self.troubles.retain(|id, _| members.iter().any(|member| member.id == *id));
        for member in members.iter().filter(|member| member.is_outdated) {
            let table = self.caches.table(member.id);
            table.status.lock().refresh.due.get_or_insert(now());
            table.changed.notify_one();
        }
        if members.is_empty() {
            self.refuse_requests(|_| {
                Some(error!(UNDEFINED_TABLE, "the cached table was dropped or altered meanwhile"))
            });
            return self.end().await;
        }
        let (server, log) = self.source().await?;
        Session::run(self, server, log, members, reviews).await.map(|()| false)
    }

    pub fn members(&self) -> Vec<Member> {
        let state = self.caches.database.state();
        let members = state.loaded_caches().filter_map(|(id, version)| {
            let saved = version.metadata.subscription.as_ref().filter(|it| it.feed == self.feed.name)?.clone();
            Some(Member { id, saved, is_outdated: fingerprint(&state, id) != Some(version.metadata.fingerprint) })
        });
        let mut members = Vec::from_iter(members);
        members.sort_by_key(|member| member.id);
        members
    }

    /// The feed's server as it is defined now.
    pub fn server(&self) -> Result<Arc<Server>> {
        let (state, name) = (self.caches.database.state(), &self.feed.name);
        let server = state.servers.get(&Name::exact(&name.server))?;
        let Some(user) = &name.login else { return Ok(server) };
        let mut mappings = state.definitions.mappings.iter();
        match mappings.find(|((own, _), login)| *own == name.server && login.user == *user) {
            Some((_, login)) => server.with_login(Some(login)),
            None => Err(error!(UNDEFINED_OBJECT, "no user mapping has the login \"{user}\"")),
        }
    }

    async fn source(&self) -> Result<(Arc<Server>, Arc<dyn Log>)> {
        let (server, known) = (self.server()?, self.feed.shared.lock().source.clone());
        match known {
            Some((old, log)) if old.id() == server.id() => return Ok((server, log)),
            // If it leads to the same source, a table that has subscribed meanwhile finds its position lost.
            Some((old, log)) if old.status().address != server.status().address => {
                let _setup = self.feed.setup.lock().await;
                if let Err(error) = log.tidy(&[]).await {
                    self.warn_of_leftovers(&error);
                }
            }
            _ => {}
        }
        let log = server.change_log(self.feed.name.database.clone(), self.feed.remote_name.clone())?;
        self.feed.shared.lock().source = Some((server.clone(), log.clone()));
        Ok((server, log))
    }

    /// Tidies the source and leaves, unless a table is on its way. That is tried until the source can be reached.
    async fn end(&self) -> Result<bool> {
        if self.feed.shared.lock().holds > 0 {
            self.feed.wake.notified().await;
            return Ok(false);
        }
        let source = match self.server() {
            Ok(_) => Ok(self.source().await?),
            Err(gone) => self.feed.shared.lock().source.clone().ok_or(gone),
        };
        let _setup = self.feed.setup.lock().await;
        let is_needed = || self.feed.shared.lock().holds > 0 || !self.members().is_empty();
        if is_needed() {
            return Ok(false);
        }
        match async { source?.1.tidy(&[]).await }.await {
            Err(error) if error.is_connection_failure() => return Err(error),
            Err(error) if self.server().is_ok() && *error.state() != SqlState::INSUFFICIENT_PRIVILEGE => {
                return Err(error);
            }
            Err(error) => self.warn_of_leftovers(&error),
            Ok(()) => {}
        }
        block_in_place(|| self.caches.database.disk.catalog.forget_feed(&self.feed.name))?;
        let mut feeds = self.caches.feeds.lock();
        let has_ended = !is_needed() && feeds.remove(&self.feed.name).is_some();
        Ok(has_ended)
    }

    fn warn_of_leftovers(&self, error: &Error) {
        let (server, name, error) = (&self.feed.name.server, &self.feed.remote_name, error.one_line());
        tracing::warn!(
            server,
            name,
            error,
            "a replication slot and a publication of this name may be left at the source"
        );
    }

    /// Notes that a session which began at `began` has failed, and returns how long the feed has been failing.
    fn fail(&mut self, error: Error, began: Instant) -> Duration {
        let earlier = self.feed.shared.lock().failure.take();
        if earlier.as_ref().is_none_or(|(_, old)| old.to_string() != error.to_string()) {
            tracing::warn!(error = describe(&error), "a change stream failed");
        }
        let since = earlier.map_or_else(Instant::now, |(since, _)| since);
        self.feed.shared.lock().failure = Some((since, error.clone()));
        for table in self.members().iter().filter_map(|member| self.caches.tables.find(&member.id)) {
            table.status.lock().last_error = Some(error.clone());
        }
        // A later one has not yet had a new connection tried for it.
        self.take_requests();
        self.refuse_requests(|request| (request.asked < began).then(|| error.clone()));
        since.elapsed()
    }

    /// Notes a failure of one table. Other errors are the feed's, and are returned.
    pub fn strike(&mut self, id: RelationId, error: Error) -> Result<()> {
        if error.is_connection_failure() || is_passing(&error) {
            return Err(error);
        }
        let trouble = self.troubles.entry(id).or_default();
        trouble.strikes = trouble.strikes.saturating_add(1);
        trouble.is_redefined |= trouble.strikes > 1;
        if trouble.strikes < STRIKES {
            return Ok(());
        }
        let mut timer = trouble.failure.take().map_or(Timer::at(Some(now())), |(timer, _)| timer);
        timer.back_off();
        trouble.failure = Some((timer, error.clone()));
        if let Some((definition, _)) = Definition::in_state(&self.caches.database.state(), id) {
            let open = || {
                ControlRow::open(
                    &self.caches,
                    &self.caches.table(id),
                    &definition,
                    &self.feed.name.server,
                    LoadType::Full,
                )
            };
            block_in_place(|| open().map(|row| row.fail(&error)))?;
        }
        self.refuse_requests(|request| (request.table == id).then(|| error.clone()));
        Ok(())
    }

    /// Whether a table has failed, and is not to be tried yet.
    pub fn is_resting(&self, id: RelationId) -> bool {
        let failure = self.troubles.get(&id).and_then(|trouble| trouble.failure.as_ref());
        failure.is_some_and(|(timer, _)| timer.due > Some(now()))
            && self.requests.iter().all(|request| request.table != id)
    }
}
