//! The rows of the catalog tables that have no query.

use super::objects::{Class, named_oid};
use super::scan::{Cell, Fill};
use super::{Objects, access, activity, routines, types};
use crate::catalog::Object;
use crate::error::Result;
use crate::functions::keywords;
use crate::sql::IndexRole;
use crate::sql::{ColumnRule, Kind, string_literal};
use crate::types::{CatalogType, SqlType};

/// One row for each item, with these columns.
macro_rules! rows {
    ($fill:ident, $items:expr, |$item:pat_param| { $($column:ident: $value:expr),* $(,)? }) => {{
        let items: Vec<_> = $items.into_iter().collect();
        $fill.rows = items.len();
        $(
            #[allow(unused_variables)]
            $fill.column(stringify!($column).trim_start_matches("r#"), &mut items.iter().map(|$item| Cell::from($value)))?;
        )*
    }};
}

pub(super) use rows;

const HEAP: i64 = 2;
const BTREE: i64 = 403;
const HASH: i64 = 405;

pub fn fill(table: &str, objects: &Objects, fill: &mut Fill) -> Result<()> {
    match table {
        "pg_class" | "pg_attribute" | "pg_attrdef" | "pg_index" => relations(table, objects, fill),
        "pg_constraint" => super::constraints::fill(objects, fill),
        "all_objects" | "databases" | "extended_properties" => super::sys::fill(table, objects, fill),
        "pg_description" => super::comments::fill(objects, fill),
        "pg_depend" | "pg_rewrite" => super::dependencies::fill(table, objects, fill),
        "pg_sequence" => super::sequences::fill(objects, fill),
        "pg_type" => data_types(objects, fill),
        "pg_proc" => routines::fill(objects, fill),
        "pg_foreign_server" | "pg_foreign_data_wrapper" | "pg_foreign_table" => foreign(table, objects, fill),
        "pg_stat_activity" | "pg_prepared_statements" | "pg_cursors" => activity::fill(table, objects, fill),
        _ => others(table, objects, fill),
    }
}

