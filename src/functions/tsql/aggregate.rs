//! T-SQL's aggregates, with SQL Server's result types.

use super::Tsql;
use super::kind::{INT, Kind, MAX_DIGITS, decimal};
use crate::bail;
use crate::error::Result;
use crate::functions::aggregate::Folder;
use crate::functions::{Coercion, Fold, Typed};
use crate::types::Declared;

impl Tsql {
    pub fn aggregate(&self, name: &str, args: Vec<Typed>, folder: &Folder) -> Result<Fold> {
        let (folder, tsql) = (Folder { cx: &self.pg, ..*folder }, self.clone());
        let as_type = |to: Declared| {
            let tsql = self.clone();
            move |value| tsql.lazily(value, &to, Coercion::Explicit)
        };
        match (name, &args[..]) {
            ("count", _) => Ok(folder.aggregate(name, args)?.then(as_type(INT))),
            ("sum" | "avg", [value]) if value.kind() == Kind::Bit => {
                bail!(UNDEFINED_FUNCTION, "{name} does not take a bit")
            }
            ("sum" | "avg", [value]) if value.kind().is_number() => {
                let value = self.promoted(value.clone())?;
                let result = match (value.kind(), value.digits()) {
                    (Kind::Decimal, Some(layout)) if name == "sum" => decimal(MAX_DIGITS, layout.scale),
                    (Kind::Decimal, Some(layout)) => decimal(MAX_DIGITS, layout.scale.max(6)),
                    (Kind::Decimal | Kind::Float, _) => return folder.aggregate(name, vec![value]),
                    _ => value.declaration(),
                };
                let sum = folder.aggregate("sum", vec![value.clone()])?;
                if name == "sum" {
                    return Ok(sum.then(as_type(result)));
                }
                Ok(folder.join([sum, folder.aggregate("count", vec![value])?], move |pg, [sum, count]| {
                    if result.ty.is_integer() {
                        pg.operator("/", tsql.lazily(sum, &result, Coercion::Explicit)?, count)
                            .and_then(|mean| tsql.lazily(mean, &result, Coercion::Explicit))
                    } else {
                        tsql.quotient(sum, count, &result)
                    }
                }))
            }
            ("min" | "max", [value]) if value.kind() == Kind::Text => {
                let own = self.pg.known(value.clone())?.into_base().declaration();
                let keys = self.keyed("with collation order", value.clone(), Self::collation_of(&[value])?)?;
                Ok(folder.aggregate(name, vec![keys])?.then(move |key| {
                    Ok(Typed::declared(tsql.pg.call("without collation order", vec![key])?.expr, own))
                }))
            }
            ("min" | "max", [value]) if value.kind() == Kind::Uuid => {
                let keys = self.pg.call("uuid order", vec![value.clone()])?;
                Ok(folder.aggregate(name, vec![keys])?.then(move |key| tsql.pg.call("uuid of order", vec![key])))
            }
            ("min" | "max", [value]) if value.kind() != Kind::Other => {
                let own = value.declaration();
                Ok(folder.aggregate(name, args)?.then(as_type(own)))
            }
            ("string_agg", [value, separator]) if value.kind() != Kind::Binary => {
                let facets = Self::text_facets(&[value])?;
                let texts = vec![self.as_text(value.clone())?, self.as_text(separator.clone())?];
                Ok(folder.aggregate(name, texts)?.then(move |text| Ok(text.with(facets))))
            }
            _ => folder.aggregate(name, args),
        }
    }
}
