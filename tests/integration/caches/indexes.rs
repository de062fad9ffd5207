//! Secondary indexes: their statements, their upkeep, and their use.

use super::{BY_STAMP, Bench};
use crate::rig::{Fails, Source, Sql};

/// The cache `c` of 3,000 rows, in which `kind` has 100 values and `code` is unique.
fn items() -> Bench {
    let mut bench =
        Bench::new(Source::postgres(), "id int PRIMARY KEY, kind int, code text, tags int[], changed bigint");
    bench.fill(3000, "{n}, {n} % 100, 'c' || {n}, NULL, {n}");
    bench.cache(&format!("{BY_STAMP}, overlap = '0'"), "SELECT * FROM {t}");
    bench
}

fn definitions(bench: &mut Bench) -> Vec<String> {
    bench.db.rows("SELECT indexdef FROM pg_indexes WHERE tablename = 'c' ORDER BY indexname")
}

#[test]
fn both_notations_make_indexes_that_the_catalogs_show() {
    let mut bench = items();
    bench.db.run(
        "CREATE INDEX ON c (kind, code DESC);
 CREATE UNIQUE INDEX by_code ON c USING hash (code);
 ALTER TABLE c ADD INDEX by_kind HASH (kind) WITH (BUCKET_COUNT = 1024);
 ALTER TABLE [dbo].[c] ADD CONSTRAINT pair UNIQUE NONCLUSTERED (kind DESC, id);
 CREATE INDEX IF NOT EXISTS by_kind ON c (id)",
    );
    bench.restart();
    let expected = [
        "CREATE UNIQUE INDEX by_code ON public.c USING hash (code)",
        "CREATE INDEX by_kind ON public.c USING hash (kind)",
        "CREATE INDEX c_kind_code_idx ON public.c USING btree (kind, code DESC)",
        "CREATE UNIQUE INDEX c_pkey ON public.c USING btree (id)",
        "CREATE UNIQUE INDEX pair ON public.c USING btree (kind DESC, id)",
    ];
    assert_eq!(definitions(&mut bench), expected);
    let constraints =
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'c'::regclass ORDER BY 1";
    assert_eq!(bench.db.rows(constraints), ["c_pkey|PRIMARY KEY (id)", "pair|UNIQUE (kind, id)"]);

    bench.db.run("DROP INDEX by_code, c_kind_code_idx; DROP INDEX by_kind ON c; ALTER TABLE c DROP CONSTRAINT pair");
    bench.db.run("DROP INDEX IF EXISTS by_code");
    assert_eq!(definitions(&mut bench), [expected[3]]);
}

#[test]
fn a_mistaken_index_is_refused_and_changes_nothing() {
    let mut bench = items();
    bench.db.run("CREATE VIEW v AS SELECT * FROM c; CREATE INDEX i ON c (kind)");
    let before = definitions(&mut bench);
    for (statement, state, words) in [
        ("CREATE INDEX i ON c (code)", "42P07", "already has an index"),
        ("CREATE INDEX ON c (knd)", "42703", "Did you mean \"kind\""),
        ("CREATE INDEX ON c (tags)", "42804", "of type integer[]"),
        ("CREATE INDEX ON v (kind)", "42809", "cannot have indexes"),
        ("CREATE INDEX ON c (lower(code))", "0A000", "on an expression"),
        ("CREATE INDEX ON c (kind) WHERE kind > id", "0A000", "a number or a string"),
        ("CREATE INDEX ON c USING gin (code)", "0A000", "btree or hash"),
        ("CREATE INDEX ON c (kind NULLS FIRST)", "0A000", "NULLS FIRST"),
        ("CREATE UNIQUE INDEX ON c (code) WITH (IGNORE_DUP_KEY = ON)", "0A000", "ignore_dup_key"),
        ("ALTER TABLE c ADD PRIMARY KEY (code)", "42P16", "primary_key"),
        ("ALTER TABLE c ADD INDEX fine (code), CONSTRAINT u UNIQUE (kind)", "23505", "Key (kind)=(1)"),
        ("DROP INDEX j", "42704", "does not exist"),
        ("DROP INDEX j ON c", "42704", "has no index"),
    ] {
        bench.db.fails(statement, state, words);
    }
    assert_eq!(definitions(&mut bench), before);
}

#[test]
fn indexes_answer_through_deltas_and_restarts() {
    let mut bench = items();
    bench.db.run("CREATE INDEX by_code ON c USING hash (code); CREATE INDEX by_kind ON c (kind, id DESC)");
    let queries = [
        ("SELECT id FROM c WHERE code IN ('c7', 'c8', 'moved') ORDER BY 1", "index lookup using by_code"),
        ("SELECT id FROM c WHERE kind = 7 AND id < 900 ORDER BY id + 0", "index range using by_kind"),
        ("SELECT count(*), sum(id) FROM c WHERE kind BETWEEN 6 AND 8", "index range using by_kind"),
        ("SELECT id FROM c WHERE kind = 7 ORDER BY id DESC LIMIT 3", "index scan in order using by_kind"),
        ("SELECT kind, id FROM c ORDER BY kind DESC, id LIMIT 4 OFFSET 1", "index scan backward using by_kind"),
    ];
    for round in 1..=6 {
        bench.write(&format!(
"UPDATE {{t}} SET kind = nullif(kind + 1, 10), code = 'moved', changed = {round}0000 WHERE id % 401 = {round} + 5;
 INSERT INTO {{t}} VALUES ({round}0000, 7, NULL, NULL, {round}0000); DELETE FROM {{t}} WHERE id = {round}07"
));
        bench.db.run(if round % 2 == 0 {
            "VERIFY CACHED TABLE c"
        } else {
            "REFRESH CACHED TABLE c; VERIFY CACHED TABLE c"
        });
        if round == 3 {
            bench.restart();
        }
        for (query, access) in queries {
            bench.assert_plan_has(query, access);
            let at_source = bench.source.rows(&query.replace("FROM c", &format!("FROM {}", bench.table)));
            assert_eq!(bench.db.rows(query), at_source, "{query}");
        }
    }
    bench.assert_plan_has("SELECT id FROM c WHERE kind > 5", "memory scan");
}

#[test]
fn a_load_that_breaks_a_unique_index_fails_and_one_that_moves_a_value_does_not() {
    let mut bench = items();
    bench.db.run("CREATE UNIQUE INDEX u ON c (code)");
    let holder = "SELECT id FROM c WHERE code = 'c1'";
    bench.write(
        "INSERT INTO {t} VALUES (4000, 0, 'c1', NULL, 4000), (4001, 0, NULL, NULL, 4000), (4002, 0, NULL, NULL, 4000)",
    );
    bench.db.fails("REFRESH CACHED TABLE c", "23505", "Key (code)=(c1) already exists");
    assert_eq!((bench.db.row(holder), bench.status("row_count, state")), ("1".into(), "3000|failed".into()));

    // No delta sees this delete.
    bench.after("DELETE FROM {t} WHERE id = 1");
    assert_eq!((bench.db.row(holder), bench.last_load()), ("4000".into(), "FULL|SUCCESS|3|0|1".into()));
    bench.after("UPDATE {t} SET code = CASE id WHEN 2 THEN 'c1' ELSE 'c2' END, changed = 5000 WHERE id IN (2, 4000)");
    assert_eq!((bench.db.row(holder), bench.last_load()), ("2".into(), "INCREMENTAL|SUCCESS|0|2|0".into()));
}
