//! Literals and parameters, and expressions that can be worked out while binding.

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, DateTimeField};

use super::{Binder, Parameters, unsupported};
use crate::error;
use crate::error::Result;
use crate::functions::{Coercion, Typed, placeholders};
use crate::query::nodes;
use crate::query::plan_cache::Source;
use crate::types::{Facets, Subtype};
use crate::types::{SqlType, Value};

fn untyped(text: impl Into<String>) -> Typed {
    Value { ty: SqlType::Unknown, ..Value::text(text) }.into()
}

impl Binder<'_> {
    pub(super) fn literal(&self, value: &ast::Value) -> Result<Typed> {
        use ast::Value as V;
        Ok(match value {
            V::Null => Value::null(SqlType::Unknown).into(),
            V::Boolean(truth) => Value { ty: SqlType::Bool, scalar: (*truth).into() }.into(),
            V::Number(digits, false) => self.cx.number_literal(digits)?,
            V::NationalStringLiteral(text) => untyped(text).with(Facets::of(Subtype::Unicode)),
            V::SingleQuotedString(text) | V::EscapedStringLiteral(text) | V::UnicodeStringLiteral(text) => {
                untyped(text)
            }
            V::DollarQuotedString(quoted) => untyped(&quoted.value),
            // T-SQL's `0x00ff`.
            V::HexStringLiteral(digits) => {
                let padding = if self.is_tsql() && digits.len() % 2 == 1 { "0" } else { "" };
                Value::from_text(&SqlType::Bytea, &format!("\\x{padding}{digits}"), self.cx.zone)?.into()
            }
            V::Placeholder(marker) => self.parameter(marker)?,
            other => return Err(unsupported(format_args!("the literal {other}"))),
        })
    }

    fn parameter(&self, marker: &str) -> Result<Typed> {
        let number =
            marker.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok()).filter(|number| *number > 0);
        let found = number.and_then(|number| match self.parameters {
            _ if let Some(arguments) = &self.place.arguments => arguments.get(number - 1).cloned(),
            Parameters::Placeholders(slots) => slots.get(&self.cx, &Source::Parameter(number - 1)),
            Parameters::Types(types) => (number <= types.len()).then(|| self.cx.parameter(number)),
            Parameters::Values(values) => values.get(number - 1).cloned().map(Typed::from),
        });
        found.ok_or_else(|| error!(UNDEFINED_PARAMETER, "there is no parameter {marker}"))
    }

    /// Binds `INTERVAL '1 day'`, or `INTERVAL '90' MINUTE`, which keeps nothing finer than its last unit.
    pub(super) fn interval(&mut self, interval: &ast::Interval) -> Result<Typed> {
        let text = match interval.value.as_ref() {
            ast::Expr::Value(value) => value.value.clone().into_string(),
            _ => None,
        };
        let mut text = text.ok_or_else(|| {
            error!(SYNTAX_ERROR, "INTERVAL must be followed by a string")
                .hint("Write INTERVAL '1 day', or n * INTERVAL '1 day'.")
        })?;
        let unit = interval.last_field.as_ref().or(interval.leading_field.as_ref());
        let unit_name = unit.map(|unit| unit.to_string().to_lowercase());
        if let Some(unit) = &unit_name {
            let last_word = text.split_whitespace().next_back().unwrap_or_default();
            let is_number = |word: &str| word.parse::<f64>().is_ok();
            if is_number(last_word) && text.split_whitespace().nth_back(1).is_some_and(is_number) && unit != "hour" {
                return Err(error!(INVALID_DATETIME_FORMAT, "invalid input syntax for type interval: \"{text}\""));
            } else if is_number(last_word) {
                text = format!("{text} {unit}");
            } else if interval.leading_field == Some(DateTimeField::Minute) && text.matches(':').count() == 1 {
                text.insert_str(text.trim_end().rfind([' ', '-', '+']).map_or(0, |before| before + 1), "0:");
            }
        }
        let value = self.cx.cast(untyped(text), &SqlType::Interval, Coercion::Explicit)?;
        let is_second = interval.leading_field == Some(DateTimeField::Second);
        if let Some(digits) = interval.fractional_seconds_precision.or(interval.leading_precision.filter(|_| is_second))
        {
            return self.cx.call("round_fraction", vec![value, self.cx.number(&digits.min(6).to_string())?]);
        }
        match (unit, unit_name) {
            (Some(DateTimeField::Second | DateTimeField::Seconds), _) | (_, None) => Ok(value),
            (_, Some(unit)) => self.cx.call("date_trunc", vec![Value::text(unit).into(), value]),
        }
    }

    /// The value of an expression that depends on no row, no subquery and no parameter yet to come.
    pub(super) fn constant(&self, value: &Typed) -> Result<Option<Value>> {
        placeholders::want([&value.expr]);
        self.folded(value)
    }

    /// As [`Self::constant`], where the expression itself would do as well.
    pub(super) fn folded(&self, value: &Typed) -> Result<Option<Value>> {
        if let Some(literal) = value.constant() {
            return Ok(Some(literal));
        }
        if value.expr.is_volatile()
            || nodes::contains(&value.expr, |part| matches!(part, Expr::Column(_) | Expr::Placeholder(_)))
        {
            return Ok(None);
        }
        self.note_outside_plan(&value.expr);
        Ok(Some(Value { ty: value.ty.clone(), scalar: nodes::evaluate_constant(&value.expr)? }))
    }
}
