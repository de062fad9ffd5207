//! One reading of a source's log, for one set of tables.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::human_readable_size;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Feed;
use super::follower::{Follower, Member};
use crate::cache::runner::cancelled;
use crate::cache::table::Definition;
use crate::catalog::{RelationId, Subscription};
use crate::error;
use crate::error::{Result, SqlState};
use crate::source::Server;
use crate::source::changes::{Inbox, Log, Lost};

/// How often a round runs while nothing changes, which finds what the log leaves out and moves the position on.
pub const TICK: Duration = Duration::from_secs(1);

/// The least time from one round to the next, unless a reader waits. Changes that come meanwhile share a flush.
const MIN_INTERVAL: Duration = Duration::from_millis(40);

const HELD_LOG_INTERVAL: Duration = Duration::from_secs(2);

/// How long a table may wait for the source's open transactions while the others wait for it.
const SUBSCRIBE_TIME: Duration = Duration::from_secs(10);

pub struct Session<'a> {
    pub follower: &'a mut Follower,
    pub server: Arc<Server>,
    pub log: Arc<dyn Log>,
    pub members: Vec<Member>,
    /// The members that follow, by their positions in the inbox. Each has a subscription, which may not be committed yet.
    pub followed: Vec<RelationId>,
    pub subscriptions: Vec<Subscription>,
    pub inbox: Arc<Inbox>,
    /// See [`super::Shared::reviews`].
    reviews: u64,
    /// When the positions of tables without changes were last saved.
    pub saved_at: Instant,
    /// How long a snapshot is kept while the log is read up to it.
    pub patience: Duration,
    /// Where the last round's snapshot lay in the log.
    pub last_end: u64,
}

impl<'a> Session<'a> {
    /// Returns when another session is needed.
    pub async fn run(
        follower: &'a mut Follower,
        server: Arc<Server>,
        log: Arc<dyn Log>,
        members: Vec<Member>,
        reviews: u64,
    ) -> Result<()> {
        let feed = follower.feed.clone();
        let inbox = Arc::new(Inbox::new(&[]));
        let (followed, subscriptions) = Default::default();
        let (saved_at, patience) = (Instant::now(), TICK);
        let session = Self {
            follower,
            server: server.clone(),
            log: log.clone(),
            members,
            followed,
            subscriptions,
            inbox,
            reviews,
            saved_at,
            patience,
            last_end: 0,
        };
        let follow = async {
            check_held_log(&feed, &server, &*log).await?;
            tokio::select! {
                outcome = session.follow() => outcome,
                Err(error) = watch_held_log(&feed, &server, &*log) => Err(error),
            }
        };
        let outcome = follow.await;
        if feed.shared.lock().held_bytes > Some(server.max_held_log() as u64) {
            log.give_up().await?;
            feed.shared.lock().held_bytes = None;
        }
        outcome
    }

