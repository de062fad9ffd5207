//! Compaction: keeps a table's segments few and its deleted rows a small share.
//!
//! Segments are classed by bytes, each class four times the one before, and four of a class are
//! merged into one. So a table has at most three of each class but the tiny ones, and a row is copied once for each
//! class that it climbs. A segment is also rewritten when a fifth of its rows are deleted.

use std::sync::Arc;

use super::budget::{Budget, Overdraft};
use super::indexed_snapshot::IndexedSnapshot;
use super::snapshot::{Part, Snapshot};
use super::writer::Writer;
use crate::error::Result;

const FAN_IN: usize = 4;

/// The classes of size are multiples of this many bytes.
const UNIT: usize = 4 << 10;

/// Below the first class of size, segments are classed by rows, and this many are merged. So a run of one-row writes
/// does not copy the whole first class again and again.
const TINY_FAN_IN: usize = 8;

/// Whether a part is so small that merging it takes microseconds. It is the first two classes.
pub fn is_small(part: &Part) -> bool {
    part.segment.bytes() < UNIT * FAN_IN * FAN_IN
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
    let (mut parts, mut merged) = (Vec::new(), Vec::new());
    let mut writer = Writer::new(&snapshot.layout, budget, Overdraft::Allowed);
    let are_tiny = chosen.iter().all(|number| snapshot.parts[*number].segment.bytes() < UNIT);
    if are_tiny {
        writer.push_joined(
            &chosen.iter().flat_map(|number| snapshot.parts[*number].live_rows()).collect::<Result<Vec<_>>>()?,
        )?;
    }
    for (number, part) in snapshot.parts.iter().enumerate() {
        if !chosen.contains(&number) {
            parts.push(part.clone());
            continue;
        }
        if are_tiny {
            continue;
        }
        for rows in part.live_rows() {
            writer.push_all(&rows?)?;
            if writer.is_full() {
                merged.extend(writer.finish_part()?);
            }
        }
    }
    merged.extend(writer.finish_part()?);
    parts.extend(merged);
    let compacted = Snapshot { layout: Arc::clone(&snapshot.layout), parts };
    IndexedSnapshot::of_same_rows(compacted, &[snapshot], budget).map(Some)
}

/// The positions of the parts to rewrite next.
fn choose(snapshot: &IndexedSnapshot, may_rewrite: impl Fn(&Part) -> bool, budget: &Budget) -> Option<Vec<usize>> {
    let candidates =
        || snapshot.parts.iter().enumerate().filter(|(_, part)| may_rewrite(part) && !part.segment.is_damaged());
    let classed =
        candidates().filter(|(_, part)| !part.segment.is_large(budget)).map(|(number, Part { segment, .. })| {
            let class = match segment.bytes() / UNIT {
                0 => (TINY_FAN_IN, segment.rows().max(1).ilog(TINY_FAN_IN)),
                units => (FAN_IN, units.ilog(FAN_IN)),
            };
            (snapshot.segment_indexes[number].cell, class, number)
        });
    let mut classed: Vec<_> = classed.collect();
    classed.sort_unstable();
    for class in classed.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        if let Some(full) = class.get(..class[0].1.0) {
            return Some(full.iter().map(|(.., number)| *number).collect());
        }
    }
    let wasteful = candidates().find(|(_, part)| part.deleted.len() as usize * 5 >= part.segment.rows());
    wasteful.map(|(number, _)| vec![number])
}
