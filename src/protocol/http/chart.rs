//! A bar chart of a cached table's recent loads: the taller a bar, the longer its load took.

use std::time::Duration;

use maud::{Markup, html};

use super::status::CHARTED_LOADS;
use super::units;
use crate::catalog::LoadRecord;

const STEP: usize = 5;
const HEIGHT: i64 = 32;
/// The least height of a bar, so that the quickest load can still be seen. A failed load has the full height.
const LOWEST: i64 = 2;

/// Draws the chart, with the newest load on the right.
pub fn loads(loads: &[LoadRecord]) -> Markup {
    let milliseconds = |load: &LoadRecord| load.duration_ms.unwrap_or(0).max(0);
    let spelt = |milliseconds: i64| units::time(Duration::from_millis(milliseconds.unsigned_abs()));
    let longest = loads.iter().map(milliseconds).max().unwrap_or(0).max(1);
    html! {
        svg.chart role="img" aria-label="Recent loads" width=(CHARTED_LOADS * STEP) height=(HEIGHT) {
            @for (load, place) in loads.iter().zip(0_usize..) {
                @let failed = load.status == "FAILED";
                @let height = if failed { HEIGHT } else { LOWEST + (HEIGHT - LOWEST) * milliseconds(load) / longest };
                @let class = if failed { "failed".into() } else { load.load_type.to_lowercase() };
                rect class=(class) x=(place * STEP) y=(HEIGHT - height) width=(STEP - 1) height=(height) {
                    title {
                        (load.load_type) " " (load.status) " in " (spelt(milliseconds(load))) ": "
                        (units::count(load.counts.inserted)) " inserted, " (units::count(load.counts.updated)) " updated, "
                        (units::count(load.counts.deleted)) " deleted"
                    }
                }
            }
        }
        @if !loads.is_empty() { small { "longest " (spelt(longest)) } }
    }
}
