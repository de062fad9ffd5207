//! `to_char`, `to_date`, `to_timestamp` and `to_number`: values to and from text by a template.
//!
//! Names and symbols are those of the C locale.

mod number;
mod read_time;
mod template;
mod write_time;

use super::table::Table;

pub fn define(table: &mut Table) {
    number::define(table);
    read_time::define(table);
    write_time::define(table);
}

/// Takes what a template copies as it is: a quoted run, or else one character.
fn take_literal(rest: &mut &str) -> String {
    let mut chars = rest.chars();
    let mut text = String::new();
    match chars.next() {
        Some('"') => {
            while let Some(c) = chars.next().filter(|c| *c != '"') {
                text.push(if c == '\\' { chars.next().unwrap_or(c) } else { c });
            }
        }
        Some('\\') if chars.as_str().starts_with('"') => text.extend(chars.next()),
        other => text.extend(other),
    }
    *rest = chars.as_str();
    text
}

/// Takes `word` if it comes next, all in upper or all in lower case.
fn take_word<'a>(rest: &mut &'a str, word: &str) -> Option<&'a str> {
    let (head, tail) = rest.split_at_checked(word.len())?;
    (head == word || head == word.to_ascii_lowercase()).then(|| {
        *rest = tail;
        head
    })
}

/// The `st`, `nd`, `rd` or `th` after some digits.
fn ordinal_suffix(digits: &str, upper: bool) -> String {
    let suffix = match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    };
    if upper { suffix.to_ascii_uppercase() } else { suffix.to_owned() }
}

/// The Roman numeral for a number from 1 to 3999.
fn roman(number: usize) -> String {
    const DIGITS: [&str; 10] = ["", "a", "aa", "aaa", "ab", "b", "ba", "baa", "baaa", "ac"];
    let places = [(1000, ["M", "", ""]), (100, ["C", "D", "M"]), (10, ["X", "L", "C"]), (1, ["I", "V", "X"])];
    let place = |(unit, letters): (usize, [&'static str; 3])| {
        DIGITS[number / unit % 10].bytes().map(move |step| letters[usize::from(step - b'a')])
    };
    places.into_iter().flat_map(place).collect()
}
