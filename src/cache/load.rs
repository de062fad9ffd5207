//! The three ways to bring a table up to date: read it all, read what changed, or compare and repair.
//!
//! Each returns the next snapshot with its metadata, and changes nothing that a reader can see.

use std::sync::Arc;

use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, lit};
use parking_lot::Mutex;

use super::checksum::{Checksummer, Comparison, Difference};
use super::merge::{LoadProgress, Merge};
use super::query::CachedQuery;
use super::ranges::Divisible;
use super::stream::Hold;
use super::unfilter::Unfiltered;
use super::verification::{self, Verifying};
use super::watermark::{ClockBounds, IncrementalColumn, Kind, WatermarkTracker};
use crate::catalog::{Checkpoint, Counts, LoadType, VersionMetadata};
use crate::error::Result;
use crate::query::pushdown::is_unset;
use crate::storage::{Budget, Snapshot, Version};
use std::time::Instant;

pub struct Loaded {
    pub load_type: LoadType,
    pub snapshot: Snapshot,
    pub metadata: VersionMetadata,
    pub counts: Counts,
    /// Keeps a stream's log for the table until the load has been committed.
    pub hold: Option<Hold>,
}

/// Runs a load of the type wanted, or a full one if the rows in hand no longer fit the query.
pub async fn load(
    query: &CachedQuery,
    current: Option<&Version>,
    wanted: LoadType,
    verifying: Verifying,
    budget: &Arc<Budget>,
    progress: &Mutex<LoadProgress>,
) -> Result<Loaded> {
    let fits = |version: &&Version| {
        let incremental = version.metadata.checkpoint.as_ref().map(|checkpoint| checkpoint.column);
        version.snapshot.layout == query.layout
            && !version.snapshot.is_damaged()
            && incremental == query.incremental.map(|incremental| incremental.column)
    };
    let usable = current.filter(fits);
    let base =
        usable.map_or_else(|| Snapshot::empty(query.layout.clone()), |version| Snapshot::clone(&version.snapshot));
    let mut merge = Merge::new(query, base, budget, progress);
    let resumable = usable.filter(|version| version.metadata.fingerprint == query.fingerprint);
    let last = resumable.and_then(|version| query.incremental.zip(version.metadata.checkpoint.as_ref()));
    // Read first, so that a delete which comes during the load is counted again.
    let deletions = if verifying == Verifying::Never { String::new() } else { verification::deletions(query).await? };
    let mut verified_from = Some(Instant::now());
    let (load_type, checkpoint) = match (wanted, last) {
        (LoadType::Incremental, Some((incremental, last))) => {
            let next = delta(&mut merge, incremental, last).await?;
            let has_deletes = usable.is_some_and(|version| version.metadata.deletions != deletions);
            verified_from =
                (verifying == Verifying::Now || verifying == Verifying::AfterDeletes && has_deletes).then(Instant::now);
            (
                wanted,
                if verified_from.is_some() {
                    verify(&mut merge, Some((incremental, &next))).await?
                } else {
                    Some(next)
                },
            )
        }
        (LoadType::Verify, _) if resumable.is_some() => (wanted, verify(&mut merge, last).await?),
        _ => (LoadType::Full, full(&mut merge, usable.is_none()).await?),
    };

    let (snapshot, mut counts) = (merge.builder.snapshot(), merge.builder.counts());
    if usable.is_none() {
        // Nobody saw the rows that a closing delta replaced.
        counts = Counts { inserted: snapshot.rows() as i64, ..Counts::default() };
    }
    counts.deleted += current.filter(|_| usable.is_none()).map_or(0, |replaced| replaced.snapshot.rows() as i64);
    let verified = usable.filter(|_| verified_from.is_none());
    let verify_cost = verified_from.map(|start| verification::cost(start.elapsed(), usable.map(|it| &*it.metadata)));
    // The usual refresh must cost the source no more than its rows, and no load fails for want of a comment.
    let known = usable.map(|version| version.metadata.model.clone());
    let model = match known.clone().filter(|_| wanted == LoadType::Incremental) {
        Some(model) => model,
        None => super::source_model::of(query).await.ok().map(Arc::new).or(known).unwrap_or_default(),
    };
    let metadata = VersionMetadata {
        model,
        columns: query.layout.columns.clone(),
        primary_key: query.layout.key.clone(),
        origins: query.origins.clone(),

        fingerprint: query.fingerprint,
        read_at: query.context.now,
        verified_at: verified.map_or(query.context.now, |version| version.metadata.verified_at),
        checkpoint,
        verify_cost: verify_cost.or(verified.map(|version| version.metadata.verify_cost)).unwrap_or(0),
        deletions,
        stand_in: super::stand_in::of(query, usable.filter(|_| load_type == LoadType::Incremental)).await?,
        ..VersionMetadata::default()
    };
    Ok(Loaded { load_type, snapshot, metadata, counts, hold: None })
}

