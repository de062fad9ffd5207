//! The operators and functions of [`Foreign`] types, and the keys by which their values are compared.
//!
//! Each call keeps PostgreSQL's name and its operands' types, so that pushdown can send it as it was written.

use std::cmp::Ordering;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt64Array};
use datafusion::arrow::compute::{partition, take};
use datafusion::scalar::ScalarValue;

use super::builtin::{Arg, Builtin, Call, Implementation, Kernel};
use super::rows::{AnyArray, Bool, Bytea, Element, Int4, Interval, Jsonb, Maybe, Text, element_type, first, list_of};
use super::table::Table;
use super::time::calendar;
use super::{Coercion, Context, Typed};
use crate::error::Result;
use crate::types::{Builder, EQUALITY_KEY, Foreign, Network, Range, RangeOf, SqlType, Value, Zone};
use crate::{bail, error};

/// The functions that ignore letter case for a `citext` in PostgreSQL, and would not here.
const CASE_BLIND: [&str; 9] = [
    "regexp_match",
    "regexp_matches",
    "regexp_replace",
    "regexp_split_to_array",
    "regexp_split_to_table",
    "replace",
    "split_part",
    "strpos",
    "translate",
];

/// Makes a list of names with their kernels, from one function that takes the name.
macro_rules! kernels {
    ($function:ident: $($name:literal)+) => {
        [$(($name, (|call| $function(call, $name)) as Kernel)),+]
    };
}

pub fn define(table: &mut Table) {
    macro_rules! constructors {
        ($($subtype:ident)+) => {$(
            for count in 2..=3 {
                table.generic(RangeOf::$subtype.name(), count, |cx, args| cx.range(RangeOf::$subtype, args));
            }
        )+};
    }
    constructors!(Int4 Int8 Numeric Date Timestamp TimestampTz);
}

impl Context {
    /// The bytes that order a value of a type whose layout does not, or an array of those of each element.
    pub(super) fn foreign_sort_keys(&self, value: &Typed) -> Typed {
        let is_array = matches!(value.ty, SqlType::Array(_));
        let returns = if is_array { SqlType::Array(Box::new(SqlType::Bytea)) } else { SqlType::Bytea };
        self.foreign_builtin(("sort_key", |call| sort_keys(first(call.args)?)), vec![value.clone()], returns)
    }

    pub(super) fn foreign_equality_key(&self, value: &Typed) -> Typed {
        let kernel: Kernel = |call| {
            let foreign = foreign_of(call)?;
            each_row!(call, (text: Text) -> Text = foreign.equality_key(text)?)
        };
        self.foreign_builtin((EQUALITY_KEY, kernel), vec![value.clone()], value.ty.clone())
    }

    /// A sorted array with one of each run of equal elements.
    pub(super) fn without_repeats(&self, array: Typed) -> Typed {
        let kernel: Kernel = |call| {
            each_row!(call, (values: AnyArray) -> AnyArray = {
                let keys = ordering_layout(&values, element_type(call.returns))?;
                let starts = partition(&[keys])?.ranges().into_iter().map(|run| run.start as u64);
                take(&values, &UInt64Array::from_iter_values(starts), None)?
            })
        };
        let returns = array.ty.clone();
        self.foreign_builtin(("without repeats", kernel), vec![array], returns)
    }

    /// `<`, `<=`, `>` or `>=` of two values of one foreign type.
    pub(super) fn foreign_order(&self, symbol: &str, args: Vec<Typed>) -> Result<Typed> {
        let found = named(kernels!(ordered: "<" "<=" ">" ">="), symbol);
        let function = found.ok_or_else(|| error!(INTERNAL_ERROR, "{symbol} is not an order"))?;
        Ok(self.foreign_builtin(function, args, SqlType::Bool))
    }

    /// Resolves a call that has a foreign argument. With `None`, it is resolved as any other call is.
    pub(super) fn foreign_call(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        let Some(foreign) = args.iter().find_map(|arg| arg.ty.foreign_element()) else {
            let has_jsonb =
                args.iter().any(|arg| matches!(&arg.ty, SqlType::Array(element) if **element == SqlType::Jsonb));
            return if has_jsonb { self.call_on_keys(name, args, SqlType::Jsonb) } else { Ok(None) };
        };
        if args.iter().any(|arg| matches!(arg.ty, SqlType::Array(_))) || name == "nullif once" {
            return if foreign.has_unique_text() && !name.starts_with("op a") {
                Ok(None)
            } else {
                self.array_call(name, args, foreign)
            };
        }
        match (foreign, args) {
            (Foreign::Enum { .. } | Foreign::CiText { .. }, [left, right]) if name == "||" => {
                let text = |side: &Typed| self.cast(side.clone(), &SqlType::Text, Coercion::Explicit);
                self.operator(name, text(left)?, text(right)?).map(Some)
            }
            (Foreign::CiText { .. }, [text, ..]) if text.ty.foreign().is_some() => self.citext_call(name, args),
            (Foreign::Inet | Foreign::Cidr, _) => self.network_call(name, args),
            (Foreign::Range(subtype), _) => self.range_call(name, args, *subtype),
            (Foreign::Opaque { .. }, [_, _]) => {
                let function = named(kernels!(refused: "@>" "<@" "&&" "@@"), name);
                Ok(function.map(|function| self.foreign_builtin(function, args.to_vec(), SqlType::Bool)))
            }
            _ => Ok(None),
        }
    }

