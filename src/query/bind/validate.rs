//! What the binder would refuse whatever the tables are, found without binding.
//!
//! A procedure may name tables that it creates itself, so this is all that can be checked at its `CREATE`.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, TableFactor, Visitor};

use super::call::function_name;
use super::expr::check_collation;
use super::table::{bare_hints, name_parts};
use super::{refuse, session_functions, unsupported};
use crate::error::{Error, Result};
use crate::query::pg_catalog::{Function, SystemTable};
use crate::sql::script::Op;
use crate::sql::{Hints, Name, sql_type};
use crate::{bail, functions};

/// The calls that the binder reads itself.
const FORMS: [&str; 8] = ["all", "any", "array", "grouping", "row", "openquery", "as_of", "_pg_expandarray"];

pub fn validate(step: &Op) -> Result<()> {
    step.visit(&mut Validator).break_value().map_or(Ok(()), Err)
}

struct Validator;

fn verdict(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl Visitor for Validator {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        verdict(refuse(&[(query.for_clause.is_some(), "FOR XML or FOR JSON")]))
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        verdict(match table {
            TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => Err(unsupported("PIVOT or UNPIVOT")),
            TableFactor::Table { name, args: Some(call), .. } => {
                let is_hint = super::call::plain_arguments(&call.args).is_ok_and(|args| bare_hints(&args).is_some());
                if is_hint { Ok(()) } else { check_function(name) }
            }
            TableFactor::Table { with_hints, .. } => Hints::of(with_hints).map(drop),
            TableFactor::OpenJsonTable { .. } => Err(unsupported("OPENJSON")),
            _ => Ok(()),
        })
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        verdict(match expr {
            Expr::Function(call) => check_function(&call.name),
            Expr::Cast { data_type, .. } | Expr::Convert { data_type: Some(data_type), .. } => {
                sql_type(data_type).map(drop)
            }
            Expr::Collate { collation, .. } => check_collation(collation).map(drop),
            _ => Ok(()),
        })
    }
}

fn check_function(written: &ObjectName) -> Result<()> {
    if name_parts(written).last().is_some_and(|name| FORMS.iter().any(|form| name.matches(form))) {
        return Ok(());
    }
    let name = function_name(written)?;
    let is_known = functions::exists(&name)
        || session_functions::NAMES.split_whitespace().any(|known| known == name)
        || Function::named(&name).is_some()
        || SystemTable::find(None, &Name::exact(&name), &[])?.is_some();
    if !is_known {
        bail!(UNDEFINED_FUNCTION, "function {name} does not exist");
    }
    Ok(())
}
