//! T-SQL's date functions and the styles of `CONVERT`, on PostgreSQL's types.

use crate::error::Result;
use crate::functions::builtin::exactly;
use crate::functions::rows::{Text, Timestamp};
use crate::functions::table::Table;
use crate::functions::time::calendar::civil;
use crate::functions::{Coercion, Context, Typed};
use crate::types::{SqlType, Value};
use crate::{bail, error};

pub fn define(table: &mut Table) {
    use SqlType::Int4;
    table.rewrite("getdate", &[], |cx, none| cx.call("localtimestamp", none));
    table.rewrite("getutcdate", &[], |cx, none| cx.call("timezone", vec![Typed::text("UTC"), cx.call("now", none)?]));
    table.alias("sysdatetime", "getdate");
    table.alias("sysutcdatetime", "getutcdate");
    table.rewrite("sysdatetimeoffset", &[], |cx, none| cx.call("now", none));
    functions! { table;
        try "default style"(at: Timestamp, pattern: Text) -> Text = civil(at)?.format(pattern).to_string();
    }
    table.alias("datefromparts", "make_date");
    table.rewrite("datetimefromparts", &vec![Int4; 7], |cx, mut args| {
        let [milliseconds] = exactly(args.split_off(6))?;
        Dates(cx).add("millisecond", milliseconds, cx.call("make_timestamp", args)?)
    });
    table.generic("datetrunc", 2, |cx, args| {
        exactly(args).and_then(|[part, at]| Dates(cx).start(part_name(&part)?, at))
    });
    table.generic("isdate", 1, |cx, args| {
        let [text] = exactly(args)?;
        let read =
            |text| cx.cast(cx.cast(text, &SqlType::Text, Coercion::Explicit)?, &SqlType::Timestamp, Coercion::Explicit);
        let is_date =
            Typed::new(super::attempt(text, &SqlType::Timestamp.into(), read)?.expr.is_not_null(), SqlType::Bool);
        cx.cast(is_date, &Int4, Coercion::Explicit)
    });
    table.generic("year", 1, |cx, args| exactly(args).and_then(|[at]| Dates(cx).part("year", at)));
    table.generic("month", 1, |cx, args| exactly(args).and_then(|[at]| Dates(cx).part("month", at)));
    table.generic("day", 1, |cx, args| exactly(args).and_then(|[at]| Dates(cx).part("day", at)));
    table.generic("eomonth", 1, |cx, args| exactly(args).and_then(|[at]| Dates(cx).end_of_month(at, Typed::int(0))));
    table.generic("eomonth", 2, |cx, args| exactly(args).and_then(|[at, months]| Dates(cx).end_of_month(at, months)));
    table.generic("datepart", 2, |cx, args| exactly(args).and_then(|[part, at]| Dates(cx).part(part_name(&part)?, at)));
    table.generic("datename", 2, |cx, args| exactly(args).and_then(|[part, at]| Dates(cx).name(part_name(&part)?, at)));
    table.generic("dateadd", 3, |cx, args| {
        exactly(args).and_then(|[part, count, at]| Dates(cx).add(part_name(&part)?, count, at))
    });
    table.generic("datediff", 3, |cx, args| Dates(cx).difference(args, &Int4));
    table.generic("datediff_big", 3, |cx, args| Dates(cx).difference(args, &SqlType::Int8));
}

const PARTS: &[&[&str]] = &[
    &["year", "yy", "yyyy"],
    &["quarter", "qq", "q"],
    &["month", "mm", "m"],
    &["dayofyear", "dy", "y"],
    &["day", "dd", "d"],
    &["week", "wk", "ww"],
    &["iso_week", "isowk", "isoww"],
    &["weekday", "dw", "w"],
    &["hour", "hh"],
    &["minute", "mi", "n"],
    &["second", "ss", "s"],
    &["millisecond", "ms"],
    &["microsecond", "mcs"],
    &["nanosecond", "ns"],
    &["tzoffset", "tz"],
];

