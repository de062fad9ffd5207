//! Compaction: keeps a table's segments few and its deleted rows a small share.
//!
//! Segments are classed by bytes, each class four times the one before, and four of a class are
//! merged into one. So a table has at most three of each class but the tiny ones, and a row is copied once for each
//! class that it climbs. A segment is also rewritten when a fifth of its rows are deleted.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::arrow::compute::concat_batches;

use super::budget::{Budget, Overdraft};
use super::indexed_snapshot::IndexedSnapshot;
use super::segment::{Segment, TINY_BYTES};
use super::snapshot::{Part, Snapshot};
use super::writer::Writer;
use crate::error::Result;

const FAN_IN: usize = 4;

/// Tiny segments are classed by rows, and this many are merged. So a run of one-row writes
/// does not copy the whole first class again and again.
const TINY_FAN_IN: usize = 8;

/// Whether a part is so small that merging it takes microseconds. It is the first two classes.
pub fn is_small(part: &Part) -> bool {
    part.segment.bytes() < TINY_BYTES * FAN_IN * FAN_IN
}

pub fn needs_compaction(snapshot: &IndexedSnapshot, may_rewrite: impl Fn(&Part) -> bool, budget: &Budget) -> bool {
    choose(snapshot, may_rewrite, budget).is_some()
}

/// The same rows after one step of compaction, or `None` if none is due. A step copies a bounded
/// amount, so a caller that lets go of the old snapshot between steps needs little spare memory.
pub fn compact(
    snapshot: &IndexedSnapshot,
    may_rewrite: impl Fn(&Part) -> bool,
    budget: &Arc<Budget>,
) -> Result<Option<IndexedSnapshot>> {
    let Some(chosen) = choose(snapshot, may_rewrite, budget) else { return Ok(None) };
    let is_kept = |(number, _): &(usize, &Part)| !chosen.contains(number);
    let mut parts: Vec<Part> =
        snapshot.parts.iter().enumerate().filter(is_kept).map(|(_, part)| part.clone()).collect();
    let mut writer = Writer::new(&snapshot.layout, budget, Overdraft::Allowed);
    let mut live = chosen.iter().flat_map(|number| snapshot.parts[*number].live_rows());
    if chosen.iter().all(|number| snapshot.parts[*number].segment.is_tiny()) {
        writer.push_all(concat_batches(&snapshot.layout.schema, &live.collect::<Result<Vec<_>>>()?)?.into_parts().1)?;
    } else {
        live.try_for_each(|rows| writer.write_parts(rows?.into_parts().1, &mut parts))?;
    }
    parts.extend(writer.finish_part()?);
    let compacted = Snapshot { layout: Arc::clone(&snapshot.layout), parts };
    IndexedSnapshot::of_same_rows(compacted, &[snapshot], budget).map(Some)
}

/// Segments that are merged with each other. The order is that of their sizes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    ByRows(u32),
    ByBytes(u32),
}

impl Class {
    fn of(segment: &Segment) -> Self {
        match segment.is_tiny() {
            true => Self::ByRows(segment.rows().max(1).ilog2() / TINY_FAN_IN.ilog2()),
            false => Self::ByBytes((segment.bytes() / TINY_BYTES).ilog2() / FAN_IN.ilog2()),
        }
    }

    fn fan_in(self) -> usize {
        if let Self::ByRows(_) = self { TINY_FAN_IN } else { FAN_IN }
    }
}

/// The positions of the parts to rewrite next, in order.
fn choose(snapshot: &IndexedSnapshot, may_rewrite: impl Fn(&Part) -> bool, budget: &Budget) -> Option<Vec<usize>> {
    let mut classed = Vec::with_capacity(snapshot.parts.len());
    let mut wasteful = None;
    for (number, part @ Part { segment, deleted }) in snapshot.parts.iter().enumerate() {
        if !may_rewrite(part) || segment.is_damaged() {
            continue;
        }
        if wasteful.is_none() && deleted.len() as usize * 5 >= segment.rows() {
            wasteful = Some(number);
        }
        if !segment.is_large(budget) {
            // Older parts tend to be larger, so there is little to sort.
            classed.push((snapshot.segment_indexes[number].cell, Reverse(Class::of(segment)), number));
        }
    }
    classed.sort_unstable();
    let mut classes = classed.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)).rev();
    match classes.find_map(|class| class.get(..class[0].1.0.fan_in())) {
        Some(full) => Some(full.iter().map(|(.., number)| *number).collect()),
        None => wasteful.map(|number| vec![number]),
    }
}
