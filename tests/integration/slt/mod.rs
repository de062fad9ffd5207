//! Runs the sqllogictest files under `tests/slt`. `docs/testing.md` describes their format.
//!
//! The `sqllogictest` crate reads and writes the files. The records are run here, because the crate's own
//! runner ignores differences in white space, and cannot compare one server's columns with another's.

mod cases;
mod check;
mod column;
mod remote_sql;
mod run;
mod script;
mod target;
mod tests;
mod update;

use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

pub use cases::Cases;
use script::{Mode, Script};

use crate::rig::Source;

#[test]
fn files() {
    let is_update = std::env::var_os("LINKWIRE_UPDATE_GOLDEN").is_some();
    run_files(if is_update { Mode::Update } else { Mode::Check });
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn files_on_sqlserver() {
    Source::expect_sqlserver();
    run_files(Mode::CheckOnSqlServer);
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/slt")
}

/// Runs each file that `LINKWIRE_TEST_SLT` selects.
fn run_files(mode: Mode) {
    let root = root();
    let filter = std::env::var("LINKWIRE_TEST_SLT").unwrap_or_default();
    let mut paths = find(&root);
    paths.retain(|path| path.to_string_lossy().contains(&filter));
    assert!(!paths.is_empty(), "no file under {} has {filter:?} in its path", root.display());

    let queue = Mutex::new(paths);
    let failures = Mutex::new(Vec::new());
    let next = || queue.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(path) = next() {
                    let found = catch_unwind(|| Script::read(&path).run(mode));
                    let found = found.unwrap_or_else(|_| vec![format!("{}: panicked, see above", path.display())]);
                    println!("{}: {} failures", path.display(), found.len());
                    failures.lock().unwrap().extend(found);
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{} failures:\n\n{}", failures.len(), failures.join("\n\n"));
}

fn find(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            paths.extend(find(&path));
        } else if path.extension().is_some_and(|extension| extension == "slt") {
            paths.push(path);
        }
    }
    paths.sort();
    paths
}
