//! Joining two drafts of one server.
//!
//! A filter on the side that a `LEFT JOIN` may fill with NULLs moves into its `ON`, and one on the
//! preserved side stays in `WHERE`. Semi and anti joins become `EXISTS`.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, JoinType};

use super::draft::{Draft, substitute};
use super::translate::{Condition, Scope};
use super::{Local, Pushed};
use crate::source::dialect::{Comparison, Purpose, Sql};
use crate::sql;

/// A join with its preserved side first, and its expressions over the slots.
struct Sides {
    first: Draft,
    second: Draft,
    keys: Vec<(Expr, Expr)>,
    filter: Option<Expr>,
}

pub fn join(mut left: Draft, mut right: Draft, join: &Join) -> Pushed<Draft> {
    use JoinType::*;
    left.require_together(&right)?;
    let kind = join.join_type;
    if matches!(kind, LeftMark | RightMark)
        || (kind == Full && (join.on.is_empty() || !left.dialect().limits().full_join))
    {
        return Err(Local(format!("the source has no {kind} join for it")));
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
        Inner | Left | Right | Full => Draft { outputs, ..sides.side_by_side(join)? },
        _ if join.null_aware => sides.not_in()?,
        _ => sides.exists(join)?,
    };
    joined.schema = Arc::clone(&join.schema);
    Ok(joined)
}

/// `optional` is for a side that may be filled with NULLs, which an expression would not pass on.
fn prepare(side: &mut Draft, optional: bool, full: bool) -> Pushed<()> {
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

fn make_nullable(side: &mut Draft) {
    for slot in side.slots.values_mut() {
        (slot.nullable, slot.term.nullable) = (true, true);
    }
}

impl Sides {
    /// All the conditions to send, and the exact ones among them.
    fn conditions(&self, join: &Join) -> Pushed<(Vec<Sql>, Vec<Sql>)> {
        let (mut sent, mut exact) = (Vec::new(), Vec::new());
        let mut add = |condition: Condition| {
            sent.extend(condition.superset);
            let sql = condition.exact?;
            sent.push(sql.clone());
            Ok(sql)
        };
        for (first, second) in &self.keys {
            let (first, second) = (self.first.scope().operand(first)?, self.second.scope().operand(second)?);
            if join.null_equality == NullEquality::NullEqualsNull && first.nullable && second.nullable {
                return Err(Local::because("the source would compare every pair of rows to match NULLs"));
            }
            exact.push(add(self.first.scope().compare(&first, Comparison::Equal, &second))?);
        }
        let slots = self.first.slots.clone().into_iter().chain(self.second.slots.clone()).collect();
        for conjunct in self.filter.iter().flat_map(split_conjunction) {
            let passed = [self.first.select.passed.as_slice(), &self.second.select.passed, &exact].concat();
            exact.push(add(Scope::new(self.first.dialect(), &slots, &passed).condition(conjunct))?);
        }
        Ok((sent, exact))
    }

    fn side_by_side(self, join: &Join) -> Pushed<Draft> {
        let (mut on, exact) = self.conditions(join)?;
        let Self { mut first, mut second, keys, .. } = self;
        first.size = first.size.join(&second.size, &keys, join.join_type == JoinType::Inner);
        let keyword = match join.join_type {
            JoinType::Inner => {
                first.select.filters.append(&mut second.select.filters);
                first.select.passed.extend(second.select.passed.drain(..).chain(exact));
                "JOIN"
            }
            JoinType::Full => {
                make_nullable(&mut first);
                make_nullable(&mut second);
                "FULL JOIN"
            }
            _ => {
                on.append(&mut second.select.filters);
                make_nullable(&mut second);
                "LEFT JOIN"
            }
        };
        let table = sql!(if second.select.joined { "({})" } else { "{}" }, second.select.from);
        let on = if on.is_empty() { sql!("1 = 1") } else { Sql::join(" AND ", on) };
        first.select.from = sql!("{} {} {} ON {}", first.select.from, keyword, table, on);
        first.select.joined = true;
        first.absorb(&second);
        first.slots.append(&mut second.slots);
        Ok(first)
    }

    fn exists(mut self, join: &Join) -> Pushed<Draft> {
        let (conditions, _) = self.conditions(join)?;
        self.second.select.filters.extend(conditions);
        let anti = matches!(join.join_type, JoinType::LeftAnti | JoinType::RightAnti);
        let rows = self.second.select.subquery(self.first.dialect(), &[]);
        Ok(self.filtered(sql!(if anti { "NOT EXISTS ({})" } else { "EXISTS ({})" }, rows)))
    }

    fn not_in(self) -> Pushed<Draft> {
        let ([(first, second)], None) = (self.keys.as_slice(), &self.filter) else {
            return Err(Local::because("NOT IN is sent only with one column"));
        };
        let key = |side: &Draft, expr| side.scope().key(&side.scope().operand(expr)?, Purpose::Equal);
        let values = self.second.select.subquery(self.first.dialect(), &[key(&self.second, second)?.sql]);
        let condition = sql!("{} NOT IN ({})", key(&self.first, first)?.sql, values);
        Ok(self.filtered(condition))
    }

    /// The condition is not counted as passed: SQL Server allows no subquery inside an aggregate.
    fn filtered(mut self, condition: Sql) -> Draft {
        self.first.select.filters.push(condition);
        self.first.size.measured = false;
        self.first.absorb(&self.second);
        self.first
    }
}