    fn array_call(&self, name: &str, args: &[Typed], foreign: &Foreign) -> Result<Option<Typed>> {
        if matches!(name, "array_remove" | "array_replace" | "nullif once" | "mode of") {
            return Err(error!(FEATURE_NOT_SUPPORTED, "this function is not supported for type {foreign}")
                .hint("Cast the values to text."));
        }
        self.call_on_keys(name, args, foreign.clone().into())
    }

    /// The array functions compare elements by their layout, so they are given keys where their result allows it.
    fn call_on_keys(&self, name: &str, args: &[Typed], element: SqlType) -> Result<Option<Typed>> {
        let compared_from = match name {
            "@>" | "<@" | "&&" | "array_position" | "array_positions" => 0,
            "op any" | "op all" => 1,
            "array_remove" | "array_replace" if args.len() > 1 => {
                let places = self.call("array_positions", args[..2].into())?;
                return self.call(&format!("{name} at"), [&[args[0].clone(), places], &args[2..]].concat()).map(Some);
            }
            _ => return Ok(None),
        };
        let mut args = args.to_vec();
        for (position, arg) in args.iter_mut().enumerate().skip(compared_from) {
            let takes_element = position == 1 && (name.starts_with("array_") || name.starts_with("op a"));
            let ty = if takes_element { element.clone() } else { SqlType::Array(Box::new(element.clone())) };
            *arg = self.foreign_sort_keys(&self.cast(self.adopted(arg.clone(), &ty)?, &ty, Coercion::Implicit)?);
        }
        self.call(name, args).map(Some)
    }

    fn citext_call(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        match (name, args) {
            ("~~" | "!~~" | "~" | "!~", [text, pattern]) => {
                self.operator(&format!("{name}*"), text.clone(), pattern.clone()).map(Some)
            }
            _ if CASE_BLIND.contains(&name) => {
                Err(error!(FEATURE_NOT_SUPPORTED, "{name} of a citext is not supported")
                    .hint("Cast the value to text to match letter case, or pass it through lower()."))
            }
            _ => Ok(None),
        }
    }

    fn network_call(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        let (function, returns) = match args.len() {
            2 => (named(kernels!(network_test: "<<" "<<=" ">>" ">>=" "&&"), name), SqlType::Bool),
            1 if name == "host" => (named(kernels!(network_text: "host"), name), SqlType::Text),
            1 if name == "network" => (named(kernels!(network_text: "network"), name), Foreign::Cidr.into()),
            1 => (named(kernels!(network_number: "masklen" "family"), name), SqlType::Int4),
            _ => return Ok(None),
        };
        let Some(function) = function else { return Ok(None) };
        Ok(Some(self.foreign_builtin(function, self.all_as(args, &Foreign::Inet.into())?, returns)))
    }

    fn range_call(&self, name: &str, args: &[Typed], subtype: RangeOf) -> Result<Option<Typed>> {
        let is_element = |arg: &Typed| arg.ty.foreign().is_none() && arg.ty != SqlType::Unknown && !arg.ty.is_text();
        let element = |arg: &Typed| self.cast(arg.clone(), &subtype.element(), Coercion::Implicit);
        let (function, args, returns) = match (name, args) {
            ("lower" | "upper", [_]) => {
                (named(kernels!(range_bound: "lower" "upper"), name), args.to_vec(), subtype.element())
            }
            (_, [_]) => {
                let flags = kernels!(range_flag: "isempty" "lower_inc" "upper_inc" "lower_inf" "upper_inf");
                (named(flags, name), args.to_vec(), SqlType::Bool)
            }
            ("@>", [range, value]) | ("<@", [value, range]) if is_element(value) => {
                (named(kernels!(range_holds: "@>"), "@>"), vec![range.clone(), element(value)?], SqlType::Bool)
            }
            (_, [_, _]) => match named(kernels!(range_test: "@>" "<@" "&&" "<<" ">>" "&<" "&>" "-|-"), name) {
                None => return Ok(None),
                function => (function, self.all_as(args, &Foreign::Range(subtype).into())?, SqlType::Bool),
            },
            _ => return Ok(None),
        };
        Ok(function.map(|function| self.foreign_builtin(function, args, returns)))
    }

