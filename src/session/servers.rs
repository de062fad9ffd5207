//! `CREATE`, `ALTER` and `DROP SERVER`, and the view `linkwire.servers`.
//!
//! A definition is checked, then written to the catalog, and only then put in force. None of these
//! statements connects, so a server can be defined while its source is down.

use std::collections::BTreeMap;
use std::sync::Arc;

use secrecy::ExposeSecret;

use super::{Instance, Session};
use crate::catalog::{Definitions, Object, Rights, ServerDefinition};
use crate::error;
use crate::error::{Error, Result};
use crate::query::{Field, SystemView};
use crate::source::{Server, Status};
use crate::sql::{Name, Options, Privilege};
use crate::types::SqlType::{Bool, Int8, Text};

impl Instance {
    /// Makes these the config file's servers, unless one is unsound or `also` fails. One that is as before keeps its pool.
    pub(super) fn set_configured_servers(
        &self,
        definitions: &[ServerDefinition],
        also: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _alone = self.changing_servers.lock();
        let (old, stored) = (self.configured.load_full(), self.engine.catalog.definitions());
        let (mut new, mut changed) = (BTreeMap::new(), Vec::new());
        for definition in definitions {
            if stored.servers.keys().chain(new.keys()).any(|taken| Name::plain(&definition.name).matches(taken)) {
                return Err(error!(DUPLICATE_OBJECT, "server \"{}\" is defined twice", definition.name)
                    .hint("If CREATE SERVER made it, take it out of the config file, or run DROP SERVER first."));
            }
            if old.get(&definition.name) != Some(definition) {
                changed.push(Server::new(definition)?);
            }
            new.insert(definition.name.clone(), definition.clone());
        }
        also()?;
        changed.into_iter().for_each(|server| self.engine.servers.put(server));
        old.keys().filter(|name| !new.contains_key(*name)).for_each(|name| self.engine.servers.remove(name));
        self.configured.store(Arc::new(new));
        Ok(())
    }
}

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
        found.ok_or_else(|| self.missing_server(definitions, name))
    }

    fn server_names(&self, definitions: &Definitions) -> Vec<String> {
        definitions.servers.keys().chain(self.instance.configured.load().keys()).cloned().collect()
    }

    /// The definition of a server that SQL may change.
    fn own_server(&self, definitions: &Definitions, name: &Name) -> Result<Option<ServerDefinition>> {
        let Some(name) = name.find_local(self.server_names(definitions), |name| name)? else { return Ok(None) };
        definitions.servers.get(&name).cloned().map(Some).ok_or_else(|| {
            error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "server \"{name}\" is defined in the config file")
                .hint("Change it there, and send linkwire SIGHUP or restart it.")
        })
    }

    fn missing_server(&self, definitions: &Definitions, name: &Name) -> Error {
        error!(UNDEFINED_OBJECT, "server \"{name}\" does not exist").suggest(&name.text, self.server_names(definitions))
    }
}

struct Listed {
    name: String,
    is_configured: bool,
    status: Status,
}

pub fn system_view(instance: &Arc<Instance>) -> SystemView {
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
    SystemView::of(instance, "servers", fields, |instance: &Instance, rights: &Rights| {
        let (servers, configured) = (instance.engine.servers.all(), instance.configured.load());
        let usable =
            servers.iter().filter(|server| rights.holds(Privilege::Usage, &Object::Server(server.name().into())));
        let listed = |server: &Arc<Server>| Listed {
            name: server.name().into(),
            is_configured: configured.contains_key(server.name()),
            status: server.status(),
        };
        Ok(usable.map(listed).collect())
    })
}
