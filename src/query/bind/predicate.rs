//! Expressions that are true, false or unknown: logic, tests, `IN`, `LIKE`, and comparisons of rows.

use datafusion::logical_expr::{Expr, Operator, binary_expr, lit, not};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, FunctionArguments, UnaryOperator};

use super::Binder;
use super::call::plain_arguments;
use super::expr::symbol;
use super::table::name_parts;
use crate::bail;
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::nodes::chain;
use crate::types::{SqlType, Value};

/// The members of `(a, b)` or `ROW(a, b)`.
pub fn row_members(expr: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match expr {
        ast::Expr::Tuple(members) => Some(members.iter().collect()),
        ast::Expr::Nested(inner) => row_members(inner),
        _ => arguments_of(expr, "row"),
    }
}

/// The arguments of `expr` if it is a call of `word`. sqlparser reads `ROW(...)`, and the `ALL (...)` after `LIKE`, as
/// calls.
pub fn arguments_of<'e>(expr: &'e ast::Expr, word: &str) -> Option<Vec<&'e ast::Expr>> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    plain_arguments(&list.args).ok().filter(|_| matches!(&name_parts(name)[..], [only] if only.spelling() == word))
}

pub fn negate_if(negated: bool, test: Expr) -> Expr {
    if negated { not(test) } else { test }
}

fn all(tests: Vec<Expr>) -> Expr {
    chain(Operator::And, tests).unwrap_or(lit(true))
}

fn any(tests: Vec<Expr>) -> Expr {
    chain(Operator::Or, tests).unwrap_or(lit(false))
}

