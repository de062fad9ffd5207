//! Cursors under generated moves and in the extended protocol. `tests/slt/session` has the plain cases.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::rig::{assert_as_postgresql_with_errors, assert_each_as_postgresql};

const FIVE: &str = "SELECT n FROM generate_series(1, 5) AS g(n)";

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
fn a_cursor_takes_parameters_and_is_a_portal() {
    assert_as_postgresql_with_errors(&["34000"], |db| {
        db.query("BEGIN").parse("", &format!("DECLARE c CURSOR FOR {FIVE} WHERE n > $1"), &[]).describe(b'S', "");
        db.bind("", "", &["1"], &[]).execute("", 0).describe(b'P', "c").sync();
        db.parse("f", "FETCH 2 FROM c", &[]).describe(b'S', "f").bind("", "f", &[], &[1]).execute("", 0).sync();
        db.close(b'P', "c").sync().query("FETCH c");
    });
}
