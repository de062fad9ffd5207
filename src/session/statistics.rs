//! The view `linkwire.statistics`: counters since the server started.

use std::sync::Weak;
use std::sync::atomic::Ordering;

use super::Instance;
use crate::catalog::Rights;
use crate::query::SystemView;
use crate::types::{Column, SqlType, Value};

pub fn view(instance: Weak<Instance>) -> SystemView {
    let row = |instance: &Instance| vec![Value::int(instance.plans.runs.load(Ordering::Relaxed) as i64)];
    let rows = Box::new(move |_: &Rights| Ok(instance.upgrade().iter().map(|instance| row(instance)).collect()));
    SystemView { name: "statistics", columns: vec![Column::new("short_path_statements", SqlType::Int8)], rows }
}