impl Binder<'_> {
    /// Binds an expression that must be boolean. `construct` names its place in errors.
    pub(super) fn condition(&mut self, expr: &ast::Expr, construct: &str) -> Result<Expr> {
        let value = self.expr(expr)?;
        if !matches!(value.ty, SqlType::Bool | SqlType::Unknown) {
            bail!(DATATYPE_MISMATCH, "argument of {construct} must be type boolean, not type {}", value.ty);
        }
        Ok(self.cx.cast(value, &SqlType::Bool, Coercion::Implicit)?.expr)
    }

    /// Binds `expr` if it is one of the forms of this module.
    pub(super) fn predicate(&mut self, expr: &ast::Expr) -> Result<Option<Expr>> {
        use ast::Expr as E;
        Ok(Some(match expr {
            E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => self.logic(op, expr)?,
            E::BinaryOp { left, op, right } if row_members(left).is_some() && row_members(right).is_some() => {
                self.compare_rows(&symbol(op), left, right)?
            }
            E::UnaryOp { op: UnaryOperator::Not, expr } => not(self.condition(expr, "NOT")?),
            E::IsTrue(test) => self.condition(test, "IS TRUE")?.is_true(),
            E::IsNotTrue(test) => self.condition(test, "IS NOT TRUE")?.is_not_true(),
            E::IsFalse(test) => self.condition(test, "IS FALSE")?.is_false(),
            E::IsNotFalse(test) => self.condition(test, "IS NOT FALSE")?.is_not_false(),
            E::IsUnknown(test) => self.condition(test, "IS UNKNOWN")?.is_null(),
            E::IsNotUnknown(test) => self.condition(test, "IS NOT UNKNOWN")?.is_not_null(),
            E::IsNormalized { expr, form, negated } => {
                let form = Value::text(form.as_ref().map_or("NFC".into(), ToString::to_string));
                let args = vec![self.expr(expr)?, form.into()];
                negate_if(*negated, self.cx.call("is_normalized", args)?.expr)
            }
            E::IsNull(value) => all(self.tested(value)?.into_iter().map(|member| member.expr.is_null()).collect()),
            E::IsNotNull(value) => {
                all(self.tested(value)?.into_iter().map(|member| member.expr.is_not_null()).collect())
            }
            E::IsDistinctFrom(left, right) => any(self.sameness(Operator::IsDistinctFrom, left, right)?),
            E::IsNotDistinctFrom(left, right) => all(self.sameness(Operator::IsNotDistinctFrom, left, right)?),
            E::Between { expr, negated, low, high } => self.between(expr, *negated, low, high)?,
            E::InList { expr, list, negated } => negate_if(*negated, self.in_list(expr, list)?),
            E::InSubquery { expr, subquery, negated } => negate_if(*negated, self.in_subquery(expr, subquery)?),
            E::Exists { subquery, negated } => negate_if(*negated, self.exists(subquery)?),
            E::AnyOp { left, compare_op, right, .. } => self.quantified(&symbol(compare_op), left, right, false)?,
            E::AllOp { left, compare_op, right } => self.quantified(&symbol(compare_op), left, right, true)?,
            E::Like { negated, any, expr: text, pattern, escape_char }
            | E::ILike { negated, any, expr: text, pattern, escape_char } => {
                let symbol = format!(
                    "{}~~{}",
                    if *negated { "!" } else { "" },
                    if let E::ILike { .. } = expr { "*" } else { "" }
                );
                let translate = escape_char.as_ref().map(|_| "like_escape");
                match (any, arguments_of(pattern, "all").as_deref()) {
                    (true, _) => self.quantified(&symbol, text, pattern, false)?,
                    (_, Some([patterns])) => self.quantified(&symbol, text, patterns, true)?,
                    _ => self.pattern_match(&symbol, text, pattern, translate, escape_char)?,
                }
            }
            E::SimilarTo { negated, expr, pattern, escape_char } => self.pattern_match(
                if *negated { "!~" } else { "~" },
                expr,
                pattern,
                Some("similar_to_escape"),
                escape_char,
            )?,
            _ => return Ok(None),
        }))
    }

    /// Binds a whole run of `AND` or of `OR`, without recursion since tools write thousands.
    fn logic(&mut self, operator: &BinaryOperator, mut expr: &ast::Expr) -> Result<Expr> {
        let mut operands = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = expr
            && op == operator
        {
            operands.push(right.as_ref());
            expr = left;
        }
        operands.push(expr);
        let tests = operands.into_iter().rev().map(|operand| self.condition(operand, &operator.to_string()));
        Ok(if *operator == BinaryOperator::And { all } else { any }(tests.collect::<Result<_>>()?))
    }

    /// The members of a row, or a value as a row of one.
    pub(super) fn row(&mut self, expr: &ast::Expr) -> Result<Vec<Typed>> {
        self.exprs(row_members(expr).unwrap_or_else(|| vec![expr]))
    }

    /// What `IS NULL` looks at: a value, or each field of a row.
    fn tested(&mut self, expr: &ast::Expr) -> Result<Vec<Typed>> {
        match &self.row(expr)?[..] {
            [row] if row.ty.fields().is_some() && row_members(expr).is_none() => {
                Ok(self.cx.fields(row)?.into_iter().map(|(_, field)| field).collect())
            }
            members => Ok(members.to_vec()),
        }
    }

    fn pairs(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<Vec<(Typed, Typed)>> {
        if row_members(left).is_none() || row_members(right).is_none() {
            return Ok(vec![(self.expr(left)?, self.expr(right)?)]);
        }
        let (left, right) = (self.row(left)?, self.row(right)?);
        if left.len() != right.len() {
            bail!(SYNTAX_ERROR, "unequal number of entries in row expressions");
        }
        Ok(left.into_iter().zip(right).collect())
    }

    fn sameness(&mut self, operator: Operator, left: &ast::Expr, right: &ast::Expr) -> Result<Vec<Expr>> {
        let pairs = self.pairs(left, right)?;
        let test = |(left, right)| {
            self.cx.comparable("=", left, right).map(|(left, right)| binary_expr(left, operator, right))
        };
        pairs.into_iter().map(test).collect()
    }

    /// Binds a comparison of rows, which are ordered by their first members that differ.
    fn compare_rows(&mut self, symbol: &str, left: &ast::Expr, right: &ast::Expr) -> Result<Expr> {
        let pairs = self.pairs(left, right)?;
        let test = |symbol: &str, (left, right): &(Typed, Typed)| {
            Ok(self.cx.operator(symbol, left.clone(), right.clone())?.expr)
        };
        let each = |symbol: &str| pairs.iter().map(|pair| test(symbol, pair)).collect::<Result<Vec<_>>>();
        match (symbol, &pairs[..]) {
            ("=", _) => each("=").map(all),
            ("<>", _) => each("<>").map(any),
            ("<" | "<=" | ">" | ">=", [earlier @ .., last]) if earlier.len() < super::MAX_DEPTH / 2 => {
                let step = |later, pair| Ok(test(&symbol[..1], pair)?.or(test("=", pair)?.and(later)));
                earlier.iter().rev().try_fold(test(symbol, last)?, step)
            }
            ("OVERLAPS", [(a, c), (b, d)]) => Ok(self.cx.call("overlaps", [a, b, c, d].map(Typed::clone).into())?.expr),
            _ => bail!(UNDEFINED_FUNCTION, "operator does not exist: record {symbol} record"),
        }
    }

    fn between(&mut self, value: &ast::Expr, negated: bool, low: &ast::Expr, high: &ast::Expr) -> Result<Expr> {
        let symmetric = arguments_of(low, "symmetric").and_then(|args| <[_; 1]>::try_from(args).ok());
        let low = symmetric.map_or(low, |[low]| low);
        let (value, low, high) = (self.expr(value)?, self.expr(low)?, self.expr(high)?);
        let test = |symbol, bound: &Typed| self.cx.operator(symbol, value.clone(), bound.clone()).map(|it| it.expr);
        let between = |low, high| -> Result<Expr> {
            Ok(if negated { test("<", low)?.or(test(">", high)?) } else { test(">=", low)?.and(test("<=", high)?) })
        };
        match symmetric {
            None => between(&low, &high),
            Some(_) if negated => Ok(between(&low, &high)?.and(between(&high, &low)?)),
            Some(_) => Ok(between(&low, &high)?.or(between(&high, &low)?)),
        }
    }

    fn in_list(&mut self, value: &ast::Expr, list: &[ast::Expr]) -> Result<Expr> {
        if row_members(value).is_some() {
            return list.iter().map(|row| self.compare_rows("=", value, row)).collect::<Result<_>>().map(any);
        }
        let (value, list) = (self.expr(value)?, self.exprs(list)?);
        Ok(self.cx.in_list(value, list)?.expr)
    }

    /// Binds `LIKE` or `SIMILAR TO`. `translate` names the function that converts the given pattern to the operator's
    /// kind.
    fn pattern_match(
        &mut self,
        symbol: &str,
        text: &ast::Expr,
        pattern: &ast::Expr,
        translate: Option<&str>,
        escape: &Option<ast::ValueWithSpan>,
    ) -> Result<Expr> {
        let (text, mut pattern) = (self.expr(text)?, self.expr(pattern)?);
        let escape = escape.as_ref().map(|escape| self.literal(&escape.value)).transpose()?;
        if self.is_tsql() && symbol.ends_with("~~") {
            return Ok(negate_if(symbol.starts_with('!'), self.cx.tsql_like(text, pattern, escape)?.expr));
        }
        if let Some(function) = translate {
            pattern = self.cx.call(function, std::iter::once(pattern).chain(escape).collect())?;
        }
        Ok(self.cx.operator(symbol, text, pattern)?.expr)
    }
}
