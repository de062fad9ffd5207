//! Generated queries, answered four ways: pushed down, computed locally, from a cache, and by PostgreSQL.
//!
//! `LINKWIRE_TEST_SEED` is the first seed and `LINKWIRE_TEST_QUERIES` the number of queries for each
//! source. A query depends on its seed alone, so a failure is repeated with its seed and a count of 1.
//! With `--nocapture`, a long run shows its progress and each difference as it goes.

mod expression;
mod query;
mod tables;

use postgres::Client;
use query::Generator;
use tables::TABLES;

use crate::rig::{Answer, Linkwire, Source, Sql};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// A connection on which the tables' plain names mean the views or caches in `schema`.
fn connect(linkwire: &Linkwire, schema: &str, pushdown: &str) -> Client {
    let mut client = linkwire.connect();
    client.run(&format!("SET search_path = {schema}; SET linkwire.pushdown = {pushdown}; SET TimeZone = 'UTC'"));
    client
}

/// Numbers are compared by value: a `CASE` has one scale here, and one for each row in PostgreSQL.
fn answer(client: &mut Client, sql: &str) -> Answer {
    let by_value = |value: &str| match value.parse::<f64>() {
        Ok(0.0) => "0".to_owned(),
        Ok(_) if value.contains('.') && !value.contains('e') => {
            value.trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        _ => value.to_owned(),
    };
    let mut answer = Answer::of(client, sql);
    if let Answer::Rows { rows, .. } = &mut answer {
        rows.iter_mut().for_each(|row| *row = row.split('|').map(by_value).collect::<Vec<_>>().join("|"));
    }
    answer
}

fn compare(source: Source) {
    let (linkwire, oracle) = (Linkwire::start(), Source::oracle());
    let remote_names = tables::create(&source, &oracle);
    let mut admin = linkwire.connect();
    admin.run(&source.link("source"));
    admin.run("CREATE SCHEMA live; CREATE SCHEMA cached");
    for (name, remote) in TABLES.iter().zip(remote_names) {
        admin.run(&format!("CREATE VIEW live.{name} AS SELECT * FROM source...{remote}"));
        admin.run(&format!(
            "CREATE CACHED TABLE cached.{name} WITH (refresh = 'manual') AS SELECT * FROM source...{remote}"
        ));
    }
    let mut postgres = oracle.client();
    postgres.run("SET TimeZone = 'UTC'; SET jit = off");
    let ways = [("pushed", "live", "on"), ("local", "live", "off"), ("cached", "cached", "on")];
    let mut ways = ways.map(|(way, schema, pushdown)| (way, connect(&linkwire, schema, pushdown)));

    let (first, count) = (setting("LINKWIRE_TEST_SEED", 1), setting("LINKWIRE_TEST_QUERIES", 40));
    let (mut compared, mut differing) = (0, 0);
    for seed in first..first + count {
        let (sql, ordered) = Generator::new(seed).statement();
        let expected = answer(&mut postgres, &sql);
        // Whether a bad row is reached at all depends on the plan, in PostgreSQL too.
        if matches!(&expected, Answer::Error { state, .. } if state.starts_with("22")) {
            continue;
        }
        compared += u64::from(matches!(expected, Answer::Rows { .. }));
        let differs = |(way, client): &mut (&str, Client)| {
            Some(format!("    {way}: {}", answer(client, &sql).difference(&expected, ordered)?))
        };
        let found: Vec<String> = ways.iter_mut().filter_map(differs).collect();
        if !found.is_empty() {
            println!("{:?}, seed {seed}: {sql}\n{}", source.kind, found.join("\n"));
            differing += 1;
        }
        if (seed - first + 1).is_multiple_of(50) {
            println!("{:?}: {differing} of {} queries differ so far", source.kind, seed - first + 1);
        }
    }
    assert!(differing == 0, "{differing} of {count} queries differ");
    assert!(compared * 2 > count, "PostgreSQL answered only {compared} of {count} queries");
}

#[test]
fn postgres() {
    compare(Source::postgres());
}

#[test]
fn mysql() {
    compare(Source::mysql());
}

#[test]
fn sqlite() {
    compare(Source::sqlite());
}

#[test]
fn sqlserver() {
    Source::sqlserver().into_iter().for_each(compare);
}
