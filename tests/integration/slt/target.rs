//! The servers of one run, and its named connections.

use std::collections::HashMap;

use sqllogictest::Connection;

use super::run::{Engine, Run};
use crate::rig::{Linkwire, Raw, Response, Source, Sql};

pub struct Target {
    connections: HashMap<Connection, Raw>,
    /// `None` in a run on PostgreSQL.
    linkwire: Option<Linkwire>,
    /// The database that is linked as `src`. In a run on PostgreSQL, it is the one under test.
    source: Option<Source>,
}

impl Target {
    pub fn start(run: &Run) -> Self {
        let connections = HashMap::new();
        if run.engine == Engine::Postgres {
            return Self { connections, linkwire: None, source: Some(Source::oracle()) };
        }
        let linkwire = Linkwire::start();
        let source = run.option("source").map(|name| match name {
            "oracle" => Source::oracle(),
            "postgres" => Source::postgres(),
            "mysql" => Source::mysql(),
            "sqlite" => Source::sqlite(),
            _ => panic!("{name} is not a kind of source"),
        });
        if let Some(source) = &source {
            linkwire.connect().run(&source.link("src"));
        }
        Self { connections, linkwire: Some(linkwire), source }
    }

    /// Sends SQL as a simple query. On the connection `source` it must succeed, and its rows are dropped.
    pub fn send(&mut self, connection: &Connection, sql: &str) -> Response {
        if matches!(connection, Connection::Named(name) if name == "source") {
            self.source.as_ref().expect("the run has a source").run(sql);
            return Response::default();
        }
        self.client(connection).query(sql).response()
    }

    /// Prepares SQL in the extended protocol, and asks for its columns.
    pub fn describe(&mut self, connection: &Connection, sql: &str) -> Response {
        self.client(connection).parse("", sql, &[]).describe(b'S', "").sync().response()
    }

    /// Kills linkwire and starts it again. PostgreSQL only loses its connections.
    pub fn restart(&mut self) {
        if let Some(linkwire) = &mut self.linkwire {
            linkwire.restart();
        }
        self.disconnect();
    }

    /// Closes every connection, and waits until the server has closed its end.
    pub fn disconnect(&mut self) {
        for (_, client) in self.connections.drain() {
            client.hang_up();
        }
    }

    /// A connection is opened at its first use. One named `user=ann` logs in as that user.
    fn client(&mut self, connection: &Connection) -> &mut Raw {
        let user = match connection {
            Connection::Named(name) => name.strip_prefix("user="),
            Connection::Default => None,
        };
        self.connections.entry(connection.clone()).or_insert_with(|| match (&self.linkwire, &self.source) {
            (Some(linkwire), _) => Raw::log_in(linkwire.port, user.unwrap_or("admin"), "linkwire"),
            (None, Some(postgres)) if user.is_none() => postgres.raw(),
            (None, _) => panic!("PostgreSQL's users are shared by all tests, so only linkwire has user= connections"),
        })
    }
}
