//! Columns and their types. SQLite enforces no type, so a column's declared type is trusted.

use rusqlite::{ColumnMetadata, Connection, OptionalExtension, Statement};

use super::dialect::SqliteDialect;
use super::{failure, infer};
use crate::error::Result;
use crate::source::dialect::Dialect;
use crate::source::driver::Listed;
use crate::source::driver::key_positions;
use crate::source::fetch::fetch;
use crate::source::source_model::ModelRows;
use crate::source::{RemoteColumn, RemoteTable};
use crate::types::{Numeric, SqlType};

pub const MAIN: &str = "main";
/// The longest `varchar` that PostgreSQL can declare.
const LONGEST_VARCHAR: u32 = 10 << 20;

/// Lists tables with their schema versions. Takes a name, or an empty one for all, and a value that identifies the
/// file.
pub const TABLES: &str = "SELECT 'main', name, ?2 || '/' || schema_version FROM sqlite_schema, pragma_schema_version
  WHERE type IN ('table', 'view') AND (?1 = '' OR name = ?1 COLLATE NOCASE)";

/// Whether a table is STRICT, and whether its primary key has an index.
const TABLE_KIND: &str =
    "SELECT coalesce(max(strict), 0), EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk')
  OR coalesce(max(type <> 'table'), 1) FROM pragma_table_list(?1)";
const INDEXED: &str =
    "SELECT 1 FROM pragma_index_list(?1) list, pragma_index_info(list.name) info WHERE info.name = ?2";

/// Makes SQLite reread a changed schema. A prepare goes by the schema as last read, and only running a statement
/// notices a change.
pub fn refresh(database: &Connection) -> Result<()> {
    database.execute_batch("SELECT 1 FROM sqlite_schema WHERE 0").map_err(failure)
}

pub fn describe(database: &Connection, name: String) -> Result<RemoteTable> {
    // Finding a view's text takes a pass over the whole schema, and finding a table does not.
    let is_table = database.table_exists(None, name.as_str()).map_err(failure)?;
    let view: Option<String> = if is_table { None } else { view_text(database, &name)? };
    let quoted = SqliteDialect.quote(&name);
    let select = format!("SELECT * FROM {quoted}");
    let mut columns =
        result_columns(database, &database.prepare(&select).map_err(failure)?, view.as_ref().unwrap_or(&select));
    let (mut primary_key, mut rows) = (Vec::new(), None);
    if view.is_none() {
        for column in &mut columns {
            let about = database.column_metadata(None, name.as_str(), column.name.as_str());
            let (_, _, required, ..) = about.map_err(failure)?;
            column.nullable = !required;
        }
        primary_key = key_positions(&columns, &key(database, &name).map_err(failure)?);
        let (is_strict, has_key_index): (bool, bool) =
            database.query_row(TABLE_KIND, [&name], |row| Ok((row.get(0)?, row.get(1)?))).map_err(failure)?;
        for (position, column) in columns.iter_mut().enumerate() {
            // A key without an index of its own is the rowid.
            column.is_loose = !(is_strict && column.base != "any" || primary_key == [position] && !has_key_index);
        }
        // Two index look-ups, where counting would read the table. A table may have no rowid.
        let span = format!("SELECT (SELECT max(_rowid_) FROM {quoted}) - (SELECT min(_rowid_) FROM {quoted}) + 1");
        rows = database.query_row(&span, [], |row| row.get::<_, i64>(0)).ok().map(i64::unsigned_abs);
    }
    Ok(RemoteTable::new(vec![name], columns, primary_key, rows))
}

pub fn view_text(database: &Connection, name: &str) -> Result<Option<String>> {
    let query = "SELECT sql FROM sqlite_schema WHERE type = 'view' AND name = ? COLLATE NOCASE";
    database.query_row(query, [name], |row| row.get(0)).optional().map_err(failure)
}

fn key(database: &Connection, table: &str) -> rusqlite::Result<Vec<[String; 1]>> {
    let mut query = database.prepare("SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk")?;
    query.query_map([table], |row| Ok([row.get(0)?]))?.collect()
}

