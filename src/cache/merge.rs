//! Reads rows from the source and merges them into the next snapshot.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter_record_batch, not};

use datafusion::logical_expr::{Expr, LogicalPlan};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::keys::folded_hashes;
use super::query::{CachedQuery, boolean};
use super::unfilter::Unfiltered;
use super::watermark::WatermarkTracker;
use crate::catalog::Counts;
use crate::error::Result;
use crate::storage::{Budget, Snapshot, SnapshotBuilder};
use crate::types::Batches;

/// The most values in one statement that fetches rows by their keys.
const VALUES_PER_STATEMENT: usize = 2000;

/// With more delete candidates than this, all rows are read instead.
const MAX_DELETE_CANDIDATES: usize = 50_000;

/// With more replaced keys than this, one statement looks for a repeat among all keys.
const MAX_COUNTED_KEYS: usize = 10_000;

/// How far a running load has come.
#[derive(Clone, Copy, Default)]
pub struct LoadProgress {
    pub rows_read: usize,
    pub counts: Counts,
}

pub struct Merge<'a> {
    pub query: &'a CachedQuery,
    pub builder: SnapshotBuilder,
    /// Tracks the incremental column of the rows read, if this load moves the watermark.
    pub tracker: Option<WatermarkTracker>,
    /// The position of the incremental column, and the least value of it that the load covers.
    window_start: Option<(usize, i64)>,
    progress: &'a Mutex<LoadProgress>,
    /// Keys of cached rows that may be gone, though no read has shown that they are.
    delete_candidates: Vec<RecordBatch>,
    watched: Option<WatchedKeys>,
}

/// What a delta's rows may say of cached rows that it does not read.
#[derive(Default)]
struct WatchedKeys {
    /// The folded hashes of the keys that were not in the cache. A cached key with one of these may be an old spelling.
    new: HashSet<u64>,
    /// The keys whose rows were replaced, where the source does not enforce the key. The old row may still be there.
    replaced: Vec<RecordBatch>,
}

impl<'a> Merge<'a> {
    pub fn new(
        query: &'a CachedQuery,
        base: Snapshot,
        budget: &Arc<Budget>,
        progress: &'a Mutex<LoadProgress>,
    ) -> Self {
        Self {
            query,
            builder: SnapshotBuilder::new(base, budget, query.key.repeats()),
            tracker: None,
            window_start: None,
            progress,
            delete_candidates: vec![],
            watched: None,
        }
    }

    /// A plan that scans the snapshot builder's rows, with the query's columns. In a delta, most rows below the lower
    /// bound are left out.
    pub fn cached(&self) -> Result<LogicalPlan> {
        let snapshot = self.builder.snapshot();
        self.query.scan(match self.window_start {
            Some((column, bound)) => snapshot.without_chunks_below(column, bound),
            None => snapshot,
        })
    }

    /// From now on, tracks the incremental column of the rows read, and compares only rows from the tracker's lower
    /// bound upward.
    pub fn follow(&mut self, tracker: WatermarkTracker) {
        self.window_start = tracker.lower_bound().map(|bound| (tracker.incremental.column, bound));
        self.tracker = Some(tracker);
    }

    /// From now on, compares all rows again.
    pub fn unfollow(&mut self) {
        self.window_start = None;
    }

    /// From now on, notes the keys that are read, for [`Self::doubt_lookalikes`].
    pub fn watch_keys(&mut self) {
        self.watched = Some(WatchedKeys::default());
    }

    /// Makes delete candidates of the cached keys that the source may take for one that is new, and of those that may now
    /// belong to two rows. Fetching them by key then deletes the first kind, and fails on the second.
    pub async fn doubt_lookalikes(&mut self) -> Result<()> {
        let Some(WatchedKeys { new, replaced }) = self.watched.take() else { return Ok(()) };
        if replaced.iter().map(RecordBatch::num_rows).sum::<usize>() > MAX_COUNTED_KEYS {
            return if self.query.repeats_a_key(None).await? {
                self.read_all().await
            } else {
                self.doubt_spellings(&new).await
            };
        }
        for keys in self.portions(&replaced)? {
            if self.query.repeats_a_key(self.query.among(&keys)?).await? {
                self.delete_candidates.push(keys);
            }
        }
        self.doubt_spellings(&new).await
    }

    async fn doubt_spellings(&mut self, new: &HashSet<u64>) -> Result<()> {
        if new.is_empty() {
            return Ok(());
        }
        let cached = self.query.scan(self.builder.snapshot())?;
        let mut batches = self.query.select(self.query.key_columns(), &cached, None).await?;
        while let Some(keys) = batches.try_next().await? {
            let alike: BooleanArray = folded_hashes(&keys)?.iter().map(|hash| Some(new.contains(hash))).collect();
            self.discard(&filter_record_batch(&keys, &alike)?, false)?;
        }
        Ok(())
    }

    /// Reads the query's whole result, and makes the next snapshot equal to it.
    pub async fn read_all(&mut self) -> Result<()> {
        self.read_matching(None).await?;
        self.builder.delete_unseen();
        self.delete_candidates.clear();
        Ok(())
    }

