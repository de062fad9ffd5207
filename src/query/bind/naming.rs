//! The names that PostgreSQL gives to result columns that have no alias.

use datafusion::sql::sqlparser::ast::{self, AccessExpr, DataType};

use super::Binder;
use super::expr::{column_path, trim_function};
use super::scope::Label;
use super::table::name_parts;
use crate::error::Result;
use crate::functions::Typed;
use crate::sql::sql_type;
use crate::types::SqlType;

/// A candidate name. One from a column or function is strong, and a cast or `CASE` around it keeps it.
enum Guess {
    Strong(Label),
    Weak(Label),
    None,
}

impl Guess {
    fn or_weak(self, name: &str) -> Self {
        if let Self::Strong(_) = self { self } else { Self::Weak(Label::exact(name)) }
    }
}

impl Binder<'_> {
    /// Binds an item of a select list, and names it.
    pub(super) fn labelled(&mut self, expr: &ast::Expr) -> Result<(Typed, Label)> {
        if let ast::Expr::Subquery(query) = expr {
            return self.scalar_subquery(query);
        }
        let value = self.expr(expr)?;
        Ok(match self.guess(expr) {
            Guess::Strong(label) | Guess::Weak(label) => (value, label),
            Guess::None => (value, Label::exact("?column?")),
        })
    }

    fn guess(&self, expr: &ast::Expr) -> Guess {
        use ast::Expr as E;
        let strong = |name: &str| Guess::Strong(Label::exact(name));
        let column = |path: &[ast::Ident]| match (self.locate(path), path.last()) {
            (Ok((field, _)), _) => Guess::Strong(field.label),
            (Err(_), last) => last.map_or(Guess::None, |name| Guess::Strong(Label::of(name))),
        };
        let type_name = |ty: &DataType| match sql_type(ty).map(|ty| super::table_function::element(&ty)) {
            Ok(SqlType::Foreign(foreign)) => foreign.builtin_name().unwrap_or("citext").to_owned(),
            Ok(element) => element.postgres().name().to_owned(),
            Err(_) => ty.to_string(),
        };
        match expr {
            E::QualifiedWildcard(table, _) => name_parts(table).last().map_or(Guess::None, |it| strong(&it.spelling())),
            E::Identifier(name) => column(std::slice::from_ref(name)),
            E::CompoundIdentifier(path) => column(path),
            E::CompoundFieldAccess { access_chain, .. }
                if let Some(AccessExpr::Dot(E::Identifier(field))) = access_chain.last() =>
            {
                Guess::Strong(Label::of(field))
            }
            E::CompoundFieldAccess { root, access_chain } => match column_path(root, access_chain).0 {
                path if path.is_empty() => self.guess(root),
                path => column(&path),
            },
            E::Nested(inner) | E::Collate { expr: inner, .. } => self.guess(inner),
            E::Cast { expr, data_type, .. } | E::Convert { expr, data_type: Some(data_type), .. } => {
                self.guess(expr).or_weak(&type_name(data_type))
            }
            E::TypedString(typed) => Guess::None.or_weak(&type_name(&typed.data_type)),
            E::Interval(_) => Guess::None.or_weak("interval"),
            E::Case { else_result, .. } => {
                else_result.as_ref().map_or(Guess::None, |last| self.guess(last)).or_weak("case")
            }
            E::Function(call) => name_parts(&call.name).last().map_or(Guess::None, |name| strong(&name.spelling())),
            E::Subquery(query) => self.first_column(&query.body),
            E::IsNormalized { negated: false, .. } => strong("is_normalized"),
            E::Array(_) => strong("array"),
            E::Tuple(_) => strong("row"),
            E::Exists { negated: false, .. } => strong("exists"),
            E::AtTimeZone { .. } => strong("timezone"),
            E::Extract { .. } => strong("extract"),
            E::Position { .. } => strong("position"),
            E::Overlay { .. } => strong("overlay"),
            E::Substring { shorthand, .. } => strong(if *shorthand { "substr" } else { "substring" }),
            E::Trim { trim_where, .. } => strong(trim_function(trim_where)),
            E::BinaryOp { op: ast::BinaryOperator::Overlaps, .. } => strong("overlaps"),
            _ => Guess::None,
        }
    }

    /// The name of the column of a subquery that stands inside a cast or a `CASE`.
    fn first_column(&self, body: &ast::SetExpr) -> Guess {
        let guess = match body {
            ast::SetExpr::Query(query) => self.first_column(&query.body),
            ast::SetExpr::SetOperation { left, .. } => self.first_column(left),
            ast::SetExpr::Select(select) => match select.projection.first() {
                Some(ast::SelectItem::ExprWithAlias { alias, .. }) => Guess::Strong(Label::of(alias)),
                Some(ast::SelectItem::UnnamedExpr(expr)) => self.guess(expr),
                _ => Guess::None,
            },
            _ => Guess::Strong(Label::exact("column1")),
        };
        match guess {
            Guess::Strong(label) | Guess::Weak(label) => Guess::Strong(label),
            Guess::None => Guess::Strong(Label::exact("?column?")),
        }
    }
}