fn relations(table: &str, objects: &Objects, fill: &mut Fill) -> Result<()> {
    let admin = named_oid("role", objects.first_admin());
    let key_numbers = |index: &Class| Cell::list(index.key.iter().map(|position| position + 1));
    let for_each_key = |index: &Class, number: i32| Cell::list(index.key.iter().map(|_| number));
    match table {
        "pg_class" => rows!(fill, &objects.classes, |class| {
            oid: class.oid,
            relname: &class.name,
            relnamespace: named_oid("schema", &class.schema),
            relowner: class.relation().map_or(admin, |relation| named_oid("role", &relation.owner)),
            relam: match &class.index {
                Some((_, index)) => if index.hash { HASH } else { BTREE },
                None => if matches!(class.kind, "r" | "m") { HEAP } else { 0 },
            },
            reltuples: class.rows().map_or("-1".into(), |rows| rows.to_string()),
            relchecks: class.table().map_or(0, |table| table.checks().len()),
            relhastriggers: objects.is_related(class.oid),
            relhasrules: matches!(class.kind, "v" | "m"),
            relhasindex: class.has_index(),
            relpersistence: match class.relation() {
                Some(table) if table.is_temporary() => "t",
                Some(table) if table.shape().is_some_and(|shape| shape.schema_only) => "u",
                _ => "p",
            },
            relkind: class.kind,
            relnatts: class.columns().len(),
            relispopulated: true,
            relacl: objects.relation(class.oid).map(|it| objects.access_list(&Object::Relation(it.id))),
            relreplident: if matches!(class.kind, "r" | "m") { "d" } else { "n" },
        }),
        "pg_attribute" => {
            let of_class =
                |class| Class::columns(class).into_iter().enumerate().map(move |(at, column)| (class, at, column));
            rows!(fill, objects.classes.iter().flat_map(of_class), |(class, at, column)| {
                attrelid: class.oid,
                attname: &column.name,
                atttypid: types::oid(&column.ty),
                attstattarget: -1,
                attlen: column.ty.size(),
                attnum: at + 1,
                attndims: i32::from(matches!(column.ty, SqlType::Array(_))),
                attcacheoff: -1,
                atttypmod: class.rules().get(*at).and_then(|rule| rule.digits).map_or(column.ty.modifier(), |digits| digits as i32),
                attbyval: (1..=8).contains(&column.ty.size()),
                attalign: types::alignment(&column.ty),
                attstorage: types::storage(&column.ty),
                attnotnull: class.not_null.contains(at),
                atthasdef: has_default(class, *at),
                attidentity: class.rules().get(*at).and_then(|rule| rule.identity).filter(|it| !it.is_serial).map_or("", |it| if it.always { "a" } else { "d" }),
                attislocal: true,
                attgenerated: if class.rules().get(*at).is_some_and(|rule| rule.computed.is_some()) { "s" } else { "" },
                attcollation: types::collation(&column.ty),
            })
        }
        "pg_attrdef" => {
            let of_class = |class| {
                (0..Class::columns(class).len()).filter(move |at| has_default(class, *at)).map(move |at| (class, at))
            };
            rows!(fill, objects.classes.iter().flat_map(of_class), |(class, at)| {
                oid: default_oid(class, at + 1),
                adrelid: class.oid,
                adnum: at + 1,
                adbin: class.rules().get(*at).map_or_else(|| source_default(class, *at), |rule| default_text(objects, class, rule)),
            })
        }
        _ => rows!(fill, objects.indexes(), |(index, table, definition)| {
                    indexrelid: index.oid,
                    indrelid: *table,
                    indnatts: index.key.len(),
                    indnkeyatts: index.key.len(),
                    indisunique: definition.role != IndexRole::Plain,
                    indisprimary: definition.role == IndexRole::PrimaryKey,
                    indimmediate: true,
        indnullsnotdistinct: definition.nulls_equal && matches!(definition.role, IndexRole::Unique | IndexRole::UniqueConstraint),
        indpred: definition.condition(crate::functions::quote_ident),
                    indisvalid: true,
                    indisready: true,
                    indislive: true,
                    indkey: key_numbers(index),
                    indcollation: Cell::list(index.columns().iter().map(|column| types::collation(&column.ty))),
                    indclass: for_each_key(index, 0),
                    // The bits for DESC and NULLS FIRST.
                    indoption: Cell::list(definition.keys.iter().map(|key| 3 * u8::from(key.descending))),
                }),
    }
    Ok(())
}

fn has_default(class: &Class, position: usize) -> bool {
    match class.rules().get(position) {
        Some(rule) => rule.default.is_some() || rule.computed.is_some() || rule.identity.is_some_and(|it| it.is_serial),
        None => source_default(class, position).is_some(),
    }
}

/// An ORM leaves out a column that has any default. The source's own need not be valid here, so it is only a comment.
fn source_default(class: &Class, position: usize) -> Option<String> {
    let text = class.model.as_ref()?.defaults.get(&class.table()?.columns.get(position)?.name)?;
    Some(format!(
        "NULL /* set by the source: {} */",
        text.replace("*/", "* /").replace("/*", "/ *").replace("nextval(", "nextval (")
    ))
}

pub fn default_oid(table: &Class, number: usize) -> i64 {
    named_oid("default", &format!("{} {number}", table.oid))
}

/// As it was typed, but a sequence has the name that finds it now.
fn default_text(objects: &Objects, class: &Class, rule: &ColumnRule) -> Option<String> {
    match super::sequences::behind_default(objects, class.table()?, rule) {
        Some(oid) => {
            Some(format!("nextval({}::regclass)", string_literal(&objects.name_of(CatalogType::RegClass, oid))))
        }
        None => rule.computed.as_ref().map(|formula| formula.text.clone()).or(rule.default.clone()),
    }
}

