//! A memory table as statements. What was written in the other dialect than its `CREATE TABLE` is added afterwards.

use super::{Item, full_name, joined};
use crate::catalog::{Definitions, Relation, RelationId};
use crate::sql::{
    self, ColumnRule, Distribution, Identity, IndexDefinition, IndexRole, Kind, OnChange, TableShape, quoted,
    string_literal,
};
use crate::types::{Column, Dialect, SqlType};

/// The name that a dialect reads as a column's type, if it has one. One that also gives T-SQL's facets is preferred.
pub fn type_name(column: &Column, rule: Option<&ColumnRule>, dialect: Dialect) -> Option<String> {
    let digits = rule.and_then(|rule| rule.digits);
    let mut names =
        [column.ty.name_with_digits(digits), column.declaration().tsql_name(), "ntext".into(), "bpchar".into()];
    if dialect.is_tsql() {
        names.swap(0, 1);
    }
    let collate = column.facets.collation.filter(|it| !dialect.is_tsql() || *it != Default::default());
    let collate =
        collate.filter(|_| rule.is_some()).map(|it| format!(" COLLATE {}", quoted(it.name()))).unwrap_or_default();
    let fitting = names.into_iter().map(|name| name + &collate).filter_map(|name| {
        let (read, own) = sql::parse_column(&name, dialect).ok()??;
        let fits = read.ty == column.ty && (rule.is_none() || read.facets.collation == column.facets.collation);
        let limits = rule.is_some_and(|rule| (rule.digits, rule.capacity) != (own.digits, own.capacity));
        fits.then_some(((limits, read.facets.subtype != column.facets.subtype), name))
    });
    fitting.min_by_key(|(differences, _)| *differences).map(|(_, name)| name)
}

fn other(dialect: Dialect) -> Dialect {
    if dialect.is_tsql() { Dialect::Postgres } else { Dialect::Tsql }
}

/// A column's definition, with its default if that is of this dialect.
fn column_in(dialect: Dialect, column: &Column, rule: &ColumnRule) -> Option<String> {
    let ty = type_name(column, Some(rule), dialect)?;
    let mut text = quoted(&column.name) + " ";
    text += &match rule.identity {
        Some(Identity { is_serial: true, .. }) if column.ty.is_integer() => {
            ["smallserial", "serial", "bigserial"][column.ty.size() as usize / 4].into()
        }
        Some(Identity { start, step, restarts: true, .. }) => format!("{ty} IDENTITY({start}, {step})"),
        Some(Identity { start, step, always, .. }) => {
            let when = if always { "ALWAYS" } else { "BY DEFAULT" };
            format!("{ty} GENERATED {when} AS IDENTITY (START WITH {start} INCREMENT BY {step})")
        }
        None => ty,
    };
    if rule.not_null && rule.identity.is_none() {
        text += " NOT NULL";
    }
    if let Some(formula) = &rule.computed {
        let value = if formula.text.starts_with('(') { formula.text.clone() } else { format!("({})", formula.text) };
        return (formula.dialect == dialect).then(|| format!("{text} GENERATED ALWAYS AS {value} STORED"));
    }
    Some(default_of(rule).filter(|_| rule.default_dialect == dialect).map_or(text.clone(), |it| format!("{text} {it}")))
}

fn default_of(rule: &ColumnRule) -> Option<String> {
    let name = rule.default_name.as_deref().map(|name| format!("CONSTRAINT {} ", quoted(name))).unwrap_or_default();
    rule.default.as_ref().map(|text| format!("{name}DEFAULT {text}"))
}

