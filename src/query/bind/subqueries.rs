//! Subqueries in expressions. Each becomes a call to a [`Subplan`].

use datafusion::logical_expr::{Expr, not};
use datafusion::sql::sqlparser::ast;

use super::Binder;
use super::scope::{Field, Label};
use crate::bail;
use crate::error::Result;
use crate::functions::Coercion;
use crate::functions::Typed;
use crate::query::nodes;
use crate::query::subquery::{Kind, Subplan};
use crate::types::SqlType;
use crate::types::Value;
use datafusion::logical_expr::{lit, when};

/// Whether a query is `SELECT ',' + name ... FOR XML PATH('')`, with which T-SQL joins texts. A column that has a name
/// would be an element.
pub fn joins_texts(query: &ast::Query) -> bool {
    let (Some(ast::ForClause::Xml { for_xml: ast::ForXml::Path(Some(path)), root: None, .. }), Some(select)) =
        (&query.for_clause, query.body.as_select())
    else {
        return false;
    };
    path.is_empty()
        && match &select.projection[..] {
            [
                ast::SelectItem::UnnamedExpr(
                    ast::Expr::Identifier(_)
                    | ast::Expr::CompoundIdentifier(_)
                    | ast::Expr::BinaryOp { op: ast::BinaryOperator::Eq, .. },
                ),
            ] => false,
            [ast::SelectItem::ExprWithAlias { alias, .. }] => alias.value == "text()",
            items => matches!(items, [ast::SelectItem::UnnamedExpr(_)]),
        }
}

impl Binder<'_> {
    /// The call for a subquery of one column, and that column.
    fn single_column(&mut self, kind: Kind, query: &ast::Query) -> Result<(Expr, Field)> {
        let (rows, outer) = self.in_frame(|binder| binder.query(query))?;
        let [field] = &rows.fields[..] else { bail!(SYNTAX_ERROR, "subquery must return only one column") };
        Ok((Subplan::call(&self.names, kind, rows.plan, outer, Vec::new()), field.clone()))
    }

    /// Its value, and the name of its column.
    pub(super) fn scalar_subquery(&mut self, query: &ast::Query) -> Result<(Typed, Label)> {
        if joins_texts(query) {
            let texts = self.array_subquery(&ast::Query { for_clause: None, ..query.clone() })?;
            if !super::table_function::element(&texts.ty).is_text() {
                return Err(super::unsupported("FOR XML of other than text"));
            }
            return Ok((self.cx.call("xml text", vec![texts])?, Label::exact("?column?")));
        }
        let (call, field) = self.single_column(Kind::Value, query)?;
        Ok((Typed::declared(call, field.declaration()), field.label))
    }

    /// `(SELECT ... FOR XML PATH(''), TYPE).value('.', 'type')`, which joins texts and escapes nothing.
    pub(super) fn xml_value(&mut self, query: &ast::Query, method: &ast::Function) -> Result<Typed> {
        let call = super::call::Call::read(method)?;
        let texts = call
            .args
            .iter()
            .map(|arg| self.constant_text(arg, "an argument of value()"))
            .collect::<Result<Vec<_>>>()?;
        let ("value", [path, ty], true) = (call.name.as_str(), &texts[..], joins_texts(query)) else {
            return Err(super::unsupported(format_args!("the method {}", call.name)));
        };
        if ![".", ".[1]", "(.)[1]", "text()[1]", "(text())[1]", "./text()[1]", "(./text())[1]"].contains(&path.as_str())
        {
            return Err(super::unsupported(format_args!("the XQuery \"{path}\"")));
        }
        let parts = self.array_subquery(&ast::Query { for_clause: None, ..query.clone() })?;
        let has_rows = self.cx.call("cardinality", vec![parts.clone()])?.expr.gt(lit(0));
        let text = self.cx.call("array_to_string", vec![parts, Value::text("").into()])?;
        let text = Typed { expr: when(has_rows, text.expr).end()?, ..text };
        self.cx.cast_to(text, &crate::sql::parse_declared_type(ty)?, Coercion::Explicit)
    }

    pub(super) fn array_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let (call, field) = self.single_column(Kind::Array, query)?;
        if let SqlType::Array(_) = field.ty {
            return Err(super::unsupported("an array of more than one dimension"));
        }
        Ok(Typed::new(call, SqlType::Array(Box::new(field.ty))).with(field.facets))
    }

    pub(super) fn exists(&mut self, query: &ast::Query) -> Result<Expr> {
        let further_out = self.unread_at.replace(self.depth + 1);
        let (rows, outer) = self.in_frame(|binder| binder.query(query))?;
        self.unread_at = further_out;
        Ok(Subplan::call(&self.names, Kind::Exists, rows.plan, outer, Vec::new()))
    }

    pub(super) fn in_subquery(&mut self, value: &ast::Expr, query: &ast::Query) -> Result<Expr> {
        let members = self.row(value)?;
        let (rows, outer) = self.in_frame(|binder| binder.query(query))?;
        if members.len() != rows.fields.len() {
            bail!(
                SYNTAX_ERROR,
                "subquery has too {} columns",
                if members.len() < rows.fields.len() { "many" } else { "few" }
            );
        }
        let (mut probes, mut columns) = (Vec::new(), Vec::new());
        for (member, field) in members.into_iter().zip(&rows.fields) {
            let (probe, column) = self.cx.comparable("=", member, field.typed())?;
            probes.push(probe);
            columns.push(column.alias(self.names.fresh(&field.label.text)));
        }
        Ok(Subplan::call(&self.names, Kind::In, nodes::project(rows.plan, columns)?, outer, probes))
    }

    /// `left <symbol> ANY (right)` or `ALL`, where `right` is a subquery or an array.
    pub(super) fn quantified(&mut self, symbol: &str, left: &ast::Expr, right: &ast::Expr, all: bool) -> Result<Expr> {
        let array = match (right, symbol, all) {
            (ast::Expr::Subquery(query), "=", false) => return self.in_subquery(left, query),
            (ast::Expr::Subquery(query), "<>", true) => return self.in_subquery(left, query).map(not),
            (ast::Expr::Subquery(query), ..) => self.array_subquery(query)?,
            _ => self.expr(right)?,
        };
        let left = self.expr(left)?;
        Ok(self.cx.quantified(symbol, left, array, all)?.expr)
    }
}
