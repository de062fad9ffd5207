//! Calls as T-SQL reads them. A function that is not named here has its arguments converted, and is PostgreSQL's.

use super::Tsql;
use super::dates::part_name;
use super::format;
use super::kind::width;
use super::kind::{DATETIME, DATETIME2, INT, Kind, fraction_digits};
use crate::bail;
use crate::error::Result;
use crate::functions::builtin::Builtin;
use crate::functions::conditional::choice;
use crate::functions::resolve::no_function;
use crate::functions::{Coercion, Typed};
use crate::types::{Declared, Facets, Foreign, SqlType, Subtype};

/// The functions that exist only here.
const OWN: &str = "binary_checksum checksum datalength datetime2fromparts datetimeoffsetfromparts hashbytes isjson \
    json_modify json_path_exists json_query json_value newsequentialid smalldatetimefromparts string_escape switchoffset \
    timefromparts todatetimeoffset";
/// The functions whose text is Unicode, whatever their arguments are.
const UNICODE: &str =
    "datename format formatmessage json_modify json_query json_value nchar parsename quotename string_escape";
const OF_FLOATS: &str = "acos asin atan atn2 cos cot exp log10 sin sqrt square tan";

fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

pub fn has_function(name: &str) -> bool {
    is_among(name, OWN)
}

