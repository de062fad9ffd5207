//! What the readers of text share: a cursor that allocates nothing, and their common error.

use crate::error;
use crate::error::Error;

pub fn invalid(type_name: impl std::fmt::Display, text: &str) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {type_name}: \"{text}\"")
}

/// C's `isspace`, which unlike Rust's counts the vertical tab.
pub fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(|c| u8::try_from(c).is_ok_and(is_space))
}

/// The text that is still to be read.
#[derive(Clone, Copy)]
pub struct Scan<'a>(pub &'a str);

impl<'a> Scan<'a> {
    pub fn peek(&self) -> Option<u8> {
        self.0.bytes().next()
    }

    /// Skips an ASCII character if it comes next, and says whether it did.
    pub fn eat(&mut self, wanted: u8) -> bool {
        self.0.strip_prefix(char::from(wanted)).map(|rest| self.0 = rest).is_some()
    }

    /// Takes ASCII characters for as long as they are wanted.
    pub fn take(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let length = self.0.bytes().take_while(|byte| byte.is_ascii() && wanted(*byte)).count();
        let taken;
        (taken, self.0) = self.0.split_at(length);
        taken
    }

    pub fn digits(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_digit())
    }

    pub fn letters(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_alphabetic())
    }

    pub fn spaces(&mut self) {
        self.take(is_space);
    }

    /// Skips a sign if there is one, and says whether it was a minus.
    pub fn negative(&mut self) -> bool {
        !self.eat(b'+') && self.eat(b'-')
    }

    /// Takes a decimal point and its digits, or gives 0 if no point comes next.
    pub fn fraction(&mut self) -> f64 {
        let start = *self;
        if self.eat(b'.') {
            self.digits();
        }
        self.since(start).parse().unwrap_or(0.0)
    }

    /// What was read since the cursor stood at `start`.
    pub fn since(&self, start: Self) -> &'a str {
        &start.0[..start.0.len() - self.0.len()]
    }
}
