//! Remote SQL under construction: text and values, kept apart until the statement is sent.
//!
//! Text comes from `&'static str` templates, numbers and quoted names, so the compiler ensures that a user's string can
//! enter only as a [`Value`]. A value's SQL is one operand, in parentheses where it needs them. A condition is a bare
//! comparison, or is in parentheses.

use std::borrow::Cow;

use super::Dialect;
use crate::types::Value;

/// Fills a template. `{}` takes the next argument and `{1}` the second.
#[macro_export]
macro_rules! sql {
    ($template:expr $(, $argument:expr)* $(,)?) => {
        $crate::source::dialect::Sql::fill($template, &[$(&$argument),*])
    };
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sql {
    pieces: Vec<Piece>,
    case_depth: usize,
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(Cow<'static, str>),
    /// A value that is bound, unless the statement has more values than its source takes.
    Value(Value),
    /// A value that is always bound.
    Argument(Value),
}

/// The forms that add to the `CASE` depth. SQL Server counts all three as `CASE`.
const CASE_FORMS: [&str; 3] = ["CASE ", "COALESCE(", "NULLIF("];

impl Sql {
    pub fn fill(template: &'static str, arguments: &[&dyn Fragment]) -> Self {
        let mut sql = Self::default();
        let (mut rest, mut next) = (template, 0);
        while let Some((before, (index, after))) =
            rest.split_once('{').and_then(|(before, tail)| Some((before, tail.split_once('}')?)))
        {
            before.append_to(&mut sql);
            arguments[index.parse().unwrap_or(next)].append_to(&mut sql);
            (rest, next) = (after, next + 1);
        }
        rest.append_to(&mut sql);
        sql.case_depth += usize::from(CASE_FORMS.iter().any(|form| template.contains(form)));
        sql
    }

    pub fn name(dialect: &(impl Dialect + ?Sized), name: &str) -> Self {
        Self::verbatim(dialect.quote(name))
    }

    /// Text that is SQL already, such as an `OPENQUERY`'s.
    pub fn verbatim(text: String) -> Self {
        Self { pieces: vec![Piece::Text(text.into())], case_depth: 0 }
    }

    pub fn argument(value: Value) -> Self {
        Self { pieces: vec![Piece::Argument(value)], case_depth: 0 }
    }

    pub fn join<F: Fragment>(separator: &'static str, parts: impl IntoIterator<Item = F>) -> Self {
        let mut sql = Self::default();
        for (position, part) in parts.into_iter().enumerate() {
            if position > 0 {
                separator.append_to(&mut sql);
            }
            part.append_to(&mut sql);
        }
        sql
    }

    /// As [`Self::join`], in parentheses if there are several: conditions with ` AND `, or a row with `, `.
    pub fn connect(connective: &'static str, conditions: Vec<Self>) -> Self {
        let several = conditions.len() > 1;
        sql!(if several { "({})" } else { "{}" }, Self::join(connective, conditions))
    }

    /// `operand = item`, or `operand IN (items)`.
    pub fn one_of(operand: &Self, items: Vec<Self>) -> Self {
        sql!(if items.len() == 1 { "{} = {}" } else { "{} IN ({})" }, operand, Self::join(", ", items))
    }

    /// A measure of the SQL's length: its number of pieces.
    pub fn size(&self) -> usize {
        self.pieces.len()
    }

    pub fn case_depth(&self) -> usize {
        self.case_depth
    }

    pub fn parameters(&self) -> usize {
        self.pieces.iter().filter(|piece| !matches!(piece, Piece::Text(_))).count()
    }

    /// The statement's text and its parameters.
    pub fn render(&self, dialect: &dyn Dialect) -> (String, Vec<Value>) {
        let spell = self.parameters() > dialect.limits().parameters;
        let (mut text, mut parameters) = (String::new(), Vec::new());
        for piece in &self.pieces {
            match piece {
                Piece::Text(piece) => text.push_str(piece),
                Piece::Value(value) if spell => text.push_str(&dialect.literal(value)),
                Piece::Value(value) | Piece::Argument(value) => {
                    parameters.push(value.clone());
                    text.push_str(&dialect.marker(parameters.len()));
                }
            }
        }
        (text, parameters)
    }
}

/// What may fill a `{}` in a template of [`sql!`].
pub trait Fragment {
    fn append_to(&self, sql: &mut Sql);
}

impl Fragment for Sql {
    fn append_to(&self, sql: &mut Sql) {
        sql.pieces.extend_from_slice(&self.pieces);
        sql.case_depth = sql.case_depth.max(self.case_depth);
    }
}

impl Fragment for &'static str {
    fn append_to(&self, sql: &mut Sql) {
        if !self.is_empty() {
            sql.pieces.push(Piece::Text(Cow::Borrowed(self)));
        }
    }
}

impl Fragment for Value {
    fn append_to(&self, sql: &mut Sql) {
        sql.pieces.push(Piece::Value(self.clone()));
    }
}

impl<F: Fragment> Fragment for Option<F> {
    fn append_to(&self, sql: &mut Sql) {
        if let Some(fragment) = self {
            fragment.append_to(sql);
        }
    }
}

impl<F: Fragment> Fragment for &F {
    fn append_to(&self, sql: &mut Sql) {
        (**self).append_to(sql);
    }
}

macro_rules! numbers_are_fragments {
    ($($number:ty),+) => {$(
        impl Fragment for $number {
            fn append_to(&self, sql: &mut Sql) {
                sql.pieces.push(Piece::Text(self.to_string().into()));
            }
        }
    )+};
}

numbers_are_fragments!(u8, u32, i64, usize);
