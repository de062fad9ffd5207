//! Writes to linked servers, and the procedures that link them.

mod procedures;
mod rows;
mod transactions;

use postgres::Client;

use crate::rig::{Linkwire, Source, Sql};

/// A table at a source that is linked as the writable server `rw`.
struct Linked<'a> {
    linkwire: Linkwire,
    db: Client,
    source: &'a Source,
    table: String,
    path: String,
}

impl<'a> Linked<'a> {
    fn new(source: &'a Source, columns: &str) -> Self {
        let (linkwire, table) = (Linkwire::start(), source.table(columns));
        let mut db = linkwire.connect();
        db.run(&source.link("rw"));
        db.run("ALTER SERVER rw OPTIONS (ADD writable 'true')");
        Self { linkwire, db, source, path: format!("rw...{table}"), table }
    }

    /// `{t}` stands for the four-part name, and `{name}` for the source's own.
    fn sql(&self, text: &str) -> String {
        text.replace("{t}", &self.path).replace("{name}", &self.table)
    }

    #[track_caller]
    fn rows(&mut self, text: &str) -> Vec<String> {
        let sql = self.sql(text);
        self.db.rows(&sql)
    }

    #[track_caller]
    fn fails(&mut self, text: &str, state: &str, words: &str) {
        let sql = self.sql(text);
        crate::rig::Fails::fails(&mut self.db, &sql, state, words);
    }

    /// As another client of the source sees them.
    fn ids(&self) -> Vec<String> {
        self.source.rows(&format!("SELECT id FROM {} ORDER BY id", self.table))
    }
}