async fn full(merge: &mut Merge<'_>, is_first: bool) -> Result<Option<Checkpoint>> {
    let query = merge.query;
    let Some(incremental) = query.incremental else { return merge.read_all().await.map(|()| None) };
    let uses_clock = query.uses_clock().await?;
    let mut tracker = WatermarkTracker::new(incremental, incremental.clock_bounds(&query.lineage).await?, None);
    let divisible = if is_first { Divisible::of(query)? } else { None };
    let ranges = if let Some(divisible) = divisible { divisible.ranges().await? } else { vec![] };
    let rows = query.unfiltered(None)?;
    // A row that is read late must not carry the watermark past a change to one that was read early.
    let needs_cap = (!ranges.is_empty() || query.lineage.is_unsteady()) && tracker.clock_bounds == ClockBounds::NONE;
    // The rows that match may all be old, and the first delta would then read every row since.
    if (needs_cap || rows.matches.is_some())
        && let Some(latest) = latest(query, incremental, &tracker.clock_bounds, &rows, None).await?
    {
        tracker.advance(latest);
        if needs_cap {
            tracker.clock_bounds = ClockBounds::at(latest);
        }
    }
    let in_ranges = !ranges.is_empty() && tracker.clock_bounds != ClockBounds::NONE;
    merge.follow(tracker);
    if in_ranges {
        merge.read_ranges(ranges).await?
    } else {
        merge.read_all().await?
    }
    let filtered_at = uses_clock.then_some(query.context.now);
    match merge.tracker.take().map(|tracker| Checkpoint { filtered_at, ..tracker.checkpoint() }) {
        // One snapshot of all that changed meanwhile completes each transaction that the ranges saw in part.
        Some(checkpoint) if in_ranges => delta(merge, incremental, &checkpoint).await.map(Some),
        checkpoint => Ok(checkpoint),
    }
}

async fn delta(merge: &mut Merge<'_>, incremental: IncrementalColumn, last: &Checkpoint) -> Result<Checkpoint> {
    let query = merge.query;
    let mut tracker = WatermarkTracker::new(incremental, incremental.clock_bounds(&query.lineage).await?, Some(last));
    if query.lineage.is_unsteady() && tracker.clock_bounds == ClockBounds::NONE {
        let (rows, window) = (query.unfiltered(None)?, Window::new(query, &tracker)?);
        let latest = latest(query, incremental, &ClockBounds::NONE, &rows, window.all).await?;
        // If the source cannot tell, the overlap is all that there is.
        tracker.clock_bounds = latest.max(latest.and(tracker.watermark)).map_or(ClockBounds::NONE, ClockBounds::at);
    }
    merge.watch_keys();
    // A row can start or stop matching `placed > now() - interval '7 days'` with no change to its incremental column.
    if let Some(earlier) = last.filtered_at {
        for predicate in query.predicates_changed_since(earlier).await? {
            merge.read(&query.unfiltered(Some(&predicate))?, None).await?;
        }
    }
    let window = Window::new(query, &tracker)?;
    merge.follow(tracker);
    let checksummer = if last.large_overlap { Checksummer::new(query).await? } else { None };
    let excluded = match checksummer {
        Some(checksummer) => read_large_overlap(merge, checksummer, window, last).await?,
        None => merge.read(&query.unfiltered(None)?, window.all).await.map(|()| None)?,
    };
    merge.doubt_lookalikes().await?;
    merge.check_delete_candidates().await?;
    let next = merge.tracker.take().map(|tracker| tracker.checkpoint()).unwrap_or_default();
    Ok(Checkpoint { excluded, filtered_at: last.filtered_at.map(|_| query.context.now), ..next })
}

