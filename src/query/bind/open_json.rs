//! T-SQL's `OPENJSON`.

use datafusion::common::Column;
use datafusion::sql::sqlparser::ast::{self, OpenJsonTableColumn};

use super::scope::Label;
use super::table_function::element;
use super::{Binder, Rows};
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::nodes;
use crate::sql::cast_type;
use crate::types::{Collation, Facets, SqlType, Subtype, Value};

impl Binder<'_> {
    /// Without `columns`, it has a row of `key`, `value` and `type` for each member.
    pub(super) fn open_json(
        &mut self,
        json: &ast::Expr,
        path: Option<&ast::Value>,
        columns: &[OpenJsonTableColumn],
    ) -> Result<Rows> {
        let json = self.lone_expr(json, "OPENJSON")?;
        let args = vec![
            self.cx.cast(json, &SqlType::Text, Coercion::Explicit)?,
            path.map_or(Ok(Value::text("$").into()), |it| self.literal(it))?,
        ];
        let sets: &[&str] = if columns.is_empty() { &["json values", "json keys"] } else { &["json records"] };
        let arrays = sets.iter().map(|name| Ok((Label::exact("json"), self.cx.set_returning(name, args.clone())?)));
        let Rows { plan, fields } = self.project(nodes::one_row(), arrays.collect::<Result<_>>()?)?;
        let plan =
            nodes::unnest(plan, fields.iter().map(|field| Column::new_unqualified(&field.column)).collect(), false)?;
        let part = |at: usize| Typed::new(nodes::column(&fields[at].column), element(&fields[at].ty));
        let unicode = Facets::of(Subtype::Unicode);
        if columns.is_empty() {
            let values = [
                ("key", part(1).with(Facets { collation: Some(Collation::Binary), ..unicode })),
                ("value", self.cx.call("json text", vec![part(0)])?.with(unicode)),
                ("type", self.cx.call("json type", vec![part(0)])?),
            ];
            return self.project(plan, values.map(|(name, value)| (Label::any_case(name), value)).into());
        }
        let value = |OpenJsonTableColumn { name, r#type, path, as_json }: &OpenJsonTableColumn| {
            let path = Value::text(path.clone().unwrap_or_else(|| format!("$.\"{}\"", name.value)));
            let as_json = Value { ty: SqlType::Bool, scalar: (*as_json).into() };
            let text = self.cx.call("json column", vec![part(0), path.into(), as_json.into()])?;
            Ok((
                Label::any_case(&name.value),
                self.cx.cast_to(text, &cast_type(r#type, self.cx.dialect)?, Coercion::Explicit)?,
            ))
        };
        self.project(plan, columns.iter().map(value).collect::<Result<_>>()?)
    }
}
