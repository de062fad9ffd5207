//! `GROUP BY`, grouping sets and `DISTINCT`.
//!
//! The select list is bound against the ungrouped rows. Once the keys are known, each part of it
//! that equals a key is swapped for the key's column, and any input column that is left is an error.

use std::collections::{BTreeSet, HashSet};

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, cast, lit, when};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr};

use super::predicate::arguments_of;
use super::scope::{Clause, Level, find};
use super::select::Slots;
use super::{Binder, Rows, unsupported};
use crate::error::{Error, Result};
use crate::functions::Typed;
use crate::query::input_order::in_order_of_input;
use crate::query::{nodes, subquery};
use crate::sql::{DISTINCT_SETS, Name};
use crate::types::Foreign;
use crate::types::SqlType;
use crate::{bail, error};

/// The most grouping sets, as in PostgreSQL.
const MAX_SETS: usize = 4_096;

/// A grouping set, as positions among the keys.
type Set = Vec<usize>;

pub struct Groups {
    keys: Vec<Typed>,
    sets: Vec<Set>,
}

/// One group of all rows.
impl Default for Groups {
    fn default() -> Self {
        Self { keys: Vec::new(), sets: vec![Set::new()] }
    }
}

impl Binder<'_> {
    pub(super) fn group_by(&mut self, clause: &GroupByExpr, slots: &Slots) -> Result<Option<Groups>> {
        let GroupByExpr::Expressions(items, modifiers) = clause else { return Err(unsupported(clause)) };
        let (is_distinct, items) = match &items[..] {
            [ast::Expr::Identifier(first), rest @ ..] if first.value == DISTINCT_SETS => (true, rest),
            all => (false, all),
        };
        let each_alone = || items.iter().map(|item| vec![item.clone()]).collect();
        let items = match modifiers[..] {
            [] => items,
            [ast::GroupByWithModifier::Rollup] => &[ast::Expr::Rollup(each_alone())],
            [ast::GroupByWithModifier::Cube] => &[ast::Expr::Cube(each_alone())],
            _ => return Err(unsupported(clause)),
        };
        let mut groups = Groups::default();
        for item in items {
            let sets = self.sets_of(item, slots, &mut groups.keys)?;
            groups.sets = product(&groups.sets, &sets)?;
        }
        if is_distinct {
            let mut seen = HashSet::new();
            groups.sets.retain(|set| seen.insert(BTreeSet::from_iter(set.iter().copied())));
        }
        if groups.sets.len() > 1 && names_a_value_twice(items, slots) {
            return Err(unsupported("naming two result columns of one value in grouping sets"));
        }
        Ok((!items.is_empty()).then_some(groups))
    }

    /// The grouping sets that an item stands for. Within `GROUPING SETS`, sqlparser reads `ROLLUP` and `CUBE` as calls.
    fn sets_of(&mut self, item: &ast::Expr, slots: &Slots, keys: &mut Vec<Typed>) -> Result<Vec<Set>> {
        let (is_cube, parts): (_, Vec<&[ast::Expr]>) = match item {
            ast::Expr::GroupingSets(lists) => {
                let mut sets = Vec::new();
                for list in lists {
                    match &list[..] {
                        [only] => sets.extend(self.nested(|binder| binder.sets_of(only, slots, keys))?),
                        _ => sets.push(self.group_keys(list, slots, keys)?),
                    }
                    check_count(sets.len())?;
                }
                return Ok(sets);
            }
            ast::Expr::Rollup(parts) | ast::Expr::Cube(parts) => {
                (matches!(item, ast::Expr::Cube(_)), parts.iter().map(Vec::as_slice).collect())
            }
            _ => match ["rollup", "cube"].into_iter().find_map(|word| Some((word, arguments_of(item, word)?))) {
                Some((word, parts)) => (word == "cube", parts.into_iter().map(std::slice::from_ref).collect()),
                None => return Ok(vec![self.group_keys(std::slice::from_ref(item), slots, keys)?]),
            },
        };
        let parts = parts.into_iter().map(|part| self.group_keys(part, slots, keys)).collect::<Result<Vec<_>>>()?;
        match is_cube {
            true => parts.into_iter().try_fold(vec![Set::new()], |sets, part| product(&sets, &[part, Set::new()])),
            false => Ok((0..=parts.len()).rev().map(|length| parts[..length].concat()).collect()),
        }
    }

    fn group_keys(&mut self, list: &[ast::Expr], slots: &Slots, keys: &mut Vec<Typed>) -> Result<Set> {
        let mut set = Set::new();
        for item in list {
            if let ast::Expr::Tuple(inner) = item {
                set.extend(self.group_keys(inner, slots, keys)?);
                continue;
            }
            let key = self.group_key(item, slots)?;
            set.push(keys.iter().position(|known| *known == key).unwrap_or_else(|| {
                keys.push(key);
                keys.len() - 1
            }));
        }
        Ok(set)
    }

    /// Binds one key of `GROUP BY`. A bare name means an input column rather than a result column, if both exist.
    fn group_key(&mut self, item: &ast::Expr, slots: &Slots) -> Result<Typed> {
        let level = self.level()?;
        let is_input = matches!(item, ast::Expr::Identifier(name) if !matches!(find(&Name::from(name), &level.scope.columns), Ok(None)));
        let Some(slot) = (if is_input { None } else { slots.named(item, "GROUP BY")? }) else {
            return self.in_clause(Clause::plain("GROUP BY"), |binder| binder.expr(item));
        };
        let key = &slots.values[slot].1;
        let uses = |calls: &[(String, Expr)]| {
            key.expr.column_refs().iter().any(|used| calls.iter().any(|(name, _)| *name == used.name))
        };
        if uses(&level.aggregates) || uses(&level.windows) {
            bail!(GROUPING_ERROR, "aggregate and window functions are not allowed in GROUP BY");
        }
        Ok(key.clone())
    }

    /// Groups `input`, and rewrites `above` to read the groups.
    pub(super) fn group(
        &self,
        input: LogicalPlan,
        mut groups: Groups,
        level: &Level,
        above: Vec<&mut Expr>,
    ) -> Result<LogicalPlan> {
        // Under a collation, two rows may have equal keys.
        if !groups.keys.iter().any(|key| self.cx.is_collated(key)) {
            groups.add_dependent_columns(level, &above);
        }
        let ungrouped: HashSet<_> = input.schema().columns().into_iter().collect();
        let (input, aggregates) = in_order_of_input(&self.names, input, &level.aggregates)?;
        let (plan, values) = self.aggregate(input, &groups, aggregates)?;
        let groupings = level.groupings.iter().map(|(name, args)| Ok(groups.grouping(args)?.alias(name)));
        let plan = nodes::extend(plan, groupings.collect::<Result<_>>()?)?;

        // A constant needs no column, unless some set leaves it out.
        let is_swapped = |key: &Typed| groups.sets.len() > 1 || key.expr.any_column_refs() || key.expr.is_volatile();
        for expr in above {
            *expr = nodes::replace(std::mem::take(expr), |part| {
                match (groups.keys.iter().position(|key| key.expr == *part && is_swapped(key)), part) {
                    (Some(key), _) => Ok(Some(values[key].clone())),
                    (None, Expr::Column(column)) if ungrouped.contains(column) => Err(not_grouped(level, &column.name)),
                    _ => Ok(None),
                }
            })?;
        }
        Ok(plan)
    }

    /// The aggregate node, and each key's value above it.
    fn aggregate(
        &self,
        input: LogicalPlan,
        groups: &Groups,
        mut aggregates: Vec<Expr>,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (mut added, mut columns, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for key in &groups.keys {
            let key = self.known(key.clone())?;
            let equal = self.cx.equality_key(&key)?;
            // Only a source computes an opaque value's key, and there it is the value.
            let is_opaque = matches!(key.ty.foreign(), Some(Foreign::Opaque { .. }));
            let is_itself = equal == key.expr || key.ty.is_float() || is_opaque;
            let column = if let Expr::Column(_) = equal {
                equal
            } else {
                let name = self.names.fresh("key");
                added.push(equal.alias(&name));
                nodes::column(&name)
            };
            // Where equal values differ in form, as `1 day` and `24:00` do, the group shows its first.
            values.push(if is_itself {
                column.clone()
            } else {
                let name = self.names.fresh("key");
                aggregates.push(first_value(key.expr, Vec::new()).alias(&name));
                when(column.clone().is_not_null(), nodes::column(&name)).end()?
            });
            columns.push(column);
        }

        let count = added.len();
        let (input, mut exprs) = subquery::hoist(&self.names, input, [added, aggregates].concat())?;
        let aggregates = exprs.split_off(count);
        let input = nodes::extend(input, exprs)?;
        let of_set = |set: &Set| set.iter().map(|key| columns[*key].clone()).collect();
        let plan = match &groups.sets[..] {
            [_] if columns.is_empty() && aggregates.is_empty() => nodes::one_row(),
            [_] => nodes::aggregate(input, columns, aggregates)?,
            sets => {
                let sets = GroupingSet::GroupingSets(sets.iter().map(of_set).collect());
                nodes::aggregate(input, vec![Expr::GroupingSet(sets)], aggregates)?
            }
        };
        Ok((plan, values))
    }

    pub(super) fn distinct(&self, rows: Rows) -> Result<Rows> {
        let Rows { plan, fields } = self.settle(rows)?;
        if fields.is_empty() {
            return Ok(Rows { plan: nodes::limit(plan, None, Some(lit(1_i64))), fields });
        }
        let groups = Groups::by(fields.iter().map(|field| field.typed()).collect());
        let (plan, values) = self.aggregate(plan, &groups, Vec::new())?;
        if values.iter().zip(&groups.keys).all(|(value, key)| *value == key.expr) {
            return Ok(Rows { plan: self.keep_only(plan, &fields)?, fields });
        }
        self.project(
            plan,
            fields
                .into_iter()
                .zip(values)
                .map(|(field, value)| (field.label, Typed::new(value, field.ty).with(field.facets)))
                .collect(),
        )
    }
}