    /// `daterange(lower, upper, '[)')` and the like.
    fn range(&self, subtype: RangeOf, mut args: Vec<Typed>) -> Result<Typed> {
        let flags = args.drain(2..).next().unwrap_or(Typed::text("[)"));
        let mut args = self.all_as(&args, &subtype.element())?;
        args.push(self.cast(flags, &SqlType::Text, Coercion::Implicit)?);
        let implementation = Implementation { strict: false, ..Implementation::new(construct_range) };
        let returns = Foreign::Range(subtype).into();
        Ok(Builtin::new(subtype.name(), &args, returns, self.zone, implementation).call_or_fold(args))
    }

    /// Reads a text constant as the foreign type beside it. Clients are told that such columns are `text`, and so send
    /// their parameters as that. A `citext` beside a text is compared as text, as in PostgreSQL.
    pub(super) fn adopted(&self, value: Typed, beside: &SqlType) -> Result<Typed> {
        let is_constant = !value.expr.any_column_refs() && element_type(&value.ty).is_text();
        match beside.foreign_element() {
            Some(foreign) if is_constant && !matches!(foreign, Foreign::Choice(_) | Foreign::CiText { .. }) => {
                let element = SqlType::from(foreign.clone());
                let is_array = matches!(value.ty, SqlType::Array(_));
                self.cast(
                    value,
                    &if is_array { SqlType::Array(Box::new(element)) } else { element },
                    Coercion::Explicit,
                )
            }
            _ => Ok(value),
        }
    }

    fn all_as(&self, args: &[Typed], ty: &SqlType) -> Result<Vec<Typed>> {
        args.iter().map(|arg| self.cast(self.adopted(arg.clone(), ty)?, ty, Coercion::Implicit)).collect()
    }

    fn foreign_builtin(&self, (name, kernel): (&'static str, Kernel), args: Vec<Typed>, returns: SqlType) -> Typed {
        let can_fail = args.iter().any(|arg| matches!(arg.ty.foreign_element(), Some(Foreign::Opaque { .. })));
        let implementation = Implementation { can_fail, ..Implementation::new(kernel) };
        Builtin::new(name, &args, returns, self.zone, implementation).call_or_fold(args)
    }
}

fn named<const N: usize>(kernels: [(&'static str, Kernel); N], name: &str) -> Option<(&'static str, Kernel)> {
    kernels.into_iter().find(|(known, _)| *known == name)
}

fn foreign_of<'a>(call: Call<'a>) -> Result<&'a Foreign> {
    let foreign = call.args.iter().find_map(|arg| arg.ty.foreign());
    foreign.ok_or_else(|| error!(INTERNAL_ERROR, "no argument is of a foreign type"))
}

/// Values in a layout that orders as they do: themselves, unless they are of a foreign type or arrays of one.
pub fn ordering_layout(values: &ArrayRef, ty: &SqlType) -> Result<ArrayRef> {
    match (ty, element_type(ty)) {
        (_, SqlType::Foreign(_) | SqlType::Jsonb) | (SqlType::Array(_), SqlType::Interval) => {
            sort_keys(Arg { array: values, ty, repeated: false })
        }
        _ => Ok(values.clone()),
    }
}

fn sort_keys(arg: Arg) -> Result<ArrayRef> {
    if let Some(lists) = arg.array.as_list_opt::<i32>() {
        let lengths: Vec<_> = lists.iter().map(|elements| elements.map(|elements| elements.len())).collect();
        let elements = super::rows::joined(&lists.iter().flatten().collect::<Vec<_>>(), element_type(arg.ty))?;
        return list_of(sort_keys(Arg { array: &elements, ty: element_type(arg.ty), repeated: false })?, &lengths);
    }
    let call = Call {
        args: &[Arg { repeated: false, ..arg }],
        rows: arg.array.len(),
        returns: &SqlType::Bytea,
        zone: Zone::UTC,
        date_order: crate::types::DateOrder::Mdy,
        folding: false,
    };
    match arg.ty {
        SqlType::Jsonb => each_row!(call, (json: Jsonb) -> Bytea = super::json::sort_key(json)?),
        SqlType::Interval => {
            each_row!(call, (span: Interval) -> Bytea = (calendar::span(span) ^ i128::MIN).to_be_bytes().to_vec())
        }
        _ => {
            let foreign = foreign_of(call)?;
            each_row!(call, (text: Text) -> Bytea = foreign.sort_key(text)?)
        }
    }
}

fn ordered(call: Call, symbol: &str) -> Result<ArrayRef> {
    let [left, right] = call.operands()?;
    let (left_keys, right_keys) = (sort_keys(left)?, sort_keys(right)?);
    let args = &[Arg { array: &left_keys, ..left }, Arg { array: &right_keys, ..right }];
    let side = if symbol.starts_with('<') { Ordering::Less } else { Ordering::Greater };
    each_row!(Call { args, ..call }, (a: Bytea, b: Bytea) -> Bool = a.cmp(b) == side || a == b && symbol.ends_with('='))
}

fn refused(call: Call, _symbol: &str) -> Result<ArrayRef> {
    Err(foreign_of(call)?.incomparable())
}

fn inet(text: &str) -> Result<Network> {
    Network::parse(text, &Foreign::Inet)
}

fn network_test(call: Call, symbol: &str) -> Result<ArrayRef> {
    each_row!(call, (a: Text, b: Text) -> Bool = {
        let (inner, outer) = if symbol.starts_with('<') { (inet(a)?, inet(b)?) } else { (inet(b)?, inet(a)?) };
        match symbol {
            "&&" => outer.contains(inner) || inner.contains(outer),
            _ => outer.contains(inner) && (symbol.ends_with('=') || outer.bits < inner.bits),
        }
    })
}

fn network_text(call: Call, name: &str) -> Result<ArrayRef> {
    each_row!(call, (text: Text) -> Text = {
        if name == "host" { inet(text)?.host() } else { inet(text)?.masked().to_text(true) }
    })
}

fn network_number(call: Call, name: &str) -> Result<ArrayRef> {
    each_row!(call, (text: Text) -> Int4 = match inet(text)? {
        network if name == "masklen" => network.bits.cast_signed(),
        network => if network.is_v6 { 6 } else { 4 },
    })
}

fn range_reader<'a>(call: Call<'a>) -> Result<impl Fn(&str) -> Result<Range>> {
    let Foreign::Range(subtype) = *foreign_of(call)? else { bail!(INTERNAL_ERROR, "no argument is a range") };
    Ok(move |text: &str| Range::held(text, subtype))
}

