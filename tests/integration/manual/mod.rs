//! Runs every `sql` block of the README and the manual, each page in order on a server of its own.
//!
//! PostgreSQL plays `erp`, and MariaDB `shop`. A page that links a server gets its URL replaced.

use std::fs;
use std::path::Path;

use regex::Regex;

use crate::rig::{Kind, Linkwire, Raw, Source, Sql};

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

/// Splits a script at each `GO`, and at each `;` that ends a line outside a procedure's body.
fn statements(script: &str) -> Vec<&str> {
    let end = Regex::new(r"(?m); *(--.*)?$").unwrap();
    let mut statements = Vec::new();
    for batch in script.split("\nGO\n") {
        if batch.contains("CREATE PROCEDURE") {
            statements.push(batch);
        } else {
            statements.extend(end.split(batch));
        }
    }
    statements.into_iter().map(str::trim).filter(|statement| !statement.is_empty()).collect()
}

/// A statement with parameters is only prepared.
fn run(db: &mut Raw, statement: &str) -> Result<(), String> {
    let request = if statement.contains("$1") { db.parse("", statement, &[]).sync() } else { db.query(statement) };
    let response = request.response();
    let has = |kind: &str| response.replies.iter().any(|reply| reply.starts_with(kind));
    match &response.error {
        Some(error) => Err(format!("{}: {}", error.state, error.text)),
        None if has("copy ") && !has("data ") => Err("it copied nothing".into()),
        None => Ok(()),
    }
}

#[test]
fn the_sql_in_the_manual_runs() {
    database(Source::postgres(), "archive");
    let sources =
        [("erp", database(Source::postgres(), "sales")), ("shop", database(Source::logged(Kind::Mysql), "shop"))];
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
        linkwire.connect().run(&(links + part(name)));
        let mut db = linkwire.raw();
        for statement in statements(&script) {
            if let Err(why) = run(&mut db, statement) {
                failures.push(format!("{name}: {statement}\n{why}"));
            }
            count += 1;
        }
    }
    assert!(count > 60 && failures.is_empty(), "of {count} statements:\n{}", failures.join("\n\n"));
}
