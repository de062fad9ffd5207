//! Running a plan that writes to a linked server.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Run, Settings, retry};
use crate::error::Result;
use crate::query::pushdown::{History, Verb, Write};
use crate::query::{Engine, Plan};
use crate::types::Batches;
use crate::{bail, error};

impl Engine {
    /// Where one user's remote statements are sent, so that `linkwire.remote_queries` has them.
    pub fn history_of(&self, user: &str) -> Arc<History> {
        self.history.of(user, false)
    }

    /// Returns the number of rows. It may take several statements, so `write.server` must be a transaction's.
    pub async fn write_remote(self: &Arc<Self>, plan: &Plan, write: &Write) -> Result<u64> {
        let settings = Settings::of(self, plan);
        let history = settings.history.clone();
        let mut count = 0;
        if write.verb == Verb::Insert {
            let mut batches = retry::start(self, settings, plan.logical.clone()).await?;
            // A later read of the same server must not see the rows that this statement has added.
            if write.rereads {
                batches = stream::iter(self.collect(batches).await?).map(Ok).boxed();
            }
            while let Some(batch) = batches.try_next().await? {
                for statement in write.insertions(&batch)? {
                    count += history.execute(&write.server, &statement).await?.rows;
                }
            }
            return Ok(count);
        }
        let run = Run::new(self, settings)?;
        let settled = run.settle(plan.logical.clone(), true).await?;
        if let Some(statement) = write.whole(&settled).filter(|_| plan.pushdown) {
            return Ok(history.execute(&write.server, &statement).await?.rows);
        }
        for (statement, expected) in write.row_by_row(&self.collect(run.start(settled).await?).await?)? {
            let found = history.execute(&write.server, &statement).await?.rows;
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
        Ok(count)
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
