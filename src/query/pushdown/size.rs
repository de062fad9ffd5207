//! Cardinality estimates, for a query builder or a local plan.
//!
//! Sizes choose between plans and never change an answer, so rough ones will do. A source is asked
//! for its own estimate only when a choice depends on it.

use std::collections::BTreeSet;

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, JoinType, LogicalPlan, Operator};

use super::request::Leaf;

/// Rows to assume where nothing is known.
const UNKNOWN: u64 = 100_000;

/// A filter or a grouping is assumed to leave one row in this many.
const THINNING: u64 = 10;

#[derive(Clone, Debug, Default)]
pub struct Size {
    /// A rough upper bound on the number of rows.
    pub most: Option<u64>,
    /// Whether `most` is also an estimate of the actual number of rows.
    pub measured: bool,
    /// A set of slots that is a unique key. If the set is empty, there is one row at most.
    pub unique: Option<BTreeSet<String>>,
    /// The input rows of a join that may multiply rows, if the statement holds one and nothing has shrunk its result
    /// since.
    pub multiplied_from: Option<u64>,
}

impl Size {
    pub fn of_table(rows: Option<u64>, primary_key: BTreeSet<String>) -> Self {
        let unique = (!primary_key.is_empty()).then_some(primary_key);
        Self { most: rows, measured: rows.is_some(), unique, multiplied_from: None }
    }

    pub fn of_union<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let most = parts.clone().try_fold(0_u64, |sum, part| Some(sum.saturating_add(part.most?)));
        let multiplied_from = parts.clone().filter_map(|part| part.multiplied_from).max();
        Self { most, measured: parts.clone().all(|part| part.measured), unique: None, multiplied_from }
    }

    pub fn guess(&self) -> u64 {
        let most = self.most.unwrap_or(UNKNOWN);
        if self.measured { most } else { most.div_ceil(THINNING) }
    }

    pub fn filter(&mut self, condition: &Expr) {
        self.measured = false;
        if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition
            && right.as_literal().is_some()
            && let (Some(unique), Some(slot)) = (&mut self.unique, slot_of(left))
        {
            unique.remove(slot);
        }
        if self.unique.as_ref().is_some_and(BTreeSet::is_empty) {
            self.limit(Some(1));
        }
    }

    pub fn limit(&mut self, fetch: Option<i64>) {
        if let Some(fetch) = fetch.map(i64::unsigned_abs).filter(|fetch| self.most.is_none_or(|most| *fetch <= most)) {
            (self.most, self.measured, self.multiplied_from) = (Some(fetch), true, None);
        }
    }

    pub fn group(&mut self, keys: BTreeSet<String>) {
        let most = if keys.is_empty() { Some(1) } else { self.most };
        *self = Self { most, measured: keys.is_empty(), unique: Some(keys), multiplied_from: None };
    }

    /// The size of a join. `keys` pairs this side's expressions with the other's.
    pub fn join(&self, other: &Self, keys: &[(Expr, Expr)], inner: bool) -> Self {
        let multiplied_from = self.multiplied_from.max(other.multiplied_from);
        if other.is_unique_on(keys.iter().map(|(_, key)| key)) {
            let measured = self.measured && (!inner || other.measured);
            return Self { measured, multiplied_from, ..self.clone() };
        }
        let inputs = self.most.zip(other.most).map(|(a, b)| a.saturating_add(b));
        if self.is_unique_on(keys.iter().map(|(key, _)| key)) {
            return Self { most: inputs, measured: false, unique: None, multiplied_from };
        }
        let product = self.most.zip(other.most).map(|(a, b)| a.saturating_mul(b));
        let most = if keys.is_empty() { product } else { inputs };
        let measured = keys.is_empty() && self.measured && other.measured;
        Self { most, measured, unique: None, multiplied_from: inputs.or(Some(UNKNOWN)) }
    }

    pub fn is_unique_on<'a>(&self, keys: impl Iterator<Item = &'a Expr>) -> bool {
        let slots: BTreeSet<String> = keys.filter_map(slot_of).cloned().collect();
        self.unique.as_ref().is_some_and(|unique| unique.is_subset(&slots))
    }
}

/// The slot that an expression refers to, looking through widening casts.
pub fn slot_of(expr: &Expr) -> Option<&String> {
    match expr {
        Expr::Column(column) => Some(&column.name),
        Expr::Cast(cast) => slot_of(&cast.expr),
        _ => None,
    }
}

/// Estimates the rows of a plan whose remote parts are finished.
pub fn rows_of(plan: &LogicalPlan) -> u64 {
    let inputs: Vec<u64> = plan.inputs().into_iter().map(rows_of).collect();
    let largest = inputs.iter().copied().max().unwrap_or(1);
    match plan {
        LogicalPlan::TableScan(scan) => {
            let statistics = source_as_provider(&scan.source).ok().and_then(|table| table.statistics());
            let rows = statistics.and_then(|all| all.num_rows.get_value().copied()).map_or(1_000, |rows| rows as u64);
            if scan.filters.is_empty() { rows } else { rows.div_ceil(THINNING) }
        }
        LogicalPlan::Extension(extension) => match extension.node.as_any().downcast_ref() {
            Some(Leaf::Remote(request)) => request.rows,
            Some(Leaf::Replay { rows, .. }) => *rows,
            None => inputs.last().copied().unwrap_or(1_000),
        },
        LogicalPlan::Values(values) => values.values.len() as u64,
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => 1,
        LogicalPlan::Aggregate(_) | LogicalPlan::Filter(_) => largest.div_ceil(THINNING),
        LogicalPlan::Sort(sort) => sort.fetch.map_or(largest, |fetch| largest.min(fetch as u64)),
        LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
            Ok(FetchType::Literal(Some(fetch))) => largest.min(fetch as u64),
            _ => largest,
        },
        LogicalPlan::Union(_) => inputs.into_iter().fold(0, u64::saturating_add),
        LogicalPlan::Join(join) if matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti) => inputs[0],
        _ => largest,
    }
}
