//! What is known of a join's input before any source is asked: where it is, its keys, and about how many rows it has.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, JoinType, LogicalPlan, Operator, TableScan};

use super::{RemoteRelation, RemoteRows, rows_of};
use crate::source::Server;
use crate::storage::{Rows, unwidened};

/// The shares of rows that an inequality and any other condition are assumed to pass.
const RANGE_SHARE: f64 = 0.3;
const SHARE: f64 = 0.1;
/// The rows of a source that has no statistics.
const UNKNOWN_ROWS: f64 = 100_000.0;

pub struct Profile {
    /// Its server and database, if all its rows are at one.
    place: Option<(Arc<Server>, Option<String>)>,
    pub rows: f64,
    /// Its rows without any filter.
    pub table_rows: f64,
    /// The primary key of each of its tables, and the rows of that.
    keys: Vec<(BTreeSet<Column>, f64)>,
}

impl Profile {
    pub fn of(plan: &LogicalPlan) -> Self {
        let mut inputs = plan.inputs().into_iter().map(Self::of);
        let Some(first) = inputs.next() else {
            return if let LogicalPlan::TableScan(scan) = plan {
                Self::of_scan(scan)
            } else {
                Self::local(rows_of(plan) as f64)
            };
        };
        let mut profile = inputs.fold(first, |all, other| match plan {
            LogicalPlan::Join(join) if join.join_type == JoinType::LeftSemi => {
                Self { place: all.place.clone().filter(|_| all.is_with(&other)), rows: all.rows * SHARE, ..all }
            }
            _ if all.table_rows >= other.table_rows => all.joined(other),
            _ => other.joined(all),
        });
        match plan {
            LogicalPlan::Filter(filter) => {
                profile.rows *= split_conjunction(&filter.predicate).into_iter().map(share).product::<f64>()
            }
            LogicalPlan::Projection(projection) => {
                let renamed = |column: &Column| {
                    let is_it = |expr: &Expr| expr.clone().unalias().try_as_col() == Some(column);
                    Some(projection.schema.qualified_field(projection.expr.iter().position(is_it)?).into())
                };
                let keys = profile
                    .keys
                    .iter()
                    .filter_map(|(key, rows)| Some((key.iter().map(renamed).collect::<Option<_>>()?, *rows)));
                profile.keys = keys.collect();
            }
            LogicalPlan::Aggregate(aggregate) => {
                let key = plan.schema().columns().into_iter().take(aggregate.group_expr.len()).collect();
                (profile.rows, profile.table_rows) = (profile.rows * SHARE, profile.table_rows * SHARE);
                profile.keys = vec![(key, profile.table_rows)];
            }
            _ => {}
        }
        Self { rows: profile.rows.max(1.0), ..profile }
    }

    fn local(rows: f64) -> Self {
        Self { place: None, rows, table_rows: rows, keys: Vec::new() }
    }

    fn of_scan(scan: &TableScan) -> Self {
        let (place, rows, key) = match (RemoteRelation::of(scan.source.as_ref()), Rows::behind(scan)) {
            (Some(RemoteRelation { server, rows: RemoteRows::Table(table) }), _) => {
                let place = (server.clone(), table.database.clone());
                (Some(place), table.rows.map_or(UNKNOWN_ROWS, |rows| rows as f64), table.primary_key.clone())
            }
            (Some(remote), _) => (Some((remote.server.clone(), None)), UNKNOWN_ROWS, Vec::new()),
            (_, Some(Rows { table, .. })) => (None, table.rows() as f64, table.layout.key.clone()),
            _ => (None, 1.0, Vec::new()),
        };
        let schema = scan.source.schema();
        let column = |at: &usize| Column::new(Some(scan.table_name.clone()), schema.field(*at).name());
        let keys = (!key.is_empty()).then(|| (key.iter().map(column).collect(), rows));
        Self { place, keys: keys.into_iter().collect(), ..Self::local(rows.max(1.0)) }
    }

    /// The join with an input whose key it refers to.
    pub fn joined(mut self, other: Self) -> Self {
        if !self.is_with(&other) {
            self.place = None;
        }
        self.rows = (self.rows * other.rows / other.table_rows).max(1.0);
        self.keys.extend(other.keys);
        self
    }

    pub fn is_remote(&self) -> bool {
        self.place.is_some()
    }

    pub fn is_filtered(&self) -> bool {
        self.rows < self.table_rows
    }

    /// Whether one statement could read both.
    pub fn is_with(&self, other: &Self) -> bool {
        matches!((&self.place, &other.place), (Some(own), Some(other)) if Arc::ptr_eq(&own.0, &other.0) && own.1 == other.1)
    }

    /// The rows of a table whose whole key is among these expressions.
    pub fn rows_of_key<'a>(&self, exprs: impl Iterator<Item = &'a Expr>) -> Option<f64> {
        let columns: BTreeSet<Column> = exprs.filter_map(|expr| unwidened(expr).try_as_col().cloned()).collect();
        self.keys.iter().find(|(key, _)| key.is_subset(&columns)).map(|(_, rows)| *rows)
    }
}

fn share(condition: &Expr) -> f64 {
    use Operator::{Gt, GtEq, Lt, LtEq, NotEq};
    match condition {
        Expr::BinaryExpr(BinaryExpr { op: Lt | LtEq | Gt | GtEq, .. }) => RANGE_SHARE,
        Expr::BinaryExpr(BinaryExpr { op: NotEq, .. }) | Expr::IsNotNull(_) | Expr::Not(_) => 1.0,
        _ => SHARE,
    }
}
