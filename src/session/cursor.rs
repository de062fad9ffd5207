//! Cursors. One reads its query's stream only as far as it is fetched.
//!
//! It keeps the rows behind it only if it is declared `SCROLL`.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Session, Status};
use crate::command::{Columns, Outcome, Tag, read};
use crate::error::{Error, Result};
use crate::query::Plan;
use crate::sql::{CursorCommand, Declaration, Direction};
use crate::types::{Batches, Value, batch_bytes};
use crate::work::{self, Meter};
use crate::{bail, error};

/// Cursors, and named portals, that one connection may have open.
pub const MAX_CURSORS: usize = 1_000;

pub struct Cursor {
    pub declaration: Declaration,
    pub columns: Columns,
    /// How many cursors the connection had declared before this one.
    pub number: usize,
    rows: Arc<tokio::sync::Mutex<Rows>>,
    /// That of its `DECLARE`, which each `FETCH` goes on with.
    meter: Option<Meter>,
}

struct Rows {
    /// `None` once it has ended.
    stream: Option<Batches>,
    /// Each with the number of rows before it.
    kept: VecDeque<(i64, RecordBatch)>,
    /// The memory that `kept` may still take, if it is to keep all.
    room: Option<usize>,
    read: i64,
    /// The current row, counted from 1. It is 0 before the first, and `read + 1` after the last.
    position: i64,
    /// A stream that failed must not pass for one that ended.
    failure: Option<Error>,
}

impl Rows {
    /// Reads on until it has the row with this number, and says whether there is one.
    async fn reach(&mut self, row: i64) -> Result<bool> {
        self.failure.clone().map_or(Ok(()), Err)?;
        while self.read < row
            && let Some(mut stream) = self.stream.take()
        {
            // If this is cancelled, the stream is dropped with it, which stops the query.
            self.failure = Some(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the cursor's query was cancelled"));
            let batch = stream.try_next().await;
            let has_more = batch.and_then(|batch| batch.map_or(Ok(false), |batch| self.keep(batch).map(|()| true)));
            self.failure = has_more.as_ref().err().cloned();
            self.stream = has_more?.then_some(stream);
        }
        Ok(self.read >= row)
    }

    fn keep(&mut self, batch: RecordBatch) -> Result<()> {
        match &mut self.room {
            None => self.kept.clear(),
            Some(room) => {
                *room = room.checked_sub(batch_bytes(&batch)).ok_or_else(|| {
                    error!(OUT_OF_MEMORY, "the rows behind a SCROLL cursor need more memory than a query may have")
                        .hint("Declare it NO SCROLL, or raise limits.query_memory in the config.")
                })?;
            }
        }
        let before = self.read;
        self.read += batch.num_rows() as i64;
        self.kept.extend((batch.num_rows() > 0).then_some((before, batch)));
        Ok(())
    }

    /// The batch that holds a row which has been read, and the row's place in it.
    fn locate(&self, row: i64) -> (&RecordBatch, usize) {
        let (before, batch) = &self.kept[self.kept.partition_point(|(before, _)| *before < row) - 1];
        (batch, (row - before - 1) as usize)
    }

    /// Moves by at most `most` rows, backward if that is negative, and returns those that it passed.
    async fn step(&mut self, most: i64) -> Result<Option<RecordBatch>> {
        let next = self.position + most.signum();
        if next < 1 || !self.reach(next).await? {
            self.position = next.clamp(0, self.read + 1);
            return Ok(None);
        }
        let (batch, at) = self.locate(next);
        let rows = if most > 0 {
            batch.slice(at, (batch.num_rows() - at).min(most as usize))
        } else {
            let places = (0..=at as u32).rev().take(most.unsigned_abs() as usize);
            take_record_batch(batch, &UInt32Array::from_iter_values(places))?
        };
        self.position += most.signum() * rows.num_rows() as i64;
        Ok(Some(rows))
    }

    /// Goes to where the rows of a fetch start, and returns how many steps they take.
    async fn aim(&mut self, direction: Direction) -> Result<i64> {
        let row = match direction {
            Direction::Rows(count) if count > 0 || count < 0 && self.room.is_some() => return Ok(count),
            Direction::Rows(offset) | Direction::Relative(offset) => self.position.saturating_add(offset),
            Direction::Absolute(row @ 0..) => row,
            Direction::Absolute(_) if self.room.is_none() => -1,
            Direction::Absolute(back) => self.reach(i64::MAX).await.map(|_| self.read + 1 + back)?,
        };
        if self.room.is_none() && row <= self.position && (row, self.position) != (0, 0) {
            return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward")
                .hint("Declare it with SCROLL option to enable backward scan."));
        }
        self.reach(row).await?;
        self.position = row.saturating_sub(1).clamp(0, self.read);
        Ok(i64::from(row > 0))
    }
}

