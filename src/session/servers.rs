//! `CREATE`, `ALTER` and `DROP SERVER`, and the view `linkwire.servers`.
//!
//! A definition is checked, then written to the catalog, and only then put in force. None of these
//! statements connects, so a server can be defined while its source is down.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::scalar::ScalarValue;
use secrecy::ExposeSecret;

use super::Session;
use crate::catalog::{Definitions, Object, Rights, ServerDefinition};
use crate::engine::{Engine, SystemView};
use crate::error;
use crate::error::{Error, Result};
use crate::source::Server;
use crate::sql::{Name, Options, Privilege};
use crate::types::{Column, SqlType, Value};

impl Session {
    pub(super) fn create_server(
        &self,
        name: &Name,
        if_not_exists: bool,
        wrapper: String,
        options: &Options,
    ) -> Result<()> {
        let _alone = self.instance.changing_servers.lock();
        let definitions = self.instance.engine.catalog.definitions();
        if let Some(taken) = name.find_local(self.server_names(&definitions), |name| name)? {
            return self.skip_if(if_not_exists, error!(DUPLICATE_OBJECT, "server \"{taken}\" already exists"));
        }
        let blank = ServerDefinition { name: name.spelling(), wrapper, url: "".into(), options: Default::default() };
        self.put_server(blank, options)
    }

    pub(super) fn alter_server(&self, name: &Name, options: &Options) -> Result<()> {
        let _alone = self.instance.changing_servers.lock();
        let definitions = self.instance.engine.catalog.definitions();
        let old = self.own_server(&definitions, name)?.ok_or_else(|| self.missing_server(&definitions, name))?;
        self.put_server(old, options)
    }

    fn put_server(&self, mut definition: ServerDefinition, options: &Options) -> Result<()> {
        for (key, value) in options {
            match value {
                _ if key == "url" => definition.url = value.as_deref().unwrap_or_default().into(),
                Some(value) => drop(definition.options.insert(key.clone(), value.clone())),
                None if definition.options.remove(key).is_some() => {}
                None => return Err(error!(UNDEFINED_OBJECT, "server \"{}\" has no option \"{key}\"", definition.name)),
            }
        }
        if definition.url.expose_secret().is_empty() {
            return Err(error!(FDW_OPTION_NAME_NOT_FOUND, "server \"{}\" needs the option \"url\"", definition.name)
                .hint("For example: OPTIONS (url 'mysql://user:password@host:3306/database')."));
        }
        let server = Server::new(&definition)?;
        self.instance.edit(|definitions| {
            if definitions.servers.insert(definition.name.clone(), definition).is_none() {
                // One of this name may once have been in the config file.
                definitions.forget_server(server.name());
            }
            Ok(())
        })?;
        self.instance.engine.servers.put(server);
        Ok(())
    }

    /// With `logins`, its user mappings go too.
    pub(super) async fn drop_servers(
        &self,
        names: &[Name],
        if_exists: bool,
        cascade: bool,
        logins: bool,
    ) -> Result<()> {
        self.remove_servers(names, if_exists, cascade, logins)?;
        self.instance.forget_dropped().await
    }

    fn remove_servers(&self, names: &[Name], if_exists: bool, cascade: bool, logins: bool) -> Result<()> {
        let _alone = self.instance.changing_servers.lock();
        let mut dropped = Vec::new();
        self.instance.edit(|definitions| {
            for name in names {
                let Some(ServerDefinition { name, .. }) = self.own_server(definitions, name)? else {
                    self.skip_if(if_exists, self.missing_server(definitions, name))?;
                    continue;
                };
                let subject = format!("server \"{name}\"");
                self.drop_dependents(definitions, &subject, cascade, |relation| {
                    relation.reads.servers.contains(&name)
                })?;
                if let Some((_, role)) = definitions.mappings.keys().find(|(server, _)| !logins && *server == name) {
                    return Err(error!(
                        DEPENDENT_OBJECTS_STILL_EXIST,
                        "cannot drop {subject} because other objects depend on it"
                    )
                    .detail(format!("It has a user mapping for \"{role}\"."))
                    .hint("Use DROP ... CASCADE, or 'droplogins' in sp_dropserver, to drop the mappings too."));
                }
                definitions.forget_server(&name);
                definitions.servers.remove(&name);
                dropped.push(name);
            }
            Ok(())
        })?;
        dropped.iter().for_each(|name| self.instance.engine.servers.remove(name));
        Ok(())
    }

    /// The spelling of a server that exists, made by SQL or by the config file.
    pub(super) fn server_name(&self, definitions: &Definitions, name: &Name) -> Result<String> {
        let found = name.find_local(self.server_names(definitions), |name| name)?;
        found.cloned().ok_or_else(|| self.missing_server(definitions, name))
    }

    fn server_names<'a>(&'a self, definitions: &'a Definitions) -> impl Iterator<Item = &'a String> {
        definitions.servers.keys().chain(&self.instance.configured)
    }

    /// The definition of a server that SQL may change.
    fn own_server(&self, definitions: &Definitions, name: &Name) -> Result<Option<ServerDefinition>> {
        let Some(name) = name.find_local(self.server_names(definitions), |name| name)? else { return Ok(None) };
        definitions.servers.get(name).cloned().map(Some).ok_or_else(|| {
            error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "server \"{name}\" is defined in the config file")
                .hint("Change it there, and restart linkwire.")
        })
    }

    fn missing_server(&self, definitions: &Definitions, name: &Name) -> Error {
        error!(UNDEFINED_OBJECT, "server \"{name}\" does not exist").suggest(&name.text, self.server_names(definitions))
    }
}

pub fn system_view(engine: &Arc<Engine>, configured: BTreeSet<String>) -> SystemView {
    use SqlType::{Bool, Int8, Text};
    let columns = [
        ("name", Text),
        ("wrapper", Text),
        ("address", Text),
        ("defined_in", Text),
        ("writable", Bool),
        ("max_connections", Int8),
        ("open_connections", Int8),
        ("idle_connections", Int8),
    ];
    let row = move |server: &Arc<Server>| {
        let status = server.status();
        let origin = if configured.contains(server.name()) { "config" } else { "sql" };
        let texts = [server.name(), status.wrapper, &status.address, origin].map(Value::text);
        let writable = Value { ty: Bool, scalar: ScalarValue::from(status.writable) };
        let counts = [status.max_connections, status.open_connections, status.idle_connections];
        texts.into_iter().chain([writable]).chain(counts.map(|count| Value::int(count as i64))).collect()
    };
    let engine = Arc::downgrade(engine);
    SystemView {
        name: "servers",
        columns: columns.into_iter().map(|(name, ty)| Column::new(name, ty)).collect(),
        rows: Box::new(move |rights: &Rights| {
            let servers = engine.upgrade().map(|engine| engine.servers.all()).unwrap_or_default();
            let usable = |server: &&Arc<Server>| rights.holds(Privilege::Usage, &Object::Server(server.name().into()));
            Ok(servers.iter().filter(usable).map(&row).collect())
        }),
    }
}
