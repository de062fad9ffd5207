//! Meters: the bytes that a statement has allocated and not freed.
//!
//! A free is credited to whichever meter is current, so a count is not exact where memory changes hands. The large
//! cases are corrected with [`count`]: rows that come from a source, and rows that go into a table. What is left errs
//! toward too little, and ends with the statement. The count for the whole process is exact.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

use super::Account;
use crate::error;
use crate::error::Result;

/// A thread counts up to this many bytes on its own, since shared counters are slow.
const BATCH: usize = 64 << 10;

/// A statement that holds no more than this is never refused, so that a full connection can still close what it holds.
const SMALL_STATEMENT: usize = 256 << 10;

static PROCESS: AtomicIsize = AtomicIsize::new(0);

/// It has no destructor, so that the allocator can use it at any point in a thread's life.
struct Thread {
    /// Whether the current meter has grown since its limits were last checked.
    has_grown: Cell<bool>,
    meter: RefCell<ManuallyDrop<Option<Meter>>>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread { has_grown: Cell::new(false), meter: RefCell::new(ManuallyDrop::new(None)) }
    };
    /// Bytes allocated, less those freed, that no shared counter has yet.
    static UNSETTLED: Cell<isize> = const { Cell::new(0) };
}

/// Its bytes count against its account until the last clone is dropped. So whatever outlasts its statement, such as a
/// cursor or a prepared statement, keeps the meter.
#[derive(Clone, Debug)]
pub struct Meter {
    state: Arc<State>,
    /// `None` in a task that only works for the statement.
    owner: Option<Arc<Owner>>,
}

#[derive(Debug)]
struct State {
    account: Arc<Account>,
    bytes: AtomicUsize,
    /// Whether the connection is waiting for it. A cancel does not reach the connection's other cursors.
    is_awaited: AtomicBool,
    is_abandoned: AtomicBool,
    /// See [`note_row_width`].
    row_width: AtomicUsize,
}

/// Stops the statement's tasks when it is dropped.
#[derive(Debug)]
struct Owner(Arc<State>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.is_abandoned.store(true, Relaxed);
        // What the tasks hold until they have stopped must not fail the connection's next statement.
        self.0.account.add_memory(self.0.bytes.swap(0, Relaxed).wrapping_neg());
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.account.add_memory(self.bytes.get_mut().wrapping_neg());
    }
}

impl State {
    fn require(&self, bytes: usize) -> Result<()> {
        let is_small = self.bytes.load(Relaxed).saturating_add(bytes) <= SMALL_STATEMENT;
        if is_small { Ok(()) } else { self.account.require(bytes) }
    }

    fn add(&self, bytes: isize) {
        if self.is_abandoned.load(Relaxed) {
            return;
        }
        let add = |before: usize| before.saturating_add_signed(bytes);
        let before = self.bytes.update(Relaxed, Relaxed, add);
        self.account.add_memory(add(before).wrapping_sub(before));
    }

    #[inline]
    fn check_interrupt(&self) -> Result<()> {
        if self.account.is_stopped() && self.is_awaited.load(Relaxed) {
            return Err(self.account.stop_error());
        }
        if self.is_abandoned.load(Relaxed) {
            return Err(error!(QUERY_CANCELED, "the statement has ended"));
        }
        Ok(())
    }
}

impl Meter {
    pub(super) fn new(account: Arc<Account>) -> Self {
        let (bytes, is_abandoned, row_width) = Default::default();
        let state = Arc::new(State { account, bytes, is_awaited: true.into(), is_abandoned, row_width });
        Self { owner: Some(Arc::new(Owner(state.clone()))), state }
    }

    /// The meter of the running statement, or `None` outside any scope.
    pub fn current() -> Option<Self> {
        with_meter(Self::clone)
    }

    /// A meter that counts these bytes against the current account. They are in use already, but their own
    /// statement's meter is about to end.
    pub fn holding(bytes: usize) -> Option<Self> {
        let meter = Self::new(account()?);
        meter.set(bytes);
        Some(meter)
    }

    pub fn set(&self, bytes: usize) {
        let before = self.state.bytes.swap(bytes, Relaxed);
        self.state.account.add_memory(bytes.wrapping_sub(before));
        THREAD.with(|thread| thread.has_grown.set(true));
    }

    /// Makes it the current meter, for a statement that goes on.
    pub fn resume(&self) {
        if let Some(last) = swap(Some(self.clone())) {
            last.state.is_awaited.store(false, Relaxed);
        }
        self.state.is_awaited.store(true, Relaxed);
    }

    /// The greatest width that was noted since the last call.
    pub fn take_row_width(&self) -> usize {
        self.state.row_width.swap(0, Relaxed)
    }

