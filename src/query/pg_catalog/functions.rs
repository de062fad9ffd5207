//! The functions that tools call beside the catalogs, such as `format_type` and `pg_get_indexdef`.

use std::sync::Arc;

use datafusion::logical_expr::Volatility;

use super::lookup::{self, Args, lookup};
use super::objects::Class;
use super::scan::Cell;
use super::{Objects, access, activity, routines, sys, types};
use crate::error::Result;
use crate::functions::{Typed, quote_ident};
use crate::sql::{IndexDefinition, IndexRole};
use crate::types::CatalogType::{self, RegClass, RegNamespace, RegRole, RegType};
use crate::types::SqlType::{self, Bool, Catalog, Int4, Int8, Text};
use crate::types::{Column, Foreign};

type Body = fn(&Objects, &Args) -> Result<Cell<'static>>;

pub struct Function {
    /// An argument may be anything that can be cast to its parameter, so a name will do for a `regclass`.
    pub parameters: Vec<SqlType>,
    /// How many of the last parameters may be left out.
    pub optional: usize,
    /// Whether it does something, and does not only tell.
    pub acts: bool,
    returns: SqlType,
    body: Body,
}

const CLASS: SqlType = Catalog(RegClass);
const ROLE: SqlType = Catalog(RegRole);
const OID: SqlType = SqlType::OID;

