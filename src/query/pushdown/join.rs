//! Joining two query builders of one server.
//!
//! A filter on the side that a `LEFT JOIN` may fill with NULLs moves into its `ON`, and one on the
//! preserved side stays in `WHERE`. Semi and anti joins become `EXISTS`.
//!
//! A join on text compares the stored columns too, for their indexes. That would miss two texts which are stored
//! differently and read the same, so a *guard* on each side fails the statement at such a key. The query then starts
//! again, and from then on that column is joined by its values alone.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::NullEquality;
use datafusion::functions_aggregate::min_max::{max, min};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, JoinType, col, lit};

use super::aggregate::Groups;
use super::builder::{QueryBuilder, schema_of, substitute};
use super::size::slot_of;
use super::translate::{Condition, Scope};
use super::{Local, Pushed};
use crate::source::dialect::{Comparison, Form, Purpose, Sql, Stored, Term, standard};
use crate::sql;

/// The most pairs of rows that a source may be left to compare in a nested loop.
const MAX_PAIRS: u64 = 1_000_000;

/// A join with its preserved side first, and its expressions over the slots.
struct Sides {
    first: QueryBuilder,
    second: QueryBuilder,
    keys: Vec<(Expr, Expr)>,
    filter: Option<Expr>,
}

pub fn join(mut left: QueryBuilder, mut right: QueryBuilder, join: &Join) -> Pushed<QueryBuilder> {
    use JoinType::*;
    left.require_together(&right)?;
    let kind = join.join_type;
    let most = left.dialect().limits().tables;
    if left.tables + right.tables > most {
        return Err(Local(format!("the source joins at most {most} tables")));
    }
    if matches!(kind, LeftMark | RightMark)
        || (kind == Full && (join.on.is_empty() || !left.dialect().limits().full_join))
    {
        return Err(Local(format!("the source has no {kind} join for it")));
    }
    if join.null_equality == NullEquality::NullEqualsNull
        && let Some(both) = set_operation(&left, &right, join)
    {
        return Ok(both);
    }
    let conditions = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
    for condition in conditions.filter(|_| left.hides_rows || right.hides_rows) {
        let condition = substitute(condition, |column| left.output(column).or_else(|| right.output(column)))?;
        left.require_leakproof(&condition).and(right.require_leakproof(&condition))?;
    }
    prepare(&mut left, matches!(kind, Right | Full), kind == Full)?;
    prepare(&mut right, matches!(kind, Left | Full), kind == Full)?;
    let keys = join.on.iter().map(|(l, r)| Ok((left.resolve(l)?, right.resolve(r)?))).collect::<Pushed<Vec<_>>>()?;
    let resolve = |filter| substitute(filter, |column| left.output(column).or_else(|| right.output(column)));
    let filter = join.filter.as_ref().map(resolve).transpose()?;
    let outputs = [left.outputs.as_slice(), &right.outputs].concat();
    let sides = match kind {
        Right | RightSemi | RightAnti => {
            Sides { first: right, second: left, keys: keys.into_iter().map(|(l, r)| (r, l)).collect(), filter }
        }
        _ => Sides { first: left, second: right, keys, filter },
    };
    let mut joined = match kind {
        _ if join.null_aware => sides.not_in()?,
        _ if sides.is_quadratic(join)? => sides.among(join)?,
        Inner | Left | Right | Full => QueryBuilder { outputs, ..sides.side_by_side(join)? },
        _ => sides.exists(join)?,
    };
    joined.schema = Arc::clone(&join.schema);
    Ok(joined)
}

/// Pushes an `INTERSECT` or `EXCEPT`. No source can hash a join in which NULL matches NULL, but all can group: the
/// sides' rows are marked 1 and 2, and each distinct row is kept or dropped by its marks.
fn set_operation(left: &QueryBuilder, right: &QueryBuilder, join: &Join) -> Option<QueryBuilder> {
    let highest = match join.join_type {
        JoinType::LeftSemi => 2,
        JoinType::LeftAnti => 1,
        _ => return None,
    };
    let (mut left, mut right) = (left.clone(), right.clone());
    let own: Vec<Expr> = join.on.iter().map(|(key, _)| left.resolve(key).ok()).collect::<Option<_>>()?;
    let whole_rows = left.outputs.iter().all(|output| own.contains(output)) && left.size.is_unique_on(own.iter());
    if !whole_rows || join.filter.is_some() {
        return None;
    }
    let positions: Vec<usize> =
        left.outputs.iter().filter_map(|output| own.iter().position(|key| key == output)).collect();
    right.outputs =
        join.on.iter().map(|(_, key)| right.resolve(key).ok()).chain([Some(lit(2))]).collect::<Option<_>>()?;
    let field = |name: String, layout: DataType| Arc::new(Field::new(name, layout, true));
    let key = |(at, (key, _)): (usize, &(Expr, Expr))| Some(field(at.to_string(), key.get_type(&left.schema).ok()?));
    let keys: Vec<FieldRef> = join.on.iter().enumerate().map(key).collect::<Option<_>>()?;
    let with = |marks: &[&str]| {
        schema_of(
            keys.iter().cloned().chain(marks.iter().map(|mark| field(mark.to_string(), DataType::Int32))).collect(),
        )
        .ok()
    };
    left.outputs = own.into_iter().chain([lit(1)]).collect();

    let both = left.union(&[right], &with(&["mark"])?).ok()?;
    let (mark, row) = both.outputs.split_last()?;
    let marks = [min(mark.clone()), max(mark.clone())];
    let grouped = both.clone().aggregate(row, &marks, &with(&["lowest", "highest"])?, Groups::Whole).ok()?;
    let mut kept = grouped.filter(&col("lowest").eq(lit(1)).and(col("highest").eq(lit(highest)))).ok()?;
    kept.outputs = positions.iter().map(|at| kept.outputs.get(*at).cloned()).collect::<Option<_>>()?;
    kept.schema = Arc::clone(&join.schema);
    Some(kept)
}

