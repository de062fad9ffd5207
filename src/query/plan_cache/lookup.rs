//! A generic plan whose rows an index of one stored table finds.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::scalar::ScalarValue;

use super::placeholders;
use super::steps::{self, Formula, Progress, Step};
use crate::catalog::RelationId;
use crate::error::Result;
use crate::query::optimize::guard::can_fail;
use crate::query::optimize::stored;
use crate::storage::{Comparison, Found, Layout, Rows, SortKey, Test};
use crate::txn::State;
use crate::types::Value;

/// More rows or bytes than this are worth the long path, which has all cores and a memory limit.
const MAX_ROWS: usize = 8_192;
const MAX_BYTES: usize = 16 << 20;

const FEW_ROWS: usize = 16;

pub struct Lookup {
    table: RelationId,
    /// Whether the table was stale already when the query was bound, so that its readers are warned.
    warns: bool,
    layout: Arc<Layout>,
    columns: Arc<[usize]>,
    schema: SchemaRef,
    /// The conditions on the table's own rows. Those that can fail come last.
    conditions: Vec<Condition>,
    /// The position of the value, if the only condition is that the key equals one.
    key_placeholder: Option<usize>,
    steps: Vec<Step>,
    /// The table's columns that the result is made of, if the steps do no more than pick them.
    picks: Option<Vec<usize>>,
    /// The position of a sort that has a limit, and its keys, if they are the table's columns.
    order: Option<(usize, Vec<SortKey>)>,
}

struct Condition {
    formula: Formula,
    /// If an index might answer it: its column, its operator and its operands.
    comparison: Option<(usize, Operator, Vec<Expr>)>,
}

pub struct Sought {
    lookup: Arc<Lookup>,
    found: Found,
    /// The positions of the conditions that the index did not answer.
    unanswered: Vec<usize>,
    in_order: bool,
}

impl Lookup {
    pub fn new(plan: &LogicalPlan, warns: bool) -> Option<Self> {
        let is_scan = |node: &LogicalPlan| matches!(node, LogicalPlan::TableScan(_));
        let (steps, floor) =
            steps::of(plan, |node| is_scan(node) || matches!(node, LogicalPlan::Filter(it) if is_scan(&it.input)))?;
        let (mut filters, scan) = match floor {
            LogicalPlan::Filter(filter) => (split_conjunction(&filter.predicate), &*filter.input),
            _ => (Vec::new(), floor),
        };
        let LogicalPlan::TableScan(scan) = scan else { return None };
        let rows = Rows::behind(scan)?;
        let layout = rows.table.layout.clone();
        filters.sort_by_key(|filter| can_fail(filter));
        let condition = |filter: &Expr| {
            let comparison = Comparison::of(filter).and_then(|Comparison { column, operator, operands }| {
                Some((layout.schema.index_of(&column.name).ok()?, operator, operands.into_iter().cloned().collect()))
            });
            Some(Condition { formula: Formula::new(filter, &scan.projected_schema, true)?, comparison })
        };
        let conditions: Vec<Condition> = filters.into_iter().map(condition).collect::<Option<_>>()?;
        let key_placeholder = match &conditions[..] {
            [Condition { comparison: Some((column, Operator::Eq, operands)), .. }]
                if layout.key == [*column] && operands.len() == 1 =>
            {
                placeholders::position(&operands[0])
            }
            _ => None,
        };
        let mut sorts = Vec::new();
        plan.apply(|node| {
            if let LogicalPlan::Sort(sort) = node {
                sorts.push(sort.fetch.filter(|fetch| *fetch <= MAX_ROWS).and_then(|_| stored::sort_keys(sort)));
            }
            Ok(TreeNodeRecursion::Continue)
        })
        .ok()?;
        let keys = <[_; 1]>::try_from(sorts).ok().and_then(|[sort]| sort).map(|(_, keys)| keys);
        let order = steps.iter().position(|step| matches!(step, Step::Sort(_))).zip(keys);
        let columns = scan.projection.clone().unwrap_or_else(|| (0..layout.columns.len()).collect());
        let picks = steps.iter().try_fold(columns.clone(), |columns, step| step.picks_of(&columns));
        let schema = scan.projected_schema.inner().clone();
        Some(Self {
            table: rows.current_of?,
            warns,
            layout,
            columns: columns.into(),
            schema,
            conditions,
            key_placeholder,
            steps,
            picks,
            order,
        })
    }