/// For triggers, rules and the other things that linkwire has none of.
const NOTHING: Body = |_, _| Ok(Cell::Null);
const NO: Body = |_, _| Ok(false.into());

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        let function = |parameters: &[SqlType], optional, returns, body: Body| Self {
            parameters: parameters.into(),
            optional,
            acts: false,
            returns,
            body,
        };
        let action =
            |parameters: &[SqlType], returns, body: Body| Self { acts: true, ..function(parameters, 0, returns, body) };
        Some(match name {
            "set_config" => action(&[Text, Text, Bool], Text, |objects, args| {
                Ok(objects.caller.backend.set(args.text(0), args.text(1), args.flag(2))?.into())
            }),
            "pg_cancel_backend" => {
                action(&[Int4], Bool, |objects, args| activity::signal(objects, args, |client| client.cancel()))
            }
            "pg_terminate_backend" => {
                action(&[Int4], Bool, |objects, args| activity::signal(objects, args, |client| client.end()))
            }
            "format_type" => function(&[OID, Int4], 0, Text, format_type),
            "pg_get_userbyid" => function(&[OID], 0, SqlType::NAME, |objects, args| {
                Ok(objects
                    .role(args.oid(0))
                    .map_or_else(|| format!("unknown (OID={})", args.oid(0)), String::from)
                    .into())
            }),
            "current_schemas" => function(&[Bool], 0, SqlType::Array(Box::new(SqlType::NAME)), |objects, args| {
                Ok(Cell::list(objects.search_path(args.flag(0))))
            }),
            "pg_table_is_visible" => function(&[OID], 0, Bool, |objects, args| {
                Ok(objects.class(args.oid(0)).map(|class| objects.is_visible(class)).into())
            }),
            // All of these are in pg_catalog.
            "pg_type_is_visible"
            | "pg_function_is_visible"
            | "pg_collation_is_visible"
            | "pg_operator_is_visible"
            | "pg_conversion_is_visible"
            | "pg_statistics_obj_is_visible"
            | "pg_ts_config_is_visible"
            | "pg_ts_dict_is_visible"
            | "pg_ts_parser_is_visible"
            | "pg_ts_template_is_visible"
            | "pg_opclass_is_visible"
            | "pg_opfamily_is_visible" => function(&[OID], 0, Bool, |_, _| Ok(true.into())),
            "pg_get_indexdef" => function(&[OID, Int4, Bool], 2, Text, index_definition),
            "pg_get_constraintdef" => function(&[OID, Bool], 1, Text, super::constraints::definition),
            "pg_get_viewdef" => function(&[CLASS, Text], 1, Text, view_definition),
            // PostgreSQL's bits for UPDATE, INSERT and DELETE.
            "pg_relation_is_updatable" => function(&[CLASS, Bool], 0, Int4, |objects, args| {
                Ok(objects.class(args.oid(0)).map(|class| if is_writable(objects, class) { 28_i32 } else { 0 }).into())
            }),
            "pg_get_expr" => function(&[Text, OID, Bool], 1, Text, |_, args| Ok(args.text(0).to_owned().into())),
            "obj_description" | "shobj_description" => function(&[OID, Text], 1, Text, super::comments::look_up),
            "col_description" => function(&[OID, Int4], 0, Text, super::comments::look_up),
            "pg_get_serial_sequence" => function(&[Text, Text], 0, Text, super::sequences::serial_sequence),
            "acldefault" => function(&[Text, OID], 0, SqlType::Array(Box::new(Text)), access::default_list),
            "pg_get_function_sqlbody"
            | "pg_get_statisticsobjdef"
            | "pg_get_partkeydef"
            | "pg_get_triggerdef"
            | "pg_get_ruledef"
            | "pg_get_statisticsobjdef_columns"
            | "pg_get_function_result"
            | "pg_tablespace_location" => function(&[OID, Bool], 1, Text, NOTHING),
            "pg_relation_is_publishable" | "pg_is_other_temp_schema" => function(&[OID], 0, Bool, NO),
            "pg_is_in_recovery" => function(&[], 0, Bool, NO),
            "pg_my_temp_schema" => function(&[], 0, OID, |objects, _| {
                Ok(objects.oid_of(RegNamespace, crate::catalog::TEMPORARY_SCHEMA).unwrap_or(0).into())
            }),
            "pg_client_encoding" | "getdatabaseencoding" => function(&[], 0, SqlType::NAME, |_, _| Ok("UTF8".into())),
            "pg_char_to_encoding" => function(&[Text], 0, Int4, |_, args| {
                Ok(if args.text(0).eq_ignore_ascii_case("utf8") { 6 } else { -1 }.into())
            }),
            "current_setting" => function(&[Text, Bool], 1, Text, |objects, args| {
                match objects.caller.backend.setting(&args.text(0).to_lowercase()) {
                    None if !args.flag(1) => Err(crate::error!(
                        UNDEFINED_OBJECT,
                        "unrecognized configuration parameter \"{}\"",
                        args.text(0)
                    )),
                    value => Ok(value.into()),
                }
            }),
            "pg_describe_object" => function(&[OID, OID, Int4], 0, Text, super::dependencies::describe),
            "pg_encoding_to_char" => function(&[Int4], 0, SqlType::NAME, |_, args| {
                Ok(if args.int(0) == Some(6) { "UTF8" } else { "" }.into())
            }),
            "pg_relation_size" | "pg_table_size" | "pg_total_relation_size" => {
                function(&[CLASS], 0, Int8, |objects, args| Ok(objects.class(args.oid(0)).map(bytes).into()))
            }
            // A table's size covers its indexes.
            "pg_indexes_size" => function(&[CLASS], 0, Int8, |_, _| Ok(0.into())),
            "pg_database_size" | "pg_tablespace_size" => {
                function(&[Text], 0, Int8, |objects, _| Ok(objects.classes.iter().map(bytes).sum::<usize>().into()))
            }
            "pg_size_pretty" => function(&[Int8], 0, Text, |_, args| Ok(pretty_size(args.oid(0)).into())),
            "linkwire_row_count" => {
                function(&[CLASS], 0, Int8, |objects, args| Ok(objects.class(args.oid(0)).and_then(Class::rows).into()))
            }
            "to_regclass" => {
                function(&[Text], 0, CLASS, |objects, args| Ok(objects.oid_of(RegClass, args.text(0)).ok().into()))
            }
            "to_regtype" => function(&[Text], 0, Catalog(RegType), |objects, args| {
                Ok(objects.oid_of(RegType, args.text(0)).ok().into())
            }),
            "to_regnamespace" => function(&[Text], 0, Catalog(RegNamespace), |objects, args| {
                Ok(objects.oid_of(RegNamespace, args.text(0)).ok().into())
            }),
            "to_regrole" => {
                function(&[Text], 0, ROLE, |objects, args| Ok(objects.oid_of(RegRole, args.text(0)).ok().into()))
            }

            "pg_get_function_arguments" | "pg_get_function_identity_arguments" => {
                function(&[OID], 0, Text, routines::arguments)
            }

            "in database" => function(&[Text, Text], 0, Bool, sys::in_database),
            "tsql type" => function(&[Text, Text, Text], 0, Text, sys::type_name),
            "object_id" => function(&[Text, Text], 1, Int8, sys::object_id),
            "object_name" => function(&[Int8], 0, Text, sys::object_name),
            "object_schema_name" => function(&[Int8], 0, Text, sys::object_schema_name),
            "objectproperty" => function(&[Int8, Text], 0, Int4, sys::object_property),
            "type_id" => function(&[Text], 0, Int8, sys::type_id),
            "db_id" => function(&[Text], 1, Int8, sys::db_id),
            "schema_id" => function(&[Text], 1, Int8, sys::schema_id),
            "schema_name" => function(&[Int8], 1, Text, sys::schema_name),
            "col_length" => function(&[Text, Text], 0, Int4, sys::col_length),

            "has_table_privilege" | "has_any_column_privilege" => {
                function(&[ROLE, CLASS, Text], 0, Bool, access::on_table)
            }
            "has_column_privilege" => function(&[ROLE, CLASS, Text, Text], 0, Bool, access::on_column),
            "has_schema_privilege" => function(&[ROLE, Catalog(RegNamespace), Text], 0, Bool, access::on_schema),
            "has_server_privilege" => function(&[ROLE, Text, Text], 0, Bool, access::on_server),
            "has_database_privilege" => function(&[ROLE, Text, Text], 0, Bool, access::on_database),
            "pg_has_role" => function(&[ROLE, ROLE, Text], 0, Bool, access::on_role),
            _ => return None,
        })
    }

    /// Whether its first argument is a user, who is the caller if left out.
    pub fn takes_a_user(&self) -> bool {
        self.parameters.first() == Some(&ROLE)
    }

    pub fn call(self, objects: &Arc<Objects>, name: &str, args: Vec<Typed>) -> Typed {
        let volatility = if self.acts { Volatility::Volatile } else { Volatility::Immutable };
        lookup::call(objects, name.into(), args, self.returns, volatility, self.body)
    }
}

