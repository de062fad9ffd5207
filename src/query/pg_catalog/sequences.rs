//! Sequences as the catalogs list them. Each identity column has one too, as it does in PostgreSQL.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::lookup::{Args, lookup};
use super::objects::{Class, Objects, relation_oid};
use super::rows::rows;
use super::scan::{Cell, Fill};
use super::types;
use crate::bail;
use crate::catalog::{DEFAULT_SCHEMA, Definitions, Relation};
use crate::error::Result;
use crate::functions::Typed;
use crate::query::{Caller, Engine};
use crate::sql::{self, ColumnRule, Identity, Kind, QualifiedName, Sequence};
use crate::types::{CatalogType, Column, SqlType};

/// Those of the one row that a query of a sequence gives.
pub static COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| {
    vec![
        Column::new("last_value", SqlType::Int8),
        Column::new("log_cnt", SqlType::Int8),
        Column::new("is_called", SqlType::Bool),
    ]
});

pub struct Counter<'a> {
    pub oid: i64,
    pub relation: &'a Relation,
    /// The position and the rule of the column that it numbers, unless it is a sequence of its own.
    pub column: Option<(usize, Identity)>,
    pub sequence: Sequence,
    ty: SqlType,
}

impl<'a> Counter<'a> {
    pub fn of(relation: &'a Relation) -> Option<Self> {
        let shape = relation.shape()?;
        let (position, identity @ Identity { start, step, .. }) = shape.identity()?;
        let ty = Some(relation.columns[position].ty.clone()).filter(SqlType::is_integer).unwrap_or(SqlType::Int8);
        let highest = i64::MAX >> (64 - 8 * ty.size());
        let (least, greatest) = if step > 0 { (start.min(1), highest) } else { (-highest - 1, start.max(-1)) };
        let own = Sequence { start, first: start, step, least, greatest, cycles: false };
        let column = shape.sequence.is_none().then_some((position, identity));
        let oid = relation_oid(relation.id) + if column.is_some() { 3 } else { 0 };
        Some(Self { oid, relation, column, sequence: shape.sequence.unwrap_or(own), ty })
    }

    /// The one whose sequence has this name, which may be an identity's.
    pub fn named(objects: &'a Objects, name: &QualifiedName) -> Result<Option<(&'a Class, Self)>> {
        let class = objects.find_class(name)?.and_then(|oid| objects.class(oid)).filter(|class| class.kind == "S");
        Ok(class.and_then(|class| Some((class, Self::of(class.relation()?)?))))
    }

    /// An identity's is one that no relation has, and no other identity has `taken` in the schema.
    pub fn name(&self, definitions: &Definitions, taken: &mut HashSet<(&'a str, String)>) -> String {
        let Some((position, _)) = self.column else { return self.relation.name.clone() };
        let stem = format!("{}_{}_seq", self.relation.name, self.relation.columns[position].name);
        let mut names = [stem.clone()].into_iter().chain((1..).map(|number| format!("{stem}{number}")));
        let schema = self.relation.schema.as_str();
        let is_free = |name: &String| {
            definitions.namesakes(schema, name).next().is_none() && taken.insert((schema, name.clone()))
        };
        names.find(is_free).unwrap_or_default()
    }
}

impl Engine {
    /// The type of the sequence that has this name, which may be an identity's.
    pub fn sequence_type(&self, caller: &Caller, name: &QualifiedName) -> Result<Option<SqlType>> {
        let objects = Objects::new(self, caller)?;
        Ok(Counter::named(&objects, name)?.map(|(_, counter)| counter.ty))
    }
}

/// The id of the relation that counts for the sequence with this OID.
pub fn counted_table(objects: &Arc<Objects>, oid: Typed) -> Typed {
    lookup(objects, "counted table".into(), vec![oid], SqlType::Int8, |objects, args| {
        match objects.class(args.oid(0)).filter(|class| class.kind == "S").and_then(Class::relation) {
            Some(relation) => Ok(i64::from(relation.id.0).into()),
            None => bail!(
                WRONG_OBJECT_TYPE,
                "\"{}\" is not a sequence",
                objects.name_of(CatalogType::RegClass, args.oid(0))
            ),
        }
    })
}

pub fn counters(objects: &Objects) -> impl Iterator<Item = Counter<'_>> {
    objects.definitions.relations.values().filter_map(|relation| Counter::of(relation))
}

pub fn fill(objects: &Objects, fill: &mut Fill) -> Result<()> {
    rows!(fill, counters(objects), |Counter { oid, sequence, ty, .. }| {
        seqrelid: *oid,
        seqtypid: types::oid(ty),
        seqstart: sequence.start,
        seqincrement: sequence.step,
        seqmax: sequence.greatest,
        seqmin: sequence.least,
        seqcache: 1,
        seqcycle: sequence.cycles,
    });
    Ok(())
}

pub fn serial_sequence(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let table = objects.class(objects.oid_of(CatalogType::RegClass, args.text(0))?).and_then(Class::table);
    let is_meant = |it: &Counter| it.column.is_some_and(|(at, _)| it.relation.columns[at].name == args.text(1));
    let class = table.and_then(Counter::of).filter(is_meant).and_then(|counter| objects.class(counter.oid));
    Ok(class.map(|class| objects.qualified(class)).into())
}

/// The OID of the sequence whose next value is all of a column's default.
pub fn behind_default(objects: &Objects, table: &Relation, rule: &ColumnRule) -> Option<i64> {
    if rule.identity.is_some_and(|identity| identity.is_serial) {
        return Counter::of(table).map(|counter| counter.oid);
    }
    let text = rule.default.as_ref().filter(|text| text.to_lowercase().contains("next"))?;
    let name = sequence_in(&sql::parse_expression(text, rule.default_dialect).ok()?)?;
    let path = [table.schema.clone(), DEFAULT_SCHEMA.into()];
    let found = objects.definitions.find(Some(table), table.database.as_deref(), &name, &path).ok()??;
    (found.bare_kind() == Kind::Sequence).then(|| relation_oid(found.id))
}

fn sequence_in(default: &Expr) -> Option<QualifiedName> {
    let call = match default {
        Expr::Nested(inner) => return sequence_in(inner),
        Expr::Function(call) if sql::name_parts(&call.name).last()?.matches("nextval") => call,
        _ => return None,
    };
    let FunctionArguments::List(list) = &call.args else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(name))] = &list.args[..] else { return None };
    let Expr::Value(name) = (if let Expr::Cast { expr, .. } = name { expr } else { name }) else { return None };
    sql::parse_qualified_name(&name.value.clone().into_string()?).ok()
}
