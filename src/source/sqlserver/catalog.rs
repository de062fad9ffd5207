//! Columns and their types: from the `sys` views for a table, and from `sp_describe_first_result_set`
//! for anything else. What `sys.columns` says of a view is only as new as the view's last refresh.
//!
//! These queries run on a connection to the table's own database, so they also work on Azure SQL.

use super::connection::Session;
use super::dialect::SqlServerDialect;
use super::values;
use crate::error::Result;
use crate::source::dialect::Dialect;
use crate::source::driver::{Level, Listed, Search, key_positions, present, row_count};
use crate::source::fetch::{fetch, fetch_names, fetch_one};
use crate::source::lexer::Marked;
use crate::source::{RemoteColumn, RemoteTable};
use crate::types::{Numeric, SqlType};

/// When a table last changed. A view's columns follow its tables without its own date changing, so a view gets no
/// schema version.
const CHANGED: &str = "CASE WHEN o.type = 'U' THEN o.modify_date END";
/// The schema version at Babelfish, where `modify_date` never changes: a hash of the columns.
const BABELFISH_CHANGED: &str = "(SELECT SUM(CAST(pg_catalog.hashtext(CONCAT(attnum, attname, '/', atttypid, '/',
    atttypmod, '/', attcollation, attnotnull)) AS bigint)) FROM pg_catalog.pg_attribute WHERE attrelid = o.object_id)";
/// Lists a table's columns. An alias type is reported as its base type. A CLR type has no base type.
const COLUMNS: &str =
    "SELECT c.name, COALESCE(b.name, u.name), c.max_length, c.precision, c.scale, c.collation_name, c.is_nullable
  FROM sys.columns c JOIN sys.objects o ON o.object_id = c.object_id
  LEFT JOIN sys.types b ON b.user_type_id = c.system_type_id
  LEFT JOIN sys.types u ON u.user_type_id = c.user_type_id
  WHERE c.object_id = OBJECT_ID(@P1) AND o.type = 'U' ORDER BY c.column_id";
const KEY: &str = "SELECT c.name FROM sys.indexes i
  JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
  JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id
  WHERE i.object_id = OBJECT_ID(@P1) AND i.is_primary_key = 1 AND k.key_ordinal > 0 ORDER BY k.key_ordinal";
const ROWS: &str =
    "SELECT SUM(p.rows) FROM sys.partitions p WHERE p.object_id = OBJECT_ID(@P1) AND p.index_id IN (0, 1)";
const DESCRIBE: &str = "EXEC sp_describe_first_result_set @P1, @P2";
/// The engine editions in which a query cannot name another database: Azure SQL Database and Synapse.
const SINGLE_DATABASE_EDITIONS: &[&str] = &["5", "6"];

pub async fn names(session: &mut Session, level: Level) -> Result<Vec<String>> {
    let query = match level {
        Level::Database => "SELECT name FROM sys.databases",
        Level::Schema => "SELECT name FROM sys.schemas",
    };
    fetch_names(session, query).await
}

pub async fn tables(session: &mut Session, schema: Option<&str>, search: Search<'_>) -> Result<Vec<Listed>> {
    let is_system =
        schema.is_some_and(|schema| ["sys", "information_schema"].contains(&schema.to_lowercase().as_str()));
    let objects = if is_system { "sys.all_objects" } else { "sys.objects" };
    let schemas = if schema.is_some() { "s.name = @P1" } else { "s.name IN (SCHEMA_NAME(), 'dbo')" };
    let (wanted, name) = match search {
        Search::Exact(name) => ("o.name = @P2", name),
        Search::AnyCase(name) => ("LOWER(o.name) = LOWER(@P2)", name),
        Search::All => ("1 = 1", ""),
    };
    let changed = if session.is_babelfish { BABELFISH_CHANGED } else { CHANGED };
    let query = format!(
        "SELECT s.name, o.name, o.object_id, {changed}
         FROM {objects} o JOIN sys.schemas s ON s.schema_id = o.schema_id
         WHERE o.type IN ('U', 'V', 'SN', 'ET') AND {schemas} AND {wanted}
         ORDER BY CASE WHEN s.name = 'dbo' THEN 1 ELSE 0 END"
    );
    let listed = |[schema, name, id, modified]: [String; 4]| Listed {
        schema,
        name,
        schema_version: present(modified).map(|modified| format!("{id}/{modified}")).unwrap_or_default(),
    };
    Ok(fetch(session, &query, &[schema.unwrap_or_default(), name]).await?.into_iter().map(listed).collect())
}

