//! The command line.

mod admin_commands;
mod check;
mod client;
mod config;
mod demo;
mod dump;
mod run;
mod salvage;
mod script;
mod serve;
mod signals;
mod worker;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Args, CommandFactory, Parser};
use config::{Config, LogFormat};
use tracing_subscriber::EnvFilter;

use crate::error::{Error, Result};
use crate::source::odbc;

/// How long the exit waits for tasks that are still running.
const CLEAN_UP_TIME: Duration = Duration::from_secs(5);

/// A PostgreSQL-protocol server that links SQL Server, MySQL, PostgreSQL, SQLite and ODBC sources, and keeps
/// cached tables fresh.
#[derive(Parser)]
#[command(name = "linkwire", version)]
enum Command {
    /// Run the server
    Serve(serve::Options),
    /// Run a worker, which holds copies of a server's rows; needs LINKWIRE_CLUSTER_SECRET
    Worker(worker::Options),
    /// Validate the config and the data folder, and try each linked server
    Check(Files),
    /// Send a SQL or T-SQL script to a running server
    Run(run::Options),
    /// Print a running server's definitions as a script that `run` replays, without passwords
    Dump(client::Address),
    /// Run a server with two sample sources that keep changing; needs no set-up
    Demo {
        /// Where to listen
        #[arg(long, value_name = "HOST:PORT", default_value = config::DEFAULT_ADDRESS)]
        listen: String,
        /// Where to show the status page [default: 127.0.0.1:7480, or any free port]
        #[arg(long, value_name = "HOST:PORT")]
        http: Option<String>,
    },
    /// Copy the data folder, also while its server runs
    Backup {
        #[command(flatten)]
        files: Files,
        /// A new folder, which a server can then be started on
        destination: PathBuf,
    },
    /// Give an admin the password in LINKWIRE_ADMIN_PASSWORD, or a random one; the server must be stopped
    ResetPassword {
        #[command(flatten)]
        files: Files,
        #[arg(long, default_value = serve::ADMIN)]
        user: String,
    },
    /// Make a damaged data folder usable, and put the rows that can still be read into new tables; deletes nothing
    Salvage(Files),
    /// Print a script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Hold one ODBC connection for the server that starts it
    #[command(name = odbc::host::COMMAND, hide = true)]
    OdbcHost,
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
    fn load(&self) -> Result<Config> {
        let config = self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)?;
        Ok(Config { data_dir: self.data_dir.clone().unwrap_or(config.data_dir), ..config })
    }
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        // It needs no runtime.
        Command::OdbcHost => odbc::host::run(),
        command => on_runtime(run(command)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", explain(&error));
            ExitCode::FAILURE
        }
    }
}

/// `RUST_LOG` overrides `filter`.
fn start_log(format: LogFormat, filter: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| filter.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    match (format, log.log_internal_errors(false)) {
        (LogFormat::Text, log) => log.with_ansi(std::io::stderr().is_terminal()).init(),
        (LogFormat::Json, log) => log.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// Runs `work` as a task, so that it has a large stack too.
fn on_runtime(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    let runtime = crate::work::runtime_builder(crate::STACK_SIZE).build()?;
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
        Command::Serve(options) => serve::run(options).await,
        Command::Worker(options) => worker::run(options).await,
        Command::Check(files) => check::run(files.load()?).await,
        Command::Run(options) => run::run(options).await,
        Command::Dump(address) => dump::run(address).await,
        Command::Demo { listen, http } => demo::run(listen, http).await,
        Command::Backup { files, destination } => admin_commands::back_up(&files.load()?.data_dir, &destination),
        Command::ResetPassword { files, user } => admin_commands::reset_password(&files.load()?.data_dir, &user),
        Command::Salvage(files) => salvage::run(&files.load()?).await,
        Command::OdbcHost => odbc::host::run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "linkwire", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
        }
    }
}

/// An error with its detail and hint, for a terminal.
fn explain(error: &Error) -> String {
    let report = error.report();
    let notes = [("detail", &report.detail), ("hint", &report.hint)];
    let notes = notes.into_iter().filter_map(|(label, note)| Some(format!("\n  {label}: {}", note.as_ref()?)));
    report.message.clone() + &notes.collect::<String>()
}
