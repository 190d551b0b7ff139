//! One ledger for all the queries that share a pool. The pool itself knows what is in use, but not
//! what has been planned on.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use parking_lot::Mutex;

#[derive(Debug)]
pub(crate) struct Broker {
    pub pool_size: usize,
    pool: Arc<dyn MemoryPool>,
    pub hash_tables: Account,
    pub stages: Account,
}

impl Broker {
    /// `None` if the pool has no limit to plan for.
    pub fn of(pool: &Arc<dyn MemoryPool>) -> Option<Arc<Self>> {
        // A pool has no room for our state, so it is found by the pool's address.
        static BROKERS: Mutex<Vec<Weak<Broker>>> = Mutex::new(Vec::new());
        let MemoryLimit::Finite(pool_size) = pool.memory_limit() else { return None };
        let mut brokers = BROKERS.lock();
        brokers.retain(|broker| broker.strong_count() > 0);
        let is_own = |b: &Arc<Self>| Arc::ptr_eq(&b.pool, pool) && b.pool_size == pool_size;
        brokers.iter().filter_map(Weak::upgrade).find(is_own).or_else(|| {
            let (hash_tables, stages) = Default::default();
            let broker = Arc::new(Self { pool_size, pool: Arc::clone(pool), hash_tables, stages });
            brokers.push(Arc::downgrade(&broker));
            Some(broker)
        })
    }

    /// What the pool has left.
    pub fn free(&self) -> usize {
        self.pool_size.saturating_sub(self.pool.reserved())
    }
}

/// Bytes that are spoken for.
#[derive(Debug, Default, Clone)]
pub(crate) struct Account(Arc<AtomicUsize>);

/// Bytes of an account, returned when dropped.
#[derive(Debug)]
pub(crate) struct Claim {
    pub bytes: usize,
    account: Account,
}

impl Account {
    pub fn left_of(&self, limit: usize) -> usize {
        limit.saturating_sub(self.0.load(Relaxed))
    }

    /// All of `bytes`, if that keeps the account within `limit`.
    pub fn try_claim(&self, bytes: usize, limit: usize) -> Option<Claim> {
        let add = |claimed: usize| claimed.checked_add(bytes).filter(|sum| *sum <= limit);
        self.0.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Claim { bytes, account: self.clone() })
    }

    /// As much of `wanted` as keeps the account within `limit`.
    pub fn claim_up_to(&self, wanted: usize, limit: usize) -> Claim {
        let grant = |claimed: usize| wanted.min(limit.saturating_sub(claimed));
        let before =
            self.0.fetch_update(Relaxed, Relaxed, |claimed| Some(claimed + grant(claimed)));
        Claim { bytes: before.map_or(0, grant), account: self.clone() }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.account.0.fetch_sub(self.bytes, Relaxed);
    }
}
