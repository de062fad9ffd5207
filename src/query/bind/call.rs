//! Function calls. An aggregate, window or set-returning call is recorded in its select, and stands in the expression
//! as the column that will hold its result.

use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, SortExpr, WindowFunctionDefinition, when};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, ObjectName,
    OrderByExpr,
};

use super::catalogs::{EXPAND_ARRAY, PARTITION_ANCESTORS};
use super::hypothetical::RANKS;
use super::scope::{Clause, Level};
use super::table::name_parts;
use super::table_function::element;
use super::{Binder, refuse, unsupported};
use crate::error::Result;
use crate::functions::{self, Kind, Typed};
use crate::query::optimize::guard::can_fail;
use crate::query::pg_catalog::SCHEMAS;
use crate::query::{nodes, subquery};
use crate::sql::TAKE_A_DATE_PART;
use crate::types::{SqlType, Value};
use crate::{bail, error};
use std::borrow::Cow;

/// A call, apart from its `OVER`.
pub struct Call<'q> {
    pub name: String,
    pub args: Vec<Cow<'q, ast::Expr>>,
    pub distinct: bool,
    pub order_by: &'q [OrderByExpr],
    pub filter: Option<&'q ast::Expr>,
}

pub fn function_name(name: &ObjectName) -> Result<String> {
    match &name_parts(name)[..] {
        [only] => Ok(only.spelling()),
        [schema, function] if SCHEMAS.iter().any(|own| schema.matches(own)) => Ok(function.spelling()),
        _ => bail!(UNDEFINED_FUNCTION, "function {name} does not exist"),
    }
}

pub fn plain_arguments(args: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    let plain = |arg| match arg {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) => Ok(expr),
        other => Err(unsupported(format_args!("the argument \"{other}\""))),
    };
    args.iter().map(plain).collect()
}

impl<'q> Call<'q> {
    pub fn read(call: &'q ast::Function) -> Result<Self> {
        refuse(&[
            (call.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (call.parameters != FunctionArguments::None, "a second list of arguments"),
        ])?;
        let (name, filter) = (function_name(&call.name)?, call.filter.as_deref());
        let mut read = Self { name, args: Vec::new(), distinct: false, order_by: &call.within_group, filter };
        let FunctionArguments::List(list) = &call.args else { return Ok(read) };
        read.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        if list.args.is_empty() && read.name == "count" {
            bail!(WRONG_OBJECT_TYPE, "count(*) must be used to call a parameterless aggregate function");
        }
        if list.args != [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] {
            read.args = super::arguments::in_order(&read.name, &list.args)?;
        }
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) if read.order_by.is_empty() => read.order_by = keys,
                other => return Err(unsupported(format_args!("\"{other}\" in a call"))),
            }
        }
        Ok(read)
    }
}

/// Records a call, and returns the column that will hold its result. An equal call that is already recorded shares its
/// column.
pub fn note(names: &nodes::Names, calls: &mut Vec<(String, Expr)>, hint: &str, call: Expr) -> Expr {
    if let Some((name, _)) = calls.iter().find(|(_, known)| *known == call && !call.is_volatile()) {
        return nodes::column(name);
    }
    let name = names.fresh(hint);
    calls.push((name.clone(), call));
    nodes::column(&name)
}

/// Guards the arguments that can fail with a call's `FILTER`. DataFusion evaluates an argument for every row, also
/// those that `FILTER` leaves out.
pub fn only_where(filter: &Option<Box<Expr>>, args: Vec<Expr>) -> Result<Vec<Expr>> {
    let guarded = |arg: Expr| match filter {
        Some(filter) if can_fail(&arg) => Ok(when(filter.as_ref().clone(), arg).end()?),
        _ => Ok(arg),
    };
    args.into_iter().map(guarded).collect()
}

