//! The linked servers of the config file, their pools, and the view `linkwire.servers`.

use std::sync::Arc;

use super::Instance;
use crate::catalog::{Change, Editor, Object, ServerDefinition};
use crate::error;
use crate::error::Result;
use crate::query::{Field, SystemView, Viewer};
use crate::source::{Server, Status};
use crate::sql::{Name, Privilege};
use crate::txn::State;
use crate::types::SqlType::{Bool, Int8, Text};

/// Makes these the config file's servers. One that is as before keeps its pool.
pub fn configure(editor: &mut Editor, servers: &[ServerDefinition]) -> Result<()> {
    let old = editor.servers.clone();
    for (position, server) in servers.iter().enumerate() {
        let mut others = old.values().filter(|other| !other.configured).chain(&servers[..position]);
        if others.any(|other| Name::plain(&server.name).matches(&other.name)) {
            return Err(error!(DUPLICATE_OBJECT, "server \"{}\" is defined twice", server.name)
                .hint("If CREATE SERVER made it, take it out of the config file, or run DROP SERVER first."));
        }
        if old.get(&server.name) != Some(server) {
            if let Some(notice) = Server::new(server)?.passed_over() {
                tracing::info!("{notice}");
            }
            editor.apply(Change::Server(server.name.clone(), Some(server.clone())));
        }
    }
    for gone in old.values().filter(|old| old.configured && servers.iter().all(|server| server.name != old.name)) {
        editor.apply(Change::Server(gone.name.clone(), None));
    }
    Ok(())
}

/// Lets go of the pools that no mapping leads to after a commit.
pub fn close_unmapped_logins(state: &State, changes: &[Change]) {
    if !changes.iter().any(|change| matches!(change, Change::Mapping(..))) {
        return;
    }
    for server in state.servers.all() {
        let mappings = &state.definitions.mappings;
        server.keep_logins(|login| mappings.iter().any(|((name, _), mapped)| name == server.name() && mapped == login));
    }
}

struct Listed {
    name: String,
    is_configured: bool,
    status: Status,
}

pub fn view(instance: &Arc<Instance>) -> SystemView {
    let fields: Vec<Field<Listed>> = vec![
        ("name", Text, |it| it.name.as_str().into()),
        ("wrapper", Text, |it| it.status.wrapper.into()),
        ("address", Text, |it| it.status.address.as_str().into()),
        ("defined_in", Text, |it| if it.is_configured { "config" } else { "sql" }.into()),
        ("writable", Bool, |it| it.status.writable.into()),
        ("max_connections", Int8, |it| (it.status.max_connections as i64).into()),
        ("open_connections", Int8, |it| (it.status.open_connections as i64).into()),
        ("idle_connections", Int8, |it| (it.status.idle_connections as i64).into()),
    ];
    SystemView::of(instance, "servers", fields, |_, Viewer { state, rights, .. }| {
        let is_usable = |server: &Arc<Server>| rights.holds(Privilege::Usage, &Object::Server(server.name().into()));
        let listed = |server: Arc<Server>| Listed {
            name: server.name().into(),
            is_configured: state.definitions.servers.get(server.name()).is_some_and(|it| it.configured),
            status: server.status(),
        };
        Ok(state.servers.all().into_iter().filter(is_usable).map(listed).collect())
    })
}
