//! The rules in `rules.txt`, and the harder queries in `answers.sql`.
//!
//! A rule is a query, then `----`, then what each source is sent and PostgreSQL's rows. To write
//! that part anew, run the tests with `LINKWIRE_UPDATE_GOLDEN=1` and read the difference.

use std::fs;
use std::path::PathBuf;

use postgres::Client;

use super::fixture::{OWNERS, PARTS, oracle_for, served};
use super::stand_in::StandIn;
use crate::rig::{Answer, Fails, Kind, Source, Sql, is_ordered};

const DIVIDER: &str = "\n----\n";

fn path(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/integration/pushdown", file].iter().collect()
}

/// The queries of a file of rules, or of a list.
pub fn queries(file: &str) -> Vec<String> {
    let text = fs::read_to_string(path(file)).unwrap();
    let asked = text.split("\n\n").flat_map(|rule| rule.split(DIVIDER).next().unwrap().lines());
    asked.filter(|line| !line.starts_with("--")).map(String::from).collect()
}

/// Checks that each rule of a file ends in what `outcome` makes of its query.
pub fn golden(file: &str, mut outcome: impl FnMut(&str) -> Vec<String>) {
    let text = fs::read_to_string(path(file)).unwrap();
    let rules: Vec<&str> = text.trim_end().split("\n\n").collect();
    let renew = |rule: &&str| {
        let head = rule.split(DIVIDER).next().unwrap();
        format!("{head}{DIVIDER}{}", outcome(head.lines().last().unwrap()).join("\n"))
    };
    let renewed: Vec<String> = rules.iter().map(renew).collect();
    if std::env::var_os("LINKWIRE_UPDATE_GOLDEN").is_some() {
        return fs::write(path(file), renewed.join("\n\n") + "\n").unwrap();
    }
    for (rule, now) in rules.iter().zip(&renewed) {
        assert!(rule == now, "{file} has\n{rule}\n\nbut the outcome is\n{now}");
    }
}

/// The lines of an `EXPLAIN` that are about the source.
pub fn sent(source: &str, plan: &[String]) -> Vec<String> {
    let line = |line: &String| match line.trim().split_once(": ")? {
        ("SQL", sql) => Some(format!("{source}: {sql}")),
        ("Parameters" | "Why local", _) => Some(format!("  {}", line.trim())),
        _ => None,
    };
    plan.iter().filter_map(line).collect()
}

pub fn rows(oracle: &mut Client, query: &str) -> String {
    let mut rows = oracle.try_rows(query).unwrap_or_else(|error| vec![error.message().into()]);
    if !is_ordered(query) {
        rows.sort();
    }
    format!("rows: {rows:?}")
}

pub fn assert_same_answers(db: &mut Client, oracle: &mut Client, queries: &[String]) {
    let mut differences = Vec::new();
    for query in queries {
        if let Some(difference) = Answer::of(db, query).difference(&Answer::of(oracle, query), is_ordered(query)) {
            let plan = db.try_rows(&format!("EXPLAIN {query}")).unwrap_or_default();
            differences.push(format!("{query}\n  {difference}\n{}\n", sent("  sent", &plan).join("\n")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn each_rule_sends_its_sql() {
    let (oracle, mut postgres) = oracle_for(Kind::Postgres);
    let stand_in = StandIn::new(&oracle, vec![("parts", &PARTS), ("owners", &OWNERS)]);
    let sources = [Source::mysql(), Source::postgres(), Source::sqlite()];
    let mut linked: Vec<_> = sources.iter().map(served).collect();
    golden("rules.txt", |query| {
        let mut lines = sent("sqlserver", &stand_in.explain(query));
        for (source, (_, db)) in sources.iter().zip(&mut linked) {
            let plan = db.rows(&format!("EXPLAIN {query}"));
            lines.extend(sent(&source.wrapper(), &plan).iter().map(|line| line.replace(&source.database, "shop")));
        }
        lines.push(rows(&mut postgres, query));
        lines
    });
}

fn answers_as_postgres(source: &Source) {
    let ((_linkwire, mut db), (_oracle, mut postgres)) = (served(source), oracle_for(source.kind));
    assert_same_answers(&mut db, &mut postgres, &[queries("rules.txt"), queries("answers.sql")].concat());
    for session in [&mut db, &mut postgres] {
        session.run("SET TimeZone = 'America/St_Johns'");
    }
    assert_same_answers(&mut db, &mut postgres, &queries("zoned.sql"));
}

#[test]
fn postgres_gives_the_answers() {
    answers_as_postgres(&Source::postgres());
}

#[test]
fn mysql_gives_the_answers() {
    answers_as_postgres(&Source::mysql());
}

#[test]
fn sqlite_gives_the_answers() {
    answers_as_postgres(&Source::sqlite());
}

#[test]
fn sqlserver_gives_the_answers() {
    if let Some(source) = Source::sqlserver() {
        answers_as_postgres(&source);
    }
}

#[test]
fn with_pushdown_off_only_the_column_list_is_sent() {
    let source = Source::postgres();
    let (_linkwire, mut db) = served(&source);
    db.run("SET linkwire.pushdown = off");
    assert_eq!(
        sent("postgres", &db.rows("EXPLAIN SELECT id FROM parts WHERE qty = 3")),
        [
            r#"postgres: SELECT t1."id", t1."qty" FROM "public"."parts" AS t1"#,
            "  Why local: the filter qty = 3, as linkwire.pushdown is off",
        ]
    );
}

#[test]
fn explain_analyze_and_remote_queries_tell_what_was_sent() {
    let source = Source::postgres();
    let (_linkwire, mut db) = served(&source);
    db.run("EXPLAIN SELECT id FROM parts");
    assert_eq!(db.row("SELECT count(*) FROM linkwire.remote_queries"), "0");

    let plan = db.rows("EXPLAIN ANALYZE SELECT id FROM parts WHERE id <= 3");
    assert!(plan[0].starts_with("Remote query on src  (statements=1 rows=3 bytes=12 time="), "{plan:?}");
    db.fails("SELECT count(*) FROM parts WHERE 1 / (id - 1) > 0", "22012", "division by zero");
    assert_eq!(
        db.rows(
            "SELECT server, parameters, running, row_count, bytes, duration_ms > 0, error FROM linkwire.remote_queries"
        ),
        ["src|3|f|3|12|t|NULL", r#"src|1, 1, 0|f|0|0|t|linked server "src": division by zero"#]
    );
}

#[test]
fn an_openquery_is_wrapped_only_where_that_keeps_its_rows_and_their_order() {
    let source = Source::mysql();
    let (_linkwire, mut db) = served(&source);
    let wrapped = "SELECT count(*) FROM OPENQUERY(src, 'SELECT id FROM parts WHERE id < ? -- note', 10) WHERE id > 6";
    assert_eq!(super::traffic(&mut db, wrapped), (vec!["3".into()], vec![1]));

    let ordered = "SELECT id + 0 FROM OPENQUERY(src, 'SELECT id, qty FROM parts ORDER BY id DESC') WHERE id % 40 = 0";
    assert_eq!(super::traffic(&mut db, ordered), (vec!["120".into(), "80".into(), "40".into()], vec![120]));
    assert!(db.rows(&format!("EXPLAIN {ordered}")).concat().contains("the OPENQUERY is sent as it is"));
}
