//! `@@ROWCOUNT` and its kin, and what `ERROR_MESSAGE()` and its kin return.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Scripts;
use super::errors::Raised;
use crate::catalog::RelationId;
use crate::query::relation_oid;
use crate::types::{SqlType, Value};

/// As they are when a statement is bound.
pub struct SystemVariables {
    rows: usize,
    identity: Option<i64>,
    scope_identity: Option<i64>,
    fetch_status: i32,
    cursor_rows: usize,
    error: i32,
    transactions: usize,
    transaction_state: i32,
    process_id: i32,
    level: usize,
    procedure: Option<RelationId>,
    caught: Option<Arc<Raised>>,
}

impl SystemVariables {
    pub fn get(&self, name: &str) -> Option<Value> {
        let int = |number: i32| Value { ty: SqlType::Int4, scalar: number.into() };
        let count = |count: usize| int(count.try_into().unwrap_or(i32::MAX));
        let caught = self.caught.as_deref();
        Some(match name {
            "@@rowcount" => count(self.rows),
            "@@identity" => self.identity.map_or(Value::null(SqlType::Int8), Value::int),
            "@@scope_identity" => self.scope_identity.map_or(Value::null(SqlType::Int8), Value::int),
            "@@fetch_status" => int(self.fetch_status),
            "@@cursor_rows" => count(self.cursor_rows),
            "@@language" => Value::text("us_english"),
            "@@error" => int(self.error),
            "@@trancount" => count(self.transactions),
            "@@xact_state" => int(self.transaction_state),
            "@@spid" => int(self.process_id),
            "@@nestlevel" => count(self.level),
            "@@procid" => self.procedure.map_or(Value::null(SqlType::Int8), |id| Value::int(relation_oid(id))),
            "@@servername" => Value::text("linkwire"),
            "@@version" => Value::text(concat!("linkwire ", env!("CARGO_PKG_VERSION"))),
            "@@error_message" => Value::text(caught?.error.to_string()),
            "@@error_number" => int(caught?.number),
            "@@error_severity" => int(caught?.severity),
            "@@error_state" => int(caught?.state),
            "@@error_line" => count(caught?.line as usize),
            "@@error_procedure" => Value::text(caught?.procedure.as_ref()?),
            _ => return None,
        })
    }
}

impl Scripts {
    /// `transactions` and `transaction_state` are the host's `@@TRANCOUNT` and `XACT_STATE()`.
    pub fn system_variables(&self, transactions: usize, transaction_state: i32, process_id: i32) -> SystemVariables {
        let routine = self.routine.as_ref();
        SystemVariables {
            rows: self.counters.rows.load(Ordering::Relaxed),
            identity: *self.counters.identity.lock(),
            error: self.error,
            scope_identity: *self.counters.scope_identity.lock(),
            fetch_status: self.fetch_status,
            cursor_rows: self.cursor_rows,
            transactions,
            transaction_state,
            process_id,
            level: routine.map_or(0, |routine| routine.level),
            procedure: routine.and_then(|routine| routine.procedure),
            caught: routine.and_then(|routine| routine.caught.clone()),
        }
    }
}
