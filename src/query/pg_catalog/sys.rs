//! SQL Server's picture of the definitions, in which scripts look before they create something: `sys.objects`, and
//! functions such as `OBJECT_ID`.

use super::lookup::Args;
use super::objects::{Objects, named_oid, relation_oid};
use super::rows::rows;
use super::scan::{Cell, Fill};
use crate::catalog::{Relation, RelationId, RelationKind};
use crate::error;
use crate::error::Result;
use crate::sql::script::Returns;
use crate::sql::{self, IndexRole, Kind, Name, Part, Property};
use crate::storage::find_column;

/// A row of `sys.objects`, or of a view of the objects that are not in it.
struct Object<'a> {
    name: &'a str,
    id: i64,
    relation: &'a Relation,
    /// SQL Server's code for its kind, and the words for that.
    kind: (&'static str, &'static str),
    is_disabled: bool,
}

impl Object<'_> {
    fn parent(&self) -> i64 {
        Some(relation_oid(self.relation.id)).filter(|table| *table != self.id).unwrap_or(0)
    }
}

fn kind_of(relation: &Relation) -> (&'static str, &'static str) {
    match relation.bare_kind() {
        Kind::Table | Kind::Cache | Kind::MaterializedView | Kind::Foreign => ("U", "USER_TABLE"),
        Kind::View => ("V", "VIEW"),
        Kind::Procedure => ("P", "SQL_STORED_PROCEDURE"),
        Kind::Function => match sql::parse_function(&relation.query).ok().and_then(|function| function.returns) {
            Some(Returns::Query(_)) => ("IF", "SQL_INLINE_TABLE_VALUED_FUNCTION"),
            Some(Returns::Table(_)) => ("TF", "SQL_TABLE_VALUED_FUNCTION"),
            _ => ("FN", "SQL_SCALAR_FUNCTION"),
        },
        Kind::Sequence => ("SO", "SEQUENCE_OBJECT"),
        Kind::Synonym => ("SN", "SYNONYM"),
        other @ (Kind::Job | Kind::Type | Kind::PartitionFunction | Kind::PartitionScheme) => ("", other.noun()),
    }
}

/// The OID of a `CHECK`, a foreign key or a named default.
pub fn constraint_oid(table: &Relation, name: &str) -> i64 {
    named_oid("constraint", &format!("{} {name}", table.id.0))
}

/// A relation and its constraints.
fn objects_of(relation: &Relation) -> impl Iterator<Item = Object<'_>> {
    let object = move |name, id, kind, is_disabled| Object { name, id, relation, kind, is_disabled };
    let constraint =
        move |name, kind, is_enforced: bool| object(name, constraint_oid(relation, name), kind, !is_enforced);
    let keys = relation.indexes().iter().filter(|index| index.is_constraint()).map(move |index| {
        let kind = if index.role == IndexRole::PrimaryKey {
            ("PK", "PRIMARY_KEY_CONSTRAINT")
        } else {
            ("UQ", "UNIQUE_CONSTRAINT")
        };
        object(&index.name, relation_oid(RelationId(index.id)) + 2, kind, false)
    });
    let checks = relation
        .checks()
        .iter()
        .map(move |check| constraint(&check.name, ("C", "CHECK_CONSTRAINT"), check.is_enforced));
    let references = relation
        .foreign_keys()
        .iter()
        .map(move |key| constraint(&key.name, ("F", "FOREIGN_KEY_CONSTRAINT"), key.is_enforced));
    let defaults =
        relation.shape().into_iter().flat_map(|shape| &shape.rules).filter_map(|rule| rule.default_name.as_ref());
    let defaults = defaults.map(move |name| constraint(name, ("D", "DEFAULT_CONSTRAINT"), true));
    [object(&relation.name, relation_oid(relation.id), kind_of(relation), false)]
        .into_iter()
        .chain(keys)
        .chain(checks)
        .chain(references)
        .chain(defaults)
}

