//! `DECLARE`, `FETCH`, `MOVE` and `CLOSE`.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::rig::{Fails, Linkwire, Source, Sql, assert_as_postgresql, assert_each_as_postgresql};

const FIVE: &str = "SELECT n FROM generate_series(1, 5) AS g(n)";

#[track_caller]
fn assert_script(script: &str) {
    assert_each_as_postgresql(script.replace("{five}", FIVE).split('|'));
}

#[test]
fn a_plain_cursor_only_goes_forward() {
    assert_script(
        "DECLARE c CURSOR FOR {five}|BEGIN|DECLARE c NO SCROLL CURSOR FOR {five}|FETCH 0 c|FETCH c|MOVE 2 IN c|\
         FETCH ABSOLUTE 4 FROM c|FETCH FORWARD ALL c|FETCH NEXT c|MOVE c|SAVEPOINT a|DECLARE c CURSOR FOR {five}|\
         ROLLBACK TO a|MOVE PRIOR c|ROLLBACK TO a|CLOSE c|FETCH c|ROLLBACK|CLOSE c|\
         BEGIN|DECLARE b BINARY CURSOR FOR {five}|FETCH 2 b|CLOSE ALL|FETCH b",
    );
}

#[test]
fn a_scroll_cursor_moves_as_postgres_moves_it() {
    let mut dice = StdRng::seed_from_u64(1);
    let mut script = vec!["BEGIN".to_owned()];
    // The longest spans several batches.
    for rows in [0, 1, 7, 20_000] {
        script.push(format!("CLOSE ALL; DECLARE c SCROLL CURSOR FOR SELECT n FROM generate_series(1, {rows}) AS g(n)"));
        for _ in 0..100 {
            let (near, far) = (dice.random_range(-3..=3), dice.random_range(-rows - 2..=rows + 2));
            let moves = [
                format!("FETCH {} c", ["NEXT", "PRIOR", "FIRST", "LAST"].choose(&mut dice).unwrap()),
                format!("FETCH {} {near} c", ["FORWARD", "BACKWARD", "RELATIVE", ""].choose(&mut dice).unwrap()),
                format!("FETCH {} {far} c", ["ABSOLUTE", "RELATIVE"].choose(&mut dice).unwrap()),
                format!("MOVE {} {far} c", ["FORWARD", "BACKWARD", "ABSOLUTE"].choose(&mut dice).unwrap()),
                format!("MOVE {} ALL c", ["FORWARD", "BACKWARD"].choose(&mut dice).unwrap()),
            ];
            script.push(moves.choose(&mut dice).unwrap().clone());
        }
    }
    script.push("MOVE ABSOLUTE 8195 c; FETCH BACKWARD 6 c; FETCH FORWARD 6 c".into());
    assert_each_as_postgresql(script);
}

#[test]
fn only_a_held_cursor_outlasts_its_transaction() {
    let listing = "SELECT name, is_holdable, is_binary, is_scrollable FROM pg_cursors ORDER BY 1";
    assert_script(&format!(
        "BEGIN|DECLARE held SCROLL CURSOR WITH HOLD FOR {{five}}|DECLARE brief NO SCROLL CURSOR FOR {{five}}|\
         FETCH 2 held|{listing}|COMMIT|{listing}|FETCH brief|FETCH 2 held|BEGIN|FETCH FIRST held|\
         DECLARE undone CURSOR WITH HOLD FOR {{five}}|ROLLBACK|FETCH held|FETCH undone|\
         BEGIN|SAVEPOINT a|DECLARE inner_one CURSOR FOR {{five}}|ROLLBACK TO a|FETCH inner_one|ROLLBACK|\
         DECLARE alone CURSOR WITH HOLD FOR {{five}}|FETCH alone|DISCARD ALL|{listing}"
    ));
}

#[test]
fn a_cursor_takes_parameters_and_is_a_portal() {
    assert_as_postgresql(|db| {
        db.query("BEGIN").parse("", &format!("DECLARE c CURSOR FOR {FIVE} WHERE n > $1"), &[]).describe(b'S', "");
        db.bind("", "", &["1"], &[]).execute("", 0).describe(b'P', "c").sync();
        db.parse("f", "FETCH 2 FROM c", &[]).describe(b'S', "f").bind("", "f", &[], &[1]).execute("", 0).sync();
        db.close(b'P', "c").sync().query("FETCH c");
    });
}

#[test]
fn a_cursor_reads_its_source_only_as_far_as_it_is_fetched() {
    let (linkwire, source) = (Linkwire::start(), Source::postgres());
    let mut db = linkwire.connect();
    db.run(&source.link("pg"));
    let endless = "OPENQUERY(pg, 'SELECT generate_series(1, 2000000000) AS n')";
    db.run(&format!("BEGIN; DECLARE c CURSOR FOR SELECT * FROM {endless}"));
    assert_eq!(db.rows("FETCH c; MOVE 20000 c; FETCH c; COMMIT"), ["1", "20002"]);
}

#[test]
fn a_cursor_that_failed_does_not_pass_for_one_that_ended() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("DECLARE c CURSOR WITH HOLD FOR SELECT 1 / (n - 50000) FROM generate_series(1, 60000) AS g(n)");
    db.fails("MOVE ALL c", "22012", "");
    db.fails("FETCH c", "22012", "");
}
