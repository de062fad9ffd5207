//! Dates and times as text, in the styles of `CONVERT`.

use chrono::Timelike;
use datafusion::arrow::array::ArrayRef;

use super::Tsql;
use super::kind::{Kind, fraction_digits};
use crate::error::Result;
use crate::functions::builtin::Call;
use crate::functions::rows::{Int4, Text, Timestamp};
use crate::functions::time::calendar::civil;
use crate::functions::{Coercion, Typed};
use crate::types::SqlType;
use crate::{bail, error};

/// Where the fraction of a second goes in a pattern, after a point or, in the old styles, a colon. The style 126 leaves
/// out one that is zero.
const FRACTION: &str = "{f}";
const OLD_FRACTION: &str = "{o}";
const ISO_FRACTION: &str = "{i}";

/// The patterns of a style's date and of its time, and what stands between them.
fn patterns(style: i32) -> Option<(String, &'static str, &'static str)> {
    let (date, between, time) = match style {
        0 | 100 => ("%b %e %Y", " ", "%l:%M%p"),
        9 | 109 => ("%b %e %Y", " ", "%l:%M:%S{o}%p"),
        13 | 113 => ("%d %b %Y", " ", "%H:%M:%S{o}"),
        20 | 120 => ("%Y-%m-%d", " ", "%H:%M:%S"),
        21 | 25 | 121 => ("%Y-%m-%d", " ", "%H:%M:%S{f}"),
        22 => ("%m/%d/%y", " ", "%l:%M:%S %p"),
        23 => ("%Y-%m-%d", "", ""),
        126 | 127 => ("%Y-%m-%d", "T", "%H:%M:%S{i}"),
        8 | 24 | 108 => ("", "", "%H:%M:%S"),
        14 | 114 => ("", "", "%H:%M:%S{o}"),
        1 | 101 => ("%m/%d/%y", "", ""),
        2 | 102 => ("%y.%m.%d", "", ""),
        3 | 103 => ("%d/%m/%y", "", ""),
        4 | 104 => ("%d.%m.%y", "", ""),
        5 | 105 => ("%d-%m-%y", "", ""),
        6 | 106 => ("%d %b %y", "", ""),
        7 | 107 => ("%b %d, %y", "", ""),
        10 | 110 => ("%m-%d-%y", "", ""),
        11 | 111 => ("%y/%m/%d", "", ""),
        12 | 112 => ("%y%m%d", "", ""),
        _ => return None,
    };
    Some((if style > 100 { date.replace("%y", "%Y") } else { date.into() }, between, time))
}

pub fn check_style(style: i32) -> Result<()> {
    let unknown = || error!(FEATURE_NOT_SUPPORTED, "CONVERT style {style} is not supported").hint("Use FORMAT.");
    patterns(style).map(drop).ok_or_else(unknown)
}

impl Tsql {
    pub(super) fn write_time(&self, value: Typed, style: Option<i32>) -> Result<Typed> {
        let kind = value.kind();
        let style = style.unwrap_or(if kind.is_datetime() { 0 } else { 121 });
        check_style(style)?;
        let (date, between, time) = patterns(style).unwrap_or_default();
        let pattern = match kind {
            Kind::Date if !date.is_empty() => date,
            Kind::Time if !time.is_empty() => time.replace("%l", "%-I"),
            Kind::Date | Kind::Time => {
                bail!(INVALID_DATETIME_FORMAT, "the style {style} is not one for type {}", value.ty)
            }
            _ => format!("{date}{between}{time}"),
        };
        let pattern = pattern.replace(OLD_FRACTION, if kind.is_datetime() { OLD_FRACTION } else { FRACTION });
        let digits = Typed::int(if kind.is_datetime() { 3 } else { fraction_digits(value.facets).into() });
        let write = |at: Typed, pattern: &str| {
            self.kernel("write time", vec![at, Typed::text(pattern), digits.clone()], &SqlType::Text.into(), write)
        };
        if kind < Kind::Instant || time.is_empty() {
            return Ok(write(self.clock_reading(value)?, &pattern));
        }
        if style == 127 {
            let instant = self.lazily(value, &SqlType::TimestampTz.into(), Coercion::Explicit)?;
            return Ok(write(self.pg.call("timezone", vec![Typed::text("UTC"), instant])?, &format!("{pattern}Z")));
        }
        let space = if style == 126 { "" } else { " " };
        let text = write(self.clock_reading(value.clone())?, &format!("{pattern}{space}"));
        self.pg.operator("||", text, self.pg.call("offset text", vec![self.offset_minutes(value)?])?)
    }
}

fn write(call: Call) -> Result<ArrayRef> {
    each_row!(call, (at: Timestamp, pattern: Text, digits: Int4) -> Text = {
        let at = civil(at)?;
        let fraction = &format!("{:09}", at.nanosecond())[..digits as usize];
        let pointed = if fraction.is_empty() { String::new() } else { format!(".{fraction}") };
        let pattern = pattern
            .replace(ISO_FRACTION, if at.nanosecond() == 0 { "" } else { FRACTION })
            .replace(FRACTION, &pointed)
            .replace(OLD_FRACTION, &format!(":{fraction}"));
        at.format(&pattern).to_string()
    })
}
