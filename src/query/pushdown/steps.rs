//! Adding a projection, a filter, an order, a limit or a union to a query builder.

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Limit, Operator, Projection, SkipType, Sort, SortExpr};

use super::builder::{QueryBuilder, numbered};
use super::select::Select;
use super::size::{Size, slot_of};
use super::translate::{Condition, describe};
use super::{Local, Pushed};
use crate::source::dialect::{Form, Page, Purpose, SortKey, Sql, Term};
use crate::sql;

/// The size limit of an output. Outputs are written out in full, so each projection in a chain could double them.
const MAX_OUTPUT_NODES: usize = 2_000;

impl QueryBuilder {
    pub fn project(mut self, projection: &Projection) -> Pushed<Self> {
        if projection.expr.iter().any(Expr::is_volatile) {
            return Err(Local::because("it must be computed once for each row"));
        }
        self.outputs = projection.expr.iter().map(|expr| self.resolve(expr)).collect::<Pushed<_>>()?;
        self.schema = Arc::clone(&projection.schema);
        if self.outputs.iter().any(|output| nodes(output) > MAX_OUTPUT_NODES) {
            return Err(Local::because("it is too large"));
        }
        Ok(self)
    }

    /// Sends what it can of a filter, and keeps the rest to check on arrival.
    pub fn filter(mut self, predicate: &Expr) -> Pushed<Self> {
        let predicate = self.resolve(predicate)?;
        let closed = self.select.is_closed().then(|| (self.select.clone(), self.slots.clone()));
        self.open();
        for conjunct in split_conjunction(&predicate) {
            let condition = match &self.sealed {
                Some(reason) => Condition::local(reason.clone()),
                None => self
                    .require_leakproof(conjunct)
                    .map_or_else(Condition::local, |()| self.scope().condition(conjunct)),
            };
            self.apply(conjunct, condition);
        }
        if let Some((select, slots)) = closed.filter(|_| self.select.filters.is_empty()) {
            (self.select, self.slots) = (select, slots);
        }
        Ok(self)
    }

    pub fn apply(&mut self, conjunct: &Expr, condition: Condition) {
        let narrowed = condition.superset.is_some();
        if narrowed || condition.exact.is_ok() {
            self.unreduced_windows.clear();
        }
        self.select.filters.extend(condition.superset);
        match condition.exact {
            Ok(exact) => {
                self.size.filter(conjunct);
                // An order that need not place NULLs can be read from an index.
                if let Some(slot) = never_null(conjunct).and_then(|name| self.slots.get_mut(name)) {
                    slot.term.nullable = false;
                }
                self.select.filters.push(exact.clone());
                self.select.passed.push(exact);
            }
            Err(reason) => {
                let step = if narrowed { "the exact check of" } else { "the filter" };
                self.size.measured &= !narrowed;
                self.note(&format!("{step} {}", describe(conjunct)), &reason);
                self.recheck.push(conjunct.clone());
            }
        }
    }

    pub fn sort(self, sort: &Sort) -> Pushed<Self> {
        if sort.fetch.is_some() {
            self.require_exact()?;
        }
        self.sort_all(sort)?.page(0, sort.fetch)
    }

    /// Adds a sort without its limit. Unlike the limit, the order can be pushed below a local filter.
    pub fn sort_all(mut self, sort: &Sort) -> Pushed<Self> {
        self.sealed.clone().map_or(Ok(()), Err)?;
        self.forget_order();
        if self.select.is_paged() {
            self.wrap();
        }
        self.select.order = self.order(&sort.expr, |term, purpose| Ok(self.scope().key(term, purpose)?.sql))?;
        Ok(self)
    }

    pub fn order(&self, keys: &[SortExpr], mut key: impl FnMut(&Term, Purpose) -> Pushed<Sql>) -> Pushed<Vec<SortKey>> {
        let mut order = Vec::new();
        for (position, item) in keys.iter().enumerate() {
            let expr = self.resolve(&item.expr)?;
            if expr.as_literal().is_none() {
                let term = self.scope().sorted(&expr)?;
                let sql = key(&term, Purpose::Sort { last: position + 1 == keys.len() })?;
                order.push(SortKey {
                    sql,
                    nullable: term.nullable,
                    descending: !item.asc,
                    nulls_first: item.nulls_first,
                });
            }
        }
        Ok(order)
    }

    /// Drops the order, unless a limit depends on it.
    pub fn forget_order(&mut self) {
        if !self.select.is_paged() {
            self.select.order.clear();
        }
    }

    pub fn limit(self, limit: &Limit) -> Pushed<Self> {
        self.require_exact()?;
        match (limit.get_skip_type(), limit.get_fetch_type()) {
            (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) => self.page(skip, fetch),
            _ => Err(Local::because("its count is not a constant")),
        }
    }