/// The rows that a delta is about, as conditions on the incremental column.
struct Window {
    /// From the watermark less the overlap, and NULL. None if that is every row.
    all: Option<Expr>,
    /// Those changed since the last load.
    fresh: Expr,
    /// The rest, which have probably been read before.
    settled: Expr,
    incremental: IncrementalColumn,
    clock_bounds: ClockBounds,
}

impl Window {
    fn new(query: &CachedQuery, tracker: &WatermarkTracker) -> Result<Self> {
        let WatermarkTracker { incremental, clock_bounds, newest, .. } = *tracker;
        let column = query.column(incremental.column);
        let bound = |operator, bound: Option<i64>| {
            bound.map(|bound| query.compare(column.clone(), operator, incremental.kind.value(bound))).transpose()
        };
        let (lower, horizon) = (bound(">=", tracker.lower_bound())?, incremental.horizon(&clock_bounds));
        let (has_no_value, has_value) = (is_unset(column.expr.clone()), column.expr.clone().is_not_null());
        let fresh =
            conjunction([bound(">", newest)?, bound("<=", horizon)?].into_iter().flatten()).unwrap_or(has_value);
        let read_before = bound("<=", newest)?.and_then(|upper| conjunction(lower.clone().into_iter().chain([upper])));
        let settled = [read_before, bound(">", horizon)?].into_iter().flatten().fold(has_no_value.clone(), Expr::or);
        Ok(Self { all: lower.map(|lower| lower.or(has_no_value)), fresh, settled, incremental, clock_bounds })
    }
}

/// A delta whose overlap holds many rows: reads the fresh ones, and of the rest only what differs.
/// Returns the checksum of the settled rows that the query's filter leaves out.
async fn read_large_overlap(
    merge: &mut Merge<'_>,
    checksummer: Checksummer<'_>,
    window: Window,
    last: &Checkpoint,
) -> Result<Option<String>> {
    let query = merge.query;
    let rows = query.unfiltered(None)?;
    let latest = latest(query, window.incremental, &window.clock_bounds, &rows, window.all).await?;
    merge.read(&rows, Some(window.fresh.clone())).await?;

    let mut comparison = Comparison::new(checksummer, merge.cached()?, Some(window.settled.clone()));
    let differing = comparison.difference().await?.map(|found| found.condition.unwrap_or(lit(true)));
    // The cache has nothing to compare these with, so they are compared with what they were last time.
    let left_out = rows.matches.clone().map(Expr::is_not_true);
    let excluded = match &left_out {
        Some(left_out) => {
            Some(checksummer.total(&rows.plan, Some(window.settled.clone().and(left_out.clone()))).await?)
        }
        None => None,
    };
    let fingerprint = excluded.map(|excluded| format!("{}:{}", excluded.rows, excluded.sum));
    let wanted = differing.clone().into_iter().chain(left_out.filter(|_| fingerprint != last.excluded));
    if let Some(wanted) = disjunction(wanted) {
        // With the fresh rows again, so that all that is merged comes from one snapshot of the source.
        merge.read(&rows, Some(window.settled.clone().and(wanted).or(window.fresh))).await?;
    }
    if let Some(differing) = differing {
        merge.delete_missing(Some(window.settled.and(differing)), false).await?;
    }
    if let Some(tracker) = &mut merge.tracker {
        latest.inspect(|latest| tracker.advance(*latest));
        tracker.skip((comparison.source_rows.unwrap_or(0) + excluded.map_or(0, |excluded| excluded.rows)) as usize);
    }
    Ok(fingerprint)
}