impl Session {
    /// `bound` is the plan of a cursor that is being declared.
    pub(super) async fn run_cursor_command(
        &mut self,
        command: CursorCommand,
        values: &[Value],
        bound: Option<Plan>,
    ) -> Result<Outcome> {
        match command {
            CursorCommand::Declare(declaration) => self.declare(declaration, values, bound).await,
            CursorCommand::Fetch { name, direction, moves } => self.fetch(&name, direction, moves).await,
            CursorCommand::Close(Some(name)) => {
                self.cursor(&name)?;
                self.close_cursors(|cursor| cursor.declaration.name == name);
                Ok(Outcome::done("CLOSE CURSOR"))
            }
            CursorCommand::Close(None) => {
                self.close_cursors(|_| true);
                Ok(Outcome::done("CLOSE CURSOR ALL"))
            }
        }
    }

    async fn declare(&mut self, declaration: Declaration, values: &[Value], bound: Option<Plan>) -> Result<Outcome> {
        let name = declaration.name.clone();
        if !declaration.hold && self.status() == Status::Idle {
            bail!(NO_ACTIVE_SQL_TRANSACTION, "DECLARE CURSOR can only be used in transaction blocks");
        }
        if self.cursor(&name).is_ok() {
            bail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
        }
        if self.named.lock().cursors.len() >= MAX_CURSORS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a connection can have at most {MAX_CURSORS} open cursors");
        }
        work::check_held()?;
        let room = declaration.scroll.then_some(self.instance.engine.resources.limits.query_memory);
        let cx = self.context();
        let plan = read::locked_plan(&mut self.txn, &cx, (&declaration.query).into(), values, bound).await?;
        let stream = Some(read::rows(&cx, &plan).await?);
        let rows = Rows { stream, kept: VecDeque::new(), room, read: 0, position: 0, failure: None };
        let cursor = Cursor {
            declaration,
            columns: plan.columns.into(),
            number: self.declared,
            rows: Arc::new(rows.into()),
            meter: Meter::current(),
        };
        self.declared += 1;
        self.named.lock().cursors.insert(name, Arc::new(cursor));
        Ok(Outcome::done("DECLARE CURSOR"))
    }

    pub fn cursor(&self, name: &str) -> Result<Arc<Cursor>> {
        let cursor = self.named.lock().cursors.get(name).cloned();
        cursor.ok_or_else(|| error!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist"))
    }

    async fn fetch(&self, name: &str, direction: Direction, moves: bool) -> Result<Outcome> {
        let cursor = self.cursor(name)?;
        if let Some(meter) = &cursor.meter {
            meter.resume();
        }
        let steps = cursor.rows.lock().await.aim(direction).await?;
        let batches = stream::try_unfold((cursor.rows.clone(), steps), async |(rows, steps)| {
            let batch = if steps == 0 { None } else { rows.lock().await.step(steps).await? };
            let passed = batch.as_ref().map_or(0, RecordBatch::num_rows) as i64;
            Ok(batch.map(|batch| (batch, (rows, steps - steps.signum() * passed))))
        });
        if moves {
            return Ok(Outcome::Done(Tag::Move.after(count_rows(batches.boxed()).await?)));
        }
        Ok(Outcome::Rows(batches.boxed(), cursor.columns.clone(), Tag::Fetch))
    }

    pub fn close_cursors(&self, is_closed: impl Fn(&Cursor) -> bool) {
        let closed: Vec<_> = self.named.lock().cursors.extract_if(|_, cursor| is_closed(cursor)).collect();
        drop(closed);
    }
}

pub async fn count_rows(batches: Batches) -> Result<usize> {
    batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await
}