impl Tsql {
    pub fn call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let result = match self.number_call(name, &args)? {
            Some(result) => result,
            None if let Some(result) = self.text_call(name, &args)? => result,
            None if let Some(result) = self.time_call(name, &args)? => result,
            None if let Some(result) = self.other_call(name, &args)? => return Ok(result),
            None if has_function(name) => return Err(no_function(name, &args)),
            None => self.cx().call(name, args.clone())?,
        };
        if result.kind() != Kind::Text || !result.facets.is_none() {
            return Ok(result);
        }
        // Text takes after the text that it was made of.
        let facets = Self::text_facets(&args.iter().collect::<Vec<_>>())?;
        let widths = || args.iter().filter(|arg| arg.kind() == Kind::Text).map(width);
        match name {
            "replicate" | "space" => return self.capped(result.with(facets), widths().chain([Some(1)]), u32::MAX),
            "concat" => return self.capped(result.with(facets), widths(), 1),
            _ => {}
        }
        Ok(result.with(if is_among(name, UNICODE) {
            Facets { subtype: Some(Subtype::Unicode), ..facets }
        } else {
            facets
        }))
    }

    /// A call that gives an array of its rows.
    pub fn set_returning(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        match (name, &args[..]) {
            ("string_split", [text, separator]) => {
                let facets = Self::text_facets(&[text, separator])?;
                let collation = Typed::int(facets.collation.unwrap_or_default().number());
                Ok(self
                    .pg
                    .set_returning("collated split", [self.texts(&args)?, vec![collation]].concat())?
                    .with(facets))
            }
            ("generate_series", [from, to]) => {
                let step = choice(self.compare(">", from.clone(), to.clone())?.expr, Typed::int(-1), Typed::int(1));
                self.pg.set_returning(name, [args, vec![step]].concat())
            }
            _ => self.pg.set_returning(name, args),
        }
    }

    /// Cuts a text that is made of `parts` of these widths, each up to `times` times, to the most that its type holds.
    /// Only a part that is `max` lifts that limit.
    pub(super) fn capped(&self, text: Typed, parts: impl Iterator<Item = Option<u32>>, times: u32) -> Result<Typed> {
        let most = if text.facets.is(Subtype::Unicode) { 4_000 } else { 8_000 };
        match parts.map(|width| width.filter(|width| *width <= most)).sum::<Option<u32>>() {
            Some(total) if total.saturating_mul(times) > most => {
                let to = Declared { ty: SqlType::Varchar(Some(most)), facets: text.facets };
                self.lazily(Typed { ty: SqlType::Text, ..text }, &to, Coercion::Explicit)
            }
            _ => Ok(text),
        }
    }

    fn int(&self, value: &Typed) -> Result<Typed> {
        self.cast(value.clone(), &INT, Coercion::Implicit)
    }

    fn texts(&self, values: &[Typed]) -> Result<Vec<Typed>> {
        values.iter().map(|value| self.as_text(value.clone())).collect()
    }

    fn number_call(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        let floats = || args.iter().map(|arg| self.float(arg.clone())).collect::<Result<Vec<_>>>();
        let ln = |value: &Typed| self.pg.call("ln", vec![self.float(value.clone())?]);
        if args.iter().any(|arg| arg.kind() == Kind::Other) {
            return Ok(None);
        }
        Ok(Some(match (name, args) {
            ("abs" | "sign" | "ceiling" | "floor", [number]) => self.same_type_call(name, number.clone())?,
            ("round", [number, places]) => self.round(number.clone(), places.clone(), false)?,
            ("round", [number, places, cuts]) => {
                let [rounded, cut] = [false, true].map(|cuts| self.round(number.clone(), places.clone(), cuts));
                choice(self.pg.operator("=", self.int(cuts)?, Typed::int(0))?.expr, rounded?, cut?)
            }
            ("power", [_, _]) | ("degrees" | "radians", [_]) => self.through_float(name, args.into())?,
            ("log", [value]) => ln(value)?,
            // It has one value for all the rows of its statement.
            ("rand", []) => Typed::literal(rand::random::<f64>(), SqlType::Float8),
            ("log", [value, base]) => self.pg.operator("/", ln(value)?, ln(base)?)?,
            _ if is_among(name, OF_FLOATS) => self.pg.call(name, floats()?)?,
            _ => return Ok(None),
        }))
    }

    fn text_call(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        let collation =
            || Ok::<_, crate::error::Error>(Typed::int(Self::collation_of(&args.iter().collect::<Vec<_>>())?.number()));
        // Bytes stay bytes in the functions that cut.
        let cuttable =
            |value: &Typed| if value.kind() == Kind::Binary { Ok(value.clone()) } else { self.as_text(value.clone()) };
        let (function, args) = match (name, args) {
            ("len", [bytes]) if bytes.kind() == Kind::Binary => ("length", args.into()),
            ("left" | "right", [text, count]) => {
                (name, vec![self.as_text(text.clone())?, self.unless_negative(count.clone())?])
            }
            ("substring", [text, from, count]) if from.kind() != Kind::Text || from.is_open() => {
                ("substr", vec![cuttable(text)?, self.int(from)?, self.int(count)?])
            }
            ("replace", [_, _, _]) => ("collated replace", [self.texts(args)?, vec![collation()?]].concat()),
            ("translate", [_, _, _]) => ("collated translate", [self.texts(args)?, vec![collation()?]].concat()),
            ("ltrim" | "rtrim" | "btrim", [_, _]) => {
                ("collated trim", [self.texts(args)?, vec![Typed::text(name), collation()?]].concat())
            }
            ("charindex", [_, _, from @ ..]) if from.len() < 2 => {
                let from = from.first().map_or(Ok(Typed::int(1)), |from| self.int(from))?;
                ("collated charindex", [self.texts(&args[..2])?, vec![from, collation()?]].concat())
            }
            ("patindex", [pattern, text]) => {
                ("collated patindex", [self.texts(args)?, Self::like_options(text, pattern)?.into()].concat())
            }
            ("ascii", [_]) => ("code page byte", self.texts(args)?),
            ("char", [code]) => ("code page character", vec![self.int(code)?]),
            ("nchar", [code]) => ("unicode character", vec![self.int(code)?]),
            // A NULL separator is an empty one.
            ("concat_ws", [_, rest @ ..]) => {
                let separator = self.pg.call("concat", self.texts(&args[..1])?)?;
                (name, [vec![separator], self.texts(rest)?].concat())
            }
            ("len" | "concat" | "isnumeric" | "formatmessage" | "upper" | "lower" | "reverse", _)
                if args.iter().all(|arg| arg.kind() != Kind::Other) =>
            {
                (name, self.texts(args)?)
            }
            ("isjson", [_]) => ("is json", self.texts(args)?),
            ("json_value", [_, _]) => ("json scalar", self.texts(args)?),
            ("json_query", [_]) => ("json fragment", [self.texts(args)?, vec![Typed::text("$")]].concat()),
            ("json_query", [_, _]) => ("json fragment", self.texts(args)?),
            ("json_path_exists", [_, _]) => ("json has path", self.texts(args)?),
            ("json_modify", [_, _, value]) => {
                let is_json = Builtin::of(&value.expr)
                    .is_some_and(|(call, _)| matches!(call.name, "json fragment" | "json modified"));
                let is_text = Typed::literal(!value.kind().is_number() && !is_json, SqlType::Bool);
                let value = self.pg.cast(self.padded(value.clone())?, &SqlType::Text, Coercion::Explicit)?;
                ("json modified", [self.texts(&args[..2])?, vec![value, is_text]].concat())
            }
            ("string_escape", [_, kind])
                if kind.literal_text().is_some_and(|kind| kind.eq_ignore_ascii_case("json")) =>
            {
                ("json escaped", self.texts(&args[..1])?)
            }
            ("format", [value, pattern, culture @ ..]) if value.kind() != Kind::Text && culture.len() < 2 => {
                if !culture
                    .iter()
                    .all(|name| name.literal_text().is_some_and(|name| name.eq_ignore_ascii_case("en-US")))
                {
                    bail!(FEATURE_NOT_SUPPORTED, "FORMAT is supported only in the culture en-US");
                }
                if value.kind() == Kind::Time {
                    return self
                        .pg
                        .call("format span", vec![self.clock_reading(value.clone())?, pattern.clone()])
                        .map(Some);
                }
                let value = if value.kind().is_time() { self.clock_reading(value.clone())? } else { value.clone() };
                return format::call(&self.pg, value, pattern.clone()).map(Some);
            }
            _ => return Ok(None),
        };
        // `JSON_MODIFY` must be able to tell that a value is JSON, so these two are not worked out beforehand.
        if matches!(function, "json fragment" | "json modified") {
            let hidden = |arg: Typed| Typed::new(datafusion::logical_expr::cast(arg.expr, arg.ty.arrow()), arg.ty);
            return self.pg.call(function, args.into_iter().map(hidden).collect()).map(Some);
        }
        self.pg.call(function, args).map(Some)
    }

    fn time_call(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        let local = |at: &Typed| match self.moment(at.clone())? {
            at if at.kind() == Kind::Date => Ok(at),
            at => self.clock_reading(at),
        };
        let ints = |args: &[Typed]| args.iter().map(|arg| self.int(arg)).collect::<Result<Vec<_>>>();
        let offset_time = Declared::of(Foreign::DateTimeOffset.into(), Subtype::Digits(7));
        Ok(Some(match (name, args) {
            ("getdate" | "current_timestamp", []) => self.fitted(self.pg.call("getdate", Vec::new())?, &DATETIME),
            ("getutcdate", []) => self.fitted(self.pg.call(name, Vec::new())?, &DATETIME),
            ("sysdatetime" | "sysutcdatetime", []) => self.pg.call(name, Vec::new())?.with(DATETIME2.facets),
            ("sysdatetimeoffset", []) => {
                self.cast(self.pg.call(name, Vec::new())?, &offset_time, Coercion::Explicit)?
            }
            ("year" | "month" | "day", [at]) => self.pg.call(name, vec![local(at)?])?,
            ("eomonth", [at, months @ ..]) => self.pg.call(name, [vec![local(at)?], ints(months)?].concat())?,
            ("datepart" | "datename", [part, at]) if part_name(part)? == "tzoffset" => {
                let minutes = self.offset_minutes(self.moment(at.clone())?)?;
                if name == "datename" { self.pg.call("offset text", vec![minutes])? } else { minutes }
            }
            ("datepart" | "datename", [part, at]) => self.pg.call(name, vec![part.clone(), local(at)?])?,
            ("datediff" | "datediff_big", [part, from, to]) => {
                let [from, to] = [from, to].map(|at| local(&self.in_utc(self.moment(at.clone())?)?));
                self.pg.call(name, vec![part.clone(), from?, to?])?
            }
            ("dateadd", [part, count, at]) => {
                let at = if at.kind() <= Kind::Float {
                    self.cast(at.clone(), &DATETIME, Coercion::Implicit)?
                } else {
                    at.clone()
                };
                self.moved(at, |at| {
                    Ok(self.within_years(self.pg.call(name, vec![part.clone(), self.int(count)?, at])?))
                })?
            }
            ("datetrunc", [part, at]) => {
                let at = if at.kind() == Kind::Text {
                    self.cast(at.clone(), &DATETIME2, Coercion::Implicit)?
                } else {
                    at.clone()
                };
                self.moved(at, |at| self.pg.call(name, vec![part.clone(), at]))?
            }
            ("isdate", [value]) => {
                let read = super::attempt(value.clone(), &DATETIME, |value| {
                    self.cast(self.as_text(value)?, &DATETIME, Coercion::Explicit)
                })?;
                let is_blank = self.compare("=", self.as_text(value.clone())?, Typed::text(""))?;
                self.int(&Typed::new(read.expr.is_not_null().and(!is_blank.expr), SqlType::Bool))?
            }
            ("datefromparts", [_, _, _]) => self.within_years(self.pg.call(name, ints(args)?)?),
            ("datetimefromparts", [_, _, _, _, _, _, _]) => self.fitted(self.pg.call(name, ints(args)?)?, &DATETIME),
            ("smalldatetimefromparts", [_, _, _, _, _]) => {
                let at = self.pg.call("make_timestamp", [ints(args)?, vec![Typed::int(0)]].concat())?;
                self.fitted(at, &Declared::of(SqlType::Timestamp, Subtype::SmallDateTime))
            }
            ("datetime2fromparts", [_, _, _, _, _, _, fraction, digits]) => {
                self.of_parts(ints(&args[..6])?, fraction, digits)?
            }
            ("timefromparts", [_, _, _, fraction, digits]) => {
                let at =
                    self.of_parts([[1900, 1, 1].map(Typed::int).into(), ints(&args[..3])?].concat(), fraction, digits)?;
                self.lazily(at.clone(), &Declared { ty: SqlType::Time, facets: at.facets }, Coercion::Explicit)?
            }
            ("datetimeoffsetfromparts", [_, _, _, _, _, _, fraction, hours, minutes, digits]) => {
                let offset = self.pg.operator(
                    "+",
                    self.pg.operator("*", self.int(hours)?, Typed::int(60))?,
                    self.int(minutes)?,
                )?;
                self.to_offset_time(self.of_parts(ints(&args[..6])?, fraction, digits)?, offset)?
            }
            ("todatetimeoffset", [at, offset]) => self.to_offset_time(at.clone(), offset.clone())?,
            ("switchoffset", [at, offset]) => self.switch_offset(at.clone(), offset.clone())?,
            ("timezone", [zone, at]) if at.kind() != Kind::Other => self.at_time_zone(at.clone(), zone.clone())?,
            _ => return Ok(None),
        }))
    }

    /// Changes what a time's clock shows, and gives the result in the time's own type.
    fn moved(&self, at: Typed, change: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
        let own = at.declaration();
        let timestamp = Declared { ty: SqlType::Timestamp, facets: own.facets };
        match at.kind() {
            Kind::Offset => {
                let local = self.fitted(change(self.clock_reading(at.clone())?)?, &timestamp);
                Ok(self.with_offset(local, self.offset_minutes(at)?, &own))
            }
            Kind::SmallDateTime | Kind::DateTime | Kind::DateTime2 => Ok(self.fitted(change(at)?, &timestamp)),
            Kind::Time if fraction_digits(own.facets) < 6 => self.cast(change(at)?, &own, Coercion::Explicit),
            _ => Ok(change(at)?.with(own.facets)),
        }
    }

    /// A `datetime2` of a year, a month, a day, an hour, a minute and a second, and a fraction of so many digits.
    fn of_parts(&self, parts: Vec<Typed>, fraction: &Typed, digits: &Typed) -> Result<Typed> {
        let Some(digits @ 0..=7) = digits.literal_int() else {
            bail!(INVALID_PARAMETER_VALUE, "a precision is a constant from 0 to 7")
        };
        let (symbol, factor) = if digits == 7 { ("/", 10) } else { ("*", 10_i32.pow(6 - digits as u32)) };
        let micros = self.pg.operator(symbol, self.int(fraction)?, Typed::int(factor))?;
        let at = self
            .pg
            .call("dateadd", vec![Typed::text("microsecond"), micros, self.pg.call("make_timestamp", parts)?])?;
        Ok(at.with(Facets::of(Subtype::Digits(digits as u8))))
    }

    /// The functions whose results have their facets settled.
    fn other_call(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        Ok(Some(match (name, args) {
            ("isnull", [value, other]) if !value.is_open() => {
                let value = self.pg.known(value.clone())?.into_base();
                let other = self.cast(other.clone(), &value.declaration(), Coercion::Explicit)?;
                let facets =
                    if value.kind() == Kind::Text && value.facets.is_none() { other.facets } else { value.facets };
                Typed { ty: value.ty.clone(), facets, ..self.pg.call("coalesce", vec![value, other])? }
            }
            ("nullif", [value, other]) if crate::functions::conditional::may_repeat(value) => {
                let value = if value.is_open() { self.int(value)? } else { self.pg.known(value.clone())? };
                self.null_if(self.compare("=", value.clone(), other.clone())?, value)
            }
            ("greatest" | "least", [_, ..]) => self.extreme(name, args.into())?,
            ("datalength", [value]) => self.data_length(value.clone())?,
            ("hashbytes", [algorithm, value]) => self.hash_bytes(algorithm.clone(), value.clone())?,
            ("checksum" | "binary_checksum", [_, ..]) => self.checksum(args.into(), name == "checksum")?,
            ("newsequentialid", []) => self.pg.call("gen_random_uuid", Vec::new())?,
            _ => return Ok(None),
        }))
    }
}
