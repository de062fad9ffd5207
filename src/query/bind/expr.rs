//! Expressions. Most syntax is only another way to call an operator or a function.

use std::cell::Cell;

use datafusion::logical_expr::{Case, Expr};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CaseWhen, CastKind, Subscript, TrimWhereField, UnaryOperator,
};

use super::table::name_parts;
use super::{Binder, unsupported};
use crate::error::Result;
use crate::functions::{Coercion, Typed, attempt};
use crate::query::nodes;
use crate::sql::cast_type;
use crate::sql::fraction_digits;
use crate::types::{Collation, Declared, Facets};
use crate::types::{SqlType, Value};
use crate::{bail, error, work};

/// The most operators, calls and values in one expression.
const MAX_PARTS: usize = 200_000;
pub fn collation_named(name: &ast::ObjectName) -> Result<Collation> {
    Collation::named(&name_parts(name).pop().map(|name| name.text).unwrap_or_default())
}

/// The symbol that `functions` knows an operator by.
pub fn symbol(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(path) => path.last().cloned().unwrap_or_default(),
        other => other.to_string(),
    }
}

/// Fails if `copies` of an expression would be too large. `BETWEEN`, `nullif` and the like repeat an operand, so
/// nesting them doubles the size each time.
fn limit_size(expr: &Expr, copies: usize) -> Result<()> {
    let (size, bytes) = (Cell::new(0), Cell::new(0));
    let count = |part: &Expr| {
        bytes.set(bytes.get() + size_of::<Expr>() + part.as_literal().map_or(0, |value| value.size()));
        size.replace(size.get() + copies) > MAX_PARTS
    };
    if nodes::contains(expr, count) {
        bail!(STATEMENT_TOO_COMPLEX, "an expression expands to more than {MAX_PARTS} parts");
    }
    work::require(bytes.get() * (copies.max(1) - 1))
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        let value = self.nested(|binder| match binder.predicate(expr)? {
            Some(test) => Ok(Typed::new(test, SqlType::Bool)),
            None => binder.value(expr),
        })?;
        if !matches!(expr, ast::Expr::BinaryOp { .. } | ast::Expr::Nested(_)) {
            limit_size(&value.expr, 1)?;
        }
        Ok(value)
    }

    /// Casts a value to text if its type is still undecided.
    pub(super) fn known(&self, value: Typed) -> Result<Typed> {
        if value.ty == SqlType::Unknown {
            self.cx.cast_to(value.clone(), &Declared { ty: SqlType::Text, facets: value.facets }, Coercion::Implicit)
        } else {
            Ok(value)
        }
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    fn call_with<'e>(&mut self, name: &str, args: impl IntoIterator<Item = Option<&'e ast::Expr>>) -> Result<Typed> {
        let args = self.exprs(args.into_iter().flatten())?;
        if self.is_tsql() { self.cx.written_call(name, args) } else { self.cx.call(name, args) }
    }

    fn value(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as E;
        match expr {
            E::Identifier(name) => match self.keyword_value(name)? {
                Some(value) => Ok(value),
                // Where there is no such variable, this is PostgreSQL's `@`, the absolute value.
                None if name.quote_style.is_none()
                    && !self.is_tsql()
                    && let Some(column) = name.value.strip_prefix('@') =>
                {
                    let undeclared = |_| error!(UNDEFINED_OBJECT, "variable {name} is not declared");
                    let operand = self.column(&[ast::Ident::new(column)]).map_err(undeclared)?;
                    self.cx.prefix("@", operand)
                }
                None if name.quote_style.is_none() && name.value.starts_with('@') => {
                    bail!(UNDEFINED_OBJECT, "variable {name} is not declared")
                }
                None => self.column(std::slice::from_ref(name)),
            },
            E::CompoundIdentifier(parts) => self.column(parts),
            E::Nested(inner) => self.expr(inner),
            E::Value(value) => self.literal(&value.value),
            E::TypedString(typed) => {
                let text = self.literal(&typed.value.value)?;
                self.cast(text, &typed.data_type)
            }
            E::Interval(interval) => self.interval(interval),
            E::Function(call) => self.call(call),
            E::Subquery(query) => Ok(self.scalar_subquery(query)?.0),
            E::UnaryOp { op, expr } => self.prefixed(op, expr),
            E::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.cx.operator("||", self.by_name(left)?, self.by_name(right)?)
            }
            E::BinaryOp { left, op, right } => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.cx.operator(&symbol(op), left, right)
            }
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            E::Cast { kind: CastKind::SafeCast, .. } => Err(unsupported("SAFE_CAST")),
            E::Cast { kind: CastKind::DoubleColon, data_type, .. }
                if !self.is_tsql() && data_type.to_string().eq_ignore_ascii_case("money") =>
            {
                Err(unsupported("PostgreSQL's type money").hint(
                    "Cast to numeric(19,2), or write CAST(value AS money) for SQL Server's, which has four places.",
                ))
            }
            E::Cast { kind, expr, data_type, array: false, format: None } => {
                self.convert(expr, data_type, &[], *kind == CastKind::TryCast)
            }
            E::Convert { is_try, expr, data_type: Some(data_type), charset: None, styles, .. } => {
                self.convert(expr, data_type, styles, *is_try)
            }
            E::Collate { expr, collation } => self.collated(expr, collation),
            E::Array(array) => self.call_with("array", array.elem.iter().map(Some)),
            E::CompoundFieldAccess { root, access_chain } => self.subscripted(root, access_chain),
            _ => self.keyword_call(expr),
        }
    }

    /// PostgreSQL's dialect accepts SQL Server's collations and does not apply them, since queries that were written for
    /// it need them to join across servers.
    fn collated(&mut self, expr: &ast::Expr, name: &ast::ObjectName) -> Result<Typed> {
        let (value, collation) = (self.expr(expr)?, collation_named(name)?);
        if self.is_tsql() {
            let facets = Facets { collation: Some(collation), is_explicit: true, ..value.facets };
            return Ok(value.with(facets));
        }
        if !collation.is_by_code_point() && !name_parts(name).iter().any(|part| part.matches("database_default")) {
            let detail =
                "In PostgreSQL's dialect, text is compared by code point. SET linkwire.dialect = tsql applies it.";
            self.warnings.push(error!(WARNING, "collation {name} is not applied").detail(detail));
        }
        Ok(value)
    }

    /// Binds the functions whose arguments are separated by keywords, as in `substring(s FROM 2)`.
    fn keyword_call(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as E;
        match expr {
            E::AtTimeZone { timestamp, time_zone } => self.call_with("timezone", [Some(&**time_zone), Some(timestamp)]),
            E::Extract { field, expr, .. } => {
                let field = Value::text(field.to_string().trim_matches('\'').to_lowercase());
                let args = vec![field.into(), self.expr(expr)?];
                self.cx.call("extract", args)
            }
            E::Position { expr, r#in } => self.call_with("strpos", [Some(&**r#in), Some(expr)]),
            E::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let one = E::value(ast::Value::Number("1".into(), false));
                let from = substring_from.as_deref().unwrap_or(&one);
                self.call_with(
                    if *shorthand { "substr" } else { "substring" },
                    [Some(&**expr), Some(from), substring_for.as_deref()],
                )
            }
            E::Trim { trim_where, trim_what, expr, trim_characters } => {
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.call_with(trim_function(trim_where), std::iter::once(&**expr).chain(characters).map(Some))
            }
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => self
                .call_with("overlay", [Some(&**expr), Some(overlay_what), Some(overlay_from), overlay_for.as_deref()]),
            E::Tuple(members) => {
                let members = self.exprs(members)?;
                self.scalar_call("row", members)
            }
            E::QualifiedWildcard(table, _) => {
                let missing = || error!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{table}\"");
                self.whole_row(&name_parts(table))?.ok_or_else(missing)
            }
            _ => Err(unsupported(format_args!("the expression \"{expr}\""))),
        }
    }

    fn prefixed(&mut self, operator: &UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        // The sign is part of the literal, so that -2147483648 is an integer.
        if let (UnaryOperator::Minus, ast::Expr::Value(value)) = (operator, operand)
            && let ast::Value::Number(digits, _) = &value.value
        {
            return self.cx.number_literal(&format!("-{digits}"));
        }
        let operand = self.expr(operand)?;
        self.cx.prefix(&operator.to_string(), operand)
    }

    fn case(&mut self, operand: Option<&ast::Expr>, arms: &[CaseWhen], otherwise: Option<&ast::Expr>) -> Result<Typed> {
        let (subject, conditions) = match operand {
            Some(operand) => self.case_values(operand, arms)?,
            None => (None, arms.iter().map(|arm| self.condition(&arm.condition, "CASE/WHEN")).collect::<Result<_>>()?),
        };
        let mut results = self.exprs(arms.iter().map(|arm| &arm.result))?;
        // PostgreSQL weighs the type of ELSE first.
        results.insert(0, otherwise.map_or(Ok(Value::null(SqlType::Unknown).into()), |expr| self.expr(expr))?);
        let mut results = self.cx.unify("CASE", results)?;
        let otherwise = results.remove(0);
        let arms = conditions.into_iter().zip(results).map(|(test, result)| (Box::new(test), Box::new(result.expr)));
        let case = Case::new(subject.map(Box::new), arms.collect(), Some(Box::new(otherwise.expr)));
        let case = Expr::Case(case);
        self.refuse_sets(&case, "CASE")?;
        Ok(Typed::new(case, otherwise.ty).with(otherwise.facets))
    }

    /// The arms of `CASE operand WHEN value`, as comparisons that a source can be sent. An operand such as `random()`
    /// must be worked out only once, so such an operand is returned separately, beside the bare values.
    fn case_values(&mut self, operand: &ast::Expr, arms: &[CaseWhen]) -> Result<(Option<Expr>, Vec<Expr>)> {
        let operand = self.expr(operand).and_then(|value| self.known(value))?;
        let values = self.exprs(arms.iter().map(|arm| &arm.condition))?;
        if operand.expr.is_volatile() {
            let all = self.cx.unify("CASE/WHEN", [vec![operand], values].concat())?;
            let mut keys = all.iter().map(|value| self.cx.equality_key(value)).collect::<Result<Vec<_>>>()?;
            return Ok((Some(keys.remove(0)), keys));
        }
        limit_size(&operand.expr, values.len())?;
        let tests = values.into_iter().map(|value| Ok(self.cx.operator("=", operand.clone(), value)?.expr));
        Ok((None, tests.collect::<Result<_>>()?))
    }

    pub(super) fn cast(&self, value: Typed, to: &ast::DataType) -> Result<Typed> {
        let declared = cast_type(to, self.cx.dialect)?;
        if self.is_tsql() && !matches!(declared.ty, SqlType::Catalog(_)) {
            return self.cx.cast_to(self.by_name(value)?, &declared, Coercion::Explicit);
        }
        let value = self.explicit_cast(value, &declared.ty)?.with(declared.facets);
        match fraction_digits(to) {
            Some(digits) => self.cx.call("round_fraction", vec![value, self.cx.number(&digits.to_string())?]),
            None => Ok(value),
        }
    }

    /// Binds a cast, or T-SQL's `CONVERT(type, value, style)`. With `tries`, a value that does not fit gives NULL.
    fn convert(&mut self, value: &ast::Expr, to: &ast::DataType, styles: &[ast::Expr], tries: bool) -> Result<Typed> {
        if styles.len() > 1 {
            bail!(SYNTAX_ERROR, "CONVERT takes a type, a value and at most one style");
        }
        let (value, style, ty) = (self.expr(value)?, self.exprs(styles)?.pop(), cast_type(to, self.cx.dialect)?);
        let convert = |value| match style {
            Some(style) => self.cast(self.cx.convert_with_style(value, &ty, &style)?, to),
            None => self.cast(value, to),
        };
        if tries { attempt(value, &ty, convert) } else { convert(value) }
    }

    /// `t.a[1]` or `(expr)[2:3]`.
    fn subscripted(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Typed> {
        if let (ast::Expr::Subquery(query), [AccessExpr::Dot(ast::Expr::Function(method))]) = (root, chain) {
            return self.xml_value(query, method);
        }
        let (path, subscripts) = column_path(root, chain);
        let mut value = if path.is_empty() { self.expr(root)? } else { self.column(&path)? };
        for access in subscripts {
            let (name, bounds) = match access {
                // A name is an array of characters, counted from 0.
                AccessExpr::Subscript(Subscript::Index { index }) if value.ty == SqlType::NAME => {
                    let (index, one) = (self.expr(index)?, self.cx.number("1")?);
                    ("substr", vec![self.cx.operator("+", index, one.clone())?, one])
                }
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let index = self.expr(index)?;
                    ("array_subscript", vec![self.subscript_of(&value, index)?])
                }
                AccessExpr::Dot(ast::Expr::Identifier(field)) => {
                    value = self.field_of(&value, field)?;
                    continue;
                }
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }) => {
                    let mut bound = |given: &Option<ast::Expr>, default: i32| match given {
                        Some(bound) => self.expr(bound),
                        None => self.cx.number(&default.to_string()),
                    };
                    ("array_slice", vec![bound(lower_bound, 1)?, bound(upper_bound, i32::MAX)?])
                }
                _ => return Err(unsupported(format_args!("the field \"{access}\" of a value"))),
            };
            value = self.cx.call(name, [vec![value], bounds].concat())?;
        }
        Ok(value)
    }
}

/// Splits `t.a[1]` into the column's name, if it starts with one, and what follows.
pub fn column_path<'e>(root: &ast::Expr, mut chain: &'e [AccessExpr]) -> (Vec<ast::Ident>, &'e [AccessExpr]) {
    let mut path = match root {
        ast::Expr::Identifier(name) => vec![name.clone()],
        ast::Expr::CompoundIdentifier(parts) => parts.clone(),
        _ => return (Vec::new(), chain),
    };
    while let [AccessExpr::Dot(ast::Expr::Identifier(part)), rest @ ..] = chain {
        path.push(part.clone());
        chain = rest;
    }
    (path, chain)
}

pub fn trim_function(side: &Option<TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}
