//! The catalogs and functions that are about connections.

use super::Objects;
use super::lookup::Args;
use super::objects::named_oid;
use super::rows::rows;
use super::scan::{Cell, Fill};
use super::types;
use crate::bail;
use crate::error::Result;
use crate::query::Client;

pub fn fill(table: &str, objects: &Objects, fill: &mut Fill) -> Result<()> {
    let backend = &objects.caller.backend;
    match table {
        "pg_prepared_statements" => rows!(fill, backend.prepared(), |prepared| {
            name: &prepared.name,
            statement: prepared.statement.as_ref(),
            parameter_types: Cell::list(prepared.parameters.iter().map(types::oid)),
        }),
        "pg_cursors" => rows!(fill, backend.cursors(), |cursor| {
            name: &cursor.name,
            statement: &cursor.statement,
            is_holdable: cursor.holdable,
            is_binary: cursor.binary,
            is_scrollable: cursor.scrollable,
        }),
        _ => {
            let waiting = objects.locks.waiting();
            let seen = objects.clients.all().into_iter().map(|client| {
                let activity = client.activity().clone();
                (may_watch(objects, &client), client, activity)
            });
            rows!(fill, seen, |(shown, client, activity)| {
                datname: "linkwire",
                pid: client.process_id,
                usesysid: named_oid("role", &client.user),
                usename: &client.user,
                application_name: &activity.application,
                client_addr: shown.then(|| client.socket.address.ip().to_string()),
                client_port: shown.then(|| i32::from(client.socket.address.port())),
                backend_start: instant(shown.then_some(client.connected_at)),
                xact_start: instant(activity.transaction_at.filter(|_| *shown)),
                query_start: instant(activity.query_at.filter(|_| *shown)),
                state_change: instant(shown.then_some(activity.changed_at)),
                wait_event_type: (*shown && waiting.contains(&client.process_id)).then_some("Lock"),
                state: shown.then_some(activity.state),
                query: if *shown { activity.query.as_str() } else { "<insufficient privilege>" },
                backend_type: "client backend",
            })
        }
    }
    Ok(())
}

/// Does something to the client whose process id is the first argument, and says whether there is one.
pub fn signal(objects: &Objects, args: &Args, send: fn(&Client)) -> Result<Cell<'static>> {
    let Some(client) = objects.clients.find(args.oid(0) as i32) else { return Ok(false.into()) };
    if !may_watch(objects, &client) {
        bail!(INSUFFICIENT_PRIVILEGE, "only an admin may stop another user's statement or connection");
    }
    send(&client);
    Ok(true.into())
}

fn may_watch(objects: &Objects, client: &Client) -> bool {
    objects.definitions.rights(&objects.caller.user).acts_as(&client.user) || client.user == objects.caller.user
}

fn instant(micros: Option<i64>) -> Option<String> {
    Some(chrono::DateTime::from_timestamp_micros(micros?)?.to_rfc3339())
}