pub fn create(item: &mut Item, definitions: &Definitions, table: &Relation, shape: &TableShape) {
    let name = full_name(table);
    let mut columns: Vec<_> = table.columns.iter().cloned().zip(&shape.rules).collect();
    for (column, rule) in &mut columns {
        if [Dialect::Postgres, Dialect::Tsql].into_iter().all(|dialect| column_in(dialect, column, rule).is_none()) {
            item.notes
                .push(format!("has column {} as text, since its type {} has no name here", column.name, column.ty));
            *column = Column::new(&column.name, SqlType::Text);
            column.facets.collation =
                rule.computed.as_ref().filter(|it| it.dialect.is_tsql()).map(|_| Default::default());
        }
    }
    let first_in =
        |dialect| Vec::from_iter(columns.iter().map_while(|(column, rule)| column_in(dialect, column, rule)));
    let (own, others) = (first_in(table.dialect), first_in(other(table.dialect)));
    let (dialect, mut elements) =
        if own.len() >= others.len() { (table.dialect, own) } else { (other(table.dialect), others) };
    let (inside, mut later) = (elements.len(), Vec::new());
    for (position, (column, rule)) in columns.iter().enumerate() {
        let added = [dialect, other(dialect)].into_iter().find_map(|it| Some((it, column_in(it, column, rule)?)));
        let Some((made_in, text)) = added else { continue };
        later.extend((position >= inside).then(|| (made_in, format!("ALTER TABLE {name} ADD {text}"))));
        let default = default_of(rule).filter(|_| rule.default_dialect != made_in);
        later.extend(
            default
                .map(|it| (rule.default_dialect, format!("ALTER TABLE {name} ADD {it} FOR {}", quoted(&column.name)))),
        );
    }
    let keys = shape.indexes.iter().filter(|index| index.is_constraint()).map(|index| {
        let kind = if index.role == IndexRole::PrimaryKey { "PRIMARY KEY" } else { "UNIQUE" };
        let method = if index.hash { " USING hash" } else { "" };
        (dialect_of(index), format!("CONSTRAINT {} {kind}{method} {}", quoted(&index.name), index.key_list(quoted)))
    });
    let checks = shape.checks.iter().map(|check| {
        let text = format!(
            "CONSTRAINT {} CHECK ({}){}",
            quoted(&check.name),
            check.formula.text,
            enforced(check.is_enforced, check.is_unproven)
        );
        (check.formula.dialect, text)
    });
    for (own, text) in keys.chain(checks) {
        if own == dialect && inside == columns.len() && !text.ends_with(" NOT VALID") {
            elements.push(text)
        } else {
            later.push((own, format!("ALTER TABLE {name} ADD {text}")))
        }
    }
    item.add_in(
        Some(dialect),
        format!("CREATE TABLE {name} (\n    {}\n){}", elements.join(",\n    "), layout(definitions, shape)),
    );
    later.into_iter().for_each(|(dialect, text)| item.add_in(Some(dialect), text));
    shape.indexes.iter().filter(|index| !index.is_constraint()).for_each(|index| add_index(item, table, index));
}

fn enforced(is_enforced: bool, is_unproven: bool) -> &'static str {
    match (is_enforced, is_unproven) {
        (false, _) => " NOT ENFORCED",
        (true, true) => " NOT VALID",
        (true, false) => "",
    }
}

/// T-SQL's keys have other rules for NULL and for letter case.
fn dialect_of(index: &IndexDefinition) -> Dialect {
    if index.nulls_equal { Dialect::Tsql } else { Dialect::Postgres }
}

/// What follows the columns.
fn layout(definitions: &Definitions, shape: &TableShape) -> String {
    let mut options = Vec::from_iter(shape.schema_only.then(|| "DURABILITY = SCHEMA_ONLY".to_owned()));
    match &shape.distribution {
        Distribution::RoundRobin => {}
        Distribution::Hash(column) => options.push(format!("DISTRIBUTION = HASH({})", column.to_sql())),
        Distribution::Replicate => options.push("DISTRIBUTION = REPLICATE".into()),
    }
    let mut placed = String::new();
    if let Some(by) = &shape.partitioning {
        let readers = by.function.into_iter().flat_map(|id| definitions.readers_of(RelationId(id)));
        match readers.filter(|reader| reader.bare_kind() == Kind::PartitionScheme).min_by_key(|it| &it.name) {
            Some(scheme) => placed = format!(" ON {} ({})", quoted(&scheme.name), by.column.to_sql()),
            None => options.push(format!("PARTITION ({} {})", by.column.to_sql(), range(by.right, &by.boundaries))),
        }
    }
    if options.is_empty() { placed } else { format!("{placed} WITH ({})", joined(options)) }
}

pub fn range(right: bool, boundaries: &[String]) -> String {
    let values = joined(boundaries.iter().map(|value| string_literal(value)));
    format!("RANGE {} FOR VALUES ({values})", if right { "RIGHT" } else { "LEFT" })
}

pub fn add_index(item: &mut Item, table: &Relation, index: &IndexDefinition) {
    let is_unique = index.role != IndexRole::Plain;
    let text = format!(
        "CREATE {}INDEX {} ON {}{} {}{}",
        if is_unique { "UNIQUE " } else { "" },
        quoted(&index.name),
        full_name(table),
        if index.hash { " USING hash" } else { "" },
        index.key_list(quoted),
        index.condition(quoted).map(|condition| format!(" WHERE {condition}")).unwrap_or_default()
    );
    item.add_in(is_unique.then(|| dialect_of(index)), text);
}

pub fn add_foreign_keys(item: &mut Item, definitions: &Definitions, table: &Relation) {
    for key in table.foreign_keys() {
        let Some(parent) = definitions.relations.get(&RelationId(key.table)) else { continue };
        let index = parent.indexes().iter().find(|index| index.id == key.index);
        let referred =
            index.map(|index| format!(" ({})", joined(index.keys.iter().map(|key| quoted(&key.column.text)))));
        item.needs.insert(parent.id);
        item.add(format!(
            "ALTER TABLE {} ADD CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {}{}{}{}{}",
            full_name(table),
            quoted(&key.name),
            joined(key.columns.iter().map(|name| quoted(name))),
            full_name(parent),
            referred.unwrap_or_default(),
            OnChange::clauses(key.on_update, key.on_delete),
            key.deferral.clause(),
            enforced(key.is_enforced, key.is_unproven)
        ));
    }
}
