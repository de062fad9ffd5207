//! The runner fails the files that it should, and writes a file anew without hiding a failure.

use std::fs;

use super::script::{Mode, Script};

/// Runs a file with this text, and returns its failures and what it holds afterwards.
fn run(text: &str, mode: Mode) -> (Vec<String>, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("case.slt");
    fs::write(&path, text).unwrap();
    (Script::read(&path).run(mode), fs::read_to_string(path).unwrap())
}

/// Expects a file to fail on PostgreSQL and on linkwire, each time with these words.
#[track_caller]
fn assert_fails_on_both(text: &str, words: &str) {
    let (failures, _) = run(text, Mode::Check);
    assert!(failures.len() == 2 && failures.iter().all(|failure| failure.contains(words)), "{failures:#?}");
}

#[test]
fn null_is_not_the_text_null() {
    assert_fails_on_both("query T\nSELECT 'NULL'\n----\nNULL\n", "is 'NULL'");
    assert_fails_on_both("query T\nSELECT NULL::text\n----\n'NULL'\n", "is NULL");
}

#[test]
fn an_exact_numeric_is_compared_to_its_last_digit() {
    let query = "SELECT 9007199254740993.0000000001\n----\n9007199254740993.0000000002\n";
    assert_fails_on_both(&format!("query R\n{query}"), "is 9007199254740993.0000000001");
    assert_fails_on_both(&format!("query N\n{query}"), "is 9007199254740993.0000000001");
}

#[test]
fn the_same_error_from_both_servers_passes_only_if_it_is_stated() {
    assert_fails_on_both("query I\nSELECT * FROM nowhere\n----\n", "failed with 42P01");
    assert_fails_on_both("query error (22012)\nSELECT * FROM nowhere\n", "failed with 42P01");
    assert_fails_on_both("query error\nSELECT * FROM nowhere\n", "needs its SQLSTATE");
}

#[test]
fn a_column_must_have_the_type_that_it_has_in_postgresql() {
    let record = |label, ty| format!("onlyif {label}\nquery I nosort one\nSELECT 1::{ty} AS n\n----\n1\n\n");
    let (failures, _) = run(&(record("postgres", "int4") + &record("linkwire", "int8")), Mode::Check);
    assert!(failures.len() == 1 && failures[0].contains("but PostgreSQL's are"), "{failures:#?}");
}

#[test]
fn a_misspelt_label_does_not_turn_a_record_off() {
    let (failures, _) = run("onlyif linkwrie\nstatement ok\nSELECT 1\n", Mode::Check);
    assert!(failures.len() == 1 && failures[0].contains("no run reaches"), "{failures:#?}");
}

#[test]
fn an_update_writes_rows_and_states_but_accepts_no_new_error() {
    let broken = "statement ok\nSELECT * FROM nowhere\n";
    let blank = format!("query\nSELECT 1, NULL::text\n\nquery error\nSELECT 1 / 0\n\n{broken}");
    let (failures, text) = run(&blank, Mode::Update);
    let filled = "query IT\nSELECT 1, NULL::text\n----\n1|NULL\n\nquery error (22012)\nSELECT 1 / 0\n\n";
    assert_eq!(text, format!("{filled}{broken}"));
    assert_eq!(failures.len(), 2, "{failures:#?}");
}
