//! Giving out the values of sequences and identity columns, so that no crash gives one twice.

use std::sync::Arc;

use roaring::RoaringTreemap;

use super::committer::Commit;
use super::{Database, MemoryTable};
use crate::catalog::Relation;
use crate::error;
use crate::error::Result;
use crate::sql::Sequence;

impl Database {
    /// Takes the next values of a sequence or an identity, whose table a transaction sees as `own`. No rollback gives
    /// them back.
    pub async fn next_values(
        &self,
        table: &Relation,
        sequence: Sequence,
        own: &MemoryTable,
        count: usize,
    ) -> Result<Vec<i64>> {
        let next = |_| {
            let value = own.identity.take().and_then(|taken| sequence.value(taken));
            value.ok_or_else(|| error!(SEQUENCE_GENERATOR_LIMIT_EXCEEDED, "{} has reached its end", table.label()))
        };
        let values = (0..count).map(next).collect::<Result<_>>()?;
        self.reserve_identities(table, own).await.map(|()| values)
    }

    /// Makes it as if a table had given out so many values. After a crash, it may be further on again.
    pub async fn set_identities(&self, table: &Relation, own: &MemoryTable, count: i64) -> Result<()> {
        own.identity.set(count);
        self.reserve_identities(table, own).await
    }

    /// Saves a count that covers the values which a committed table has given out.
    pub(super) async fn reserve_identities(&self, table: &Relation, own: &MemoryTable) -> Result<()> {
        let is_committed = self.state().memory(table.id).is_some_and(|it| Arc::ptr_eq(&it.identity, &own.identity));
        let Some(count) = (is_committed && table.is_logged()).then(|| own.identity.reserve()).flatten() else {
            return Ok(());
        };
        let mut staging = self.disk.stage();
        staging.append(table.id, &own.rows.layout, RoaringTreemap::new(), &[], count)?;
        self.submit(Commit::new(staging.finish()?)).await?;
        own.identity.confirm(count);
        Ok(())
    }
}