fn range_test(call: Call, symbol: &str) -> Result<ArrayRef> {
    let range = range_reader(call)?;
    each_row!(call, (a: Text, b: Text) -> Bool = range(a)?.test(symbol, &range(b)?))
}

fn range_holds(call: Call, _symbol: &str) -> Result<ArrayRef> {
    let (range, [_, element]) = (range_reader(call)?, call.operands()?);
    each_row!(call, (text: Text, value: Element) -> Maybe<Bool> = {
        value_of(&value, element.ty)?.map(|value| range(text)?.holds(value)).transpose()?
    })
}

fn range_flag(call: Call, name: &str) -> Result<ArrayRef> {
    let range = range_reader(call)?;
    each_row!(call, (text: Text) -> Bool = match range(text)?.0 {
        None => name == "isempty",
        Some([lower, upper]) => {
            let bound = if name.starts_with("lower") { lower } else { upper };
            name.ends_with("inc") && bound.is_inclusive || name.ends_with("inf") && bound.value.is_none()
        }
    })
}

fn range_bound(call: Call, name: &str) -> Result<ArrayRef> {
    let (range, [texts], mut bounds) = (range_reader(call)?, call.operands()?, Builder::new(call.returns));
    for text in texts.array.as_string_opt::<i32>().ok_or_else(|| texts.misfit())? {
        let ends = text.map(&range).transpose()?.and_then(|range| range.0);
        let bound = ends.and_then(|[lower, upper]| if name == "lower" { lower.value } else { upper.value });
        match bound.and_then(|bound| bound.to_text(Zone::UTC)) {
            Some(bound) => bounds.push_text(&bound, Zone::UTC)?,
            None => bounds.push_null(),
        }
    }
    Ok(bounds.finish())
}

fn construct_range(call: Call) -> Result<ArrayRef> {
    let [from, to, _] = call.operands()?;
    each_row!(call, (lower: Element, upper: Element, flags: Text) -> Text = {
        if !["[]", "[)", "(]", "()"].contains(&flags) {
            bail!(SYNTAX_ERROR, "invalid range bound flags");
        }
        let (lower, upper) = (value_of(&lower, from.ty)?, value_of(&upper, to.ty)?);
        Range::new([(lower, flags.starts_with('[')), (upper, flags.ends_with(']'))])?.to_text(Zone::UTC)
    })
}

fn value_of(one: &ArrayRef, ty: &SqlType) -> Result<Option<Value>> {
    Ok(Some(Value { ty: ty.clone(), scalar: ScalarValue::try_from_array(one, 0)? }).filter(|value| !value.is_null()))
}