pub fn part_name(part: &Typed) -> Result<&'static str> {
    let name = part.literal_text().unwrap_or_default().to_lowercase();
    let known = PARTS.iter().find(|names| names.contains(&name.as_str())).map(|names| names[0]);
    known.ok_or_else(|| {
        error!(INVALID_PARAMETER_VALUE, "\"{name}\" is not a recognized date part")
            .suggest(&name, PARTS.iter().map(|names| names[0]))
    })
}

struct Dates<'a>(&'a Context);

impl Dates<'_> {
    /// Converts an argument to a date or time. Text is read as a timestamp, and an integer as days since 1900.
    fn moment(&self, at: Typed) -> Result<Typed> {
        match at.ty {
            SqlType::Date | SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz => Ok(at),
            _ if at.ty.is_integer() => self.add("day", at, Typed::text("1900-01-01")),
            _ => self.0.cast(at, &SqlType::Timestamp, Coercion::Explicit),
        }
    }

    fn with(&self, value: Typed, symbol: &str, number: i32) -> Result<Typed> {
        self.0.operator(symbol, value, Typed::int(number))
    }

    fn field(&self, unit: &str, at: &Typed) -> Result<Typed> {
        self.0.convert(self.0.call("extract", vec![Typed::text(unit), at.clone()])?, &SqlType::Int4)
    }

    /// How many days have passed since the week began.
    fn day_of_week(&self, at: &Typed) -> Result<Typed> {
        match self.0.first_weekday {
            7 => self.field("dow", at),
            first => self.with(self.with(self.field("dow", at)?, "+", 7 - first)?, "%", 7),
        }
    }

    /// Converts a date to the timestamp of its midnight, and leaves other types as they are.
    fn with_time(&self, at: Typed) -> Result<Typed> {
        if at.ty == SqlType::Date { self.0.convert(at, &SqlType::Timestamp) } else { Ok(at) }
    }

    fn part(&self, part: &str, at: Typed) -> Result<Typed> {
        let at = self.moment(at)?;
        let micros = || self.field("microsecond", &self.with_time(at.clone())?);
        match part {
            "dayofyear" => self.field("doy", &at),
            "iso_week" => self.field("week", &at),
            "weekday" => self.with(self.day_of_week(&at)?, "+", 1),
            "nanosecond" => self.with(self.with(micros()?, "%", 1_000_000)?, "*", 1000),
            "tzoffset" => self.0.as_tsql().offset_minutes(at),
            "week" => self.with(
                self.with(self.0.operator("-", self.field("doy", &at)?, self.day_of_week(&at)?)?, "+", 12)?,
                "/",
                7,
            ),
            "hour" | "minute" => self.field(part, &self.with_time(at)?),
            "second" => self.with(micros()?, "/", 1_000_000),
            "millisecond" => self.with(self.with(micros()?, "/", 1000)?, "%", 1000),
            "microsecond" => self.with(micros()?, "%", 1_000_000),
            _ => self.field(part, &at),
        }
    }

    fn name(&self, part: &str, at: Typed) -> Result<Typed> {
        let template = match part {
            "tzoffset" => return self.0.call("offset text", vec![self.part(part, at)?]),
            "month" => "FMMonth",
            "weekday" => "FMDay",
            _ => return self.0.convert(self.part(part, at)?, &SqlType::Text),
        };
        self.0.call("to_char", vec![self.with_time(self.moment(at)?)?, Typed::text(template)])
    }

    /// `DATEADD`. The result has the type of `at`, and a fraction in `count` is dropped.
    fn add(&self, part: &str, count: Typed, at: Typed) -> Result<Typed> {
        let (cx, at) = (self.0, self.moment(at)?);
        let count = match count.ty {
            SqlType::Numeric(_) | SqlType::Float4 | SqlType::Float8 => cx.call("trunc", vec![count])?,
            SqlType::Unknown => cx.convert(count, &SqlType::Int4)?,
            _ => count,
        };
        let length = match part {
            "day" | "dayofyear" | "weekday" if at.ty == SqlType::Date => {
                return cx.operator("+", at, cx.convert(count, &SqlType::Int4)?);
            }
            "day" | "dayofyear" | "weekday" => "1 day".to_owned(),
            "quarter" => "3 months".to_owned(),
            "year" | "month" | "week" => format!("1 {part}"),
            _ if at.ty == SqlType::Date || matches!(part, "iso_week" | "nanosecond" | "tzoffset") => {
                bail!(INVALID_PARAMETER_VALUE, "dateadd does not take the part {part} for type {}", at.ty)
            }
            _ => format!("1 {part}"),
        };
        let (ty, length) = (at.ty.clone(), Value::from_text(&SqlType::Interval, &length, cx.zone)?);
        cx.convert(cx.operator("+", at, cx.operator("*", length.into(), count)?)?, &ty)
    }

    /// `DATETRUNC`. The result has the type of `at`.
    fn start(&self, part: &str, at: Typed) -> Result<Typed> {
        let at = self.moment(at)?;
        let (unit, from) = match part {
            "weekday" => bail!(INVALID_PARAMETER_VALUE, "datetrunc does not take the part {part}"),
            "week" => ("day", self.add("day", self.with(self.day_of_week(&at)?, "*", -1)?, at.clone())?),
            "iso_week" => ("week", at.clone()),
            "dayofyear" => ("day", at.clone()),
            _ => (part, at.clone()),
        };
        self.0.convert(self.0.call("date_trunc", vec![Typed::text(unit), self.with_time(from)?])?, &at.ty)
    }

    fn end_of_month(&self, at: Typed, months: Typed) -> Result<Typed> {
        let first = self.0.call("date_trunc", vec![Typed::text("month"), self.with_time(self.moment(at)?)?])?;
        let next = self.add("month", self.with(months, "+", 1)?, first)?;
        self.with(self.0.convert(next, &SqlType::Date)?, "-", 1)
    }

    /// `DATEDIFF`: how many of the part's boundaries lie between two times.
    fn difference(&self, args: Vec<Typed>, ty: &SqlType) -> Result<Typed> {
        let [part, from, to] = exactly(args)?;
        let (cx, part, from, to) = (self.0, part_name(&part)?, self.moment(from)?, self.moment(to)?);
        let between = |ordinal: &dyn Fn(&Typed) -> Result<Typed>| cx.operator("-", ordinal(&to)?, ordinal(&from)?);
        let day = |at: &Typed| cx.cast(at.clone(), &SqlType::Date, Coercion::Explicit);
        let within_years = |count| {
            between(&|at| cx.operator("+", self.with(self.field("year", at)?, "*", count)?, self.field(part, at)?))
        };
        let clock = |symbol, factor| {
            between(&|at| {
                let start = if at.ty == SqlType::Time {
                    cx.convert(at.clone(), &SqlType::Interval)?
                } else {
                    self.with_time(at.clone())?
                };
                cx.call("extract", vec![Typed::text("epoch"), cx.call("date_trunc", vec![Typed::text(part), start])?])
            })
            .and_then(|seconds| self.with(seconds, symbol, factor))
        };
        let count = match part {
            "year" => between(&|at| self.field(part, at)),
            "quarter" => within_years(4),
            "month" => within_years(12),
            "day" | "dayofyear" | "weekday" => between(&day),
            "week" => self.with(between(&|at| cx.operator("-", day(at)?, self.field("dow", at)?))?, "/", 7),
            "hour" => clock("/", 3600),
            "minute" => clock("/", 60),
            "second" => clock("*", 1),
            "millisecond" => clock("*", 1000),
            "microsecond" => clock("*", 1_000_000),
            _ => bail!(INVALID_PARAMETER_VALUE, "datediff does not take the part {part}"),
        };
        cx.convert(count?, ty)
    }
}

