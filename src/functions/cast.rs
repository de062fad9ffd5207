//! How a value is converted once `coerce` has allowed it.
//!
//! A conversion that changes nothing leaves no node in the plan, one that only widens a number is
//! DataFusion's cast, and the rest are the builtin `cast`.

use bigdecimal::BigDecimal;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute;
use datafusion::logical_expr::cast;

use super::builtin::{Arg, Builtin, Call, Implementation, Kernel, exactly};
use super::number::{convert as number, decimal};
use super::rows::{
    Bool, Cidr, Date, InZone, Inet, Input, Int4, Int8, Interval, Maybe, Output, Text, Time, Timestamp, TimestampTz,
    element_type, joined, list_of,
};
use super::table::Table;
use super::time::calendar;
use super::{Coercion, Context, Typed};
use crate::error::Result;
use crate::types::json::type_name;
use crate::types::{Builder, Encoder, Foreign, Format, Network, Numeric, RangeOf, SqlType, Value, parse_oid};
use crate::{bail, error};

pub(super) static CUTTING: Kernel = |call| convert(call, true);
pub(super) static ASSIGNING: Kernel = |call| convert(call, false);

const OVERSIZED: &str = "oversized number";

/// A type's name as a function, such as `float8(x)`, is a cast.
pub fn define(table: &mut Table) {
    functions! { table;
        fn "as oid"(number: Int4) -> Int8 = i64::from(number.cast_unsigned());
        try "as oid"(number: Int8) -> Int8 = oid(number)?;
        try "written oid"(text: Text) -> Int8 = i64::from(parse_oid(text, &SqlType::OID)?);
        fn "oid as integer"(oid: Int8) -> Int4 = oid as i32;
        try "last value"(value: Maybe<Int8>) -> Int8
            = value.ok_or_else(|| error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "lastval is not yet defined in this session"))?;
    }
    macro_rules! casts {
        ($($name:literal $ty:expr),+) => {$(
            table.generic($name, 1, |cx, args| exactly(args).and_then(|[value]| cx.cast(value, &$ty, Coercion::Explicit)));
        )+};
    }
    casts!(
        "bool" SqlType::Bool, "int2" SqlType::Int2, "int4" SqlType::Int4, "int8" SqlType::Int8,
        "float4" SqlType::Float4, "float8" SqlType::Float8, "text" SqlType::Text, "date" SqlType::Date,
        "timestamptz" SqlType::TimestampTz, "timetz" Foreign::TimeTz.into(), "inet" Foreign::Inet.into(),
        "cidr" Foreign::Cidr.into()
    );
}

fn oid(number: i64) -> Result<i64> {
    u32::try_from(number).map(i64::from).map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "OID out of range"))
}

impl Context {
    pub(super) fn convert_as(&self, value: Typed, to: &SqlType, allowed: Coercion) -> Result<Typed> {
        if let Some((Builtin { name: OVERSIZED, .. }, [digits])) = Builtin::of(&value.expr)
            && to.is_float()
        {
            return self.convert(Typed::new(digits.clone(), SqlType::Text), to);
        }
        if *to == SqlType::OID && (value.ty.is_text() || value.ty == SqlType::Unknown && value.is_literal()) {
            let text = self.convert_as(value, &SqlType::Text, allowed)?;
            return Ok(Typed::new(self.call("written oid", vec![text])?.expr, SqlType::OID));
        }
        if value.ty != value.ty.base() || *to != to.base() {
            return Ok(Typed::new(self.convert_as(value.into_base(), &to.base(), allowed)?.expr, to.clone()));
        }
        if changes_nothing(&value.ty, to) {
            return Ok(Typed::new(value.expr, to.clone()));
        }
        match value.expr.as_literal() {
            Some(literal) if literal.is_null() => return Ok(Typed::null(to.clone())),
            // It is the start of the transaction, and not the moment at which the text is read.
            Some(literal)
                if literal.try_as_str().flatten().is_some_and(|text| text.trim().eq_ignore_ascii_case("now"))
                    && matches!(to, SqlType::Date | SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz) =>
            {
                return self.convert_as(self.call("now", Vec::new())?, to, allowed);
            }
            None if widens(&value.ty, to) => return Ok(Typed::new(cast(value.expr, to.arrow()), to.clone())),
            _ => {}
        }
        // Only an explicit cast may cut text short, so the two have different names.
        let limited = matches!(element_type(to), SqlType::Varchar(Some(_)) | SqlType::Char(Some(_)));
        let (name, kernel) = match allowed {
            Coercion::Implicit | Coercion::Assignment if limited => ("assign", ASSIGNING),
            _ => ("cast", CUTTING),
        };
        // `'today'` is the connection's.
        let reads_clock = (value.ty == SqlType::Unknown || element_type(&value.ty).is_text())
            && matches!(element_type(to), SqlType::Date | SqlType::Time | SqlType::Timestamp);
        let zoned = reads_clock
            || [&value.ty, to].iter().any(|ty| {
                *element_type(ty) == SqlType::TimestampTz
                    || matches!(
                        ty.foreign_element(),
                        Some(Foreign::TimeTz | Foreign::DateTimeOffset | Foreign::Range(RangeOf::TimestampTz))
                    )
            });
        let implementation = Implementation {
            zoned,
            can_fail: name == "assign" || can_fail(&value.ty, to),
            ..Implementation::new(kernel)
        };
        let zone = self.literal_zone.filter(|_| value.ty == SqlType::Unknown).unwrap_or(self.zone);
        let args = vec![value];
        let mut builtin = Builtin::new(name, &args, to.clone(), zone, implementation);
        builtin.date_order = self.date_order;
        Ok(builtin.fold(&args, false)?.unwrap_or_else(|| builtin.call(args)))
    }

