//! What finishes the aggregates that see all their values at once, as an array.
//!
//! A name with a space cannot be called from SQL by accident. Percentiles and the mode take their
//! values already sorted.

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use datafusion::arrow::compute::{filter, is_not_null, take};

use super::conditional::order;
use super::rows::{AnyArray, Bytea, Element, Float8, Interval, List, Maybe, Text};
use super::table::Table;
use super::text::join;
use super::time::arithmetic::{negate, scale, sum};
use super::time::calendar::Span;
use crate::bail;
use crate::error::Result;

pub fn define(table: &mut Table) {
    functions! { table;
        try "joined by"(values: List<Text>, separator: Maybe<Text>) -> Maybe<Text>
            = values.iter().any(Option::is_some).then(|| join(values, separator.unwrap_or_default())).transpose()?;
        fn "joined by"(pairs: List<List<Text>>) -> Maybe<Text> = separated(pairs).map(|pieces| pieces.concat());
        fn "joined by"(pairs: List<List<Bytea>>) -> Maybe<Bytea> = separated(pairs).map(|pieces| pieces.concat());
        try "mode of"(values: AnyArray) -> Maybe<Element> = mode(&without_nulls(&values)?)?;
        try "discrete percentile"(values: AnyArray, fraction: Float8) -> Maybe<Element>
            = discrete(&values, &[Some(fraction)])?;
        try "discrete percentile"(values: AnyArray, fractions: List<Float8>) -> Maybe<AnyArray>
            = discrete(&values, &fractions)?;
        try "continuous percentile"(values: List<Float8>, fraction: Float8) -> Maybe<Float8>
            = continuous(values, &[Some(fraction)], between_floats)?.and_then(|found| found[0]);
        try "continuous percentile"(values: List<Interval>, fraction: Float8) -> Maybe<Interval>
            = continuous(values, &[Some(fraction)], between_intervals)?.and_then(|found| found[0]);
        try "continuous percentile"(values: List<Float8>, fractions: List<Float8>) -> Maybe<List<Float8>>
            = continuous(values, &fractions, between_floats)?;
        try "continuous percentile"(values: List<Interval>, fractions: List<Float8>) -> Maybe<List<Interval>>
            = continuous(values, &fractions, between_intervals)?;
    }
}

/// The values that are not NULL, if there are any.
fn present<T>(values: Vec<Option<T>>) -> Option<Vec<T>> {
    Some(Vec::from_iter(values.into_iter().flatten())).filter(|values| !values.is_empty())
}

/// Flattens pairs of a separator and a value into the pieces to concatenate, without the first separator.
fn separated<T: Copy + Default>(pairs: Vec<Option<Vec<Option<T>>>>) -> Option<Vec<T>> {
    let pieces =
        pairs.into_iter().flatten().filter_map(|pair| Some([pair.first()?.unwrap_or_default(), (*pair.last()?)?]));
    present(pieces.flatten().skip(1).map(Some).collect())
}

fn without_nulls(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(filter(values, &is_not_null(values)?)?)
}

fn mode(values: &ArrayRef) -> Result<Option<ArrayRef>> {
    let (order, indexes) = (order(values, values)?, Vec::from_iter(0..values.len()));
    let longest = indexes.chunk_by(|a, b| order(*a, *b).is_eq()).rev().max_by_key(|run| run.len());
    Ok(longest.map(|run| values.slice(run[0], 1)))
}

fn check(fractions: &[Option<f64>]) -> Result<()> {
    match fractions.iter().flatten().find(|fraction| !(0.0..=1.0).contains(*fraction)) {
        Some(fraction) => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1"),
        None => Ok(()),
    }
}

fn discrete(values: &ArrayRef, fractions: &[Option<f64>]) -> Result<Option<ArrayRef>> {
    check(fractions)?;
    let values = without_nulls(values)?;
    let index = |fraction: f64| ((fraction * values.len() as f64).ceil() as u64).saturating_sub(1);
    let indexes: UInt64Array = fractions.iter().map(|fraction| fraction.map(index)).collect();
    Ok((!values.is_empty()).then(|| take(&values, &indexes, None)).transpose()?)
}

fn continuous<T: Copy>(
    values: Vec<Option<T>>,
    fractions: &[Option<f64>],
    between: fn(T, T, f64) -> Result<T>,
) -> Result<Option<Vec<Option<T>>>> {
    check(fractions)?;
    let Some(values) = present(values) else { return Ok(None) };
    let at = |fraction: f64| {
        let position = fraction * (values.len() - 1) as f64;
        let (below, above) = (values[position as usize], values[position.ceil() as usize]);
        if position.fract() == 0.0 { Ok(below) } else { between(below, above, position.fract()) }
    };
    fractions.iter().map(|fraction| fraction.map(at).transpose()).collect::<Result<_>>().map(Some)
}

fn between_floats(a: f64, b: f64, share: f64) -> Result<f64> {
    Ok(a + share * (b - a))
}

fn between_intervals(a: Span, b: Span, share: f64) -> Result<Span> {
    sum(a, scale(sum(b, negate(a)?)?, |part| part * share)?)
}