/// The template of a date style. Most come as a pair: 100 more gives the year four digits.
fn date_style(style: i64) -> Result<String> {
    let template = match style {
        20 | 120 => return Ok("YYYY-MM-DD HH24:MI:SS".into()),
        21 | 25 | 121 => return Ok("YYYY-MM-DD HH24:MI:SS.MS".into()),
        23 => return Ok("YYYY-MM-DD".into()),
        126 => return Ok("YYYY-MM-DD\"T\"HH24:MI:SS.MS".into()),
        1 | 101 => "MM/DD/YY",
        2 | 102 => "YY.MM.DD",
        3 | 103 => "DD/MM/YY",
        4 | 104 => "DD.MM.YY",
        5 | 105 => "DD-MM-YY",
        6 | 106 => "DD Mon YY",
        7 | 107 => "Mon DD, YY",
        8 | 24 | 108 => "HH24:MI:SS",
        10 | 110 => "MM-DD-YY",
        11 | 111 => "YY/MM/DD",
        12 | 112 => "YYMMDD",
        13 | 113 => return Ok("DD Mon YYYY HH24:MI:SS:MS".into()),
        14 | 114 => "HH24:MI:SS:MS",
        _ => {
            return Err(error!(FEATURE_NOT_SUPPORTED, "CONVERT style {style} is not supported")
                .hint("Use to_char or to_timestamp with a template."));
        }
    };
    Ok(if style > 100 { template.replace("YY", "YYYY") } else { template.into() })
}