/// A `regclass` or the like as text.
pub fn name_of(objects: &Arc<Objects>, ty: CatalogType, oid: Typed) -> Typed {
    lookup(objects, format!("{}out", Catalog(ty)), vec![oid], Text, move |objects, args| {
        Ok(objects.name_of(ty, args.oid(0)).into())
    })
}

/// OIDs with commas between them, as an array of their names.
pub fn names_of(objects: &Arc<Objects>, ty: CatalogType, oids: Typed) -> Typed {
    lookup(
        objects,
        format!("{}[]out", Catalog(ty)),
        vec![oids],
        SqlType::Array(Box::new(Text)),
        move |objects, args| {
            Ok(Cell::list(args.text(0).split(',').filter_map(|oid| Some(objects.name_of(ty, oid.parse().ok()?)))))
        },
    )
}

/// An array of names as an array of their OIDs.
pub fn oids_of(objects: &Arc<Objects>, ty: CatalogType, names: Typed) -> Typed {
    lookup(
        objects,
        format!("{}[]in", Catalog(ty)),
        vec![names],
        SqlType::Array(Box::new(Catalog(ty))),
        move |objects, args| {
            Ok(Cell::list(args.texts(0).iter().map(|name| objects.oid_of(ty, name)).collect::<Result<Vec<_>>>()?))
        },
    )
}

/// Numbers with commas between them, as an array of records of each and its place.
pub fn numbered(objects: &Arc<Objects>, numbers: Typed) -> Typed {
    lookup(
        objects,
        "numbered".into(),
        vec![numbers],
        SqlType::Array(Box::new(Foreign::Record(["x", "n"].map(|name| Column::new(name, Int4)).into()).into())),
        |_, args| {
            Ok(Cell::list(
                args.text(0).split_terminator(',').zip(1..).map(|(number, place)| format!("({number},{place})")),
            ))
        },
    )
}

