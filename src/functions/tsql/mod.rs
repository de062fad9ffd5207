//! T-SQL's operators, conversions and functions.
//!
//! In T-SQL, a [`Context`] hands each operation to [`Tsql`], which settles the operands' types by SQL Server's rules.
//! It then uses PostgreSQL's operation where that gives the same result, so that it pushes down, and a kernel of its
//! own elsewhere. Functions whose names PostgreSQL does not use exist in both dialects.

mod aggregate;
mod arithmetic;
mod bytes;
mod calls;
mod collate;
mod convert;
mod dates;
mod format;
mod json;
mod kind;
mod like;
mod numbers;
mod read_time;
mod styles;
mod text;
mod times;
mod zones;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::cast;

pub use calls::has_function;

pub use kind::converts;
pub use like::{LIKE, LikePattern};
pub use text::fill_in;

use super::builtin::{Builtin, Implementation, Kernel, exactly};
use super::conditional::choice;
use super::rows::{Float8, Int4};
use super::table::Table;
use super::{Coercion, Context, Typed};
use crate::error::Result;
use crate::types::{Declared, Dialect, SqlType};

pub fn define(table: &mut Table) {
    bytes::define(table);
    collate::define(table);
    dates::define(table);
    format::define(table);
    json::define(table);
    like::define(table);
    text::define(table);
    times::define(table);
    functions! { table;
        fn "rand"(seed: Int4) -> Float8 = seeded(seed);
        try "next round"(round: Int4, limit: Int4) -> Int4 = next_round(round, limit)?;
    }
    table.alias("newid", "gen_random_uuid");
    table.rewrite("rand", &[], |cx, none| cx.call("random", none));
    table.alias("atn2", "atan2");
    table.generic("isnull", 2, |cx, args| cx.call("coalesce", args));
    table.generic("iif", 3, iif);
    table.variadic("choose", choose);
    table.rewrite("square", &[SqlType::Float8], |cx, args| cx.call("power", [args, vec![Typed::int(2)]].concat()));
}

pub fn define_sets(table: &mut Table) {
    json::define_sets(table);
    like::define_sets(table);
}

/// T-SQL's rules, on top of a context that has PostgreSQL's.
#[derive(Clone)]
pub struct Tsql {
    pg: Context,
}

impl Context {
    pub(super) fn tsql(&self) -> Option<Tsql> {
        self.dialect.is_tsql().then(|| self.as_tsql())
    }

    fn as_tsql(&self) -> Tsql {
        Tsql { pg: self.in_dialect(Dialect::Postgres) }
    }

    fn in_dialect(&self, dialect: Dialect) -> Self {
        Self { dialect, ..self.clone() }
    }

    /// A call as a user wrote it. Unlike [`Context::call`], it knows the names that T-SQL shares with PostgreSQL.
    pub fn written_call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        if let Some(tsql) = self.tsql() {
            return tsql.call(name, args);
        }
        match (name, &args[..]) {
            ("round", [value, digits, cuts]) if let Some(cuts) = cuts.literal_int() => {
                self.call(if cuts == 0 { "round" } else { "trunc" }, vec![value.clone(), digits.clone()])
            }
            // PostgreSQL's format takes text first.
            ("format", [value, pattern]) if !value.ty.base().is_text() && value.ty != SqlType::Unknown => {
                format::call(self, value.clone(), pattern.clone())
            }
            _ if has_function(name) => self.as_tsql().call(name, args),
            _ => self.call(name, args),
        }
    }

    /// `CONVERT` with a style.
    pub fn convert_with_style(&self, value: Typed, to: &Declared, style: &Typed) -> Result<Typed> {
        let Some(style) = style.literal_int().and_then(|style| i32::try_from(style).ok()) else {
            crate::bail!(FEATURE_NOT_SUPPORTED, "the style of CONVERT must be an integer constant")
        };
        match self.tsql() {
            Some(tsql) => tsql.convert(value, to, Coercion::Explicit, Some(style)),
            None => dates::convert_style(self, value, style.into(), &to.ty),
        }
    }

    /// Makes a number a `bit`, which is what one must mean when it is stored in a boolean column.
    pub fn number_as_bit(&self, number: Typed) -> Result<Typed> {
        self.operator("<>", number, Typed::int(0))
    }
}