    fn page(mut self, skip: usize, fetch: Option<usize>) -> Pushed<Self> {
        let count = |rows: usize| i64::try_from(rows).unwrap_or(i64::MAX);
        let before = self.select.page;
        let left = before.fetch.map(|rows| (rows - count(skip)).max(0));
        let fetch = [left, fetch.map(count)].into_iter().flatten().min();
        self.select.page = Page { skip: before.skip.saturating_add(count(skip)), fetch };
        // Sources add the offset and the limit, which must not overflow.
        if self.select.page.skip.checked_add(fetch.unwrap_or(0)).is_none() {
            return Err(Local::because("its counts are too large"));
        }
        // Without an order of its own, a limit must get the first rows of a window's.
        self.unreduced_windows.retain(|window| fetch.is_none() || window.sorts && self.select.order.is_empty());
        self.size.limit(fetch);
        Ok(self)
    }

    /// The `UNION ALL` of this builder and `others`.
    pub fn union(mut self, others: &[Self], schema: &DFSchemaRef) -> Pushed<Self> {
        let mut branches = vec![self.clone().branch()?];
        self.branches += others.iter().map(|other| other.branches).sum::<usize>();
        if self.branches > self.dialect().limits().branches {
            return Err(Local::because("it has more branches than the source takes"));
        }
        for other in others {
            self.require_together(other)?;
            self.absorb(other);
            branches.push(other.clone().branch()?);
        }
        self.size = Size::of_union(others.iter().map(|other| &other.size).chain([&self.size]));
        let (dialect, alias) = (self.dialect(), self.counters.table());
        self.slots.clear();
        self.outputs.clear();
        for (position, field) in schema.fields().iter().enumerate() {
            let terms: Vec<Term> = branches.iter().filter_map(|(_, terms)| terms.get(position).cloned()).collect();
            let term = Term::new(sql!("{}.c{}", alias, position + 1), self.scope().common_type(&terms)?);
            let output = self.add_computed(term, field)?;
            self.outputs.push(output);
        }
        let selects = branches.iter().map(|(select, terms)| {
            let list: Vec<Sql> = terms.iter().map(|term| term.sql.clone()).collect();
            select.subquery(dialect, &numbered(dialect, &list))
        });
        let union = Sql::join(dialect.form(Form::UnionAll), selects);
        self.select = Select::from(sql!(dialect.form(Form::Derived), union, alias));
        (self.schema, self.tables) = (Arc::clone(schema), 1);
        Ok(self)
    }

    /// A select that can be a branch of `UNION ALL`, and the terms of its columns.
    fn branch(mut self) -> Pushed<(Select, Vec<Term>)> {
        self.open();
        self.outputs.iter().try_for_each(|output| self.require_leakproof(output))?;
        let terms = self.outputs.iter().map(|output| self.scope().operand(output)).collect::<Pushed<_>>()?;
        Ok((self.select, terms))
    }

    /// Takes over the flags of a builder that becomes part of this one.
    pub fn absorb(&mut self, other: &Self) {
        self.passthrough |= other.passthrough;
        self.zoned |= other.zoned;
        self.tables += other.tables;
        self.guarded_keys.extend(other.guarded_keys.iter().cloned());
        self.hides_rows |= other.hides_rows;
        self.unreduced_windows.extend(other.unreduced_windows.iter().cloned());
    }

    /// Has the source compute every output, in a derived table if any is more than a slot.
    pub fn compute_outputs(&mut self) -> Pushed<()> {
        if self.outputs.iter().all(|output| matches!(output, Expr::Column(_))) {
            return Ok(());
        }
        for (position, field) in Arc::clone(&self.schema).fields().iter().enumerate() {
            if !matches!(self.outputs[position], Expr::Column(_)) {
                self.require_leakproof(&self.outputs[position])?;
                let term = self.scope().operand(&self.outputs[position])?;
                self.outputs[position] = self.add_computed(term, field)?;
            }
        }
        self.wrap();
        Ok(())
    }

    /// Has the source compute the outputs that are likely shorter than the long text they read.
    pub fn shrink_outputs(&mut self) {
        if self.sealed.is_some() {
            return;
        }
        for (position, field) in Arc::clone(&self.schema).fields().iter().enumerate() {
            let output = &self.outputs[position];
            let is_long =
                |term: &Term| term.ty.size() < 0 && !term.ty.is_number() && term.width().is_none_or(|w| w > 100);
            let reads_long =
                output.column_refs().iter().any(|c| self.slots.get(&c.name).is_some_and(|s| is_long(&s.term)));
            if reads_long
                && !matches!(output, Expr::Column(_))
                && let Ok(term) = self.scope().term(output)
                && !term.fallible
                && let Ok(slot) = self.add_computed(term, field)
            {
                self.outputs[position] = slot;
            }
        }
    }
}

/// A slot that is not NULL in any row that passes the condition.
fn never_null(condition: &Expr) -> Option<&String> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, .. }) => slot_of(left),
        Expr::IsNotNull(value) => slot_of(value),
        _ => None,
    }
}

fn nodes(expr: &Expr) -> usize {
    let mut count = 0;
    let counted = expr.apply(|_| {
        count += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    counted.map_or(usize::MAX, |_| count)
}
