//! Functions that return a set. Each gives an array of its rows, which the binder unnests. A [`Series`] gives those of
//! `generate_series` a page at a time.

use bigdecimal::{BigDecimal, Signed};
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::concat;

use super::Typed;
use super::builtin::{Arg, Builtin, Call, exactly};
use super::number::decimal::{self, Num};
use super::rows::{
    AnyArray, InZone, Int4, Int8, Interval, List, Many, Timestamp, TimestampTz, collect_elements, element_type, list_of,
};
use super::table::{Body, Param, Table};
use super::time::{arithmetic, calendar};
use crate::error::{Error, Result};
use crate::types::{Numeric, SqlType, Zone};
use crate::{bail, error};

pub fn define(table: &mut Table) {
    functions! { table;
        try "generate_series"(from: Int4, to: Int4) -> List<Int4> = collect_elements(integers(from, to, 1)?)?;
        try "generate_series"(from: Int4, to: Int4, step: Int4) -> List<Int4> = collect_elements(integers(from, to, step)?)?;
        try "generate_series"(from: Int8, to: Int8) -> List<Int8> = collect_elements(integers(from, to, 1)?)?;
        try "generate_series"(from: Int8, to: Int8, step: Int8) -> List<Int8> = collect_elements(integers(from, to, step)?)?;
        try "generate_series"(from: Num, to: Num) -> List<Num> where numerics_type = collect_elements(numerics(from, to, 1.into())?)?;
        try "generate_series"(from: Num, to: Num, step: Num) -> List<Num> where numerics_type
            = collect_elements(numerics(from, to, step)?)?;
        try "generate_series"(from: Timestamp, to: Timestamp, step: Interval) -> List<Timestamp>
            = collect_elements(times(from, to, step, None)?)?;
        try "generate_series"(from: TimestampTz, to: TimestampTz, step: Interval, zone: InZone) -> List<TimestampTz>
            = collect_elements(times(from, to, step, Some(zone))?)?;
        try "generate_subscripts"(array: AnyArray, dimension: Int4) -> List<Int4>
            = collect_elements(integers(1, if dimension == 1 { array.len() as i32 } else { 0 }, 1)?)?;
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

fn integers<T: Into<i128> + TryFrom<i128>>(from: T, to: T, step: T) -> Result<impl Iterator<Item = Result<T>>> {
    let (from, to, step): (i128, i128, i128) = (from.into(), to.into(), step.into());
    let count = (to - from + step).checked_div(step).ok_or_else(zero_step)?.max(0);
    Ok((0..count).map_while(move |index| T::try_from(from + index * step).ok()).map(Ok))
}

/// The type of a series of numerics. Its values have the digits of the bounds, and the places of the start and the
/// step.
fn numerics_type(args: &[Typed]) -> SqlType {
    let layouts = args.iter().filter_map(|arg| decimal::layout_of(&arg.ty)).enumerate();
    let layouts =
        layouts.map(|(position, layout)| if position == 1 { decimal::sized(layout.whole_digits(), 0) } else { layout });
    SqlType::Array(Box::new(SqlType::Numeric(layouts.reduce(decimal::holding_both).unwrap_or(Numeric::BARE))))
}

fn numerics(from: BigDecimal, to: BigDecimal, step: BigDecimal) -> Result<impl Iterator<Item = Result<BigDecimal>>> {
    let rises = step.is_positive();
    if !rises && !step.is_negative() {
        return Err(zero_step());
    }
    let values = std::iter::successors(Some(from), move |value| Some(value + &step));
    Ok(values.take_while(move |value| if rises { *value <= to } else { *value >= to }).map(Ok))
}

fn times(from: i64, to: i64, step: calendar::Span, zone: Option<Zone>) -> Result<impl Iterator<Item = Result<i64>>> {
    let length = calendar::span(step);
    let estimate = (i128::from(to) - i128::from(from)).checked_div(length).ok_or_else(zero_step)?;
    if estimate >= 0 && !(calendar::is_finite(from) && calendar::is_finite(to)) {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a series to or from infinity has no end");
    }
    let is_within = move |at: i64| if length > 0 { at <= to } else { at >= to };
    let next = move |at: &Result<i64>| {
        at.as_ref().ok().filter(|at| is_within(**at)).map(|at| arithmetic::add(*at, step, zone))
    };
    Ok(std::iter::successors(Some(Ok(from)), next).take_while(move |at| at.as_ref().map_or(true, |at| is_within(*at))))
}

const PAGE_ROWS: usize = 8_192;

/// A page of values, and if more follow, the first of those.
fn page<T>(values: impl Iterator<Item = Result<T>>) -> Result<Vec<Option<T>>> {
    values.take(PAGE_ROWS + 1).map(|value| value.map(Some)).collect()
}

/// As [`page`], for a series whose step may be left out or NULL.
fn page_by<T: From<i32>, I: Iterator<Item = Result<T>>>(
    mut step: Vec<Option<T>>,
    values: impl FnOnce(T) -> Result<I>,
) -> Result<Vec<Option<T>>> {
    step.pop().unwrap_or(Some(1.into())).map_or(Ok(Vec::new()), |step| page(values(step)?))
}

/// One call of `generate_series`, as far as it has been read.
pub struct Series {
    function: Builtin,
    /// Each has one value. The first is where the next page starts.
    args: Vec<ArrayRef>,
    /// Set once it has ended, to a page without values.
    empty: Option<ArrayRef>,
}

impl Series {
    pub fn new(function: &Builtin, args: Vec<ArrayRef>) -> Self {
        Self { function: function.clone(), args, empty: None }
    }

    pub fn has_ended(&self) -> bool {
        self.empty.is_some()
    }

    pub fn next_page(&mut self) -> Result<ArrayRef> {
        if let Some(empty) = &self.empty {
            return Ok(empty.clone());
        }
        let Builtin { args: types, returns, zone, date_order, .. } = &self.function;
        let args: Vec<_> = self.args.iter().zip(types).map(|(array, ty)| Arg { array, ty, repeated: true }).collect();
        let zone = zone.unwrap_or(Zone::UTC);
        let call = Call { args: &args, rows: 1, returns, zone, date_order: *date_order, folding: false };
        let element = element_type(returns).clone();
        let list = match element {
            SqlType::Int4 => each_row!(call, (from: Int4, to: Int4, step: Many<Int4>) -> List<Int4>
                = page_by(step, |step| integers(from, to, step))?),
            SqlType::Int8 => each_row!(call, (from: Int8, to: Int8, step: Many<Int8>) -> List<Int8>
                = page_by(step, |step| integers(from, to, step))?),
            SqlType::Timestamp => each_row!(call, (from: Timestamp, to: Timestamp, step: Interval) -> List<Timestamp>
                = page(times(from, to, step, None)?)?),
            SqlType::TimestampTz => each_row!(call,
                (from: TimestampTz, to: TimestampTz, step: Interval) -> List<TimestampTz>
                = page(times(from, to, step, Some(zone))?)?),
            _ => each_row!(call, (from: Num, to: Num, step: Many<Num>) -> List<Num>
                = page_by(step, |step| numerics(from, to, step))?),
        }?;
        let values = list.as_list::<i32>().value(0);
        if values.len() <= PAGE_ROWS {
            self.empty = Some(values.slice(0, 0));
            return Ok(values);
        }
        (self.args[0], self.function.args[0]) = (values.slice(PAGE_ROWS, 1), element);
        Ok(values.slice(0, PAGE_ROWS))
    }

    /// An array for each page, of which there is at least one.
    pub fn list_of(pages: &[ArrayRef]) -> Result<ArrayRef> {
        let lengths: Vec<_> = pages.iter().map(|page| Some(page.len())).collect();
        list_of(concat(&pages.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, &lengths)
    }
}