impl Binder<'_> {
    pub(super) fn call(&mut self, function: &ast::Function) -> Result<Typed> {
        if let Some(user_function) = self.user_function(&function.name)? {
            return self.scalar_function(&user_function, function);
        }
        let call = Call::read(function)?;
        let name = call.name.as_str();
        if let FunctionArguments::Subquery(query) = &function.args {
            return if name == "array" { self.array_subquery(query) } else { Err(unsupported(function)) };
        }
        if let Some(over) = &function.over {
            return self.window_call(&call, over);
        }
        match functions::kind(name) {
            Kind::OrderedSet if function.within_group.is_empty() => {
                bail!(WRONG_OBJECT_TYPE, "WITHIN GROUP is required for ordered-set aggregate {name}")
            }
            kind @ (Kind::Aggregate | Kind::OrderedSet) => self.aggregate_call(&call, kind == Kind::OrderedSet),
            Kind::Window if RANKS.contains(&name) && !function.within_group.is_empty() => self.hypothetical_rank(&call),
            Kind::Window => bail!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause"),
            _ if call.distinct || call.filter.is_some() || !call.order_by.is_empty() => {
                bail!(
                    WRONG_OBJECT_TYPE,
                    "DISTINCT, FILTER or ORDER BY specified, but {name} is not an aggregate function"
                )
            }
            Kind::SetReturning => self.set_call(&call),
            Kind::Scalar if name == EXPAND_ARRAY || name == PARTITION_ANCESTORS => self.set_call(&call),
            Kind::Scalar if name == "grouping" || name == "grouping_id" => self.grouping_call(&call),
            Kind::Scalar if name == "currval" => self.current_value(&call.args),
            Kind::Scalar if name == "setval" => self.set_value(&call.args),
            Kind::Scalar if name == "nextval" => self.next_value(&call.args),
            Kind::Scalar if matches!(name, "checksum" | "binary_checksum") && call.args.is_empty() => {
                let columns = self.level()?.scope.columns.clone();
                columns.iter().for_each(|field| self.record_use(field, crate::catalog::Usage::Named));
                self.scalar_call(
                    name,
                    columns.iter().filter(|field| !field.label.is_added_later).map(|field| field.typed()).collect(),
                )
            }
            Kind::Scalar => {
                let args = match call.args.split_first() {
                    Some((first, rest))
                        if let ast::Expr::Identifier(part) = &**first
                            && TAKE_A_DATE_PART.contains(&name) =>
                    {
                        [vec![Value::text(part.value.to_lowercase()).into()], self.spread_arguments(name, rest)?]
                            .concat()
                    }
                    Some((text, [form]))
                        if name == "normalize"
                            && let ast::Expr::Identifier(form) = &**form =>
                    {
                        vec![self.expr(text)?, Value::text(&form.value).into()]
                    }
                    _ => self.spread_arguments(name, &call.args)?,
                };
                self.scalar_call(name, args)
            }
        }
    }

    pub(super) fn scalar_call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        if let Some(value) = self.session_function(name, &args)? {
            return Ok(value);
        }
        if let Some(value) = self.catalog_function(name, &args)? {
            return Ok(value);
        }
        // A function takes a `regclass` as its name, unless it only chooses among its arguments.
        if name == "coalesce" {
            args.iter().try_for_each(|arg| self.refuse_sets(&arg.expr, "COALESCE"))?;
        }
        if matches!(name, "coalesce" | "nullif" | "greatest" | "least" | "pg_typeof") {
            return self.cx.written_call(name, args);
        }
        self.cx.written_call(name, args.into_iter().map(|arg| self.by_name(arg)).collect::<Result<_>>()?)
    }

    /// A set would be made also for the rows that do not choose it.
    pub(super) fn refuse_sets(&self, expr: &Expr, construct: &str) -> Result<()> {
        let mut sets = self.place.levels.last().into_iter().flat_map(|level| &level.sets);
        if sets.any(|(name, _)| nodes::contains(expr, |part| *part == nodes::column(name))) {
            return Err(error!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {construct}")
                .hint("Call the function in a LATERAL item of FROM."));
        }
        Ok(())
    }

    /// The plan's name generator and the innermost select, in which calls are recorded.
    pub(super) fn noting(&mut self) -> Result<(&nodes::Names, &mut Level)> {
        let level = self.place.levels.last_mut().ok_or_else(|| unsupported("a call outside a select"))?;
        Ok((&self.names, level))
    }

    fn allow_aggregate(&mut self) -> Result<()> {
        match self.level()?.clause {
            Clause { aggregates: false, name, .. } => {
                bail!(GROUPING_ERROR, "aggregate functions are not allowed in {name}")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn aggregate_call(&mut self, call: &Call, ordered_set: bool) -> Result<Typed> {
        let (mut args, keys, filter) = self.in_clause(Clause::plain("the arguments of an aggregate"), |binder| {
            let args = binder.exprs(call.args.iter().map(|arg| &**arg))?;
            let keys = binder.exprs(call.order_by.iter().map(|key| &key.expr))?;
            Ok((args, keys, call.filter.map(|filter| binder.condition(filter, "FILTER").map(Box::new)).transpose()?))
        })?;
        let inputs = || args.iter().chain(&keys).map(|value| &value.expr).chain(filter.as_deref());
        if inputs().any(subquery::refers_outward) && !inputs().any(Expr::any_column_refs) {
            return Err(unsupported("an aggregate in a subquery over only the outer query's columns")
                .hint("Work out the aggregate in the outer query, and use its result."));
        }
        self.allow_aggregate()?;
        if call.distinct && !keys.iter().all(|key| args.contains(key)) {
            bail!(
                INVALID_COLUMN_REFERENCE,
                "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
            );
        }
        if ordered_set {
            args.extend(keys.iter().cloned());
        }
        let order = keys.into_iter().zip(call.order_by).map(|(value, key)| self.sort_by(value, key));
        let mut order: Vec<SortExpr> = order.collect::<Result<_>>()?;

        let (fold, distinct) = match &args[..] {
            [value] if call.distinct && (value.ty.foreign_element().is_some() || self.cx.is_collated(value)) => {
                if order.is_empty() {
                    order.push(self.cx.sort_key(value)?.sort(true, false));
                }
                self.cx.distinct_aggregate(&call.name, value.clone())?
            }
            _ => (self.cx.aggregate(&call.name, args, call.distinct)?, call.distinct),
        };
        let (names, level) = self.noting()?;
        let mut results = Vec::new();
        for part in fold.parts {
            let WindowFunctionDefinition::AggregateUDF(function) = part.function else {
                return Err(unsupported(&call.name));
            };
            let args = only_where(&filter, part.args)?;
            let order = match (order.first(), args.first()) {
                // PostgreSQL finds distinct values by sorting, and the order of `array_agg(DISTINCT ...)` shows it.
                (first, Some(value)) if distinct && function.name() == "array_agg" => {
                    vec![value.clone().sort(first.is_none_or(|key| key.asc), first.is_some_and(|key| key.nulls_first))]
                }
                _ if function.order_sensitivity().is_insensitive() || function.name() == "count" => Vec::new(),
                _ => order.clone(),
            };
            let aggregate = AggregateFunction::new_udf(function, args, distinct, filter.clone(), order, None);
            results.push(note(names, &mut level.aggregates, &call.name, Expr::AggregateFunction(aggregate)));
        }
        (fold.finish)(results)
    }

    fn grouping_call(&mut self, call: &Call) -> Result<Typed> {
        self.allow_aggregate()?;
        if !(1..32).contains(&call.args.len()) {
            bail!(TOO_MANY_ARGUMENTS, "GROUPING takes from 1 to 31 arguments");
        }
        let args =
            self.in_clause(Clause::plain("GROUPING"), |binder| binder.exprs(call.args.iter().map(|arg| &**arg)))?;
        let (args, (names, level)): (Vec<Expr>, _) = (args.into_iter().map(|arg| arg.expr).collect(), self.noting()?);
        let known = level.groupings.iter().find(|(_, known)| *known == args).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| {
            let name = names.fresh("grouping");
            level.groupings.push((name.clone(), args));
            name
        });
        Ok(Typed::new(nodes::column(&name), SqlType::Int4))
    }

    fn set_call(&mut self, call: &Call) -> Result<Typed> {
        let clause = self.level()?.clause;
        if !clause.windows && clause.name != "GROUP BY" {
            return Err(error!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {}", clause.name)
                .hint("Call the function in FROM."));
        }
        let inner = Clause::grouped("the arguments of a set-returning function");
        let args = self.in_clause(inner, |binder| binder.exprs(call.args.iter().map(|arg| &**arg)))?;
        let array = self.set_of(&call.name, args)?;
        let (names, level) = self.noting()?;
        Ok(Typed::new(note(names, &mut level.sets, &call.name, array.expr), element(&array.ty)).with(array.facets))
    }
}
