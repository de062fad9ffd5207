//! Numbers as people read them.

use std::time::Duration;

pub fn count(number: impl ToString) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn size(bytes: usize) -> String {
    if bytes < 2_048 { format!("{bytes} B") } else { datafusion::common::human_readable_size(bytes) }
}

pub fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds @ ..100.0 => format!("{seconds:.1} s"),
        seconds @ ..6_000.0 => format!("{:.0} min", seconds / 60.0),
        seconds @ ..172_800.0 => format!("{:.1} h", seconds / 3_600.0),
        seconds => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// The time from one moment to a later one, both in microseconds.
pub fn between(from: i64, to: i64) -> String {
    time(Duration::from_micros(to.saturating_sub(from).try_into().unwrap_or(0)))
}
