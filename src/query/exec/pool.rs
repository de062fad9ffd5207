//! A query's memory pool. An operator that it refuses spills, if it can.

use std::fmt;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

use crate::error::SqlState;
use crate::work;

/// Refuses past `limits.query_memory`, and before that if the connection, its user or the server is short of memory.
#[derive(Debug)]
pub struct QueryPool(FairSpillPool);

impl QueryPool {
    pub fn new(query_memory: usize) -> Self {
        Self(FairSpillPool::new(query_memory))
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.0.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.0.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.0.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.0.shrink(reservation, bytes);
    }

    /// Room is kept for the copy that an operator makes as it spills or finishes.
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        work::freed::keep_if_large();
        match work::require(additional.saturating_add(reservation.size() / 2)) {
            Err(error) if *error.state() == SqlState::OUT_OF_MEMORY => {
                Err(DataFusionError::ResourcesExhausted(error.to_string()))
            }
            _ => self.0.try_grow(reservation, additional),
        }
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.0.memory_limit()
    }
}
