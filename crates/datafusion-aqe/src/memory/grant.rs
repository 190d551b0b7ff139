//! Memory for hash tables, which DataFusion cannot spill, set aside before their joins are planned.

use super::{Broker, Claim, shares};
use crate::common::*;

/// One query's way to its broker.
#[derive(Debug, Clone)]
pub(crate) struct JoinMemory {
    pub broker: Arc<Broker>,
    /// Always empty: each grant splits off its own.
    reservation: Arc<MemoryReservation>,
}

impl JoinMemory {
    /// `pool` is the broker's, as this query sees it.
    pub fn new(broker: Arc<Broker>, pool: &Arc<dyn MemoryPool>) -> Self {
        Self { broker, reservation: Arc::new(MemoryConsumer::new("AdaptiveJoins").register(pool)) }
    }

    /// What is left of the share of all hash tables.
    pub fn unpromised(&self) -> usize {
        self.broker.hash_tables.left_of(shares::HASH_TABLES.of(self.broker.pool_size))
    }

    /// Counts `bytes` against that share, and takes nothing from the pool.
    pub fn try_promise(&self, bytes: usize) -> Option<Claim> {
        let Broker { pool_size, hash_tables, .. } = &*self.broker;
        let is_negligible = bytes <= shares::NEGLIGIBLE_TABLE.of(*pool_size);
        let limit = if is_negligible { *pool_size } else { shares::HASH_TABLES.of(*pool_size) };
        hash_tables.try_claim(bytes, limit)
    }

    /// Sets `bytes` aside, of which `already_held` are charged to a stage that will hand them over.
    pub fn try_grant(&self, bytes: usize, already_held: usize) -> Option<MemoryGrant> {
        let promise = self.try_promise(bytes)?;
        let reservation = self.reservation.new_empty();
        reservation.try_grow(bytes.saturating_sub(already_held)).ok()?;
        let slack = shares::SMALLEST_TASK.of(self.broker.pool_size).min(1 << 20);
        Some(MemoryGrant { reservation: Mutex::new(reservation), promise, slack })
    }
}

/// A part of the share, and the pool's memory to back it until the join takes that over.
#[derive(Debug)]
pub(crate) struct MemoryGrant {
    reservation: Mutex<MemoryReservation>,
    promise: Claim,
    slack: usize,
}

impl MemoryGrant {
    /// What was granted.
    pub fn bytes(&self) -> usize {
        self.promise.bytes
    }

    /// Returns up to `bytes` to the pool, for the join to reserve next, but holds on to `kept`.
    pub fn hand_over(&self, bytes: usize, kept: usize) {
        let reservation = self.reservation.lock();
        reservation.shrink(bytes.min(reservation.size().saturating_sub(kept)));
    }

    /// A pool for tasks that run in turn, so that no one takes their memory between two of them.
    pub fn into_pool(self) -> Arc<dyn MemoryPool> {
        let (reservation, promise) = (self.reservation.into_inner(), self.promise);
        Arc::new(GrantedPool { reservation, used: Mutex::new(0), promise, slack: self.slack })
    }
}

/// Serves from a grant, and past that from the pool that the grant came from.
#[derive(Debug)]
struct GrantedPool {
    reservation: MemoryReservation,
    used: Mutex<usize>,
    /// What it serves even from a full pool. Those that fill it may be waiting for the same client.
    slack: usize,
    promise: Claim,
}

impl MemoryPool for GrantedPool {
    fn name(&self) -> &str {
        "granted"
    }

    fn grow(&self, _: &MemoryReservation, additional: usize) {
        let mut used = self.used.lock();
        *used += additional;
        self.reservation.grow(used.saturating_sub(self.reservation.size()));
    }

    fn try_grow(&self, _: &MemoryReservation, additional: usize) -> Result<()> {
        let mut used = self.used.lock();
        if let Some(excess @ 1..) = (*used + additional).checked_sub(self.reservation.size()) {
            match *used + additional <= self.slack {
                true => self.reservation.grow(excess),
                false => self.reservation.try_grow(excess)?,
            }
        }
        *used += additional;
        Ok(())
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        let mut used = self.used.lock();
        *used = used.saturating_sub(bytes);
        let keep = (*used).max(self.promise.bytes);
        self.reservation.shrink(self.reservation.size().saturating_sub(keep));
    }

    fn reserved(&self) -> usize {
        *self.used.lock()
    }
}

impl fmt::Display for GrantedPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::GreedyMemoryPool;

    use super::*;

    fn query_in(pool: &Arc<dyn MemoryPool>) -> JoinMemory {
        JoinMemory::new(Broker::of(pool).unwrap(), pool)
    }

    #[test]
    fn queries_in_one_pool_plan_on_one_share() {
        let [pool, other] = [(); 2].map(|()| Arc::new(GreedyMemoryPool::new(1000)) as _);
        let (first, second) = (query_in(&pool), query_in(&pool));
        let grant = first.try_grant(400, 0).unwrap();
        assert_eq!((second.unpromised(), query_in(&other).unpromised()), (150, 550));
        assert!(second.try_grant(400, 0).is_none());
        drop(grant);
        assert!(second.try_grant(400, 0).is_some());
    }
}
