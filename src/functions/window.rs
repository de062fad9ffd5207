//! Functions with `OVER`: DataFusion's own, with PostgreSQL's argument and result types.

use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::lit;

use super::aggregate::Folder;
use super::builtin::exactly;
use super::metered::metered;
use super::resolve::no_function;
use super::{Coercion, Context, Fold, Typed};
use crate::error::Result;
use crate::types::SqlType;
use crate::{bail, error};

#[rustfmt::skip]
pub const NAMES: &[&str] = &[
    "row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead", "first_value",
    "last_value", "nth_value",
];

impl Context {
    /// A window function, or an aggregate with `OVER`.
    pub fn window(&self, name: &str, args: Vec<Typed>) -> Result<Fold> {
        let has_wide_values = args.iter().any(|arg| arg.ty.size() < 0 && !arg.ty.is_number());
        let facets = args.first().filter(|_| NAMES.contains(&name)).map(|arg| arg.facets);
        let mut fold = self.unmetered_window(name, args)?;
        if let Some(facets) = facets {
            fold = fold.then(move |value| Ok(value.with(facets)));
        }
        for part in &mut fold.parts {
            let picks_a_value =
                matches!(part.function.name(), "first_value" | "last_value" | "nth_value" | "min" | "max");
            if part.function.name() == "array_agg" || picks_a_value && has_wide_values {
                part.function = metered(part.function.clone());
            }
        }
        Ok(fold)
    }

    fn unmetered_window(&self, name: &str, args: Vec<Typed>) -> Result<Fold> {
        Ok(match (name, &args[..]) {
            ("row_number", []) => Fold::of(row_number::row_number_udwf(), vec![], SqlType::Int8).signed(),
            ("rank", []) => Fold::of(rank::rank_udwf(), vec![], SqlType::Int8).signed(),
            ("dense_rank", []) => Fold::of(rank::dense_rank_udwf(), vec![], SqlType::Int8).signed(),
            ("percent_rank", []) => Fold::of(rank::percent_rank_udwf(), vec![], SqlType::Float8),
            ("cume_dist", []) => Fold::of(cume_dist::cume_dist_udwf(), vec![], SqlType::Float8),
            ("ntile", [buckets]) => match self.count_argument(name, buckets)? {
                ..=0 => bail!(INVALID_ARGUMENT_FOR_NTILE, "argument of ntile must be greater than zero"),
                buckets => Fold::of(ntile::ntile_udwf(), vec![lit(buckets)], SqlType::Int4).signed(),
            },
            ("first_value" | "last_value", [value]) => {
                let function =
                    if name == "first_value" { nth_value::first_value_udwf() } else { nth_value::last_value_udwf() };
                let value = self.known(value.clone())?;
                Fold::of(function, vec![value.expr], value.ty)
            }
            ("nth_value", [value, n]) => match (self.known(value.clone())?, self.count_argument(name, n)?) {
                (_, ..=0) => bail!(INVALID_ARGUMENT_FOR_NTH_VALUE, "argument of nth_value must be greater than zero"),
                (value, n) => Fold::of(nth_value::nth_value_udwf(), vec![value.expr, lit(n)], value.ty),
            },
            ("lag" | "lead", [value]) => self.shift(name, value, &Typed::int(1), None)?,
            ("lag" | "lead", [value, offset]) => self.shift(name, value, offset, None)?,
            ("lag" | "lead", [value, offset, default]) => self.shift(name, value, offset, Some(default))?,
            _ if NAMES.contains(&name) => return Err(no_function(name, &args)),
            _ => Folder { cx: self, sliding: true, distinct: false }.aggregate(name, args)?,
        })
    }

    /// `lag` and `lead`. DataFusion takes only a constant default, so a second part tells whether
    /// the other row exists.
    fn shift(&self, name: &str, value: &Typed, offset: &Typed, default: Option<&Typed>) -> Result<Fold> {
        let function = if name == "lag" { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() };
        let offset = lit(self.count_argument(name, offset)?);
        let Some(default) = default else {
            let value = self.known(value.clone())?;
            return Ok(Fold::of(function, vec![value.expr, offset], value.ty));
        };
        let default = match self.dialect.is_tsql() {
            true => self.cast_to(default.clone(), &self.known(value.clone())?.declaration(), Coercion::Explicit)?,
            false => default.clone(),
        };
        let [value, default] = exactly(self.unify(name, vec![value.clone(), default])?)?;
        let other = Fold::of(function.clone(), vec![value.expr, offset.clone()], value.ty);
        let exists = Fold::of(function, vec![lit(true), offset], SqlType::Bool);
        Ok(Folder { cx: self, sliding: true, distinct: false }.join([other, exists], |_, [other, exists]| {
            Ok(super::conditional::choice(exists.expr.is_not_null(), other, default))
        }))
    }

    /// An argument that must be the same for all rows. A parameter stands in as 1 until it is bound.
    fn count_argument(&self, name: &str, count: &Typed) -> Result<i64> {
        let count = self.cast(count.clone(), &SqlType::Int4, Coercion::Assignment)?;
        match count.literal_int() {
            Some(count) => Ok(count),
            None if count.expr.column_refs().is_empty()
                && !count.is_literal()
                && !self.parameters.lock().is_empty() =>
            {
                Ok(1)
            }
            None => Err(error!(FEATURE_NOT_SUPPORTED, "the count that {name} takes must be a constant, and not NULL")),
        }
    }
}
