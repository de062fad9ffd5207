//! Definitions as rows of the catalog: all read at the start, and written by their differences.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, Params, Row, ToSql, params};
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file::failure;
use super::{Definitions, Login, Relation, RelationId, Schema, ServerDefinition, User};
use crate::error::Result;

/// A value kept in a column as JSON text.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0).map_err(|e| rusqlite::Error::ToSqlConversionFailure(e.into()))?;
        text.to_sql(parameter)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

pub fn json<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    row.get::<_, Json<T>>(column).map(|json| json.0)
}

/// Every row of a query, each through `decode`.
pub fn select<T, C: FromIterator<T>>(
    database: &Connection,
    query: &str,
    parameters: impl Params,
    decode: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> Result<C> {
    let mut statement = database.prepare_cached(query).map_err(failure)?;
    statement.query_map(parameters, decode).and_then(|rows| rows.collect()).map_err(failure)
}

pub fn read(database: &Connection) -> Result<Definitions> {
    let last_id = database.query_row("SELECT last FROM counters WHERE name = 'relation'", [], |row| row.get(0));
    Ok(Definitions {
        servers: select(database, "SELECT * FROM servers", [], |row| Ok((row.get("name")?, server(row)?)))?,
        schemas: select(database, "SELECT * FROM schemas", [], |row| {
            Ok((row.get("name")?, Schema { owner: row.get("owner")? }))
        })?,
        relations: select(database, "SELECT * FROM relations", [], |row| relation(row).map(|r| (r.id, Arc::new(r))))?,
        users: select(database, "SELECT * FROM users", [], |row| Ok((row.get("name")?, user(row)?)))?,
        grants: select(database, "SELECT * FROM grants", [], |row| Ok((json(row, "object")?, json(row, "grants")?)))?,
        mappings: select(database, "SELECT * FROM mappings", [], mapping)?,
        last_id: last_id.map_err(failure)?,
    })
}

fn server(row: &Row) -> rusqlite::Result<ServerDefinition> {
    Ok(ServerDefinition {
        name: row.get("name")?,
        wrapper: row.get("wrapper")?,
        url: row.get::<_, String>("url")?.into(),
        options: json(row, "options")?,
    })
}

fn relation(row: &Row) -> rusqlite::Result<Relation> {
    Ok(Relation {
        id: RelationId(row.get("id")?),
        schema: row.get("schema")?,
        name: row.get("name")?,
        owner: row.get("owner")?,
        query: row.get("query")?,
        search_path: json(row, "search_path")?,
        columns: json(row, "columns")?,
        reads: json(row, "reads")?,
        kind: json(row, "kind")?,
    })
}

fn user(row: &Row) -> rusqlite::Result<User> {
    Ok(User {
        id: row.get("id")?,
        name: row.get("name")?,
        verifier: row.get("verifier")?,
        admin: row.get("admin")?,
        login: row.get("login")?,
        member_of: json(row, "member_of")?,
    })
}

fn mapping(row: &Row) -> rusqlite::Result<((String, String), Login)> {
    let login = Login { user: row.get("user")?, password: row.get::<_, String>("password")?.into() };
    Ok(((row.get("server")?, row.get("role")?), login))
}

pub fn write(database: &Connection, old: &Definitions, new: &Definitions) -> rusqlite::Result<()> {
    for (name, server) in differences(&old.servers, &new.servers) {
        match server {
            None => database.execute("DELETE FROM servers WHERE name = ?", [name])?,
            Some(server) => database.execute(
                "REPLACE INTO servers VALUES (?, ?, ?, ?)",
                params![name, server.wrapper, server.url.expose_secret(), Json(&server.options)],
            )?,
        };
    }
    for (name, user) in differences(&old.users, &new.users) {
        match user {
            None => database.execute("DELETE FROM users WHERE name = ?", [name])?,
            Some(user) => database.execute(
                "REPLACE INTO users VALUES (?, ?, ?, ?, ?, ?)",
                params![name, user.id, user.verifier, user.admin, user.login, Json(&user.member_of)],
            )?,
        };
    }
    for (id, relation) in differences(&old.relations, &new.relations) {
        match relation {
            None => database.execute("DELETE FROM relations WHERE id = ?", [id.0])?,
            Some(relation) => write_relation(database, relation)?,
        };
    }
    for (name, schema) in differences(&old.schemas, &new.schemas) {
        match schema {
            None => database.execute("DELETE FROM schemas WHERE name = ?", [name])?,
            Some(schema) => database.execute("REPLACE INTO schemas VALUES (?, ?)", params![name, schema.owner])?,
        };
    }
    write_rights(database, old, new)?;
    if new.last_id != old.last_id {
        database.execute("UPDATE counters SET last = ? WHERE name = 'relation'", [new.last_id])?;
    }
    Ok(())
}

fn write_rights(database: &Connection, old: &Definitions, new: &Definitions) -> rusqlite::Result<()> {
    for (object, grants) in differences(&old.grants, &new.grants) {
        match grants {
            None => database.execute("DELETE FROM grants WHERE object = ?", params![Json(object)])?,
            Some(grants) => {
                database.execute("REPLACE INTO grants VALUES (?, ?)", params![Json(object), Json(grants)])?
            }
        };
    }
    for ((server, role), login) in differences(&old.mappings, &new.mappings) {
        match login {
            None => database.execute("DELETE FROM mappings WHERE server = ? AND role = ?", [server, role])?,
            Some(login) => database.execute(
                "REPLACE INTO mappings VALUES (?, ?, ?, ?)",
                params![server, role, login.user, login.password.expose_secret()],
            )?,
        };
    }
    Ok(())
}

fn write_relation(database: &Connection, relation: &Relation) -> rusqlite::Result<usize> {
    let Relation { id, schema, name, owner, query, search_path, columns, reads, kind } = relation;
    database.execute(
        "REPLACE INTO relations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![id.0, schema, name, owner, query, Json(search_path), Json(columns), Json(reads), Json(kind)],
    )
}

/// Each key that is gone, with `None`, and each that is new or changed, with its new value.
fn differences<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>)> {
    let gone = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key, None));
    gone.chain(new.iter().filter(|(key, value)| old.get(*key) != Some(*value)).map(|(key, value)| (key, Some(value))))
}
