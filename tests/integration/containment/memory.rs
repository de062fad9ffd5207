//! Work that passes a small budget spills or fails, and the process stays near its size.

use super::{MAX_RESIDENT, list, small_server};
use crate::rig::{Fails, Linkwire, Sql, eventually};

#[test]
fn no_number_in_a_statement_sizes_an_allocation() {
    let linkwire = small_server();
    let mut ann = linkwire.new_user("ann");
    for n in ["2147483647", "100000000000000", "9223372036854775807"] {
        for query in [
            format!("SELECT DISTINCT g FROM generate_series(1, 2) g ORDER BY 1 LIMIT {n}"),
            format!("SELECT max(g) FROM generate_series(1, 2) g GROUP BY g ORDER BY 1 LIMIT {n}"),
            format!("SELECT * FROM generate_series(1, {n}) LIMIT 2"),
            format!("SELECT count(*) OVER (ORDER BY g ROWS {n} PRECEDING) FROM generate_series(1, 2) g"),
        ] {
            assert_eq!(ann.rows(&query), ["1", "2"], "{query}");
        }
    }
    assert!(linkwire.take_peak_memory() < MAX_RESIDENT);
}

#[test]
fn large_work_spills_or_takes_smaller_batches() {
    let linkwire = small_server();
    let mut ann = linkwire.new_user("ann");
    let wide = "(SELECT repeat('x', 20000) || g AS t FROM generate_series(1, 5000) g";
    let one_wide = "(SELECT repeat('x', 300000) || h AS t, h FROM generate_series(1, 1) h OFFSET 0) a";
    for (query, answer) in [
        (format!("SELECT right(t, 4) FROM {wide} ORDER BY 1 OFFSET 4999) x"), "x999"),
        (format!("SELECT count(t) FROM {wide} ORDER BY 1 LIMIT 4000) x"), "4000"),
        (format!("SELECT count(*) FROM (SELECT DISTINCT t FROM {wide}) x) y"), "5000"),
        (format!("SELECT count(DISTINCT t), count(*), sum(DISTINCT length(t)) FROM {wide}) x"), "5000|5000|80010"),
        (format!("SELECT max(length(t || g)) FROM {one_wide} JOIN generate_series(1, 4000) g ON h = g % 2"), "300005"),
        (format!("SELECT max(length(t || g)) FROM {one_wide}, generate_series(h, 2000) g"), "300005"),
        (format!("SELECT count(t || e) FROM {one_wide}, unnest(string_to_array(left(t, 2000), NULL)) e"), "2000"),
    ] {
        assert_eq!(ann.row(&query), answer, "{query}");
        assert!(linkwire.take_peak_memory() < MAX_RESIDENT, "{query}");
    }
    eventually(|| std::fs::read_dir(linkwire.data_folder().join("spill")).unwrap().count(), 0);
}

/// Sorts about 200 MB, and waits for that memory to go back while it calls `meanwhile`, which takes so many MB.
fn hands_back_a_large_sort(linkwire: &Linkwire, taken: usize, mut meanwhile: impl FnMut()) {
    let mut db = linkwire.connect();
    db.run("SELECT count(*) OVER () FROM generate_series(1, 10)");
    let before = linkwire.take_peak_memory();
    assert_eq!(db.row(&last_of_sorted(1_000_000)), "x999999");
    assert!(linkwire.take_peak_memory() > before + 150);
    let is_back = || {
        meanwhile();
        linkwire.take_peak_memory() < before + 60 + taken
    };
    eventually(is_back, true);
}

fn last_of_sorted(count: usize) -> String {
    let rows = format!("SELECT repeat('x', 200) || g AS t FROM generate_series(1, {count}) g");
    format!("SELECT right(t, 7) FROM ({rows}) x ORDER BY t OFFSET {count} - 1")
}

#[test]
fn a_quiet_server_hands_back_what_a_query_has_freed() {
    hands_back_a_large_sort(&Linkwire::start(), 0, || ());
}

#[test]
fn small_sorts_do_not_keep_it() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    hands_back_a_large_sort(&linkwire, 0, || assert_eq!(db.row(&last_of_sorted(20_000)), "xxx9999"));
}

#[test]
fn a_server_that_is_short_of_room_hands_it_back_between_large_queries_too() {
    let linkwire = Linkwire::with_config("[limits]\nmemory = '1100MB'\nquery_memory = '500MB'");
    let mut db = linkwire.connect();
    hands_back_a_large_sort(&linkwire, 70, || assert_eq!(db.row(&last_of_sorted(100_000)), "xx99999"));
}

#[test]
fn the_allocator_leaves_huge_pages_allowed() {
    let linkwire = Linkwire::start();
    let allows = |pid: u32| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("THP_enabled:\t1");
    assert!(allows(linkwire.pid()) || !allows(std::process::id()));
}

