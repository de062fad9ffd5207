//! Intervals as text: `1 year 2 mons 03:04:05`, the SQL standard's `1-2 3 4:05`, and ISO 8601.
//!
//! Months, days and microseconds are kept apart, because a month has no fixed number of days nor
//! a day of hours. Only a fraction spills into the next smaller field: `1.5 days` is `1 day 12:00`.

use datafusion::arrow::datatypes::IntervalMonthDayNano;

use super::calendar::{self, DAY, HOUR, MINUTE, SECOND};
use super::datetime::{Fault, read_clock};
use super::number::write_int;
use super::scan::{self, Scan};
use crate::error;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Micros(i64),
    Days(i64),
    Months(i64),
}

use Unit::{Days, Micros, Months};

const UNITS: [(Unit, &[&str]); 12] = [
    (Micros(1), &["us", "usec", "usecs", "usecond", "useconds", "microsecond", "microseconds"]),
    (Micros(1000), &["ms", "msec", "msecs", "msecond", "mseconds", "millisecond", "milliseconds"]),
    (Micros(SECOND), &["s", "sec", "secs", "second", "seconds"]),
    (Micros(MINUTE), &["m", "min", "mins", "minute", "minutes"]),
    (Micros(HOUR), &["h", "hr", "hrs", "hour", "hours"]),
    (Days(1), &["d", "day", "days"]),
    (Days(7), &["w", "week", "weeks"]),
    (Months(1), &["mon", "mons", "month", "months"]),
    (Months(12), &["y", "yr", "yrs", "year", "years"]),
    (Months(120), &["dec", "decs", "decade", "decades"]),
    (Months(1200), &["c", "cent", "century", "centuries"]),
    (Months(12_000), &["mil", "mils", "millennium", "millenniums", "millennia"]),
];

/// Makes an interval. Arrow counts nanoseconds, which limits the time part to about 292 years either way.
pub fn new(months: i32, days: i32, micros: i64) -> Result<IntervalMonthDayNano> {
    let nanos = micros.checked_mul(1000).ok_or_else(|| {
        error!(DATETIME_FIELD_OVERFLOW, "interval out of range")
            .detail("The hours, minutes and seconds of an interval may add up to 2,562,047 hours.")
    })?;
    Ok(IntervalMonthDayNano::new(months, days, nanos))
}

pub fn parse(text: &str) -> Result<IntervalMonthDayNano> {
    let mut sum = Sum::default();
    let read = match scan::trim(text).strip_prefix('P') {
        Some(designators) => sum.read_iso(Scan(designators)),
        None => sum.read_words(Scan(text)),
    };
    let fields = read.and_then(|()| match (sum.months.try_into(), sum.days.try_into(), sum.micros.try_into()) {
        _ if sum.seen == 0 => Err(Fault::Syntax),
        (Ok(months), Ok(days), Ok(micros)) => Ok((months, days, micros)),
        (Err(_), ..) => Err(Fault::Range),
        _ => Err(Fault::Field),
    });
    let (months, days, micros) = fields.map_err(|fault| fault.explain("interval", text))?;
    new(months, days, micros)
}

/// A number as its whole part and its fraction, which have the same sign.
type Amount = (i64, f64);

#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
    /// One bit for each of `UNITS`, none of which may be given twice.
    seen: u16,
}

impl Sum {
    fn add(&mut self, (whole, fraction): Amount, unit: Unit) -> Result<(), Fault> {
        self.claim(unit)?;
        if unit == Micros(SECOND) && fraction != 0.0 {
            [1, 1000].into_iter().try_for_each(|size| self.claim(Micros(size)))?;
        }
        let (field, size) = match unit {
            Micros(size) => (&mut self.micros, size),
            Days(size) => (&mut self.days, size),
            Months(size) => (&mut self.months, size),
        };
        *field += i128::from(whole) * i128::from(size);
        let part = fraction * size as f64;
        match unit {
            Months(1) => self.add_days(part * 30.0),
            Days(_) => self.add_days(part),
            Months(_) | Micros(_) => *field += part.round_ties_even() as i128,
        }
        Ok(())
    }

    fn add_days(&mut self, days: f64) {
        self.days += days as i128;
        self.micros += (days.fract() * DAY as f64).round_ties_even() as i128;
    }

    fn claim(&mut self, unit: Unit) -> Result<(), Fault> {
        let bit = 1 << UNITS.iter().position(|(known, _)| *known == unit).unwrap_or(0);
        let repeated = self.seen & bit != 0;
        self.seen |= bit;
        if repeated { Err(Fault::Syntax) } else { Ok(()) }
    }

    fn read_words(&mut self, mut scan: Scan) -> Result<(), Fault> {
        loop {
            scan.take(|byte| scan::is_space(byte) || byte == b'@' || byte == b',');
            if scan.0.is_empty() {
                return Ok(());
            }
            if scan::trim(scan.0).eq_ignore_ascii_case("ago") {
                (self.months, self.days, self.micros) = (-self.months, -self.days, -self.micros);
                return Ok(());
            }
            self.read_quantity(&mut scan)?;
        }
    }

