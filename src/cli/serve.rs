//! `linkwire serve`: from a config to a listening server, and back down on a signal.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use clap::Args;
use futures::{Stream, StreamExt};
use rand::distr::{Alphanumeric, SampleString};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::config::{Config, LogFormat};
use super::script::Script;
use super::signals::{self, Stop};
use super::{Files, start_log};
use crate::error::{Error, Result};
use crate::protocol::http::{self, Site};
use crate::protocol::postgres::{self, Tls};
use crate::server::Instance;
use crate::session::{self, Session};
use crate::{error, work};

pub const ADMIN: &str = "admin";
pub const PASSWORD_VARIABLE: &str = "LINKWIRE_ADMIN_PASSWORD";

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    /// Where to listen; may be repeated [default: 127.0.0.1:7432]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Vec<String>,
    /// Where to serve the status page, /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

impl Options {
    /// The config file as it is now, with the flags over it.
    fn config(&self) -> Result<Config> {
        let config = self.files.load()?;
        Ok(Config {
            listen: if self.listen.is_empty() { config.listen } else { self.listen.clone() },
            http: self.http.clone().or(config.http),
            log_format: self.log_format.unwrap_or(config.log_format),
            ..config
        })
    }
}

pub async fn run(options: Options) -> Result<()> {
    let (stop, reloads, config) = (Stop::watch()?, signals::reloads()?, options.config()?);
    start_log(config.log_format, "error,tiberius=off,linkwire=info");
    let scripts = config.startup_sql.iter().map(|path| Script::load(path)).collect::<Result<_>>()?;
    let server = Server::open(&config).await?;
    if let Some(password) = server.ensure_admin().await? {
        show_password(ADMIN, &password);
    }
    let reloader = reload_at(reloads, options, config, server.instance.clone(), server.tls.clone());
    let _reloader = AbortOnDropHandle::new(tokio::spawn(reloader));
    server.run(scripts, || {}, &stop).await
}

async fn reload_at(
    mut requests: impl Stream<Item = ()> + Unpin,
    options: Options,
    at_start: Config,
    instance: Arc<Instance>,
    tls: Arc<ArcSwap<Tls>>,
) {
    let reload = async || -> Result<Config> {
        let config = options.config()?;
        let new_tls =
            config.own_tls()?.map_or_else(|| Tls::self_signed(&at_start.data_dir, config.tls.required), Ok)?;
        instance.reconfigure(&config.servers, &config.workers, config.profiles.clone()).await?;
        tls.store(Arc::new(new_tls));
        Ok(config)
    };
    while requests.next().await.is_some() {
        match reload().await {
            Ok(config) => {
                let unapplied = at_start.differences_at_start(&config);
                unapplied.iter().for_each(|key| tracing::warn!("the change to {key} takes a restart"));
                tracing::info!("reloaded the servers, workers, profiles and certificate");
            }
            Err(error) => tracing::error!("the old config stays in force: {}", error.one_line()),
        }
    }
}

/// The one in the environment, if there is one.
pub fn given_password() -> Option<String> {
    std::env::var(PASSWORD_VARIABLE).ok().filter(|password| !password.is_empty())
}

pub fn random_password() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 20)
}

pub fn show_password(user: &str, password: &str) {
    println!("The password of user \"{user}\" is {password}\nIt is shown only this once. ALTER USER changes it.");
}

/// A server that has its ports and its data folder, and answers only over HTTP so far.
pub struct Server {
    listeners: Vec<TcpListener>,
    instance: Arc<Instance>,
    tls: Arc<ArcSwap<Tls>>,
    limits: postgres::Limits,
    site: Arc<Site>,
    http: Option<(SocketAddr, AbortOnDropHandle<()>)>,
}