#[test]
fn whatever_grows_with_its_input_counts() {
    let linkwire = small_server();
    linkwire.new_user("ann");
    let in_list = |count| list(count, |_| "1".into(), ",");
    let cursor = "SCROLL CURSOR FOR SELECT repeat('x', 1000) || g FROM generate_series(1, 16000) g";
    for script in [
        "SELECT max(cardinality(a)) FROM (SELECT array_agg(g) OVER () a FROM generate_series(1, 50000) g) x".into(),
        "SELECT min(a) FROM (SELECT max(repeat('x', 1000000 / g / g)) OVER () a FROM generate_series(1, 5000) g) x"
            .into(),
        "SELECT cardinality(array_agg(repeat('x', 1000) || g)) FROM generate_series(1, 1000000) g".into(),
        "SELECT length(('[' || repeat('1,', 10000000) || '1]')::jsonb::text)".into(),
        "SELECT cardinality(('{' || repeat('1,', 8000000) || '1}')::numeric[])".into(),
        format!("SELECT {}", list(100, |_| "'a'::char(10000000)".into(), ",")),
        format!("SELECT {} FROM (SELECT repeat('x', 3000000) x) t", list(300, |_| "x".into(), ",")),
        "CREATE TEMP TABLE t AS SELECT generate_series(1, 9000); ALTER TABLE t ADD a text DEFAULT repeat('x', 100000)"
            .into(),
        "DECLARE @v text = 'x' WHILE 1 = 1 SET @v = left(@v + @v + @v, 2000000000) + repeat('x', 30000000)".into(),
        list(20, |n| format!("DECLARE @v{n} text = repeat('x', 20000000)"), " "),
        format!("BEGIN; {}", list(20, |n| format!("DECLARE c{n} {cursor}; MOVE LAST IN c{n}"), ";")),
        format!("SELECT 1 IN ({})", in_list(3_000_000)),
        format!("DECLARE @a int {}", "SET @a = 1 ".repeat(1_000_000)),
    ] {
        let error = linkwire.connect_as("ann").try_rows(&script).map(|rows| rows.len()).expect_err(&script[..60]);
        assert_eq!(error.code().code(), "53200", "{script:.200}: {error}");
        assert!(linkwire.take_peak_memory() < MAX_RESIDENT, "{script:.200}");
    }
    let mut ann = linkwire.connect_as("ann");
    let text = "x".repeat(2_000_000);
    let refusal = (0..200).find_map(|n| ann.try_rows(&format!("PREPARE p{n} AS SELECT '{text}'")).err());
    assert_eq!(refusal.unwrap().code().code(), "53200");
    assert_eq!(ann.row("DEALLOCATE ALL; SELECT length(repeat('x', 10000000))"), "10000000");
}

#[test]
fn spill_files_have_a_limit_of_which_a_user_gets_half() {
    let linkwire = Linkwire::with_config("[limits]\nquery_memory = '16MB'\nspill_size = '100MB'");
    let sorted = |rows| {
        format!(
            "SELECT length(t) FROM (SELECT repeat('x', 2000) || g t FROM generate_series(1, {rows}) g ORDER BY 1 OFFSET {rows}) x"
        )
    };
    linkwire.new_user("ann").fails(&sorted(30_000), "53400", "limits.spill_size");
    eventually(|| std::fs::read_dir(linkwire.data_folder().join("spill")).unwrap().count(), 0);
    linkwire.connect().run(&sorted(30_000));
    linkwire.connect().fails(&sorted(90_000), "53400", "limits.spill_size");
}

#[test]
fn a_user_at_the_servers_limit_leaves_room_for_others() {
    let linkwire = Linkwire::with_config("[limits]\nmemory = '200MB'\nquery_memory = '32MB'\ncache_memory = '64MB'");
    let mut held = vec![linkwire.new_user("ann")];
    let hold = "BEGIN; DECLARE c SCROLL CURSOR FOR SELECT repeat('x', 1000) || g FROM generate_series(1, 15000) g; MOVE LAST c";
    let refusal = loop {
        assert!(held.len() < 12, "twelve times 15 MB is more than half of 200");
        match held.last_mut().unwrap().try_rows(hold) {
            Ok(_) => held.push(linkwire.connect_as("ann")),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.code().code(), "53200");
    linkwire.new_user("bob").run(hold);
}

#[test]
fn a_full_connection_can_close_what_it_holds() {
    let linkwire = Linkwire::with_config("limits.query_memory = '1MB'");
    let mut ann = linkwire.new_user("ann");
    let mut names = 0..;
    for size in [1_000_000, 10_000, 1] {
        let text = "x".repeat(size);
        let refusal = names.find_map(|n| ann.try_rows(&format!("PREPARE p{n} AS SELECT '{text}'")).err());
        assert_eq!(refusal.unwrap().code().code(), "53200");
    }
    assert_eq!(ann.row("DEALLOCATE ALL; SELECT length(repeat('x', 1000000))"), "1000000");
}
