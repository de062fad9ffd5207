//! A database for one test to fill, on any of the four kinds of source.

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use mysql_async::prelude::Queryable;
use rusqlite::types::ValueRef;
use tempfile::TempDir;
use tiberius::ColumnData;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};
use url::Url;

use super::daemons::{Daemon, LINKED_POSTGRES, MARIADB, POSTGRES, pooler};
use super::daemons::{LOGGED_MARIADB, LOGGED_POSTGRES, logged_mariadb, logged_postgres};
use super::{Fails, PASSWORD, Raw, Relay, Sql, join};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    Mysql,
    Sqlite,
    SqlServer,
}

pub struct Source {
    pub kind: Kind,
    pub database: String,
    /// As `CREATE SERVER` takes it. For SQLite it is a path.
    pub url: String,
    /// The ODBC dialect through which it is linked, if it is. `own` leaves the choice to linkwire.
    odbc: Option<String>,
    may_pool: bool,
    tables: Mutex<Vec<String>>,
    _folder: Option<TempDir>,
    _daemon: Option<Daemon>,
}

impl Source {
    /// A new database that sorts text as English does, unlike linkwire. Before PostgreSQL 15, ICU cannot be the default.
    pub fn postgres() -> Self {
        let has_icu = Self::postgres_server(&LINKED_POSTGRES).version() >= 15;
        Self::postgres_with(if has_icu { "LOCALE_PROVIDER icu ICU_LOCALE 'en-US'" } else { "" })
    }

    /// As [`Self::postgres`], or on the rig's own server if the linked one was built without ICU.
    pub fn postgres_with_icu() -> Self {
        let linked = Self::postgres();
        if linked.rows("SELECT FROM pg_collation WHERE collprovider = 'i'").is_empty() {
            Self::oracle()
        } else {
            linked
        }
    }

    /// A new database with these options of `CREATE DATABASE`.
    pub fn postgres_with(options: &str) -> Self {
        Self::postgres_server(&LINKED_POSTGRES).new_database(&format!("TEMPLATE template0 {options}"))
    }

    /// A new PostgreSQL database in `C.UTF-8`, whose answers are the ones that linkwire must give.
    pub fn oracle() -> Self {
        Self::postgres_server(&POSTGRES).new_database("TEMPLATE template0")
    }

    fn postgres_server(daemon: &Daemon) -> Self {
        Self::new(Kind::Postgres, format!("postgresql://rig:{PASSWORD}@127.0.0.1:{}/postgres", daemon.port), "postgres")
    }

    /// A new database that is blind to case, accents and trailing spaces. It is on the rig's MariaDB,
    /// unless `LINKWIRE_TEST_MYSQL_URL` gives a throw-away server as `mysql://user:password@host:port`.
    pub fn mysql() -> Self {
        let server = std::env::var("LINKWIRE_TEST_MYSQL_URL")
            .unwrap_or_else(|_| format!("mysql://rig:{PASSWORD}@127.0.0.1:{}", MARIADB.port));
        Self::new(Kind::Mysql, format!("{server}/mysql"), "mysql").new_database("COLLATE utf8mb4_general_ci")
    }

    /// As [`Self::mysql`], for what only MariaDB has.
    pub fn mariadb() -> Self {
        Self::on(Kind::Mysql, &MARIADB)
    }

    /// A new database on a PostgreSQL or MariaDB that keeps a log of changes, or on the one at `LINKWIRE_TEST_MYSQL_URL`.
    pub fn logged(kind: Kind) -> Self {
        match kind {
            Kind::Postgres => Self::on(kind, &LOGGED_POSTGRES),
            _ if std::env::var("LINKWIRE_TEST_MYSQL_URL").is_ok() => Self::mysql(),
            _ => Self::on(kind, &LOGGED_MARIADB),
        }
    }

    /// As [`Self::logged`], on a server that no other test uses.
    pub fn logged_alone(kind: Kind) -> Self {
        let daemon = if kind == Kind::Postgres { logged_postgres() } else { logged_mariadb() };
        let mut source = Self::on(kind, &daemon);
        source._daemon = Some(daemon);
        source
    }

