//! What statements do to the database. Each is a function of a [`Transaction`] and a [`Context`], and is all or nothing.
//!
//! A statement works on a snapshot. If a lock then shows that a newer commit is in its way, the attempt is undone and
//! the statement runs again, so nothing here may have an effect outside the transaction before it has its locks.

mod access;
mod completion;
mod context;
pub mod copy;
mod ddl;
pub mod dml;
pub mod read;
pub mod results;
pub mod settings;
pub mod short;

use std::sync::Arc;

pub use access::{grantee, server_name};
pub use completion::{Completion, Tag};
pub use context::{Context, Counters, InScript, Notices, Notify, Severity, user_gone};

use crate::error::Result;
use crate::sql::{Ddl, Load, Write};
use crate::txn::Transaction;
use crate::types::copy::CopyWriter;
use crate::types::{Batches, Column, Value};

pub type Columns = Arc<[Column]>;

/// A statement that changes something.
#[derive(Clone, Copy)]
pub enum Command<'a> {
    Write(&'a Write),
    Ddl(&'a Ddl),
    Load(&'a Load),
}

pub enum Outcome {
    Rows(Batches, Columns, Tag),
    CopyOut(Batches, Columns, Box<CopyWriter>),
    CopyIn(Box<copy::CopyIn>),
    Done(Completion),
}

impl Outcome {
    /// The end of a statement that counts no rows.
    pub fn done(tag: &'static str) -> Self {
        Self::Done(Tag::Other(tag).after(0))
    }
}

/// `values` are those of the statement's parameters.
pub async fn run(txn: &mut Transaction, cx: &Context, command: Command<'_>, values: &[Value]) -> Result<Outcome> {
    loop {
        let start = cx.begin_attempt(txn)?;
        let outcome = match command {
            Command::Write(write) => Box::pin(dml::run(txn, cx, write, values)).await,
            Command::Ddl(ddl) => Box::pin(ddl::run(txn, cx, ddl, values)).await,
            Command::Load(load) => Box::pin(ddl::load(txn, cx, load)).await,
        };
        if let Some(outcome) = cx.end_attempt(txn, start, outcome) {
            return outcome;
        }
    }
}