    /// A number with too many digits for a numeric, such as `1e308`. It is an error unless it becomes a float.
    pub(super) fn oversized(&self, digits: &str) -> Typed {
        let (args, implementation) = (vec![Typed::text(digits)], Implementation::new(|_| Err(decimal::overflow())));
        Builtin::new(OVERSIZED, &args, SqlType::NUMERIC, self.zone, implementation).call(args)
    }

    /// A literal of another type as a numeric with just its own digits.
    pub(super) fn numeric_literal(&self, value: Typed) -> Result<Typed> {
        let value = match value.ty {
            SqlType::Float4 | SqlType::Float8 | SqlType::Jsonb => {
                let args = [value];
                let implementation = Implementation::new(CUTTING);
                let builtin = Builtin::new("cast", &args, SqlType::NUMERIC, self.zone, implementation);
                return Ok(builtin.fold(&args, true)?.unwrap_or_else(|| builtin.call(args.into())));
            }
            _ => value.constant(),
        };
        match value.and_then(|value| value.to_text(self.zone)) {
            Some(digits) => Ok(Value::from_text(&SqlType::NUMERIC, &digits, self.zone)?.into()),
            None => Ok(Typed::null(SqlType::Numeric(Numeric::computed(1, 0)))),
        }
    }

    /// The text that a client would be shown, which is not always what a cast gives.
    pub(super) fn shown(&self, value: Typed) -> Result<Typed> {
        if !matches!(value.ty, SqlType::Bool | SqlType::Char(Some(_))) && value.ty.foreign() != Some(&Foreign::Inet) {
            return self.cast(value, &SqlType::Text, Coercion::Explicit);
        }
        let implementation = Implementation { can_fail: false, ..Implementation::new(to_text) };
        let args = vec![value];
        Ok(Builtin::new("shown", &args, SqlType::Text, self.zone, implementation).call_or_fold(args))
    }
}

fn changes_nothing(from: &SqlType, to: &SqlType) -> bool {
    use SqlType::{Array, Char, Json, Jsonb, Numeric, Text, Unknown, Varchar};
    match (from, to) {
        (Array(from), Array(to)) => changes_nothing(from, to),
        (Numeric(_), Numeric(_)) => from.arrow() == to.arrow(),
        (Text | Varchar(_) | Char(_) | Unknown | Json | Jsonb, Text | Varchar(None)) | (Jsonb, Json) => true,
        (Char(_), Char(None)) => true,
        _ if from.fields().is_some() && *to == Text => true,
        (Varchar(Some(from)) | Char(Some(from)), Varchar(Some(to))) | (Char(Some(from)), Char(Some(to))) => from <= to,
        _ => from == to,
    }
}

/// Whether Arrow's cast gives PostgreSQL's result for every value.
fn widens(from: &SqlType, to: &SqlType) -> bool {
    match (decimal::layout_of(from), decimal::layout_of(to)) {
        (Some(a), Some(b)) => {
            (from.is_integer() || !to.is_integer()) && a.scale <= b.scale && a.whole_digits() <= b.whole_digits()
        }
        _ => (from.is_integer() && to.is_float()) || (*from == SqlType::Float4 && *to == SqlType::Float8),
    }
}

