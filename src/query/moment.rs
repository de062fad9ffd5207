//! What a plan holds of its one run, besides values and rows: the caller, the catalogs as they then are, the locks on
//! rows, and the sources as the transaction sees them.
//!
//! A kept plan holds none of those, and each run puts in its own.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::{Expr, ScalarUDF};

use super::locks::{RowLock, Unskipped};
use super::pg_catalog::{Lookup, Objects, Scan};
use super::system_view::Seen;
use super::waiting::Waiting;
use super::{Caller, Engine, nodes};
use crate::error;
use crate::error::Result;
use crate::source::Server;

/// A part of one run, which a kept plan lacks.
pub struct OfRun<T>(Option<Arc<T>>);

impl<T> OfRun<T> {
    pub fn new(part: &Arc<T>) -> Self {
        Self(Some(part.clone()))
    }

    /// It fails while a kept plan is optimized, so that nothing of a run is folded into that.
    pub fn get(&self) -> Result<&Arc<T>> {
        self.0.as_ref().ok_or_else(|| error!(INTERNAL_ERROR, "the plan belongs to no run"))
    }
}

/// Makes the parts of a plan anew, for one run or, by default, for none.
#[derive(Default)]
pub struct Moment<'a> {
    run: Option<(&'a Engine, &'a Caller)>,
    objects: OnceCell<Arc<Objects>>,
    /// By the address of the lock that each replaces.
    locks: RefCell<HashMap<usize, Arc<RowLock>>>,
    is_needed: Cell<bool>,
}

impl<'a> Moment<'a> {
    pub fn of(engine: &'a Engine, caller: &'a Caller) -> Self {
        Self { run: Some((engine, caller)), ..Self::default() }
    }

    /// Whether it has been asked for anything but a server.
    pub fn is_needed(&self) -> bool {
        self.is_needed.get()
    }

    /// `None` for a function that holds nothing of a run.
    pub fn function(&self, function: &ScalarUDF) -> Result<Option<ScalarUDF>> {
        let inner = function.inner();
        Ok(if let Some(lookup) = inner.downcast_ref::<Lookup>() {
            Some(lookup.with(self.objects()?).into())
        } else if let Some(waiting) = inner.downcast_ref::<Waiting>() {
            Some(waiting.with(self.part(|caller| Arc::new(caller.clone()))).into())
        } else {
            inner.downcast_ref::<Unskipped>().map(|test| Unskipped::new(self.lock(&test.lock.0)).into())
        })
    }

    /// `None` for a table that is no catalog and no system view.
    pub fn table(&self, table: &dyn TableProvider) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(scan) = table.downcast_ref::<Scan>() {
            return Ok(Some(Arc::new(Scan { table: scan.table, objects: self.objects()? })));
        }
        let Some(Seen { view, user, .. }) = table.downcast_ref() else { return Ok(None) };
        Ok(Some(Arc::new(Seen { view: view.clone(), state: self.part(|it| it.state.clone()), user: user.clone() })))
    }

    pub fn lock(&self, lock: &Arc<RowLock>) -> Arc<RowLock> {
        self.is_needed.set(true);
        let new = || RowLock::new(lock.table.clone(), lock.mode, lock.on_locked);
        self.locks.borrow_mut().entry(Arc::as_ptr(lock).addr()).or_insert_with(new).clone()
    }

    pub fn server(&self, server: &Arc<Server>) -> Arc<Server> {
        let origin = server.origin().clone();
        match self.run {
            Some((_, caller)) => caller.view_of(origin),
            None => origin,
        }
    }

    fn part<T>(&self, take: impl FnOnce(&Caller) -> Arc<T>) -> OfRun<T> {
        self.is_needed.set(true);
        OfRun(self.run.map(|(_, caller)| take(caller)))
    }

    fn objects(&self) -> Result<OfRun<Objects>> {
        self.is_needed.set(true);
        if let (Some((engine, caller)), None) = (self.run, self.objects.get()) {
            let _ = self.objects.set(Arc::new(Objects::new(engine, caller)?));
        }
        Ok(OfRun(self.objects.get().cloned()))
    }
}

/// Whether an expression calls a function that holds a part of its run.
pub fn is_read_by(expr: &Expr) -> bool {
    nodes::contains(
        expr,
        |part| matches!(part, Expr::ScalarFunction(call) if call.func.inner().is::<Lookup>() || call.func.inner().is::<Waiting>()),
    )
}
