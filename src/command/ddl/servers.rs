//! `CREATE`, `ALTER` and `DROP SERVER`. None of them connects, so a server can be defined while its source is down.

use secrecy::ExposeSecret;

use super::relations::drop_dependents;
use crate::catalog::{Change, Definitions, Editor, ServerDefinition};
use crate::command::Context;
use crate::command::access::missing_server;
use crate::error;
use crate::error::Result;
use crate::source::Server;
use crate::sql::{Dropped, Name, Options};

pub fn create(
    editor: &mut Editor,
    cx: &Context,
    name: &Name,
    if_not_exists: bool,
    wrapper: &str,
    options: &Options,
) -> Result<()> {
    if let Some(taken) = name.find_local(editor.servers.keys(), |name| name)? {
        return cx.skip_if(if_not_exists, error!(DUPLICATE_OBJECT, "server \"{taken}\" already exists"));
    }
    let name = name.spelling();
    // One of this name may once have been in the config file.
    editor.remove_server_rights(&name);
    let blank = ServerDefinition {
        name,
        wrapper: wrapper.into(),
        url: "".into(),
        options: Default::default(),
        configured: false,
    };
    put(editor, cx, blank, options)
}

pub fn alter(editor: &mut Editor, cx: &Context, name: &Name, options: &Options) -> Result<()> {
    let old = changeable(editor, name)?.ok_or_else(|| missing_server(editor, name))?;
    put(editor, cx, old, options)
}

fn put(editor: &mut Editor, cx: &Context, mut definition: ServerDefinition, options: &Options) -> Result<()> {
    for (key, value) in options {
        match value {
            _ if key == "url" => definition.url = value.as_deref().unwrap_or_default().into(),
            Some(value) => _ = definition.options.insert(key.clone(), value.clone()),
            None if definition.options.remove(key).is_some() => {}
            None => return Err(error!(UNDEFINED_OBJECT, "server \"{}\" has no option \"{key}\"", definition.name)),
        }
    }
    if definition.url.expose_secret().is_empty() {
        return Err(error!(FDW_OPTION_NAME_NOT_FOUND, "server \"{}\" needs the option \"url\"", definition.name)
            .hint("For example: OPTIONS (url 'mysql://user:password@host:3306/database')."));
    }
    if let Some(notice) = Server::new(&definition)?.passed_over() {
        cx.notice(notice);
    }
    editor.apply(Change::Server(definition.name.clone(), Some(definition)));
    Ok(())
}

/// With `mappings`, the servers' user mappings go too.
pub fn drop(
    editor: &mut Editor,
    cx: &Context,
    Dropped { names, if_exists, cascade }: &Dropped<Name>,
    mappings: bool,
) -> Result<()> {
    for name in names {
        let Some(ServerDefinition { name, .. }) = changeable(editor, name)? else {
            cx.skip_if(*if_exists, missing_server(editor, name))?;
            continue;
        };
        let subject = format!("server \"{name}\"");
        let readers =
            editor.relations.values().filter(|relation| relation.reads.servers.contains(&name)).cloned().collect();
        drop_dependents(editor, cx, &subject, *cascade, readers)?;
        if let Some((_, role)) = editor.mappings.keys().find(|(server, _)| !mappings && *server == name) {
            return Err(error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop {subject} because other objects depend on it"
            )
            .detail(format!("It has a user mapping for \"{role}\"."))
            .hint("Use DROP ... CASCADE, or 'droplogins' in sp_dropserver, to drop the mappings too."));
        }
        editor.remove_server_rights(&name);
        editor.apply(Change::Server(name, None));
    }
    Ok(())
}

/// Finds a server, and fails if it is one that SQL may not change.
fn changeable(definitions: &Definitions, name: &Name) -> Result<Option<ServerDefinition>> {
    match name.find_local(definitions.servers.values(), |server| &server.name)? {
        Some(ServerDefinition { name, configured: true, .. }) => {
            Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "server \"{name}\" is defined in the config file")
                .hint("Change it there, and send linkwire SIGHUP or restart it."))
        }
        found => Ok(found.cloned()),
    }
}
