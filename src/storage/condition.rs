//! The conditions that an index, a partition's bounds or a zone map can answer.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::{cast, filter, is_not_null};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;

use super::order::compare;
use super::physical_layout::{Partitions, is_plainly_ordered};
use super::segment::Layout;
use super::zone_map::Extents;

/// A column compared with operands that depend on no row: one, or any number for `=`.
pub struct Comparison<'a> {
    pub column: &'a Column,
    pub operator: Operator,
    pub operands: Vec<&'a Expr>,
}

impl<'a> Comparison<'a> {
    /// Recognises `=`, `<`, `<=`, `>`, `>=`, `IN`, and several `=` on one column joined by `OR`.
    pub fn of(filter: &'a Expr) -> Option<Self> {
        let is_operand = |expr: &Expr| matches!(unwidened(expr), Expr::Literal(..));
        let found = Self::among(filter, |expr| unwidened(expr).try_as_col(), is_operand)?;
        Some(Self { operands: found.operands.into_iter().map(unwidened).collect(), ..found })
    }

    /// As [`Self::of`], where the caller says what counts as the column, and what as an operand.
    pub fn among(
        filter: &'a Expr,
        column_in: fn(&Expr) -> Option<&Column>,
        is_operand: fn(&Expr) -> bool,
    ) -> Option<Self> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, Or};
        let pair = |column, operator, other| {
            Some(Self { column: column_in(column).filter(|_| is_operand(other))?, operator, operands: vec![other] })
        };
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Lt | LtEq | Gt | GtEq), right }) => {
                pair(left, *op, right).or_else(|| pair(right, op.swap()?, left))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Or, right }) => {
                let (mut left, right) =
                    (Self::among(left, column_in, is_operand)?, Self::among(right, column_in, is_operand)?);
                left.operands.extend(right.operands);
                (left.column == right.column && [left.operator, right.operator] == [Eq; 2]).then_some(left)
            }
            Expr::InList(list) if !list.negated && list.list.iter().all(is_operand) => {
                Some(Self { column: column_in(&list.expr)?, operator: Eq, operands: list.list.iter().collect() })
            }
            _ => None,
        }
    }
}

/// Strips casts to exact numeric types. The binder leaves only widening casts to DataFusion, so these change no value.
pub fn unwidened(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast(cast) if is_exact(cast.field.data_type()) => unwidened(&cast.expr),
        _ => expr,
    }
}

pub fn is_exact(layout: &DataType) -> bool {
    layout.is_integer() || matches!(layout, DataType::Decimal128(..) | DataType::Decimal256(..))
}

/// A [`Comparison`] with its values in the column's layout.
#[derive(Clone, Debug)]
pub struct Test {
    pub column: usize,
    pub operator: Operator,
    /// The values to compare with. Only a join's keys may be NULL.
    pub values: ArrayRef,
    /// Whether it is one of a join's keys, whose values belong together row by row.
    pub is_zipped: bool,
}

impl Test {
    /// The test that a filter on a table's own columns amounts to.
    pub fn of(filter: &Expr, layout: &Layout) -> Option<Self> {
        let Comparison { column, operator, operands } = Comparison::of(filter)?;
        let values = operands.into_iter().map(Expr::as_literal).collect::<Option<Vec<_>>>()?;
        Self::new(layout, layout.schema.index_of(&column.name).ok()?, operator, &values)
    }

    /// Returns `None` if a value is NULL, or is one that the column could not hold.
    fn new(layout: &Layout, column: usize, operator: Operator, values: &[&ScalarValue]) -> Option<Self> {
        let wanted = layout.schema.field(column).data_type();
        let convert = |value: &&ScalarValue| match value.data_type() {
            _ if value.is_null() || !is_plainly_ordered(&layout.columns[column].ty) => None,
            own if own == *wanted => Some(ScalarValue::clone(value)),
            DataType::Int32 if let (ScalarValue::Int32(value), DataType::Int64) = (value, wanted) => {
                Some(ScalarValue::Int64(value.map(i64::from)))
            }
            own if is_exact(&own) && is_exact(wanted) => {
                value.cast_to(wanted).ok().filter(|converted| converted.cast_to(&own).is_ok_and(|back| back == **value))
            }
            _ => None,
        };
        let values = match values {
            [only] => convert(only)?.to_array().ok()?,
            _ => ScalarValue::iter_to_array(values.iter().map(convert).collect::<Option<Vec<_>>>()?).ok()?,
        };
        Some(Self { column, operator, values, is_zipped: false })
    }

