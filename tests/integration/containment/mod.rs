//! No statement or user takes the server down, holds up the others, or sees past a grant.

mod generated;
mod leaks;
mod memory;
mod shares;
mod stopping;

use crate::rig::Linkwire;

/// In MB. It allows for a debug build's stacks.
const MAX_RESIDENT: usize = 400;

fn small_server() -> Linkwire {
    Linkwire::with_config("[limits]\nquery_memory = '32MB'\ncache_memory = '64MB'")
}

fn list(count: usize, item: impl Fn(usize) -> String, joint: &str) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(joint)
}
