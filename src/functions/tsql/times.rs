//! T-SQL's types of date and time: their ranges and steps, the conversions among them, and offsets.

use datafusion::arrow::array::ArrayRef;

use super::Tsql;
use super::kind::{DATETIME, DATETIME2, FLOAT, INT, Kind, fraction_digits};
use super::read_time::{DAY_ZERO, Order, Parsed, Reading};
use super::{styles, zones};
use crate::error::Result;
use crate::functions::builtin::Call;
use crate::functions::rows::Date;
use crate::functions::rows::{Float8, InZone, Int4, Text, Time, Timestamp, TimestampTz};
use crate::functions::table::Table;
use crate::functions::{Coercion, Typed};
use crate::types::calendar::{DAY, MINUTE, SECOND};
use crate::types::{DateOrder, Declared, Foreign, OffsetTime, SqlType, Subtype, Zone};
use crate::{bail, error};

/// What a value is rounded to, where that is not a number of digits.
const DATETIME_STEP: i32 = -1;
const MINUTE_STEP: i32 = -2;
/// Days since 1970.
const FIRST_DAY: i64 = -719_162;
const FIRST_DATETIME: i64 = -79_257;
const LAST_SMALLDATETIME: i64 = 39_968;
const LAST_DAY: i64 = 2_932_896;

pub fn define(table: &mut Table) {
    functions! { table;
        fn "offset text"(minutes: Int4) -> Text
            = format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60);
        try "read offset"(text: Text) -> Int4 = read_offset(text)?;
        fn "zone offset"(instant: TimestampTz, zone: InZone) -> Int4 = zone.offset_at(instant) / 60;
    }
}

fn step_of(to: &Declared) -> Typed {
    Typed::int(match Kind::of(&to.ty, to.facets) {
        Kind::DateTime => DATETIME_STEP,
        Kind::SmallDateTime => MINUTE_STEP,
        _ => fraction_digits(to.facets).into(),
    })
}

fn offset_type(like: &Typed) -> Declared {
    let digits = if like.kind().is_datetime() { 3 } else { fraction_digits(like.facets) };
    Declared::of(Foreign::DateTimeOffset.into(), Subtype::Digits(digits))
}

impl Tsql {
    pub(super) fn to_time(&self, value: Typed, to: &Declared, style: Option<i32>) -> Result<Typed> {
        let (from, target) = (value.kind(), Kind::of(&to.ty, to.facets));
        let timestamp = Declared::from(SqlType::Timestamp);
        if from == Kind::Text {
            style.map(styles::check_style).transpose()?;
            // A date is never rounded up to the next.
            let step = if target == Kind::Date { Typed::int(7) } else { step_of(to) };
            let args = vec![value, Typed::int(style.unwrap_or(0)), step];
            return match target {
                Kind::Offset => Ok(self.kernel("read offset time", args, to, read_offset_time)),
                Kind::Instant => self.pg.cast(args[0].clone(), &to.ty, Coercion::Explicit),
                _ => self.lazily(self.kernel("read time", args, &timestamp, read_time), to, Coercion::Explicit),
            };
        }
        if from.is_number() {
            let days = self.cast(value, &FLOAT, Coercion::Explicit)?;
            let at = self.kernel("time of days", vec![days], &timestamp, |call| {
                each_row!(call, (days: Float8) -> Timestamp = DAY_ZERO.saturating_add((days * DAY as f64).round() as i64))
            });
            return Ok(self.fitted(at, to));
        }
        match (from, target) {
            (_, Kind::Instant) => self.lazily(value, to, Coercion::Explicit),
            (_, Kind::Offset) => {
                let minutes = if from >= Kind::Instant { self.offset_minutes(value.clone())? } else { Typed::int(0) };
                let local = self.fitted(self.clock_reading(value)?, &Declared { ty: timestamp.ty, ..*to });
                Ok(self.with_offset(local, minutes, to))
            }
            (Kind::Date, Kind::Date) | (Kind::Date, Kind::DateTime2) => self.lazily(value, to, Coercion::Explicit),
            (_, Kind::Date) => self.lazily(self.clock_reading(value)?, to, Coercion::Explicit),
            _ => {
                let at = self.fitted(self.clock_reading(value)?, &Declared { ty: timestamp.ty, ..*to });
                self.lazily(at, to, Coercion::Explicit)
            }
        }
    }

