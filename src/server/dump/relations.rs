//! Each kind of relation as the statement that creates it, with its owner, grants and properties.

use std::collections::{BTreeMap, BTreeSet};

use super::access::add_grants;
use super::{Item, Line, Phase, full_name, joined, path, tables};
use crate::catalog::{Definitions, Object, Relation, RelationId, RelationKind};
use crate::error::Result;
use crate::sql::{self, Kind, Mode, Name, Part, Privilege, Property, QualifiedName, Statement, quoted, string_literal};
use crate::types::{DateOrder, Dialect};
use regex::Regex;
use std::sync::LazyLock;

/// Matches a password within a string, such as one of dynamic SQL or a connection string.
static QUOTED_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let forms = r"\bpassword\s*N?''|[';&?]\s*(pwd|password)=[^\s@]|://[^\s/:@']*:[^\s/]+@|sp_addlinkedsrvlogin";
    Regex::new(&format!("(?i){forms}")).expect("the pattern is valid")
});

pub fn items(definitions: &Definitions) -> Result<Vec<Item>> {
    let (mut items, mut imports) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for relation in definitions.relations.values() {
        crate::work::check()?;
        let mut item = Item { id: Some(relation.id), ..Item::new(phase_of(relation), relation.label()) };
        if let Some(reason) = obstacle(relation) {
            item.leave_out(reason);
            items.push(item);
            continue;
        }
        match <[Name; 4]>::try_from(if relation.bare_kind() == Kind::Foreign {
            relation.imported_name()?
        } else {
            vec![]
        }) {
            Ok([place @ .., table]) if table.text == relation.name => {
                imports.entry((place.map(|part| part.text), &relation.schema)).or_default().push(table.text);
            }
            Ok([place @ .., table]) => {
                item.phase = Phase::RenamedImports;
                item.add(import(&place.map(|part| part.text), &relation.schema, vec![table.text.clone()]));
                let (schema, new) = (quoted(&relation.schema), quoted(&relation.name));
                item.add(format!("ALTER FOREIGN TABLE {schema}.{} RENAME TO {new}", table.to_sql()));
            }
            Err(_) => create(&mut item, definitions, relation)?,
        }
        add_rights(&mut item, definitions, relation);
        let later = |phase| Item { needs: [relation.id].into(), ..Item::new(phase, relation.label()) };
        let mut properties = later(Phase::Properties);
        add_properties(&mut properties, &relation.schema, Some(relation), &relation.properties);
        let mut keys = later(Phase::ForeignKeys);
        tables::add_foreign_keys(&mut keys, definitions, relation);
        items.extend([item, properties, keys].into_iter().filter(|item| !item.lines.is_empty()));
    }
    for ((place, schema), tables) in imports {
        let mut item = Item::new(Phase::Imports, format!("imports into {schema} from {}", place.join(".")));
        item.add(import(&place, schema, tables));
        items.push(item);
    }
    Ok(items)
}

fn phase_of(relation: &Relation) -> Phase {
    match relation.bare_kind() {
        Kind::Foreign | Kind::Sequence | Kind::Type | Kind::PartitionFunction | Kind::Synonym => Phase::Objects,
        Kind::Function | Kind::PartitionScheme => Phase::Functions,
        Kind::Table => Phase::Tables,
        Kind::Procedure => Phase::Procedures,
        Kind::View | Kind::Cache | Kind::MaterializedView => Phase::Queries,
        Kind::Job => Phase::Jobs,
    }
}

/// Why it must not be in a script, if that is so.
fn obstacle(relation: &Relation) -> Option<&'static str> {
    let is_open = |text: &str| {
        sql::parse(text, Mode::of_stored(relation.dialect))
            .or_else(|_| sql::parse(text, Mode::Tsql))
            .is_ok_and(|all| !all.iter().any(Statement::holds_secret))
    };
    let is_open = match &relation.kind {
        _ if relation.unreviewed => return Some("no admin has adopted it"),
        RelationKind::Procedure => sql::parse_procedure(&relation.query).is_ok_and(|it| !it.body.holds_secret()),
        RelationKind::Job { .. } => is_open(&relation.query),
        RelationKind::Cache { options, .. } => {
            options.iter().all(|(name, text)| !name.ends_with("_refresh") || is_open(text))
        }
        _ => true,
    };
    let hooks = relation.cache_options().into_iter().flat_map(|options| options.values());
    let quotes_secret = hooks.chain([&relation.query]).any(|text| QUOTED_SECRET.is_match(text));
    (!is_open || quotes_secret).then_some("its text may hold a password")
}