impl Groups {
    pub fn uses(&self, column: &str) -> bool {
        self.keys.iter().any(|key| key.expr.column_refs().iter().any(|used| used.name == column))
    }

    pub fn by(keys: Vec<Typed>) -> Self {
        Self { sets: vec![(0..keys.len()).collect()], keys }
    }

    /// Grouping by a table's primary key lets a query use the table's other columns.
    fn add_dependent_columns(&mut self, level: &Level, above: &[&mut Expr]) {
        let [set] = &mut self.sets[..] else { return };
        let used: HashSet<&str> =
            above.iter().flat_map(|expr| expr.column_refs()).map(|column| column.name()).collect();
        for table in level.scope.tables.iter().filter(|table| !table.key.is_empty()) {
            let is_key = |keys: &[Typed], name: &str| keys.iter().any(|key| key.expr == nodes::column(name));
            if !table.key.iter().all(|name| is_key(&self.keys, name)) {
                continue;
            }
            for field in table.fields.iter().filter(|field| used.contains(field.column.as_str())) {
                if !is_key(&self.keys, &field.column) {
                    // JSON has no equality, but its text will do for a value that cannot differ.
                    let ty = if field.ty == SqlType::Json { SqlType::Text } else { field.ty.clone() };
                    set.push(self.keys.len());
                    self.keys.push(Typed::new(nodes::column(&field.column), ty));
                }
            }
        }
    }

