//! An SQLite file as a source. The library blocks, so each call runs on a blocking thread.

mod catalog;
mod connection;
pub mod dialect;
mod infer;
mod values;

use std::path::PathBuf;

use async_trait::async_trait;
use rusqlite::ErrorCode;

use super::address::invalid_url;
use super::driver::{Connection, Source, Wrapper};
use crate::catalog::Login;
use crate::error::{Error, Result, SqlState};

pub(super) const WRAPPER: Wrapper =
    Wrapper { name: "sqlite", dialect: &dialect::SqliteDialect, two_levels: false, open };

struct Sqlite {
    path: PathBuf,
    writable: bool,
}

fn open(url: &str, login: Option<&Login>, writable: bool) -> Result<Box<dyn Source>> {
    if login.is_some() {
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, "an SQLite file has no logins to map users to"));
    }
    let path = url.strip_prefix("sqlite://").or(url.strip_prefix("file://")).unwrap_or(url);
    // The path is shown to users, so another source's URL, which may hold a password, is refused.
    if path.is_empty() || path.contains("://") || path.to_lowercase().contains("password=") {
        return Err(invalid_url("it is not a file path").hint("Give the path of an SQLite database file."));
    }
    Ok(Box::new(Sqlite { path: std::path::absolute(path)?, writable }))
}

#[async_trait]
impl Source for Sqlite {
    fn address(&self) -> String {
        self.path.display().to_string()
    }

    async fn connect(&self, _database: Option<&str>) -> Result<Box<dyn Connection>> {
        let (path, writable) = (self.path.clone(), self.writable);
        Ok(Box::new(tokio::task::spawn_blocking(move || connection::Session::open(path, writable)).await??))
    }
}

fn failure(why: rusqlite::Error) -> Error {
    let (code, message) = match why {
        rusqlite::Error::SqliteFailure(error, Some(msg)) | rusqlite::Error::SqlInputError { error, msg, .. } => {
            (Some(error.code), msg)
        }
        other => (other.sqlite_error_code(), other.to_string()),
    };
    // SQLite has one code for all that can be wrong with a statement, and only the message tells the causes apart.
    let says = |words: &str| message.contains(words);
    let state = match code {
        Some(ErrorCode::CannotOpen | ErrorCode::NotADatabase | ErrorCode::SystemIoFailure) => {
            SqlState::CONNECTION_FAILURE
        }
        Some(ErrorCode::DatabaseCorrupt) => SqlState::DATA_CORRUPTED,
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => SqlState::LOCK_NOT_AVAILABLE,
        Some(ErrorCode::ReadOnly) => SqlState::READ_ONLY_SQL_TRANSACTION,
        Some(ErrorCode::AuthorizationForStatementDenied | ErrorCode::PermissionDenied) => {
            SqlState::INSUFFICIENT_PRIVILEGE
        }
        Some(ErrorCode::ConstraintViolation) => match message.split(' ').next() {
            Some("UNIQUE") => SqlState::UNIQUE_VIOLATION,
            Some("NOT") => SqlState::NOT_NULL_VIOLATION,
            Some("CHECK") => SqlState::CHECK_VIOLATION,
            Some("FOREIGN") => SqlState::FOREIGN_KEY_VIOLATION,
            _ => SqlState::INTEGRITY_CONSTRAINT_VIOLATION,
        },
        Some(ErrorCode::OperationInterrupted) => SqlState::QUERY_CANCELED,
        Some(ErrorCode::TooBig) => SqlState::PROGRAM_LIMIT_EXCEEDED,
        _ if says("no such table") => SqlState::UNDEFINED_TABLE,
        _ if says("no such column") => SqlState::UNDEFINED_COLUMN,
        _ if says("no such function") => SqlState::UNDEFINED_FUNCTION,
        _ if says("ambiguous column") => SqlState::AMBIGUOUS_COLUMN,
        _ if says("syntax error") || says("incomplete input") || says("unrecognized token") => SqlState::SYNTAX_ERROR,
        _ if says("integer overflow") => SqlState::NUMERIC_VALUE_OUT_OF_RANGE,
        _ => SqlState::FDW_ERROR,
    };
    Error::new(state, message)
}
