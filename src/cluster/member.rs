//! One worker as the server knows it: whether it answers, and which pieces it holds.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::control::{Report, Request, encode_chunk, receive, send, send_bytes};
use super::link::{ANSWER_TIME, Dialer, Purpose, Stream, no_secret, silent};
use crate::error;
use crate::error::{Error, Failure, Result};
use crate::storage::Piece;

/// It differs each time that the server starts.
static RUN: LazyLock<u64> = LazyLock::new(rand::random);

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Member {
    pub address: String,
    dialer: Option<Arc<Dialer>>,
    status: Mutex<Status>,
    /// How many tasks it has been sent.
    pub tasks: AtomicU64,
    /// Whether a committed definition has named it.
    pub was_defined: AtomicBool,
    /// The size of each piece. A query holds a clone of those that it reads, which keeps them there.
    held: DashMap<String, Arc<usize>>,
    /// A connection is taken out while a request is under way, so one that is dropped in the middle is not used again.
    probing: tokio::sync::Mutex<Option<Stream>>,
    copying: tokio::sync::Mutex<Option<Stream>>,
}

#[derive(Clone)]
pub struct Status {
    /// `None` unless it answered when it was last asked.
    pub report: Option<Report>,
    /// Why it did not, or why it could not take its pieces.
    pub failure: Option<Error>,
    /// When it last came up or went down.
    pub since: Instant,
    /// Fires when it goes down.
    pub lost: CancellationToken,
}