impl Server {
    /// What can be wrong outside the data folder is found before the folder is touched.
    pub async fn open(config: &Config) -> Result<Self> {
        // Many systems allow 1,024 files by default, which clients and pools together can pass.
        if let Err(why) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!("cannot raise the limit of open files: {why}");
        }
        let own_tls = config.own_tls()?;
        let listeners = config.listen.iter().map(|address| listen(address, "--listen"));
        let listeners = futures::future::try_join_all(listeners).await?;
        // Large tables take a while to read, and a supervisor must see meanwhile that the process is alive.
        let (site, mut http) = (Arc::<Site>::default(), None);
        if let Some(address) = &config.http {
            let listener = listen(address, "--http").await?;
            let address = listener.local_addr()?;
            tracing::info!("status page and metrics at http://{address}/");
            http = Some((address, AbortOnDropHandle::new(tokio::spawn(http::serve(listener, site.clone())))));
        }
        crate::allocator::start(config.limits.work)?;
        let instance = Instance::open(&config.servers, config.server_settings()).await?;
        let tls = own_tls.map_or_else(|| Tls::self_signed(&config.data_dir, config.tls.required), Ok)?;
        let tls = Arc::new(ArcSwap::from_pointee(tls));
        site.open(instance.clone(), tls.clone());
        Ok(Self { listeners, instance, tls, limits: config.limits.wire, site, http })
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners.iter().filter_map(|listener| listener.local_addr().ok()).collect()
    }

    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(|(address, _)| *address)
    }

    /// Creates the admin in a new data folder. Returns the password if it had to make one up.
    pub async fn ensure_admin(&self) -> Result<Option<String>> {
        let given = given_password();
        if self.instance.an_admin().is_some() {
            if given.is_some() {
                tracing::info!("{PASSWORD_VARIABLE} is not used, because the data folder already has its users");
            }
            return Ok(None);
        }
        let password = given.clone().unwrap_or_else(random_password);
        self.instance.create_admin(ADMIN, &password).await?;
        Ok(given.is_none().then_some(password))
    }

    /// Runs the scripts, calls `ready`, and serves until it is asked to stop.
    pub async fn run(self, scripts: Vec<Script>, ready: impl FnOnce(), stop: &Stop) -> Result<()> {
        self.instance.start(session::runner(&self.instance), session::function_runner(&self.instance));
        let started = stop.asked.run_until_cancelled(self.run_scripts(scripts, stop)).await.transpose();
        if let Ok(Some(())) = started {
            self.site.set_ready(true);
            self.addresses().iter().for_each(|address| tracing::info!("listening on {address}"));
            ready();
            let asked = async {
                stop.asked.cancelled().await;
                self.site.set_ready(false);
                tracing::info!("stopping, once running statements and open transactions have ended");
            };
            postgres::serve(
                self.listeners,
                self.instance.clone(),
                self.tls,
                self.limits,
                asked,
                stop.insisted.cancelled(),
            )
            .await;
        }
        self.instance.stop().await;
        started.map(|_| tracing::info!("stopped"))
    }

    async fn run_scripts(&self, scripts: Vec<Script>, stop: &Stop) -> Result<()> {
        let admin = self.instance.an_admin().unwrap_or_default();
        for script in scripts {
            let run = script.run(Session::background(self.instance.clone(), &admin)?);
            match work::background(self.instance.engine.account(&admin), &stop.asked, run).await.unwrap_or(Ok(())) {
                // Cached tables are served while their source is down, so that must not stop the start.
                Err(error) if error.is_connection_failure() => {
                    tracing::error!("{}; the rest of the file is skipped", error.one_line())
                }
                result => result?,
            }
        }
        Ok(())
    }
}

/// `flag` is the one that names such an address.
pub async fn listen(address: &str, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|why| match why.kind() {
        ErrorKind::AddrInUse => error!(IO_ERROR, "the port of {address} is already in use")
            .hint(format!("Stop the program that has it, or choose another, as in {flag} 127.0.0.1:7433.")),
        _ => Error::from(why)
            .about(format_args!("cannot listen on {address}"))
            .hint("Give a host of this machine and a port, such as 127.0.0.1:7432 or 0.0.0.0:7432."),
    })
}
