//! The arguments of a call: by position, by name, and after `VARIADIC`.

use std::borrow::Cow;

use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::{Binder, unsupported};
use crate::bail;
use crate::error::Result;
use crate::functions::Typed;
use crate::sql::{Name, name_parts};

/// The parameters of the functions that take names. One that may be left out before another has its default after `=`.
fn parameters(function: &str) -> &'static str {
    match function {
        "make_interval" => "years=0 months=0 weeks=0 days=0 hours=0 mins=0 secs",
        "make_date" => "year month day",
        "make_time" => "hour min sec",
        "make_timestamp" | "make_timestamptz" => "year month mday hour min sec timezone",
        "jsonb_set" | "jsonb_set_lax" => "jsonb_in path replacement create_if_missing=true null_value_treatment",
        "jsonb_insert" => "jsonb_in path replacement insert_after",
        "json_each"
        | "json_each_text"
        | "jsonb_each"
        | "jsonb_each_text"
        | "json_array_elements"
        | "json_array_elements_text"
        | "jsonb_array_elements"
        | "jsonb_array_elements_text" => "from_json",
        "parse_ident" => "str strict",
        "regexp_count" => "string pattern start=1 flags",
        "regexp_instr" => "string pattern start=1 N=1 endoption=0 flags= subexpr",
        "regexp_substr" => "string pattern start=1 N=1 flags= subexpr",
        "regexp_like" | "regexp_match" | "regexp_matches" | "regexp_split_to_array" | "regexp_split_to_table" => {
            "string pattern flags"
        }
        _ => "",
    }
}

/// A call's arguments in the order of its parameters. `t.*` is an expression here.
pub fn in_order<'q>(function: &str, args: &'q [FunctionArg]) -> Result<Vec<Cow<'q, ast::Expr>>> {
    let parameters: Vec<Vec<&str>> =
        parameters(function).split_whitespace().map(|it| it.split('=').collect()).collect();
    let (mut placed, mut is_named) = (Vec::new(), false);
    for arg in args {
        match arg {
            FunctionArg::Unnamed(_) if is_named => {
                bail!(SYNTAX_ERROR, "positional argument cannot follow named argument")
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => placed.push(Some(Cow::Borrowed(expr))),
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => {
                placed.push(Some(Cow::Owned(ast::Expr::QualifiedWildcard(
                    table.clone(),
                    ast::helpers::attached_token::AttachedToken::empty(),
                ))));
            }
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => {
                let Some(at) = parameters.iter().position(|known| Name::from(name).matches(known[0])) else {
                    bail!(UNDEFINED_FUNCTION, "function {function} has no parameter {name}");
                };
                placed.resize(placed.len().max(at + 1), None);
                if placed[at].replace(Cow::Borrowed(expr)).is_some() {
                    bail!(SYNTAX_ERROR, "argument name {name} used more than once");
                }
                is_named = true;
            }
            other => return Err(unsupported(format_args!("the argument \"{other}\""))),
        }
    }
    let filled = |(at, arg): (usize, Option<_>)| match (arg, parameters.get(at).map(Vec::as_slice)) {
        (Some(arg), _) => Ok(arg),
        (None, Some([_, default])) => {
            Ok(Cow::Owned(ast::Expr::value(ast::Value::SingleQuotedString((*default).into()))))
        }
        _ => bail!(UNDEFINED_FUNCTION, "function {function} lacks argument {}", at + 1),
    };
    placed.into_iter().enumerate().map(filled).collect()
}

impl Binder<'_> {
    /// Binds a function's arguments. An array after `VARIADIC`, which the grammar reads as a call, gives its elements.
    pub(super) fn spread_arguments(&mut self, function: &str, args: &[Cow<ast::Expr>]) -> Result<Vec<Typed>> {
        let mut values = Vec::new();
        for arg in args {
            match (&**arg, super::predicate::arguments_of(arg, "variadic").as_deref()) {
                (_, Some([array])) => {
                    let array = self.expr(array)?;
                    let array = self.constant(&array)?.map_or(array, Typed::from);
                    values.extend(
                        array
                            .elements()?
                            .ok_or_else(|| unsupported("VARIADIC with an array whose length is not known"))?,
                    );
                }
                (ast::Expr::QualifiedWildcard(table, _), _) if function == "row" => {
                    values.extend(self.row_members_of(&name_parts(table))?)
                }
                _ => values.push(self.expr(arg)?),
            }
        }
        Ok(values)
    }
}
