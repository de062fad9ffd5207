//! `pg_constraint`: keys, `CHECK` constraints, and foreign keys, which an imported or cached table has from its source.

use std::collections::HashMap;

use super::lookup::Args;
use super::objects::{Class, Objects, named_oid, relation_oid};
use super::rows::rows;
use super::scan::{Cell, Fill};
use super::sys::constraint_oid;
use crate::catalog::{Relation, RelationId, SourceForeignKey};
use crate::error::Result;
use crate::functions::quote_ident;
use crate::sql::{Deferral, IndexRole, Kind, OnChange};
use crate::types::CatalogType;

pub struct Constraints {
    all: Vec<Constraint>,
    by_oid: HashMap<i64, usize>,
    /// The OIDs of the tables on either side of a foreign key.
    related: std::collections::HashSet<i64>,
}

#[derive(Default)]
pub struct Constraint {
    oid: i64,
    name: String,
    kind: &'static str,
    pub table: i64,
    index: i64,
    /// Positions in its table.
    columns: Vec<usize>,
    /// Whether some rows may break it.
    is_unchecked: bool,
    condition: Option<String>,
    reference: Option<Reference>,
    deferral: Deferral,
}

struct Reference {
    table: i64,
    columns: Vec<usize>,
    on_update: OnChange,
    on_delete: OnChange,
}

/// The imported and cached tables that have a key of each table at a source.
type Parents<'a> = HashMap<&'a [String; 4], Vec<&'a Class>>;

impl Objects {
    fn constraints(&self) -> &Constraints {
        self.constraints.get_or_init(|| {
            let mut parents = Parents::new();
            for class in &self.classes {
                let keys = class.model.iter().flat_map(|model| &model.keys);
                keys.for_each(|key| parents.entry(&key.table).or_default().push(class));
            }
            let mut all: Vec<Constraint> = self.keys().collect();
            for (class, table) in self.classes.iter().filter_map(|class| Some((class, class.table()?))) {
                all.extend(self.own_constraints(table));
                let sources = class.model.iter().flat_map(|model| &model.foreign_keys);
                all.extend(sources.filter_map(|key| self.source_key(table, key, &parents)));
            }
            let related =
                all.iter().filter_map(|it| Some([it.table, it.reference.as_ref()?.table])).flatten().collect();
            Constraints { by_oid: all.iter().enumerate().map(|(at, it)| (it.oid, at)).collect(), related, all }
        })
    }

    pub fn constraint(&self, oid: i64) -> Option<&Constraint> {
        let Constraints { all, by_oid, .. } = self.constraints();
        by_oid.get(&oid).map(|position| &all[*position])
    }

    /// Whether a table has or is referred to by a foreign key, which in PostgreSQL gives it triggers.
    pub fn is_related(&self, table: i64) -> bool {
        self.constraints().related.contains(&table)
    }

    fn keys(&self) -> impl Iterator<Item = Constraint> {
        self.indexes().filter(|(.., index)| index.is_constraint()).map(|(index, table, definition)| Constraint {
            oid: index.oid + 1,
            name: index.name.clone(),
            kind: if definition.role == IndexRole::PrimaryKey { "p" } else { "u" },
            table,
            index: index.oid,
            columns: index.key.clone(),
            ..Constraint::default()
        })
    }

    fn own_constraints(&self, table: &Relation) -> impl Iterator<Item = Constraint> {
        let checks = table.checks().iter().map(|check| Constraint {
            condition: Some(check.formula.text.clone()),
            ..named(table, &check.name, "c", check.is_enforced && !check.is_unproven)
        });
        checks.chain(table.foreign_keys().iter().filter_map(|key| {
            let index = self.class(relation_oid(RelationId(key.index)) + 1).filter(|_| key.index != 0)?;
            let (on_update, on_delete) = (key.on_update, key.on_delete);
            let parent = relation_oid(RelationId(key.table));
            Some(Constraint {
                index: index.oid,
                columns: positions(table, key.columns.iter().map(String::as_str))?,
                reference: Some(Reference { table: parent, columns: index.key.clone(), on_update, on_delete }),
                deferral: key.deferral,
                ..named(table, &key.name, "f", key.is_enforced && !key.is_unproven)
            })
        }))
    }

