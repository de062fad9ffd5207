//! One `SELECT`: its clauses are bound first, and then become plan nodes in the order SQL gives them.
//!
//! FROM, WHERE, GROUP BY, HAVING, windows, set-returning calls, the select list, DISTINCT, ORDER BY, LIMIT.

use datafusion::common::Column;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{
    self, Distinct, OrderByExpr, SelectItem, SelectItemQualifiedWildcardKind as Qualifier,
};

use super::grouping::Groups;
use super::locking::collect_locked;
use super::postponed::Postponed;
use super::query::{Ending, position};
use super::scope::{Clause, Label, Level, best};
use super::{Binder, MAX_COLUMNS, Rows, refuse, sequences, unsupported};
use crate::catalog::Usage;
use crate::error::Result;
use crate::functions::Typed;
use crate::query::input_order;
use crate::query::{nodes, subquery};
use crate::sql::Name;
use crate::types::SqlType;
use crate::{bail, error};

/// The result columns, followed by the values that only `ORDER BY` or `DISTINCT ON` need.
pub struct Slots {
    pub values: Vec<(Label, Typed)>,
    shown: usize,
    /// The result columns that take a sequence's values, as written and as bound. Binding one again would take others.
    numbering: Vec<(ast::Expr, Expr)>,
}

impl Slots {
    /// The result column that a bare name or a position means, or that takes a sequence's values by the same text.
    pub fn named(&self, key: &ast::Expr, clause: &str) -> Result<Option<usize>> {
        if let Some((_, bound)) = self.numbering.iter().find(|(written, _)| written == key) {
            return Ok(self.values.iter().position(|(_, value)| value.expr == *bound));
        }
        let ast::Expr::Identifier(name) = key else { return position(key, self.shown, clause) };
        let found = best(&Name::from(name), self.values[..self.shown].iter().enumerate(), |(_, (label, _))| label);
        if found.windows(2).any(|pair| pair[0].1.1 != pair[1].1.1) {
            bail!(AMBIGUOUS_COLUMN, "{clause} \"{}\" is ambiguous", name.value);
        }
        Ok(found.first().map(|(at, _)| *at))
    }
}

/// A select's clauses, bound against its FROM clause.
struct Clauses<'q> {
    filter: Option<Expr>,
    slots: Slots,
    groups: Option<Groups>,
    having: Option<Expr>,
    distinct_on: Vec<usize>,
    order: Vec<(usize, &'q OrderByExpr)>,
}