    pub fn seek(self: &Arc<Self>, state: &State, values: &[Value]) -> Option<Sought> {
        let table = if self.warns { state.rows(self.table) } else { state.fresh_rows(self.table) };
        let table = table.filter(|table| Arc::ptr_eq(&table.layout, &self.layout) || table.layout == self.layout)?;
        let integer = self.key_placeholder.and_then(|at| match values.get(at)?.scalar {
            ScalarValue::Int32(key) => key.map(i64::from),
            ScalarValue::Int64(key) => key,
            _ => None,
        });
        if let Some(found) = integer.and_then(|key| table.seek_integer(key)) {
            return Some(Sought { lookup: self.clone(), found, unanswered: Vec::new(), in_order: false });
        }
        let (mut tests, mut tested) = (Vec::new(), Vec::new());
        for (position, condition) in self.conditions.iter().enumerate() {
            let Some((column, operator, operands)) = &condition.comparison else { continue };
            let scalars = operands
                .iter()
                .map(|it| it.as_literal().or_else(|| Some(&values.get(placeholders::position(it)?)?.scalar)));
            if let Some(test) = Test::new(&self.layout, *column, *operator, &scalars.collect::<Option<Vec<_>>>()?) {
                tests.push(test);
                tested.push(position);
            }
        }
        // An index that left rows to be filtered might be read to its end.
        let is_brief = |found: &Found| found.rows <= MAX_ROWS || found.answered.len() == self.conditions.len();
        let ordered = self.order.as_ref().and_then(|(_, keys)| table.seek_in_order(&tests, keys)).filter(is_brief);
        let in_order = ordered.is_some();
        let found = ordered.or_else(|| table.seek(&tests).filter(|found| found.rows <= MAX_ROWS))?;
        if found.rows > 1 && found.rows.min(MAX_ROWS) * table.widest_row(self.columns.iter().copied()) > MAX_BYTES {
            return None;
        }
        let is_answered = |position: &usize| found.answered.iter().any(|test| tested[*test] == *position);
        let unanswered = (0..self.conditions.len()).filter(|position| !is_answered(position)).collect();
        Some(Sought { lookup: self.clone(), found, unanswered, in_order })
    }
}

impl Sought {
    pub fn is_few(&self) -> bool {
        self.found.rows <= FEW_ROWS
    }

    /// Shows the result as some columns and rows of batches, which are the table's own where that will do.
    pub fn visit(
        self,
        values: &[Value],
        mut visit: impl FnMut(&RecordBatch, &[usize], Range<usize>) -> Result<()>,
    ) -> Result<()> {
        if let Some(picks) = self.lookup.picks.as_ref().filter(|_| self.unanswered.is_empty()) {
            return self.found.visit(picks, |chunk, at| visit(chunk, picks, at..at + 1));
        }
        let whole = |batch: &RecordBatch| visit(batch, &Vec::from_iter(0..batch.num_columns()), 0..batch.num_rows());
        self.rows(values)?.iter().try_for_each(whole)
    }

    pub fn rows(self, values: &[Value]) -> Result<Vec<RecordBatch>> {
        let Self { lookup, found, unanswered, in_order } = self;
        let needless = lookup.order.as_ref().filter(|_| in_order).map(|(sort, _)| *sort);
        let steps = || lookup.steps.iter().enumerate().filter(|(at, _)| Some(*at) != needless).map(|(_, step)| step);
        let mut batches = found.batches(lookup.columns.clone(), lookup.schema.clone()).map(|rows| {
            unanswered.iter().try_fold(rows?, |rows, at| lookup.conditions[*at].formula.keep(&rows, values))
        });
        let (mut progress, mut results) = (Progress::default(), Vec::new());
        let sorts = steps().any(|step| matches!(step, Step::Sort(_)));
        while !progress.done
            && let Some(rows) = if sorts { steps::joined(&mut batches)? } else { batches.next().transpose()? }
        {
            results.push(progress.apply(steps(), rows, values)?);
        }
        Ok(results)
    }
}