/// `CONVERT` with a style, in PostgreSQL's dialect.
pub fn convert_style(cx: &Context, value: Typed, style: i64, to: &SqlType) -> Result<Typed> {
    let to = to.clone();
    // Without a zone, 127 has nothing to add.
    let style =
        if style == 127 && value.ty != SqlType::TimestampTz && to != SqlType::TimestampTz { 126 } else { style };
    let is_moment =
        |ty: &SqlType| matches!(ty, SqlType::Date | SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz);
    let is_text = |ty: &SqlType| ty.is_text() || *ty == SqlType::Unknown;
    let iso = matches!(style, 20 | 21 | 23 | 25 | 120 | 121 | 126);
    let converted = match &value.ty {
        SqlType::Date if iso && is_text(&to) => value,
        from @ (SqlType::Date | SqlType::Timestamp) if matches!(style, 0 | 9 | 100 | 109) && is_text(&to) => {
            let pattern = match style % 100 {
                _ if *from == SqlType::Date => "%b %e %Y",
                0 => "%b %e %Y %l:%M%p",
                _ => "%b %e %Y %l:%M:%S:%3f%p",
            };
            cx.call("default style", vec![Dates(cx).with_time(value)?, Typed::text(pattern)])?
        }
        from if is_moment(from) && is_text(&to) => {
            let text = cx.call("to_char", vec![Dates(cx).with_time(value)?, Typed::text(&date_style(style)?)])?;
            // This style leaves out a fraction that is zero.
            if style == 126 { cx.call("replace", vec![text, Typed::text(".000"), Typed::text("")])? } else { text }
        }
        from if is_text(from) && is_moment(&to) && !iso => {
            let template = Typed::text(
                &date_style(style).map(|date| if date.contains("HH") { date } else { date + " HH24:MI:SS.MS" })?,
            );
            cx.call("to_timestamp", vec![value, template])?
        }
        from if is_moment(&to)
            || (style == 0 && !from.is_float() && *from != SqlType::Bytea && to != SqlType::Bytea) =>
        {
            value
        }
        from => bail!(FEATURE_NOT_SUPPORTED, "CONVERT from {from} to {to} does not take the style {style}"),
    };
    cx.cast(converted, &to, Coercion::Explicit)
}
