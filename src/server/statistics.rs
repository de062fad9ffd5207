//! The view `linkwire.statistics`: counters since the server started.

use std::sync::Weak;
use std::sync::atomic::Ordering;

use super::Instance;
use crate::query::{SystemView, Viewer};
use crate::types::{Column, SqlType, Value};

pub fn view(instance: Weak<Instance>) -> SystemView {
    let row = |instance: &Instance| vec![Value::int(instance.engine.plans.runs.load(Ordering::Relaxed) as i64)];
    let rows = Box::new(move |_: &Viewer| Ok(instance.upgrade().iter().map(|instance| row(instance)).collect()));
    SystemView { name: "statistics", columns: vec![Column::new("short_path_statements", SqlType::Int8)], rows }
}
