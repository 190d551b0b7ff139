//! One budget for all of a query's hash tables, which DataFusion cannot spill.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;

#[derive(Debug, Clone)]
pub(crate) struct JoinMemory {
    pub pool_size: usize,
    pool: Arc<dyn MemoryPool>,
    reservation: Arc<MemoryReservation>,
    promised: Arc<AtomicUsize>,
}

impl JoinMemory {
    /// `None` if the pool has no limit to plan for.
    pub fn of(pool: &Arc<dyn MemoryPool>) -> Option<Self> {
        let MemoryLimit::Finite(pool_size) = pool.memory_limit() else { return None };
        Some(Self {
            pool_size,
            pool: Arc::clone(pool),
            reservation: Arc::new(MemoryConsumer::new("AdaptiveJoins").register(pool)),
            promised: Arc::default(),
        })
    }

    /// What the query's share has left.
    pub fn unpromised(&self) -> usize {
        self.share().saturating_sub(self.promised.load(Ordering::Relaxed))
    }

    /// What the pool has left, after this query's stages and all other queries.
    pub fn pool_free(&self) -> usize {
        self.pool_size.saturating_sub(self.pool.reserved())
    }

    fn share(&self) -> usize {
        super::shares::HASH_TABLES.of(self.pool_size)
    }

    /// Sets `bytes` aside, of which `already_held` are charged to a stage that will hand them over.
    pub fn try_grant(&self, bytes: usize, already_held: usize) -> Option<MemoryGrant> {
        let add = |promised: usize| promised.checked_add(bytes).filter(|sum| *sum <= self.share());
        self.promised.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        let promise = Promise { bytes, promised: Arc::clone(&self.promised) };
        let reservation = self.reservation.new_empty();
        reservation.try_grow(bytes.saturating_sub(already_held)).ok()?;
        Some(MemoryGrant { reservation: Mutex::new(Some(reservation)), promise })
    }
}

#[derive(Debug)]
struct Promise {
    bytes: usize,
    promised: Arc<AtomicUsize>,
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.promised.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A part of the query's share, and the pool's memory to back it until the join starts.
#[derive(Debug)]
pub(crate) struct MemoryGrant {
    reservation: Mutex<Option<MemoryReservation>>,
    promise: Promise,
}

impl MemoryGrant {
    pub fn take_reservation(&self) -> Option<MemoryReservation> {
        self.reservation.lock().take()
    }

    /// A pool for tasks that run in turn, so that no one takes their memory between two of them.
    pub fn into_pool(self) -> Option<Arc<dyn MemoryPool>> {
        let reservation = self.take_reservation()?;
        Some(Arc::new(GrantedPool { reservation, used: Mutex::new(0), grant: self }))
    }
}

/// Serves from a grant, and past that from the pool that the grant came from.
#[derive(Debug)]
struct GrantedPool {
    reservation: MemoryReservation,
    used: Mutex<usize>,
    grant: MemoryGrant,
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
            self.reservation.try_grow(excess)?;
        }
        *used += additional;
        Ok(())
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        let mut used = self.used.lock();
        *used = used.saturating_sub(bytes);
        let keep = (*used).max(self.grant.promise.bytes);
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
