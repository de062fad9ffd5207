//! One file: its runs, and its records in each of them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use sqllogictest::{Condition, Connection, Location, QueryExpect, Record, RetryConfig};

use super::check::{self, Verdict};
use super::column::Letter;
use super::run::{Engine, Run};
use super::target::Target;
use super::update;
use crate::rig::Response;

pub struct Script {
    path: PathBuf,
    records: Vec<Record<Letter>>,
    /// The responses in the latest run on PostgreSQL, by [`Request::key`].
    postgres: HashMap<String, Response>,
    /// The records that are still to be written anew. Each takes its result from the first run that reaches it.
    stale: HashSet<usize>,
}

/// What a `statement` and a `query` have in common.
struct Request {
    location: Location,
    conditions: Vec<Condition>,
    connection: Connection,
    sql: String,
    retry: Option<RetryConfig>,
    /// The label of a query.
    label: Option<String>,
}

impl Request {
    fn of(record: &Record<Letter>) -> Option<Self> {
        let label = match record {
            Record::Query { expected: QueryExpect::Results { label, .. }, .. } => label.clone(),
            _ => None,
        };
        match record.clone() {
            Record::Statement { loc, conditions, connection, sql, retry, .. }
            | Record::Query { loc, conditions, connection, sql, retry, .. } => {
                Some(Self { location: loc, conditions, connection, sql, retry, label })
            }
            _ => None,
        }
    }

    /// Names the PostgreSQL response to compare with. Queries with one label share it.
    fn key(&self) -> String {
        self.label.clone().unwrap_or_else(|| self.location.to_string())
    }
}

impl Script {
    pub fn read(path: &Path) -> Self {
        let records = sqllogictest::parse_file(path).unwrap_or_else(|error| panic!("{error}"));
        Self { path: path.into(), records, postgres: HashMap::new(), stale: HashSet::new() }
    }

    /// Makes the runs that are `wanted`, in order, and returns the failures.
    pub fn run(mut self, wanted: fn(&Run) -> bool) -> Vec<String> {
        let runs = self.runs();
        let mut failures = self.unreachable_records(&runs);
        let is_update = std::env::var_os("LINKWIRE_UPDATE_GOLDEN").is_some();
        if is_update {
            self.stale = (0..self.records.len()).collect();
        }
        for run in runs.iter().filter(|run| wanted(run)) {
            failures.extend(self.make_run(run));
        }
        if is_update {
            update::write(&self.path, &self.records);
        }
        failures
    }

    /// The `# run:` lines, or else PostgreSQL and then linkwire.
    fn runs(&self) -> Vec<Run> {
        let comments = self.records.iter().flat_map(|record| match record {
            Record::Comment(lines) => lines.as_slice(),
            _ => &[],
        });
        let runs: Vec<Run> = comments.filter_map(|line| line.strip_prefix(" run:")).map(Run::parse).collect();
        if runs.is_empty() { vec![Run::parse("postgres"), Run::parse("linkwire")] } else { runs }
    }

    /// A misspelt label must not turn a record off.
    fn unreachable_records(&self, runs: &[Run]) -> Vec<String> {
        let requests = self.records.iter().filter_map(Request::of);
        let unreachable = requests.filter(|request| !runs.iter().any(|run| run.meets(&request.conditions)));
        unreachable.map(|request| format!("{}: no run meets this record's conditions", request.location)).collect()
    }

    fn make_run(&mut self, run: &Run) -> Vec<String> {
        let mut target = Target::start(run);
        let mut failures = Vec::new();
        if run.engine == Engine::Postgres {
            self.postgres.clear();
        }
        for at in 0..self.records.len() {
            let Some(request) = Request::of(&self.records[at]) else {
                obey(&self.records[at], run, &mut target);
                continue;
            };
            if run.meets(&request.conditions)
                && let Err(why) = self.make_request(at, &request, run, &mut target)
            {
                failures.push(format!("{} [{run}]\n{}\n  {why}", request.location, request.sql));
            }
        }
        failures
    }

    fn make_request(&mut self, at: usize, request: &Request, run: &Run, target: &mut Target) -> Verdict {
        let record = &mut self.records[at];
        let mut response = target.send(&request.connection, &request.sql);
        if let Some(retry) = &request.retry {
            for _ in 1..retry.attempts {
                if check::against_record(record, &response, run).is_ok() {
                    break;
                }
                std::thread::sleep(retry.backoff);
                response = target.send(&request.connection, &request.sql);
            }
        }
        if run.engine == Engine::Postgres {
            self.postgres.insert(request.key(), response.clone());
        }
        let postgres = self.postgres.get(&request.key());
        if self.stale.remove(&at) {
            update::expect(record, postgres.unwrap_or(&response));
        }
        check::against_record(record, &response, run)?;
        if let Some(postgres) = postgres {
            check::against_postgres(record, &response, postgres, run)?;
        }
        if run.has("check=describe") && matches!(record, Record::Query { .. }) && response.error.is_none() {
            check::described_alike(&response, &target.describe(&request.connection, &request.sql))?;
        }
        Ok(())
    }
}

/// Carries out a record that is not SQL.
fn obey(record: &Record<Letter>, run: &Run, target: &mut Target) {
    match record {
        Record::System { conditions, .. } if !run.meets(conditions) => {}
        Record::System { command, .. } if command == "restart" => target.restart(),
        Record::System { command, .. } if command == "disconnect" => target.disconnect(),
        Record::Include { .. }
        | Record::Injected(_)
        | Record::Condition(_)
        | Record::Connection(_)
        | Record::Comment(_)
        | Record::Newline => {}
        _ => panic!("this record is not supported: {record}"),
    }
}