pub async fn describe(session: &mut Session, table: &Listed) -> Result<RemoteTable> {
    let name = format!("{}.{}", SqlServerDialect.quote(&table.schema), SqlServerDialect.quote(&table.name));
    let mut columns: Vec<_> = fetch(session, COLUMNS, &[&name]).await?.into_iter().map(column).collect();
    let (mut primary_key, mut rows) = (Vec::new(), None);
    if columns.is_empty() {
        let select = Marked { text: format!("SELECT * FROM {name}"), markers: Vec::new() };
        columns = result_columns(session, &select, &[]).await?;
    } else {
        primary_key = key_positions(&columns, &fetch(session, KEY, &[&name]).await?);
        rows = match fetch_one(session, ROWS, &[&name]).await {
            Err(why) if why.is_connection_failure() => return Err(why),
            statistics => statistics.ok().and_then(|[rows]| row_count(&rows)),
        };
    }
    let (mut database, mut path) = (session.database.clone(), vec![table.schema.clone(), table.name.clone()]);
    if database.is_some() {
        let [edition] = fetch_one(session, "SELECT CAST(SERVERPROPERTY('EngineEdition') AS int)", &[]).await?;
        path.splice(..0, database.take_if(|_| !SINGLE_DATABASE_EDITIONS.contains(&edition.as_str())));
    }
    Ok(RemoteTable { database, path, columns, primary_key, rows })
}

pub async fn result_columns(session: &mut Session, text: &Marked, arguments: &[SqlType]) -> Result<Vec<RemoteColumn>> {
    // Babelfish ignores the declarations, but takes a NULL of the type in a parameter's place.
    let is_babelfish = session.is_babelfish;
    let types = arguments.iter().map(|ty| Ok(values::parameter_type(ty)?.0)).collect::<Result<Vec<_>>>()?;
    let text = text.fill(|number| match types.get(number - 1) {
        Some(ty) if is_babelfish => format!("CAST(NULL AS {ty})"),
        _ => format!("@P{number}"),
    });
    let rows: Vec<[String; 14]> = fetch(session, DESCRIBE, &[&text, &values::declarations(arguments)?]).await?;
    let described =
        |[_, _, name, nullable, _, system_type, length, precision, scale, collation, .., user_type]: [String; 14]| {
            let base = present(system_type).map_or(user_type, |full| full.split('(').next().unwrap_or_default().into());
            // That is how Babelfish describes a computed decimal, whose scale it does not know.
            let precision = if is_babelfish && scale == "38" { String::new() } else { precision };
            column([name, base, length, precision, scale, collation, nullable])
        };
    Ok(rows.into_iter().map(described).collect())
}

/// Makes a column of a catalog row. `length` is in bytes, and -1 for `max`.
fn column([name, base, length, precision, scale, collation, nullable]: [String; 7]) -> RemoteColumn {
    let base = match base.to_lowercase().as_str() {
        "rowversion" => "timestamp".into(),
        "sysname" => "nvarchar".into(),
        other => other.to_owned(),
    };
    let bytes_each = if matches!(base.as_str(), "nchar" | "nvarchar") { 2 } else { 1 };
    let length = length.parse::<u32>().ok().map(|bytes| bytes / bytes_each).filter(|length| *length > 0);
    let (precision, scale) = (precision.parse().unwrap_or(0), scale.parse().unwrap_or(0));
    let native = match base.as_str() {
        "char" | "nchar" | "varchar" | "nvarchar" | "binary" | "varbinary" => {
            format!("{base}({})", length.map_or("max".into(), |length| length.to_string()))
        }
        "decimal" | "numeric" if precision > 0 => format!("{base}({precision},{scale})"),
        "time" | "datetime2" | "datetimeoffset" => format!("{base}({scale})"),
        "timestamp" => "rowversion".into(),
        _ => base.clone(),
    };
    let ty = sql_type(&base, length, precision, scale);
    RemoteColumn { name, ty, native, base, collation: present(collation), charset: None, nullable: nullable != "0" }
}

fn sql_type(base: &str, length: Option<u32>, precision: u8, scale: u8) -> SqlType {
    match base {
        "bit" => SqlType::Bool,
        "tinyint" | "smallint" => SqlType::Int2,
        "int" => SqlType::Int4,
        "bigint" => SqlType::Int8,
        "real" => SqlType::Float4,
        "float" => SqlType::Float8,
        "decimal" | "numeric" if (scale.max(1)..=Numeric::MAX_PRECISION).contains(&precision) => {
            SqlType::Numeric(Numeric::declared(precision, scale))
        }
        "decimal" | "numeric" => SqlType::NUMERIC,
        "money" => SqlType::Numeric(Numeric::declared(19, 4)),
        "smallmoney" => SqlType::Numeric(Numeric::declared(10, 4)),
        "char" | "nchar" => SqlType::Char(length),
        "varchar" | "nvarchar" if length.is_some() => SqlType::Varchar(length),
        "varchar" | "nvarchar" | "text" | "ntext" | "xml" | "sql_variant" | "vector" => SqlType::Text,
        "json" => SqlType::Json,
        "date" => SqlType::Date,
        "time" => SqlType::Time,
        "datetime" | "smalldatetime" | "datetime2" => SqlType::Timestamp,
        "datetimeoffset" => SqlType::TimestampTz,
        "uniqueidentifier" => SqlType::Uuid,
        // The binary types, rowversion, and CLR types such as geography and hierarchyid.
        _ => SqlType::Bytea,
    }
}