/// Makes one side ready to be joined. An `optional` side may be filled with NULLs, so its outputs are computed before
/// the join: an expression computed after it might not be NULL.
fn prepare(side: &mut QueryBuilder, optional: bool, full: bool) -> Pushed<()> {
    side.forget_order();
    side.open();
    side.select.order.clear();
    if optional {
        side.compute_outputs()?;
    }
    if full && !side.select.filters.is_empty() {
        side.wrap();
    }
    Ok(())
}

/// Whether a join key is a bare column that the source compares as it is stored.
fn is_plain(side: &QueryBuilder, key: &Expr, term: &Term) -> bool {
    let column = term.stored.as_ref().map_or(&term.sql, |stored| &stored.sql);
    slot_of(key).is_some() && side.scope().key(term, Purpose::Equal).is_ok_and(|key| key.sql == *column)
}

fn make_nullable(side: &mut QueryBuilder) {
    for slot in side.slots.values_mut() {
        (slot.nullable, slot.term.nullable) = (true, true);
    }
}

impl Sides {
    /// The equality of two keys. It has no seek where their guards have failed before, or would drop unmatched rows.
    fn equal(&self, join: &Join, first: &Term, second: &Term) -> Condition {
        let is_ambiguous = |stored: &Stored| self.first.server.has_ambiguous_keys(&stored.column);
        if join.join_type == JoinType::Full || first.stored.iter().chain(&second.stored).any(is_ambiguous) {
            return self.first.scope().compare(first, Comparison::Equal, second);
        }
        self.first.scope().compare_guarded(first, second)
    }

    /// All the conditions to send, and the exact ones among them. Each side's filters gain the guards of its keys.
    fn conditions(&mut self, join: &Join) -> Pushed<(Vec<Sql>, Vec<Sql>)> {
        let (mut sent, mut exact) = (Vec::new(), Vec::new());
        let mut add = |condition: Condition| {
            sent.extend(condition.superset);
            let sql = condition.exact?;
            sent.push(sql.clone());
            Ok(sql)
        };
        for (first, second) in &self.keys {
            if join.null_equality == NullEquality::NullEqualsNothing
                && let Some(same) = self.first.scope().same_under_collation(first, &self.second.scope(), second)
            {
                exact.push(add(Condition { exact: same, superset: None })?);
                continue;
            }
            let (first, second) = (self.first.scope().operand(first)?, self.second.scope().operand(second)?);
            if join.null_equality == NullEquality::NullEqualsNull && first.nullable && second.nullable {
                return Err(Local::because("the source would compare every pair of rows to match NULLs"));
            }
            let equal = self.equal(join, &first, &second);
            for (side, key) in [(&mut self.first, first), (&mut self.second, second)] {
                if let Some(guard) = side.scope().key_guard(&key).filter(|_| equal.superset.is_some()) {
                    side.select.filters.push(guard);
                    side.guarded_keys.extend(key.stored.map(|stored| stored.column));
                }
            }
            exact.push(add(equal)?);
        }
        let slots = self.first.slots.clone().into_iter().chain(self.second.slots.clone()).collect();
        for conjunct in self.filter.iter().flat_map(split_conjunction) {
            let passed = [self.first.select.passed.as_slice(), &self.second.select.passed, &exact].concat();
            exact.push(add(Scope::new(self.first.dialect(), &slots, &passed).condition(conjunct))?);
        }
        Ok((sent, exact))
    }