    /// Rounds a timestamp to the step of a type, and holds it to the type's range.
    pub(super) fn fitted(&self, at: Typed, to: &Declared) -> Typed {
        match step_of(to) {
            step if step.literal_int() >= Some(6) => at.with(to.facets),
            step => self.kernel(
                "fit time",
                vec![at, step],
                to,
                |call| each_row!(call, (at: Timestamp, step: Int4) -> Timestamp = fit(at, 0, step)?),
            ),
        }
    }

    /// Holds a date or a timestamp to the years from 1 to 9999.
    pub(super) fn within_years(&self, at: Typed) -> Typed {
        let own = at.declaration();
        match at.ty {
SqlType::Date => self.kernel("within years", vec![at], &own, |call| each_row!(call, (day: Date) -> Date = fit(i64::from(day).saturating_mul(DAY), 0, 7).map(|_| day)?)),
SqlType::Timestamp => self.kernel("within years", vec![at], &own, |call| each_row!(call, (at: Timestamp) -> Timestamp = fit(at, 0, 7)?)),
_ => at,
}
    }

    /// What the clock shows, as a timestamp. A time of day is on 1900-01-01.
    pub(super) fn clock_reading(&self, value: Typed) -> Result<Typed> {
        let timestamp = Declared::from(SqlType::Timestamp);
        refuse_lost_offset(&value)?;
        match value.kind() {
            Kind::Time => Ok(self.kernel(
                "time in 1900",
                vec![value],
                &timestamp,
                |call| each_row!(call, (time: Time) -> Timestamp = DAY_ZERO + time),
            )),
            Kind::Offset => Ok(self.kernel(
                "clock reading",
                vec![value],
                &timestamp,
                |call| each_row!(call, (text: Text) -> Timestamp = OffsetTime::held(text)?.local),
            )),
            _ => self.lazily(value, &timestamp, Coercion::Explicit),
        }
    }

    pub(super) fn offset_minutes(&self, value: Typed) -> Result<Typed> {
        refuse_lost_offset(&value)?;
        match value.kind() {
            Kind::Instant => self.pg.call("zone offset", vec![value]),
            Kind::Offset => Ok(self.kernel(
                "own offset",
                vec![value],
                &INT,
                |call| each_row!(call, (text: Text) -> Int4 = OffsetTime::held(text)?.east / 60),
            )),
            _ => Ok(self.null_if(Typed::new(value.expr.is_null(), SqlType::Bool), Typed::int(0))),
        }
    }

    pub(super) fn with_offset(&self, local: Typed, minutes: Typed, to: &Declared) -> Typed {
        self.kernel(
            "with offset",
            vec![local, minutes],
            to,
            |call| each_row!(call, (local: Timestamp, minutes: Int4) -> Text = offset_time(local, minutes)?.to_text()),
        )
    }

    /// An offset that is given as minutes, or as text such as `-05:00`.
    fn given_offset(&self, offset: Typed) -> Result<Typed> {
        match offset.kind() {
            Kind::Text => self.pg.call("read offset", vec![self.as_text(offset)?]),
            _ => self.cast(offset, &INT, Coercion::Implicit),
        }
    }

    /// Makes text a `datetimeoffset`, and a number a `datetime`, as the date functions do.
    pub(super) fn moment(&self, value: Typed) -> Result<Typed> {
        match value.kind() {
            Kind::Text if value.is_open() => self.cast(value, &DATETIME2, Coercion::Implicit),
            Kind::Text => self.cast(value, &SqlType::from(Foreign::DateTimeOffset).into(), Coercion::Implicit),
            kind if kind.is_number() => self.cast(value, &DATETIME, Coercion::Implicit),
            _ => Ok(value),
        }
    }