    async fn follow(mut self) -> Result<()> {
        if !self.subscribe().await? {
            return Ok(());
        }
        self.tidy().await?;
        if self.followed.is_empty() {
            while self.is_current() {
                let _ = timeout(TICK, self.follower.feed.wake.notified()).await;
            }
            return Ok(());
        }
        self.inbox = Arc::new(Inbox::new(&self.subscriptions));
        self.follower.feed.shared.lock().inbox = Some(self.inbox.clone());
        let (log, tables, inbox) = (self.log.clone(), self.subscriptions.clone(), self.inbox.clone());
        let reader = AbortOnDropHandle::new(tokio::spawn(async move { log.read(&tables, &inbox).await }));
        let Lost(reason) = tokio::select! {
            lost = reader => lost??,
            outcome = self.rounds() => return outcome,
        };
        self.redefine_all();

        Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the stream's position is lost, so its tables are loaded again")
            .detail(reason))
    }

    /// Takes the tables that have been dropped or left behind out of the publication, where one that has lost its key would
    /// refuse writes. Each will be read whole, so if none is left, the source need keep no log either.
    async fn tidy(&self) -> Result<()> {
        let feed = &self.follower.feed;
        let Ok(_setup) = feed.setup.try_lock() else { return Ok(()) };
        {
            let mut shared = feed.shared.lock();
            if shared.holds > 0 {
                return Ok(());
            }
            shared.is_untidy = false;
        }
        let is_kept = |member: &Member| self.followed.contains(&member.id) || !self.members.contains(member);
        let kept: Vec<Subscription> =
            self.follower.members().into_iter().filter(is_kept).map(|member| member.saved).collect();
        match self.log.tidy(&kept).await {
            Err(error) if !error.is_connection_failure() => {
                tracing::warn!(error = error.one_line(), "cannot tidy a publication");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Settles which tables follow, and from where. It returns false if one has failed and is to be tried again at once.
    async fn subscribe(&mut self) -> Result<bool> {
        let span = self.log.span().await?;
        for Member { id, saved, is_outdated } in self.members.clone() {
            if is_outdated || self.follower.is_resting(id) {
                continue;
            }
            let is_kept = saved.origin == span.origin && (span.oldest..=span.newest).contains(&saved.position.number);
            if !is_kept {
                self.follower.troubles.entry(id).or_default().is_redefined = true;
            }
            let subscription = match self.is_redefined(id) {
                true => self.subscribe_again(id).await,
                false => Ok(saved),
            };
            match subscription {
                Ok(subscription) => {
                    self.followed.push(id);
                    self.subscriptions.push(subscription);
                }
                Err(error) => {
                    self.follower.strike(id, error)?;
                    if !self.follower.is_resting(id) {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    pub fn redefine_all(&mut self) {
        self.followed.iter().for_each(|id| self.follower.troubles.entry(*id).or_default().is_redefined = true);
    }

    pub fn is_redefined(&self, id: RelationId) -> bool {
        self.follower.troubles.get(&id).is_some_and(|trouble| trouble.is_redefined)
    }

    async fn subscribe_again(&self, id: RelationId) -> Result<Subscription> {
        let (caches, feed) = (&self.follower.caches, &self.follower.feed);
        let state = caches.database.state();
        let (definition, _) = Definition::in_state(&state, id).ok_or_else(crate::error::Error::stale_snapshot)?;
        let rowless = Arc::new(state.with_rows_of([]));
        drop(state);
        let outcome = timeout(SUBSCRIBE_TIME, caches.subscribe(rowless, &definition)).await;
        match outcome.map(|outcome| outcome.map(|(_, (subscription, _))| subscription)) {
            Ok(Ok(subscription)) if subscription.feed != feed.name => {
                Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the table is now in another database")
                    .hint("Create it again."))
            }
            Ok(outcome) => outcome,
            Err(_) => Err(error!(
                LOCK_NOT_AVAILABLE,
                "the table cannot join its stream while older transactions are open at the source"
            )),
        }
    }

    /// Takes the new requests, and says whether the session can serve them.
    fn is_current(&mut self) -> bool {
        self.follower.take_requests();
        let (reviews, must_tidy) = {
            let shared = self.follower.feed.shared.lock();
            (shared.reviews, shared.is_untidy && shared.holds == 0)
        };
        let is_same = || {
            self.follower.members() == self.members
                && self.follower.server().is_ok_and(|it| it.id() == self.server.id())
        };
        if must_tidy || reviews != self.reviews && !is_same() {
            return false;
        }
        self.reviews = reviews;
        let follows = |id| self.members.iter().any(|member| member.id == id && !member.is_outdated);
        let altered = || error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the cached table was dropped or altered meanwhile");
        self.follower.refuse_requests(|request| (!follows(request.table)).then(altered));
        let waits = |member: &Member| {
            member.is_outdated || self.followed.contains(&member.id) || self.follower.is_resting(member.id)
        };
        self.members.iter().all(waits)
    }

    async fn rounds(&mut self) -> Result<()> {
        let feed = self.follower.feed.clone();
        while self.is_current() {
            let began = Instant::now();
            match self.round().await {
                Ok(true) => {}
                Ok(false) => break,
                // `ALTER` has cancelled it, or a table has been dropped.
                Err(error)
                    if *error.state() == SqlState::UNDEFINED_TABLE || error.to_string() == cancelled().to_string() =>
                {
                    break;
                }
                Err(error) => return Err(error),
            }
            self.acknowledge();
            let changes = async {
                if self.inbox.waiting_since().is_none() {
                    let _ = timeout(TICK, self.inbox.arrived.notified()).await;
                }
                sleep_until((began + MIN_INTERVAL).into()).await;
            };
            if self.follower.requests.is_empty() {
                tokio::select! {
                    () = changes => {}
                    () = feed.wake.notified() => {}
                }
            }
        }
        Ok(())
    }

    /// A table that is on its way, or has just come, may need the log from an earlier position.
    fn acknowledge(&self) {
        let shared = self.follower.feed.shared.lock();
        let saved = self.members.iter().filter(|member| self.followed.contains(&member.id));
        if let Some(least) = saved.map(|member| member.saved.position.number).min()
            && shared.holds == 0
            && shared.reviews == self.reviews
        {
            self.inbox.acknowledge(least);
        }
    }
}

async fn check_held_log(feed: &Feed, server: &Server, log: &dyn Log) -> Result<()> {
    let held = log.held_bytes().await?;
    feed.shared.lock().held_bytes = held;
    match held.map(|held| held as usize).filter(|held| *held > server.max_held_log()) {
        Some(held) => Err(error!(
            CONFIGURATION_LIMIT_EXCEEDED,
            "the stream held {} of the source's log, so it was given up, and its tables are loaded again",
            human_readable_size(held)
        )
        .hint("Look for a long transaction at the source, or raise the server's max_held_log.")),
        None => Ok(()),
    }
}

async fn watch_held_log(feed: &Feed, server: &Server, log: &dyn Log) -> Result<Infallible> {
    loop {
        sleep(HELD_LOG_INTERVAL).await;
        check_held_log(feed, server, log).await?;
    }
}
