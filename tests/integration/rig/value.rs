//! How a value is written in an expectation, and when two values count as equal.

use bigdecimal::BigDecimal;

/// How far a value may be from the expected one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    /// The text must be the same.
    Exact,
    /// The number must be the same, but not its trailing zeros. This is for a numeric with no fixed scale.
    AnyScale,
    /// The number may differ past its 12th significant digit. This is for quotients, averages and floats.
    TwelveDigits,
}

impl Tolerance {
    /// Compares two values as [`render`] writes them. An array is compared element by element.
    pub fn accepts(self, value: &str, expected: &str) -> bool {
        if value == expected {
            return true;
        }
        match (elements(value), elements(expected)) {
            (Some(values), Some(wanted)) => {
                values.len() == wanted.len() && values.iter().zip(wanted).all(|(a, b)| self.accepts(a, b))
            }
            _ => self.accepts_number(value, expected),
        }
    }

    fn accepts_number(self, value: &str, expected: &str) -> bool {
        let (Ok(value), Ok(expected)) = (value.parse::<BigDecimal>(), expected.parse::<BigDecimal>()) else {
            return false;
        };
        match self {
            Self::Exact => false,
            Self::AnyScale => value == expected,
            Self::TwelveDigits => (value - &expected).abs() * BigDecimal::from(10_u64.pow(12)) <= expected.abs(),
        }
    }
}

fn elements(array: &str) -> Option<Vec<&str>> {
    Some(array.strip_prefix('{')?.strip_suffix('}')?.split(',').collect())
}

/// Writes a value so that no other value is written alike, on one line and without a `|`.
///
/// NULL is `NULL`. Text that could be misread is quoted and escaped: `'NULL'`, `''`, `'a '`, `'a\nb'`, `'a\x7cb'`.
pub fn render(value: Option<&str>) -> String {
    let Some(text) = value else { return "NULL".into() };
    let is_plain = !["", "NULL"].contains(&text)
        && text.trim() == text
        && !text.starts_with('\'')
        && !text.contains(|letter: char| letter == '|' || letter.is_control());
    if is_plain {
        return text.into();
    }
    let escape = |letter: char| match letter {
        '|' => r"\x7c".to_owned(),
        _ if letter.is_control() || letter == '\'' || letter == '\\' => letter.escape_default().to_string(),
        _ => letter.to_string(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

/// Describes the first row that differs. A row is its rendered values with `|` between them.
/// A column that has no tolerance must be exact.
pub fn row_difference(rows: &[String], expected: &[String], tolerances: &[Tolerance]) -> Option<String> {
    let differs = |at: &usize| match (rows.get(*at), expected.get(*at)) {
        (Some(row), Some(wanted)) => !same_row(row, wanted, tolerances),
        _ => true,
    };
    let first = (0..rows.len().max(expected.len())).find(differs)?;
    let show = |rows: &[String]| format!("{} (of {} rows)", rows.get(first).map_or("missing", |row| row), rows.len());
    Some(format!("row {} is {}, expected {}", first + 1, show(rows), show(expected)))
}

fn same_row(row: &str, expected: &str, tolerances: &[Tolerance]) -> bool {
    let tolerances = tolerances.iter().chain(std::iter::repeat(&Tolerance::Exact));
    let mut columns = row.split('|').zip(expected.split('|')).zip(tolerances);
    row.split('|').count() == expected.split('|').count()
        && columns.all(|((value, wanted), tolerance)| tolerance.accepts(value, wanted))
}

#[test]
fn values_that_look_alike_are_written_apart() {
    let values = [None, Some("NULL"), Some("'NULL'"), Some(""), Some("''"), Some("a|b"), Some("a\n"), Some("é")];
    assert_eq!(values.map(render), ["NULL", "'NULL'", r"'\'NULL\''", "''", r"'\'\''", r"'a\x7cb'", r"'a\n'", "é"]);
}

#[test]
fn each_tolerance_excuses_only_what_it_names() {
    let verdicts = |value, expected| {
        [Tolerance::Exact, Tolerance::AnyScale, Tolerance::TwelveDigits].map(|each| each.accepts(value, expected))
    };
    assert_eq!(verdicts("{1.50,NULL}", "{1.5,NULL}"), [false, true, true]);
    assert_eq!(verdicts("9007199254740993.0000000001", "9007199254740993.0000000002"), [false, false, true]);
    assert_eq!(verdicts("0.333333333334", "0.333333333333"), [false; 3]);
    assert_eq!(verdicts("NULL", "0"), [false; 3]);
}