    /// As [`Self::new`], for values in an array. An equality leaves out those that are NULL.
    pub fn of_values(layout: &Layout, column: usize, operator: Operator, values: ArrayRef) -> Option<Self> {
        let values = if values.null_count() > 0 { filter(&values, &is_not_null(&values).ok()?).ok()? } else { values };
        let test = Self::of_keys(layout, column, &values).filter(|test| test.values.null_count() == 0)?;
        let is_decimal = |values: &ArrayRef| !values.data_type().is_integer();
        let may_be_rounded = values.data_type() != test.values.data_type() && is_decimal(&values);
        let is_same = !may_be_rounded || cast(&test.values, values.data_type()).is_ok_and(|back| *back == *values);
        is_same.then_some(Self { operator, is_zipped: false, ..test })
    }

    /// A test that at least the rows with one of a join's keys pass.
    pub fn of_keys(layout: &Layout, column: usize, values: &ArrayRef) -> Option<Self> {
        let values = match (values.data_type(), layout.schema.field(column).data_type()) {
            _ if !is_plainly_ordered(&layout.columns[column].ty) => return None,
            (own, wanted) if own == wanted => values.clone(),
            (own, wanted) if is_exact(own) && is_exact(wanted) => cast(values, wanted).ok()?,
            _ => return None,
        };
        Some(Self { column, operator: Operator::Eq, values, is_zipped: true })
    }

    pub fn is_equality(&self) -> bool {
        self.operator == Operator::Eq
    }

    /// Whether the test is `>` or `>=`.
    pub(super) fn is_lower_bound(&self) -> bool {
        matches!(self.operator, Operator::Gt | Operator::GtEq)
    }

    pub(super) fn is_inclusive(&self) -> bool {
        !matches!(self.operator, Operator::Gt | Operator::Lt)
    }

    /// Whether some row of a chunk may pass the test, going by the chunk's zone map.
    pub(super) fn admits(&self, extents: &Extents, chunk: usize) -> bool {
        let reaches = |at: usize| {
            let (least, greatest) = (&extents.least, &extents.greatest);
            let (low, high) = (compare(least, chunk, &self.values, at), compare(greatest, chunk, &self.values, at));
            match self.operator {
                Operator::Lt => low.is_lt(),
                Operator::LtEq => low.is_le(),
                Operator::Gt => high.is_gt(),
                Operator::GtEq => high.is_ge(),
                _ => low.is_le() && high.is_ge(),
            }
        };
        extents.least.is_valid(chunk) && (0..self.values.len()).any(reaches)
    }

    /// Partition pruning: clears `wanted` for the partitions in which no row can pass the test.
    pub(super) fn prune(&self, partitions: &Partitions, wanted: &mut [bool]) {
        if self.column != partitions.column {
            return;
        }
        let holding: Vec<usize> = (0..self.values.len()).map(|at| partitions.of(&self.values, at)).collect();
        let is_boundary = |number: usize| {
            number < partitions.boundaries.len() && compare(&partitions.boundaries, number, &self.values, 0).is_eq()
        };
        for (number, wanted) in wanted.iter_mut().enumerate() {
            *wanted &= match (self.operator, holding.as_slice()) {
                (Operator::Lt, [own]) if number == *own => !number.checked_sub(1).is_some_and(is_boundary),
                (Operator::Gt, [own]) if number == *own => !is_boundary(number),
                (Operator::Lt | Operator::LtEq, [own]) => number <= *own,
                (Operator::Gt | Operator::GtEq, [own]) => number >= *own,
                _ => holding.contains(&number),
            };
        }
    }
}
