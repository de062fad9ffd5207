//! Comparisons: two operands are brought to one layout that DataFusion orders as PostgreSQL does.
//!
//! Where a column meets a literal, the literal moves to the column's type if that loses nothing. The
//! column then stays bare, so that an index, here or at a source, can serve the comparison.

use datafusion::arrow::array::Array;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use datafusion::scalar::ScalarValue;

use super::builtin::exactly;
use super::coerce::{Category, category, common_type, same_family};
use super::resolve::{Miss, plain};
use super::rows::element_type;
use super::{Coercion, Context, Typed};
use crate::error::Result;
use crate::types::{CatalogType, Foreign, SqlType, Subtype, Zone};
use crate::{bail, error, work};

const NAME_BYTES: usize = 63;

/// The longest constant arrays that `= ANY` and other comparisons are spelt out for. Longer ones are searched for each row.
const MAX_LISTED: usize = 199_000;
const MAX_COMPARED: usize = 1_000;

#[derive(Clone, Copy)]
pub struct Comparison {
    pub symbol: &'static str,
    pub operator: Operator,
}

impl Comparison {
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        let (symbol, operator) = match symbol {
            "=" => ("=", Operator::Eq),
            "<>" | "!=" => ("<>", Operator::NotEq),
            "<" => ("<", Operator::Lt),
            "<=" => ("<=", Operator::LtEq),
            ">" => (">", Operator::Gt),
            ">=" => (">=", Operator::GtEq),
            _ => return None,
        };
        Some(Self { symbol, operator })
    }
}

/// The type in which PostgreSQL compares two others, without its modifiers.
pub fn compared_as(a: &SqlType, b: &SqlType) -> Option<SqlType> {
    use SqlType::{Array, Char, Float4, Float8, Interval, Json, Text, Time, Unknown, Varchar};
    Some(match (a, b) {
        _ if [a, b].iter().any(|ty| *element_type(ty) == Json) => return None,
        (Char(_), Char(_) | Varchar(_) | Unknown) | (Varchar(_) | Unknown, Char(_)) => Char(None),
        (Text | Varchar(_) | Char(_) | Unknown, Text | Varchar(_) | Char(_) | Unknown) => Text,
        (Float4, Float4 | Unknown) | (Unknown, Float4) => Float4,
        _ if (a.is_float() && b.is_number()) || (a.is_number() && b.is_float()) => Float8,
        (Time, Interval) | (Interval, Time) => Interval,
        (SqlType::Foreign(foreign), Unknown) | (Unknown, SqlType::Foreign(foreign)) if **foreign == Foreign::Cidr => {
            Foreign::Inet.into()
        }
        (Array(a), Array(b)) if !same_family(a, b) && **a != Unknown && **b != Unknown => return None,
        _ => plain(&common_type([a, b]).ok()?),
    })
}

/// An untyped constant beside a `name` is one too, and so is cut as that was.
fn cut_beside(value: &Typed, other: Typed) -> Typed {
    let is_name = value.facets.is(Subtype::Name) && other.ty == SqlType::Unknown;
    let text = is_name.then(|| other.literal_text()).flatten();
    text.map(|text| Typed::text(&text[..text.floor_char_boundary(NAME_BYTES)])).unwrap_or(other)
}

impl Context {
    pub(super) fn compare(&self, comparison: Comparison, left: Typed, right: Typed) -> Result<Typed> {
        let Comparison { symbol, operator } = comparison;
        let (left, right) = self.aligned_pair(symbol, left, right)?;
        if left.ty.foreign().is_some() && left.ty.fields().is_none() && is_order(symbol) {
            return self.foreign_order(symbol, vec![left, right]);
        }
        let test = binary_expr(self.key_for(symbol, &left)?, operator, self.key_for(symbol, &right)?);
        Ok(Typed::new(test, SqlType::Bool))
    }

