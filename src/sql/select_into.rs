//! A `SELECT` that sets variables.
//!
//! ```text
//! SELECT @list = @list + name FROM t     =>     SELECT name FROM t, and for each row: @list = @list + @@value0
//! ```

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, SelectItem, SetExpr, VisitMut,
    VisitorMut, visit_expressions,
};

use super::script::Op;
use super::{Expressions, Query, Statement, name_parts};
use crate::bail;
use crate::error::Result;

/// T-SQL's functions whose first argument is a bare word such as `day`.
pub const TAKE_A_DATE_PART: [&str; 6] = ["dateadd", "datediff", "datediff_big", "datepart", "datename", "datetrunc"];

/// The step for a query, which may be one that sets variables and returns nothing.
pub fn step_of(mut query: Query) -> Result<Op> {
    let SetExpr::Select(select) = &mut *Arc::make_mut(&mut query.tree).body else {
        return Ok(Op::Run(Statement::Query(query)));
    };
    let (variables, mut values): (Vec<String>, Vec<Expr>) = select.projection.iter().filter_map(assignment).unzip();
    let assignments = |variables: Vec<String>, values: Vec<Expr>| {
        variables.into_iter().zip(values.into_iter().map(|value| Expressions::of(value, query.parameters))).collect()
    };
    if variables.is_empty() {
        return Ok(Op::Run(Statement::Query(query)));
    }
    if variables.len() < select.projection.len() {
        bail!(SYNTAX_ERROR, "a SELECT that sets a variable cannot also return columns");
    }
    if select.from.is_empty() && select.selection.is_none() {
        return Ok(Op::Assign(assignments(variables, values)));
    }
    if !values.iter().any(|value| mentions(value, &variables)) {
        select.projection = values.into_iter().map(SelectItem::UnnamedExpr).collect();
        return Ok(Op::Select { variables, query, for_each_row: Vec::new() });
    }
    let mut splitter = Splitter { variables: &variables, columns: vec![Expr::value(ast::Value::Null)], queries: 0 };
    let _ = VisitMut::visit(&mut values, &mut splitter);
    select.projection = splitter.columns.into_iter().map(SelectItem::UnnamedExpr).collect();
    let temporary = (0..select.projection.len()).map(temporary_name).collect();
    Ok(Op::Select { variables: temporary, for_each_row: assignments(variables, values), query })
}

fn temporary_name(position: usize) -> String {
    format!("@@value{position}")
}

fn assignment(item: &SelectItem) -> Option<(String, Expr)> {
    let SelectItem::UnnamedExpr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }) = item else { return None };
    let Expr::Identifier(name) = &**left else { return None };
    (name.quote_style.is_none() && name.value.starts_with('@')).then(|| (name.value.to_lowercase(), Expr::clone(right)))
}

fn mentions(value: &Expr, variables: &[String]) -> bool {
    let is_set = |part: &Expr| match part {
        Expr::Identifier(name) if variables.contains(&name.value.to_lowercase()) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    visit_expressions(value, is_set).is_break()
}

/// Makes a column of each part of a value that depends on none of the variables.
struct Splitter<'a> {
    variables: &'a [String],
    columns: Vec<Expr>,
    /// How many subqueries enclose the place where it stands.
    queries: usize,
}

impl VisitorMut for Splitter<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.queries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.queries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, part: &mut Expr) -> ControlFlow<()> {
        if self.queries == 0 && !matches!(part, Expr::Value(_)) && !mentions(part, self.variables) {
            let column = Expr::Identifier(Ident::new(temporary_name(self.columns.len())));
            // Without parentheses, the condition `a = b` would be read as the column `b` under the name `a`.
            self.columns.push(Expr::Nested(Box::new(std::mem::replace(part, column))));
        } else if let Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = part
            && name_parts(name).iter().any(|name| TAKE_A_DATE_PART.iter().any(|known| name.matches(known)))
            && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first @ Expr::Identifier(_)))) =
                list.args.first_mut()
        {
            *first = Expr::value(ast::Value::SingleQuotedString(first.to_string()));
        }
        ControlFlow::Continue(())
    }
}
