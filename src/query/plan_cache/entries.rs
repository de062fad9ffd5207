//! What is kept of the queries that come again.
//!
//! Everything is dropped each second, and at once when a definition, a grant or a server changes. So nothing has to
//! know what depends on what, and a plan costs its making once a second.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::GenericPlan;
use crate::catalog::Definitions;
use crate::sql::Mode;
use crate::sql::{Name, Statement};
use crate::types::{Column, DateOrder, SqlType, Zone, now};

/// Texts in one second, and variants of each.
const MAX_TEXTS: usize = 4_096;
const MAX_VARIANTS: usize = 64;
const MAX_TEXT_BYTES: usize = 8_192;

#[derive(Default)]
pub struct PlanCache {
    epoch: Mutex<Epoch>,
    /// How many statements have run on the short path.
    pub runs: AtomicU64,
}

/// The entries of one second and one version of the definitions.
#[derive(Default)]
struct Epoch {
    second: i64,
    definitions: Weak<Definitions>,
    by_text: HashMap<String, Vec<Arc<Entry>>, foldhash::fast::RandomState>,
}

/// All that the plan of a query depends on, besides the definitions, if the query reads no setting.
#[derive(PartialEq)]
pub struct PlanKey {
    pub user_id: u32,
    pub zone: Zone,
    pub date_order: DateOrder,
    pub mode: Mode,
    pub first_weekday: i32,
    pub database: Option<Arc<str>>,
    pub pushdown: bool,
    pub use_cache: bool,
    pub search_path: Arc<Vec<Name>>,
}

/// One text, for one key and the types of its values.
pub struct Entry {
    key: PlanKey,
    types: Vec<SqlType>,
    /// What the protocol's Parse learnt, if no source had a part in it.
    pub prepared: Mutex<Option<Arc<Prepared>>>,
    planned: Mutex<Planned>,
}

/// A statement whose parameters and columns are known.
pub struct Prepared {
    /// `None` for text that holds no statement.
    pub statement: Option<Statement>,
    /// As it may be shown, if at all.
    pub text: Option<Arc<str>>,
    pub parameters: Vec<SqlType>,
    /// `None` for a statement that returns no rows.
    pub columns: Option<Arc<[Column]>>,
}

enum Planned {
    Unseen,
    SeenOnce,
    /// It has no generic plan, or that is being made.
    Long,
    Short(Arc<GenericPlan>),
}

impl PlanCache {
    /// Finds or adds an entry, unless the cache is full.
    pub fn entry<'a>(
        &self,
        definitions: &Arc<Definitions>,
        key: PlanKey,
        text: &str,
        types: impl Iterator<Item = &'a SqlType> + Clone,
    ) -> Option<Arc<Entry>> {
        let mut epoch = self.epoch.lock();
        let second = this_second();
        if epoch.second != second || !std::ptr::eq(epoch.definitions.as_ptr(), Arc::as_ptr(definitions)) {
            *epoch = Epoch { second, definitions: Arc::downgrade(definitions), ..Epoch::default() };
        }
        let fits = |entry: &&Arc<Entry>| entry.key == key && entry.types.iter().eq(types.clone());
        if let Some(entry) = epoch.by_text.get(text).and_then(|variants| variants.iter().find(fits)) {
            return Some(entry.clone());
        }
        if epoch.by_text.len() >= MAX_TEXTS || text.len() > MAX_TEXT_BYTES {
            return None;
        }
        let variants = Some(epoch.by_text.entry(text.into()).or_default()).filter(|all| all.len() < MAX_VARIANTS)?;
        let types = types.cloned().collect();
        variants.push(Arc::new(Entry { key, types, prepared: Mutex::default(), planned: Mutex::new(Planned::Unseen) }));
        variants.last().cloned()
    }

    /// Lets go of the connections that old plans hold.
    pub fn expire(&self) {
        let mut epoch = self.epoch.lock();
        if epoch.second != this_second() {
            *epoch = Epoch::default();
        }
    }
}

impl Entry {
    pub fn generic_plan(&self) -> Option<Arc<GenericPlan>> {
        if let Planned::Short(plan) = &*self.planned.lock() { Some(plan.clone()) } else { None }
    }

    /// Counts a run without a generic plan. It returns true only for the second, whose caller is to make one.
    pub fn count_miss(&self) -> bool {
        let mut planned = self.planned.lock();
        let is_second = matches!(*planned, Planned::SeenOnce);
        match *planned {
            Planned::Unseen => *planned = Planned::SeenOnce,
            Planned::SeenOnce => *planned = Planned::Long,
            Planned::Long | Planned::Short(_) => {}
        }
        is_second
    }

    pub fn keep(&self, plan: Arc<GenericPlan>) {
        *self.planned.lock() = Planned::Short(plan);
    }
}

fn this_second() -> i64 {
    now() / 1_000_000
}
