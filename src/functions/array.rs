//! Arrays, which have one dimension and count from 1.

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, new_empty_array};
use datafusion::arrow::compute::{SortOptions, concat, filter, interleave, take};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::Operator;
use datafusion::scalar::ScalarValue;

use super::builtin::{Arg, Builtin, Call, Implementation, Kernel};
use super::compare::Comparison;
use super::conditional::order;
use super::rows::{
    AnyArray, Bool, Bytea, Element, Int4, List, Maybe, Parse, Parsed, Text, check_batch, element_type, list_of,
};
use super::table::{Body, Param, Table, like_first};
use super::text::join;
use super::{Coercion, Context, Typed};
use crate::error::Result;
use crate::types::{SqlType, array_bytes};
use crate::{bail, error, work};

pub(super) static GATHER: Kernel = gather;

pub fn define(table: &mut Table) {
    functions! { table;
        fn "subscript"(array: AnyArray, at: Int4) -> Maybe<Element>
            = (1..=size(&array)).contains(&at).then(|| array.slice(at as usize - 1, 1));
        fn "slice"(array: AnyArray, from: Int4, to: Int4) -> AnyArray = slice(&array, from, to);
        fn "cardinality"(array: AnyArray) -> Int4 = size(&array);
        fn "array_ndims"(array: AnyArray) -> Maybe<Int4> = has(&array, 1).then_some(1);
        fn "array_dims"(array: AnyArray) -> Maybe<Text> = has(&array, 1).then(|| format!("[1:{}]", array.len()));
        fn "array_length"(array: AnyArray, dimension: Int4) -> Maybe<Int4>
            = has(&array, dimension).then(|| size(&array));
        fn "array_lower"(array: AnyArray, dimension: Int4) -> Maybe<Int4> = has(&array, dimension).then_some(1);
        try "array_fill"(value: Element, lengths: List<Int4>) -> AnyArray = fill(&value, &lengths)?;
        try "trim_array"(array: AnyArray, count: Int4) -> AnyArray = {
            if !(0..=size(&array)).contains(&count) {
                bail!(ARRAY_ELEMENT_ERROR, "number of elements to trim must be between 0 and {}", array.len());
            }
            slice(&array, 1, size(&array) - count)
        };
        try "array_cat"(a: Maybe<AnyArray>, b: Maybe<AnyArray>) -> Maybe<AnyArray> = chain(a, b)?;
        try "array_append"(array: Maybe<AnyArray>, last: Element) -> Maybe<AnyArray> = chain(array, Some(last))?;
        try "array_prepend"(first: Element, array: Maybe<AnyArray>) -> Maybe<AnyArray> = chain(Some(first), array)?;
        try "||"(a: Maybe<AnyArray>, b: Maybe<AnyArray>) -> Maybe<AnyArray> = chain(a, b)?;
        try "||"(array: Maybe<AnyArray>, last: Element) -> Maybe<AnyArray> = chain(array, Some(last))?;
        try "||"(first: Element, array: Maybe<AnyArray>) -> Maybe<AnyArray> = chain(Some(first), array)?;
        try "array_position"(array: AnyArray, sought: Element) -> Maybe<Int4>
            = positions(&array, &sought)?.first().copied().flatten();
        try "array_positions"(array: AnyArray, sought: Element) -> List<Int4> = positions(&array, &sought)?;
        try "array_remove"(array: AnyArray, gone: Element) -> AnyArray = remove(&array, same(&array, &gone)?)?;
        try "array_replace"(array: AnyArray, old: Element, new: Element) -> AnyArray
            = replace(&array, same(&array, &old)?, &new)?;
        try "array_remove at"(array: AnyArray, places: List<Int4>) -> AnyArray = remove(&array, marked(&array, places))?;
        try "array_replace at"(array: AnyArray, places: List<Int4>, new: Element) -> AnyArray
            = replace(&array, marked(&array, places), &new)?;
        try "@>"(a: AnyArray, b: AnyArray) -> Bool = shared(&b, &a)? == b.len();
        try "<@"(a: AnyArray, b: AnyArray) -> Bool = shared(&a, &b)? == a.len();
        try "&&"(a: AnyArray, b: AnyArray) -> Bool = shared(&a, &b)? > 0;
        try "width_bucket"(value: Element, bounds: AnyArray) -> Maybe<Int4> = {
            if bounds.null_count() > 0 {
                bail!(NULL_VALUE_NOT_ALLOWED, "thresholds array must not contain NULLs");
            }
            let order = order(&value, &bounds)?;
            value.is_valid(0).then(|| (0..bounds.len()).take_while(|at| order(0, *at).is_ge()).count() as i32)
        };
        try "sort_key"(array: AnyArray) -> Bytea = sort_key(&array)?;
        try "op any"(test: Parsed<Comparison>, value: Element, array: AnyArray) -> Maybe<Bool>
            = any(test, &value, &array, true)?;
        try "op all"(test: Parsed<Comparison>, value: Element, array: AnyArray) -> Maybe<Bool>
            = any(test, &value, &array, false)?.map(|found| !found);
        try "array_to_string"(texts: List<Text>, separator: Text) -> Text = join(texts, separator)?;
        try "array_to_string"(texts: List<Text>, separator: Text, null: Maybe<Text>) -> Text
            = join(texts.into_iter().map(|text| text.or(null)), separator)?;
    }
    table.alias("array_upper", "array_length");
    table.generic("array", 0, |_, _| Ok(Typed::literal(empty_list()?, SqlType::Array(Box::new(SqlType::Unknown)))));
    table.variadic("array", construct);
    table.generic("array_subscript", 2, |cx, args| subscripted(cx, "subscript", args));
    table.generic("array_slice", 3, |cx, args| subscripted(cx, "slice", args));
    for count in 1..=2 {
        let params = [vec![Param::Array], vec![Param::Is(SqlType::Text); count]].concat();
        table.add("array_to_string", params, false, Body::Rewrite(to_string));
    }
}