    /// A source's foreign key, if the table that it refers to is here in the same way. One in the same schema and of
    /// the source's name is preferred.
    fn source_key(&self, table: &Relation, key: &SourceForeignKey, parents: &Parents) -> Option<Constraint> {
        let candidates = parents.get(&key.columns.table)?.iter().filter_map(|class| {
            let parent = class.table().filter(|parent| parent.stated_kind() == table.stated_kind())?;
            let names = class.model.as_ref()?.keys.iter().find_map(|own| own.referred_by(&key.columns))?;
            let columns = positions(parent, names.into_iter())?;
            let others = parent.imported_indexes().iter().filter(|index| index.role == IndexRole::Unique);
            let oids = [parent.id.0].into_iter().chain(others.map(|index| index.id));
            let mut indexes = oids.filter_map(|id| self.class(relation_oid(RelationId(id)) + 1));
            let index =
                indexes.find(|it| it.key.len() == columns.len() && it.key.iter().all(|at| columns.contains(at)))?;
            Some((parent, index.oid, columns))
        });
        let distance = |parent: &Relation| (parent.schema != table.schema, parent.name != key.columns.table[3]);
        let (parent, index, columns) = candidates.min_by_key(|(parent, ..)| distance(parent))?;
        let (on_update, on_delete) = (key.on_update, key.on_delete);
        Some(Constraint {
            index,
            columns: positions(table, key.columns.pairs.iter().map(|(own, _)| own.as_str()))?,
            reference: Some(Reference { table: relation_oid(parent.id), columns, on_update, on_delete }),
            // Cached tables are loaded at different times, and may be filtered.
            ..named(table, &key.name, "f", table.bare_kind() == Kind::Foreign)
        })
    }
}

fn named(table: &Relation, name: &str, kind: &'static str, is_checked: bool) -> Constraint {
    let (oid, table) = (constraint_oid(table, name), relation_oid(table.id));
    Constraint { oid, name: name.into(), kind, table, is_unchecked: !is_checked, ..Constraint::default() }
}

fn positions<'a>(table: &Relation, names: impl Iterator<Item = &'a str>) -> Option<Vec<usize>> {
    names.map(|name| table.columns.iter().position(|column| column.name == name)).collect()
}

/// PostgreSQL's letter for an action.
fn letter(action: OnChange) -> &'static str {
    match action {
        OnChange::Refuse => "a",
        OnChange::Restrict => "r",
        OnChange::Cascade => "c",
        OnChange::SetNull => "n",
    }
}

pub fn fill(objects: &Objects, fill: &mut Fill) -> Result<()> {
    let numbers = |positions: &[usize]| (!positions.is_empty()).then(|| Cell::list(positions.iter().map(|at| at + 1)));
    rows!(fill, &objects.constraints().all, |it| {
        oid: it.oid,
        conname: &it.name,
        connamespace: objects.class(it.table).map_or(0, |table| named_oid("schema", &table.schema)),
        contype: it.kind,
        condeferrable: it.deferral != Deferral::Never,
        condeferred: it.deferral == Deferral::InitiallyDeferred,
        convalidated: !it.is_unchecked,
        conrelid: it.table,
        conindid: it.index,
        confrelid: it.reference.as_ref().map_or(0, |to| to.table),
        confupdtype: it.reference.as_ref().map_or(" ", |to| letter(to.on_update)),
        confdeltype: it.reference.as_ref().map_or(" ", |to| letter(to.on_delete)),
        confmatchtype: if it.reference.is_some() { "s" } else { " " },
        conislocal: true,
        connoinherit: it.condition.is_none(),
        conkey: numbers(&it.columns),
        confkey: it.reference.as_ref().and_then(|to| numbers(&to.columns)),
        conbin: it.condition.as_ref(),
    });
    Ok(())
}

pub fn definition(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let Some(it) = objects.constraint(args.oid(0)) else { return Ok(Cell::Null) };
    let names = |table: i64, positions: &[usize]| {
        let columns = objects.class(table).map(|class| class.columns()).unwrap_or_default();
        let names = positions.iter().filter_map(|at| columns.get(*at)).map(|column| quote_ident(&column.name));
        names.collect::<Vec<_>>().join(", ")
    };
    let own = names(it.table, &it.columns);
    let text = match (&it.condition, &it.reference) {
        (Some(condition), _) => format!("CHECK ({condition})"),
        (_, Some(to)) => format!(
            "FOREIGN KEY ({own}) REFERENCES {}({}){}{}",
            objects.name_of(CatalogType::RegClass, to.table),
            names(to.table, &to.columns),
            OnChange::clauses(to.on_update, to.on_delete),
            it.deferral.clause()
        ),
        _ => format!("{} ({own})", if it.kind == "p" { "PRIMARY KEY" } else { "UNIQUE" }),
    };
    Ok((text + if it.is_unchecked { " NOT VALID" } else { "" }).into())
}
