//! What the binder would refuse whatever the tables are, found without binding.
//!
//! A procedure may name tables that it creates itself, so this is all that can be checked at its `CREATE`.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, TableFactor, Visitor};

use super::call::function_name;
use super::expr::collation_named;
use super::table::name_parts;
use super::{refuse, session_functions, unsupported};
use crate::error;
use crate::error::{Error, Result};
use crate::query::pg_catalog::SCHEMAS;
use crate::query::pg_catalog::{Function, SystemTable};
use crate::sql::script::Op;
use crate::sql::{Hints, Name, cast_type};
use crate::types::Dialect;
use crate::{bail, functions};

/// The calls that the binder reads itself.
const FORMS: [&str; 15] = [
    "value",
    "variadic",
    "grouping_id",
    "nextval",
    "setval",
    "currval",
    "symmetric",
    "all",
    "any",
    "array",
    "grouping",
    "row",
    "openquery",
    "as_of",
    "_pg_expandarray",
];

/// SQL Server's functions in FROM that linkwire lacks, and the schema that its others are in.
const FOREIGN_SETS: [&str; 7] =
    ["changetable", "containstable", "freetexttable", "opendatasource", "openrowset", "openxml", "sys"];

pub fn validate(step: &Op, dialect: Dialect) -> Result<()> {
    step.visit(&mut Validator(dialect)).break_value().map_or(Ok(()), Err)
}

struct Validator(Dialect);

fn verdict(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl Visitor for Validator {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        verdict(refuse(&[(
            query.for_clause.is_some() && !super::subqueries::joins_texts(query),
            "FOR XML or FOR JSON",
        )]))
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        verdict(match table {
            // Any other may be a user's.
            TableFactor::Table { name, args: Some(_), .. }
                if name_parts(name).iter().any(|part| FOREIGN_SETS.iter().any(|set| part.matches(set))) =>
            {
                Err(error!(UNDEFINED_FUNCTION, "function {name} does not exist"))
            }
            TableFactor::Table { with_hints, .. } => Hints::of(with_hints).map(drop),

            _ => Ok(()),
        })
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        verdict(match expr {
            Expr::Function(call) if call.over.is_some() && !call.within_group.is_empty() => {
                Err(unsupported("WITHIN GROUP with OVER"))
            }
            Expr::Function(call) => check_function(&call.name),
            Expr::Cast { data_type, .. } | Expr::Convert { data_type: Some(data_type), .. } => {
                cast_type(data_type, self.0).map(drop)
            }
            Expr::Collate { collation, .. } => collation_named(collation).map(drop),
            _ => Ok(()),
        })
    }
}

fn check_function(written: &ObjectName) -> Result<()> {
    let parts = name_parts(written);
    let is_users =
        matches!(&parts[..], [.., schema, _] if !SCHEMAS.iter().chain(&["sys"]).any(|own| schema.matches(own)));
    if !is_users && !is_built_in(&function_name(written)?) {
        bail!(UNDEFINED_FUNCTION, "function {} does not exist", function_name(written)?);
    }
    Ok(())
}

pub fn is_built_in(name: &str) -> bool {
    functions::exists(name)
        || FORMS.contains(&name)
        || session_functions::NAMES.split_whitespace().any(|known| known == name)
        || Function::named(name).is_some()
        || SystemTable::find(None, &Name::exact(name), &[]).is_ok_and(|table| table.is_some())
}