    fn read_quantity(&mut self, scan: &mut Scan) -> Result<(), Fault> {
        let start = *scan;
        let sign = if scan.negative() { -1 } else { 1 };
        scan.spaces();
        let digits = scan.digits();
        if scan.peek() == Some(b':') {
            self.micros += i128::from(sign * read_clock(digits, scan)?);
            return [HOUR, MINUTE, SECOND, 1000, 1].into_iter().try_for_each(|size| self.claim(Micros(size)));
        }
        if scan.eat(b'-') {
            let (years, months) = (whole(digits)?, whole(scan.digits())?);
            self.add((sign * years, 0.0), Months(12))?;
            return if months < 12 { self.add((sign * months, 0.0), Months(1)) } else { Err(Fault::Field) };
        }
        *scan = start;
        let amount = read_amount(scan)?;
        self.add(amount, read_unit(scan)?)
    }

    /// Reads what follows the `P` of `P1Y2M3DT4H5M6S` or `P0001-02-03T04:05:06`.
    fn read_iso(&mut self, mut scan: Scan) -> Result<(), Fault> {
        let date = [(b'Y', Months(12)), (b'M', Months(1)), (b'D', Days(1)), (b'W', Days(7))];
        self.read_iso_half(&mut scan, &date, b'-')?;
        if scan.eat(b'T') {
            self.read_iso_half(
                &mut scan,
                &[(b'H', Micros(HOUR)), (b'M', Micros(MINUTE)), (b'S', Micros(SECOND))],
                b':',
            )?;
        }
        if scan.0.is_empty() { Ok(()) } else { Err(Fault::Syntax) }
    }

    fn read_iso_half(&mut self, scan: &mut Scan, units: &[(u8, Unit)], separator: u8) -> Result<(), Fault> {
        let mut ahead = *scan;
        let (digits, fraction) = (ahead.digits(), ahead.fraction());
        // The basic form, which is `YYYYMMDD` or `hhmmss`.
        if digits.len() == if separator == b'-' { 8 } else { 6 } && matches!(ahead.peek(), None | Some(b'T')) {
            let all = whole(digits)?;
            *scan = ahead;
            let amounts = [(all / 10_000, 0.0), (all / 100 % 100, 0.0), (all % 100, fraction)];
            return amounts.into_iter().zip(units).try_for_each(|(amount, (_, unit))| self.add(amount, *unit));
        }
        let mut by_place = units.iter().take(3);
        while !matches!(scan.peek(), None | Some(b'T')) {
            let amount = read_amount(scan)?;
            let unit = match units.iter().find(|(letter, _)| scan.eat(*letter)) {
                None if matches!(scan.peek(), None | Some(b'T')) || scan.eat(separator) => by_place.next(),
                lettered => lettered,
            };
            self.add(amount, unit.ok_or(Fault::Syntax)?.1)?;
        }
        Ok(())
    }
}

fn whole(digits: &str) -> Result<i64, Fault> {
    digits.parse().map_err(|_| if digits.is_empty() { Fault::Syntax } else { Fault::Field })
}

fn read_amount(scan: &mut Scan) -> Result<Amount, Fault> {
    let sign = if scan.negative() { -1 } else { 1 };
    scan.spaces();
    let digits = scan.digits();
    let whole = if digits.is_empty() && scan.peek() == Some(b'.') { 0 } else { whole(digits)? };
    Ok((sign * whole, sign as f64 * scan.fraction()))
}

/// Reads the unit after a number. A number without one is days if hours follow it, and otherwise seconds.
fn read_unit(scan: &mut Scan) -> Result<Unit, Fault> {
    scan.spaces();
    let mut ahead = *scan;
    let word = ahead.letters();
    if word.is_empty() || word.eq_ignore_ascii_case("ago") {
        ahead.negative();
        ahead.digits();
        let is_clock = ahead.peek() == Some(b':');
        ahead.fraction();
        ahead.spaces();
        return Ok(if is_clock || word.is_empty() && unit_named(ahead.letters()) == Some(Micros(HOUR)) {
            Days(1)
        } else {
            Micros(SECOND)
        });
    }
    *scan = ahead;
    unit_named(word).ok_or(Fault::Syntax)
}

fn unit_named(word: &str) -> Option<Unit> {
    UNITS.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(word))).map(|(unit, _)| *unit)
}

/// Writes in the `postgres` style, where a field after a negative one shows its plus sign.
pub fn write(interval: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let start = out.len();
    let mut after_negative = false;
    let mut begin_field = |value: i64, out: &mut Vec<u8>| {
        if out.len() > start {
            out.push(b' ');
        }
        if value < 0 || after_negative {
            out.push(if value < 0 { b'-' } else { b'+' });
        }
        after_negative = value < 0;
    };
    for (count, unit) in [(interval.months / 12, " year"), (interval.months % 12, " mon"), (interval.days, " day")] {
        if count != 0 {
            begin_field(count.into(), out);
            write_int(count.unsigned_abs(), out);
            out.extend(unit.as_bytes());
            out.extend((count != 1).then_some(b's'));
        }
    }
    let micros = interval.nanoseconds / 1000;
    if micros != 0 || out.len() == start {
        begin_field(micros, out);
        calendar::write_time(micros.unsigned_abs(), out);
    }
}
