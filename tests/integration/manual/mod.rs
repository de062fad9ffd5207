//! Runs every `sql` block of the README and the manual, each page in order on a server of its own.
//!
//! PostgreSQL plays `erp`, and MariaDB `shop`. A page that links a server gets its URL replaced.

use std::fs;
use std::io::Read;
use std::path::Path;

use linkwire::sql::{self, Statement};
use postgres::Client;
use regex::Regex;

use crate::rig::{Fails, Linkwire, Source, Sql};

/// The part of `before.sql` under the line `-- name`.
fn part(name: &str) -> &'static str {
    let rest = include_str!("before.sql").split_once(&format!("\n-- {name}\n")).unwrap_or_default().1;
    rest.split("\n-- ").next().unwrap_or_default()
}

/// Another database of a source's server, under a name that the manual uses.
fn database(mut source: Source, name: &str) -> Source {
    source.run(&format!("CREATE DATABASE {name}"));
    source.url = source.url.replace(&source.database, name);
    source.run(part(name));
    source
}

fn run(db: &mut Client, statement: &Statement, text: &str) -> Result<(), String> {
    let outcome = match statement {
        Statement::Query(query) if query.parameters > 0 => db.prepare(text).map(drop),
        Statement::CopyTo(copy) if copy.export.is_none() => {
            db.copy_out(text).map(|mut rows| assert!(rows.read_to_end(&mut Vec::new()).unwrap() > 0))
        }
        _ => return db.try_rows(text).map(drop).map_err(|error| error.to_string()),
    };
    outcome.map_err(|error| format!("{error:?}"))
}

#[test]
fn the_sql_in_the_manual_runs() {
    database(Source::postgres(), "archive");
    let sources = [("erp", database(Source::postgres(), "sales")), ("shop", database(Source::mysql(), "shop"))];
    let (root, blocks) = (Path::new(env!("CARGO_MANIFEST_DIR")), Regex::new(r"(?s)```sql\n(.*?)```").unwrap());
    let pages =
        fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
    let (mut count, mut failures) = (0, Vec::new());
    for page in pages.filter(|page| page.extension().unwrap() == "md") {
        let (name, text) = (page.file_name().unwrap().to_str().unwrap(), fs::read_to_string(&page).unwrap());
        let mut script: String = blocks.captures_iter(&text).map(|block| format!("{}\nGO\n", &block[1])).collect();
        let mut links = String::new();
        for (server, source) in &sources {
            let link = Regex::new(&format!(r"CREATE SERVER {server} FOREIGN DATA WRAPPER \w+\s+OPTIONS \(url '[^']*'"))
                .unwrap();
            links.extend((!link.is_match(&script)).then(|| source.link(server) + ";"));
            script = link.replace_all(&script, source.link(server).trim_end_matches(')')).replace("'/exports/", "'");
        }
        let linkwire = Linkwire::start();
        let mut db = linkwire.connect();
        db.run(&(links + part(name)));
        for piece in sql::pieces(&script).unwrap_or_else(|error| panic!("{name}: {error}")) {
            failures.extend(
                run(&mut db, &piece.statement, &piece.text).err().map(|why| format!("{name}: {}\n{why}", piece.text)),
            );
            count += 1;
        }
    }
    assert!(count > 60 && failures.is_empty(), "of {count} statements:\n{}", failures.join("\n\n"));
}
