//! `linkwire dump`: prints a running server's definitions as a script for `linkwire run`.

use std::io::Write;

use super::client::{Address, connect, send};
use crate::error::Result;

pub async fn run(address: Address) -> Result<()> {
    let (mut wire, mut rows) = (connect(&address).await?, Vec::new());
    let query = "SELECT object, statement FROM linkwire.definitions ORDER BY position";
    send(&mut wire, query, |row| rows.push(row)).await?;
    wire.close().await;

    let mut script = String::new();
    for statements in rows[1..].chunk_by(|a, b| a[0] == b[0]) {
        for row in statements {
            if let Some(note) = row[1].strip_prefix("-- ") {
                eprintln!("note: {note}");
            }
            script += &row[1];
            script += "\n";
        }
        script += "\n";
    }
    script.pop();
    Ok(std::io::stdout().write_all(script.as_bytes())?)
}