    /// `GROUPING(args)`: a bit for each argument, set where the row's set leaves it out.
    fn grouping(&self, args: &[Expr]) -> Result<Expr> {
        // DataFusion's own mask has a bit for each key, the first that any set names being the highest.
        let mut seen = HashSet::new();
        let order: Vec<usize> = self.sets.iter().flatten().copied().filter(|key| seen.insert(*key)).collect();
        let mask = cast(nodes::column(Aggregate::INTERNAL_GROUPING_ID), DataType::Int64);
        args.iter().try_fold(lit(0), |bits, arg| {
            let Some(place) = order.iter().rev().position(|key| self.keys[*key].expr == *arg) else {
                bail!(
                    GROUPING_ERROR,
                    "arguments to GROUPING must be grouping expressions of the associated query level"
                );
            };
            if self.sets.len() == 1 {
                return Ok(bits);
            }
            let left_out = (mask.clone() & lit(1_i64.wrapping_shl(place as u32))).not_eq(lit(0_i64));
            Ok(bits * lit(2) + when(left_out, lit(1)).otherwise(lit(0))?)
        })
    }
}

fn check_count(sets: usize) -> Result<()> {
    if sets > MAX_SETS {
        bail!(STATEMENT_TOO_COMPLEX, "too many grouping sets present (maximum {MAX_SETS})");
    }
    Ok(())
}

/// Whether the items name two result columns of one value, which PostgreSQL takes for two keys.
fn names_a_value_twice(items: &[ast::Expr], slots: &Slots) -> bool {
    let parts = items.iter().flat_map(|item| match item {
        ast::Expr::Rollup(lists) | ast::Expr::Cube(lists) | ast::Expr::GroupingSets(lists) => {
            lists.iter().flatten().collect()
        }
        other => vec![other],
    });
    let named: HashSet<usize> = parts.filter_map(|part| slots.named(part, "GROUP BY").ok()?).collect();
    named.iter().any(|one| named.iter().any(|other| one < other && slots.values[*one].1 == slots.values[*other].1))
}

/// The cross product of two lists of grouping sets.
fn product(left: &[Set], right: &[Set]) -> Result<Vec<Set>> {
    check_count(left.len() * right.len())?;
    let joined = |a: &Set, b: &Set| {
        let mut seen = HashSet::new();
        a.iter().chain(b).copied().filter(|key| seen.insert(*key)).collect()
    };
    Ok(left.iter().flat_map(|a| right.iter().map(move |b| joined(a, b))).collect())
}

fn not_grouped(level: &Level, column: &str) -> Error {
    let qualified = level.scope.tables.iter().find_map(|table| {
        let field = table.fields.iter().find(|field| field.column == column)?;
        Some(format!("{}.{}", table.label.text, field.label.text))
    });
    let merged =
        || level.scope.columns.iter().find(|field| field.column == column).map(|field| field.label.text.clone());
    let name = qualified.or_else(merged).unwrap_or_default();
    error!(GROUPING_ERROR, "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function")
}
