//! The SQL that is sent to MySQL and MariaDB.
//!
//! Text is compared as UTF-8 bytes, since even the `_bin` collations ignore trailing spaces. A
//! statement that holds an `OPENQUERY` runs under the source's `sql_mode`, so nothing here uses a
//! backslash, a double quote, `||` or a `NOT` without parentheses.

mod digest;
mod functions;

use datafusion::scalar::ScalarValue;

use crate::source::dialect::digest::Digester;
use crate::source::dialect::{
    AMBIGUOUS_KEY, Dialect, Function, Key, Limits, Pattern, Purpose, Seek, Sql, Stored, Term, digits, fits_calendar,
    float, text,
};
use crate::sql;
use crate::types::{Numeric, SqlType, Value, Zone};

pub struct MySqlDialect {
    has_windows: bool,
}

impl MySqlDialect {
    pub fn of(has_windows: bool) -> &'static Self {
        if has_windows { &Self { has_windows: true } } else { &Self { has_windows: false } }
    }
}

/// How many bytes of a value MySQL is trusted to sort by. It looks at a value's first `max_sort_length` bytes, which
/// the session makes at least 1,024.
const SORTED_BYTES: u32 = 1020;

/// The digits that a sum may need beyond those of its terms.
const SUM_DIGITS: u8 = 12;

impl Dialect for MySqlDialect {
    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn marker(&self, _number: usize) -> String {
        "?".into()
    }

    fn limits(&self) -> Limits {
        Limits {
            parameters: 65_535,
            list: 100_000,
            tables: 61,
            full_join: false,
            windows: self.has_windows,
            window_extremes: false,
            hashes_expressions: false,
            ..Limits::USUAL
        }
    }

    fn literal(&self, value: &Value) -> String {
        if let Some(number) = float(value) {
            return format!("{number:e}");
        }
        let shown = value.to_text(Zone::UTC).unwrap_or_default();
        match &value.scalar {
            ScalarValue::Boolean(flag) => u8::from(*flag == Some(true)).to_string(),
            ScalarValue::Utf8(_) => format!("_utf8mb4 X'{}'", hex::encode(shown)),
            ScalarValue::Binary(Some(bytes)) => format!("X'{}'", hex::encode(bytes)),
            _ if value.ty.is_number() => shown,
            _ => format!("'{}'", shown.trim_end_matches("+00")),
        }
    }

    fn constant(&self, value: &Value) -> Option<Sql> {
        let operand = if value.is_null() { sql!("NULL") } else { sql!("{}", value) };
        Some(match &value.ty {
            SqlType::Bool | SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => operand,
            SqlType::Float4 | SqlType::Float8 if float(value).is_none_or(f64::is_finite) => operand,
            SqlType::Numeric(numeric) => sql!("CAST({} AS {})", operand, decimal(*numeric)?),
            ty if ty.is_text() || *ty == SqlType::Uuid => sql!("CONVERT({} USING utf8mb4)", operand),
            SqlType::Bytea => sql!("CAST({} AS BINARY)", operand),
            SqlType::Date if fits_calendar(value) => sql!("CAST({} AS DATE)", operand),
            SqlType::Timestamp | SqlType::TimestampTz if fits_calendar(value) => {
                sql!("CAST({} AS DATETIME(6))", operand)
            }
            _ => return None,
        })
    }

    /// Casts a decimal argument, because it is bound as a string, which would compare as a float.
    fn argument(&self, value: &Value, _place: &str) -> Sql {
        let bound = Sql::argument(value.clone());
        match value.ty {
            SqlType::Numeric(numeric) if let Some(ty) = decimal(numeric) => sql!("CAST({} AS {})", bound, ty),
            _ => bound,
        }
    }

    fn assigns_at_once(&self) -> bool {
        false
    }

