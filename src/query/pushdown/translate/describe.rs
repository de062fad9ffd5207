//! Expressions as `EXPLAIN` shows them. This text is never sent anywhere.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;

use super::constant;
use crate::functions::Builtin;
use crate::query::pushdown::history::{describe_parameters, shortened};

const MAX_LENGTH: usize = 200;

pub fn describe(expr: &Expr) -> String {
    let words = |text: String| Transformed::yes(Expr::Column(Column::new_unqualified(text)));
    let plain = expr.clone().transform_up(|node| {
        Ok(match (&node, Builtin::of(&node)) {
            (Expr::Column(slot), _) => words(slot.name.rsplit_once('#').map_or(&*slot.name, |(name, _)| name).into()),
            (Expr::Literal(scalar, _), _) => words(describe_parameters(constant::value(scalar).as_slice())),
            (Expr::Cast(cast), _) => words(cast.expr.to_string()),
            (_, Some((builtin, args))) => words(match args {
                [value] if builtin.name == "cast" => format!("CAST({value} AS {})", builtin.returns),
                [text, pattern] if builtin.name == "~~" => format!("{text} LIKE {pattern}"),
                [text, pattern] if builtin.name == "~~*" => format!("{text} ILIKE {pattern}"),
                [left, right] if !builtin.name.starts_with(char::is_alphabetic) => {
                    format!("({left} {} {right})", builtin.name)
                }
                _ => format!("{}({})", builtin.name, args.iter().map(Expr::to_string).collect::<Vec<_>>().join(", ")),
            }),
            _ => Transformed::no(node),
        })
    });
    shortened(&plain.map_or_else(|_| expr.to_string(), |plain| plain.data.to_string()), MAX_LENGTH)
}