    /// `TODATETIMEOFFSET`: the same reading of the clock, with this offset.
    pub(super) fn to_offset_time(&self, at: Typed, offset: Typed) -> Result<Typed> {
        let at = self.moment(at)?;
        Ok(self.with_offset(self.clock_reading(at.clone())?, self.given_offset(offset)?, &offset_type(&at)))
    }

    fn instant(&self, at: Typed) -> Result<Typed> {
        let at =
            if at.kind() < Kind::Instant { self.cast(at.clone(), &offset_type(&at), Coercion::Implicit)? } else { at };
        self.lazily(at, &SqlType::TimestampTz.into(), Coercion::Explicit)
    }

    /// The reading of a clock in UTC.
    pub(super) fn in_utc(&self, at: Typed) -> Result<Typed> {
        if at.kind() < Kind::Instant {
            Ok(at)
        } else {
            self.pg.call("timezone", vec![Typed::text("UTC"), self.instant(at)?])
        }
    }

    /// `SWITCHOFFSET`: the same instant, with this offset.
    pub(super) fn switch_offset(&self, at: Typed, offset: Typed) -> Result<Typed> {
        let at = self.moment(at)?;
        let args = vec![self.instant(at.clone())?, self.given_offset(offset)?];
        Ok(self.kernel("switch offset", args, &offset_type(&at), |call| {
            each_row!(call, (instant: TimestampTz, minutes: Int4) -> Text = {
                offset_time(instant.saturating_add(i64::from(minutes) * MINUTE), minutes)?.to_text()
            })
        }))
    }

    /// `AT TIME ZONE`. A time without an offset is taken to be in that zone.
    pub(super) fn at_time_zone(&self, at: Typed, zone: Typed) -> Result<Typed> {
        let (to, zone) = (offset_type(&at), self.as_text(zone)?);
        Ok(match at.kind() {
            Kind::Instant | Kind::Offset => self.kernel("move to zone", vec![self.instant(at)?, zone], &to, |call| {
                each_row!(call, (instant: TimestampTz, zone: Text) -> Text = OffsetTime::in_zone(instant, zones::named(zone)?).to_text())
            }),
            Kind::SmallDateTime | Kind::DateTime | Kind::DateTime2 => self.kernel("place in zone", vec![at, zone], &to, |call| {
                each_row!(call, (local: Timestamp, zone: Text) -> Text = placed(local, zones::named(zone)?).to_text())
            }),
            _ => bail!(DATATYPE_MISMATCH, "AT TIME ZONE does not take a value of type {}", at.ty),
        })
    }

    pub(super) fn days_since_1900(&self, at: Typed) -> Typed {
        self.kernel(
            "days since 1900",
            vec![at],
            &FLOAT,
            |call| each_row!(call, (at: Timestamp) -> Float8 = at.saturating_sub(DAY_ZERO) as f64 / DAY as f64),
        )
    }

    /// `+` or `-` with a `datetime`, where each side counts as its time since 1900.
    pub(super) fn add_times(&self, symbol: &str, left: Typed, right: Typed) -> Result<Typed> {
        let own = if left.kind() >= right.kind() { left.declaration() } else { right.declaration() };
        let [left, right] = [left, right].map(|side| self.cast(side, &own, Coercion::Implicit));
        let args = vec![left?, right?, Typed::int(if symbol == "-" { -1 } else { 1 }), step_of(&own)];
        Ok(self.kernel("add times", args, &own, |call| {
            each_row!(call, (left: Timestamp, right: Timestamp, sign: Int4, step: Int4) -> Timestamp = {
                fit(left.saturating_add(right.saturating_sub(DAY_ZERO).saturating_mul(sign.into())), 0, step)?
            })
        }))
    }
}

