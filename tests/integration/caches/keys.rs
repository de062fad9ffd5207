//! A cache matches keys as its source does.

use super::{BY_STAMP, Bench};
use crate::rig::{Fails, Source, Sql};

#[test]
fn a_key_that_changes_only_its_spelling_stays_one_row() {
    let sources = [(Source::mysql(), "varchar(9)"), (Source::sqlite(), "text COLLATE NOCASE")];
    for (source, ty) in sources.into_iter().chain(Source::sqlserver().map(|source| (source, "nvarchar(9)"))) {
        let mut bench = Bench::new(source, &format!("code {ty} PRIMARY KEY, qty int, changed stamp NULL"));
        bench.write("INSERT INTO {t} VALUES ('ab', 1, '2020-01-01'), ('a-b', 2, '2020-01-01'), ('z', 3, {now})");
        bench.cache(BY_STAMP, "SELECT * FROM {t}");
        let change = "UPDATE {t} SET code = 'AB', qty = 4, changed = {now} WHERE code = 'ab'";
        assert_eq!(bench.after(change), ["AB|4", "a-b|2", "z|3"]);
    }
}

#[test]
fn keys_that_the_source_tells_apart_stay_apart() {
    let mut bench = Bench::new(Source::postgres(), "code text PRIMARY KEY, qty int, changed stamp");
    bench.write("INSERT INTO {t} VALUES ('ab', 1, '2020-01-01'), ('z', 3, {now})");
    bench.cache(BY_STAMP, "SELECT * FROM {t}");
    assert_eq!(bench.after("INSERT INTO {t} VALUES ('AB', 2, {now})"), ["AB|2", "ab|1", "z|3"]);
}

#[test]
fn a_citext_key_is_blind_to_case() {
    let source = Source::postgres();
    source.run("CREATE EXTENSION citext");
    let mut bench = Bench::new(source, "code citext PRIMARY KEY, qty int, changed stamp");
    bench.write("INSERT INTO {t} VALUES ('ab', 1, '2020-01-01'), ('z', 3, {now})");
    bench.cache(BY_STAMP, "SELECT * FROM {t}");
    assert_eq!(bench.after("UPDATE {t} SET code = 'AB', changed = {now} WHERE code = 'ab'"), ["AB|1", "z|3"]);
    for _ in 0..3 {
        assert_eq!(bench.db.row("SELECT qty FROM c WHERE code = 'aB'"), "1");
    }
}

#[test]
fn a_key_that_stops_being_unique_fails_the_load_until_it_is_again() {
    for mut bench in Bench::all("id int, amount int, changed stamp NULL") {
        bench.write("INSERT INTO {t} VALUES (1, 10, '2020-01-01'), (2, 20, {now})");
        bench.cache("incremental_key = 'changed', primary_key = 'id'", "SELECT * FROM {t}");
        bench.write("INSERT INTO {t} VALUES (1, 11, {now})");
        bench.db.fails("REFRESH CACHED TABLE c", "23505", "(id)=(1)");
        assert_eq!(bench.cached(), ["1|10", "2|20"]);
        assert_eq!(bench.after("DELETE FROM {t} WHERE amount = 10"), ["1|11", "2|20"]);
    }
}
