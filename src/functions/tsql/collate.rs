//! Comparisons in T-SQL, where text follows its collation.
//!
//! ```text
//! code = 'Ab '      =>     collation key(code, CI_AS) = 'ab'
//! ORDER BY code     =>     ORDER BY collation order(code, CI_AS)
//! ```
//!
//! Indexes and sources recognise the first form.

use datafusion::logical_expr::{Expr, binary_expr};

use super::Tsql;
use super::kind::{DATETIME2, INT, Kind};
use crate::error::Result;
use crate::functions::builtin::exactly;
use crate::functions::compare::{Comparison, any_of, is_order};
use crate::functions::rows::{Bytea, Int4, List, Text, element_type};
use crate::functions::table::Table;
use crate::functions::{Coercion, Context, Typed};
use crate::types::{COLLATION_KEY, Collation, Declared, Facets, SqlType, Subtype};
use crate::{bail, error};

pub fn define(table: &mut Table) {
    functions! { table;
        fn "collation key"(text: Text, collation: Int4) -> Text = Collation::numbered(collation).key(text);
        fn "collation order"(text: Text, collation: Int4) -> Bytea = Collation::numbered(collation).sort_key(text);
        fn "collation orders"(texts: List<Text>, collation: Int4) -> List<Bytea>
            = Vec::from_iter(texts.into_iter().map(|text| Some(Collation::numbered(collation).sort_key(text?))));
        fn "with collation order"(text: Text, collation: Int4) -> Bytea
            = [&Collation::numbered(collation).sort_key(text)[..], &[0], text.as_bytes()].concat();
        fn "without collation order"(bytes: Bytea) -> Text
            = String::from_utf8_lossy(bytes.rsplit(|byte| *byte == 0).next().unwrap_or_default());
    }
}

impl Context {
    /// Whether values that differ in their bytes may be equal by a collation.
    pub fn is_collated(&self, value: &Typed) -> bool {
        self.dialect.is_tsql() && value.kind() == Kind::Text && value.facets.collation != Some(Collation::Exact)
    }

    /// The expression that is equal where a text is under this collation, in either dialect.
    pub fn collation_key(&self, text: Typed, collation: Collation) -> Result<Expr> {
        Ok(self.as_tsql().keyed(COLLATION_KEY, text, collation)?.expr)
    }
}

impl Tsql {
    /// The facets of a text that is made of these: Unicode if any is, and under the collation that wins.
    pub(super) fn text_facets(values: &[&Typed]) -> Result<Facets> {
        let texts = || values.iter().filter(|value| value.kind() == Kind::Text).map(|value| value.facets);
        let is_explicit = texts().any(|facets| facets.is_explicit);
        let mut stated =
            texts().filter(|facets| facets.is_explicit == is_explicit).filter_map(|facets| facets.collation);
        let collation = stated.next();
        if let Some((first, second)) = collation.zip(stated.find(|other| Some(*other) != collation)) {
            return Err(error!(COLLATION_MISMATCH, "the collations {} and {} conflict", first.name(), second.name())
                .hint("Put COLLATE after one of the two."));
        }
        let subtype = texts().any(|facets| facets.is(Subtype::Unicode)).then_some(Subtype::Unicode);
        Ok(Facets { subtype, collation, is_explicit })
    }

    pub(super) fn collation_of(values: &[&Typed]) -> Result<Collation> {
        Ok(Self::text_facets(values)?.collation.unwrap_or_default())
    }

    /// One of the functions above of a text. A `char(n)` needs no padding for them.
    pub(super) fn keyed(&self, function: &str, text: Typed, collation: Collation) -> Result<Typed> {
        let text = self.pg.cast(text.into_base(), &SqlType::Text, Coercion::Implicit)?;
        if collation == Collation::Exact && matches!(function, COLLATION_KEY | "collation order") {
            return Ok(text);
        }
        self.pg.call(function, vec![text, Typed::int(collation.number())])
    }

    pub fn equality_key(&self, value: &Typed) -> Result<Expr> {
        match value.kind() {
            Kind::Text => Ok(self.keyed(COLLATION_KEY, value.clone(), Self::collation_of(&[value])?)?.expr),
            _ => self.pg.equality_key(value),
        }
    }

    pub fn sort_key(&self, value: &Typed) -> Result<Expr> {
        match value.kind() {
            Kind::Text => Ok(self.keyed("collation order", value.clone(), Self::collation_of(&[value])?)?.expr),
            Kind::Uuid => Ok(self.pg.call("uuid order", vec![value.clone()])?.expr),
            _ => self.pg.sort_key(value),
        }
    }

    pub(super) fn compare(&self, symbol: &str, left: Typed, right: Typed) -> Result<Typed> {
        let Some(comparison) = Comparison::from_symbol(symbol) else {
            bail!(INTERNAL_ERROR, "{symbol} compares nothing")
        };
        let (left, right) = self.alike(left, right)?;
        if !matches!(left.kind(), Kind::Text | Kind::Uuid) || left.kind() != right.kind() {
            return self.pg.compare(comparison, left, right);
        }
        let (left, right) = self.comparable(symbol, left, right)?;
        Ok(Typed::new(binary_expr(left, comparison.operator, right), SqlType::Bool))
    }