/// The columns of a prepared query. `text` is the query, or the definition of the view that it reads all of.
pub fn result_columns(database: &Connection, prepared: &Statement, text: &str) -> Vec<RemoteColumn> {
    let names: Vec<_> = prepared.column_names().collect();
    let has_expressions = prepared.columns().any(|column| column.decl_type().is_none());
    let inferred = if has_expressions { infer::types(database, text, &names) } else { Vec::new() };
    let origins: Vec<_> = prepared.columns_with_metadata().collect();
    let column = |(at, column): (usize, rusqlite::Column)| {
        let native = column.decl_type().unwrap_or_default().to_lowercase();
        let ty = match column.decl_type() {
            Some(declared) => sql_type(declared),
            None => inferred.get(at).cloned().flatten().unwrap_or(SqlType::Text),
        };
        let base = native.split('(').next().unwrap_or_default().trim().into();
        let (collation, is_indexed) = origins.get(at).and_then(|origin| about(database, origin)).unwrap_or_default();
        RemoteColumn {
            name: column.name().into(),
            native,
            collation,
            is_loose: true,
            is_indexed,
            ..RemoteColumn::new(ty, base)
        }
    };
    prepared.columns().enumerate().map(column).collect()
}

/// The collation of the table's column that a result column is, and whether an index has it.
fn about(database: &Connection, origin: &ColumnMetadata) -> Option<(Option<String>, bool)> {
    let (table, column) = origin.table_name().zip(origin.origin_name())?;
    let (_, collation, _, is_key, _) = database.column_metadata(None, table, column).ok()?;
    let is_indexed =
        is_key || database.prepare_cached(INDEXED).and_then(|mut query| query.exists([table, column])).ok()?;
    Some((collation.map(|name| name.to_string_lossy().to_uppercase()), is_indexed))
}

/// Maps a declared type to linkwire's. An unknown type is text, which can hold any value.
pub fn sql_type(declared: &str) -> SqlType {
    let declared = declared.to_lowercase();
    let (name, size) = declared.split_once('(').unwrap_or((&declared, ""));
    let sizes: Vec<u32> = size.split([',', ')']).map_while(|size| size.trim().parse().ok()).collect();
    let words: Vec<_> = name.split_whitespace().filter(|word| !matches!(*word, "unsigned" | "big")).collect();
    match words.join(" ").as_str() {
        "integer" | "int" | "tinyint" | "smallint" | "mediumint" | "bigint" | "int2" | "int4" | "int8" => SqlType::Int8,
        "real" | "float" | "double" | "double precision" | "float4" | "float8" => SqlType::Float8,
        "decimal" | "numeric" | "money" => match (sizes.first(), sizes.get(1).unwrap_or(&0)) {
            (Some(&precision), &scale) if (scale.max(1)..=Numeric::MAX_PRECISION.into()).contains(&precision) => {
                SqlType::Numeric(Numeric::declared(precision as u8, scale as u8))
            }
            _ => SqlType::NUMERIC,
        },
        "boolean" | "bool" => SqlType::Bool,
        "varchar" | "nvarchar" | "char" | "nchar" | "character" | "character varying" | "varying character" => {
            SqlType::Varchar(sizes.first().copied().filter(|length| (1..=LONGEST_VARCHAR).contains(length)))
        }
        "blob" | "bytea" | "binary" | "varbinary" => SqlType::Bytea,
        "date" => SqlType::Date,
        "time" => SqlType::Time,
        "datetime" | "timestamp" | "timestamp without time zone" => SqlType::Timestamp,
        "timestamptz" | "timestamp with time zone" => SqlType::TimestampTz,
        "uuid" => SqlType::Uuid,
        "json" => SqlType::Json,
        _ => SqlType::Text,
    }
}

/// SQLite keeps no comments and no names of foreign keys, and has the names that a key refers to as they were typed.
pub async fn model(session: &mut super::connection::Session, table: &Listed) -> Result<ModelRows> {
    const INDEXES: &str = "SELECT list.name, list.[unique] AND NOT list.partial, info.name, info.desc
        FROM pragma_index_list(?1) list, pragma_index_xinfo(list.name) info
        WHERE list.origin <> 'pk' AND info.key ORDER BY list.name, info.seqno";
    const DEFAULTS: &str = "SELECT name, coalesce(dflt_value, 'rowid') FROM pragma_table_info(?1)
        WHERE dflt_value NOT NULL OR pk AND type = 'integer' COLLATE NOCASE
            AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk')";
    const FOREIGN_KEYS: &str =
        "SELECT ?1 || '_fkey' || k.id, k.[from], 'main', parent.name, c.name, k.on_update, k.on_delete
        FROM pragma_foreign_key_list(?1) k, pragma_table_list(k.[table]) parent, pragma_table_info(k.[table]) c
        WHERE iif(k.[to] IS NULL, c.pk = k.seq + 1, c.name = k.[to] COLLATE NOCASE) ORDER BY k.id, k.seq";
    let name = [table.name.as_str()];
    let indexes = fetch(session, INDEXES, &name).await?;
    let defaults = fetch(session, DEFAULTS, &name).await?;
    Ok(ModelRows { comments: Vec::new(), defaults, indexes, foreign_keys: fetch(session, FOREIGN_KEYS, &name).await? })
}
