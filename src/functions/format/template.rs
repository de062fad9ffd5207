//! Templates for dates and times, such as `FMDay, DD Mon YYYY`.

use std::rc::Rc;

use super::{take_literal, take_word};
use crate::error::Result;
use crate::functions::rows::Parse;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The patterns, each before any shorter one that it starts with.
#[rustfmt::skip]
const PATTERNS: &[&str] = &[
    "A.D.", "A.M.", "AD", "AM", "B.C.", "BC", "CC", "DAY", "Day", "DDD", "DD", "DY", "Dy", "D", "FF1", "FF2", "FF3",
    "FF4", "FF5", "FF6", "FX", "HH24", "HH12", "HH", "IDDD", "ID", "IW", "IYYY", "IYY", "IY", "I", "J", "MI", "MM",
    "MONTH", "Month", "MON", "Mon", "MS", "OF", "P.M.", "PM", "Q", "RM", "SSSSS", "SSSS", "SS", "TZH", "TZM", "TZ",
    "US", "WW", "W", "Y,YYY", "YYYY", "YYY", "YY", "Y",
];

#[derive(Clone)]
pub struct Template(pub Rc<[Item]>);

pub enum Item {
    Char { c: char, quoted: bool },
    Field(Field),
}

pub struct Field {
    /// The pattern, as it is spelled in [`PATTERNS`].
    pub pattern: &'static str,
    pub lower_case: bool,
    /// `FM`: no padding.
    pub compact: bool,
    /// The ordinal suffix, if there is one: true for `TH` and false for `th`.
    pub ordinal: Option<bool>,
}

impl Field {
    /// A capitalised word in the case of the pattern.
    pub fn cased(&self, word: &str) -> String {
        if self.lower_case {
            word.to_ascii_lowercase()
        } else if self.pattern.bytes().any(|c| c.is_ascii_lowercase()) {
            word.to_owned()
        } else {
            word.to_ascii_uppercase()
        }
    }
}

impl Parse for Template {
    fn parse(mut rest: &str) -> Result<Self> {
        let mut items = Vec::new();
        while !rest.is_empty() {
            let compact = take_word(&mut rest, "FM").is_some();
            let translated = !compact && take_word(&mut rest, "TM").is_some();
            match PATTERNS.iter().find_map(|pattern| Some((*pattern, take_word(&mut rest, pattern)?))) {
                Some((pattern, written)) => items.push(Item::Field(Field {
                    pattern,
                    lower_case: written != pattern,
                    compact: compact || (translated && matches!(pattern, "DAY" | "Day" | "MONTH" | "Month")),
                    ordinal: take_word(&mut rest, "TH").map(|written| written == "TH"),
                })),
                None => {
                    let quoted = rest.starts_with('"');
                    items.extend(take_literal(&mut rest).chars().map(|c| Item::Char { c, quoted }));
                }
            }
        }
        Ok(Self(items.into()))
    }
}
