//! SQL Server as a source, over TDS.

mod batch;
mod catalog;
mod connection;
pub mod dialect;
mod settings;
mod values;

use std::time::Duration;

use async_trait::async_trait;
use socket2::{SockRef, TcpKeepalive};
use tiberius::error::Error as TdsError;
use tiberius::{Config, EncryptionLevel, SqlBrowser};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::driver::{Connection, Source, Wrapper};
use super::pool::{KEEPALIVE, lost};
use super::tls::Mode;
use crate::catalog::Login;
use crate::error;
use crate::error::{Error, Result, SqlState};
use settings::Settings;

pub(super) const WRAPPER: Wrapper =
    Wrapper { name: "sqlserver", dialect: &dialect::SqlServerDialect, two_levels: true, open };

type Client = tiberius::Client<Compat<TcpStream>>;

/// An error this severe ends the connection.
const FATAL_CLASS: u8 = 20;
/// Babelfish gives most of PostgreSQL's errors this one number, and keeps their messages.
const BABELFISH_ERROR: u32 = 33_557_097;

struct SqlServer {
    settings: Settings,
    writable: bool,
}

fn open(url: &str, login: Option<&Login>, writable: bool) -> Result<Box<dyn Source>> {
    Ok(Box::new(SqlServer { settings: Settings::parse(url)?.with_login(login), writable }))
}

#[async_trait]
impl Source for SqlServer {
    fn address(&self) -> String {
        self.settings.address()
    }

    fn database(&self) -> Option<&str> {
        self.settings.database.as_deref()
    }

    fn connect_timeout(&self) -> Option<Duration> {
        self.settings.connect_timeout
    }

    async fn connect(&self, database: Option<&str>) -> Result<Box<dyn Connection>> {
        let mut config = self.settings.config(database)?;
        let client = match log_in(config.clone()).await {
            // Azure's gateway and an availability group's listener send the client on.
            Err(TdsError::Routing { host, port }) => {
                config = self.settings.redirected(&host, port).config(database)?;
                log_in(config.clone()).await
            }
            // This is how the library reports a server that has no certificate.
            Err(TdsError::Protocol(why))
                if self.settings.tls.mode == Mode::Prefer && why.contains("encryption level") =>
            {
                config.encryption(EncryptionLevel::NotSupported);
                log_in(config.clone()).await
            }
            outcome => outcome,
        };
        Ok(Box::new(connection::Session::open(client.map_err(failure)?, config, database, self.writable).await?))
    }
}

async fn log_in(config: Config) -> tiberius::Result<Client> {
    let socket = TcpStream::connect_named(&config).await?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Client::connect(config, socket.compat_write()).await
}

fn failure(why: TdsError) -> Error {
    match why {
        TdsError::Server(reported) if reported.class() >= FATAL_CLASS => lost(reported.message()),
        TdsError::Server(reported) => Error::new(state(reported.code(), reported.message()), reported.message())
            .detail(format!("SQL Server error {}.", reported.code())),
        TdsError::Encoding(why) => error!(UNTRANSLATABLE_CHARACTER, "a char or varchar column cannot be read: {why}")
            .hint("Cast the column to nvarchar in the OPENQUERY text."),
        TdsError::Io { message, .. } | TdsError::Tls(message) => lost(message),
        other => lost(other),
    }
}

/// PostgreSQL's SQLSTATE for an SQL Server error number.
fn state(number: u32, message: &str) -> SqlState {
    match number {
        596 | 6005 | 40197 | 40613 => SqlState::CONNECTION_FAILURE,
        8134 => SqlState::DIVISION_BY_ZERO,
        220 | 232 | 244 | 248 | 8115 => SqlState::NUMERIC_VALUE_OUT_OF_RANGE,
        242 | 517 | 535 => SqlState::DATETIME_FIELD_OVERFLOW,
        241 | 295 => SqlState::INVALID_DATETIME_FORMAT,
        235 | 245 | 8114 | 8169 => SqlState::INVALID_TEXT_REPRESENTATION,
        2628 | 8152 => SqlState::STRING_DATA_RIGHT_TRUNCATION,
        102 | 105 | 113 | 137 | 156 | 319 | 4145 => SqlState::SYNTAX_ERROR,
        208 | 4104 => SqlState::UNDEFINED_TABLE,
        207 => SqlState::UNDEFINED_COLUMN,
        209 => SqlState::AMBIGUOUS_COLUMN,
        195 | 2812 | 4121 => SqlState::UNDEFINED_FUNCTION,
        206 | 257 | 402 | 529 | 8117 => SqlState::DATATYPE_MISMATCH,
        130 | 147 | 8120 => SqlState::GROUPING_ERROR,
        468 => SqlState::COLLATION_MISMATCH,
        229 | 230 | 262 | 297 | 300 | 916 => SqlState::INSUFFICIENT_PRIVILEGE,
        911 => SqlState::INVALID_CATALOG_NAME,
        512 => SqlState::CARDINALITY_VIOLATION,
        2601 | 2627 => SqlState::UNIQUE_VIOLATION,
        515 => SqlState::NOT_NULL_VIOLATION,
        547 => SqlState::INTEGRITY_CONSTRAINT_VIOLATION,
        271 | 273 | 544 | 8102 => SqlState::GENERATED_ALWAYS,
        3906 => SqlState::READ_ONLY_SQL_TRANSACTION,
        1205 => SqlState::T_R_DEADLOCK_DETECTED,
        1222 => SqlState::LOCK_NOT_AVAILABLE,
        8003 | 8623 | 8632 => SqlState::PROGRAM_LIMIT_EXCEEDED,
        // sp_describe_first_result_set cannot tell the shape: a temporary table, dynamic SQL.
        11509..=11529 => SqlState::FEATURE_NOT_SUPPORTED,
        BABELFISH_ERROR => match message.split(' ').next() {
            Some("syntax") => SqlState::SYNTAX_ERROR,
            Some("relation") if message.ends_with("does not exist") => SqlState::UNDEFINED_TABLE,
            Some("column") if message.ends_with("does not exist") => SqlState::UNDEFINED_COLUMN,
            Some("permission") => SqlState::INSUFFICIENT_PRIVILEGE,
            _ => SqlState::FDW_ERROR,
        },
        _ => SqlState::FDW_ERROR,
    }
}