    fn on(kind: Kind, daemon: &Daemon) -> Self {
        match kind {
            Kind::Postgres => Self::postgres_server(daemon).new_database("TEMPLATE template0"),
            _ => Self::new(kind, format!("mysql://rig:{PASSWORD}@127.0.0.1:{}/mysql", daemon.port), "mysql")
                .new_database("COLLATE utf8mb4_general_ci"),
        }
    }

    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut source = Self::new(Kind::Sqlite, folder.path().join("source.db").display().to_string(), "main");
        source._folder = Some(folder);
        source.run("PRAGMA journal_mode = WAL");
        source
    }

    /// The database at `LINKWIRE_TEST_SQLSERVER_URL`, if that is set. All tests share it, so they
    /// make their tables with [`Source::table`].
    pub fn sqlserver() -> Option<Self> {
        let url = std::env::var("LINKWIRE_TEST_SQLSERVER_URL").ok().filter(|url| !url.is_empty())?;
        let parts = Url::parse(&url).expect("LINKWIRE_TEST_SQLSERVER_URL is a sqlserver:// URL");
        Some(Self::new(Kind::SqlServer, url, parts.path().trim_start_matches('/')))
    }

    /// The SQL Server, for a test that is `#[ignore]`d because it cannot do without one.
    #[track_caller]
    pub fn expect_sqlserver() -> Self {
        Self::sqlserver().expect("this test needs a SQL Server: set LINKWIRE_TEST_SQLSERVER_URL")
    }

    pub fn is_babelfish(&self) -> bool {
        self.rows("SELECT CAST(@@VERSION AS nvarchar(4000))")[0].contains("Babelfish")
    }

    /// One of each kind that is at hand.
    pub fn all() -> Vec<Self> {
        [Self::postgres(), Self::mysql(), Self::sqlite()].into_iter().chain(Self::sqlserver()).collect()
    }

    fn new(kind: Kind, url: String, database: &str) -> Self {
        let odbc =
            std::env::var("LINKWIRE_TEST_ODBC").ok().filter(|dialect| dialect == "generic" || kind != Kind::Sqlite);
        Self {
            kind,
            url,
            odbc,
            database: database.into(),
            may_pool: true,
            tables: Mutex::default(),
            _folder: None,
            _daemon: None,
        }
    }

    fn new_database(&self, options: &str) -> Self {
        let (name, (server, _)) = (new_name("db"), self.url.rsplit_once('/').unwrap());
        self.run(&format!("CREATE DATABASE {name} {options}"));
        Self::new(self.kind, format!("{server}/{name}"), &name)
    }

    pub fn wrapper(&self) -> String {
        format!("{:?}", self.kind).to_lowercase()
    }

    /// The statement that links this database as `server`.
    pub fn link(&self, server: &str) -> String {
        self.link_at(server, &self.linked_url())
    }

    /// For a test that no pooler can serve.
    pub fn without_pooler(mut self) -> Self {
        self.may_pool = false;
        self
    }

    /// With `LINKWIRE_TEST_POOLER`, linkwire reaches PostgreSQL through PgBouncer in that mode.
    fn linked_url(&self) -> String {
        let mode = std::env::var("LINKWIRE_TEST_POOLER").ok().filter(|_| self.kind == Kind::Postgres && self.may_pool);
        mode.map_or(self.url.clone(), |mode| self.pooled_url(&mode))
    }

    /// The URL of this PostgreSQL database through PgBouncer, in `transaction` or `session` mode.
    pub fn pooled_url(&self, mode: &str) -> String {
        self.url.replace(&format!(":{}/", LINKED_POSTGRES.port), &format!(":{}/", pooler(mode).port))
    }

    /// PostgreSQL's major version.
    pub fn version(&self) -> u32 {
        self.rows("SHOW server_version_num")[0].parse::<u32>().unwrap() / 10_000
    }

    /// A relay in front of this database, and the statement that links it as `server` through that.
    pub fn link_by_relay(&self, server: &str) -> (Relay, String) {
        let mut url = Url::parse(&self.linked_url()).expect("a SQLite file has no connection to relay");
        let relay = Relay::to(url.socket_addrs(|| Some(1433)).unwrap()[0]);
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(relay.port)).unwrap();
        (relay, self.link_at(server, url.as_str()))
    }

    pub fn link_at(&self, server: &str, url: &str) -> String {
        if let Some(dialect) = &self.odbc {
            let text = self.connection_string_at(url).replace('\'', "''");
            let option = if dialect == "own" { String::new() } else { format!(", dialect '{dialect}'") };
            return format!("CREATE SERVER {server} FOREIGN DATA WRAPPER odbc OPTIONS (url '{text}'{option})");
        }
        let url = url.replace('\'', "''");
        format!("CREATE SERVER {server} FOREIGN DATA WRAPPER {} OPTIONS (url '{url}')", self.wrapper())
    }

    /// The same database, to be linked through its ODBC driver in this dialect.
    pub fn through_odbc(mut self, dialect: &str) -> Self {
        self.odbc = Some(dialect.into());
        self
    }

    pub fn is_generic(&self) -> bool {
        self.odbc.as_deref() == Some("generic")
    }

    pub fn is_mariadb(&self) -> bool {
        self.kind == Kind::Mysql && self.rows("SELECT VERSION()")[0].contains("MariaDB")
    }

    /// Whether it is Oracle's MySQL.
    pub fn is_plain_mysql(&self) -> bool {
        self.kind == Kind::Mysql && !self.is_mariadb()
    }

    pub fn connection_string(&self) -> String {
        self.connection_string_at(&self.url)
    }

    fn connection_string_at(&self, url: &str) -> String {
        let Some(url) = Url::parse(url).ok().filter(|_| self.kind != Kind::Sqlite) else {
            return format!("Driver=SQLite3;Database={url}");
        };
        let (host, port) = (url.host_str().unwrap(), url.port().unwrap_or(1433));
        let place = match self.kind {
            Kind::Postgres => format!("Driver={{PostgreSQL Unicode}};Server={host};Port={port}"),
            Kind::Mysql => format!("Driver={{MariaDB Unicode}};Server={host};Port={port}"),
            _ => {
                let driver =
                    std::env::var("LINKWIRE_TEST_SQLSERVER_DRIVER").expect("set LINKWIRE_TEST_SQLSERVER_DRIVER");
                format!("Driver={{{driver}}};Server={host},{port};Encrypt=no")
            }
        };
        format!(
            "{place};Database={};Uid={};Pwd={}",
            &url.path()[1..],
            url.username(),
            url.password().unwrap_or_default()
        )
    }

    /// The self-signed certificate of PostgreSQL or MariaDB, which names `localhost` only.
    pub fn certificate(&self) -> PathBuf {
        if self.kind == Kind::Postgres { LINKED_POSTGRES.certificate() } else { MARIADB.certificate() }
    }

    /// Creates a table with these column definitions, and returns its new name.
    #[track_caller]
    pub fn table(&self, columns: &str) -> String {
        let name = new_name("t");
        self.run(&format!("CREATE TABLE {name} ({columns})"));
        self.tables.lock().unwrap().push(name.clone());
        name
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.connect().run(sql);
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.connect().rows(sql)
    }

    /// A connection to keep, for a transaction or for many statements.
    pub fn connect(&self) -> Connection {
        match self.kind {
            Kind::Postgres => Connection::Postgres(Box::new(self.client())),
            Kind::Mysql => {
                let options = mysql_async::OptsBuilder::from_opts(self.url.as_str()).prefer_socket(false);
                Connection::Mysql(RUNTIME.block_on(mysql_async::Conn::new(options)).unwrap())
            }
            Kind::Sqlite => Connection::Sqlite(rusqlite::Connection::open(&self.url).unwrap()),
            Kind::SqlServer => Connection::SqlServer(Box::new(RUNTIME.block_on(connect_sqlserver(&self.url)))),
        }
    }

    pub fn raw(&self) -> Raw {
        Raw::log_in(Url::parse(&self.url).unwrap().port().unwrap(), "rig", &self.database)
    }

    /// A plain client of a PostgreSQL source.
    pub fn client(&self) -> postgres::Client {
        postgres::Client::connect(&self.url, postgres::NoTls).unwrap()
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if self.kind == Kind::SqlServer && !std::thread::panicking() {
            let mut connection = self.connect();
            for table in self.tables.get_mut().unwrap() {
                connection.run(&format!("DROP TABLE IF EXISTS {table}"));
            }
        }
    }
}

