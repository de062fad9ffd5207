//! `linkwire check`: says what is wrong with a config or a data folder, and which linked servers answer.

use futures::future::join_all;

use super::config::Config;
use super::explain;
use super::script::Script;
use crate::bail;
use crate::catalog::{ReadOnlyCatalog, ServerDefinition};
use crate::error::{Result, SqlState};
use crate::source::Server;
use crate::storage;

pub async fn run(config: Config) -> Result<()> {
    println!("ok      the config");
    let mut findings = Vec::new();
    findings.extend(config.own_tls().transpose().map(|tls| tls.map(|_| "the TLS certificate and key".to_owned())));
    for path in &config.startup_sql {
        findings
            .push(Script::load(path).map(|script| format!("{}: {} statements", script.name, script.statements.len())));
    }
    let damage = storage::check(&config.data_dir);
    let stored = damage.as_ref().map_or(Ok(Vec::new()), |_| stored_servers(&config))?;
    match damage {
        // A data folder that is not there is not made.
        Err(error) if *error.state() == SqlState::UNDEFINED_FILE => {}
        Err(error) => findings.push(Err(error)),
        Ok(damage) if damage.is_empty() => findings.push(Ok("the data folder".into())),
        Ok(damage) => findings.extend(damage.into_iter().map(Err)),
    }
    findings.extend(join_all(config.servers.iter().chain(&stored).map(try_server)).await);
    for finding in &findings {
        match finding {
            Ok(what) => println!("ok      {what}"),
            Err(error) => println!("FAILED  {}", explain(error)),
        }
    }
    match findings.iter().filter(|finding| finding.is_err()).count() {
        0 => Ok(()),
        failed => bail!(CONFIG_FILE_ERROR, "{failed} of {} checks failed", findings.len() + 1),
    }
}

/// The servers that SQL created.
fn stored_servers(config: &Config) -> Result<Vec<ServerDefinition>> {
    Ok(ReadOnlyCatalog::open(&config.data_dir)?.reader().definitions()?.servers.values().cloned().collect())
}

async fn try_server(definition: &ServerDefinition) -> Result<String> {
    let server = Server::new(definition)?;
    if let Some(notice) = server.passed_over() {
        println!("notice  {notice}");
    }
    let product = server.check().await?;
    Ok(format!("server \"{}\" at {}: {product}", server.name(), server.status().address))
}