fn data_types(objects: &Objects, fill: &mut Fill) -> Result<()> {
    let (schema, admin) = (named_oid("schema", "pg_catalog"), named_oid("role", objects.first_admin()));
    rows!(fill, types::TYPES.iter(), |ty| {
        oid: types::oid(ty),
        typname: ty.postgres().name().to_owned(),
        typnamespace: schema,
        typowner: admin,
        typlen: ty.size(),
        typbyval: (1..=8).contains(&ty.size()),
        typtype: if types::element(ty).as_ref().unwrap_or(ty) == &SqlType::Catalog(CatalogType::Record) { "p" } else { "b" },
        typcategory: types::category(ty),
        typispreferred: matches!(ty, SqlType::Bool | SqlType::Float8 | SqlType::Text | SqlType::TimestampTz | SqlType::Interval),
        typisdefined: true,
        typdelim: ",",
        typelem: types::element(ty).as_ref().map_or(0, types::oid),
        typarray: if let SqlType::Array(_) = ty { 0 } else { types::oid(&SqlType::Array(Box::new((*ty).clone()))) },
        typinput: types::function(ty, "in"),
        typoutput: types::function(ty, "out"),
        typreceive: types::function(ty, "recv"),
        typsend: types::function(ty, "send"),
        typalign: types::alignment(ty),
        typstorage: types::storage(ty),
        typtypmod: -1,
        typcollation: types::collation(ty),
    });
    Ok(())
}

/// No options are shown, since a URL holds a password.
fn foreign(table: &str, objects: &Objects, fill: &mut Fill) -> Result<()> {
    let admin = named_oid("role", objects.first_admin());
    match table {
        "pg_foreign_server" => rows!(fill, &objects.servers, |(name, wrapper)| {
            oid: named_oid("server", name),
            srvname: name,
            srvowner: admin,
            srvacl: objects.access_list(&Object::Server(name.clone())),
            srvfdw: named_oid("wrapper", wrapper),
        }),
        "pg_foreign_data_wrapper" => rows!(fill, crate::source::wrapper_names(), |name| {
            oid: named_oid("wrapper", name),
            fdwname: *name,
            fdwowner: admin,
        }),
        _ => {
            rows!(fill, objects.classes.iter().filter(|class| class.table().is_some_and(|it| it.bare_kind() == Kind::Foreign)), |class| {
                ftrelid: class.oid,
                ftserver: class.relation().and_then(|table| table.reads.servers.first()).map(|name| named_oid("server", name)),
            })
        }
    }
    Ok(())
}

fn others(table: &str, objects: &Objects, fill: &mut Fill) -> Result<()> {
    match table {
        "pg_namespace" => rows!(fill, &objects.schemas, |name| {
            oid: named_oid("schema", name),
            nspname: *name,
            nspowner: named_oid("role", objects.owner(&Object::Schema(name.to_string()))),
            nspacl: objects.access_list(&Object::Schema(name.to_string())),
        }),
        "pg_settings" => rows!(fill, objects.caller.backend.settings(), |(name, value)| { name: name, setting: value }),
        "pg_extension" => rows!(fill, [super::dependencies::EXTENSION], |oid| {
            oid: *oid,
            extname: "linkwire",
            extowner: named_oid("role", objects.first_admin()),
            extnamespace: named_oid("schema", "linkwire"),
            extversion: env!("CARGO_PKG_VERSION"),
        }),
        "pg_get_keywords" => rows!(fill, keywords(), |(word, category)| {
            word: *word,
            catcode: *category,
            catdesc: match *category {
                "R" => "reserved",
                "T" => "reserved (can be function or type name)",
                "C" => "unreserved (cannot be function or type name)",
                _ => "unreserved",
            },
        }),
        _ => access::fill(table, objects, fill)?,
    }
    Ok(())
}