fn refuse_lost_offset(value: &Typed) -> Result<()> {
    if value.facets.is(Subtype::LostOffset) {
        return Err(error!(FEATURE_NOT_SUPPORTED, "a source's datetimeoffset arrives without its offset")
            .hint("Give it one with AT TIME ZONE or SWITCHOFFSET, or convert it in an OPENQUERY text."));
    }
    Ok(())
}

/// Of a time that comes twice, SQL Server takes the first.
fn placed(local: i64, zone: Zone) -> OffsetTime {
    let instant = zone.to_instant(local);
    let earlier = local.saturating_sub(i64::from(zone.offset_at(instant.saturating_sub(DAY))) * SECOND);
    OffsetTime::in_zone(if zone.to_local(earlier) == local { earlier } else { instant }, zone)
}

fn offset_time(local: i64, minutes: i32) -> Result<OffsetTime> {
    if minutes.unsigned_abs() > 14 * 60 {
        bail!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "an offset must be within 14 hours");
    }
    Ok(OffsetTime { local: fit(local, 0, 7)?, east: minutes * 60 })
}

fn read_offset(text: &str) -> Result<i32> {
    let reading = Reading { order: Order::Ymd, year_digits: None, is_datetime: false };
    let parsed = reading.read(&format!("00:00 {text}")).ok().filter(|_| text.starts_with(['+', '-']));
    parsed
        .map(|parsed| parsed.east / 60)
        .ok_or_else(|| error!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "\"{text}\" is no offset"))
}

/// Rounds a time, with `nanoseconds` more, to a step. A seventh digit of a second is dropped and never rounded, so that
/// the last moment of a day stays in it.
fn fit(at: i64, nanoseconds: i64, step: i32) -> Result<i64> {
    let (day, time) = (at.div_euclid(DAY), at.rem_euclid(DAY) * 1000 + nanoseconds);
    let nearest = |value: i64, unit: i64| (value + unit / 2) / unit;
    // A `datetime` counts three hundredths of a second, and is shown to the nearest thousandth.
    let in_ticks = || nearest(nearest(time * 3, 10_000_000) * 10, 3) * 1000;
    let (time, days) = match step {
        DATETIME_STEP => (in_ticks(), FIRST_DATETIME..=LAST_DAY),
        MINUTE_STEP => (nearest(in_ticks(), MINUTE) * MINUTE, DAY_ZERO / DAY..=LAST_SMALLDATETIME),
        7.. => (time / 1000, FIRST_DAY..=LAST_DAY),
        digits => {
            let unit = 10_i64.pow(9 - digits.cast_unsigned());
            // At the end of time there is nothing to round up to.
            (
                Some(nearest(time, unit) * unit / 1000)
                    .filter(|time| day < LAST_DAY || *time < DAY)
                    .unwrap_or(DAY - unit / 1000),
                FIRST_DAY..=LAST_DAY,
            )
        }
    };
    if !days.contains(&(day + time / DAY)) {
        bail!(DATETIME_FIELD_OVERFLOW, "the date is out of range for its type");
    }
    Ok(day * DAY + time)
}

fn read(call: Call, text: &str, style: i32, step: i32) -> Result<OffsetTime> {
    let order = if call.date_order == DateOrder::Dmy { Order::Dmy } else { Order::Mdy };
    let Parsed { day, nanoseconds, east } = Reading::of_style(style, order, step < 0).read(text)?;
    Ok(OffsetTime { local: fit(day, nanoseconds, step)?, east })
}

fn read_time(call: Call) -> Result<ArrayRef> {
    each_row!(call, (text: Text, style: Int4, step: Int4) -> Timestamp = read(call, text, style, step)?.local)
}

fn read_offset_time(call: Call) -> Result<ArrayRef> {
    each_row!(call, (text: Text, style: Int4, step: Int4) -> Text = read(call, text, style, step)?.to_text())
}