    /// Two operands as expressions of one layout that DataFusion compares as PostgreSQL would.
    pub fn comparable(&self, operator: &str, left: Typed, right: Typed) -> Result<(Expr, Expr)> {
        if let Some(tsql) = self.tsql() {
            return tsql.comparable(operator, left, right);
        }
        let (left, right) = self.aligned_pair(operator, left, right)?;
        Ok((self.key_for(operator, &left)?, self.key_for(operator, &right)?))
    }

    fn aligned_pair(&self, operator: &str, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
        let [left, right] = exactly(self.alike_records(operator, vec![left, right])?)?;
        let (left, right) = match (&left.ty, &right.ty) {
            (SqlType::Catalog(CatalogType::Oid), SqlType::Int4) => (left, self.call("as oid", vec![right])?),
            (SqlType::Int4, SqlType::Catalog(CatalogType::Oid)) => (self.call("as oid", vec![left])?, right),
            _ => (left, right),
        };
        let left = self.adopted(left.into_base(), &right.ty)?;
        let right = self.adopted(right.into_base(), &left.ty)?;
        let family = comparing(operator, &left.ty, &right.ty)?;
        let turned = left.is_literal() && !right.is_literal();
        let (value, other) = if turned { (right, left) } else { (left, right) };
        let (value, others) = self.align(value, vec![other], &family)?;
        let [other] = exactly(others)?;
        Ok(if turned { (other, value) } else { (value, other) })
    }

    fn key_for(&self, operator: &str, value: &Typed) -> Result<Expr> {
        if is_order(operator) { self.sort_key(value) } else { self.equality_key(value) }
    }

    /// The expression to sort by in place of `value`: itself, unless its layout has another order.
    pub fn sort_key(&self, value: &Typed) -> Result<Expr> {
        if let Some(tsql) = self.tsql() {
            return tsql.sort_key(value);
        }
        match element_type(&value.ty) {
            SqlType::Json => {
                let error = error!(UNDEFINED_FUNCTION, "could not identify an equality operator for type {}", value.ty);
                Err(error.hint("Cast the value to jsonb or text."))
            }
            _ if value.ty.fields().is_some() => self.record_key(value, Self::sort_key),
            SqlType::Foreign(_) => self.sort_key(&self.foreign_sort_keys(value)),
            SqlType::Interval | SqlType::Jsonb if matches!(value.ty, SqlType::Array(_)) => {
                self.sort_key(&self.foreign_sort_keys(value))
            }
            _ if matches!(value.ty, SqlType::Interval | SqlType::Jsonb | SqlType::Array(_)) => {
                Ok(self.call("sort_key", vec![value.clone()])?.expr)
            }
            _ => Ok(value.expr.clone()),
        }
    }

    /// The expression to group or match by in place of `value`: itself, unless DataFusion would
    /// tell apart values that PostgreSQL holds equal (`1 day` and `24:00`).
    pub fn equality_key(&self, value: &Typed) -> Result<Expr> {
        if let Some(tsql) = self.tsql() {
            return tsql.equality_key(value);
        }
        match value.ty.foreign() {
            Some(Foreign::Record(_)) => self.record_key(value, Self::equality_key),
            Some(foreign) if foreign.has_unique_text() => Ok(value.expr.clone()),
            Some(_) => Ok(self.foreign_equality_key(value).expr),
            None => self.sort_key(value),
        }
    }

    /// `value IN (list)`.
    pub fn in_list(&self, value: Typed, list: Vec<Typed>) -> Result<Typed> {
        if let Some(tsql) = self.tsql() {
            return tsql.in_list(value, list);
        }
        let list = list.into_iter().map(|item| self.adopted(cut_beside(&value, item).into_base(), &value.ty));
        let (list, value) = (list.collect::<Result<Vec<_>>>()?, value.into_base());
        let common = common_type([&value].into_iter().chain(&list).map(|item| &item.ty));
        // As in PostgreSQL, only several constants of one type make a list. The rest is `=` and `OR`.
        let constants = list.iter().all(|item| item.is_literal() || matches!(item.expr, Expr::Placeholder(_)));
        match common {
            Ok(common) if constants && list.len() > 1 => {
                let family = comparing("=", &value.ty, &common)?;
                let list = list.into_iter().map(|item| self.cast(item, &plain(&common), Coercion::Implicit));
                self.among(value, list.collect::<Result<_>>()?, &family)
            }
            _ => {
                let tests = list.into_iter().map(|item| Ok(self.operator("=", value.clone(), item)?.expr));
                Ok(Typed::new(any_of(tests.collect::<Result<_>>()?), SqlType::Bool))
            }
        }
    }