impl Tsql {
    /// A context that has T-SQL's rules.
    fn cx(&self) -> Context {
        self.pg.in_dialect(Dialect::Tsql)
    }

    /// A call of a kernel that may fail. It is worked out now if it can be, and an error waits for a row that needs it.
    fn kernel(&self, name: &'static str, args: Vec<Typed>, returns: &Declared, kernel: Kernel) -> Typed {
        let mut builtin = Builtin::new(name, &args, returns.ty.clone(), self.pg.zone, Implementation::new(kernel));
        builtin.date_order = self.pg.date_order;
        builtin.fold(&args, false).ok().flatten().unwrap_or_else(|| builtin.call(args)).with(returns.facets)
    }

    /// Converts a value by PostgreSQL's rules, but with an error that waits for a row that needs it. A variable is a
    /// literal here, and `CASE WHEN ISNUMERIC(@text) = 1 THEN ...` must be able to guard it.
    fn lazily(&self, value: Typed, to: &Declared, allowed: Coercion) -> Result<Typed> {
        let convert = |value: Typed| self.pg.convert_as(value, &to.ty, allowed);
        let converted = match convert(value.clone()) {
            Err(error) if error.is_bad_value() && value.is_literal() => {
                convert(Typed::new(cast(value.expr, value.ty.arrow()), value.ty))
            }
            converted => converted,
        };
        Ok(converted?.with(to.facets))
    }
}

/// `TRY_CAST`: what `convert` makes of a value, or NULL where that would fail on the value.
pub fn attempt(value: Typed, to: &Declared, convert: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
    let operand = value.expr.clone();
    let converted = match convert(value) {
        Err(error) if error.is_bad_value() => return Ok(Typed::null(to.ty.clone()).with(to.facets)),
        converted => converted?,
    };
    let forgiving = converted.expr.clone().transform_down(|node| {
        Ok(match Builtin::forgiving(&node) {
            _ if node == operand => Transformed::new(node, false, TreeNodeRecursion::Jump),
            Some(call) => Transformed::yes(call),
            None => Transformed::no(node),
        })
    });
    Ok(Typed { expr: forgiving?.data, ..converted })
}

/// The first value of L'Ecuyer's combined generator, which is what `RAND(seed)` gives.
fn seeded(seed: i32) -> f64 {
    const MODULUS: i64 = 2_147_483_563;
    let seed = Some(i64::from(seed).abs()).filter(|seed| (1..MODULUS).contains(seed)).unwrap_or(12_345);
    let difference = 40_014 * seed % MODULUS - 40_692 * 67_890 % 2_147_483_399;
    (if difference < 1 { difference + MODULUS - 1 } else { difference }) as f64 * 4.656_613e-10
}

fn next_round(round: i32, limit: i32) -> Result<i32> {
    if round >= limit {
        return Err(crate::error!(STATEMENT_TOO_COMPLEX, "the maximum recursion {limit} has been exhausted")
            .hint("Add OPTION (MAXRECURSION 0) for no limit."));
    }
    Ok(round + 1)
}

fn iif(cx: &Context, args: Vec<Typed>) -> Result<Typed> {
    let [test, then, otherwise] = exactly(args)?;
    let [then, otherwise] = exactly(cx.unify("IIF", vec![then, otherwise])?)?;
    Ok(choice(cx.cast(test, &SqlType::Bool, Coercion::Implicit)?.expr, then, otherwise))
}

fn choose(cx: &Context, mut args: Vec<Typed>) -> Result<Typed> {
    let values = cx.unify("CHOOSE", args.split_off(1))?;
    let facets = values.first().map(|value| value.facets).unwrap_or_default();
    Ok(cx.call("array_subscript", [vec![cx.call("array", values)?], args].concat())?.with(facets))
}
