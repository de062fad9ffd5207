//! What is kept of the statements that come again.
//!
//! An entry is for one statement under one version of the definitions, so nothing has to know what depends on what.
//! Entries of a version that nobody reads any more are swept away, and past a limit so are the least recently used.

use std::any::Any;
use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use parking_lot::{Mutex, RwLock};

use super::placeholders::{self, Given, Slot};
use super::{Filled, GenericPlan, SECOND, SourceView};
use crate::catalog::{Definitions, Relation, RelationId};
use crate::sql::{Mode, Name, Procedure, Statement};
use crate::txn::Transaction;
use crate::types::{Column, DateOrder, Declared, SqlType, Zone, now};

const MAX_ENTRIES: usize = 8_192;
const MAX_BYTES: usize = 64 << 20;
const MAX_TEXT_BYTES: usize = 32 << 10;
/// About what a syntax tree takes for each byte of its text.
pub const BYTES_PER_CHARACTER: usize = 100;

/// The plans of one entry, and how many may be made in a second.
const MAX_VARIANTS: usize = 16;

#[derive(Default)]
pub struct PlanCache {
    /// By the hash of their keys.
    entries: DashMap<u64, Arc<Entry>, RandomState>,
    /// Advances with each new entry.
    clock: AtomicU64,
    count: AtomicUsize,
    bytes: AtomicUsize,
    evicting: Mutex<()>,
    /// How many statements have run on the short path.
    pub runs: AtomicU64,
    /// How many others have started from a template.
    pub template_runs: AtomicU64,
}

/// Which statement it is.
#[derive(Clone)]
pub enum Identity<'a> {
    Text(Cow<'a, str>),
    /// The allocation of its syntax tree, whose address no other can take while this is held.
    Tree(Weak<dyn Any + Send + Sync>),
}

/// All that the plan of a statement depends on besides the definitions and its [`Given`] values.
#[derive(PartialEq, Hash)]
pub struct PlanKey<'a> {
    pub identity: Identity<'a>,
    pub login_id: u32,
    pub user: Cow<'a, str>,
    pub role: Option<Cow<'a, str>>,
    /// The procedure, job or cached table whose statement it is, and the procedure's search path.
    pub routine: Option<RelationId>,
    pub routine_path: Option<Cow<'a, [String]>>,
    /// A hash of the names of the connection's temporary tables, which hide others.
    pub temporary_names: u64,
    pub zone: Zone,
    pub date_order: DateOrder,
    pub mode: Mode,
    pub first_weekday: i32,
    pub database: Option<Cow<'a, str>>,
    pub pushdown: bool,
    pub use_cache: bool,
    pub search_path: Cow<'a, [Name]>,
}

type DeclaredTypes = Option<Vec<SqlType>>;

pub struct Entry {
    key: PlanKey<'static>,
    definitions: Weak<Definitions>,
    used_at: AtomicU64,
    bytes: AtomicUsize,
    /// What the protocol's Parse learnt for some declared types, if no source or temporary table had a part in it.
    /// Without the types, the text has only been parsed.
    pub prepared: Mutex<Option<(DeclaredTypes, Arc<Prepared>)>>,
    /// The parsed text, if the entry is a procedure's.
    procedure: OnceLock<Arc<Procedure>>,
    /// The statements of a message that has come before. `None` if it has come only once.
    statements: OnceLock<Mutex<Option<Vec<Statement>>>>,
    variants: RwLock<Vec<Variant>>,
    /// The second in which a plan was last asked for, and how often it was then. `None` until the first run.
    demand: Mutex<Option<(i64, usize)>>,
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

/// The outcome of planning for values of some types.
pub(super) struct Variant {
    pub slots: Vec<Slot>,
    targets: Vec<Declared>,
    /// All the connection's temporary tables, if it uses one.
    temporary: Option<Vec<Weak<Relation>>>,
    /// How its transaction saw the sources, if it may name one.
    pub sources: Option<SourceView>,
    expires_at: Option<i64>,
    pub bytes: usize,
    /// `None` if the statement takes the long path.
    pub plan: Option<Arc<GenericPlan>>,
}

/// What an entry has for some values.
pub enum Lookup {
    Short(Filled),
    Long,
    /// Nothing yet. See [`Entry::wants_plan`].
    Unplanned,
}

impl Lookup {
    pub fn short(self) -> Option<Filled> {
        if let Self::Short(filled) = self { Some(filled) } else { None }
    }
}

impl Identity<'_> {
    pub fn of_tree<T: Any + Send + Sync>(tree: &Arc<T>) -> Self {
        Self::Tree(Arc::downgrade(tree) as Weak<dyn Any + Send + Sync>)
    }

    fn text_bytes(&self) -> usize {
        self.parts().0.map_or(0, str::len)
    }