    /// `value <symbol> ANY (array)`, or `ALL`. A constant array with `= ANY` becomes an `IN` list.
    pub fn quantified(&self, symbol: &str, value: Typed, array: Typed, all: bool) -> Result<Typed> {
        if let Some(tsql) = self.tsql() {
            return tsql.quantified(symbol, value, array, all);
        }
        let array = self.adopted(array.into_base(), &value.ty)?;
        let value = self.adopted(value.into_base(), &array.ty)?;
        let array = match &array.ty {
            SqlType::Array(_) => array,
            SqlType::Unknown => {
                let element = compared_as(&value.ty, &SqlType::Unknown).unwrap_or(SqlType::Text);
                self.cast(array, &SqlType::Array(Box::new(element)), Coercion::Implicit)?
            }
            _ => bail!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side"),
        };
        let comparison = Comparison::from_symbol(symbol);
        let is_list =
            matches!(comparison.map(|it| (it.operator, all)), Some((Operator::Eq, false) | (Operator::NotEq, true)));
        let most = comparison.map_or(usize::MAX, |_| if is_list { MAX_LISTED } else { MAX_COMPARED });
        let Some(items) = literal_elements(&array, most)? else {
            return self.quantified_by_row(symbol, value, array, all);
        };
        let found = if is_list && !items.is_empty() {
            let family = comparing(symbol, &value.ty, element_type(&array.ty))?;
            self.among(value, items, &family)?.expr
        } else {
            // ALL is true where no test is false.
            let tests = items.into_iter().map(|item| match self.operator(symbol, value.clone(), item)? {
                Typed { expr, ty: SqlType::Bool, .. } => Ok(if all { !expr } else { expr }),
                _ => bail!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires operator to yield boolean"),
            });
            any_of(tests.collect::<Result<_>>()?)
        };
        Ok(Typed::new(if all { !found } else { found }, SqlType::Bool))
    }

    fn quantified_by_row(&self, symbol: &str, value: Typed, array: Typed, all: bool) -> Result<Typed> {
        let family = comparing(symbol, &value.ty, element_type(&array.ty))?;
        let value = self.cast(value, &family, Coercion::Implicit)?;
        let array = self.cast(array, &SqlType::Array(Box::new(family)), Coercion::Implicit)?;
        self.call(if all { "op all" } else { "op any" }, vec![Typed::text(symbol), value, array])
    }

    fn among(&self, value: Typed, list: Vec<Typed>, family: &SqlType) -> Result<Typed> {
        let (value, mut list) = self.align(value, list, family)?;
        // DataFusion looks floats up by their bits, and zero has two.
        let is_zero = |item: &&Typed| match item.ty.is_float().then(|| item.needed_literal()).flatten() {
            Some(ScalarValue::Float32(Some(float))) => *float == 0.0,
            Some(ScalarValue::Float64(Some(float))) => *float == 0.0,
            _ => false,
        };
        if let Some(zero) = list.iter().find(is_zero) {
            list.push(self.prefix("-", zero.clone())?);
        }
        let keys = list.iter().map(|item| self.equality_key(item)).collect::<Result<_>>()?;
        Ok(Typed::new(self.equality_key(&value)?.in_list(keys, false), SqlType::Bool))
    }

