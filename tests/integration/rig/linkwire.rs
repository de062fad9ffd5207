//! The built server as a process of its own, in a folder of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};

use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use super::{PASSWORD, Raw, Sql, retry};

/// The binary, to be run in `folder`.
pub fn linkwire_command(folder: &Path) -> Command {
    let binary = std::env::var_os("LINKWIRE_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_linkwire").into());
    let mut command = Command::new(std::path::absolute(binary).unwrap());
    command.current_dir(folder).env("LINKWIRE_ADMIN_PASSWORD", PASSWORD).env_remove("RUST_LOG");
    command
}

/// It is killed when dropped, and then prints its log if the test is failing.
pub struct Linkwire {
    pub port: u16,
    folder: TempDir,
    child: Option<Child>,
}

impl Linkwire {
    pub fn start() -> Self {
        Self::with_config("")
    }

    /// Starts with this text as its config file.
    pub fn with_config(config: &str) -> Self {
        let mut linkwire = Self::stopped();
        linkwire.write("linkwire.toml", config);
        linkwire.restart();
        linkwire
    }

    /// An empty config and no process yet, so that files can be written first.
    pub fn stopped() -> Self {
        let linkwire = Self { port: 0, folder: tempfile::tempdir().unwrap(), child: None };
        linkwire.write("linkwire.toml", "");
        linkwire
    }

    /// Kills the server if it runs, and starts it on the same port and data.
    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    /// As `restart`, with more environment variables.
    pub fn restart_with(&mut self, variables: &[(&str, &str)]) {
        let mut command = linkwire_command(self.folder());
        command.args(["serve", "--config", "linkwire.toml", "--data-dir", "data"]).envs(variables.iter().copied());
        self.launch(command);
    }

    /// As `restart`, with a command of one's own. This adds `--listen`.
    pub fn launch(&mut self, mut command: Command) {
        self.kill();
        command.args(["--listen", &format!("127.0.0.1:{}", self.port)]);
        let mut seen = 0;
        self.port = retry(|| {
            if self.child.is_none() {
                let log = File::options().create(true).append(true).open(self.folder().join("log")).unwrap();
                seen = self.log().len();
                self.child = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
            }
            let ended = self.child.as_mut().unwrap().try_wait().unwrap().is_some();
            let log = self.log().split_off(seen);
            if ended {
                // Some client's socket may have borrowed the port while the server was down.
                assert!(log.contains("is already in use"), "linkwire did not start");
                self.child = None;
            }
            let port = log.split_once("listening on 127.0.0.1:").and_then(|(_, rest)| rest.split_once(['\n', '"']));
            port.and_then(|(port, _)| port.parse().ok()).ok_or("linkwire is not listening")
        });
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.exit()
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.pid())]).status().unwrap().success());
    }

    pub fn exit(&mut self) -> ExitStatus {
        let status = retry(|| self.child.as_mut().unwrap().try_wait().unwrap().ok_or("linkwire still runs"));
        self.child = None;
        status
    }

    /// Runs another command of the binary to its end, and returns whether it succeeded and what it printed.
    pub fn command(&self, arguments: &str) -> (bool, String) {
        let mut command = linkwire_command(self.folder());
        for name in ["LINKWIRE_URL", "PGHOST", "PGUSER", "PGPASSWORD"] {
            command.env_remove(name);
        }
        let output = command.args(arguments.split(' ')).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    /// As `command`, for `linkwire run` with this as its file.
    pub fn run_script(&self, script: impl AsRef<[u8]>) -> (bool, String) {
        self.write("script.sql", script);
        self.command(&format!("run script.sql --port {}", self.port))
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("linkwire runs").id()
    }

    /// The most memory that it has had resident since this was last asked, in MB, without its program.
    pub fn take_peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        fs::write(format!("/proc/{}/clear_refs", self.pid()), "5").unwrap();
        let field =
            |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap();
        (field("VmHWM:") - field("RssFile:")) >> 10
    }

    /// Where it runs. The config file, the log and the data folder are here.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder().join("data")
    }

    /// The segment files of all memory tables, in order.
    pub fn table_files(&self) -> Vec<PathBuf> {
        let entries = |folder| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = entries(self.data_folder().join("tables")).flat_map(entries).collect();
        files.sort();
        files
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.folder().join(file), contents).unwrap();
    }

    /// All that it has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join("log")).unwrap_or_default()).into_owned()
    }

    /// The admin's login, to be changed or used as it is.
    pub fn login(&self) -> Config {
        Config::new().host("127.0.0.1").port(self.port).user("admin").password(PASSWORD).dbname("linkwire").clone()
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        self.login().connect(NoTls).unwrap()
    }

    /// Creates a user who has no rights yet, and logs in.
    pub fn new_user(&self, name: &str) -> Client {
        self.connect().run(&format!("CREATE USER {name} PASSWORD '{PASSWORD}'"));
        self.connect_as(name)
    }

    #[track_caller]
    pub fn connect_as(&self, name: &str) -> Client {
        self.login().user(name).connect(NoTls).unwrap()
    }

    /// How many statements have run on the short path since it started.
    pub fn short_runs(&self) -> u64 {
        self.statistic("short_path_statements")
    }

    /// How many have started from a template.
    pub fn template_runs(&self) -> u64 {
        self.statistic("template_statements")
    }

    /// Reading it uses no kept plan, which would count too.
    fn statistic(&self, name: &str) -> u64 {
        self.connect()
            .row(&format!("SET linkwire.short_path = off; SELECT {name} FROM linkwire.statistics"))
            .parse()
            .unwrap()
    }

    pub fn raw(&self) -> Raw {
        Raw::log_in(self.port, "admin", "linkwire")
    }

    #[track_caller]
    pub fn connect_with_notices(&self) -> (Client, Notices) {
        let notices = Notices::default();
        let list = notices.0.clone();
        let mut login = self.login();
        login.notice_callback(move |notice| list.lock().unwrap().push(notice.to_string()));
        (login.connect(NoTls).unwrap(), notices)
    }
}

impl Drop for Linkwire {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("linkwire's log:\n{}", self.log());
        }
    }
}

#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<String>>>);

impl Notices {
    /// Those that came since the last call, one to a line, as in `WARNING: message`.
    pub fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join("\n")
    }
}