impl Clauses<'_> {
    /// Whether the select aggregates even without a GROUP BY.
    fn aggregate(&self, level: &Level) -> bool {
        self.having.is_some() || !level.aggregates.is_empty() || !level.groupings.is_empty()
    }
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, mut ending: Ending) -> Result<Rows> {
        refuse(&[(select.into.is_some(), "SELECT INTO"), (!select.lateral_views.is_empty(), "LATERAL VIEW")])?;
        if let Some(top) = &select.top {
            self.top(top, &mut ending)?;
        }
        let outer_locks = self.uncollected.len();
        let from = self.tables(&select.from)?;
        let mut locks = self.uncollected.split_off(outer_locks);
        let (mut clauses, mut level) =
            self.in_scope(from.scope, Clause::SELECT_LIST, |binder| binder.clauses(select, ending.order_by))?;
        let mut plan = from.plan;
        if let Some(filter) = clauses.filter.take() {
            plan = subquery::filter(&self.names, plan, filter)?;
        }
        let is_grouped = clauses.groups.is_some() || clauses.aggregate(&level);
        let mut incoming = Vec::new();
        if !is_grouped
            && (!level.windows.is_empty() || !clauses.distinct_on.is_empty())
            && let Some(sorted) = input_order::with_keys(&self.names, &plan, false)?
        {
            (plan, incoming) = sorted;
            level.windows.iter_mut().for_each(|(_, call)| input_order::break_ties(call, &incoming));
        }
        // Where each result row is one row of its tables, only those that pass the limit are locked.
        let first_id = clauses.slots.values.len();
        if select.distinct.is_some() || is_grouped || !level.windows.is_empty() {
            plan = collect_locked(plan, std::mem::take(&mut locks));
        }
        let ids = locks.iter().map(|(_, id)| (Label::exact("row id"), Typed::new(id.clone(), SqlType::Int8)));
        clauses.slots.values.extend(ids);
        let first_tie = clauses.slots.values.len();
        if select.distinct == Some(Distinct::Distinct) {
            incoming.clear();
        }
        clauses
            .slots
            .values
            .extend(incoming.iter().map(|key| (Label::exact("order"), Typed::new(key.expr.clone(), SqlType::Bytea))));
        let has_sets = !level.sets.is_empty();
        let numbers_late = !clauses.order.is_empty() && select.distinct != Some(Distinct::Distinct);
        let (plan, mut values) = self.compute(plan, &mut clauses, level)?;
        let is_key =
            |slot: usize| clauses.distinct_on.contains(&slot) || clauses.order.iter().any(|(key, _)| *key == slot);
        let postponed = Postponed::take(&mut values, |slot| numbers_late && !is_key(slot));
        let mut rows = self.project(plan, values)?;
        let ties: Vec<SortExpr> = incoming
            .iter()
            .zip(&rows.fields[first_tie..])
            .map(|(key, field)| key.with_expr(field.typed().expr))
            .collect();
        locks.iter_mut().zip(&rows.fields[first_id..]).for_each(|((_, id), field)| *id = field.typed().expr);

        if select.distinct == Some(Distinct::Distinct) {
            if rows.fields.len() > clauses.slots.shown {
                bail!(INVALID_COLUMN_REFERENCE, "for SELECT DISTINCT, ORDER BY expressions must appear in select list");
            }
            rows = self.distinct(rows)?;
        }
        if !clauses.order.is_empty() || !clauses.distinct_on.is_empty() {
            rows = self.settle(rows)?;
        }
        let order = clauses.order.iter().map(|(slot, key)| self.sort_by(rows.fields[*slot].typed(), key));
        let mut order = order.collect::<Result<Vec<_>>>()?;
        if !clauses.distinct_on.is_empty() {
            let values: Vec<Typed> = rows.fields.iter().map(|field| field.typed()).collect();
            rows.plan = self.first_of_each(rows.plan, &values, &clauses, &ties)?;
        }
        if order.is_empty() && !ending.with_ties {
            order = ties;
        } else if has_sets && select.distinct.is_none() && !ending.with_ties {
            // The elements of one row's sets stay together and in their order.
            let (plan, number) = nodes::number_rows(&self.names, rows.plan, row_number_udwf(), Vec::new(), Vec::new())?;
            rows.plan = plan;
            order.push(number.sort(true, false));
        }
        if !postponed.is_empty() {
            ending.keep_order();
        }
        rows.plan = self.end(rows.plan, order, ending)?;
        let mut rows = self.compute_postponed(rows, postponed)?;
        rows.fields.truncate(clauses.slots.shown);
        let plan = collect_locked(rows.plan, locks);
        Ok(Rows { plan: self.keep_only(plan, &rows.fields)?, fields: rows.fields })
    }

    fn clauses<'q>(&mut self, select: &ast::Select, order_by: &'q [OrderByExpr]) -> Result<Clauses<'q>> {
        let mut windows = std::collections::HashSet::new();
        if let Some(twice) = select.named_window.iter().find(|window| !windows.insert(Name::from(&window.0).spelling()))
        {
            bail!(WINDOWING_ERROR, "window \"{}\" is already defined", twice.0.value);
        }
        self.level()?.named_windows = select.named_window.clone();
        let (mut values, mut numbering) = (Vec::new(), Vec::new());
        for item in &select.projection {
            let bound = self.select_item(item)?;
            if let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }, [(_, value)]) =
                (item, &bound[..])
                && nodes::contains(&value.expr, sequences::is_call)
            {
                numbering.push((expr.clone(), value.expr.clone()));
            }
            values.extend(bound);
            if values.len() > MAX_COLUMNS {
                bail!(TOO_MANY_COLUMNS, "target lists can have at most {MAX_COLUMNS} entries");
            }
        }
        // They come last, so that a position in ORDER BY or GROUP BY means what it did.
        values.sort_by_key(|(label, _)| label.is_added_later);
        let mut slots = Slots { shown: values.len(), values, numbering };
        let mut condition = |expr: &Option<ast::Expr>, clause: Clause| {
            expr.as_ref().map(|expr| self.in_clause(clause, |binder| binder.condition(expr, clause.name))).transpose()
        };
        let filter = condition(&select.selection, Clause::plain("WHERE"))?;
        let having = condition(&select.having, Clause::grouped("HAVING"))?;
        let groups = self.group_by(&select.group_by, &slots)?;

        let order = order_by
            .iter()
            .map(|key| Ok((self.slot(&key.expr, &mut slots, "ORDER BY")?, key)))
            .collect::<Result<_>>()?;
        let on = if let Some(Distinct::On(keys)) = &select.distinct { keys.as_slice() } else { &[] };
        let distinct_on = on.iter().map(|key| self.slot(key, &mut slots, "DISTINCT ON")).collect::<Result<_>>()?;
        Ok(Clauses { filter, slots, groups, having, distinct_on, order })
    }

    pub(super) fn select_item(&mut self, item: &SelectItem) -> Result<Vec<(Label, Typed)>> {
        let (fields, frame) = match item {
            // T-SQL has no truth values to select, and reads `name = value` as an alias.
            SelectItem::UnnamedExpr(ast::Expr::BinaryOp { left, op: ast::BinaryOperator::Eq, right })
                if self.is_tsql()
                    && let ast::Expr::Identifier(alias) = &**left =>
            {
                return Ok(vec![(Label::of(alias), self.expr(right)?)]);
            }
            SelectItem::UnnamedExpr(ast::Expr::BinaryOp { left, op: ast::BinaryOperator::Eq, right })
                if self.is_tsql()
                    && let ast::Expr::Value(ast::ValueWithSpan {
                        value: ast::Value::SingleQuotedString(alias),
                        ..
                    }) = &**left =>
            {
                return Ok(vec![(Label::any_case(alias), self.expr(right)?)]);
            }
            SelectItem::UnnamedExpr(ast::Expr::CompoundFieldAccess { root, access_chain }) if matches!(&access_chain[..], [ast::AccessExpr::Dot(ast::Expr::Identifier(field))] if field.value == crate::sql::ALL_FIELDS) =>
            {
                let row = self.expr(root)?;
                return self.labelled_fields(&row);
            }
            SelectItem::UnnamedExpr(expr) => {
                let (value, label) = self.labelled(expr)?;
                return Ok(vec![(label, value)]);
            }
            SelectItem::ExprWithAlias { expr, alias } => return Ok(vec![(Label::of(alias), self.expr(expr)?)]),
            SelectItem::Wildcard(_) if self.level()?.scope.tables.is_empty() => {
                bail!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid")
            }
            SelectItem::Wildcard(_) => (self.level()?.scope.columns.clone(), self.frames.len()),
            SelectItem::QualifiedWildcard(Qualifier::ObjectName(table), _) => {
                let qualifier = super::table::name_parts(table);
                match self.visible_table(&qualifier)? {
                    Some((table, frame)) => (table.fields, frame),
                    None => {
                        return Err(qualifier
                            .last()
                            .map_or_else(|| unsupported(item), |name| self.missing_table(name)));
                    }
                }
            }
            _ => return Err(unsupported(item)),
        };
        if self.unread_at != Some(self.depth) {
            fields.iter().for_each(|field| self.record_use(field, Usage::Wildcard));
        }
        let shows_added = self.shows_added_columns();
        let fields = fields.iter().filter(|field| !field.label.is_added_later || shows_added);
        Ok(fields.map(|field| (field.label.clone(), self.passed_in(&field.column, field.typed(), frame))).collect())
    }

    /// The slot that holds a sort key. A bare name means a result column before an input column.
    fn slot(&mut self, key: &ast::Expr, slots: &mut Slots, clause: &str) -> Result<usize> {
        if let Some(at) = slots.named(key, clause)? {
            return Ok(at);
        }
        let value = self.expr(key)?;
        Ok(slots.values.iter().position(|(_, known)| *known == value).unwrap_or_else(|| {
            slots.values.push((Label::exact("key"), value));
            slots.values.len() - 1
        }))
    }

    /// Everything after WHERE up to the select list, and each slot's value above that.
    fn compute(
        &mut self,
        mut plan: LogicalPlan,
        clauses: &mut Clauses,
        mut level: Level,
    ) -> Result<(LogicalPlan, Vec<(Label, Typed)>)> {
        let aggregated = clauses.aggregate(&level);
        if let Some(groups) = clauses.groups.take().or_else(|| aggregated.then(Groups::default)) {
            plan = unnest_sets(plan, level.sets.extract_if(.., |(name, _)| groups.uses(name)).collect())?;
            let (mut windows, mut sets) = (std::mem::take(&mut level.windows), std::mem::take(&mut level.sets));
            let values = clauses.slots.values.iter_mut().map(|(_, value)| &mut value.expr);
            let calls = windows.iter_mut().chain(&mut sets).map(|(_, call)| call);
            plan = self.group(plan, groups, &level, values.chain(calls).chain(&mut clauses.having).collect())?;
            (level.windows, level.sets) = (windows, sets);
        }
        if let Some(having) = clauses.having.take() {
            plan = subquery::filter(&self.names, plan, having)?;
        }
        plan = nodes::windows(plan, level.windows)?;
        // After a sort, the sets that no key needs are those of the rows that `DISTINCT ON` has kept.
        let mut keys = clauses
            .order
            .iter()
            .map(|(slot, _)| slot)
            .chain(&clauses.distinct_on)
            .map(|slot| &clauses.slots.values[*slot].1.expr);
        let is_set = |part: &Expr| level.sets.iter().any(|(name, _)| *part == nodes::column(name));
        if !level.sets.is_empty()
            && !clauses.distinct_on.is_empty()
            && !clauses.order.is_empty()
            && !keys.any(|key| nodes::contains(key, is_set))
        {
            let values: Vec<Typed> = clauses.slots.values.iter().map(|(_, value)| value.clone()).collect();
            plan = self.first_of_each(plan, &values, clauses, &[])?;
            clauses.distinct_on.clear();
        }
        plan = unnest_sets(plan, level.sets)?;
        let mut values = std::mem::take(&mut clauses.slots.values);
        let exprs = values.iter_mut().map(|(_, value)| std::mem::take(&mut value.expr)).collect();
        let (plan, exprs) = subquery::hoist(&self.names, plan, exprs)?;
        values.iter_mut().zip(exprs).for_each(|((_, value), expr)| value.expr = expr);
        Ok((plan, values))
    }

    /// `DISTINCT ON`: the first row, in the query's order, of each set with equal keys.
    /// `values` are the slots', and `ties` is the order of a subquery.
    fn first_of_each(
        &self,
        plan: LogicalPlan,
        values: &[Typed],
        clauses: &Clauses,
        ties: &[SortExpr],
    ) -> Result<LogicalPlan> {
        let order = clauses
            .order
            .iter()
            .map(|(slot, key)| self.sort_by(values[*slot].clone(), key))
            .collect::<Result<Vec<_>>>()?;
        let is_key = |slot: &usize| clauses.distinct_on.contains(slot);
        let leading: Vec<usize> = clauses.order.iter().map(|(slot, _)| *slot).take_while(is_key).collect();
        if leading.len() < order.len() && !clauses.distinct_on.iter().all(|key| leading.contains(key)) {
            return Err(error!(
                INVALID_COLUMN_REFERENCE,
                "SELECT DISTINCT ON expressions must match initial ORDER BY expressions"
            ));
        }
        let keys = clauses.distinct_on.iter().map(|slot| self.cx.equality_key(&values[*slot]));
        let within = [&order[leading.len()..], ties].concat();
        let (plan, number) =
            nodes::number_rows(&self.names, plan, row_number_udwf(), keys.collect::<Result<_>>()?, within)?;
        nodes::filter(plan, vec![number.eq(lit(1_i64))])
    }
}

/// Gives each row the elements of its set-returning calls, side by side.
fn unnest_sets(plan: LogicalPlan, sets: Vec<(String, Expr)>) -> Result<LogicalPlan> {
    if sets.is_empty() {
        return Ok(plan);
    }
    let columns = sets.iter().map(|(name, _)| Column::new_unqualified(name)).collect();
    let arrays = sets.into_iter().map(|(name, array)| array.alias(name)).collect();
    nodes::unnest(nodes::extend(plan, arrays)?, columns, false)
}