pub async fn verify(
    merge: &mut Merge<'_>,
    last: Option<(IncrementalColumn, &Checkpoint)>,
) -> Result<Option<Checkpoint>> {
    let query = merge.query;
    merge.unfollow();
    let mut rows = Unfiltered { plan: query.rows.clone(), matches: None };
    let (mut recent, mut next) = (None, None);
    if let Some((incremental, last)) = last {
        rows = query.unfiltered(None)?;
        let tracker = WatermarkTracker::new(incremental, incremental.clock_bounds(&query.lineage).await?, Some(last));
        let window = Window::new(query, &tracker)?;
        recent = Some(if last.large_overlap { window.fresh } else { window.all.unwrap_or(lit(true)) });
        next = Some(Checkpoint { filtered_at: last.filtered_at.map(|_| query.context.now), ..last.clone() });
        // No clock caps a number, so one that was too great, or a counter that started over, is undone here.
        if let (Kind::Integer, Some(next)) = (incremental.kind, &mut next)
            && let Some(latest) = latest(query, incremental, &tracker.clock_bounds, &rows, None).await?
        {
            (next.watermark, next.newest) = (next.watermark.min(Some(latest)), next.newest.min(Some(latest)));
        }
    }
    let checksummer = Checksummer::new(query).await?;
    let difference = match checksummer {
        Some(checksummer) => Comparison::new(checksummer, merge.cached()?, None).difference().await?,
        None => Some(Difference::ALL),
    };
    let (differing, exact) = match difference {
        None => return Ok(next),
        Some(Difference { condition: None, .. }) => return merge.read_all().await.map(|()| next),
        Some(Difference { condition: Some(condition), exact }) => (condition, exact),
    };
    // With the rows of a delta, so that a transaction that came after the checksums is not merged in part.
    let wanted = rows.matches.clone().into_iter().fold(differing.clone(), Expr::and);
    merge.read(&rows, Some(recent.into_iter().fold(wanted, Expr::or))).await?;
    merge.delete_missing(Some(differing), exact).await?;
    merge.check_delete_candidates().await?;
    // Without an incremental column, only the checksum of the whole shows that no such transaction came.
    if let (None, Some(checksummer)) = (last, checksummer)
        && checksummer.total(&query.rows, None).await? != checksummer.total(&merge.cached()?, None).await?
    {
        merge.read_all().await?;
    }
    Ok(next)
}

/// The greatest incremental value at the source that can be a watermark, among the rows that meet a condition.
/// It is only a help, so it is not asked for where the source cannot find it without sending rows.
async fn latest(
    query: &CachedQuery,
    incremental: IncrementalColumn,
    clock_bounds: &ClockBounds,
    rows: &Unfiltered,
    condition: Option<Expr>,
) -> Result<Option<i64>> {
    // There is no `max` of bytes. A rowversion above its cap stays fresh, so reading moves its watermark.
    if incremental.kind == Kind::RowVersion {
        return Ok(None);
    }
    let column = query.column(incremental.column);
    let capped = (*clock_bounds != ClockBounds::NONE)
        .then(|| query.compare(column.clone(), "<=", incremental.kind.value(clock_bounds.low)));
    let condition = conjunction(condition.into_iter().chain(capped.transpose()?));
    let summary = query.summary(None, vec![("max", vec![column])], &rows.plan, condition)?;
    let batches = if query.is_pushed(&summary).await? { query.fetch(&summary).await? } else { vec![] };
    let mut latest = None;
    for batch in batches {
        latest = latest.max(incremental.kind.numbers(batch.column(0))?.iter().flatten().max());
    }
    Ok(latest)
}
