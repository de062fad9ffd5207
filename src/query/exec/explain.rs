//! `EXPLAIN`: the operators that run here, and under them what is sent to each source.
//!
//! ```text
//! Sort: expr=[name ASC NULLS LAST]
//!   ->  Remote query on erp
//!         SQL: SELECT t1.[name] FROM [dbo].[parts] AS t1 WHERE t1.[qty] > @P1
//!         Parameters: 5
//!         Why local: ORDER BY, as the source does not compare nvarchar(40) as PostgreSQL does
//! ```

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::{ExecutionPlan, displayable};
use futures::TryStreamExt;
use regex::Regex;

use super::{Run, Settings};
use crate::error::{Error, Result};
use crate::query::barrier::is_confidential;
use crate::query::pushdown::{RemoteExec, describe_parameters};
use crate::query::subquery::Subplan;
use crate::query::{Engine, Plan};
use crate::work;

/// Operators that only move batches or columns about, which `EXPLAIN` leaves out.
const PLUMBING: [&str; 8] = [
    "BarrierExec",
    "CollectKeysExec",
    "BufferExec",
    "CoalescePartitionsExec",
    "GovernorExec",
    "SeriesExec",
    "ProjectionExec",
    "SortPreservingMergeExec",
];

/// Matches what DataFusion prints for its own sake: column numbers, and how the work is spread over cores.
static CLUTTER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(#\d+)?@\d+|mode=\w+, |, (projection|preserve_partitioning)=\[[^\]]*\]|Exec\b").ok());

/// Matches what a scan of a stored table tells of the rows that it will find.
static COUNTS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r", (rows|chunks|partitions)=\d+( of \d+)?").ok());

impl Engine {
    /// The lines of `EXPLAIN`. Only with `analyze` is anything run.
    pub async fn explain(self: &Arc<Self>, plan: &Plan, analyze: bool) -> Result<Vec<String>> {
        let (run, started) = (Run::new(self, Settings::of(self, plan))?, Instant::now());
        let _stop = run.abandoned.clone().drop_guard();
        let physical = run.physical(&run.prepare(plan.logical.clone(), analyze).await?).await?;
        let planned = started.elapsed();
        let rows = if analyze { Some(count_rows(&run, &physical).await?) } else { None };
        let ran = started.elapsed() - planned;

        let mut lines = Vec::new();
        // The values of subqueries and the rows of each step would tell of rows that a view hides.
        let is_confidential = is_confidential(&plan.logical);
        if is_confidential && analyze {
            describe(&run.physical(&run.prepare(plan.logical.clone(), false).await?).await?, 0, false, &mut lines);
        } else {
            describe(&physical, 0, analyze, &mut lines);
        }
        let mut subplans = Subplan::all_in(&plan.logical);
        while let Some(subplan) = subplans.pop() {
            match async { run.physical(&run.prepare(subplan.plan.clone(), false).await?).await }.await {
                Ok(physical) => {
                    lines.push("Subquery, run first so that its value can go to a source".into());
                    describe(&physical, 1, false, &mut lines);
                }
                Err(_) => lines.push("Subquery, planned for each outer row's values".into()),
            }
            subplans.extend(Subplan::all_in(&subplan.plan));
        }
        if is_confidential && let Some(counts) = &*COUNTS {
            lines.iter_mut().for_each(|line| *line = counts.replace_all(line, "").into_owned());
        }
        if let Some(rows) = rows {
            lines.push(format!("Rows: {rows}"));
            lines.push(format!("Planning time: {}", milliseconds(planned)));
            lines.push(format!("Execution time: {}", milliseconds(ran)));
        }
        Ok(lines)
    }
}

/// Runs a plan and counts its rows. It runs on a task of its own, since a subquery blocks its thread and the caller
/// must be able to cancel.
async fn count_rows(run: &Run, physical: &Arc<dyn ExecutionPlan>) -> Result<usize> {
    let batches = run.stream(Arc::clone(physical))?;
    let counting = batches.try_fold(0, async |rows, batch| Ok::<_, Error>(rows + batch.num_rows()));
    work::spawn(counting).await
}

fn describe(node: &Arc<dyn ExecutionPlan>, depth: usize, analyze: bool, lines: &mut Vec<String>) {
    let first_half = node.downcast_ref::<AggregateExec>().is_some_and(|step| *step.mode() == AggregateMode::Partial);
    let shown = !first_half && !PLUMBING.contains(&node.name());
    if shown {
        let margin = " ".repeat(depth * 6);
        let arrow = margin.get(4..).map(|indent| format!("{indent}->  ")).unwrap_or_default();
        let actual = if analyze { actual(node.as_ref()) } else { None };
        lines.push(format!("{arrow}{}{}", title(node.as_ref()), actual.unwrap_or_default()));
        let details = node.downcast_ref().map(|remote| remote_details(remote, analyze)).unwrap_or_default();
        lines.extend(details.iter().flat_map(|detail| detail.lines()).map(|line| format!("{margin}  {line}")));
    }
    for child in node.children() {
        describe(child, depth + usize::from(shown), analyze, lines);
    }
}

fn title(node: &dyn ExecutionPlan) -> String {
    if node.name() == "RepartitionExec" {
        return "Reshuffle".into();
    }
    let line = displayable(node).one_line().to_string();
    CLUTTER.as_ref().map_or(line.as_str().into(), |clutter| clutter.replace_all(&line, "")).trim_end().to_owned()
}

fn actual(node: &dyn ExecutionPlan) -> Option<String> {
    if let Some(remote) = node.downcast_ref::<RemoteExec>() {
        let sent = remote.sent();
        let (rows, bytes) = sent.iter().fold((0, 0), |(rows, bytes), sent| (rows + sent.rows, bytes + sent.bytes));
        let time = milliseconds(sent.iter().map(|sent| sent.duration()).sum());
        return Some(format!("  (statements={} rows={rows} bytes={bytes} time={time})", sent.len()));
    }
    let metrics = node.metrics()?;
    let time = milliseconds(Duration::from_nanos(metrics.elapsed_compute().unwrap_or(0) as u64));
    let spilled = metrics.spilled_bytes().filter(|bytes| *bytes > 0).map(|bytes| format!(" spilled={bytes}"));
    Some(format!("  (rows={} time={time}{})", metrics.output_rows()?, spilled.unwrap_or_default()))
}

fn remote_details(remote: &RemoteExec, analyze: bool) -> Vec<String> {
    let key = remote.lookup_key();
    let (text, parameters) = match remote.sent().into_iter().next() {
        Some(first) if analyze && key.is_some() => (first.text, first.parameters),
        _ => {
            let statement = remote.statement();
            (statement.text, describe_parameters(&statement.parameters))
        }
    };
    let mut details = vec![format!("SQL: {text}")];
    details.extend((!parameters.is_empty()).then(|| format!("Parameters: {parameters}")));
    details.extend(key.map(|key| format!("Join keys: sent in batches for {key}")));
    details.extend(remote.notes().iter().map(|note| format!("Why local: {note}")));
    details
}

fn milliseconds(time: Duration) -> String {
    format!("{:.3} ms", time.as_secs_f64() * 1e3)
}
