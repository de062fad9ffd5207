//! One file: its runs, and its records in each of them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use sqllogictest::{Condition, Connection, Location, QueryExpect, Record, RetryConfig};

use super::check::{self, Verdict};
use super::column::Letter;
use super::run::{Engine, Run};
use super::target::Target;
use super::{remote_sql, update};
use crate::rig::Response;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Makes the runs that need no SQL Server.
    Check,
    /// Makes the same runs, and writes the file anew.
    Update,
    /// Makes the runs on a SQL Server, and those on PostgreSQL that they are compared with.
    CheckOnSqlServer,
}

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
    is_query: bool,
    /// The label of a query.
    label: Option<String>,
}

impl Request {
    fn of(record: &Record<Letter>) -> Option<Self> {
        let label = match record {
            Record::Query { expected: QueryExpect::Results { label, .. }, .. } => label.clone(),
            _ => None,
        };
        let is_query = matches!(record, Record::Query { .. });
        match record.clone() {
            Record::Statement { loc, conditions, connection, sql, retry, .. }
            | Record::Query { loc, conditions, connection, sql, retry, .. } => {
                Some(Self { location: loc, conditions, connection, sql, retry, is_query, label })
            }
            _ => None,
        }
    }

    fn is_remote_sql(&self) -> bool {
        self.label.as_deref() == Some(remote_sql::LABEL)
    }

    fn is_in(&self, run: &Run) -> bool {
        let can_answer =
            if self.is_remote_sql() { run.explained_source().is_some() } else { !(self.is_query && run.is_scripted()) };
        can_answer && run.meets(&self.conditions)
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

    /// Makes the file's runs in order, and returns the failures.
    pub fn run(mut self, mode: Mode) -> Vec<String> {
        let mut runs = self.runs();
        let mut failures = self.unreachable_records(&runs);
        match mode {
            Mode::Check | Mode::Update => runs.retain(|run| !run.needs_sqlserver()),
            Mode::CheckOnSqlServer => {
                runs.truncate(runs.iter().rposition(Run::needs_sqlserver).map_or(0, |last| last + 1));
                runs.retain(|run| run.needs_sqlserver() || run.engine == Engine::Postgres);
            }
        }
        if mode == Mode::Update {
            self.stale = (0..self.records.len()).collect();
        }
        for run in &runs {
            failures.extend(self.make_run(run, mode));
        }
        if mode == Mode::Update {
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
        let unreachable = requests.filter(|request| !runs.iter().any(|run| request.is_in(run)));
        unreachable.map(|request| format!("{}: no run reaches this record", request.location)).collect()
    }

    fn make_run(&mut self, run: &Run, mode: Mode) -> Vec<String> {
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
            if !request.is_in(run) {
                continue;
            }
            let verdict = if request.is_remote_sql() {
                let plan = target.explain(&request.connection, &request.sql);
                let source = run.explained_source().unwrap();
                plan.and_then(|plan| remote_sql::check(&mut self.records[at], source, &plan, mode == Mode::Update))
            } else {
                self.make_request(at, &request, run, &mut target)
            };
            if let Err(why) = verdict {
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
        if run.has("check=describe") && request.is_query && response.error.is_none() {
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
