//! The T-SQL for a query, without any SQL Server.
//!
//! The query is bound to PostgreSQL tables of the same shape. Each is then swapped for what the
//! driver would say of a SQL Server table, and the plan is explained.

use std::net::TcpListener;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use linkwire::catalog::{Catalog, ServerDefinition};
use linkwire::engine::{Caller, Engine, Limits};
use linkwire::remote::{RemoteRelation, RemoteRows};
use linkwire::source::{RemoteColumn, RemoteTable, Server};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::rig::Source;

pub struct StandIn {
    engine: Arc<Engine>,
    sqlserver: Arc<Server>,
    /// Each table's name, and its columns' definitions in T-SQL.
    tables: Vec<(&'static str, &'static [&'static str])>,
    runtime: Runtime,
    _kept: (TempDir, TcpListener),
}

impl StandIn {
    pub fn new(postgres: &Source, tables: Vec<(&'static str, &'static [&'static str])>) -> Self {
        let (folder, runtime) = (tempfile::tempdir().unwrap(), Runtime::new().unwrap());
        let _inside = runtime.enter();
        let limits = Limits { query_memory: 1 << 26, spill_folder: folder.path().join("spill") };
        let engine = Engine::new(Catalog::open(&folder.path().join("data")).unwrap(), limits).unwrap();
        let (name, member_of) = ("admin".to_owned(), Default::default());
        let admin = linkwire::catalog::User { id: 0, name, verifier: None, admin: true, login: false, member_of };
        engine.catalog.change(|definitions| Ok(definitions.users.insert(admin.name.clone(), admin))).unwrap();
        engine.servers.put(server("postgres", postgres.url.clone()));
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let sqlserver = server("sqlserver", format!("sqlserver://sa:none@{}/shop", silent.local_addr().unwrap()));
        Self { engine, sqlserver, tables, runtime, _kept: (folder, silent) }
    }

    /// The lines of `EXPLAIN`.
    pub fn explain(&self, query: &str) -> Vec<String> {
        let named = self.tables.iter().map(|(table, _)| format!("{table} AS (SELECT * FROM src...{table})"));
        let query = format!("WITH {} {query}", named.collect::<Vec<_>>().join(", "));
        let query = linkwire::sql::parse_query(&query).unwrap();
        self.runtime.block_on(async {
            let mut plan = self.engine.plan(&query, &Caller::background("admin", Vec::new()), &[]).await.unwrap();
            plan.logical = plan.logical.transform_up(|node| Ok(Transformed::yes(self.swap(node)))).unwrap().data;
            self.engine.explain(&plan, false).await.unwrap()
        })
    }

    fn swap(&self, node: LogicalPlan) -> LogicalPlan {
        let LogicalPlan::TableScan(scan) = node else { return node };
        let RemoteRows::Table(table) = &RemoteRelation::of(scan.source.as_ref()).unwrap().rows else { panic!() };
        let (name, definitions) = self.tables.iter().find(|(name, _)| *name == table.path[1]).unwrap();
        let table = RemoteTable {
            database: None,
            path: vec!["dbo".into(), name.to_string()],
            columns: table
                .columns
                .iter()
                .zip(*definitions)
                .map(|(column, words)| as_sqlserver(column, words))
                .collect(),
            primary_key: table.primary_key.clone(),
            rows: Some(100),
        };
        let relation = RemoteRelation { server: self.sqlserver.clone(), rows: RemoteRows::Table(Arc::new(table)) };
        LogicalPlan::TableScan(TableScan { source: relation.into_source(), ..scan })
    }
}

fn server(wrapper: &str, url: String) -> Arc<Server> {
    let (name, wrapper) = ("src".into(), wrapper.into());
    Server::new(&ServerDefinition { name, wrapper, url: url.into(), options: Default::default() }).unwrap()
}

fn as_sqlserver(column: &RemoteColumn, definition: &str) -> RemoteColumn {
    let native = definition.split(' ').nth(1).unwrap();
    let base = native.split('(').next().unwrap().replace("rowversion", "timestamp");
    let named = definition.split_once("COLLATE ").and_then(|(_, rest)| rest.split(' ').next());
    let collation = column.ty.is_text().then(|| named.unwrap_or("SQL_Latin1_General_CP1_CI_AS").into());
    RemoteColumn { native: native.into(), base, collation, ..column.clone() }
}