impl Member {
    /// It is asked for its state each second, until it is dropped.
    pub fn start(address: String, dialer: Option<Arc<Dialer>>) -> Arc<Self> {
        let status = Status { report: None, failure: None, since: Instant::now(), lost: CancellationToken::new() };
        let (tasks, was_defined, held, probing, copying) = Default::default();
        let member =
            Arc::new(Self { address, dialer, status: status.into(), tasks, was_defined, held, probing, copying });
        let watched = Arc::downgrade(&member);
        tokio::spawn(async move {
            while let Some(member) = watched.upgrade() {
                member.probe().await;
                drop(member);
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
        });
        member
    }

    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub fn is_up(&self) -> bool {
        self.status.lock().report.is_some()
    }

    /// Whether it is up, and took its pieces when it was last sent any.
    pub fn is_usable(&self) -> bool {
        matches!(&*self.status.lock(), Status { report: Some(_), failure: None, .. })
    }

    /// Waits until it has been tried once.
    pub async fn first_contact(&self) {
        let is_untried = || matches!(&*self.status.lock(), Status { report: None, failure: None, .. });
        if is_untried() {
            drop(self.probing.lock().await);
        }
        if is_untried() {
            self.probe().await;
        }
    }

    pub async fn probe(&self) {
        let mut line = self.probing.lock().await;
        let ask = async {
            let mut stream = match line.take() {
                Some(stream) => stream,
                None => self.dial().await?,
            };
            let report: Report =
                ask(&mut stream, &Request::Report { claim: format!("{} {}", *RUN, self.address) }).await?;
            if self.status().report.is_none_or(|last| last.run != report.run) {
                self.learn_pieces(&mut stream).await?;
            }
            *line = Some(stream);
            Ok(report)
        };
        self.note(timeout(ANSWER_TIME, ask).await.unwrap_or_else(|_| Err(silent())));
    }

    fn note(&self, outcome: Result<Report>) {
        let mut status = self.status.lock();
        match outcome {
            Ok(report) if status.report.is_some() => status.report = Some(report),
            Ok(report) => {
                tracing::info!("the worker at {} is up", self.address);
                let lost = CancellationToken::new();
                *status = Status { report: Some(report), failure: None, since: Instant::now(), lost };
            }
            Err(why) => {
                if status.report.is_some() || status.failure.is_none() {
                    tracing::warn!("the worker at {} cannot be used: {}", self.address, why.one_line());
                    status.since = Instant::now();
                }
                status.lost.cancel();
                (status.report, status.failure) = (None, Some(why));
                if let Some(dialer) = &self.dialer {
                    dialer.forget(&self.address);
                }
            }
        }
    }

    /// After a task has failed: finds out whether the worker is there, and what it still holds.
    pub async fn recheck(&self) {
        let list = async { self.learn_pieces(&mut self.dial().await?).await };
        if self.is_up()
            && let Err(why) = timeout(ANSWER_TIME, list).await.unwrap_or_else(|_| Err(silent()))
        {
            self.note(Err(why));
        }
    }

    async fn dial(&self) -> Result<Stream> {
        self.dialer.as_ref().ok_or_else(no_secret)?.dial(&self.address, Purpose::Control).await
    }

    async fn learn_pieces(&self, stream: &mut Stream) -> Result<()> {
        let listed: Vec<(String, usize)> = ask(stream, &Request::List).await?;
        let listed: HashMap<_, _> = listed.into_iter().collect();
        self.held.retain(|name, _| listed.contains_key(name));
        for (name, bytes) in listed {
            self.held.entry(name).or_insert_with(|| Arc::new(bytes));
        }
        if let Ok(mut line) = self.copying.try_lock() {
            *line = None;
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.held.iter().map(|bytes| **bytes).sum()
    }

    /// The size of those of these pieces that it does not hold.
    pub fn lacking<'a>(&self, pieces: impl Iterator<Item = &'a Piece>) -> usize {
        pieces.filter(|piece| !self.held.contains_key(&piece.name())).map(Piece::bytes).sum()
    }

    /// Sends a piece unless it is there. It stays for as long as the result is held.
    pub async fn supply(&self, piece: &Piece) -> Result<Arc<usize>> {
        let name = piece.name();
        let find = || self.held.get(&name).map(|size| size.clone());
        if let Some(held) = find() {
            return Ok(held);
        }
        let mut line = self.copying.lock().await;
        if let Some(held) = find() {
            return Ok(held);
        }
        let put = async |stream: &mut Stream| {
            let (columns, chunks) = (piece.layout.columns.clone(), piece.chunk_count());
            send(stream, &Request::Put { name: name.clone(), columns, chunks }).await?;
            for number in 0..chunks {
                let piece = piece.clone();
                let bytes = tokio::task::spawn_blocking(move || encode_chunk(&piece.chunk(number)?)).await??;
                send_bytes(stream, &bytes).await?;
            }
            reply::<usize>(stream).await
        };
        let mut stream = self.take_line(&mut line).await?;
        let size = Arc::new(self.unless_lost(put(&mut stream)).await?);
        *line = Some(stream);
        self.held.insert(name, size.clone());
        Ok(size)
    }

    /// Has it remove all other pieces, but for those that a query reads.
    pub async fn keep_only(&self, wanted: &HashSet<String>) -> Result<()> {
        let mut line = self.copying.lock().await;
        let mut spare = Vec::new();
        self.held.retain(|name, size| {
            let stays = Arc::strong_count(size) > 1 || wanted.contains(name);
            spare.extend((!stays).then(|| name.clone()));
            stays
        });
        if !spare.is_empty() {
            let mut stream = self.take_line(&mut line).await?;
            self.unless_lost(ask::<()>(&mut stream, &Request::Remove(spare))).await?;
            *line = Some(stream);
        }
        Ok(())
    }

    /// Has it remove all its pieces, as the queries that read them end.
    pub async fn release(&self) -> Result<()> {
        self.first_contact().await;
        while self.is_up() && self.bytes() > 0 {
            self.keep_only(&HashSet::new()).await?;
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
        Ok(())
    }

    async fn take_line(&self, line: &mut Option<Stream>) -> Result<Stream> {
        match line.take() {
            Some(stream) => Ok(stream),
            None => self.dial().await,
        }
    }

    async fn unless_lost<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let lost = self.status().lost;
        lost.run_until_cancelled(work).await.unwrap_or_else(|| Err(error!(CONNECTION_FAILURE, "it has gone down")))
    }

    /// Notes whether it could take its pieces.
    pub fn note_upkeep(&self, outcome: Result<()>) {
        let mut status = self.status.lock();
        if status.report.is_some() {
            if let (Err(why), None) = (&outcome, &status.failure) {
                tracing::warn!("the worker at {} cannot take its rows: {}", self.address, why.one_line());
            }
            status.failure = outcome.err();
        }
    }
}

async fn ask<T: DeserializeOwned>(stream: &mut Stream, request: &Request) -> Result<T> {
    send(stream, request).await?;
    reply(stream).await
}

async fn reply<T: DeserializeOwned>(stream: &mut Stream) -> Result<T> {
    Ok(receive::<Result<T, Failure>>(stream).await??)
}