    fn value(&self, stored: &Stored) -> Option<Sql> {
        let template = match (stored.base(), &stored.column.ty) {
            ("bit" | "year", _) => "({0} + 0)",
            // FLOAT(M,D) compares with a tolerance.
            (_, SqlType::Float4 | SqlType::Float8) if stored.column.native.contains(',') => return None,
            (_, ty) if ty.is_number() || *ty == SqlType::Bool => "{0}",
            (_, SqlType::Date | SqlType::Timestamp) => {
                "CASE WHEN YEAR({0}) > 0 AND DAYOFMONTH({0}) BETWEEN 1 AND DAYOFMONTH(LAST_DAY({0})) THEN {0} END"
            }
            (_, SqlType::TimestampTz) if stored.passthrough => {
                "TIMESTAMPADD(MICROSECOND, NULLIF(UNIX_TIMESTAMP({0}), 0) * 1000000, CAST('1970-01-01' AS DATETIME(6)))"
            }
            (_, SqlType::TimestampTz) => "CASE WHEN YEAR({0}) > 0 THEN {0} END",
            (_, SqlType::Char(_)) => "REPLACE(RTRIM(CONVERT({0} USING utf8mb4)), _utf8mb4 X'00', _utf8mb4 X'EFBFBD')",
            // MariaDB sorts a UUID's parts in another order, and PostgreSQL's is that of its text.
            (_, SqlType::Uuid) => "CONVERT({0} USING utf8mb4)",
            (_, ty) if ty.base().is_text() => "REPLACE(CONVERT({0} USING utf8mb4), _utf8mb4 X'00', _utf8mb4 X'EFBFBD')",
            (base, SqlType::Bytea) if base.ends_with("binary") || base.ends_with("blob") => "{0}",
            _ => return None,
        };
        Some(sql!(template, stored.sql))
    }

    /// Fetches an `OPENQUERY`'s `TIMESTAMP` in UTC. The text runs in the source's time zone, where an hour repeats each
    /// autumn.
    fn fetch(&self, stored: &Stored) -> Sql {
        let zoned = stored.passthrough && stored.column.ty == SqlType::TimestampTz;
        zoned.then(|| self.value(stored)).flatten().unwrap_or_else(|| stored.sql.clone())
    }

    fn adds_nulls(&self, stored: &Stored) -> bool {
        matches!(stored.column.ty, SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz)
    }

    fn key(&self, term: &Term, purpose: Purpose) -> Option<Key> {
        let (bytes, longest) = match &term.ty {
            ty if ty.is_text() => (text_bytes(term), term.width().map(|width| width.saturating_mul(4))),
            SqlType::Uuid => return Some(Key::new(text_bytes(term), "CONVERT({0} USING utf8mb4)")),
            SqlType::Bytea => (term.sql.clone(), term.stored.as_ref().and_then(Stored::size)),
            // Once the zero and invalid dates are filtered out, the column's index is in the order of its values.
            SqlType::Date | SqlType::Timestamp
                if !term.nullable
                    && let Some(stored) = &term.stored =>
            {
                let ordering = matches!(purpose, Purpose::Sort { .. } | Purpose::Extreme);
                return Some(Key::plain(if ordering { &stored.sql } else { &term.sql }));
            }
            _ => return Some(Key::plain(&term.sql)),
        };
        let sortable = longest.is_some_and(|bytes| bytes <= SORTED_BYTES);
        match (purpose, term.ty.is_text()) {
            (Purpose::Sort { .. }, _) if !sortable => None,
            // Grouping may sort, so a digest goes first to tell long values apart.
            (Purpose::Group, is_text) if !sortable => Some(Key::new(
                sql!("CONCAT(UNHEX(SHA2({0}, 256)), {0})", bytes),
                if is_text { "CONVERT(SUBSTRING({0}, 33) USING utf8mb4)" } else { "SUBSTRING({0}, 33)" },
            )),
            (_, true) => Some(Key::new(bytes, "CONVERT({0} USING utf8mb4)")),
            (_, false) => Some(Key::plain(&bytes)),
        }
    }

    fn rough_order(&self, term: &Term) -> Option<(Key, Sql)> {
        let bytes = self.key(term, Purpose::Order)?.sql;
        Some((Key::plain(&sql!("LEFT({}, {})", bytes, SORTED_BYTES)), sql!("LENGTH({}) > {}", bytes, SORTED_BYTES)))
    }

    fn seek(&self, stored: &Stored, seek: Seek) -> Option<Sql> {
        match (&stored.column.ty, seek) {
            (_, Seek::Unset) if self.adds_nulls(stored) => {
                Some(sql!("({0} IS NULL OR {0} < '1000-01-01')", stored.sql))
            }
            (SqlType::TimestampTz, _) if stored.passthrough => None,
            (SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz, _) => {
                seek.directly(stored, |value| self.constant(value))
            }
            _ if stored.base().ends_with("char") || stored.base().ends_with("text") => seek_text(stored, seek),
            (_, Seek::Prefix(_)) => None,
            _ if matches!(stored.base(), "enum" | "set") => seek_text(stored, seek),
            (_, Seek::Same(other)) if other.base() != stored.base() => None,
            // MariaDB warns of a text that is no value of the type, and in a write that is an error.
            _ if let Some(is_value) = text_type(stored.base()) => match seek {
                Seek::Same(other) => Some(sql!("{} = {}", stored.sql, other.sql)),
                _ => seek.among(stored, |value| is_value(&value.to_text(Zone::UTC)?).then(|| sql!("{}", value))),
            },
            _ => None,
        }
    }

