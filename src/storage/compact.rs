//! Compaction: keeps a table's segments few and its deleted rows a small share.
//!
//! Segments are classed by size, each class four times the one before, and four of a class are
//! merged into one. So a table has at most three of each class, and a row is copied once for each
//! class that it climbs. A segment is also rewritten when a fifth of its rows are deleted.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::budget::{Budget, Overdraft};
use super::indexed_snapshot::{Cell, IndexedSnapshot};
use super::segment::Writer;
use super::snapshot::{Part, Snapshot};
use crate::error::Result;

const FAN_IN: usize = 4;

/// Segments up to this many rows are all of the smallest class.
const SMALL_ROWS: usize = 256;

/// The same rows after one step of compaction, or `None` if none is due. A step copies a bounded
/// amount, so a caller that lets go of the old snapshot between steps needs little spare memory.
pub fn compact(snapshot: &IndexedSnapshot, budget: &Arc<Budget>) -> Result<Option<IndexedSnapshot>> {
    compact_beside(snapshot, &[], budget)
}

/// As [`compact`], but the segments of the `kept` parts stay as they are.
pub fn compact_beside(
    snapshot: &IndexedSnapshot,
    kept: &[Part],
    budget: &Arc<Budget>,
) -> Result<Option<IndexedSnapshot>> {
    let Some(chosen) = choose(snapshot, kept, budget) else { return Ok(None) };
    let (mut parts, mut merged) = (Vec::new(), Vec::new());
    let mut writer = Writer::new(&snapshot.layout, budget, Overdraft::Allowed);
    for (number, part) in snapshot.parts.iter().enumerate() {
        if !chosen.contains(&number) {
            parts.push(part.clone());
            continue;
        }
        for chunk in part.live_chunks() {
            let (rows, live) = part.chunk(chunk);
            let is_live = |at: &u32| live.as_ref().is_none_or(|live| live.value(*at as usize));
            writer.push(rows, &(0..rows.num_rows() as u32).filter(is_live).collect::<Vec<_>>())?;
            if writer.is_full() {
                merged.extend(writer.finish()?);
            }
        }
    }
    merged.extend(writer.finish()?);
    parts.extend(merged.into_iter().map(|(segment, _)| Part { segment: Arc::new(segment), deleted: Arc::default() }));
    let compacted = Snapshot { layout: Arc::clone(&snapshot.layout), parts };
    IndexedSnapshot::build(compacted, &snapshot.physical_layout, &[snapshot], budget, Overdraft::Allowed).map(Some)
}

/// The positions of the parts to rewrite next.
fn choose(snapshot: &IndexedSnapshot, kept: &[Part], budget: &Budget) -> Option<Vec<usize>> {
    let kept: HashSet<&str> = kept.iter().map(|part| part.segment.name()).collect();
    let is_free = |part: &Part| !kept.contains(part.segment.name());
    let (parts, mut classes) = (&snapshot.parts, BTreeMap::<(Cell, u32), Vec<usize>>::new());
    for (number, part) in parts.iter().enumerate().filter(|(_, part)| is_free(part) && !part.segment.is_large(budget)) {
        let size = (part.rows().max(SMALL_ROWS) / SMALL_ROWS).ilog(FAN_IN);
        let class = classes.entry((snapshot.segment_indexes[number].cell, size)).or_default();
        class.push(number);
        if class.len() == FAN_IN {
            return Some(class.clone());
        }
    }
    let is_wasteful = |part: &Part| is_free(part) && part.deleted.len() as usize * 5 >= part.segment.rows();
    parts.iter().position(is_wasteful).map(|number| vec![number])
}
