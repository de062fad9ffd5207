//! What the data folder holds after a power cut, a full disk, damage or an upgrade.

mod damage;
mod file_layer;
mod flushes;
mod full_disk;
mod lost_catalog;
mod power_cuts;
mod upgrade;
pub mod workload;

use std::fs;
use std::path::{Path, PathBuf};

use crate::rig::Linkwire;

/// The arguments of `linkwire serve`, but for `--listen`.
const SERVE: [&str; 5] = ["serve", "--config", "linkwire.toml", "--data-dir", "data"];

/// Everything under a folder, at any depth, in order of the paths.
fn paths_under(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        paths.push(entry.path());
        paths.extend(paths_under(&entry.path()));
    }
    paths.sort();
    paths
}

/// The name that `linkwire salvage` gives to the rows of a segment file.
fn salvaged_name(segment: &Path) -> String {
    format!("salvaged.table_{}", segment.parent().unwrap().file_name().unwrap().display())
}

/// Runs `linkwire salvage` on a stopped server's folder, and starts the server.
#[track_caller]
fn salvage_and_start(linkwire: &mut Linkwire) {
    let (succeeded, printed) = linkwire.command("salvage --data-dir data");
    assert!(succeeded, "{printed}");
    linkwire.restart();
}
