//! Running a plan that writes to a linked server.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Run, Settings, retry};
use crate::error::Result;
use crate::query::pushdown::Returning;
use crate::query::pushdown::{History, Verb, Write};
use crate::query::{Engine, Plan};
use crate::source::RemoteStatement;
use crate::types::Batches;
use crate::types::arrow_schema;
use crate::{bail, error};

impl Engine {
    /// Where one user's remote statements are sent, so that `linkwire.remote_queries` has them.
    pub fn history_of(&self, user: &str) -> Arc<History> {
        self.history.of(user, false)
    }

    /// Returns the number of rows, and those of `RETURNING`. It may take several statements, so `write.server` must be a transaction's.
    pub async fn write_remote(self: &Arc<Self>, plan: &Plan, write: &Write) -> Result<(u64, Vec<RecordBatch>)> {
        let settings = Settings::of(self, plan);
        let history = settings.history.clone();
        let (mut count, mut returned) = (0, Vec::new());
        if write.verb == Verb::Insert {
            let mut batches = retry::start(self, settings, plan.logical.clone()).await?;
            // A later read of the same server must not see the rows that this statement has added.
            if write.rereads {
                batches = stream::iter(self.collect(batches).await?).map(Ok).boxed();
            }
            while let Some(batch) = batches.try_next().await? {
                for statement in write.insertions(&batch)? {
                    count += send(&history, write, statement, &mut returned).await?;
                }
            }
            return Ok((count, returned));
        }
        let run = Run::new(self, settings)?;
        let settled = run.settle(plan.logical.clone(), true).await?;
        if let Some(statement) = write.whole(&settled).filter(|_| plan.pushdown) {
            return Ok((send(&history, write, statement, &mut returned).await?, returned));
        }
        for (statement, expected) in write.row_by_row(&self.collect(run.start(settled).await?).await?)? {
            let found = send(&history, write, statement, &mut returned).await?;
            if found < expected {
                return Err(error!(T_R_SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
                    .detail(format!(
                        "Rows of \"{}\" changed after they were read, or the source passed over them.",
                        write.table.path.join(".")
                    ))
                    .hint("Run the transaction again."));
            }
            count += found;
        }
        Ok((count, returned))
    }

    async fn collect(&self, mut batches: Batches) -> Result<Vec<RecordBatch>> {
        // Each value is then held on its own, and again in a statement.
        const BYTES_PER_VALUE: usize = 256;
        let (mut all, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            bytes += batch.get_array_memory_size() + batch.num_rows() * batch.num_columns() * BYTES_PER_VALUE;
            if bytes > self.resources.limits.query_memory {
                bail!(OUT_OF_MEMORY, "the rows to write need more memory than a query may have");
            }
            all.push(batch);
        }
        Ok(all)
    }
}

/// Returns the number of rows that a statement wrote, and adds those of its `RETURNING` to `returned`.
async fn send(
    history: &History,
    write: &Write,
    statement: RemoteStatement,
    returned: &mut Vec<RecordBatch>,
) -> Result<u64> {
    let Some(Returning { values, columns, .. }) = &write.returning else {
        return Ok(history.execute(&write.server, &statement).await?.rows);
    };
    let (mut batches, mut count) = (history.send(&write.server, statement).0, 0);
    while let Some(batch) = batches.try_next().await? {
        crate::work::check()?;
        let arrays = values.iter().map(|value| crate::query::evaluate(value.as_ref(), &batch));
        returned.push(RecordBatch::try_new(arrow_schema(columns), arrays.collect::<Result<_>>()?)?);
        count += batch.num_rows() as u64;
    }
    Ok(count)
}
