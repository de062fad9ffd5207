//! Functions that return a set. Each gives an array of its rows, which the binder unnests.

use bigdecimal::{BigDecimal, Signed};

use super::Typed;
use super::builtin::exactly;
use super::number::decimal::{self, Num};
use super::rows::{AnyArray, InZone, Int4, Int8, Interval, List, Timestamp, TimestampTz, check_elements};
use super::table::{Body, Param, Table};
use super::time::{arithmetic, calendar};
use crate::error::{Error, Result};
use crate::types::{Numeric, SqlType, Zone};
use crate::{bail, error};

pub fn define(table: &mut Table) {
    functions! { table;
        try "generate_series"(from: Int4, to: Int4) -> List<Int4> = integers(from, to, 1)?;
        try "generate_series"(from: Int4, to: Int4, step: Int4) -> List<Int4> = integers(from, to, step)?;
        try "generate_series"(from: Int8, to: Int8) -> List<Int8> = integers(from, to, 1)?;
        try "generate_series"(from: Int8, to: Int8, step: Int8) -> List<Int8> = integers(from, to, step)?;
        try "generate_series"(from: Num, to: Num) -> List<Num> where numerics_type = numerics(from, &to, &1.into())?;
        try "generate_series"(from: Num, to: Num, step: Num) -> List<Num> where numerics_type
            = numerics(from, &to, &step)?;
        try "generate_series"(from: Timestamp, to: Timestamp, step: Interval) -> List<Timestamp>
            = times(from, to, step, None)?;
        try "generate_series"(from: TimestampTz, to: TimestampTz, step: Interval, zone: InZone) -> List<TimestampTz>
            = times(from, to, step, Some(zone))?;
        try "generate_subscripts"(array: AnyArray, dimension: Int4) -> List<Int4>
            = integers(1, if dimension == 1 { array.len() as i32 } else { 0 }, 1)?;
    }
    table.add("unnest", vec![Param::Array], false, Body::Rewrite(|_, args| exactly(args).map(|[array]| array)));
    for count in 2..=3 {
        table.rewrite("string_to_table", &vec![SqlType::Text; count], |cx, args| cx.call("string_to_array", args));
    }
    table.rewrite("string_split", &[SqlType::Text, SqlType::Text], |cx, args| cx.call("string_to_array", args));
}

fn zero_step() -> Error {
    error!(INVALID_PARAMETER_VALUE, "step size cannot equal zero")
}

fn integers<T: Into<i128> + TryFrom<i128>>(from: T, to: T, step: T) -> Result<Vec<Option<T>>> {
    let (from, to, step): (i128, i128, i128) = (from.into(), to.into(), step.into());
    let count = (to - from + step).checked_div(step).ok_or_else(zero_step)?.max(0);
    check_elements(count.try_into().unwrap_or(usize::MAX))?;
    Ok((0..count).map(|index| T::try_from(from + index * step).ok()).collect())
}

/// The type of a series of numerics. Its values have the digits of the bounds, and the places of the start and the
/// step.
fn numerics_type(args: &[Typed]) -> SqlType {
    let layouts = args.iter().filter_map(|arg| decimal::layout_of(&arg.ty)).enumerate();
    let layouts =
        layouts.map(|(position, layout)| if position == 1 { decimal::sized(layout.whole_digits(), 0) } else { layout });
    SqlType::Array(Box::new(SqlType::Numeric(layouts.reduce(decimal::holding_both).unwrap_or(Numeric::BARE))))
}

fn numerics(from: BigDecimal, to: &BigDecimal, step: &BigDecimal) -> Result<Vec<Option<BigDecimal>>> {
    if !step.is_positive() && !step.is_negative() {
        return Err(zero_step());
    }
    check_elements(super::number::convert::double(&((to - &from) / step)) as usize)?;
    let values = std::iter::successors(Some(from), |value| Some(value + step));
    Ok(values.take_while(|value| if step.is_positive() { value <= to } else { value >= to }).map(Some).collect())
}

fn times(from: i64, to: i64, step: calendar::Span, zone: Option<Zone>) -> Result<Vec<Option<i64>>> {
    let length = calendar::span(step);
    let estimate = (i128::from(to) - i128::from(from)).checked_div(length).ok_or_else(zero_step)?;
    if estimate >= 0 && !(calendar::is_finite(from) && calendar::is_finite(to)) {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a series to or from infinity has no end");
    }
    check_elements(estimate.max(0).try_into().unwrap_or(usize::MAX))?;
    let (mut values, mut at) = (Vec::new(), from);
    while if length > 0 { at <= to } else { at >= to } {
        values.push(Some(at));
        check_elements(values.len())?;
        at = arithmetic::add(at, step, zone)?;
    }
    Ok(values)
}