fn can_fail(from: &SqlType, to: &SqlType) -> bool {
    use SqlType::{Bool, Date, Float8, Int4, Interval, Numeric, Time, Timestamp, TimestampTz};
    let safe = matches!(
        (from, to),
        (Numeric(_), Float8)
            | (Bool, Int4)
            | (Int4, Bool)
            | (Date | Timestamp | TimestampTz | Interval, Date | Time | Timestamp | TimestampTz)
    ) || (from.foreign(), to.foreign()) == (Some(&Foreign::Cidr), Some(&Foreign::Inet));
    !(safe || to.is_text())
}

/// Converts the one argument of `call` to its result type. `cut` allows text to be truncated.
fn convert(call: Call, cut: bool) -> Result<ArrayRef> {
    use SqlType as T;
    let [from] = call.operands()?;
    match (from.ty, call.returns) {
        (from_type, to) if changes_nothing(from_type, to) => Ok(from.array.clone()),
        (from_type, to) if widens(from_type, to) => Ok(compute::cast(from.array, &to.arrow())?),
        (T::Array(_), T::Array(_)) => elements(call, cut),
        (T::Jsonb, to) if to.is_number() || *to == T::Bool => from_jsonb(call),
        (T::Bool, to) if to.is_text() => {
            let words = each_row!(call, (value: Bool) -> Text = if value { "true" } else { "false" })?;
            limit(Call { args: &[Arg { array: &words, ty: &T::Text, ..from }], ..call }, cut)
        }
        (T::Foreign(from), T::Foreign(to)) if (&**from, &**to) == (&Foreign::Inet, &Foreign::Cidr) => {
            each_row!(call, (address: Inet) -> Cidr = address)
        }
        (T::Foreign(foreign), to) if to.is_text() && **foreign == Foreign::Inet => {
            let texts = each_row!(call, (text: Text) -> Text = Network::parse(text, foreign)?.to_text(true))?;
            limit(Call { args: &[Arg { array: &texts, ty: &T::Text, ..from }], ..call }, cut)
        }
        (from_type, to) if to.is_text() && (from_type.is_text() || *from_type == T::Unknown) => limit(call, cut),
        (_, to) if to.is_text() => {
            limit(Call { args: &[Arg { array: &to_text(call)?, ty: &T::Text, ..from }], ..call }, cut)
        }
        (T::Text | T::Varchar(_) | T::Char(_) | T::Unknown | T::Json | T::Foreign(_), _) => from_text(call),
        (_, to) if to.is_offset_time() => {
            from_text(Call { args: &[Arg { array: &to_text(call)?, ty: &T::Text, ..from }], ..call })
        }
        (from_type, to) if from_type.is_number() && to.is_number() => number::convert(call),
        (T::Bool, T::Int4) => each_row!(call, (value: Bool) -> Int4 = i32::from(value)),
        (T::Int4, T::Bool) => each_row!(call, (value: Int4) -> Bool = value != 0),
        _ => between_times(call),
    }
}

fn between_times(call: Call) -> Result<ArrayRef> {
    use SqlType as T;
    use calendar::{date_of, midnight, time_of};
    let [from] = call.operands()?;
    match (from.ty, call.returns) {
        (T::Date, T::Timestamp) => each_row!(call, (day: Date) -> Timestamp = midnight(day)?),
        (T::Date, T::TimestampTz) => {
            each_row!(call, (day: Date, zone: InZone) -> TimestampTz = zone.to_instant(midnight(day)?))
        }
        (T::Timestamp, T::Date) => each_row!(call, (at: Timestamp) -> Date = date_of(at)),
        (T::Timestamp, T::Time) => each_row!(call, (at: Timestamp) -> Maybe<Time> = time_of(at)),
        (T::Timestamp, T::TimestampTz) => {
            each_row!(call, (at: Timestamp, zone: InZone) -> TimestampTz = zone.to_instant(at))
        }
        (T::TimestampTz, T::Date) => {
            each_row!(call, (at: TimestampTz, zone: InZone) -> Date = date_of(zone.to_local(at)))
        }
        (T::TimestampTz, T::Time) => {
            each_row!(call, (at: TimestampTz, zone: InZone) -> Maybe<Time> = time_of(zone.to_local(at)))
        }
        (T::TimestampTz, T::Timestamp) => {
            each_row!(call, (at: TimestampTz, zone: InZone) -> Timestamp = zone.to_local(at))
        }
        (T::Time, T::Interval) => each_row!(call, (time: Time) -> Interval = calendar::interval(0, 0, time)?),
        (T::Interval, T::Time) => {
            each_row!(call, (span: Interval) -> Time = calendar::micros(span).rem_euclid(calendar::DAY))
        }
        (from, to) => bail!(CANNOT_COERCE, "cannot cast type {from} to {to}"),
    }
}