    pub fn comparable(&self, symbol: &str, left: Typed, right: Typed) -> Result<(Expr, Expr)> {
        let (left, right) = self.alike(left, right)?;
        match (left.kind(), right.kind()) {
            (Kind::Text, Kind::Text) => {
                let facets = Self::text_facets(&[&left, &right])?;
                let key =
                    |value: Typed| if is_order(symbol) { self.sort_key(&value) } else { self.equality_key(&value) };
                Ok((key(left.with(facets))?, key(right.with(facets))?))
            }
            (Kind::Uuid, Kind::Uuid) if is_order(symbol) => Ok((self.sort_key(&left)?, self.sort_key(&right)?)),
            _ => self.pg.comparable(symbol, left, right),
        }
    }

    /// Converts two operands so that PostgreSQL compares them as SQL Server would. It leaves a column bare where it can.
    fn alike(&self, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
        let left = self.beside(left, &right)?;
        let right = self.beside(right, &left)?;
        let instant = |value: Typed| match value.kind() {
            Kind::Offset => self.lazily(value, &SqlType::TimestampTz.into(), Coercion::Explicit),
            _ => Ok(value),
        };
        Ok((instant(left)?, instant(right)?))
    }

    fn beside(&self, value: Typed, other: &Typed) -> Result<Typed> {
        let is_flag = |value: &Typed| matches!(value.literal_int(), Some(0 | 1));
        let to: Declared = match (value.kind(), other.kind()) {
            _ if other.is_open() || value.is_open() => return Ok(value),
            (Kind::Other, _) | (_, Kind::Other) => return Ok(value),
            (own, Kind::Bit) if own.is_number() && is_flag(&value) => SqlType::Bool.into(),
            (Kind::Bit, theirs) if theirs > Kind::Bit && theirs.is_number() && !is_flag(other) => INT,
            (own, theirs) if own >= theirs || own == Kind::Bit && theirs.is_number() => return Ok(value),
            (Kind::Text, Kind::Time) => SqlType::Time.into(),
            (Kind::Text, Kind::DateTime2) => DATETIME2,
            (Kind::Text, Kind::Offset) => other.ty.clone().into(),
            (Kind::Text | Kind::Binary, _) => Declared { ty: other.ty.base(), facets: other.facets },
            (own, Kind::Real) if own.is_number() => SqlType::Float4.into(),
            (own, theirs) if own.is_number() && theirs.is_time() => other.declaration(),
            (Kind::Time, _) => other.declaration(),
            (_, Kind::Offset) => other.ty.clone().into(),
            _ => return Ok(value),
        };
        self.cast(value, &to, Coercion::Implicit)
    }

    pub fn in_list(&self, value: Typed, list: Vec<Typed>) -> Result<Typed> {
        if value.kind() == Kind::Text && list.iter().all(|item| item.kind() == Kind::Text && item.is_literal()) {
            let facets = Self::text_facets(&[&value].into_iter().chain(&list).collect::<Vec<_>>())?;
            let keys = list.into_iter().map(|item| self.equality_key(&item.with(facets))).collect::<Result<_>>()?;
            return Ok(Typed::new(self.equality_key(&value.with(facets))?.in_list(keys, false), SqlType::Bool));
        }
        let pairs = list.into_iter().map(|item| self.alike(value.clone(), item)).collect::<Result<Vec<_>>>()?;
        if value.kind() != Kind::Text && pairs.iter().all(|(left, _)| *left == value) {
            return self.pg.in_list(value, pairs.into_iter().map(|(_, item)| item).collect());
        }
        let tests = pairs.into_iter().map(|(left, right)| Ok(self.compare("=", left, right)?.expr));
        Ok(Typed::new(any_of(tests.collect::<Result<_>>()?), SqlType::Bool))
    }

    pub fn quantified(&self, symbol: &str, value: Typed, array: Typed, all: bool) -> Result<Typed> {
        let element = Typed { ty: element_type(&array.ty).clone(), ..array.clone() };
        if value.kind() != Kind::Text || element.kind() != Kind::Text || Comparison::from_symbol(symbol).is_none() {
            return self.pg.quantified(symbol, self.beside(value, &element)?, array, all);
        }
        let collation = Typed::int(Self::collation_of(&[&value, &element])?.number());
        let [key, keys] = [("collation order", value), ("collation orders", array)]
            .map(|(function, operand)| self.pg.call(function, vec![operand, collation.clone()]));
        self.pg.quantified(symbol, key?, keys?, all)
    }

    /// `GREATEST` or `LEAST`.
    pub(super) fn extreme(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let args = self.unify(&name.to_uppercase(), args)?;
        let [own] = exactly(args.iter().take(1).map(Typed::declaration).collect())?;
        if !own.ty.is_text() {
            return self.lazily(self.pg.call(name, args)?, &own, Coercion::Explicit);
        }
        let collation = own.facets.collation.unwrap_or_default();
        let keys = args.into_iter().map(|arg| self.keyed("with collation order", arg, collation));
        let found = self.pg.call(name, keys.collect::<Result<_>>()?)?;
        Ok(Typed::declared(self.pg.call("without collation order", vec![found])?.expr, own))
    }
}