    /// Fills an empty snapshot builder, with one statement for each condition, all running at once.
    pub async fn read_ranges(&mut self, ranges: Vec<Expr>) -> Result<()> {
        let mut readers = Vec::new();
        for range in ranges {
            readers.push(self.query.select(self.query.columns(), &self.query.rows, Some(range)).await?);
        }
        self.merge(stream::select_all(readers).boxed()).await
    }

    /// Reads the rows that meet `condition` in one statement, and merges them. Rows that fail the query's filters are
    /// removed from the cache.
    pub async fn read(&mut self, rows: &Unfiltered, condition: Option<Expr>) -> Result<()> {
        let mut outputs = self.query.columns();
        outputs.extend(rows.matches.clone().map(boolean));
        let batches = self.query.select(outputs, &rows.plan, condition).await?;
        self.merge(batches).await
    }

    /// Merges rows that have the query's columns, as one read.
    pub async fn merge(&mut self, mut batches: Batches) -> Result<()> {
        let mut leaving = Vec::new();
        self.builder.begin_read();
        while let Some(batch) = batches.try_next().await? {
            leaving.extend(block_in_place(|| self.absorb(&batch))?);
        }
        block_in_place(|| self.builder.end_read())?;
        // Unless the source enforces the key, another row may have it and match, as with one row per version.
        leaving.iter().try_for_each(|keys| self.discard(keys, self.query.key.enforced))
    }

    /// Handles the cached rows that meet `condition` and were not in the last read. They are deleted if that read was
    /// `certain` to cover them, and otherwise become delete candidates for `check_delete_candidates`.
    pub async fn delete_missing(&mut self, condition: Option<Expr>, certain: bool) -> Result<()> {
        let mut batches = self.query.select(self.query.key_columns(), &self.cached()?, condition).await?;
        while let Some(keys) = batches.try_next().await? {
            block_in_place(|| self.discard(&keys, certain))?;
        }
        Ok(())
    }

    /// Fetches each delete candidate from the source by its key, and deletes those that the source does not have.
    pub async fn check_delete_candidates(&mut self) -> Result<()> {
        let delete_candidates = std::mem::take(&mut self.delete_candidates);
        // These reads cover no range of the incremental column, so they must not move the watermark.
        let tracker = self.tracker.take();
        if delete_candidates.iter().map(RecordBatch::num_rows).sum::<usize>() > MAX_DELETE_CANDIDATES {
            self.read_all().await?;
        } else {
            for keys in self.portions(&delete_candidates)? {
                self.read_matching(self.query.among(&keys)?).await?;
                self.builder.delete_unseen_of(&keys);
            }
        }
        self.tracker = tracker;
        Ok(())
    }

    /// Cuts keys into as many as one statement takes.
    fn portions(&self, keys: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        let Some(first) = keys.first() else { return Ok(Vec::new()) };
        let all = concat_batches(&first.schema(), keys)?;
        let step = (VALUES_PER_STATEMENT / all.num_columns()).max(1);
        Ok((0..all.num_rows()).step_by(step).map(|start| all.slice(start, step.min(all.num_rows() - start))).collect())
    }

    pub async fn read_matching(&mut self, condition: Option<Expr>) -> Result<()> {
        let rows = Unfiltered { plan: self.query.rows.clone(), matches: None };
        self.read(&rows, condition).await
    }

    /// Upserts the rows that match, and returns the keys of the others that are in the cache.
    fn absorb(&mut self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        if let Some(tracker) = &mut self.tracker {
            tracker.observe(batch.column(tracker.incremental.column))?;
        }
        let layout = &self.query.layout;
        let width = layout.columns.len();
        let mut leaving = None;
        if let Some(watched) = &mut self.watched {
            let (key, keys) = (&self.query.key, batch.project(&layout.key)?);
            if key.is_folded {
                let is_new = not(&self.builder.unseen(&keys))?;
                watched.new.extend(folded_hashes(&filter_record_batch(&keys, &is_new)?)?);
            }
            if !key.enforced {
                let replaces = self.builder.would_replace(&batch.columns()[..width]);
                watched
                    .replaced
                    .extend(Some(filter_record_batch(&keys, &replaces)?).filter(|keys| keys.num_rows() > 0));
            }
        }
        if let Some(matches) = batch.columns().get(width).and_then(|flags| flags.as_boolean_opt()) {
            self.builder.upsert(&filter_record_batch(batch, matches)?.columns()[..width])?;
            leaving = self.unseen(&batch.project(&layout.key)?)?;
        } else {
            self.builder.upsert(batch.columns())?;
        }
        let mut progress = self.progress.lock();
        *progress = LoadProgress { rows_read: progress.rows_read + batch.num_rows(), counts: self.builder.counts() };
        Ok(leaving)
    }

    fn discard(&mut self, keys: &RecordBatch, certain: bool) -> Result<()> {
        if certain {
            self.builder.delete_unseen_of(keys);
        } else {
            self.delete_candidates.extend(self.unseen(keys)?);
        }
        Ok(())
    }

    fn unseen(&self, keys: &RecordBatch) -> Result<Option<RecordBatch>> {
        Ok(Some(filter_record_batch(keys, &self.builder.unseen(keys))?).filter(|keys| keys.num_rows() > 0))
    }
}
