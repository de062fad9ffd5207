//! Writes to linked servers: `INSERT`, `UPDATE` and `DELETE` by four-part name, and `EXEC ... AT`.
//!
//! The first write of a transaction begins one at the source, which ends with it. There is no commit in two
//! phases, so a transaction writes either to one database of one server or to memory tables.

use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::catalog::Relation;
use crate::command::{Columns, Context, Outcome, Tag, read};
use crate::error::{Error, Result};
use crate::query::{Plan, Subject, pushdown};
use crate::source::{self, RemoteStatement, Server};
use crate::sql::Dml;
use crate::sql::RemoteCall;
use crate::txn::Transaction;
use crate::types::{SqlType, Value};
use crate::{bail, error};

pub(super) async fn write(
    txn: &mut Transaction,
    cx: &Context,
    dml: &std::sync::Arc<Dml>,
    values: &[Value],
) -> Result<Outcome> {
    let tag = Tag::of(dml);
    cx.check_not_read_only(tag.name())?;
    let (plan, write) = loop {
        let plan = read::plan(txn, cx, Subject::Dml(dml), values).await?;
        let write = plan.remote_write.clone().ok_or_else(|| error!(INTERNAL_ERROR, "the statement writes no table"))?;
        // Once the transaction has begun, the statement is planned again, so that it reads within it.
        if Arc::ptr_eq(&enlist(txn, &write.server, write.table.database.as_deref()).await?, &write.server) {
            break (plan, write);
        }
    };
    plan.warnings.iter().for_each(|warning| cx.warn(warning.clone()));
    let outcome = cx.instance.engine.write_remote(&plan, &write).await;
    if let (Err(_), Some(remote)) = (&outcome, &txn.remote) {
        remote.mark_aborted();
    }
    let (count, returned) = outcome?;
    cx.counters.set_rows(count as usize);
    Ok(match write.returning {
        Some(_) => Outcome::Rows(stream::iter(returned).map(Ok).boxed(), plan.columns.into(), tag),
        None => Outcome::Done(tag.after(count as usize)),
    })
}

/// What `EXEC ... AT` sends, found without running it. `plan` gives the text and its arguments.
async fn statement_at(
    txn: &Transaction,
    cx: &Context,
    server: &Arc<Server>,
    call: &RemoteCall,
    plan: &Plan,
) -> Result<RemoteStatement> {
    let mut arguments = cx.instance.engine.row(plan).await?;
    let text = match (arguments.remove(0).to_text(cx.settings.zone), &call.procedure) {
        (_, Some(procedure)) => {
            server.introduce().await?;
            server.dialect().call_procedure(&procedure.path, &procedure.parameters).ok_or_else(|| {
                error!(FEATURE_NOT_SUPPORTED, "{} cannot be given these named arguments", place_of(server))
            })?
        }
        (Some(text), None) => text,
        (None, None) => bail!(NULL_VALUE_NOT_ALLOWED, "the text of EXEC ... AT is NULL"),
    };
    // The source reads a string as whatever its place calls for.
    arguments.iter_mut().filter(|value| value.ty.is_text()).for_each(|value| value.ty = SqlType::Unknown);
    let types: Vec<SqlType> = arguments.iter().map(|value| value.ty.clone()).collect();
    let within = txn.remote.as_ref().map(source::Transaction::server).filter(|own| own.id() == server.id());
    let command = within.unwrap_or(server).command(&text, &types).await?;
    let untyped = arguments.iter_mut().zip(&command.arguments).filter(|(value, _)| value.ty == SqlType::Unknown);
    untyped.filter(|(_, inferred)| **inferred == SqlType::Text).for_each(|(value, _)| value.ty = SqlType::Text);
    Ok(pushdown::command(server, &command, &arguments))
}

/// The columns of `EXEC ... AT`. `None` if it has none, or if its text and arguments need a query.
pub async fn columns_at(
    txn: &Transaction,
    cx: &Context,
    call: &RemoteCall,
    values: &[Value],
) -> Result<Option<Columns>> {
    let server = cx.usable_server(txn, &call.server)?;
    let plan = cx
        .instance
        .engine
        .plan(Subject::Values(&call.values, &[SqlType::Text.into()]), &cx.caller(txn)?, values)
        .await?;
    if plan.reads != Default::default() {
        return Ok(None);
    }
    Ok(columns_of(&statement_at(txn, cx, &server, call, &plan).await?))
}

pub(super) async fn execute_at(
    txn: &mut Transaction,
    cx: &Context,
    call: &RemoteCall,
    values: &[Value],
) -> Result<Outcome> {
    if cx.settings.fmtonly {
        let columns = columns_at(txn, cx, call, values).await?;
        return Ok(columns.map_or(Outcome::done("EXEC"), |it| Outcome::Rows(stream::empty().boxed(), it, Tag::Select)));
    }
    let mut server = cx.usable_server(txn, &call.server)?;
    // On its own, the text may be one that no transaction can hold.
    if let Some(snapshots) = txn.snapshots.as_ref().filter(|_| !cx.is_alone) {
        server = snapshots.of(&server);
    }
    let plan = read::plan(txn, cx, Subject::Values(&call.values, &[SqlType::Text.into()]), values).await?;
    let statement = statement_at(txn, cx, &server, call, &plan).await?;
    if server.is_writable() {
        cx.check_not_read_only("EXEC ... AT")?;
        if !cx.is_alone {
            server = enlist(txn, &server, None).await?;
        }
    }
    let history = cx.instance.engine.history_of(&cx.user);
    if let Some(columns) = columns_of(&statement) {
        return Ok(Outcome::Rows(history.send(&server, statement).0, columns, Tag::Select));
    }
    let effect = history.execute(&server, &statement).await?;
    if effect.had_result {
        cx.warn(error!(
            WARNING,
            "the text has run, but its rows are left out, since the source could not describe them beforehand"
        ));
    }
    cx.counters.set_rows(effect.rows as usize);
    Ok(Outcome::done("EXEC"))
}

/// Makes a server the place that a transaction writes to, and returns it as the transaction sees it.
async fn enlist(txn: &mut Transaction, server: &Arc<Server>, database: Option<&str>) -> Result<Arc<Server>> {
    let place = place_of(server);
    if txn.has_written_rows() {
        return Err(two_places("memory tables", &place));
    }
    if let Some(first) = txn.remote.as_ref().filter(|open| !open.reaches(server, database)) {
        let is_namesake = first.server().name() == server.name();
        let second = if is_namesake { "it in another database or under another login" } else { &place };
        return Err(two_places(&place_of(first.server()), second));
    }
    let mut open = match txn.remote.take() {
        Some(open) => open,
        None => source::Transaction::begin(server, database).await?,
    };
    open.note_write();
    Ok(txn.remote.insert(open).server().clone())
}

/// To be called before a memory table is written.
pub(super) fn check_nothing_written(txn: &Transaction, table: &Relation) -> Result<()> {
    match &txn.remote {
        Some(open) if !table.is_temporary() => Err(two_places(&place_of(open.server()), "memory tables")),
        _ => Ok(()),
    }
}

fn columns_of(statement: &RemoteStatement) -> Option<Columns> {
    (!statement.columns.is_empty()).then(|| statement.columns[..].into())
}

fn place_of(server: &Server) -> String {
    format!("linked server \"{}\"", server.name())
}

fn two_places(first: &str, second: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "a transaction cannot write to two places")
        .detail(format!("It has written to {first}, and would write to {second}."))
        .hint("COMMIT between the two. Statements that are sent in one message are one transaction.")
}