    fn key_guard(&self, key: &Term, stored: &Stored) -> Option<Sql> {
        let is_unicode = |name: &String| ["utf", "ucs", "gb18030"].iter().any(|start| name.starts_with(start));
        let template = "CASE WHEN LOCATE(X'EFBFBD', CAST({0} AS BINARY)) > 0 THEN EXP(999 + LENGTH(CONCAT('{2}', {1}))) END IS NULL";
        stored.column.charset.as_ref().is_none_or(is_unicode).then(|| sql!(template, key, stored.sql, AMBIGUOUS_KEY))
    }

    fn is_case_blind(&self, stored: &Stored) -> bool {
        const ENDINGS: [&str; 7] = [
            "_general_ci",
            "_unicode_ci",
            "_unicode_520_ci",
            "4_0900_ai_ci",
            "4_0900_as_ci",
            "4_uca1400_ai_ci",
            "latin1_swedish_ci",
        ];
        stored.column.collation.as_ref().is_some_and(|name| ENDINGS.iter().any(|ending| name.ends_with(ending)))
    }

    fn like(&self, text: &Term, pattern: &Pattern) -> Option<Sql> {
        let pattern = Value::text(pattern.like("\\"));
        Some(sql!("{} COLLATE utf8mb4_bin LIKE {} ESCAPE '!'", text, pattern))
    }

    fn call(&self, function: Function, args: &[Term], returns: &SqlType) -> Option<Sql> {
        functions::call(function, args, returns)
    }

    fn digesters(&self) -> &'static [&'static dyn Digester] {
        &[&digest::Fields]
    }

    fn sum(&self, term: &Term, over: &Sql) -> Option<Term> {
        let sum = Term::new(sql!("SUM({}){}", term, over), SqlType::Float8);
        match &term.ty {
            SqlType::Float8 => Some(sum),
            SqlType::Int2 | SqlType::Int4 => Some(Term::new(sum.cast("SIGNED"), SqlType::Int8)),
            ty => {
                let total = digits(ty).map(|each| Numeric::computed(each.precision + SUM_DIGITS, each.scale))?;
                decimal(total).map(|_| Term { ty: SqlType::Numeric(total), ..sum })
            }
        }
    }
}

fn decimal(Numeric { precision, scale, .. }: Numeric) -> Option<Sql> {
    (precision <= 65 && scale <= 30).then(|| sql!("DECIMAL({}, {})", precision, scale))
}

fn text_bytes(term: &Term) -> Sql {
    match &term.constant {
        Some(value) if !value.is_null() => sql!("CAST({} AS BINARY)", value),
        _ => term.cast("BINARY"),
    }
}

/// For MariaDB's own types that travel as text, the test of whether a text is one of their values.
fn text_type(base: &str) -> Option<fn(&str) -> bool> {
    match base {
        "uuid" => Some(|text| text.len() == 36 && uuid::Uuid::try_parse(text).is_ok()),
        "inet4" => Some(|text| text.parse::<std::net::Ipv4Addr>().is_ok()),
        "inet6" => Some(|text| text.parse::<std::net::Ipv6Addr>().is_ok()),
        _ => None,
    }
}

fn seek_text(stored: &Stored, seek: Seek) -> Option<Sql> {
    match seek {
        Seek::Same(other) if stored.collates_like(other) => Some(sql!("{} = {}", stored.sql, other.sql)),
        Seek::Prefix(prefix) => {
            let pattern = in_charset(stored, &Pattern::starting(prefix).like("\\"))?;
            Some(sql!("{} LIKE {} ESCAPE '!'", stored.sql, pattern))
        }
        _ => seek.among(stored, |value| in_charset(stored, text(value)?)),
    }
}

/// A bound text, if the column's character set is sure to hold it. Comparing the column with any other text is an
/// error.
fn in_charset(stored: &Stored, text: &str) -> Option<Sql> {
    let holds = |c: char| match stored.column.charset.as_deref() {
        Some("utf8mb4" | "utf16" | "utf16le" | "utf32") => true,
        Some("utf8" | "utf8mb3" | "ucs2") => c <= '\u{ffff}',
        Some("latin1") => c.is_ascii() || ('\u{a0}'..='\u{ff}').contains(&c),
        Some("swe7") => c.is_ascii_alphanumeric(),
        _ => c.is_ascii(),
    };
    text.chars().all(holds).then(|| sql!("{}", Value::text(text)))
}
