//! A read whose rows are expected to fit one batch. Nobody waits for its reader, so it needs none of [`super::stream`]'s
//! tasks, channels and files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use super::RemoteStatement;
use super::pool::{Pool, within};
use super::sink::Sink;
use crate::error::{Result, SqlState};
use crate::work;

/// All the rows of a statement outside a transaction. If they are too many, it is stopped and the result is `None`.
pub async fn rows(pool: &Arc<Pool>, statement: &RemoteStatement) -> Result<Option<RecordBatch>> {
    let account = work::account();
    let mut lease = pool.lease_for(account.as_deref(), statement.database.as_deref()).await?;
    loop {
        let mut sink = Sink::of_one_batch(statement, account.as_ref().map_or(usize::MAX, |account| account.ceiling()));
        match within(pool.options.query_timeout, lease.connection().run(statement, &mut sink)).await {
            Err(why) if *why.state() == SqlState::TOO_MANY_ROWS => return Ok(None),
            Err(why) if why.is_connection_failure() && lease.reused => lease = Box::pin(lease.renew()).await?,
            outcome => {
                lease.settle(outcome)?.release();
                return sink.finish().map(Some);
            }
        }
    }
}