fn empty_list() -> Result<ScalarValue> {
    let list = list_of(new_empty_array(&SqlType::Unknown.arrow()), &[Some(0)])?;
    Ok(ScalarValue::try_from_array(&list, 0)?)
}

fn construct(cx: &Context, elements: Vec<Typed>) -> Result<Typed> {
    let elements = cx.unify("ARRAY", elements)?;
    let element = like_first(&elements);
    if matches!(element, SqlType::Array(_)) {
        bail!(FEATURE_NOT_SUPPORTED, "arrays of more than one dimension are not supported");
    }
    let implementation = Implementation { can_fail: false, strict: false, ..Implementation::new(GATHER) };
    Ok(Builtin::new("array", &elements, SqlType::Array(Box::new(element)), cx.zone, implementation)
        .call_or_fold(elements))
}

/// Applies a subscript or a slice. Any number will do as a subscript, and `jsonb` takes keys too.
fn subscripted(cx: &Context, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    match like_first(&args) {
        SqlType::Array(_) => {}
        // As a step of a path, `'1'` finds an element and `1` a key.
        SqlType::Jsonb if name == "subscript" => {
            let [json, step] = super::builtin::exactly(args)?;
            if !(step.ty.is_integer() || step.ty.base().is_text() || step.ty == SqlType::Unknown) {
                bail!(DATATYPE_MISMATCH, "subscript type {} is not supported", super::resolve::plain(&step.ty));
            }
            return cx.call("jsonb_extract_path", vec![json, cx.cast(step, &SqlType::Text, Coercion::Explicit)?]);
        }
        other => bail!(DATATYPE_MISMATCH, "cannot subscript type {other} because it does not support subscripting"),
    }
    for bound in args.iter_mut().skip(1) {
        *bound = cx.cast(bound.clone(), &SqlType::Int4, Coercion::Assignment)?;
    }
    cx.call(name, args)
}

fn gather(call: Call) -> Result<ArrayRef> {
    let arrays: Vec<&dyn Array> = call.args.iter().map(|arg| arg.array.as_ref()).collect();
    let bytes = |arg: &Arg| array_bytes(arg.array) * if arg.repeated { call.rows } else { 1 };
    let bytes = call.args.iter().map(bytes).sum::<usize>() + call.rows * arrays.len() * size_of::<(usize, usize)>();
    work::note_row_width(bytes / call.rows.max(1));
    check_batch(bytes)?;
    let picks: Vec<_> =
        (0..call.rows).flat_map(|row| call.args.iter().map(move |arg| arg.index(row)).enumerate()).collect();
    list_of(interleave(&arrays, &picks)?, &vec![Some(arrays.len()); call.rows])
}

/// `array_to_string`. It reads the elements back from the array's text, so that each is as a client would be shown it.
fn to_string(cx: &Context, args: Vec<Typed>) -> Result<Typed> {
    let mut args = args.into_iter();
    let texts = args.next().map(|array| {
        let array = if matches!(element_type(&array.ty), SqlType::Bool | SqlType::Char(_) | SqlType::Foreign(_)) {
            cx.shown(array)?
        } else {
            array
        };
        cx.cast(array, &SqlType::Array(Box::new(SqlType::Text)), Coercion::Explicit)
    });
    cx.call("array_to_string", texts.transpose()?.into_iter().chain(args).collect())
}

fn size(array: &ArrayRef) -> i32 {
    array.len() as i32
}

/// Whether an array has this dimension. An empty array has none.
fn has(array: &ArrayRef, dimension: i32) -> bool {
    dimension == 1 && !array.is_empty()
}

