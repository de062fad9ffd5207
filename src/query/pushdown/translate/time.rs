//! Dates and times: buckets, fields and time zones.
//!
//! A function of a `timestamptz` is that function of its wall-clock time, so a dialect needs only
//! the two conversions, in whichever zones it can do them.

use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use datafusion::scalar::ScalarValue;

use super::{Scope, constant};
use crate::functions::Builtin;
use crate::source::dialect::{Field, Function, Term, Unit};
use crate::types::calendar::{DAY, SECOND};
use crate::types::{SqlType, Value, Zone};

/// The parts of `to_char` formats that name buckets, and their digits.
const FORMAT_FIELDS: [(&str, Field, u8); 7] = [
    ("YYYY", Field::Year, 4),
    ("MM", Field::Month, 2),
    ("DD", Field::Day, 2),
    ("HH24", Field::Hour, 2),
    ("MI", Field::Minute, 2),
    ("SS", Field::WholeSecond, 2),
    ("Q", Field::Quarter, 1),
];

impl Scope<'_> {
    /// Translates a call whose result depends on the connection's time zone.
    pub(super) fn in_zone(&self, builtin: &Builtin, zone: Zone, args: &[Expr], mut terms: Vec<Term>) -> Option<Term> {
        let zone = if is_utc(zone) { Zone::UTC } else { zone };
        let unit = args.first().and_then(constant::text);
        let by_wall_clock = match builtin.name {
            "cast" => [&builtin.args[0], &builtin.returns].iter().all(|ty| is_day_or_time(ty)),
            // Below a day, PostgreSQL keeps the offset that the time had.
            "date_trunc" => zone == Zone::UTC || truncation(unit?)? >= Unit::Day,
            "extract" | "date_part" => field(unit?).is_some(),
            "to_char" => true,
            _ => false,
        };
        if !by_wall_clock {
            return None;
        }
        for term in terms.iter_mut().filter(|term| term.ty == SqlType::TimestampTz) {
            *term = self.call(Function::ToLocal(zone), std::slice::from_ref(term), SqlType::Timestamp).ok()?;
        }
        let local = |ty: &SqlType| if *ty == SqlType::TimestampTz { SqlType::Timestamp } else { ty.clone() };
        let signature: Vec<SqlType> = builtin.args.iter().map(local).collect();
        let result = self.spell(builtin.name, &signature, &local(&builtin.returns), builtin.can_fail, args, &terms)?;
        match builtin.returns {
            SqlType::TimestampTz => self.call(Function::ToInstant(zone), &[result], SqlType::TimestampTz).ok(),
            _ => Some(result),
        }
    }

    pub(super) fn time_call(&self, name: &str, args: &[Expr], terms: &[Term], returns: &SqlType) -> Option<Term> {
        let word = |position: usize| constant::text(args.get(position)?);
        match (name, terms) {
            ("-", [later, earlier]) if later.ty == SqlType::Date && earlier.ty == SqlType::Date => {
                self.call(Function::DaysBetween, terms, SqlType::Int4).ok()
            }
            ("date_trunc", [_, time]) => self
                .call(Function::Truncate(truncation(word(0)?)?), std::slice::from_ref(time), SqlType::Timestamp)
                .ok(),
            ("extract" | "date_part", [_, time]) => self.cast(self.extract(field(word(0)?)?, time)?, returns).ok(),
            ("to_char", [time, _]) => self.format(time, word(1)?),
            _ => None,
        }
    }

    fn extract(&self, field: Field, time: &Term) -> Option<Term> {
        let in_date = !matches!(field, Field::Hour | Field::Minute | Field::WholeSecond);
        let term = self.call(Function::Extract(field), std::slice::from_ref(time), SqlType::Int4).ok()?;
        (in_date || time.ty == SqlType::Timestamp).then_some(term)
    }

    /// Translates `to_char` for a format of numeric fields with punctuation between them, so that no field is part of a
    /// longer word.
    fn format(&self, time: &Term, format: &str) -> Option<Term> {
        let mut parts = Vec::new();
        for piece in format.split_inclusive(['-', '/', ':', '.', ' ']) {
            let word = piece.trim_end_matches(['-', '/', ':', '.', ' ']);
            let (_, field, width) = FORMAT_FIELDS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(word))?;
            let ty = SqlType::Varchar(Some((*width).into()));
            parts.push(self.call(Function::ZeroPad(*width), &[self.extract(*field, time)?], ty).ok()?);
            if let Some(mark) = piece.get(word.len()..).filter(|mark| !mark.is_empty()) {
                parts.push(self.constant(Value::text(mark)).ok()?);
            }
        }
        self.concat(&parts).filter(|_| !parts.is_empty())
    }
}

