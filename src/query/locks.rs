//! The locks that a plan calls for. The binder only lists them, and whoever runs the plan takes them.
//!
//! Which rows to lock is known only once the plan has run, so the plan collects their ids as they pass.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use crate::catalog::{Relation, RelationId};
use crate::sql::{LockMode, OnLocked, RowLockMode};

#[derive(Clone, Default)]
pub struct Locks {
    /// The memory tables that the plan reads, with or without a lock.
    pub read: BTreeSet<RelationId>,
    pub tables: Vec<(RelationId, LockMode, OnLocked)>,
    pub rows: Vec<Arc<RowLock>>,
}

/// A lock on the rows that come from one scan.
pub struct RowLock {
    pub table: Arc<Relation>,
    pub mode: RowLockMode,
    pub on_locked: OnLocked,
    /// The rows to leave out. It is set before the plan runs.
    pub skipped: OnceLock<RoaringTreemap>,
    pub ids: Mutex<RoaringTreemap>,
}

impl RowLock {
    pub fn new(table: Arc<Relation>, mode: RowLockMode, on_locked: OnLocked) -> Arc<Self> {
        Arc::new(Self { table, mode, on_locked, skipped: OnceLock::new(), ids: Mutex::default() })
    }

    /// A condition that is true unless the row with this id is skipped.
    pub fn admits(self: &Arc<Self>, id: Expr) -> Expr {
        ScalarUDF::from(Unskipped::new(self.clone())).call(vec![id])
    }
}

/// A lock that is compared by identity, as the parts of a plan must be comparable.
#[derive(Clone)]
pub struct Shared(pub Arc<RowLock>);

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Lock rows: {}", self.0.table.name)
    }
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Shared {}

impl PartialOrd for Shared {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Arc::as_ptr(&self.0).partial_cmp(&Arc::as_ptr(&other.0))
    }
}

impl std::hash::Hash for Shared {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// The function behind [`RowLock::admits`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Unskipped {
    pub lock: Shared,
    signature: Signature,
}

impl Unskipped {
    pub fn new(lock: Arc<RowLock>) -> Self {
        Self { lock: Shared(lock), signature: Signature::exact(vec![DataType::Int64], Volatility::Volatile) }
    }
}

impl ScalarUDFImpl for Unskipped {
    fn name(&self) -> &str {
        "is_unlocked"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let is_skipped =
            |id: i64| self.lock.0.skipped.get().is_some_and(|skipped| skipped.contains(id.cast_unsigned()));
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let ids = arrays[0].as_primitive::<Int64Type>().iter();
        Ok(ColumnarValue::Array(Arc::new(ids.map(|id| Some(!id.is_some_and(is_skipped))).collect::<BooleanArray>())))
    }
}