fn slice(array: &ArrayRef, from: i32, to: i32) -> ArrayRef {
    let end = to.clamp(0, size(array));
    let start = from.saturating_sub(1).clamp(0, end);
    array.slice(start as usize, (end - start) as usize)
}

fn fill(value: &ArrayRef, lengths: &[Option<i32>]) -> Result<ArrayRef> {
    let length = match lengths {
        [] => 0,
        [Some(length)] => usize::try_from(*length)
            .map_err(|_| error!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed"))?,
        _ if lengths.contains(&None) => bail!(NULL_VALUE_NOT_ALLOWED, "dimension values cannot be null"),
        _ => bail!(FEATURE_NOT_SUPPORTED, "arrays of more than one dimension are not supported"),
    };
    check_batch((array_bytes(value) + size_of::<u32>()) * length)?;
    Ok(take(value, &UInt32Array::from_value(0, length), None)?)
}

fn chain(a: Option<ArrayRef>, b: Option<ArrayRef>) -> Result<Option<ArrayRef>> {
    Ok(match (a, b) {
        (Some(a), Some(b)) => Some(concat(&[&a, &b])?),
        (a, b) => a.or(b),
    })
}

/// Which elements are not distinct from the one value in `sought`.
fn same(array: &ArrayRef, sought: &ArrayRef) -> Result<Vec<bool>> {
    let order = order(array, sought)?;
    let same = |at| {
        if array.is_null(at) || sought.is_null(0) {
            array.is_null(at) == sought.is_null(0)
        } else {
            order(at, 0).is_eq()
        }
    };
    Ok((0..array.len()).map(same).collect())
}

fn positions(array: &ArrayRef, sought: &ArrayRef) -> Result<Vec<Option<i32>>> {
    Ok((1..).zip(same(array, sought)?).filter(|(_, same)| *same).map(|(position, _)| Some(position)).collect())
}

/// For each element, whether its position is among these, which are in order.
fn marked(array: &ArrayRef, places: Vec<Option<i32>>) -> Vec<bool> {
    (1..=size(array)).map(|place| places.binary_search(&Some(place)).is_ok()).collect()
}

fn remove(array: &ArrayRef, chosen: Vec<bool>) -> Result<ArrayRef> {
    Ok(filter(array, &BooleanArray::from_iter(chosen.into_iter().map(|is_chosen| Some(!is_chosen))))?)
}

fn replace(array: &ArrayRef, chosen: Vec<bool>, new: &ArrayRef) -> Result<ArrayRef> {
    let picks: Vec<_> = chosen.into_iter().enumerate().map(|(at, same)| if same { (1, 0) } else { (0, at) }).collect();
    check_batch(array_bytes(new) * picks.iter().filter(|(source, _)| *source == 1).count())?;
    Ok(interleave(&[array, new], &picks)?)
}

/// How many elements of `a` are in `b`. A NULL element never counts.
fn shared(a: &ArrayRef, b: &ArrayRef) -> Result<usize> {
    let order = order(a, b)?;
    let mut count = 0;
    for i in (0..a.len()).filter(|i| a.is_valid(*i)) {
        work::check()?;
        count += usize::from((0..b.len()).any(|j| b.is_valid(j) && order(i, j).is_eq()));
    }
    Ok(count)
}

/// Bytes that sort element by element, with a NULL after any value whichever way the arrays are sorted.
fn sort_key(array: &ArrayRef) -> Result<Vec<u8>> {
    let field =
        SortField::new_with_options(array.data_type().clone(), SortOptions { descending: false, nulls_first: false });
    let rows = RowConverter::new(vec![field])?.convert_columns(&[normalize_float_zero(array)])?;
    Ok(rows.iter().flat_map(|row| row.data()).copied().collect())
}

impl Parse for Comparison {
    fn parse(symbol: &str) -> Result<Self> {
        Self::from_symbol(symbol)
            .ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "{symbol} with ANY or ALL takes only a constant array"))
    }
}

/// Whether the test gives `wanted` for any element, in three-valued logic.
fn any(test: Comparison, value: &ArrayRef, array: &ArrayRef, wanted: bool) -> Result<Option<bool>> {
    let order = order(value, array)?;
    let holds = |at| match test.operator {
        Operator::Eq => order(0, at).is_eq(),
        Operator::NotEq => order(0, at).is_ne(),
        Operator::Lt => order(0, at).is_lt(),
        Operator::LtEq => order(0, at).is_le(),
        Operator::Gt => order(0, at).is_gt(),
        _ => order(0, at).is_ge(),
    };
    let found = value.is_valid(0) && (0..array.len()).any(|at| array.is_valid(at) && holds(at) == wanted);
    let unknown = !array.is_empty() && (value.is_null(0) || array.null_count() > 0);
    Ok((found || !unknown).then_some(found))
}
