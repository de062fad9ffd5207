//! Tables and their columns, from `pg_catalog`.

use tokio_postgres::types::Type;

use crate::error::Result;
use crate::source::driver::{Connection, Level, Listed, Search, key_positions, present, row_count};
use crate::source::fetch::{fetch, fetch_names, fetch_one};
use crate::source::{RemoteColumn, RemoteTable};
use crate::types::{Numeric, SqlType};

/// The schema version of a table: a hash of all that [`describe`] reads.
const SCHEMA_VERSION: &str = "(SELECT hashtextextended(concat(c.oid, '/', c.reltuples, c.relhassubclass,
    (SELECT indkey FROM pg_index WHERE indrelid = c.oid AND indisprimary),
    string_agg(concat_ws('/', attname, atttypid, atttypmod, attcollation, attnotnull), ',' ORDER BY attnum)), 0)
  FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)";

/// Lists a table's columns, following each domain down to its base type. A foreign table's NOT NULL is not enforced.
const COLUMNS: &str = "WITH RECURSIVE typed AS (
    SELECT attnum, attname, attnotnull AND relkind <> 'f' AS required, attcollation,
      format_type(atttypid, atttypmod) AS native, atttypid AS type, atttypmod AS modifier
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
    WHERE attrelid = format('%I.%I', $1, $2)::regclass AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT attnum, attname, required, attcollation, native, typbasetype, greatest(modifier, typtypmod)
    FROM typed JOIN pg_type t ON t.oid = type AND typtype = 'd')
  SELECT attname, native, typname, type::bigint, modifier, required,
    collname || CASE WHEN collisdeterministic THEN '' ELSE ' nondeterministic' END,
    CASE WHEN attcollation <> 0 THEN nullif(current_setting('server_encoding'), 'UTF8') END
  FROM typed JOIN pg_type t ON t.oid = type AND typtype <> 'd' LEFT JOIN pg_collation l ON l.oid = attcollation
  ORDER BY attnum";

/// Lists the columns of a table's primary key. A parent's key does not hold across the tables that inherit from it,
/// unless they are partitions.
const KEY: &str = "SELECT attname FROM pg_class c
  JOIN pg_constraint ON conrelid = c.oid AND contype = 'p'
  JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (conkey)
  WHERE c.oid = format('%I.%I', $1, $2)::regclass AND (relkind = 'p' OR NOT relhassubclass)
  ORDER BY array_position(conkey, attnum)";

const ROWS: &str = "SELECT reltuples FROM pg_class WHERE oid = format('%I.%I', $1, $2)::regclass";

pub async fn names(connection: &mut dyn Connection, level: Level) -> Result<Vec<String>> {
    let query = match level {
        Level::Database => "SELECT datname FROM pg_database WHERE datallowconn",
        Level::Schema => "SELECT nspname FROM pg_namespace",
    };
    fetch_names(connection, query).await
}

pub async fn tables(connection: &mut dyn Connection, schema: Option<&str>, search: Search<'_>) -> Result<Vec<Listed>> {
    let schemas = if schema.is_some() { "ARRAY[$1::name]" } else { "current_schemas(true)" };
    let (schema_version, wanted, name) = match search {
        Search::Exact(name) => (SCHEMA_VERSION, "relname = $2::name", name),
        Search::AnyCase(name) => (SCHEMA_VERSION, "lower(relname::text COLLATE \"default\") = lower($2)", name),
        Search::All => ("''", "true", ""),
    };
    let query = format!(
        "SELECT nspname, relname, {schema_version} FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname = ANY ({schemas}) AND {wanted}
         ORDER BY array_position({schemas}, nspname)"
    );
    Ok(fetch(connection, &query, &[schema.unwrap_or_default(), name]).await?.into_iter().map(Listed::from).collect())
}

pub async fn describe(
    connection: &mut dyn Connection,
    database: Option<String>,
    table: &Listed,
) -> Result<RemoteTable> {
    let path = [table.schema.as_str(), table.name.as_str()];
    let column = |[name, native, base, oid, modifier, required, collation, charset]: [String; 8]| RemoteColumn {
        name,
        ty: sql_type(oid.parse().unwrap_or_default(), modifier.parse().unwrap_or(-1)),
        native: native.to_lowercase(),
        base,
        collation: present(collation),
        charset: present(charset),
        nullable: required != "t",
    };
    let columns: Vec<_> = fetch(connection, COLUMNS, &path).await?.into_iter().map(column).collect();
    let primary_key = key_positions(&columns, &fetch(connection, KEY, &path).await?);
    let [rows] = fetch_one(connection, ROWS, &path).await?;
    Ok(RemoteTable { database, path: path.map(str::to_owned).into(), columns, primary_key, rows: row_count(&rows) })
}

pub fn result_column(column: &tokio_postgres::Column) -> RemoteColumn {
    let (oid, modifier, base) = (column.type_().oid(), column.type_modifier(), column.type_().name());
    RemoteColumn {
        name: column.name().into(),
        ty: sql_type(oid, modifier),
        native: SqlType::from_postgres(oid, modifier).map_or(base.to_lowercase(), |ty| ty.to_string()),
        base: base.into(),
        collation: None,
        charset: None,
        nullable: true,
    }
}

fn sql_type(oid: u32, modifier: i32) -> SqlType {
    match SqlType::from_postgres(oid, modifier) {
        None if oid == Type::MONEY.oid() => SqlType::Numeric(Numeric::declared(19, 2)),
        None | Some(SqlType::Unknown) => SqlType::Text,
        Some(ty) => ty,
    }
}