fn import([server, database, schema]: &[String; 3], into: &str, mut tables: Vec<String>) -> String {
    let remote: Vec<String> = [database, schema].into_iter().filter(|it| !it.is_empty()).map(|it| quoted(it)).collect();
    tables.sort();
    let tables = tables.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(",\n    ");
    let (remote, server, into) = (remote.join("."), quoted(server), quoted(into));
    format!("IMPORT FOREIGN SCHEMA {remote} LIMIT TO (\n    {tables}\n) FROM SERVER {server} INTO {into}")
}

/// Whether it runs SQL from the moment that it is created, so that it must never have another owner.
fn runs_at_once(relation: &Relation) -> bool {
    matches!(relation.bare_kind(), Kind::Cache | Kind::Job)
}

fn create(item: &mut Item, definitions: &Definitions, relation: &Relation) -> Result<()> {
    match relation.shape().filter(|shape| shape.sequence.is_none()) {
        Some(shape) => tables::create(item, definitions, relation, shape),
        None => {
            let (dialect, text) = statement(definitions, relation)?;
            item.add_in(dialect, text);
        }
    }
    item.needs = if item.phase == Phase::Queries { needs_of(definitions, relation) } else { BTreeSet::new() };
    let Some(Line { settings, .. }) = item.lines.front_mut() else { return Ok(()) };
    settings.extend(relation.database.as_deref().map(|name| ("linkwire.database", string_literal(name))));
    if !relation.query.is_empty() {
        // A routine's path starts with its own schema.
        let own = usize::from(matches!(relation.bare_kind(), Kind::Procedure | Kind::Function));
        settings.insert("search_path", path(relation.search_path.iter().skip(own).cloned()));
    }
    if relation.has_rows() {
        settings.insert("datestyle", if relation.date_order() == DateOrder::Dmy { "'DMY'" } else { "'MDY'" }.into());
    }
    let is_partition_function = relation.bare_kind() == Kind::PartitionFunction;
    settings
        .extend(relation.zone().or(is_partition_function.then_some("UTC")).map(|it| ("timezone", string_literal(it))));
    if runs_at_once(relation) && Some(&*relation.owner) != definitions.oldest_admin() {
        let (owner, schema) = (quoted(&relation.owner), quoted(&relation.schema));
        settings.insert("role", owner.clone());
        if !definitions.rights(&relation.owner).holds(Privilege::Create, &Object::Schema(relation.schema.clone())) {
            item.lines
                .push_front(Line { text: format!("GRANT CREATE ON SCHEMA {schema} TO {owner}"), ..Line::default() });
            item.add(format!("REVOKE CREATE ON SCHEMA {schema} FROM {owner}"));
        }
    }
    if relation.cache_options().is_some() {
        relation.indexes().iter().for_each(|index| tables::add_index(item, relation, index));
    }
    Ok(())
}

/// For any relation but a table or an imported one.
fn statement(definitions: &Definitions, relation: &Relation) -> Result<(Option<Dialect>, String)> {
    let start = format!("CREATE {} {}", relation.noun().to_uppercase(), full_name(relation));
    let spell = |table: &Relation| {
        Some(table.database.iter().map(|name| quoted(name) + ".").collect::<String>() + &full_name(table))
    };
    let (own, tsql) = (Some(relation.dialect), Some(Dialect::Tsql));
    let ty =
        || tables::type_name(&relation.columns[0], None, Dialect::Tsql).unwrap_or(relation.columns[0].ty.to_string());
    Ok(match &relation.kind {
        RelationKind::View { .. } => {
            let names = relation.column_list().map(|list| format!(" {list}")).unwrap_or_default();
            (own, format!("{start}{names} AS\n{}", definitions.query_text(relation, spell)?))
        }
        RelationKind::Cache { options, .. } => {
            let list = joined(options.iter().map(|(name, value)| format!("{name} = {}", string_literal(value))));
            let with = if options.is_empty() { String::new() } else { format!(" WITH ({list})") };
            (own, format!("{start}{with} AS\n{}", definitions.query_text(relation, spell)?))
        }
        RelationKind::Procedure | RelationKind::Function => (tsql, start + sql::after_name(&relation.query)?),
        RelationKind::Job { schedule, .. } => {
            (own, format!("{start} SCHEDULE {} AS\n{}", string_literal(schedule), relation.query))
        }
        RelationKind::Synonym { target } => {
            let parts = target.iter().map(|part| if part.text.is_empty() { String::new() } else { part.to_sql() });
            (None, format!("{start} FOR {}", parts.collect::<Vec<_>>().join(".")))
        }
        RelationKind::Type { not_null } => {
            (None, format!("{start} FROM {}{}", ty(), if *not_null { " NOT NULL" } else { "" }))
        }
        RelationKind::PartitionFunction { right, boundaries } => {
            let dialect =
                if tables::type_name(&relation.columns[0], None, Dialect::Tsql).is_some() { tsql } else { own };
            (dialect, format!("{start} ({}) AS {}", ty(), tables::range(*right, boundaries)))
        }
        RelationKind::PartitionScheme => {
            let function = relation.reads.relations.iter().filter_map(|id| definitions.relations.get(id));
            (None, format!("{start} AS PARTITION {} ALL TO ([PRIMARY])", joined(function.map(|it| quoted(&it.name)))))
        }
        RelationKind::Table(_) | RelationKind::Foreign { .. } => {
            let options = relation.shape().and_then(|shape| shape.sequence).map(|it| {
                let cycle = if it.cycles { " CYCLE" } else { "" };
                format!(
                    "START WITH {} INCREMENT BY {} MINVALUE {} MAXVALUE {}{cycle}",
                    it.start, it.step, it.least, it.greatest
                )
            });
            (None, format!("{start} AS {} {}", ty(), options.unwrap_or_default()))
        }
    })
}