fn is_utc(zone: Zone) -> bool {
    match zone {
        Zone::Named(named) => matches!(named.name(), "UTC" | "Etc/UTC" | "GMT" | "Etc/GMT"),
        Zone::Fixed(offset) => offset == 0,
        Zone::Standard(_) => false,
    }
}

fn is_day_or_time(ty: &SqlType) -> bool {
    matches!(ty, SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz)
}

fn truncation(unit: &str) -> Option<Unit> {
    Some(match unit {
        "second" => Unit::Second,
        "minute" => Unit::Minute,
        "hour" => Unit::Hour,
        "day" => Unit::Day,
        "week" => Unit::Week,
        "month" => Unit::Month,
        "quarter" => Unit::Quarter,
        "year" => Unit::Year,
        _ => return None,
    })
}

fn field(unit: &str) -> Option<Field> {
    Some(match unit {
        "year" => Field::Year,
        "quarter" => Field::Quarter,
        "month" => Field::Month,
        "week" => Field::IsoWeek,
        "day" => Field::Day,
        "doy" => Field::DayOfYear,
        "dow" => Field::DayOfWeek,
        "hour" => Field::Hour,
        "minute" => Field::Minute,
        _ => return None,
    })
}

/// Moves a cast from a column to the constant that it is compared with, so that an index can serve
/// and the source needs no time zone: `CAST(placed AS timestamptz) > now()` becomes `placed > <the
/// wall-clock time>`.
pub fn without_cast(left: &Expr, operator: Operator, right: &Expr) -> Option<Expr> {
    let (builtin, [inner]) = Builtin::of(left).filter(|(builtin, _)| builtin.name == "cast")? else { return None };
    let compare =
        |operator, scalar| Expr::BinaryExpr(BinaryExpr::new(inner.clone().into(), operator, lit(scalar).into()));
    let timestamp = |micros| ScalarValue::TimestampMicrosecond(Some(micros), None);
    let local = match (builtin.args.first()?, right.as_literal()?) {
        (SqlType::Timestamp, ScalarValue::Date32(Some(day))) => {
            let (start, end) = (i64::from(*day).checked_mul(DAY)?, (i64::from(*day) + 1).checked_mul(DAY)?);
            let bound = |operator, micros| compare(operator, timestamp(micros));
            return Some(match operator {
                Operator::Eq => bound(Operator::GtEq, start).and(bound(Operator::Lt, end)),
                Operator::GtEq | Operator::Lt => bound(operator, start),
                Operator::Gt => bound(Operator::GtEq, end),
                Operator::LtEq => bound(Operator::Lt, end),
                _ => return None,
            });
        }
        (SqlType::Date, ScalarValue::TimestampMicrosecond(Some(local), None)) => *local,
        (SqlType::Date | SqlType::Timestamp, ScalarValue::TimestampMicrosecond(Some(instant), Some(_))) => {
            steady_local(builtin.zone?, *instant)?
        }
        _ => return None,
    };
    if builtin.args.first()? == &SqlType::Timestamp {
        return Some(compare(operator, timestamp(local)));
    }
    let finite = local != i64::MIN && local != i64::MAX;
    let day = ScalarValue::Date32(Some(i32::try_from(local.div_euclid(DAY)).ok().filter(|_| finite)?));
    match operator {
        _ if local.rem_euclid(DAY) == 0 => Some(compare(operator, day)),
        Operator::Gt | Operator::GtEq => Some(compare(Operator::Gt, day)),
        Operator::Lt | Operator::LtEq => Some(compare(Operator::LtEq, day)),
        _ => None,
    }
}

/// The wall-clock time of an instant, unless it is so near a change of offset that wall-clock times are out of order.
fn steady_local(zone: Zone, instant: i64) -> Option<i64> {
    let offset = |shift: i64| Some(zone.offset_at(instant.checked_add(shift)?));
    let change = (offset(DAY)? - offset(-DAY)?).unsigned_abs();
    let reach = i64::from(change) * SECOND;
    (offset(-reach)? == offset(reach)?).then(|| zone.to_local(instant))
}
