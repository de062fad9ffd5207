//! What one statement has learned of the tables that it names.
//!
//! Each is asked for once, so a table named twice has one shape.

use std::collections::HashMap;
use std::sync::Arc;

use super::Caller;
use crate::error::{Error, Result};
use crate::source::{Passthrough, RemoteTable, Server, TablePath};
use crate::types::SqlType;
use crate::{bail, error};

#[derive(Default)]
pub struct Metadata {
    tables: HashMap<(u64, TablePath), Answer<RemoteTable>>,
    passthroughs: HashMap<(u64, String, Vec<SqlType>), Answer<Passthrough>>,
    /// Whether `OPENQUERY` is refused, where an error in its text would be lost and yet end the source's transaction.
    pub refuses_passthrough: bool,
    pub reads_catalogs: bool,
    missing: Option<(Arc<Server>, Request)>,
    /// The cached tables that must catch up before the statement reads them.
    pub behind: std::collections::BTreeSet<crate::catalog::RelationId>,
    pub stand_ins: super::stand_in::StandIns,
    /// Whether the statement uses the whole row of a table that an outer join may pad, and whether it has just found that out.
    pub needs_markers: bool,
    lacks_markers: bool,
}

/// With the server that gave it.
type Answer<T> = (Arc<Server>, Arc<T>);

enum Request {
    Table(TablePath),
    Passthrough(String, Vec<SqlType>),
}

/// What a server was asked, and its answer.
pub enum Description {
    Table(Arc<Server>, TablePath, Arc<RemoteTable>),
    Passthrough(Arc<Server>, String, Vec<SqlType>, Arc<Passthrough>),
}

impl Description {
    /// Whether the server still gives that answer, as the caller sees it if there is one.
    pub async fn holds(&self, caller: Option<&Caller>) -> bool {
        let (Self::Table(server, ..) | Self::Passthrough(server, ..)) = self;
        let server = caller.map_or_else(|| server.clone(), |caller| caller.view_of(server.clone()));
        match self {
            Self::Table(_, path, known) => server.table(path).await.is_ok_and(|table| table == *known),
            Self::Passthrough(_, text, types, known) => {
                server.passthrough(text, types).await.is_ok_and(|query| query == *known)
            }
        }
    }
}

impl Metadata {
    pub fn table(&mut self, server: &Arc<Server>, path: TablePath) -> Result<Arc<RemoteTable>> {
        let key = (server.id(), path);
        self.tables.get(&key).map(|(_, table)| table.clone()).ok_or_else(|| self.ask(server, Request::Table(key.1)))
    }

    pub fn passthrough(&mut self, server: &Arc<Server>, text: String, types: Vec<SqlType>) -> Result<Arc<Passthrough>> {
        if self.refuses_passthrough {
            bail!(INTERNAL_ERROR, "the text is not to be described now");
        }
        let key = (server.id(), text, types);
        self.passthroughs
            .get(&key)
            .map(|(_, query)| query.clone())
            .ok_or_else(|| self.ask(server, Request::Passthrough(key.1, key.2)))
    }

    /// Whether a source has had a part in the statement.
    pub fn has_asked(&self) -> bool {
        !self.tables.is_empty() || self.has_passthrough()
    }

    pub fn descriptions(&self) -> Vec<Description> {
        let tables = self.tables.iter().map(|((_, path), (server, table))| {
            Description::Table(server.origin().clone(), path.clone(), table.clone())
        });
        let passthroughs = self.passthroughs.iter().map(|((_, text, types), (server, query))| {
            Description::Passthrough(server.origin().clone(), text.clone(), types.clone(), query.clone())
        });
        tables.chain(passthroughs).collect()
    }

    pub fn has_passthrough(&self) -> bool {
        !self.passthroughs.is_empty()
    }

    /// Notes what to fetch. The error only unwinds the binder, and no client sees it.
    fn ask(&mut self, server: &Arc<Server>, request: Request) -> Error {
        self.missing = Some((server.clone(), request));
        error!(INTERNAL_ERROR, "metadata has yet to be fetched")
    }

    /// Has the statement bound again, with `needs_markers` set.
    pub fn ask_for_markers(&mut self) -> Error {
        self.lacks_markers = !std::mem::replace(&mut self.needs_markers, true);
        error!(INTERNAL_ERROR, "outer joins have yet to be marked")
    }

    /// Fetches what the last binding lacked, and says whether it lacked anything.
    pub async fn fetch_missing(&mut self) -> Result<bool> {
        let Some((server, request)) = self.missing.take() else { return Ok(std::mem::take(&mut self.lacks_markers)) };
        let id = server.id();
        match request {
            Request::Table(path) => {
                let table = server.table(&path).await?;
                self.tables.insert((id, path), (server, table));
            }
            Request::Passthrough(text, types) => {
                let query = server.passthrough(&text, &types).await?;
                self.passthroughs.insert((id, text.clone(), query.arguments.clone()), (server.clone(), query.clone()));
                self.passthroughs.insert((id, text, types), (server, query));
            }
        }
        Ok(true)
    }
}
