//! JSON objects as rows in FROM: `json_to_record`, `json_populate_record`, and their forms for `jsonb` and for sets.

use datafusion::sql::sqlparser::ast::{self, DataType, ObjectName, TableAlias};

use super::from::Joined;
use super::scope::{Field, Label};
use super::table::name_parts;
use super::table_function::element;
use super::{Binder, Rows, unsupported};
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::sql::{Hints, cast_type};
use crate::types::{SqlType, Value};
use crate::{bail, error};

/// What such a function's name says.
pub struct RecordFunction<'a> {
    name: &'a str,
    /// `json` or `jsonb`.
    family: &'a str,
    /// Whether its first argument gives the type of its rows.
    populates: bool,
    is_set: bool,
}

impl<'a> RecordFunction<'a> {
    pub fn named(name: &'a str) -> Option<Self> {
        crate::sql::JSON_RECORD_FUNCTIONS.split(' ').find(|known| *known == name)?;
        let (family, rest) = name.split_once('_')?;
        Some(Self { name, family, populates: rest.starts_with("populate"), is_set: rest.ends_with("set") })
    }
}

impl Binder<'_> {
    pub(super) fn json_records(
        &mut self,
        function: &RecordFunction,
        args: &[&ast::Expr],
        ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Joined> {
        let name = function.name;
        let (table, json) = match (function.populates, args) {
            (false, [json]) => (None, json),
            (true, [base, json]) => (row_type(base)?, json),
            (false, _) => bail!(UNDEFINED_FUNCTION, "{name} takes one argument"),
            (true, _) => bail!(UNDEFINED_FUNCTION, "{name} takes two arguments"),
        };
        let objects = self.json_objects(function, json, ordinality)?;
        let object = self.cx.convert(objects.fields[0].typed(), &SqlType::Json)?;
        let mut values = match table {
            Some(table) => self.members_for_table(&object, table)?,
            None => self.members_as_defined(&object, alias)?,
        };
        values.extend(objects.fields[1..].iter().map(|field| (field.label.clone(), field.typed())));
        let label = alias.map_or(Label::exact(name), |alias| Label::of(&alias.name));
        Joined::of_rows(self.project(objects.plan, values)?, label, alias.filter(|_| table.is_some()))
    }

    /// A row for each object, and then its number if that is asked for.
    fn json_objects(&mut self, function: &RecordFunction, json: &ast::Expr, ordinality: bool) -> Result<Rows> {
        let json = self.lone_expr(json, "functions in FROM")?;
        let objects = match (function.is_set, function.family) {
            (true, family) => self.set_of(&format!("{family}_array_elements"), vec![json])?,
            (false, "json") => self.cx.cast(json, &SqlType::Json, Coercion::Implicit)?,
            (false, _) => self.cx.cast(json, &SqlType::Jsonb, Coercion::Implicit)?,
        };
        self.call_rows(vec![(Label::exact("object"), objects)], function.is_set, ordinality.then_some("ordinality"))
    }

    fn members_as_defined(&self, object: &Typed, alias: Option<&TableAlias>) -> Result<Vec<(Label, Typed)>> {
        let missing =
            || error!(SYNTAX_ERROR, "a column definition list is required for functions returning \"record\"");
        let defined = alias.map(|alias| &alias.columns).filter(|columns| !columns.is_empty()).ok_or_else(missing)?;
        let member = |column: &ast::TableAliasColumnDef| {
            let (label, written) = (Label::of(&column.name), column.data_type.as_ref().ok_or_else(missing)?);
            let ty = cast_type(written, self.cx.dialect)?.ty;
            let value = self.member(object, &label.text, &ty, |text| self.cast(text, written))?;
            Ok((label, value))
        };
        defined.iter().map(member).collect()
    }

    fn members_for_table(&mut self, object: &Typed, table: &ObjectName) -> Result<Vec<(Label, Typed)>> {
        if self.recorder.is_some() {
            return Err(unsupported("a table as the type of a row, in a view or a cached table,")
                .hint("Write NULL::record, and list the columns after AS."));
        }
        // A `WITH` query is no type, and no locking clause reaches this table.
        let ctes = std::mem::take(&mut self.place.ctes);
        let bound = self.in_frame(|binder| binder.table(table, Hints::default(), None));
        self.place.ctes = ctes;
        let member = |Field { label, ty, .. }| {
            let value = self.member(object, &label.text, &ty, |text| self.explicit_cast(text, &ty))?;
            Ok((label, value))
        };
        bound?.0.scope.columns.into_iter().map(member).collect()
    }

    /// An object's member as a value of `ty`. A text that is too long is an error, and any other type is read by `cast`.
    fn member(&self, object: &Typed, key: &str, ty: &SqlType, cast: impl Fn(Typed) -> Result<Typed>) -> Result<Typed> {
        let flags = [matches!(element(ty), SqlType::Json | SqlType::Jsonb), matches!(ty, SqlType::Array(_))];
        let flags = flags.map(|flag| Typed::from(Value { ty: SqlType::Bool, scalar: flag.into() }));
        let args = [object.clone(), Value::text(key).into()].into_iter().chain(flags);
        let text = self.cx.call("json cell", args.collect())?;
        if ty.is_text() { self.cx.cast(text, ty, Coercion::Assignment) } else { cast(text) }
    }
}

/// The table of `NULL::table`, or `None` for `NULL::record`.
fn row_type(base: &ast::Expr) -> Result<Option<&ObjectName>> {
    match base {
        ast::Expr::Cast { expr, data_type: DataType::Custom(name, _), .. } if matches!(&**expr, ast::Expr::Value(value) if value.value == ast::Value::Null) => {
            Ok(Some(name).filter(|name| !matches!(&name_parts(name)[..], [only] if only.matches("record"))))
        }
        _ => Err(unsupported("populating a row other than NULL::table or NULL::record")),
    }
}
