//! Functions in FROM: `OPENQUERY`, `linkwire.as_of`, and those that return a set or a value.

use datafusion::common::Column;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, ObjectName, TableAlias};

use super::call::function_name;
use super::from::Joined;
use super::json_records::RecordFunction;
use super::scope::Label;
use super::table::{bare_hints, name_parts};
use super::{Binder, Parameters, Rows, refuse};
use crate::error::Result;
use crate::functions::{self, Coercion, Typed};
use crate::query::nodes;
use crate::query::pg_catalog::{SCHEMAS, SystemTable};
use crate::query::pushdown::{RemoteRelation, RemoteRows};
use crate::query::subquery::{Kind, Subplan};
use crate::sql::{self, Hints, Name};
use crate::types::{SqlType, Value};
use crate::{bail, error};

impl Binder<'_> {
    pub(super) fn table_function(
        &mut self,
        name: &ObjectName,
        args: &[FunctionArg],
        ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Joined> {
        let last = name_parts(name).pop().map(|name| name.spelling()).unwrap_or_default();
        let args = super::arguments::in_order(&last, args)?;
        let args: Vec<&ast::Expr> = args.iter().map(|arg| &**arg).collect();
        let is = |wanted: &[&str]| {
            let parts = name_parts(name);
            parts.len() == wanted.len() && parts.iter().zip(wanted).all(|(part, wanted)| part.matches(wanted))
        };
        if is(&["openquery"]) {
            refuse(&[(ordinality, "OPENQUERY WITH ORDINALITY")])?;
            let label = alias.map(|alias| Name::from(&alias.name));
            let rows = self.locking_item(label.as_ref(), Hints::default(), |binder| binder.open_query(&args))?;
            return Joined::of_rows(rows, Label::exact(self.names.fresh("openquery")), alias);
        }
        if is(&["linkwire", "as_of"]) {
            refuse(&[(ordinality, "linkwire.as_of WITH ORDINALITY")])?;
            return self.as_of(&args, alias);
        }
        if let Some(hints) = bare_hints(&args) {
            return self.table(name, hints, alias);
        }
        if let Some(function) = self.user_function(name)? {
            refuse(&[(ordinality, "a user's function WITH ORDINALITY")])?;
            return Joined::of_rows(
                self.table_valued_function(&function, &args)?,
                Label::any_case(&function.name),
                alias,
            );
        }
        let function = function_name(name)?;
        if let Some(table) = SystemTable::find(None, &Name::exact(&function), &SCHEMAS.map(String::from))?
            && table.arguments == Some(args.len())
            && !ordinality
        {
            let args = args.iter().map(|arg| self.lone_expr(arg, "functions in FROM")).collect::<Result<_>>()?;
            return self.catalog_table(table, args, alias);
        }
        self.function_rows(&function, &args, ordinality, alias)
    }

    fn open_query(&mut self, args: &[&ast::Expr]) -> Result<Rows> {
        let [ast::Expr::Identifier(server), text, args @ ..] = args else {
            return Err(error!(SYNTAX_ERROR, "OPENQUERY needs a linked server's name and a query")
                .hint("Write OPENQUERY(server, 'SELECT ... WHERE id = ?', value)."));
        };
        let server = self.server(&Name::from(server))?;
        let text = self.constant_text(text, "the query of OPENQUERY")?;
        let args = args.iter().map(|arg| self.lone_expr(arg, "OPENQUERY").map(Typed::into_base));
        let args = args.collect::<Result<Vec<_>>>()?;
        let written = vec![server.name().to_owned(), text.clone()];
        let query = self.metadata.passthrough(&server, text, args.iter().map(|arg| arg.ty.clone()).collect())?;

        let (mut arguments, mut exprs, mut all_known) = (Vec::new(), Vec::new(), true);
        for (arg, ty) in args.into_iter().zip(&query.arguments) {
            let arg = if arg.ty == SqlType::Unknown { self.cx.cast(arg, ty, Coercion::Implicit)? } else { arg };
            let value = self.constant(&arg)?;
            all_known &= value.is_some();
            arguments.push(value.unwrap_or_else(|| Value::null(arg.ty)));
            exprs.push(arg.expr);
        }
        let mut rows = self
            .remote_scan("openquery", RemoteRelation { server, rows: RemoteRows::Passthrough { query, arguments } })?;
        if !all_known {
            // An argument is a column or a subquery, so the text is sent once for each of its values.
            let call = Subplan::call(&self.names, Kind::Passthrough, rows.plan, Vec::new(), exprs);
            rows = self.spread(call, &rows.fields)?;
        }
        if let Some(bound) = self.bound_remote(&written) {
            rows = self.as_bound(rows, &bound.columns, &[])?.0;
        }
        self.record_remote(written, None, &rows.fields);
        Ok(rows)
    }

    fn as_of(&mut self, args: &[&ast::Expr], alias: Option<&TableAlias>) -> Result<Joined> {
        let [table, batch] = args else {
            bail!(UNDEFINED_FUNCTION, "linkwire.as_of takes a table's name and a batch_id")
        };
        let table = sql::parse_qualified_name(&self.constant_text(table, "the table of linkwire.as_of")?)?;
        let batch = self.lone_expr(batch, "linkwire.as_of")?;
        let batch = self.cx.cast(batch, &SqlType::Int8, Coercion::Implicit)?;
        match self.constant(&batch)?.map(|value| value.scalar) {
            Some(ScalarValue::Int64(Some(batch))) => self.relation(&table, Some(batch), alias),
            None if matches!(self.parameters, Parameters::Types(_)) => self.relation(&table, None, alias),
            _ => bail!(INVALID_PARAMETER_VALUE, "the batch_id of linkwire.as_of must be a number or a parameter"),
        }
    }

    /// Text that decides a result's columns, and so must be known before the statement runs.
    pub(super) fn constant_text(&mut self, expr: &ast::Expr, what: &str) -> Result<String> {
        let value = self.lone_expr(expr, "FROM")?;
        let value = self.cx.cast(value, &SqlType::Text, Coercion::Implicit)?;
        match self.constant(&value)?.map(|value| value.scalar) {
            Some(ScalarValue::Utf8(Some(text))) => Ok(text),
            _ => bail!(INVALID_PARAMETER_VALUE, "{what} must be a constant string"),
        }
    }

    /// The rows of a call. `unnest(a, b)` has a column for each array, and any other call has one.
    pub(super) fn function_rows(
        &mut self,
        name: &str,
        args: &[&ast::Expr],
        ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Joined> {
        if let Some(function) = RecordFunction::named(name) {
            return self.json_records(&function, args, ordinality, alias);
        }
        let mut args = args.iter().map(|arg| self.lone_expr(arg, "functions in FROM")).collect::<Result<Vec<_>>>()?;
        let mut numbering = ordinality.then_some("ordinality");
        if name == "string_split"
            && args.len() == 3
            && let Some(flag) = args.pop()
        {
            let Some(flag) = self.constant(&self.cx.cast(flag, &SqlType::Int4, Coercion::Explicit)?)? else {
                bail!(INVALID_PARAMETER_VALUE, "the third argument of STRING_SPLIT must be a constant");
            };
            numbering = numbering.or((flag.scalar == 1.into()).then_some("ordinal"));
        }
        let is_set =
            functions::kind(name) == functions::Kind::SetReturning || name == super::catalogs::PARTITION_ANCESTORS;
        let arrays = match () {
            _ if name == "unnest" && args.len() > 1 => {
                args.into_iter().map(|array| self.cx.set_returning(name, vec![array])).collect::<Result<_>>()?
            }
            _ if is_set => vec![self.set_of(name, args)?],
            _ => vec![self.scalar_call(name, args)?],
        };
        let label = match alias {
            _ if name.starts_with("json") && is_set && name.contains("_array_") => Label::exact("value"),
            _ if name == "string_split" || name == "generate_series" && self.is_tsql() => Label::any_case("value"),
            _ if name == super::catalogs::PARTITION_ANCESTORS => Label::exact("relid"),
            Some(alias) if arrays.len() == 1 => Label::of(&alias.name),
            _ => Label::exact(name),
        };
        let values = arrays.into_iter().map(|array| (label.clone(), array)).collect();
        let rows = self.call_rows(values, is_set, numbering)?;
        let is_scalar = rows.fields.len() == 1 && rows.fields[0].ty.fields().is_none();
        let mut joined = Joined::of_rows(self.flatten(rows)?, Label::exact(name), alias)?;
        for table in &mut joined.scope.tables {
            table.is_scalar = is_scalar;
        }
        Ok(joined)
    }

    /// The rows of some calls, each of which is an array if they return sets. `numbering` names a column that counts them.
    pub(super) fn call_rows(
        &self,
        mut values: Vec<(Label, Typed)>,
        is_set: bool,
        numbering: Option<&str>,
    ) -> Result<Rows> {
        if let Some(numbering) = numbering {
            let numbers = if is_set { self.ordinals(&values)? } else { Value::int(1).into() };
            values.push((Label::exact(numbering), numbers));
        }
        let mut rows = self.settle(self.project(nodes::one_row(), values)?)?;
        if is_set {
            let columns = rows.fields.iter().map(|field| Column::new_unqualified(&field.column)).collect();
            rows.plan = self.keep_only(nodes::unnest(rows.plan, columns, false)?, &rows.fields)?;
            rows.fields.iter_mut().for_each(|field| field.ty = element(&field.ty));
        }
        Ok(rows)
    }

    /// The array of 1 to the length of the longest of these.
    fn ordinals(&self, arrays: &[(Label, Typed)]) -> Result<Typed> {
        let lengths = arrays.iter().map(|(_, array)| self.cx.call("cardinality", vec![array.clone()]));
        let longest = self.cx.call("greatest", lengths.collect::<Result<_>>()?)?;
        self.cx.set_returning("generate_series", vec![Value::int(1).into(), longest])
    }
}

/// The type of the rows that an array stands for.
pub fn element(array: &SqlType) -> SqlType {
    match array {
        SqlType::Array(element) => element.as_ref().clone(),
        other => other.clone(),
    }
}
