//! Compaction: keeps a table's segments few and its deleted rows a small share.
//!
//! Segments are classed by bytes, each class four times the one before, and four of a class are
//! merged into one. So a table has at most three of each class, and a row is copied once for each
//! class that it climbs. A segment is also rewritten when a fifth of its rows are deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::{Budget, Overdraft};
use super::indexed_snapshot::{Cell, IndexedSnapshot};
use super::segment::Writer;
use super::snapshot::{Part, Snapshot};
use crate::error::Result;

const FAN_IN: usize = 4;

/// The classes of size are multiples of this many bytes.
const UNIT: usize = 4 << 10;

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
    for (number, part) in snapshot.parts.iter().enumerate() {
        if !chosen.contains(&number) {
            parts.push(part.clone());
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
    let candidates = || snapshot.parts.iter().enumerate().filter(|(_, part)| may_rewrite(part));
    let mut classes = BTreeMap::<(Cell, u32), Vec<usize>>::new();
    for (number, part) in candidates().filter(|(_, part)| !part.segment.is_large(budget)) {
        let size = (part.segment.bytes() / UNIT).max(1).ilog(FAN_IN);
        let class = classes.entry((snapshot.segment_indexes[number].cell, size)).or_default();
        class.push(number);
        if class.len() == FAN_IN {
            return Some(class.clone());
        }
    }
    let wasteful = candidates().find(|(_, part)| part.deleted.len() as usize * 5 >= part.segment.rows());
    wasteful.map(|(number, _)| vec![number])
}
