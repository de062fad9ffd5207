//! The connection of the commands that talk to a running server.

use crate::error;
use crate::error::Result;
use crate::source::postgres::{Reply, Settings, Wire, report_field};
use crate::types::Reader;
use clap::Args;

#[derive(Args)]
pub struct Address {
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

pub async fn connect(Address { url, host, port, user }: &Address) -> Result<Wire> {
    let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    let user = percent_encoding::utf8_percent_encode(user, percent_encoding::NON_ALPHANUMERIC);
    let url = url.clone().unwrap_or_else(|| format!("postgresql://{user}@{host}:{port}/{}", crate::session::DATABASE));
    let mut settings = Settings::parse(&url, None)?;
    // As psql does, since linkwire's own certificate is self-signed by default.
    settings.tls.chosen = settings.tls.chosen.or(Some(settings.tls.local_default()));
    if settings.password.is_none() {
        let admins = std::env::var("LINKWIRE_ADMIN_PASSWORD").ok().filter(|_| settings.user == "admin");
        let missing = || error!(INVALID_PASSWORD, "no password was given").hint("Set PGPASSWORD.");
        settings.password = Some(std::env::var("PGPASSWORD").ok().or(admins).ok_or_else(missing)?.into());
    }
    settings.connect().await
}

/// Hands `print` the names of any result's columns, and then each of its rows.
pub async fn send(wire: &mut Wire, text: &str, mut print: impl FnMut(Vec<String>)) -> Result<()> {
    wire.query(text)?;
    wire.send().await?;
    while let Some(reply) = wire.reply().await? {
        match reply {
            Reply::Columns(columns) => print(columns.into_iter().map(|column| column.name).collect()),
            Reply::Row(row) => {
                let mut reader = Reader(row);
                let count = u16::from_be_bytes(reader.array()?);
                let field = |_| Ok(String::from_utf8_lossy(reader.value()?.unwrap_or(b"NULL")).into_owned());
                print((0..count).map(field).collect::<Result<_>>()?);
            }
            Reply::Notice(notice) => {
                let [severity, message] = [b'S', b'M'].map(|letter| report_field(notice, letter).unwrap_or_default());
                eprintln!("{}: {message}", severity.to_lowercase());
            }
            _ => {}
        }
    }
    Ok(())
}
