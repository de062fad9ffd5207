//! The locks that a plan calls for. The binder only lists them, and whoever runs the plan takes them.
//!
//! Which rows to lock is known only once the plan has run, so the plan collects their ids as they pass.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};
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
        let lock = self.clone();
        let evaluate = move |arguments: &[ColumnarValue]| {
            let is_skipped = |id: i64| lock.skipped.get().is_some_and(|skipped| skipped.contains(id.cast_unsigned()));
            let arrays = ColumnarValue::values_to_arrays(arguments)?;
            let ids = arrays[0].as_primitive::<Int64Type>().iter();
            Ok(ColumnarValue::Array(Arc::new(
                ids.map(|id| Some(!id.is_some_and(is_skipped))).collect::<BooleanArray>(),
            )))
        };
        create_udf("is_unlocked", vec![DataType::Int64], DataType::Boolean, Volatility::Volatile, Arc::new(evaluate))
            .call(vec![id])
    }
}