    /// How many tasks are working for its statement.
    pub fn tasks(&self) -> usize {
        let owners = self.owner.as_ref().map_or(0, Arc::strong_count);
        Arc::strong_count(&self.state).saturating_sub(owners + 1)
    }

    pub(super) fn for_task(&self) -> Self {
        Self { state: self.state.clone(), owner: None }
    }
}

impl Thread {
    fn settle(&self) {
        let bytes = UNSETTLED.take();
        if bytes == 0 {
            return;
        }
        PROCESS.fetch_add(bytes, Relaxed);
        if let Ok(meter) = self.meter.try_borrow()
            && let Some(meter) = &**meter
        {
            meter.state.add(bytes);
            self.has_grown.set(self.has_grown.get() || bytes > 0);
        }
    }
}

fn with_meter<T>(read: impl FnOnce(&Meter) -> T) -> Option<T> {
    THREAD.with(|thread| thread.meter.borrow().as_ref().map(read))
}

/// Puts another meter on this thread, and returns the one that was there.
pub(super) fn swap(meter: Option<Meter>) -> Option<Meter> {
    THREAD.with(|thread| {
        thread.settle();
        std::mem::replace(&mut **thread.meter.borrow_mut(), meter)
    })
}

/// Counts an allocation, or with a negative size, a free. Only the allocator calls it.
#[inline]
pub fn allocated(bytes: isize) {
    let unsettled = UNSETTLED.get().wrapping_add(bytes);
    UNSETTLED.set(unsettled);
    if unsettled.unsigned_abs() > BATCH {
        settle();
    }
}

#[cold]
#[inline(never)]
fn settle() {
    THREAD.with(Thread::settle);
}

/// The bytes that the whole process has allocated and not freed.
pub fn held_by_process() -> usize {
    PROCESS.load(Relaxed).try_into().unwrap_or(0)
}

/// Counts memory that the statement takes over from another thread, or with a negative size, hands on.
pub fn count(bytes: isize) {
    THREAD.with(|thread| {
        thread.settle();
        thread.has_grown.set(true);
    });
    with_meter(|meter| meter.state.add(bytes));
}

/// The bytes on the current meter.
pub fn held() -> usize {
    settle();
    with_meter(|meter| meter.state.bytes.load(Relaxed)).unwrap_or(0)
}

/// The account that this thread is working for.
pub fn account() -> Option<Arc<Account>> {
    with_meter(|meter| meter.state.account.clone())
}

/// Does work that belongs to no statement, and that no cancel stops.
pub fn unmetered<T>(work: impl FnOnce() -> T) -> T {
    let own = swap(None);
    let result = work();
    swap(own);
    result
}

/// Gives the current scope a new meter. The last one ends, unless something keeps it.
pub fn begin_statement() {
    let reuse = |Meter { state, owner }: &Meter| {
        let is_only_one = Arc::strong_count(state) == 2 && owner.as_ref().is_some_and(|it| Arc::strong_count(it) == 1);
        if is_only_one && state.bytes.load(Relaxed) > 0 {
            state.add(isize::MIN);
        }
        state.row_width.store(0, Relaxed);
        (!is_only_one).then(|| state.account.clone())
    };
    if let Some(account) = with_meter(reuse).flatten() {
        Meter::new(account).resume();
    }
}

/// Fails if the statement is to stop, or holds more memory than it may. It is cheap enough for each row.
#[inline]
pub fn check() -> Result<()> {
    THREAD.with(|thread| {
        let meter = thread.meter.borrow();
        let Some(Meter { state, .. }) = &**meter else { return Ok(()) };
        state.check_interrupt()?;
        if thread.has_grown.get() {
            state.require(0)?;
            thread.has_grown.set(false);
        }
        Ok(())
    })
}

/// As [`check`], before an allocation of this size.
#[inline]
pub fn require(bytes: usize) -> Result<()> {
    check()?;
    if bytes <= BATCH {
        return Ok(());
    }
    with_meter(|meter| meter.state.require(bytes)).unwrap_or(Ok(()))
}

/// Fails if the connection holds more than it may, however small the statement. It is for what outlasts a statement.
pub fn check_held() -> Result<()> {
    with_meter(|meter| meter.state.account.require(0)).unwrap_or(Ok(()))
}

/// Fails if the statement is to stop. It is for work whose memory the budget of tables bounds, such as an index's.
#[inline]
pub fn check_interrupt() -> Result<()> {
    with_meter(|meter| meter.state.check_interrupt()).unwrap_or(Ok(()))
}

/// Notes that the statement has met rows of this many bytes. If it runs out of memory, smaller batches may then do.
pub fn note_row_width(bytes: usize) {
    with_meter(|meter| meter.state.row_width.fetch_max(bytes, Relaxed));
}