    /// Brings `value` and `others` to one layout: that of `value` if no information is lost, and otherwise one in
    /// `family`.
    fn align(&self, value: Typed, others: Vec<Typed>, family: &SqlType) -> Result<(Typed, Vec<Typed>)> {
        let others = others.into_iter().map(|other| self.cast(cut_beside(&value, other), family, Coercion::Implicit));
        let others = others.collect::<Result<Vec<_>>>()?;
        if self.keeps_order(&value.ty, family)
            && let Some(narrowed) = others.iter().map(|other| self.narrowed(other, &value.ty)).collect()
        {
            return Ok((value, narrowed));
        }
        let value = self.cast(value, family, Coercion::Implicit)?;
        let common =
            common_type([&value].into_iter().chain(&others).map(|item| &item.ty)).unwrap_or_else(|_| family.clone());
        let others = others.into_iter().map(|other| self.convert(other, &common)).collect::<Result<_>>()?;
        Ok((self.convert(value, &common)?, others))
    }

    /// Whether converting keeps distinct values distinct and in their order.
    fn keeps_order(&self, from: &SqlType, to: &SqlType) -> bool {
        match (from, to) {
            (SqlType::Int8 | SqlType::Numeric(_), SqlType::Float4 | SqlType::Float8) => false,
            (SqlType::Timestamp, SqlType::TimestampTz) => self.zone == Zone::UTC || matches!(self.zone, Zone::Fixed(_)),
            _ => category(from) == category(to) && matches!(category(from), Category::Number | Category::DateTime),
        }
    }

    /// The literal as a value of type `to`, if converting it back gives the same.
    fn narrowed(&self, literal: &Typed, to: &SqlType) -> Option<Typed> {
        literal.expr.as_literal()?;
        let narrow = self.convert(literal.clone(), to).ok()?;
        (self.convert(narrow.clone(), &literal.ty).ok()? == *literal).then_some(narrow)
    }
}

fn comparing(symbol: &str, a: &SqlType, b: &SqlType) -> Result<SqlType> {
    // Labels are equal as their texts are, which lets an enum be joined to a column of another source.
    let is_label = |ty: &SqlType| ty.is_text() || matches!(ty.foreign(), Some(Foreign::Enum { .. }));
    let labels = (is_label(a) && is_label(b) && !is_order(symbol)).then_some(SqlType::Text);
    compared_as(a, b).or(labels).ok_or_else(|| Miss::None.operator(Some(a), symbol, b))
}

pub fn is_order(symbol: &str) -> bool {
    matches!(symbol, "<" | "<=" | ">" | ">=")
}

/// The elements of an array literal that is not NULL.
fn literal_elements(array: &Typed, most: usize) -> Result<Option<Vec<Typed>>> {
    let Some(ScalarValue::List(list)) = array.expr.as_literal() else { return Ok(None) };
    let Some(Some(values)) = list.iter().next() else { return Ok(None) };
    if values.len() > most {
        return Ok(None);
    }
    let item = |index| {
        work::check()?;
        Ok(Typed::literal(ScalarValue::try_from_array(&values, index)?, element_type(&array.ty).clone()))
    };
    (0..values.len()).map(item).collect::<Result<_>>().map(Some)
}

/// `OR` of the tests as a balanced tree, so that a long list does not nest deeply.
pub fn any_of(mut tests: Vec<Expr>) -> Expr {
    if tests.len() <= 1 {
        return tests.pop().unwrap_or(lit(false));
    }
    let second_half = tests.split_off(tests.len() / 2);
    any_of(tests).or(any_of(second_half))
}

impl Typed {
    /// The elements of an array that is a literal or `ARRAY[...]`.
    pub fn elements(&self) -> Result<Option<Vec<Self>>> {
        match super::Builtin::of(&self.expr) {
            Some((super::Builtin { name: "array", .. }, items)) => {
                Ok(Some(items.iter().map(|item| Self::new(item.clone(), element_type(&self.ty).clone())).collect()))
            }
            _ => literal_elements(self, MAX_COMPARED),
        }
    }
}