    fn side_by_side(mut self, join: &Join) -> Pushed<QueryBuilder> {
        let (mut on, exact) = self.conditions(join)?;
        let Self { mut first, mut second, keys, .. } = self;
        first.size = first.size.join(&second.size, &keys, join.join_type == JoinType::Inner);
        let form = match join.join_type {
            JoinType::Inner => {
                first.select.filters.append(&mut second.select.filters);
                first.select.passed.extend(second.select.passed.drain(..).chain(exact));
                Form::InnerJoin
            }
            JoinType::Full => {
                first.size.unique = None;
                make_nullable(&mut first);
                make_nullable(&mut second);
                Form::FullJoin
            }
            _ => {
                on.append(&mut second.select.filters);
                make_nullable(&mut second);
                Form::LeftJoin
            }
        };
        let table = sql!(if second.select.joined { "({})" } else { "{}" }, second.select.from);
        first.select.from = sql!(first.dialect().form(form), first.select.from, table, standard::conditions(&on));
        first.select.joined = true;
        first.absorb(&second);
        first.slots.append(&mut second.slots);
        Ok(first)
    }

    fn exists(mut self, join: &Join) -> Pushed<QueryBuilder> {
        let (conditions, _) = self.conditions(join)?;
        self.second.select.filters.extend(conditions);
        let anti = matches!(join.join_type, JoinType::LeftAnti | JoinType::RightAnti);
        let rows = self.second.select.subquery(self.first.dialect(), &[]);
        let condition = sql!(self.first.dialect().form(if anti { Form::NotExists } else { Form::Exists }), rows);
        Ok(self.filtered(condition))
    }

    /// Whether the source would compare very many pairs of rows, because it has no key that it can look up.
    fn is_quadratic(&self, join: &Join) -> Pushed<bool> {
        let (first, second) = (&self.first, &self.second);
        let pairs = first.size.guess().saturating_mul(second.size.guess());
        if first.dialect().limits().hashes_expressions || self.keys.is_empty() || pairs <= MAX_PAIRS {
            return Ok(false);
        }
        let side_by_side =
            matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full);
        for (own, other) in &self.keys {
            if first.scope().same_under_collation(own, &second.scope(), other).is_some_and(|same| same.is_ok()) {
                return Ok(false);
            }
            let (left, right) = (first.scope().operand(own)?, second.scope().operand(other)?);
            let seeks = self.equal(join, &left, &right).superset.is_some();
            // The seek of a loose text needs an index that is there already, and only an inner join can turn round.
            let is_lost = |stored: &Stored| stored.column.is_loose && !stored.column.is_indexed && right.ty.is_text();
            let seeks = seeks && (join.join_type == JoinType::Inner || !right.stored.as_ref().is_some_and(is_lost));
            let plain = [is_plain(first, own, &left), is_plain(second, other, &right)];
            let unique = |side: &QueryBuilder, key| side.size.is_unique_on(std::iter::once(key));
            let indexed = ((seeks || plain[1]) && unique(second, other))
                || (join.join_type == JoinType::Inner && plain[0] && unique(first, own));
            if plain == [true, true] || indexed || (seeks && side_by_side) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A semi or anti join as `IN`, for which a source builds a table of the keys.
    fn among(self, join: &Join) -> Pushed<QueryBuilder> {
        let quadratic = Local::because("the source would compare every pair of rows");
        if self.filter.is_some() || join.null_equality == NullEquality::NullEqualsNull {
            return Err(quadratic);
        }
        let condition = self.membership(Form::In)?;
        match join.join_type {
            JoinType::LeftSemi | JoinType::RightSemi => Ok(self.filtered(condition)),
            JoinType::LeftAnti | JoinType::RightAnti => Ok(self.filtered(standard::not_true(&condition))),
            _ => Err(quadratic),
        }
    }

    fn not_in(self) -> Pushed<QueryBuilder> {
        if self.keys.len() != 1 || self.filter.is_some() {
            return Err(Local::because("NOT IN is sent only with one column"));
        }
        let condition = self.membership(Form::NotIn)?;
        Ok(self.filtered(condition))
    }

    fn membership(&self, test: Form) -> Pushed<Sql> {
        let key = |side: &QueryBuilder, expr| Ok(side.scope().key(&side.scope().operand(expr)?, Purpose::Equal)?.sql);
        let own: Vec<Sql> = self.keys.iter().map(|(own, _)| key(&self.first, own)).collect::<Pushed<_>>()?;
        let others: Vec<Sql> = self.keys.iter().map(|(_, other)| key(&self.second, other)).collect::<Pushed<_>>()?;
        Ok(sql!(
            self.first.dialect().form(test),
            Sql::connect(", ", own),
            self.second.select.subquery(self.first.dialect(), &others)
        ))
    }

    /// Filters the first side by a condition with a subquery. The condition is not added to `passed`, because SQL
    /// Server allows no subquery inside an aggregate.
    fn filtered(mut self, condition: Sql) -> QueryBuilder {
        self.first.select.filters.push(condition);
        self.first.size.measured = false;
        self.first.absorb(&self.second);
        self.first.unreduced_windows.clear();
        self.first
    }
}
