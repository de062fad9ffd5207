//! The command line: `serve`, `check`, `demo` and `run`.

mod check;
mod config;
mod demo;
mod run;
mod script;
mod serve;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Args, Parser};
use config::Config;
use tracing_subscriber::EnvFilter;

use crate::error;
use crate::error::{Error, Result};

/// Parsing, binding and planning recurse as deeply as a statement nests. The pages of a stack that
/// are never reached cost nothing.
const STACK_SIZE: usize = 64 << 20;

/// How long the exit waits for tasks that are still running.
const CLEAN_UP_TIME: Duration = Duration::from_secs(5);

/// A PostgreSQL-protocol server that links SQL Server, MySQL, PostgreSQL and SQLite, and keeps
/// cached tables fresh.
#[derive(Parser)]
#[command(name = "linkwire", version)]
enum Command {
    /// Run the server
    Serve {
        #[command(flatten)]
        files: Files,
        /// Where to listen; may be repeated [default: 127.0.0.1:7432]
        #[arg(long, value_name = "HOST:PORT")]
        listen: Vec<String>,
        #[arg(long, hide = true)]
        http: Option<String>,
    },
    /// Validate the config and try each linked server
    Check(Files),
    /// Send a SQL or T-SQL script to a running server
    Run(run::Options),
    /// Run a server with two sample sources that keep changing; needs no set-up
    Demo {
        /// Where to listen
        #[arg(long, value_name = "HOST:PORT", default_value = config::DEFAULT_ADDRESS)]
        listen: String,
    },
}

#[derive(Args)]
struct Files {
    /// The TOML config file; none is needed
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder for definitions, users and cached tables [default: linkwire-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Files {
    fn load(self) -> Result<Config> {
        let config = self.config.map_or_else(|| Ok(Config::default()), |path| Config::load(&path))?;
        Ok(Config { data_dir: self.data_dir.unwrap_or(config.data_dir), ..config })
    }
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    let default_filter = match command {
        // A line for each load would scroll the demo's instructions away.
        Command::Demo { .. } => "error,linkwire=warn,linkwire::cli=info",
        _ => "error,linkwire=info",
    };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default_filter.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
    match on_runtime(run(command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", explain(&error));
            ExitCode::FAILURE
        }
    }
}

/// Runs `work` as a task, so that it has a large stack too.
fn on_runtime(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_SIZE).build()?;
    let result = runtime.block_on(runtime.spawn(work));
    // A statement that was dropped stops its source from a task, which must get to send that request.
    let deadline = Instant::now() + CLEAN_UP_TIME;
    while runtime.metrics().num_alive_tasks() > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    runtime.shutdown_timeout(deadline.saturating_duration_since(Instant::now()));
    result?
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve { http: Some(_), .. } => {
            Err(error!(FEATURE_NOT_SUPPORTED, "--http is not supported: this version has no HTTP listener"))
        }
        Command::Serve { files, listen, .. } => {
            let config = files.load()?;
            serve::run(Config { listen: if listen.is_empty() { config.listen } else { listen }, ..config }).await
        }
        Command::Check(files) => check::run(files.load()?).await,
        Command::Demo { listen } => demo::run(listen).await,
        Command::Run(options) => run::run(options).await,
    }
}

/// An error with its detail and hint, for a terminal.
fn explain(error: &Error) -> String {
    let report = error.report();
    let notes = [("detail", &report.detail), ("hint", &report.hint)];
    let notes = notes.into_iter().filter_map(|(label, note)| Some(format!("\n  {label}: {}", note.as_ref()?)));
    report.message.clone() + &notes.collect::<String>()
}
