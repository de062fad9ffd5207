//! A generic plan for DataFusion to run: bound and optimized, but without values, rows or a [`Moment`].
//!
//! Each run writes those in. What depends on them, such as the order of joins and the statements for the sources, is
//! settled after that.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, lit};
use datafusion::scalar::ScalarValue;

use crate::error;
use crate::error::Result;
use crate::functions::Builtin;
use crate::functions::placeholders::position;
use crate::query::direct::Table;
use crate::query::exec::lock_rows::LockRows;
use crate::query::moment::Moment;
use crate::query::optimize::optimize_sharing;
use crate::query::pushdown::RemoteRelation;
use crate::query::subquery::Subplan;
use crate::query::{Plan, nodes};
use crate::storage::{IndexedSnapshot, Rows, Snapshot};
use crate::types::reads_clock;

pub struct Template {
    bound: Plan,
    /// Whether it reads something of its run, so that no other way serves its statement.
    pub needs_moment: bool,
    /// Made at the first use, since most plans run directly. `None` if it has proved worse than a plan for the values.
    optimized: OnceLock<Option<LogicalPlan>>,
}

/// Gives a stored table's rows in place of those that a plan has, or `None` if the plan does not hold for them.
type Tables<'a> = &'a dyn Fn(&Rows) -> Option<Table>;

/// Writes the parts of a run into a plan and its subqueries.
struct Filler<'a> {
    values: &'a [ScalarValue],
    tables: Tables<'a>,
    moment: &'a Moment<'a>,
    /// By id, since a subquery may be called in many places.
    subqueries: HashMap<usize, LogicalPlan>,
}

impl Template {
    /// `None` if the plan reads rows that were made for this one statement.
    pub fn new(bound: &Plan) -> Option<Self> {
        let emptied = |rows: &Rows| {
            rows.current_of.map(|_| Arc::new(IndexedSnapshot::plain(Snapshot::empty(rows.table.layout.clone()))))
        };
        let moment = Moment::default();
        let bound = with_logical(bound, fill(&bound.logical, &[], &emptied, &moment)?, &moment);
        Some(Self { bound, needs_moment: moment.is_needed(), optimized: OnceLock::new() })
    }

    pub fn is_tried(&self) -> bool {
        self.optimized.get().is_some()
    }

    pub fn is_useless(&self) -> bool {
        self.optimized.get().is_some_and(Option::is_none)
    }

    /// Optimizes it, and keeps that only if these values then give the plan that was bound with them. Binding fits a value
    /// to the column beside it, and without that an index or a source could be of no use.
    pub fn try_against(&self, custom: &Plan, values: &[ScalarValue], moment: &Moment) {
        let optimize = || {
            let generic = optimize_sharing(self.bound.logical.clone()).ok()?;
            let filled = fill(&generic, values, &|rows| Some(rows.table.clone()), moment)?;
            (outline(filled).ok()? == outline(custom.logical.clone()).ok()?).then_some(generic)
        };
        let (generic, has_read_clock) = reads_clock(optimize);
        let _ = self.optimized.set(generic.filter(|_| !has_read_clock && custom.columns == self.bound.columns));
    }

    pub fn filled(&self, values: &[ScalarValue], tables: Tables, moment: &Moment) -> Option<Plan> {
        let logical = fill(self.optimized.get()?.as_ref()?, values, tables, moment)?;
        // Binding refuses a value that does not fit before a source's transaction has begun, which it would end.
        let fails = |part: &Expr| {
            let is_constant = Builtin::of(part).is_some() && !part.any_column_refs() && !part.is_volatile();
            is_constant && nodes::evaluate_constant(part).is_err()
        };
        if self.bound.remote_write.is_some() && nodes::plan_contains(&logical, fails) {
            return None;
        }
        Some(with_logical(&self.bound, logical, moment))
    }
}

/// A plan whose other parts are of the same moment as `logical`.
fn with_logical(plan: &Plan, logical: LogicalPlan, moment: &Moment) -> Plan {
    let mut plan = Plan { logical, ..plan.clone() };
    for lock in &mut plan.locks.rows {
        *lock = moment.lock(lock);
    }
    if let Some(write) = &mut plan.remote_write {
        Arc::make_mut(write).server = moment.server(&write.server);
    }
    plan
}

fn fill(plan: &LogicalPlan, values: &[ScalarValue], tables: Tables, moment: &Moment) -> Option<LogicalPlan> {
    Filler { values, tables, moment, subqueries: HashMap::new() }.plan(plan.clone()).ok()
}

impl Filler<'_> {
    fn plan(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let filled = plan.transform_up(|node| {
            let node = match node {
                LogicalPlan::TableScan(scan) => LogicalPlan::TableScan(self.scan(scan)?),
                LogicalPlan::Extension(ref own) if let Some(step) = own.node.as_any().downcast_ref::<LockRows>() => {
                    step.renewed(|lock| self.moment.lock(lock))
                }
                other => other,
            };
            node.map_expressions(|expr| Ok(Transformed::yes(self.expr(expr)?)))
        });
        Ok(filled?.data)
    }

    fn scan(&self, scan: TableScan) -> Result<TableScan> {
        if let Some(remote) = RemoteRelation::of(scan.source.as_ref()) {
            let server = self.moment.server(&remote.server);
            if Arc::ptr_eq(&server, &remote.server) {
                return Ok(scan);
            }
            return Ok(TableScan {
                source: RemoteRelation { server, rows: remote.rows.clone() }.into_source(),
                ..scan
            });
        }
        let provider = source_as_provider(&scan.source)?;
        if provider.is::<CteWorkTable>() {
            return Ok(scan);
        }
        if let Some(table) = self.moment.table(&*provider)? {
            return Ok(TableScan { source: provider_as_source(table), ..scan });
        }
        let refilled = |rows: Rows| Some(Rows { table: (self.tables)(&rows)?, metadata: None, ..rows });
        let rows = Rows::behind(&scan).and_then(refilled);
        let rows = rows.ok_or_else(|| error!(INTERNAL_ERROR, "the plan does not hold for its table"))?;
        Ok(TableScan { source: provider_as_source(Arc::new(rows)), ..scan })
    }

    fn expr(&mut self, expr: Expr) -> Result<Expr> {
        nodes::replace(expr, |part| {
            if let Expr::ScalarFunction(call) = part
                && let Some(function) = self.moment.function(&call.func)?
            {
                let args = call.args.iter().map(|arg| self.expr(arg.clone())).collect::<Result<_>>()?;
                return Ok(Some(function.call(args)));
            }
            let Some((subplan, args)) = Subplan::of(part) else {
                return Ok(position(part).and_then(|at| self.values.get(at)).cloned().map(lit));
            };
            if !self.subqueries.contains_key(&subplan.id) {
                let plan = self.plan(subplan.plan.clone())?;
                self.subqueries.insert(subplan.id, plan);
            }
            let args = args.iter().map(|arg| self.expr(arg.clone())).collect::<Result<_>>()?;
            Ok(Some(subplan.call_with(self.subqueries[&subplan.id].clone(), args)))
        })
    }
}

/// The steps of a plan and of its subqueries, once they are optimized.
fn outline(plan: LogicalPlan) -> Result<String> {
    let plan = optimize_sharing(plan)?;
    let mut text = plan.display_indent().to_string();
    for subplan in Subplan::all_in(&plan) {
        text += &outline(subplan.plan)?;
    }
    Ok(text)
}
