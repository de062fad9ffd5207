//! T-SQL's cursors. One holds the rows that its query had when it was opened.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, stream};

use super::{Execution, Interpreter, ResultSet};
use crate::command::{Columns, read};
use crate::error::{Error, Result};
use crate::query::Variables;
use crate::sql::script::CursorOp;
use crate::sql::{Expressions, Query};
use crate::types::{SqlType, batch_bytes};
use crate::work::{self, Meter};
use crate::{bail, error};

const MAX_CURSORS: usize = 1_000;

pub type Cursors = HashMap<String, Cursor>;

#[derive(Clone)]
pub struct Cursor {
    query: Query,
    /// As they were when it was declared.
    variables: Arc<Variables>,
    scrolls: bool,
    rows: Option<Arc<Rows>>,
    /// The current row, counted from 1. It is 0 before the first, and one more than their count after the last.
    position: usize,
}

struct Rows {
    columns: Columns,
    /// Each with the number of rows before it.
    batches: Vec<(usize, RecordBatch)>,
    count: usize,
    _meter: Option<Meter>,
}

impl Interpreter<'_> {
    pub(super) async fn cursor_step(
        &mut self,
        execution: &mut Execution,
        name: &str,
        op: &CursorOp,
    ) -> Result<Option<ResultSet>> {
        if self.settings().fmtonly {
            // There is no row to go round a loop for.
            self.host.scripts_mut().fetch_status = -1;
            return Ok(None);
        }
        match op {
            CursorOp::Declare { query, is_local, scrolls } => {
                let frame = execution.top()?;
                let cursor = Cursor {
                    query: query.clone(),
                    variables: frame.variables.clone(),
                    scrolls: *scrolls,
                    rows: None,
                    position: 0,
                };
                let all = if *is_local { &mut frame.cursors } else { &mut self.host.scripts_mut().cursors };
                if all.contains_key(name) && !name.starts_with('@') {
                    bail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
                }
                if all.len() >= MAX_CURSORS {
                    bail!(PROGRAM_LIMIT_EXCEEDED, "a connection can have at most {MAX_CURSORS} cursors");
                }
                all.insert(name.into(), cursor);
            }
            CursorOp::Open => self.open(execution, name).await?,
            CursorOp::Fetch { count, is_absolute, into } => {
                return self.fetch(execution, name, count, *is_absolute, into).await;
            }
            CursorOp::Close => _ = self.cursor(execution, name)?.rows.take().ok_or_else(|| not_open(name))?,
            CursorOp::Deallocate => {
                self.cursor(execution, name)?;
                if execution.top()?.cursors.remove(name).is_none() {
                    self.host.scripts_mut().cursors.remove(name);
                }
            }
        }
        self.counters().set_rows(0);
        Ok(None)
    }

    fn cursor<'c>(&'c mut self, execution: &'c mut Execution, name: &str) -> Result<&'c mut Cursor> {
        let found = execution.top()?.cursors.get_mut(name).or_else(|| self.host.scripts_mut().cursors.get_mut(name));
        found.ok_or_else(|| error!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist"))
    }

    async fn open(&mut self, execution: &mut Execution, name: &str) -> Result<()> {
        let Cursor { query, variables, rows: None, .. } = self.cursor(execution, name)?.clone() else {
            bail!(INVALID_CURSOR_STATE, "cursor \"{name}\" is open already");
        };
        let mut cx = self.host.context();
        cx.script.iter_mut().for_each(|script| script.variables = variables.clone());
        let plan = read::locked_plan(self.host.txn_mut(), &cx, (&query).into(), execution.parameters(), None).await?;
        let (mut batches, mut count, mut bytes) = (Vec::new(), 0, 0);
        for batch in read::collect(&cx, read::rows(&cx, &plan).await?, "a cursor").await? {
            let (before, rows) = (count, batch.num_rows());
            (count, bytes) = (count + rows, bytes + batch_bytes(&batch));
            batches.extend((rows > 0).then_some((before, batch)));
        }
        work::count(-bytes.cast_signed());
        let rows = Rows { columns: plan.columns.into(), batches, count, _meter: Meter::holding(bytes) };
        work::check_held()?;
        self.host.scripts_mut().cursor_rows = count;
        let cursor = self.cursor(execution, name)?;
        (cursor.rows, cursor.position) = (Some(Arc::new(rows)), 0);
        Ok(())
    }

    async fn fetch(
        &mut self,
        execution: &mut Execution,
        name: &str,
        count: &Expressions,
        is_absolute: bool,
        into: &[String],
    ) -> Result<Option<ResultSet>> {
        // A loop that tests it must end after an error.
        self.host.scripts_mut().fetch_status = -1;
        let count = self
            .evaluate(execution, count, &[SqlType::Int8])
            .await?
            .and_then(|mut row| i64::try_from(row.pop()?.scalar).ok());
        let (cursor, count) = (self.cursor(execution, name)?, count.unwrap_or(0));
        let rows = cursor.rows.clone().ok_or_else(|| not_open(name))?;
        if !cursor.scrolls && (is_absolute || count != 1) {
            bail!(INVALID_CURSOR_STATE, "cursor \"{name}\" can only fetch the next row: declare it with SCROLL");
        }
        if !into.is_empty() && into.len() != rows.columns.len() {
            bail!(
                INVALID_CURSOR_STATE,
                "FETCH needs a variable for each of the cursor's {} columns",
                rows.columns.len()
            );
        }
        let from = if !is_absolute {
            cursor.position
        } else if count < 0 {
            rows.count + 1
        } else {
            0
        };
        cursor.position = from.saturating_add_signed(count as isize).min(rows.count + 1);
        let row = cursor.position.checked_sub(1).filter(|row| *row < rows.count).map(|row| {
            let (before, batch) = &rows.batches[rows.batches.partition_point(|(before, _)| *before <= row) - 1];
            batch.slice(row - before, 1)
        });
        if let Some(row) = &row {
            self.assign_row(execution, into, &rows.columns, row, 0).await?;
            self.host.scripts_mut().fetch_status = 0;
        }
        self.counters().set_rows(row.iter().len());
        Ok(into.is_empty().then(|| (stream::iter(row.map(Ok)).boxed(), rows.columns.clone())))
    }
}

fn not_open(name: &str) -> Error {
    error!(INVALID_CURSOR_STATE, "cursor \"{name}\" is not open")
}
