//! `linkwire run`: sends a script to a running server.
//!
//! The file is cut up by the server's own grammar, so nothing is sent if any of it cannot be read. Each statement
//! or T-SQL batch is a message of its own, and so commits on its own as it would in SQL Server.

use std::io::Write;
use std::path::PathBuf;
use std::pin::pin;

use clap::Args;
use futures::{TryStreamExt, stream};
use tokio_postgres::error::ErrorPosition;
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage};

use super::script::{line_after, pieces, read_text};
use crate::error::{Error, Result};
use crate::source::postgres;
use crate::sql::{self, CopyTo, Piece, Statement};
use crate::{bail, error};

#[derive(Args)]
pub struct Options {
    /// The script, in UTF-8 or UTF-16
    file: PathBuf,
    /// As in postgresql://ann@db.example:7432/linkwire?sslmode=verify-full; it overrides the options below
    #[arg(long, env = "LINKWIRE_URL", hide_env_values = true)]
    url: Option<String>,
    #[arg(long, env = "PGHOST", default_value = "127.0.0.1")]
    host: String,
    #[arg(long, short, env = "PGPORT", default_value_t = 7432)]
    port: u16,
    /// The password comes from the URL, PGPASSWORD or, for admin, LINKWIRE_ADMIN_PASSWORD
    #[arg(long, short = 'U', env = "PGUSER", default_value = "admin")]
    user: String,
}

pub async fn run(options: Options) -> Result<()> {
    let name = options.file.display().to_string();
    let pieces = pieces(&name, &read_text(&options.file)?)?;
    let is_streamed = |piece: &&Piece| {
        matches!(
            piece.statement,
            Statement::Write(sql::Write::CopyFrom(_)) | Statement::CopyTo(CopyTo { export: None, .. })
        )
    };
    if let Some(Piece { line, .. }) = pieces.iter().find(is_streamed) {
        bail!(FEATURE_NOT_SUPPORTED, "{name}, line {line}: COPY with STDIN or STDOUT needs a client such as psql");
    }
    let client = connect(&options).await?;
    for piece in &pieces {
        send(&client, &piece.text).await.map_err(|why| placed(why, piece, &name))?;
    }
    let open = client.query_one("SELECT @@TRANCOUNT", &[]).await.map_err(postgres::failure)?;
    if open.try_get(0).is_ok_and(|count: i32| count > 0) {
        bail!(ACTIVE_SQL_TRANSACTION, "{name} ends without committing its transaction, which is rolled back");
    }
    Ok(())
}

async fn connect(Options { url, host, port, user, .. }: &Options) -> Result<Client> {
    let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    let user = percent_encoding::utf8_percent_encode(user, percent_encoding::NON_ALPHANUMERIC);
    let url = url.clone().unwrap_or_else(|| format!("postgresql://{user}@{host}:{port}/{}", crate::session::DATABASE));
    let (mut config, tls) = postgres::client_settings(&url)?;
    if config.get_password().is_none() {
        let admins = std::env::var("LINKWIRE_ADMIN_PASSWORD").ok().filter(|_| config.get_user() == Some("admin"));
        let missing = || error!(INVALID_PASSWORD, "no password was given").hint("Set PGPASSWORD.");
        config.password(std::env::var("PGPASSWORD").ok().or(admins).ok_or_else(missing)?);
    }
    let (client, mut socket) = config.connect(tls).await.map_err(postgres::failure)?;
    tokio::spawn(stream::poll_fn(move |context| socket.poll_message(context)).try_for_each(async |message| {
        if let AsyncMessage::Notice(notice) = message {
            eprintln!("{}: {}", notice.severity().to_lowercase(), notice.message());
        }
        Ok(())
    }));
    Ok(client)
}

/// Prints any rows with tabs between their values, under the names of their columns.
async fn send(client: &Client, text: &str) -> Result<(), tokio_postgres::Error> {
    let mut messages = pin!(client.simple_query_raw(text).await?);
    while let Some(message) = messages.try_next().await? {
        let fields: Vec<&str> = match &message {
            SimpleQueryMessage::RowDescription(columns) => columns.iter().map(|column| column.name()).collect(),
            SimpleQueryMessage::Row(row) => (0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).collect(),
            _ => continue,
        };
        // The script goes on when nobody reads its output.
        let _ = writeln!(std::io::stdout(), "{}", fields.join("\t"));
    }
    Ok(())
}

/// An error's context ends with its line in the batch, after those in any procedures.
fn placed(why: tokio_postgres::Error, piece: &Piece, name: &str) -> Error {
    let (position, context) =
        why.as_db_error().map_or((None, ""), |it| (it.position(), it.where_().unwrap_or_default()));
    let (inner, outermost) = context.rsplit_once('\n').unwrap_or(("", context));
    let line = match position {
        Some(ErrorPosition::Original(at)) => {
            line_after(piece.text.chars().take((*at as usize).saturating_sub(1))) as u64
        }
        _ => outermost.rsplit(' ').next().and_then(|line| line.parse().ok()).unwrap_or(1),
    };
    let inner: String = inner.lines().rev().map(|place| format!(", in {place}")).collect();
    let (line, error) = (piece.line + line - 1, postgres::failure(why));
    let state = error.state().code().to_owned();
    error.about(format_args!("{name}, line {line}{inner}: SQLSTATE {state}"))
}
