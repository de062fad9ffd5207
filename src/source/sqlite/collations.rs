//! Stand-ins for the collations that only the file's own application has.
//!
//! SQLite prepares no statement that mentions a missing collation, even where nothing is compared by it. A stand-in lets
//! such a statement run. If it is ever asked to compare, the statement fails, and what it wrote is not committed.

use std::cell::RefCell;

use rusqlite::Connection;

use crate::error;
use crate::error::Result;

thread_local! {
    /// The stand-in that the statement on this thread has asked.
    static ASKED: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn register(database: &mut Connection) -> rusqlite::Result<()> {
    database.collation_needed(|database, name| {
        let own_name = name.to_owned();
        database.create_collation(name, move |one, other| {
            ASKED.with_borrow_mut(|asked| _ = asked.get_or_insert_with(|| own_name.clone()));
            one.cmp(other)
        })
    })?;
    database.commit_hook(Some(was_asked))
}

pub fn was_asked() -> bool {
    ASKED.with_borrow(Option::is_some)
}

/// Does work on a connection, which fails if it needed a missing collation.
pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = work();
    let Some(name) = ASKED.take() else { return outcome };
    Err(error!(UNDEFINED_OBJECT, "the statement needs collation \"{name}\", which only the file's own application has")
        .hint("Read the table by its four-part name, or write COLLATE BINARY."))
}
