//! Calls of the functions that `CREATE FUNCTION` made, and of partition functions.
//!
//! A body that is one expression or one query takes the place of its call, as a view does, and so is pushed down. Any
//! other runs in a session of its own, which sees the database as the calling statement does.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StructArray, new_empty_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Fields};
use datafusion::common::ScalarValue;
use datafusion::common::utils::{SingleRowListArrayBuilder, get_row_at_idx};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, FunctionArguments, ObjectName};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::call::{function_name, plain_arguments};
use super::scope::Field;
use super::table::labelled;
use super::validate::is_built_in;
use super::{Binder, Place, Rows, unsupported};
use crate::catalog::{Relation, RelationKind};
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::{Barrier, Caller, waiting};
use crate::sql::script::{Parameter, Returns};
use crate::sql::{self, Kind, Privilege, Procedure, QualifiedName, name_parts};
use crate::types::{Column, Dialect, SqlType, Value, Zone};
use crate::{bail, error};

/// Calls of one function, each with its arguments.
pub struct FunctionCalls {
    pub caller: Caller,
    pub function: Arc<Relation>,
    pub definition: Arc<Procedure>,
    pub arguments: Vec<Vec<Value>>,
}

/// Gives the rows of each call.
pub type RunFunction = Arc<dyn Fn(FunctionCalls) -> BoxFuture<'static, Result<Vec<Vec<RecordBatch>>>> + Send + Sync>;

