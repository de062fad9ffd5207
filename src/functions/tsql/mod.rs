//! T-SQL's functions. Most are written as PostgreSQL's, so that they push down.
//!
//! Those whose names PostgreSQL does not use exist everywhere. The few that mean something else in PostgreSQL have
//! T-SQL's meaning only in scripts and procedures, as do the conversions of [`implicit`].

mod dates;
mod format;
pub mod implicit;
mod text;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};

use super::builtin::{Builtin, exactly};
use super::conditional::choice;
use super::table::Table;
use super::{Coercion, Context, Typed};
use crate::error::Result;
use crate::types::SqlType;

pub fn define(table: &mut Table) {
    dates::define(table);
    format::define(table);
    text::define(table);
    table.alias("newid", "gen_random_uuid");
    table.alias("rand", "random");
    table.alias("atn2", "atan2");
    table.generic("isnull", 2, |cx, args| cx.call("coalesce", args));
    table.generic("iif", 3, iif);
    table.variadic("choose", choose);
    table.rewrite("square", &[SqlType::Float8], |cx, args| cx.call("power", [args, vec![Typed::int(2)]].concat()));
}

impl Context {
    /// A call as a user wrote it. Unlike [`Context::call`], it knows the names that T-SQL shares with PostgreSQL.
    pub fn written_call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let ln = |value: &Typed| self.call("ln", vec![self.cast(value.clone(), &SqlType::Float8, Coercion::Implicit)?]);
        match (name, &args[..]) {
            ("log", [value]) if self.tsql => ln(value),
            ("log", [value, base]) if self.tsql => self.operator("/", ln(value)?, ln(base)?),
            ("round", [value, digits, cuts]) if let Some(cuts) = cuts.literal_int() => {
                self.call(if cuts == 0 { "round" } else { "trunc" }, vec![value.clone(), digits.clone()])
            }
            // PostgreSQL's format takes text first.
            ("format", [value, pattern]) if !value.ty.base().is_text() && value.ty != SqlType::Unknown => {
                format::call(self, value.clone(), pattern.clone())
            }
            _ => self.call(name, args),
        }
    }
}

/// `TRY_CAST`: what `convert` makes of a value, or NULL where that would fail on the value.
pub fn attempt(value: Typed, to: &SqlType, convert: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
    let operand = value.expr.clone();
    let Typed { expr, ty } = match convert(value) {
        Err(error) if error.is_bad_value() => return Ok(Typed::null(to.clone())),
        converted => converted?,
    };
    let forgiving = expr.transform_down(|node| {
        Ok(match Builtin::forgiving(&node) {
            _ if node == operand => Transformed::new(node, false, TreeNodeRecursion::Jump),
            Some(call) => Transformed::yes(call),
            None => Transformed::no(node),
        })
    });
    Ok(Typed::new(forgiving?.data, ty))
}

fn iif(cx: &Context, args: Vec<Typed>) -> Result<Typed> {
    let [test, then, otherwise] = exactly(args)?;
    let [then, otherwise] = exactly(cx.unify("IIF", vec![then, otherwise])?)?;
    Ok(choice(cx.cast(test, &SqlType::Bool, Coercion::Implicit)?.expr, then, otherwise))
}

fn choose(cx: &Context, mut args: Vec<Typed>) -> Result<Typed> {
    let values = cx.call("array", args.split_off(1))?;
    cx.call("array_subscript", [vec![values], args].concat())
}