/// Those of the database that is in use.
fn relations(objects: &Objects) -> impl Iterator<Item = &Relation> {
    let all = objects.definitions.relations.values().map(|relation| &**relation);
    all.filter(|relation| relation.is_in(None, objects.caller.database.as_deref()))
}

fn with_id(objects: &Objects, id: i64) -> Option<Object<'_>> {
    let own = objects.relation(id).filter(|relation| relation.is_in(None, objects.caller.database.as_deref()));
    own.and_then(|relation| objects_of(relation).next())
        .or_else(|| relations(objects).flat_map(objects_of).find(|object| object.id == id))
}

/// The names that `USE` has given, as long as something was created under them.
fn databases(objects: &Objects) -> Vec<&str> {
    let used = objects.definitions.relations.values().filter_map(|relation| relation.database.as_deref());
    let mut names: Vec<&str> = used.chain(["linkwire", "master", "tempdb"]).collect();
    names.sort_by_key(|name| name.to_lowercase());
    names.dedup_by_key(|name| name.to_lowercase());
    names
}

/// Each with the OID of its relation or schema, the relation if it is one's, and the number of its column or 0.
pub fn properties(objects: &Objects) -> impl Iterator<Item = (i64, Option<&Relation>, usize, &Property)> {
    let of_schemas = objects
        .definitions
        .schemas
        .iter()
        .flat_map(|(name, schema)| schema.properties.iter().map(|it| (named_oid("schema", name), None, 0, it)));
    let readable = objects.definitions.relations.values().filter(|relation| {
        objects.definitions.rights(&objects.caller.user).may_read(relation.id) || !relation.has_rows()
    });
    of_schemas.chain(readable.flat_map(|relation| {
        relation.properties.iter().map(move |property| {
            let is_its = |column: &crate::types::Column| matches!(&property.part, Some(Part::Column(name)) if *name == column.name);
            (relation_oid(relation.id), Some(&**relation), relation.columns.iter().position(is_its).map_or(0, |at| at + 1), property)
        })
    }))
}

pub fn fill(table: &str, objects: &Objects, fill: &mut Fill) -> Result<()> {
    match table {
        "all_objects" => rows!(fill, relations(objects).flat_map(objects_of), |object| {
            name: object.name,
            object_id: object.id,
            schema_id: named_oid("schema", &object.relation.schema),
            parent_object_id: object.parent(),
            r#type: object.kind.0,
            type_desc: object.kind.1,
            is_disabled: object.is_disabled,
        }),
        "databases" => {
            rows!(fill, databases(objects), |name| { name: *name, database_id: named_oid("database", &name.to_lowercase()) })
        }
        _ => rows!(fill, properties(objects), |(oid, relation, column, property)| {
            class: match (relation, &property.part) {
                (None, _) => 3,
                (_, Some(Part::Other(_))) => 7,
                _ => 1,
            },
            major_id: *oid,
            minor_id: *column,
            name: &property.name,
            value: property.value.as_ref(),
        }),
    }
    Ok(())
}

fn named<'a>(objects: &'a Objects, text: &str) -> Option<Object<'a>> {
    // A name in a string needs no brackets around its spaces.
    let parts = sql::parse_dotted_name(text).unwrap_or_else(|_| text.split('.').map(Name::plain).collect());
    let name = sql::QualifiedName::from_parts(parts).ok()?;
    if let Some(relation) = objects.caller.find(&name).ok()? {
        return objects_of(relation).next();
    }
    let schema = objects.definitions.place(&name, &objects.caller.search_path).ok()?.0;
    let constraints = relations(objects)
        .filter(|table| table.schema == schema && table.has_rows())
        .flat_map(|table| objects_of(table).skip(1));
    constraints.into_iter().find(|constraint| name.name.matches(constraint.name))
}

fn as_in_tsql(schema: &str) -> String {
    if schema == "public" { "dbo" } else { schema }.into()
}

