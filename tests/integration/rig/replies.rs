//! Compares linkwire's replies with PostgreSQL's, message by message.

use super::{Linkwire, Raw, Source};

/// Expects linkwire and PostgreSQL to give the same replies to a script's messages, and no error.
#[track_caller]
pub fn assert_as_postgresql(script: impl Fn(&mut Raw)) {
    assert_as_postgresql_with_errors(&[], script);
}

/// Expects the same replies from both servers, among them errors with just these SQLSTATEs, in this order.
#[track_caller]
pub fn assert_as_postgresql_with_errors(states: &[&str], script: impl Fn(&mut Raw)) {
    let linkwire = Linkwire::start();
    let oracle = Source::oracle();
    let [ours, theirs] = [linkwire.raw(), oracle.raw()].map(|mut client| {
        script(&mut client);
        client.finish()
    });
    assert_eq!(errors(&theirs), states, "PostgreSQL's errors are not the stated ones");
    assert_eq!(ours, theirs);
}

/// Expects the same replies and no error for simple queries, which are sent one by one so that a difference is named.
#[track_caller]
pub fn assert_each_as_postgresql(queries: impl IntoIterator<Item = impl AsRef<str>>) {
    let linkwire = Linkwire::start();
    let oracle = Source::oracle();
    let mut clients = [linkwire.raw(), oracle.raw()];
    let mut differences = Vec::new();
    for query in queries {
        let query = query.as_ref();
        let [ours, theirs] = clients.each_mut().map(|client| client.query(query).replies());
        if !errors(&theirs).is_empty() {
            differences.push(format!("{query}\n  failed on PostgreSQL: {theirs:?}"));
        } else if ours != theirs {
            differences.push(format!("{query}\n  gave     {ours:?}\n  expected {theirs:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn errors(replies: &[String]) -> Vec<&str> {
    replies.iter().filter_map(|reply| reply.strip_prefix("error ")).collect()
}

#[test]
#[should_panic(expected = "not the stated ones")]
fn a_script_with_an_unstated_error_fails() {
    assert_as_postgresql(|db| {
        db.query("SELECT * FROM nowhere");
    });
}

#[test]
#[should_panic(expected = "failed on PostgreSQL")]
fn a_list_of_queries_with_an_error_fails() {
    assert_each_as_postgresql(["SELECT * FROM nowhere"]);
}