fn new_name(prefix: &str) -> String {
    format!("{prefix}_{:012x}", rand::random::<u64>() >> 16)
}

async fn connect_sqlserver(url: &str) -> tiberius::Client<Compat<TcpStream>> {
    let url = Url::parse(url).unwrap();
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
    let mut config = tiberius::Config::new();
    config.authentication(tiberius::AuthMethod::sql_server(decode(url.username()), decode(url.password().unwrap())));
    config.database(url.path().trim_start_matches('/'));
    config.trust_cert();
    config.encryption(tiberius::EncryptionLevel::Off);
    let socket = TcpStream::connect(&*url.socket_addrs(|| Some(1433)).unwrap()).await.unwrap();
    socket.set_nodelay(true).unwrap();
    tiberius::Client::connect(config, socket.compat_write()).await.unwrap()
}

pub enum Connection {
    Postgres(Box<postgres::Client>),
    Mysql(mysql_async::Conn),
    Sqlite(rusqlite::Connection),
    SqlServer(Box<tiberius::Client<Compat<TcpStream>>>),
}

type Rows = Result<Vec<String>, Box<dyn std::error::Error>>;

impl Connection {
    /// The rows, or the source's message.
    pub fn answer(&mut self, sql: &str) -> Result<Vec<String>, String> {
        let rows = match self {
            Self::Postgres(client) => client.try_rows(sql).map_err(|error| error as _),
            Self::Mysql(connection) => RUNTIME.block_on(mysql_rows(connection, sql)),
            Self::Sqlite(connection) => sqlite_rows(connection, sql),
            Self::SqlServer(client) => RUNTIME.block_on(sqlserver_rows(client, sql)),
        };
        rows.map_err(|error| error.to_string())
    }
}

