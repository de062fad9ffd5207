//! Who asks, and with which settings.

use std::sync::Arc;

use crate::types::Zone;

type Lookup = dyn Fn(&str) -> Option<String> + Send + Sync;
type Listing = dyn Fn() -> Vec<(String, String)> + Send + Sync;

#[derive(Clone)]
pub struct Caller {
    pub user: String,
    /// Schema names, with `$user` already replaced, and without those that the user may not use.
    pub search_path: Vec<String>,
    pub zone: Zone,
    /// The start of the transaction, in microseconds since 1970.
    pub now: i64,
    pub pushdown: bool,
    pub use_cache: bool,
    pub process_id: i32,
    /// For `current_setting`. `version()` is built from `server_version`.
    pub setting: Arc<Lookup>,
    /// Every setting's name and value, for `pg_settings`.
    pub settings: Arc<Listing>,
}

impl Caller {
    /// A user without a connection, as when a cache of theirs is loaded: in UTC, now.
    pub fn background(user: &str, search_path: Vec<String>) -> Self {
        Self {
            user: user.into(),
            search_path,
            zone: Zone::UTC,
            now: chrono::Utc::now().timestamp_micros(),
            pushdown: true,
            use_cache: true,
            process_id: 0,
            setting: Arc::new(|_| None),
            settings: Arc::new(Vec::new),
        }
    }
}
