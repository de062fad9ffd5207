//! `pg_constraint`: keys, `CHECK` constraints and foreign keys.

use super::lookup::Args;
use super::objects::{Objects, named_oid, relation_oid};
use super::rows::rows;
use super::scan::{Cell, Fill};
use super::sys::constraint_oid;
use crate::catalog::{Relation, RelationId};
use crate::error::Result;
use crate::functions::quote_ident;
use crate::sql::{ForeignKey, IndexRole, OnChange};
use crate::types::CatalogType;

#[derive(Default)]
struct Constraint<'a> {
    oid: i64,
    name: &'a str,
    schema: &'a str,
    kind: &'static str,
    table: i64,
    index: i64,
    /// Positions in its table.
    columns: Vec<usize>,
    is_disabled: bool,
    condition: Option<&'a str>,
    /// With the positions of the columns that it refers to.
    reference: Option<(&'a ForeignKey, Vec<usize>)>,
}

fn all(objects: &Objects) -> impl Iterator<Item = Constraint<'_>> {
    let keys =
        objects.indexes().filter(|(.., index)| index.is_constraint()).map(|(index, table, definition)| Constraint {
            oid: index.oid + 1,
            name: &index.name,
            schema: &index.schema,
            kind: if definition.role == IndexRole::PrimaryKey { "p" } else { "u" },
            table,
            index: index.oid,
            columns: index.key.clone(),
            ..Constraint::default()
        });
    keys.chain(objects.definitions.relations.values().flat_map(|table| of_table(objects, table)))
}

fn of_table<'a>(objects: &'a Objects, table: &'a Relation) -> impl Iterator<Item = Constraint<'a>> {
    let named = |name: &'a str, kind, is_enforced: bool| Constraint {
        oid: constraint_oid(table, name),
        name,
        schema: &table.schema,
        kind,
        table: relation_oid(table.id),
        is_disabled: !is_enforced,
        ..Constraint::default()
    };
    let checks = table.checks().iter().map(move |check| Constraint {
        condition: Some(&check.formula.text),
        ..named(&check.name, "c", check.is_enforced)
    });
    checks.chain(table.foreign_keys().iter().map(move |key| {
        let index = objects.class(relation_oid(RelationId(key.index)) + 1);
        Constraint {
            index: index.map_or(0, |index| index.oid),
            columns: key
                .columns
                .iter()
                .filter_map(|name| table.columns.iter().position(|column| column.name == *name))
                .collect(),
            reference: Some((key, index.map(|index| index.key.clone()).unwrap_or_default())),
            ..named(&key.name, "f", key.is_enforced)
        }
    }))
}

/// PostgreSQL's letter for an action, and its words.
fn spelt(action: OnChange) -> (&'static str, &'static str) {
    match action {
        OnChange::Refuse => ("a", ""),
        OnChange::Cascade => ("c", "CASCADE"),
        OnChange::SetNull => ("n", "SET NULL"),
    }
}

pub fn fill(objects: &Objects, fill: &mut Fill) -> Result<()> {
    let numbers = |positions: &[usize]| {
        (!positions.is_empty()).then(|| Cell::list(positions.iter().map(|position| position + 1)))
    };
    rows!(fill, all(objects), |it| {
        oid: it.oid,
        conname: it.name,
        connamespace: named_oid("schema", it.schema),
        contype: it.kind,
        convalidated: !it.is_disabled,
        conrelid: it.table,
        conindid: it.index,
        confrelid: it.reference.as_ref().map_or(0, |(key, _)| relation_oid(RelationId(key.table))),
        confupdtype: it.reference.as_ref().map_or(" ", |(key, _)| spelt(key.on_update).0),
        confdeltype: it.reference.as_ref().map_or(" ", |(key, _)| spelt(key.on_delete).0),
        confmatchtype: if it.reference.is_some() { "s" } else { " " },
        conislocal: true,
        connoinherit: it.condition.is_none(),
        conkey: numbers(&it.columns),
        confkey: it.reference.as_ref().and_then(|(_, columns)| numbers(columns)),
        conbin: it.condition,
    });
    Ok(())
}

pub fn definition(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let names = |table: i64, positions: &[usize]| {
        let columns = objects.class(table).map(|class| class.columns()).unwrap_or_default();
        positions
            .iter()
            .filter_map(|at| columns.get(*at))
            .map(|column| quote_ident(&column.name))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let describe = |it: Constraint| match (it.condition, &it.reference) {
        (Some(condition), _) => format!("CHECK ({condition})"),
        (_, Some((key, referred))) => {
            let parent = relation_oid(RelationId(key.table));
            let events = [("UPDATE", key.on_update), ("DELETE", key.on_delete)]
                .into_iter()
                .filter(|(_, action)| *action != OnChange::Refuse);
            let actions: String = events.map(|(event, action)| format!(" ON {event} {}", spelt(action).1)).collect();
            let (own, table) = (names(it.table, &it.columns), objects.name_of(CatalogType::RegClass, parent));
            format!("FOREIGN KEY ({own}) REFERENCES {table}({}){actions}", names(parent, referred))
        }
        _ => format!("{} ({})", if it.kind == "p" { "PRIMARY KEY" } else { "UNIQUE" }, names(it.table, &it.columns)),
    };
    let key = objects
        .class(args.oid(0) - 1)
        .and_then(|index| Some((index, index.index.as_ref().filter(|(_, it)| it.is_constraint())?)));
    let found = match key {
        Some((index, (table, definition))) => {
            let kind = if definition.role == IndexRole::PrimaryKey { "p" } else { "u" };
            Some(Constraint { kind, table: *table, columns: index.key.clone(), ..Constraint::default() })
        }
        None => all(objects).find(|constraint| constraint.oid == args.oid(0)),
    };
    Ok(found.map(describe).into())
}