fn elements(call: Call, cut: bool) -> Result<ArrayRef> {
    let [from] = call.operands()?;
    let list = from.array.as_list_opt::<i32>().ok_or_else(|| from.misfit())?;
    // A slice of a list still holds the elements of other rows, which must raise no errors.
    let lengths: Vec<Option<usize>> = list.iter().map(|elements| elements.map(|elements| elements.len())).collect();
    let values = joined(&list.iter().flatten().collect::<Vec<_>>(), element_type(from.ty))?;
    let args = [Arg { array: &values, ty: element_type(from.ty), repeated: false }];
    let inner = Call { args: &args, rows: values.len(), returns: element_type(call.returns), folding: false, ..call };
    list_of(convert(inner, cut)?, &lengths)
}

/// PostgreSQL's output form of the one argument.
pub fn to_text(call: Call) -> Result<ArrayRef> {
    let [from] = call.operands()?;
    let encoder = Encoder::new(from.array, from.ty, Format::Text, call.zone)?;
    Text::collect(call, &mut |row| {
        if encoder.is_null(row) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        encoder.write(row, &mut bytes);
        String::from_utf8(bytes).map(Some).map_err(|why| error!(INTERNAL_ERROR, "{why}"))
    })
}

fn from_text(call: Call) -> Result<ArrayRef> {
    let [from] = call.operands()?;
    match call.returns {
        SqlType::Numeric(to) => {
            each_row!(call, (text: Text) -> decimal::Num = decimal::rounded_for(parse_numeric(text)?, *to))
        }
        // Elements are read as text first, so that the modifier rounds them.
        SqlType::Array(element)
            if matches!(**element, SqlType::Numeric(_) | SqlType::Varchar(Some(_)) | SqlType::Char(Some(_))) =>
        {
            let texts = SqlType::Array(Box::new(SqlType::Text));
            let array = from_text(Call { returns: &texts, ..call })?;
            elements(Call { args: &[Arg { array: &array, ty: &texts, ..from }], ..call }, true)
        }
        to => {
            let (read, mut out) = (Text::open(call.args, call.zone)?, Builder::new(to).reading(call.date_order));
            for row in 0..call.rows {
                match read(row)? {
                    Some(text) => out.push_text(text, call.zone)?,
                    None => out.push_null(),
                }
            }
            Ok(out.finish())
        }
    }
}

pub fn parse_numeric(text: &str) -> Result<BigDecimal> {
    let digits = text.trim_ascii();
    let word = digits.trim_start_matches(['+', '-']).to_ascii_lowercase();
    if matches!(word.as_str(), "nan" | "inf" | "infinity") {
        return Err(decimal::not_finite());
    }
    let parsed = digits.parse::<BigDecimal>().ok().filter(|_| !digits.contains('_'));
    let value = parsed
        .ok_or_else(|| error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type numeric: \"{text}\""))?;
    if value.fractional_digit_count().abs() > decimal::MAX_WORKING_SCALE {
        return Err(decimal::overflow());
    }
    Ok(value)
}

fn from_jsonb(call: Call) -> Result<ArrayRef> {
    let to = call.returns;
    let refuse = |json: &str| error!(INVALID_PARAMETER_VALUE, "cannot cast jsonb {} to type {to}", type_name(json));
    if *to == SqlType::Bool {
        return each_row!(call, (json: Text) -> Bool = json.parse::<bool>().map_err(|_| refuse(json))?);
    }
    let read = Text::open(call.args, call.zone)?;
    number::from_decimals(call, &mut |row| read(row)?.map(|json| json.parse().map_err(|_| refuse(json))).transpose())
}

/// Applies the length of a `varchar(n)` or `char(n)`.
fn limit(call: Call, cut: bool) -> Result<ArrayRef> {
    let to = call.returns;
    let (SqlType::Varchar(length) | SqlType::Char(length)) = to else {
        let [text] = call.operands()?;
        return Ok(text.array.clone());
    };
    each_row!(call, (text: Text) -> Text = {
        let end = length.and_then(|length| text.char_indices().nth(length as usize)).map_or(text.len(), |(end, _)| end);
        let (kept, lost) = text.split_at(end);
        if !cut && lost.bytes().any(|byte| byte != b' ') {
            bail!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type {to}");
        }
        if matches!(to, SqlType::Char(_)) { kept.trim_end_matches(' ') } else { kept }
    })
}