    /// A tree has no text, and not an empty one: `memcmp` is slow on an empty text, whose pointer dangles.
    fn parts(&self) -> (Option<&str>, usize) {
        match self {
            Self::Text(text) => (Some(text), 0),
            Self::Tree(tree) => (None, tree.as_ptr().addr()),
        }
    }
}

impl PartialEq for Identity<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Hash for Identity<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

impl PlanKey<'_> {
    fn into_owned(self) -> PlanKey<'static> {
        fn own<T: ToOwned + ?Sized>(value: Cow<T>) -> Cow<'static, T> {
            Cow::Owned(value.into_owned())
        }
        PlanKey {
            identity: match self.identity {
                Identity::Text(text) => Identity::Text(own(text)),
                Identity::Tree(tree) => Identity::Tree(tree),
            },
            login_id: self.login_id,
            user: own(self.user),
            role: self.role.map(own),
            routine: self.routine,
            routine_path: self.routine_path.map(own),
            temporary_names: self.temporary_names,
            zone: self.zone,
            date_order: self.date_order,
            mode: self.mode,
            first_weekday: self.first_weekday,
            database: self.database.map(own),
            pushdown: self.pushdown,
            use_cache: self.use_cache,
            search_path: own(self.search_path),
        }
    }
}

impl PlanCache {
    /// Finds or adds an entry, unless the text is too long to keep.
    pub fn entry(&self, definitions: &Arc<Definitions>, key: PlanKey) -> Option<Arc<Entry>> {
        let text_bytes = Some(key.identity.text_bytes()).filter(|bytes| *bytes <= MAX_TEXT_BYTES)?;
        let hash = self.entries.hasher().hash_one((&key, Arc::as_ptr(definitions)));
        if let Some(entry) = self.entries.get(&hash) {
            let now = self.clock.load(Relaxed);
            if entry.used_at.load(Relaxed) != now {
                entry.used_at.store(now, Relaxed);
            }
            return (key == entry.key && std::ptr::eq(entry.definitions.as_ptr(), &**definitions))
                .then(|| entry.clone());
        }
        let entry = Arc::new(Entry {
            key: key.into_owned(),
            definitions: Arc::downgrade(definitions),
            used_at: AtomicU64::new(self.clock.fetch_add(1, Relaxed)),
            bytes: AtomicUsize::new(0),
            prepared: Mutex::default(),
            procedure: OnceLock::new(),
            statements: OnceLock::new(),
            variants: RwLock::default(),
            demand: Mutex::default(),
        });
        self.entries.insert(hash, entry.clone());
        self.count.fetch_add(1, Relaxed);
        self.charge(&entry, size_of::<Entry>() + text_bytes);
        Some(entry)
    }

    /// Counts a run of a plan, and passes on its warnings.
    pub fn note_run(&self, plan: &GenericPlan, warn: impl FnMut(crate::error::Error)) {
        plan.warnings.iter().cloned().for_each(warn);
        self.runs.fetch_add(1, Relaxed);
    }

    pub(super) fn keep(&self, entry: &Entry, variant: Variant) {
        let mut variants = entry.variants.write();
        let is_new = variants.is_empty();
        let mut freed = 0;
        while variants.len() >= MAX_VARIANTS || variants.last().is_some_and(Variant::is_dead) {
            freed += variants.pop().map_or(0, |old| old.bytes);
        }
        let tree = if is_new { entry.key.identity.text_bytes() * BYTES_PER_CHARACTER } else { 0 };
        let added = (variant.bytes + tree).saturating_sub(freed);
        variants.insert(0, variant);
        drop(variants);
        self.charge(entry, added);
    }

    pub fn keep_prepared(&self, entry: &Entry, declared: DeclaredTypes, prepared: Arc<Prepared>) {
        if entry.prepared.lock().replace((declared, prepared)).is_none() {
            self.charge(entry, entry.key.identity.text_bytes() * BYTES_PER_CHARACTER);
        }
    }

    /// The procedure with this text, which is parsed only the first time. Its steps then keep their identities.
    pub fn procedure(&self, entry: &Entry, text: &str) -> crate::error::Result<Arc<Procedure>> {
        if let Some(known) = entry.procedure.get() {
            return Ok(known.clone());
        }
        let parsed = Arc::new(crate::sql::parse_procedure(text)?);
        if text.len() * BYTES_PER_CHARACTER < MAX_BYTES / 4 && entry.procedure.set(parsed.clone()).is_ok() {
            self.charge(entry, text.len() * BYTES_PER_CHARACTER);
        }
        Ok(parsed)
    }

    /// The statements of a message, which are kept when it comes again. Their trees then keep their identities.
    pub fn statements(&self, entry: &Entry, text: &str, mode: Mode) -> crate::error::Result<Vec<Statement>> {
        let has_come = entry.statements.get().is_some();
        let kept = entry.statements.get_or_init(Mutex::default);
        if let Some(known) = &*kept.lock() {
            return Ok(known.clone());
        }
        let parsed = crate::sql::parse(text, mode)?;
        // `GO n` repeats a batch, and so makes many of a short text.
        let is_worth_it = has_come && parsed.len() <= text.len() && !parsed.iter().any(Statement::holds_secret);
        if is_worth_it && kept.lock().replace(parsed.clone()).is_none() {
            self.charge(entry, text.len() * BYTES_PER_CHARACTER + size_of_val(&parsed[..]));
        }
        Ok(parsed)
    }