impl Binder<'_> {
    /// The user's function that a name means. No such function hides one of linkwire's.
    pub(super) fn user_function(&mut self, name: &ObjectName) -> Result<Option<Arc<Relation>>> {
        let mut parts = name_parts(name);
        let is_partition = parts.len() == 2 && parts[0].matches("$partition");
        if !is_partition && function_name(name).is_ok_and(|name| is_built_in(&name)) {
            return Ok(None);
        }
        parts.drain(..usize::from(is_partition));
        let Ok(name) = QualifiedName::from_parts(self.through_synonym(parts)?) else { return Ok(None) };
        let wanted = if is_partition { Kind::PartitionFunction } else { Kind::Function };
        let Some((function, _)) = self.find_relation(&name)?.filter(|(found, _)| found.bare_kind() == wanted) else {
            return Ok(None);
        };
        self.note_read(&function);
        Ok(Some(function))
    }

    pub(super) fn scalar_function(&mut self, function: &Arc<Relation>, call: &ast::Function) -> Result<Typed> {
        let args = match &call.args {
            FunctionArguments::List(list) if call.over.is_none() && call.filter.is_none() => {
                plain_arguments(&list.args)?
            }
            _ => return Err(unsupported(call)),
        };
        if let RelationKind::PartitionFunction { right, boundaries } = &function.kind {
            return self.partition_number(&function.columns[0], *right, boundaries, &args);
        }
        self.check(Privilege::Execute, function)?;
        let definition = Arc::new(sql::parse_function(&function.query)?);
        let Some(Returns::Value(ty, only)) = &definition.returns else {
            bail!(WRONG_OBJECT_TYPE, "{} returns a table, so it belongs in FROM", function.label());
        };
        let (ty, args) = (self.caller.resolve_type(ty)?.0, self.arguments(function, &definition.parameters, &args)?);
        let is_recursive = self.place.views.iter().any(|outer| outer.id == function.id);
        if let Some(only) = only.as_ref().filter(|_| !is_recursive && !args.iter().any(|arg| arg.expr.is_volatile())) {
            return self.in_function(function, &definition, args, |binder| {
                let value = binder.lone_expr(&only.trees[0], "a function")?;
                binder.cx.cast_to(value, &ty, Coercion::Explicit)
            });
        }
        let call = self.run(function, definition, args, ty.ty.arrow(), |rows| {
            Ok(rows.iter().find(|batch| batch.num_rows() > 0).map(|batch| batch.column(0).clone()))
        })?;
        Ok(Typed::declared(call, ty))
    }

    pub(super) fn table_valued_function(&mut self, function: &Arc<Relation>, args: &[&ast::Expr]) -> Result<Rows> {
        self.check(Privilege::Select, function)?;
        let definition = Arc::new(sql::parse_function(&function.query)?);
        let clause = super::scope::Clause::plain("functions in FROM");
        let args = self
            .in_scope(Default::default(), clause, |binder| binder.arguments(function, &definition.parameters, args))?
            .0;
        match &definition.returns {
            Some(Returns::Query(_)) if self.place.views.iter().any(|outer| outer.id == function.id) => {
                bail!(
                    INVALID_OBJECT_DEFINITION,
                    "infinite recursion detected in the definition of {}",
                    function.label()
                )
            }
            Some(Returns::Query(_)) if args.iter().any(|arg| arg.expr.is_volatile()) => {
                Err(unsupported("an argument of a table function that changes from call to call"))
            }
            Some(Returns::Query(query)) => {
                let rows = self.in_function(function, &definition, args, |binder| binder.query(&query.tree))?;
                let is_own = self.definitions.rights(self.acting_user()).acts_as(&function.owner);
                Ok(if is_own { rows } else { Rows { plan: Barrier::over_view(rows.plan)?, ..rows } })
            }
            Some(Returns::Table(_)) => {
                let fields: Vec<Field> = labelled(&function.columns).map(|(label, ty)| self.field(label, ty)).collect();
                let list =
                    |field: &Field| ArrowField::new(&field.column, DataType::new_list(field.ty.arrow(), true), true);
                let (layout, columns): (Fields, _) = (fields.iter().map(list).collect(), function.columns.clone());
                let returns = DataType::Struct(layout.clone());
                let call = self.run(function, definition.clone(), args, returns, move |rows| {
                    as_lists(&layout, &columns, rows).map(Some)
                })?;
                self.spread(call, &fields)
            }
            _ => bail!(WRONG_OBJECT_TYPE, "{} returns no table", function.label()),
        }
    }

    /// The arguments as their parameters' types. `DEFAULT` stands for a parameter's default.
    fn arguments(&mut self, function: &Relation, parameters: &[Parameter], args: &[&ast::Expr]) -> Result<Vec<Typed>> {
        function.check_reviewed()?;
        if args.len() != parameters.len() {
            bail!(
                UNDEFINED_FUNCTION,
                "{} takes {} arguments, and not {}",
                function.label(),
                parameters.len(),
                args.len()
            );
        }
        let mut values = Vec::new();
        for (arg, Parameter { name, ty, default, .. }) in args.iter().zip(parameters) {
            let given = match (arg, default) {
                (ast::Expr::Identifier(word), _)
                    if word.quote_style.is_some() || !word.value.eq_ignore_ascii_case("default") =>
                {
                    self.expr(arg)?
                }
                (ast::Expr::Identifier(_), Some(default)) => {
                    self.in_tsql(|binder| binder.lone_expr(&default.trees[0], "DEFAULT"))?
                }
                (ast::Expr::Identifier(_), None) => Value::null(SqlType::Unknown).into(),
                _ => self.expr(arg)?,
            };
            let ty = self.caller.resolve_type(ty)?.0;
            let convert =
                |binder: &mut Self| binder.cx.convert(binder.cx.cast_to(given, &ty, Coercion::Explicit)?, &ty.ty);
            values.push(self.in_tsql(convert).map_err(|error| error.about(name))?.with(ty.facets));
        }
        Ok(values)
    }

    fn in_tsql<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.in_place(Place::new(Vec::new(), Dialect::Tsql), bind)
    }

    fn in_function<T>(
        &mut self,
        function: &Arc<Relation>,
        definition: &Procedure,
        args: Vec<Typed>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.check_depth()?;
        let named: HashMap<_, _> =
            definition.parameters.iter().map(|parameter| parameter.name.clone()).zip(args).collect();
        let inside = Place {
            views: [&self.place.views[..], std::slice::from_ref(function)].concat(),
            loader: self.place.loader.clone(),
            parameters: Some((named, self.frames.len())),
            hints: self.place.hints,
            ..Place::new(function.search_path.clone(), Dialect::Tsql)
        };
        self.in_place(inside, bind)
    }

    fn check_depth(&self) -> Result<()> {
        const MAX_DEPTH: usize = 32;
        if self.place.views.iter().filter(|outer| outer.kind == RelationKind::Function).count() >= MAX_DEPTH {
            bail!(STATEMENT_TOO_COMPLEX, "functions are nested more than {MAX_DEPTH} deep");
        }
        Ok(())
    }

    /// A call that runs the body, once for each distinct row of arguments in a batch. `value` makes one of its rows.
    fn run(
        &mut self,
        function: &Arc<Relation>,
        definition: Arc<Procedure>,
        args: Vec<Typed>,
        returns: DataType,
        value: impl Fn(&[RecordBatch]) -> Result<Option<ArrayRef>> + Clone + Send + Sync + 'static,
    ) -> Result<Expr> {
        let run = self
            .engine
            .run_function
            .get()
            .cloned()
            .ok_or_else(|| error!(CANNOT_CONNECT_NOW, "the server is starting"))?;
        // A cached table's query is told of no connection, whoever reads it.
        let loader = self.place.loader.as_ref().map(|loader| (loader.backend.clone(), loader.process_id));
        let (function, layout, zone) = (function.clone(), returns.clone(), self.cx.zone);
        let (exprs, types): (Vec<Expr>, Vec<SqlType>) = args.into_iter().map(|arg| (arg.expr, arg.ty)).unzip();
        Ok(waiting::call(
            ("function", self.names.number()),
            self.caller,
            exprs,
            returns,
            move |caller, arrays, rows| {
                let (run, value, types, layout) = (run.clone(), value.clone(), types.clone(), layout.clone());
                let (backend, process_id) =
                    loader.clone().unwrap_or_else(|| (caller.backend.clone(), caller.process_id));
                let mut calls = FunctionCalls {
                    // The reader's choice to read sources must not be made with the owner's rights.
                    caller: Caller { zone, use_cache: true, backend, process_id, ..Caller::clone(&caller) },
                    function: function.clone(),
                    definition: definition.clone(),
                    arguments: Vec::new(),
                };
                async move {
                    let (mut known, mut picks) = (HashMap::<Vec<ScalarValue>, usize>::new(), Vec::new());
                    for row in 0..rows {
                        picks.push(*known.entry(get_row_at_idx(&arrays, row)?).or_insert_with_key(|scalars| {
                            let values = types
                                .iter()
                                .zip(scalars)
                                .map(|(ty, scalar)| Value { ty: ty.clone(), scalar: scalar.clone() });
                            calls.arguments.push(values.collect());
                            calls.arguments.len() - 1
                        }));
                    }
                    let results =
                        run(calls).await?.iter().map(|rows| value(rows)).collect::<Result<Option<Vec<ArrayRef>>>>()?;
                    let results = results.ok_or_else(|| error!(INTERNAL_ERROR, "a function gave no value"))?;
                    let picked: Vec<&dyn Array> = picks.iter().map(|pick| results[*pick].as_ref()).collect();
                    Ok(if picked.is_empty() { new_empty_array(&layout) } else { concat(&picked)? })
                }
                .boxed()
            },
        ))
    }

    /// `$PARTITION.function(value)`, which counts from 1. NULL is in the first.
    fn partition_number(
        &mut self,
        column: &Column,
        right: bool,
        boundaries: &[String],
        args: &[&ast::Expr],
    ) -> Result<Typed> {
        let [arg] = args else { bail!(UNDEFINED_FUNCTION, "a partition function takes one argument") };
        let value = self.expr(arg)?;
        let value = self.cx.cast_to(value, &column.declaration(), Coercion::Explicit)?;
        let mut passed = vec![self.cx.number("1")?.expr];
        for text in boundaries {
            let boundary = Typed::from(Value::from_text(&column.ty, text, Zone::UTC)?).with(column.facets);
            let test = self.cx.operator(if right { ">=" } else { ">" }, value.clone(), boundary)?.expr.is_true();
            passed.push(datafusion::logical_expr::cast(test, DataType::Int32));
        }
        let sum = crate::query::nodes::chain(datafusion::logical_expr::Operator::Plus, passed);
        Ok(Typed::new(sum.unwrap_or_default(), SqlType::Int4))
    }
}

/// One value that holds a list for each column of these rows.
fn as_lists(layout: &Fields, columns: &[Column], rows: &[RecordBatch]) -> Result<ArrayRef> {
    let list = |(position, column): (usize, &Column)| -> Result<ArrayRef> {
        let empty = new_empty_array(&column.ty.arrow());
        let parts: Vec<&dyn Array> =
            [empty.as_ref()].into_iter().chain(rows.iter().map(|batch| batch.column(position).as_ref())).collect();
        Ok(Arc::new(SingleRowListArrayBuilder::new(concat(&parts)?).build_list_array()))
    };
    Ok(Arc::new(StructArray::try_new(
        layout.clone(),
        columns.iter().enumerate().map(list).collect::<Result<_>>()?,
        None,
    )?))
}
