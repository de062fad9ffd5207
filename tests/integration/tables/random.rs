//! Random writes and transactions, run on linkwire and on PostgreSQL, with kills between them.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::server_with;
use crate::rig::Source;

const COLUMNS: &str = "(id int PRIMARY KEY, kind smallint NOT NULL DEFAULT 3, word varchar(4))";

fn write(random: &mut StdRng) -> String {
    let [a, b, c] = [60, 60, 6].map(|bound| random.random_range(0..bound));
    let (t, other) = if random.random_bool(0.5) { ("plain", "spread") } else { ("spread", "plain") };
    let filters = [
        format!("{t}.id = {a}"),
        format!("{t}.id BETWEEN {a} AND {a} + 9"),
        format!("{t}.kind = {c}"),
        format!("{t}.word IS NULL AND {t}.id > {b}"),
        format!("{t}.id NOT IN (SELECT id + {c} FROM {other})"),
    ];
    let filter = &filters[random.random_range(0..filters.len())];
    let rows = format!("SELECT n, n % 6, nullif(n % 5, {c}) FROM generate_series({a}, {a} + 12) n");
    match random.random_range(0..11) {
        0 => format!("INSERT INTO {t} VALUES ({a}, nullif({c}, 0), 'v'), ({b} + 60, DEFAULT, NULL)"),
        1 => format!("INSERT INTO {t} {rows} WHERE n NOT IN (SELECT id FROM {t})"),
        2 => format!("INSERT INTO {t} {rows} ON CONFLICT DO NOTHING"),
        3 => format!("INSERT INTO {t} {rows} ON CONFLICT (id) DO UPDATE SET word = excluded.word WHERE {filter}"),
        4 => format!("UPDATE {t} SET kind = (kind + {c}) % 6, word = word || 'x' WHERE {filter}"),
        5 => format!("UPDATE {t} SET id = {b} WHERE id = {a}"),
        6 => format!("UPDATE {t} SET word = o.word FROM {other} o WHERE o.id = {t}.id + {c} AND {filter}"),
        7 => format!("DELETE FROM {t} WHERE {filter}"),
        8 => format!("DELETE FROM {t} USING {other} o WHERE o.kind = {t}.kind AND o.id = {b} AND {filter}"),
        9 if c == 0 => format!("TRUNCATE {t}"),
        _ => format!(
            "MERGE INTO {t} USING {other} o ON o.id = {t}.id WHEN MATCHED AND o.kind = {c} THEN DELETE \
             WHEN MATCHED THEN UPDATE SET kind = o.kind WHEN NOT MATCHED AND o.id < {a} THEN INSERT VALUES (o.id, {c}, o.word)"
        ),
    }
}

/// One statement, or a block of them.
fn transaction(random: &mut StdRng) -> Vec<String> {
    let steps: &[&str] = match random.random_range(0..8) {
        0 => &["BEGIN", "", "", "", "COMMIT"],
        1 => &["BEGIN", "", "", "ROLLBACK"],
        2 => &["BEGIN", "", "SAVEPOINT s", "", "ROLLBACK TO s", "", "COMMIT"],
        _ => &[""],
    };
    steps.iter().map(|step| if step.is_empty() { write(random) } else { step.to_string() }).collect()
}

#[test]
fn random_writes_leave_the_rows_that_they_leave_in_postgres() {
    let seed = std::env::var("LINKWIRE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (oracle, mut random) = (Source::oracle(), StdRng::seed_from_u64(seed));
    oracle.run(&format!("CREATE TABLE plain {COLUMNS}; CREATE TABLE spread {COLUMNS}"));
    let (mut linkwire, _) = server_with(&format!(
        "CREATE TABLE plain {COLUMNS}; CREATE INDEX ON plain (kind);
         CREATE TABLE spread {COLUMNS} WITH (DISTRIBUTION = HASH(id), PARTITION (kind RANGE LEFT FOR VALUES (1, 3)))"
    ));
    for _ in 0..3 {
        let mut clients = [linkwire.raw(), oracle.raw()];
        for _ in 0..30 {
            let reads = "SELECT * FROM plain ORDER BY id; SELECT * FROM spread ORDER BY id".to_owned();
            for sql in transaction(&mut random).into_iter().chain([reads]) {
                let [ours, theirs] = clients.each_mut().map(|client| client.query(&sql).replies());
                assert_eq!(ours, theirs, "seed {seed}: {sql}\n{}", clients[0].last_error);
            }
        }
        linkwire.restart();
    }
}