/// What a query reads, also through functions and synonyms, which find their tables by name.
fn needs_of(definitions: &Definitions, query: &Relation) -> BTreeSet<RelationId> {
    let (mut found, mut next) = (BTreeSet::new(), Vec::from_iter(query.reads.relations.iter().copied()));
    while let Some(id) = next.pop() {
        let Some(relation) = definitions.relations.get(&id).filter(|_| id != query.id && found.insert(id)) else {
            continue;
        };
        let (names, path) = match &relation.kind {
            RelationKind::Synonym { target } => (vec![target.clone()], &query.search_path),
            RelationKind::Function => (
                sql::parse_function(&relation.query).map(|it| sql::names_in(&it.body)).unwrap_or_default(),
                &relation.search_path,
            ),
            _ => continue,
        };
        let find = |parts| definitions.find(None, None, &QualifiedName::from_parts(parts).ok()?, path).ok()?;
        next.extend(names.into_iter().filter_map(find).map(|read| read.id));
    }
    found
}

fn add_rights(item: &mut Item, definitions: &Definitions, relation: &Relation) {
    if !runs_at_once(relation) && Some(&*relation.owner) != definitions.oldest_admin() {
        let has_own_statement = relation.has_rows() || !relation.query.is_empty();
        let kind = if has_own_statement { relation.noun().to_uppercase() } else { "TABLE".into() };
        item.add(format!("ALTER {kind} {} OWNER TO {}", full_name(relation), quoted(&relation.owner)));
    }
    add_grants(item, definitions, &Object::Relation(relation.id), &full_name(relation));
}

/// Those of a relation, or without one, of the schema.
pub fn add_properties(item: &mut Item, schema: &str, relation: Option<&Relation>, properties: &[Property]) {
    for Property { part, name, value } in properties {
        let commented = match (relation, part) {
            (None, _) => Some(format!("SCHEMA {}", quoted(schema))),
            (Some(it), None) => Some(format!("{} {}", it.noun().to_uppercase(), full_name(it))),
            (Some(it), Some(Part::Column(column))) => Some(format!("COLUMN {}.{}", full_name(it), quoted(column))),
            (Some(_), Some(Part::Other(_))) => None,
        };
        let text = value.as_deref().map_or("NULL".into(), string_literal);
        if let Some(on) =
            commented.filter(|_| name == Property::COMMENT && value.as_ref().is_some_and(|it| !it.is_empty()))
        {
            item.add(format!("COMMENT ON {on} IS {text}"));
            continue;
        }
        let inner = part.as_ref().map(|part| match part {
            Part::Column(name) => ["COLUMN", name],
            Part::Other(name) => ["CONSTRAINT", name],
        });
        let levels = [["SCHEMA", schema]].into_iter().chain(relation.map(|it| ["TABLE", &it.name])).chain(inner);
        item.add(format!(
            "EXEC sp_addextendedproperty {}, {text}, {}",
            string_literal(name),
            joined(levels.flatten().map(string_literal))
        ));
    }
}