impl Sql for Connection {
    fn rows(&mut self, sql: &str) -> Vec<String> {
        self.answer(sql).unwrap_or_else(|error| panic!("{sql}\nfailed at the source: {error}"))
    }
}

async fn mysql_rows(connection: &mut mysql_async::Conn, sql: &str) -> Rows {
    let text = |value| match value {
        mysql_async::Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        _ => None,
    };
    let (mut results, mut rows) = (connection.query_iter(sql).await?, Vec::new());
    loop {
        rows.extend(results.map(|row| join(row.unwrap().into_iter().map(text))).await?);
        if results.is_empty() {
            // A later statement's error waits behind the results before it.
            results.drop_result().await?;
            return Ok(rows);
        }
    }
}

fn sqlite_rows(connection: &rusqlite::Connection, sql: &str) -> Rows {
    use rusqlite::fallible_iterator::FallibleIterator;
    let text = |value: ValueRef| match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    };
    let (mut batch, mut rows) = (rusqlite::Batch::new(connection, sql), Vec::new());
    while let Some(mut statement) = batch.next()? {
        let (width, mut results) = (statement.column_count(), statement.raw_query());
        while let Some(row) = results.next()? {
            rows.push(join((0..width).map(|column| text(row.get_ref_unwrap(column)))));
        }
    }
    Ok(rows)
}

async fn sqlserver_rows(client: &mut tiberius::Client<Compat<TcpStream>>, sql: &str) -> Rows {
    let text = |value| match value {
        ColumnData::String(text) => text.map(String::from),
        ColumnData::I16(number) => number.map(|number| number.to_string()),
        ColumnData::I32(number) => number.map(|number| number.to_string()),
        ColumnData::I64(number) => number.map(|number| number.to_string()),
        other => panic!("the rig reads only text and integers from SQL Server, so cast {other:?}"),
    };
    let results = client.simple_query(sql).await?.into_results().await?;
    Ok(results.into_iter().flatten().map(|row| join(row.into_iter().map(text))).collect())
}