    fn charge(&self, entry: &Entry, bytes: usize) {
        entry.bytes.fetch_add(bytes, Relaxed);
        if self.bytes.fetch_add(bytes, Relaxed) + bytes > MAX_BYTES || self.count.load(Relaxed) > MAX_ENTRIES {
            self.sweep();
        }
    }

    /// Removes what can never be used again, and with it the connections that old plans hold. If the cache is full, it
    /// also removes the least recently used quarter.
    pub fn sweep(&self) {
        let Some(_alone) = self.evicting.try_lock() else { return };
        let is_full = self.bytes.load(Relaxed) > MAX_BYTES || self.count.load(Relaxed) > MAX_ENTRIES;
        let (mut live, mut dead) = (Vec::new(), Vec::new());
        for entry in &self.entries {
            match entry.is_dead() {
                true => dead.push(*entry.key()),
                false => live.push((entry.used_at.load(Relaxed), entry.bytes.load(Relaxed), *entry.key())),
            }
        }
        live.sort_unstable_by_key(|(used_at, ..)| std::cmp::Reverse(*used_at));
        let mut bytes: usize = live.iter().map(|(_, bytes, _)| bytes).sum();
        while is_full
            && (bytes > MAX_BYTES / 4 * 3 || live.len() > MAX_ENTRIES / 4 * 3)
            && let Some((_, own, hash)) = live.pop()
        {
            bytes -= own;
            dead.push(hash);
        }
        dead.iter().for_each(|hash| drop(self.entries.remove(hash)));
        self.bytes.store(bytes, Relaxed);
        self.count.store(live.len(), Relaxed);
    }
}

impl Entry {
    pub fn look_up(&self, txn: &Transaction, given: &Given) -> Lookup {
        let fill = |variant: &Variant| {
            let values = placeholders::values(&variant.slots, given).filter(|_| variant.holds(txn, given))?;
            let Some(plan) = &variant.plan else { return Some(Lookup::Long) };
            Some(Lookup::Short(Filled { tables: plan.tables(txn)?, plan: plan.clone(), values }))
        };
        self.variants.read().iter().find_map(fill).unwrap_or(Lookup::Unplanned)
    }

    /// Whether its statement has come often enough to be planned.
    pub fn has_been_planned(&self) -> bool {
        !self.variants.read().is_empty()
    }

    /// Counts a run that found no plan, and says whether its caller is to make one. The first run ever is not, and
    /// neither is one whose values keep asking for new plans.
    pub fn wants_plan(&self) -> bool {
        let (mut demand, second) = (self.demand.lock(), now() / SECOND);
        let asked = demand.map(|(last, count)| if last == second { count + 1 } else { 1 });
        *demand = Some((second, asked.unwrap_or(0)));
        asked.is_some_and(|count| count <= MAX_VARIANTS)
    }

    fn is_dead(&self) -> bool {
        let is_gone = matches!(&self.key.identity, Identity::Tree(tree) if tree.strong_count() == 0);
        is_gone || self.definitions.strong_count() == 0
    }
}

impl Variant {
    pub fn new(slots: Vec<Slot>, targets: &[Declared]) -> Self {
        let bytes = slots.iter().map(Slot::bytes).sum();
        Self { slots, targets: targets.to_vec(), temporary: None, sources: None, expires_at: None, bytes, plan: None }
    }

    pub fn expire_soon(&mut self) {
        self.expires_at = Some(now() + SECOND);
    }

    pub fn note_temporary(&mut self, txn: &Transaction, is_used: impl Fn(RelationId) -> bool) {
        if txn.temporary_tables().any(|(table, _)| is_used(table.id)) {
            self.temporary = Some(txn.temporary_tables().map(|(table, _)| Arc::downgrade(table)).collect());
        }
    }

    fn holds(&self, txn: &Transaction, given: &Given) -> bool {
        let has_tables = |known: &Vec<Weak<Relation>>| {
            known.iter().map(Weak::as_ptr).eq(txn.temporary_tables().map(|(table, _)| Arc::as_ptr(table)))
        };
        self.targets == given.targets
            && self.temporary.as_ref().is_none_or(has_tables)
            && self.sources.is_none_or(|own| own == SourceView::of(txn))
            && !self.has_expired()
    }

    fn has_expired(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.is_retired.load(Relaxed))
            || self.expires_at.is_some_and(|end| !(end - SECOND..end).contains(&now()))
    }

    fn is_dead(&self) -> bool {
        self.has_expired() || self.temporary.iter().flatten().any(|table| table.strong_count() == 0)
    }
}
