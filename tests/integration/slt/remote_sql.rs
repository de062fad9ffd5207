//! Queries labelled `remote-sql`, whose lines are what each kind of source is sent.
//!
//! Every line starts with its kind of source, and a run checks only the lines of its own.

use sqllogictest::{QueryExpect, Record};

use super::check::Verdict;
use super::column::Letter;

pub const LABEL: &str = "remote-sql";

/// The lines of an `EXPLAIN` that are about the source.
pub fn sent(source: &str, plan: &[String]) -> Vec<String> {
    let line = |line: &String| match line.trim().split_once(": ")? {
        ("SQL", sql) => Some(format!("{source}: {sql}")),
        ("Parameters" | "Why local", _) => Some(format!("{source}:   {}", line.trim())),
        _ => None,
    };
    plan.iter().filter_map(line).collect()
}

/// Compares the source's lines in a record with those of its plan. An update replaces them.
pub fn check(record: &mut Record<Letter>, source: &str, plan: &[String], is_update: bool) -> Verdict {
    let Record::Query { expected: QueryExpect::Results { results, .. }, .. } = record else {
        unreachable!("only a query with results has a label")
    };
    let source_of = |line: &str| line.split(':').next().unwrap_or_default().to_owned();
    let lines = sent(source, plan);
    if is_update {
        results.retain(|line| source_of(line) != source);
        results.extend(lines.clone());
        results.sort_by_key(|line| source_of(line));
    }
    let expected: Vec<String> = results.iter().filter(|line| source_of(line) == source).cloned().collect();
    if lines == expected {
        return Ok(());
    }
    Err(format!("sent\n{}\n  expected\n{}", lines.join("\n"), expected.join("\n")))
}
