//! How long clients' statements take: a histogram of all, and a line in the log for each slow one.

use std::time::Duration;

use prometheus::{Histogram, HistogramOpts, IntCounter};

use crate::error::Result;
use crate::query::Client;
use crate::sql;

/// In seconds, from a key lookup to a large export.
const BUCKETS: [f64; 12] = [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 30.0, 300.0];

pub struct Timings {
    pub durations: Histogram,
    pub errors: IntCounter,
    slow: Option<Duration>,
}

impl Timings {
    pub fn new(slow: Option<Duration>) -> Result<Self> {
        let durations =
            HistogramOpts::new("linkwire_query_duration_seconds", "Time from a client's query to its last row.");
        Ok(Self {
            durations: Histogram::with_opts(durations.buckets(BUCKETS.into()))?,
            errors: IntCounter::new("linkwire_query_errors_total", "Errors that clients were sent.")?,
            slow,
        })
    }

    /// Notes that the statement which a client shows as its last has ended.
    pub fn record(&self, client: &Client, took: Duration, failed: bool) {
        self.durations.observe(took.as_secs_f64());
        if self.slow.is_some_and(|slow| took >= slow) {
            let (statement, duration_ms) = (sql::without_strings(&client.activity().query), took.as_millis() as u64);
            tracing::warn!(user = client.user, pid = client.process_id, duration_ms, failed, statement, "slow query");
        }
    }
}
