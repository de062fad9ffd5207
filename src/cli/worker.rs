//! `linkwire worker`: a process that holds copies of a server's rows and runs parts of its queries.

use std::path::PathBuf;

use clap::Args;
use futures::StreamExt;

use super::config::{Config, LogFormat};
use super::serve::listen;
use super::signals::{Stop, reloads};
use super::start_log;
use crate::cluster::Worker;
use crate::error::Result;

#[derive(Args)]
pub struct Options {
    /// Where to listen for the server and the other workers
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7440")]
    listen: String,
    /// The folder for its copies of rows and its spill files
    #[arg(long, value_name = "DIR", default_value = "linkwire-worker")]
    data_dir: PathBuf,
    /// A TOML file with its [limits] and [log]; none is needed
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

pub async fn run(options: Options) -> Result<()> {
    let stop = Stop::watch()?;
    let config = options.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load_for_worker)?;
    start_log(options.log_format.unwrap_or(config.log_format), "error,linkwire=info");
    let warn = async |()| tracing::warn!("a worker reads its config only when it starts");
    tokio::spawn(reloads()?.for_each(warn));
    crate::allocator::start(config.limits.work)?;
    let worker = Worker::open(&options.data_dir, config.limits.work, config.limits.cache_memory)?;
    let listener = listen(&options.listen, "--listen").await?;
    stop.asked.run_until_cancelled(worker.serve(listener)).await.transpose()?;
    tracing::info!("stopped");
    // Its connections must break. If its tasks were dropped first, their streams could seem to end well.
    std::process::exit(0)
}
