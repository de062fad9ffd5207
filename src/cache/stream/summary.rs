//! How a feed stands at one moment, for `linkwire.streams`, the status page and the metrics.

use std::time::Duration;

use datafusion::scalar::ScalarValue;

use super::Feed;
use crate::cache::Caches;
use crate::cache::control_row::describe;
use crate::cache::schedule::micros;
use crate::query::{Field, Viewer};
use crate::types::SqlType;

pub struct FeedSummary {
    pub server: String,
    pub database: Option<String>,
    pub name: String,
    pub state: &'static str,
    pub tables: Vec<String>,
    /// The least that its tables have committed, as a number and as the source shows it.
    pub position: Option<(u64, String)>,
    pub lag: Option<Duration>,
    pub held_bytes: Option<u64>,
    pub last_error: Option<String>,
}

impl Caches {
    /// A user sees the feeds of the tables that they may read, and an admin all.
    pub fn feed_summaries(&self, viewer: &Viewer) -> Vec<FeedSummary> {
        let feeds = Vec::from_iter(self.feeds.lock().values().cloned());
        feeds
            .iter()
            .map(|feed| feed.summary(viewer))
            .filter(|it| viewer.rights.admin || !it.tables.is_empty())
            .collect()
    }
}

impl Feed {
    fn summary(&self, Viewer { state, rights, .. }: &Viewer) -> FeedSummary {
        let members = state.loaded_caches().filter_map(|(id, version)| {
            Some((id, version, version.metadata.subscription.as_ref().filter(|it| it.feed == self.name)?))
        });
        let members = Vec::from_iter(members);
        let readable = members.iter().filter(|(id, ..)| rights.may_read(*id));
        let mut tables: Vec<_> =
            readable.filter_map(|(id, ..)| Some(state.definitions.relations.get(id)?.name.clone())).collect();
        tables.sort();
        let following = || members.iter().filter(|(.., subscription)| !subscription.origin.is_empty());
        let position = following().map(|(.., subscription)| subscription.position.number).min();
        let age = following().map(|(_, version, _)| version.age()).max();

        let shared = self.shared.lock();
        // While rounds come as they should, only a change that waits counts.
        let waiting =
            shared.inbox.as_ref().map(|inbox| inbox.waiting_since().map_or(Duration::ZERO, |since| since.elapsed()));
        let lag = age.map(|age| waiting.filter(|_| age < 2 * super::session::TICK).unwrap_or(age));
        let show =
            |number: u64| (number, shared.source.as_ref().map_or(number.to_string(), |(_, log)| log.show(number)));
        FeedSummary {
            server: self.name.server.clone(),
            database: self.name.database.clone(),
            name: self.remote_name.clone(),
            state: match &shared.failure {
                Some(_) => "failed",
                None if shared.inbox.is_some() => "streaming",
                None if members.is_empty() && shared.holds == 0 => "closing",
                None => "starting",
            },
            tables,
            position: position.map(show),
            lag,
            held_bytes: shared.held_bytes,
            last_error: shared.failure.as_ref().map(|(_, error)| describe(error)),
        }
    }
}

pub fn fields() -> Vec<Field<FeedSummary>> {
    use SqlType::{Int8, Interval, Text};
    vec![
        ("server", Text, |feed| feed.server.as_str().into()),
        ("database", Text, |feed| feed.database.as_deref().into()),
        ("state", Text, |feed| feed.state.into()),
        ("position", Text, |feed| feed.position.as_ref().map(|(_, shown)| shown.as_str()).into()),
        ("lag", Interval, |feed| {
            feed.lag.map_or(ScalarValue::IntervalMonthDayNano(None), |lag| {
                ScalarValue::new_interval_mdn(0, 0, micros(lag) * 1000)
            })
        }),
        ("held_bytes", Int8, |feed| feed.held_bytes.map(u64::cast_signed).into()),
        ("tables", Text, |feed| feed.tables.join(", ").into()),
        ("name", Text, |feed| feed.name.as_str().into()),
        ("last_error", Text, |feed| feed.last_error.as_deref().into()),
    ]
}
