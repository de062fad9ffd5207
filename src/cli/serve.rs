//! `linkwire serve`: from a config to a listening server, and back down on a signal.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use rand::distr::{Alphanumeric, SampleString};
use tokio::net::TcpListener;

use super::config::Config;
use super::script::Script;
use crate::error;
use crate::error::{Error, Result};
use crate::session::Instance;
use crate::wire::{self, Tls};

pub const ADMIN: &str = "admin";
pub const PASSWORD_VARIABLE: &str = "LINKWIRE_ADMIN_PASSWORD";

pub async fn run(config: Config) -> Result<()> {
    let stop = stop_signal()?;
    let scripts = config.startup_sql.iter().map(|path| Script::load(path)).collect::<Result<_>>()?;
    let server = Server::open(&config).await?;
    if let Some(password) = server.ensure_admin()? {
        println!("The password of user \"{ADMIN}\" is {password}\nIt is shown only this once. ALTER USER changes it.");
    }
    server.run(scripts, || {}, stop).await
}

/// A server that has its ports and its data folder, and does not yet answer.
pub struct Server {
    listeners: Vec<TcpListener>,
    instance: Arc<Instance>,
    tls: Tls,
    limits: wire::Limits,
}

impl Server {
    /// What can be wrong outside the data folder is found before the folder is touched.
    pub async fn open(config: &Config) -> Result<Self> {
        let own_tls = config.own_tls()?;
        let listeners = futures::future::try_join_all(config.listen.iter().map(|address| listen(address))).await?;
        let instance =
            Instance::open(&config.servers, config.limits.session, config.engine_limits(), config.cache_settings())
                .await?;
        let tls = own_tls.map_or_else(|| Tls::self_signed(&config.data_dir, config.tls.required), Ok)?;
        Ok(Self { listeners, instance, tls, limits: config.limits.wire })
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners.iter().filter_map(|listener| listener.local_addr().ok()).collect()
    }

    /// Creates the admin in a new data folder. Returns the password if it had to make one up.
    pub fn ensure_admin(&self) -> Result<Option<String>> {
        let given = std::env::var(PASSWORD_VARIABLE).ok().filter(|password| !password.is_empty());
        if self.instance.an_admin().is_some() {
            if given.is_some() {
                tracing::info!("{PASSWORD_VARIABLE} is not used, because the data folder already has its users");
            }
            return Ok(None);
        }
        let password = given.clone().unwrap_or_else(|| Alphanumeric.sample_string(&mut rand::rng(), 20));
        self.instance.create_admin(ADMIN, &password)?;
        Ok(given.is_none().then_some(password))
    }

    /// Runs the scripts, calls `ready`, and serves until `stop` completes.
    pub async fn run(self, scripts: Vec<Script>, ready: impl FnOnce(), stop: impl Future<Output = ()>) -> Result<()> {
        let mut stop = std::pin::pin!(stop);
        self.instance.start();
        let started = tokio::select! {
            result = self.run_scripts(scripts) => result.map(|()| true),
            () = &mut stop => Ok(false),
        };
        if let Ok(true) = started {
            self.addresses().iter().for_each(|address| tracing::info!("listening on {address}"));
            ready();
            wire::serve(self.listeners, self.instance.clone(), self.tls, self.limits, stop).await;
        }
        self.instance.stop().await;
        started.map(|_| tracing::info!("stopped"))
    }

    async fn run_scripts(&self, scripts: Vec<Script>) -> Result<()> {
        let admin = self.instance.an_admin().unwrap_or_default();
        for script in scripts {
            match script.run(self.instance.session(&admin)?).await {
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

async fn listen(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|why| match why.kind() {
        ErrorKind::AddrInUse => error!(IO_ERROR, "the port of {address} is already in use")
            .hint("Stop the program that has it, or choose another, as in --listen 127.0.0.1:7433."),
        _ => Error::from(why)
            .about(format_args!("cannot listen on {address}"))
            .hint("Give a host of this machine and a port, such as 127.0.0.1:7432 or 0.0.0.0:7432."),
    })
}

/// Completes at SIGTERM or Ctrl-C, also one that comes before it is awaited.
#[cfg(unix)]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // A write past `ulimit -f` should fail as on a full disk, and SIGXFSZ would end the process instead.
    drop(signal(SignalKind::from_raw(25))?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
