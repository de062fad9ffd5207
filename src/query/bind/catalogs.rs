//! Where binding meets the system catalogs: their tables, their functions, and their odd types.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::sql::sqlparser::ast::TableAlias;

use super::from::Joined;
use super::scope::Field;
use super::scope::Label;
use super::table::{labelled, named};
use super::{Binder, Place, Rows, unsupported};
use crate::bail;
use crate::catalog::DEFAULT_SCHEMA;
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::moment::OfRun;
use crate::query::nodes;
use crate::query::pg_catalog::SCHEMAS;
use crate::query::pg_catalog::{self, Function, Objects, Scan, SystemTable};
use crate::sql::Query;
use crate::types::Dialect;
use crate::types::{CatalogType, SqlType, Value};
use datafusion::logical_expr::{lit, when};

/// The function with which JDBC and `information_schema` number the columns of a key.
pub const EXPAND_ARRAY: &str = "_pg_expandarray";

/// It returns no rows, since a partition is no table of its own.
pub const PARTITION_ANCESTORS: &str = "pg_partition_ancestors";

fn is_vector(value: &Typed) -> bool {
    matches!(value.ty, SqlType::Catalog(ty) if ty.is_vector())
}

impl Binder<'_> {
    pub(super) fn objects(&self) -> Result<&Arc<Objects>> {
        let made = self.objects.get_or_init(|| Objects::new(self.engine, self.caller).map(Arc::new));
        made.as_ref().map_err(Clone::clone)
    }

    pub(super) fn catalog_table(
        &mut self,
        table: &'static SystemTable,
        args: Vec<Typed>,
        alias: Option<&TableAlias>,
    ) -> Result<Joined> {
        let rows = match &table.definition.query {
            Some(query) => self.catalog_view(table, query, args)?,
            None => {
                let source = provider_as_source(Arc::new(Scan { table, objects: OfRun::new(self.objects()?) }));
                self.scan(table.name(), source, labelled(&table.definition.columns))?
            }
        };
        let rows = if self.is_tsql() && table.schema == SCHEMAS[1] { self.with_tsql_names(rows)? } else { rows };
        let mut joined = named(rows, vec!["linkwire".into(), table.schema.clone(), table.name().into()], &[], alias)?;
        // psql looks comments up by it.
        if let (Some(oid), [only]) = (table.oid, &mut joined.scope.tables[..]) {
            let field = self.field(Label::any_case("tableoid"), SqlType::Catalog(CatalogType::Oid));
            let value = self.cx.cast(Value::int(oid).into(), &field.ty, Coercion::Explicit)?;
            joined.plan = nodes::extend(joined.plan, vec![value.expr.alias(&field.column)])?;
            only.hidden.push(field);
        }
        Ok(joined)
    }

    fn catalog_view(&mut self, table: &SystemTable, query: &Query, arguments: Vec<Typed>) -> Result<Rows> {
        let inside = Place { arguments: Some(arguments), ..Place::new(Vec::new(), Dialect::Postgres) };
        let Rows { plan, fields } = self.in_place(inside, |binder| binder.query(&query.tree))?;
        let mut values = Vec::new();
        for (position, column) in table.definition.columns.iter().enumerate() {
            let value = match fields.iter().find(|field| field.label.text == column.name) {
                Some(field) => self.cx.cast(field.typed(), &column.ty, Coercion::Explicit)?,
                None => table.default_of(position)?.into(),
            };
            values.push((Label::any_case(&column.name), value));
        }
        self.project(plan, values)
    }

    /// Keeps the tables of the database in use, and gives it, the default schema and the types their names in T-SQL.
    fn with_tsql_names(&self, Rows { plan, fields }: Rows) -> Result<Rows> {
        let named = |name: &str| fields.iter().find(|field| field.label.text == name).map(Field::typed);
        let path: Vec<Typed> = ["table_schema", "table_name", "column_name"].into_iter().map_while(named).collect();
        let is_here = path.get(..2).map(|table| self.catalog_function("in database", table)).transpose()?.flatten();
        let plan = nodes::filter(plan, is_here.into_iter().map(|test| test.expr).collect())?;
        let renamed = |field: &Field| -> Result<Typed> {
            if field.label.text == "data_type"
                && path.len() == 3
                && let Some(name) = self.catalog_function("tsql type", &path)?
            {
                return Ok(name);
            }
            let words = || field.label.text.split('_');
            let (old, new) = match () {
                _ if field.ty != SqlType::NAME => return Ok(field.typed()),
                _ if words().any(|word| word == "schema") => (DEFAULT_SCHEMA, "dbo"),
                _ if words().any(|word| word == "catalog") => {
                    ("linkwire", self.caller.database.as_deref().unwrap_or("linkwire"))
                }
                _ => return Ok(field.typed()),
            };
            let value = field.typed();
            Ok(Typed { expr: when(value.expr.clone().eq(lit(old)), lit(new)).otherwise(value.expr)?, ..value })
        };
        self.project(
            plan,
            fields.iter().map(|field| Ok((field.label.clone(), renamed(field)?))).collect::<Result<_>>()?,
        )
    }

    /// Calls `name` if it is a catalog function.
    pub(super) fn catalog_function(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        let Some(function) = Function::named(name) else { return Ok(None) };
        // It would act on the reader's connection, and with the reader's rights.
        if function.acts && !self.place.views.is_empty() {
            return Err(unsupported(format_args!("{name} in a view")));
        }
        let (most, mut args) = (function.parameters.len(), args.to_vec());
        if function.takes_a_user() && args.len() + 1 == most {
            args.insert(0, Value::text(&self.caller.user).into());
        }
        if !(most - function.optional..=most).contains(&args.len()) {
            bail!(UNDEFINED_FUNCTION, "function {name} does not take {} arguments", args.len());
        }
        let convert = |(arg, ty): (Typed, &SqlType)| match ty {
            // These take the name of a user or a schema as it is spelt, not as SQL would quote it.
            SqlType::Catalog(CatalogType::RegRole | CatalogType::RegNamespace) if !arg.ty.base().is_integer() => {
                self.explicit_cast(self.cx.call("quote_ident", vec![arg])?, ty)
            }
            _ => self.explicit_cast(arg, ty),
        };
        let args = args.into_iter().zip(&function.parameters).map(convert).collect::<Result<_>>()?;
        Ok(Some(function.call(self.objects()?, name, args)))
    }

    /// A cast, also between names and `regclass` and its kin.
    pub(super) fn explicit_cast(&self, value: Typed, to: &SqlType) -> Result<Typed> {
        let texts = || SqlType::Array(Box::new(SqlType::Text));
        match to {
            SqlType::Catalog(ty) if ty.is_named() && (value.ty == SqlType::Unknown || value.ty.base().is_text()) => {
                let name = self.known(value)?;
                self.looked_up(&name, pg_catalog::oid_of(self.objects()?, *ty, name.clone()))
            }
            SqlType::Array(element)
                if let SqlType::Catalog(ty) = **element
                    && ty.is_named()
                    && (value.ty == SqlType::Unknown || value.ty.base() == texts()) =>
            {
                let names = self.cx.cast(value, &texts(), Coercion::Explicit)?;
                self.looked_up(&names, pg_catalog::oids_of(self.objects()?, ty, names.clone()))
            }
            SqlType::Catalog(CatalogType::Char)
                if value
                    .expr
                    .as_literal()
                    .and_then(|it| it.try_as_str())
                    .flatten()
                    .is_some_and(|text| text.len() > 1) =>
            {
                Err(unsupported("a \"char\" from a text of more than one byte"))
            }
            SqlType::Catalog(ty) if ty.is_oid() && value.ty.is_integer() => {
                let number = if value.ty == SqlType::Int2 { self.cx.convert(value, &SqlType::Int4)? } else { value };
                Ok(Typed::new(self.cx.call("as oid", vec![number])?.expr, to.clone()))
            }
            SqlType::Catalog(ty) if ty.is_oid() && value.ty.is_number() && !self.is_tsql() => {
                bail!(CANNOT_COERCE, "cannot cast type {} to {to}", value.ty)
            }
            SqlType::Int4 if matches!(value.ty, SqlType::Catalog(ty) if ty.is_oid()) => {
                self.cx.call("oid as integer", vec![value.into_base()])
            }
            _ if is_name(to) && !is_name(&value.ty) && !is_vector(&value) => {
                let text = self.cx.cast(self.by_name(value)?, &to.base(), Coercion::Explicit)?;
                Ok(Typed::new(self.cx.call("cut to name", vec![text])?.expr, to.clone()))
            }
            _ if to.base().is_text() && is_vector(&value) => {
                let text = self.cx.call("array_to_string", vec![value, Value::text(" ").into()])?;
                self.cx.cast(text, to, Coercion::Explicit)
            }
            _ if to.base().is_text() || to.base() == texts() => {
                self.cx.cast(self.by_name(value)?, to, Coercion::Explicit)
            }
            _ => self.cx.cast(value, to, Coercion::Explicit),
        }
    }

    /// The `oids` of constant `names` as a constant, which holds for as long as the definitions do.
    fn looked_up(&self, names: &Typed, oids: Typed) -> Result<Typed> {
        match self.constant(names)? {
            Some(_) => Ok(Value { scalar: nodes::evaluate_constant(&oids.expr)?, ty: oids.ty }.into()),
            None => Ok(oids),
        }
    }

    /// A `regclass` or the like as the text that stands for it, and anything else as it is.
    pub(super) fn by_name(&self, value: Typed) -> Result<Typed> {
        match &value.ty {
            SqlType::Catalog(ty) if ty.is_named() => Ok(pg_catalog::name_of(self.objects()?, *ty, value)),
            SqlType::Array(element) if matches!(**element, SqlType::Catalog(ty) if ty.is_named()) => {
                self.names_of(value.clone(), element)
            }
            _ => Ok(value),
        }
    }

    fn names_of(&self, array: Typed, element: &SqlType) -> Result<Typed> {
        let SqlType::Catalog(ty) = *element else { return Ok(array) };
        let listed = self.cx.call("array_to_string", vec![array, Value::text(",").into()])?;
        Ok(pg_catalog::names_of(self.objects()?, ty, listed))
    }

    /// `int2vector` and `oidvector` count from 0, so a subscript of one is shifted.
    pub(super) fn subscript_of(&self, array: &Typed, subscript: Typed) -> Result<Typed> {
        if is_vector(array) { self.cx.operator("+", subscript, Value::int(1).into()) } else { Ok(subscript) }
    }

    /// A set-returning call as an array of its rows.
    pub(super) fn set_of(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        match (name, &args[..]) {
            ("generate_subscripts", [vector, _]) if is_vector(vector) => {
                let last = self.cx.operator("-", self.cx.call("array_length", args)?, self.cx.number("1")?)?;
                self.cx.set_returning("generate_series", vec![self.cx.number("0")?, last])
            }
            (PARTITION_ANCESTORS, [_]) => {
                Ok(Value::null(SqlType::Array(Box::new(SqlType::Catalog(CatalogType::RegClass)))).into())
            }
            (EXPAND_ARRAY, [array]) => {
                let listed = self.cx.call("array_to_string", vec![array.clone(), Value::text(",").into()])?;
                Ok(pg_catalog::numbered(self.objects()?, listed))
            }
            _ => self.cx.set_returning(name, args),
        }
    }
}

fn is_name(ty: &SqlType) -> bool {
    match ty {
        SqlType::Array(element) => is_name(element),
        _ => *ty == SqlType::Catalog(CatalogType::Name),
    }
}
