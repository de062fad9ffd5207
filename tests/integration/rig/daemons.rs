//! The PostgreSQL, PgBouncer and MariaDB of the whole run, each started when a test first needs it.
//!
//! Rust never drops a static, so each server runs under a shell that waits on a pipe from this
//! process. However the run ends, the pipe closes, and the shell stops the server and removes its
//! folder.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use super::{PASSWORD, retry};

/// The PostgreSQL whose answers are the right ones.
pub static POSTGRES: LazyLock<Daemon> = LazyLock::new(|| postgres("", ""));

/// The PostgreSQL that is linked: the same, unless `LINKWIRE_TEST_POSTGRES_BIN` is the folder of another's programs.
pub static LINKED_POSTGRES: LazyLock<&Daemon> = LazyLock::new(|| match std::env::var("LINKWIRE_TEST_POSTGRES_BIN") {
    Ok(folder) => Box::leak(Box::new(postgres(&folder, ""))),
    Err(_) => &POSTGRES,
});

static TRANSACTION_POOLER: LazyLock<Daemon> = LazyLock::new(|| pgbouncer("transaction"));
static SESSION_POOLER: LazyLock<Daemon> = LazyLock::new(|| pgbouncer("session"));

/// A PgBouncer in front of [`LINKED_POSTGRES`].
pub fn pooler(mode: &str) -> &'static Daemon {
    match mode {
        "transaction" => &TRANSACTION_POOLER,
        "session" => &SESSION_POOLER,
        _ => panic!("a pooler's mode is transaction or session, and not {mode}"),
    }
}

fn pgbouncer(mode: &str) -> Daemon {
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = $PORT
unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\nmax_client_conn = 500
default_pool_size = 50\nserver_idle_timeout = 5",
        LINKED_POSTGRES.port
    );
    let script = format!("echo '\"rig\" \"{PASSWORD}\"' > users; echo \"{settings}\" > ini; exec pgbouncer ini");
    Daemon::start("pgbouncer", "PgBouncer", &script, "KILL")
}

/// A PostgreSQL that keeps a logical log, of the version that is linked.
pub fn logged_postgres() -> Daemon {
    let programs = std::env::var("LINKWIRE_TEST_POSTGRES_BIN").unwrap_or_default();
    postgres(&programs, "-c wal_level=logical -c max_replication_slots=60 -c max_wal_senders=60")
}

pub fn logged_mariadb() -> Daemon {
    mariadb("--log-bin=log --server-id=1 --binlog-format=ROW --log-bin-compress=ON")
}

pub static LOGGED_POSTGRES: LazyLock<Daemon> = LazyLock::new(logged_postgres);
pub static LOGGED_MARIADB: LazyLock<Daemon> = LazyLock::new(logged_mariadb);

fn postgres(programs: &str, settings: &str) -> Daemon {
    let first = if programs.is_empty() { String::new() } else { format!("PATH='{programs}':$PATH") };
    let script = format!(
        "{first}
         echo {PASSWORD} > password
         initdb -D data -U rig -A scram-sha-256 --pwfile password --no-sync -E UTF8 --locale C.UTF-8 &&
         exec postgres -D data -h 127.0.0.1 -p $PORT -k '' -c fsync=off -c timezone=UTC -c max_connections=300 \
             -c ssl=on -c ssl_cert_file=$PWD/cert.pem -c ssl_key_file=$PWD/key.pem {settings}"
    );
    let daemon = Daemon::start("initdb", "PostgreSQL", &script, "QUIT");
    let url = format!("postgresql://rig:{PASSWORD}@127.0.0.1:{}/postgres", daemon.port);
    retry(|| postgres::Client::connect(&url, postgres::NoTls));
    daemon
}

pub static MARIADB: LazyLock<Daemon> = LazyLock::new(|| mariadb(""));

fn mariadb(settings: &str) -> Daemon {
    let script = format!(
        "echo \"GRANT ALL ON *.* TO rig@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\" > init.sql
         mariadb-install-db --no-defaults --datadir=$PWD/data --skip-test-db &&
         exec mariadbd --no-defaults --datadir=$PWD/data --socket=$PWD/socket --init-file=$PWD/init.sql \
             --bind-address=127.0.0.1 --port=$PORT --skip-name-resolve --max-connections=300 \
             --innodb-flush-log-at-trx-commit=0 --default-time-zone=+00:00 \
             --ssl-cert=$PWD/cert.pem --ssl-key=$PWD/key.pem {settings}"
    );
    Daemon::start("mariadbd", "MariaDB", &script, "KILL")
}

/// No server runs as root, so root's run them as `nobody`.
const NOBODY: u32 = 65534;

pub struct Daemon {
    pub port: u16,
    folder: PathBuf,
    _watcher: Child,
}

impl Daemon {
    fn start(program: &str, product: &str, script: &str, stop_signal: &str) -> Self {
        let path = search_path();
        let installed = std::env::split_paths(&path).any(|folder| folder.join(program).exists());
        assert!(installed, "{product} is not installed (there is no {program}): run scripts/test");
        let folder = tempfile::Builder::new().prefix("linkwire-rig-").tempdir().unwrap().keep();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let watch = format!(
            "exec 3<&0; (({script}) & echo $! > pid; wait; touch ended) > log 2>&1 &
             read _ <&3; kill -{stop_signal} $(cat pid); wait; rm -rf \"$PWD\""
        );
        let mut command = Command::new("sh");
        command.args(["-c", &watch]).current_dir(&folder).env("PATH", path).env("PORT", port.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let files = write_certificate(&folder);
        if folder.metadata().unwrap().uid() == 0 {
            files.iter().chain([&folder]).for_each(|path| chown(path, Some(NOBODY), Some(NOBODY)).unwrap());
            command.uid(NOBODY).gid(NOBODY);
        }
        let daemon = Self { port, _watcher: command.spawn().unwrap(), folder };
        retry(|| {
            let log = || fs::read_to_string(daemon.folder.join("log")).unwrap_or_default();
            assert!(!daemon.folder.join("ended").exists(), "{product} did not start:\n{}", log());
            TcpStream::connect(("127.0.0.1", port)).map_err(|_| log())
        });
        daemon
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.join("cert.pem")
    }
}

fn write_certificate(folder: &Path) -> [PathBuf; 2] {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    [("cert.pem", made.cert.pem()), ("key.pem", made.signing_key.serialize_pem())].map(|(name, pem)| {
        let path = folder.join(name);
        fs::write(&path, pem).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        path
    })
}

/// `PATH`, and the folders where Debian keeps the servers off it.
fn search_path() -> std::ffi::OsString {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max();
    let own = std::env::var_os("PATH").unwrap_or_default();
    std::env::join_paths(newest.into_iter().chain(std::env::split_paths(&own)).chain(["/usr/sbin".into()])).unwrap()
}
