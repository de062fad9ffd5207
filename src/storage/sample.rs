//! Rows from all over a table, deleted ones among them, and the shares of them that conditions have been found to pass.

use std::hash::{BuildHasher, Hash};

use dashmap::DashMap;
use datafusion::arrow::array::RecordBatch;

const MAX_REMEMBERED: usize = 512;

#[derive(Debug)]
pub struct Sample {
    rows: RecordBatch,
    /// By a hash of the condition alone, since a wrong estimate changes no answer.
    shares: DashMap<u64, f64>,
}

impl Sample {
    pub(super) fn new(rows: RecordBatch) -> Self {
        Self { rows, shares: DashMap::new() }
    }

    /// Planning one query asks about each of its conditions many times.
    pub fn share(&self, condition: impl Hash, measure: impl FnOnce(&RecordBatch) -> f64) -> f64 {
        let hash = foldhash::quality::FixedState::default().hash_one(condition);
        let known = self.shares.get(&hash).map(|share| *share);
        known.unwrap_or_else(|| {
            let share = measure(&self.rows);
            if self.shares.len() >= MAX_REMEMBERED {
                self.shares.clear();
            }
            self.shares.insert(hash, share);
            share
        })
    }
}