/// Text as a `regclass` or the like.
pub fn oid_of(objects: &Arc<Objects>, ty: CatalogType, name: Typed) -> Typed {
    lookup(objects, format!("{}in", Catalog(ty)), vec![name], Catalog(ty), move |objects, args| {
        Ok(objects.oid_of(ty, args.text(0))?.into())
    })
}

fn format_type(_: &Objects, args: &Args) -> Result<Cell<'static>> {
    let modifier = args.int(1).and_then(|modifier| i32::try_from(modifier).ok()).filter(|modifier| *modifier >= -1);
    Ok(match (types::with_oid(args.oid(0), modifier.unwrap_or(-1)), modifier) {
        // Plain `character` would mean `character(1)`.
        (Some(SqlType::Char(None)), Some(_)) => "bpchar".into(),
        (Some(ty), _) => ty.name_with_digits(modifier.and_then(|digits| digits.try_into().ok())).into(),
        (None, _) => if args.oid(0) == 0 { "-" } else { "???" }.into(),
    })
}

fn key_columns(index: &IndexDefinition) -> Vec<String> {
    index.keys.iter().map(|key| quote_ident(&key.column.text)).collect()
}

/// The whole statement, or given a number, that column.
fn index_definition(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let index = objects.class(args.oid(0)).and_then(|class| class.index.as_ref());
    let Some((table, index)) = index.and_then(|(table, index)| Some((objects.class(*table)?, index))) else {
        return Ok(Cell::Null);
    };
    let columns = key_columns(index);
    if let Some(number @ 1..) = args.int(1) {
        return Ok(columns.get(number as usize - 1).cloned().unwrap_or_default().into());
    }
    let table = if args.flag(2) { objects.name_of(RegClass, table.oid) } else { objects.qualified(table) };
    let (unique, method) =
        (if index.role == IndexRole::Plain { "" } else { "UNIQUE " }, if index.hash { "hash" } else { "btree" });
    let (name, keys) = (quote_ident(&index.name), index.key_list(quote_ident));
    let nulls = if index.nulls_equal && matches!(index.role, IndexRole::Unique | IndexRole::UniqueConstraint) {
        " NULLS NOT DISTINCT"
    } else {
        ""
    };
    let filter = index.condition(quote_ident).map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
    Ok(format!("CREATE {unique}INDEX {name} ON {table} USING {method} {keys}{nulls}{filter}").into())
}

/// A view's text names servers and tables, so only who may read the view sees it.
fn view_definition(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let view = objects.class(args.oid(0)).filter(|class| matches!(class.kind, "v" | "m") && objects.may_select(class));
    let Some(view) = view.and_then(Class::relation) else { return Ok(Cell::Null) };
    let hidden = |table: &crate::catalog::Relation| {
        objects.class(super::relation_oid(table.id)).filter(|class| !objects.is_visible(class))
    };
    let text = objects.definitions.query_text(view, |table| hidden(table).map(|class| objects.qualified(class)))?;
    Ok(match view.column_list() {
        Some(names) => format!("SELECT * FROM ({text}) AS {} {names};", quote_ident(&view.name)),
        None => text + ";",
    }
    .into())
}

fn is_writable(objects: &Objects, class: &Class) -> bool {
    let imported = class.table().filter(|table| table.bare_kind() == crate::sql::Kind::Foreign);
    let server = imported.and_then(|table| objects.definitions.servers.get(table.reads.servers.first()?));
    let linked =
        server.and_then(|server| objects.caller.state.servers.get(&crate::sql::Name::exact(&server.name)).ok());
    !class.rules().is_empty() || linked.is_some_and(|server| server.is_writable())
}

fn bytes(class: &Class) -> usize {
    class.size.map_or(0, |(_, bytes)| bytes)
}

/// In the smallest unit that keeps the number under 10,240.
fn pretty_size(bytes: i64) -> String {
    let in_unit = |power: i32| (bytes as f64 / 1024_f64.powi(power)).round();
    let (power, unit) = (0..)
        .zip(["bytes", "kB", "MB", "GB", "TB"])
        .find(|(power, _)| in_unit(*power).abs() < 10_240.0)
        .unwrap_or((5, "PB"));
    format!("{} {unit}", in_unit(power))
}