pub fn object_id(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let wanted = args.text(1).trim();
    let is_of_type = |object: &Object| {
        !object.kind.0.is_empty() && (wanted.is_empty() || wanted.eq_ignore_ascii_case(object.kind.0))
    };
    Ok(named(objects, args.text(0)).filter(is_of_type).map(|object| object.id).into())
}

pub fn type_id(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let is_alias = |object: &Object| matches!(object.relation.kind, RelationKind::Type { .. });
    let own = || sql::parse_type(args.text(0)).ok().map(|ty| super::types::oid(&ty));
    Ok(named(objects, args.text(0)).filter(is_alias).map(|object| object.id).or_else(own).into())
}

pub fn object_name(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    Ok(with_id(objects, args.oid(0)).map(|object| object.name.to_owned()).into())
}

pub fn object_schema_name(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    Ok(with_id(objects, args.oid(0)).map(|object| as_in_tsql(&object.relation.schema)).into())
}

pub fn object_property(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let Some(object) = with_id(objects, args.oid(0)) else { return Ok(Cell::Null) };
    let kinds: &[&str] = match args.text(1).to_lowercase().as_str() {
        "isusertable" | "istable" => &["U"],
        "isview" => &["V"],
        "isprocedure" => &["P"],
        "isscalarfunction" => &["FN"],
        "isinlinefunction" => &["IF"],
        "istablefunction" => &["IF", "TF"],
        "isforeignkey" => &["F"],
        "isprimarykey" => &["PK"],
        "ischeckcnst" => &["C"],
        "isconstraint" => &["C", "D", "F", "PK", "UQ"],
        "ismsshipped" | "istrigger" => &[],
        "tablehasidentity" if object.relation.shape().is_some_and(|shape| shape.identity().is_some()) => &["U"],
        "tablehasidentity" => &[],
        other => return Err(error!(FEATURE_NOT_SUPPORTED, "the object property \"{other}\" is not supported")),
    };
    Ok(i32::from(kinds.contains(&object.kind.0)).into())
}

pub fn db_id(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let name =
        Some(args.text(0)).filter(|name| !name.is_empty()).or(objects.caller.database.as_deref()).unwrap_or("linkwire");
    let exists = args.text(0).is_empty() || databases(objects).iter().any(|own| Name::plain(name).matches(own));
    Ok(exists.then(|| named_oid("database", &name.to_lowercase())).into())
}

pub fn schema_id(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let name = Some(args.text(0)).filter(|name| !name.is_empty()).or(objects.search_path(false).first().copied());
    Ok(objects.definitions.schema(&Name::plain(name.unwrap_or_default()))?.map(|name| named_oid("schema", name)).into())
}

pub fn schema_name(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    Ok(args
        .int(0)
        .map_or(objects.search_path(false).first().copied(), |oid| objects.schema(oid))
        .map(as_in_tsql)
        .into())
}

/// The declared length of text, the size of a fixed type, and -1 for any other.
pub fn col_length(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let length = |Object { relation: table, .. }| {
        let column = &table.columns[find_column("", &Name::plain(args.text(1)), &table.columns).ok()?];
        let bytes = if column.facets.is(crate::types::Subtype::Unicode) { 2 } else { 1 };
        // A modifier counts four bytes of header too.
        Some(if column.ty.is_text() {
            ((column.ty.modifier() - 4) * bytes).max(-1)
        } else {
            i32::from(column.ty.size())
        })
    };
    Ok(named(objects, args.text(0)).and_then(length).into())
}

/// Whether the table of this schema and name is one of the database in use.
pub fn in_database(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let mut tables = objects.classes_like(args.text(0), args.text(1)).filter_map(|class| class.relation());
    Ok(tables.any(|table| table.is_in(None, objects.caller.database.as_deref())).into())
}

/// SQL Server's name for the type of the column of this schema, table and name.
pub fn type_name(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let mut columns = objects.classes_like(args.text(0), args.text(1)).flat_map(|class| class.columns());
    let Some(column) = columns.find(|column| column.name == args.text(2)) else { return Ok(Cell::Null) };
    Ok(column.declaration().tsql_name().split('(').next().map(String::from).into())
}
