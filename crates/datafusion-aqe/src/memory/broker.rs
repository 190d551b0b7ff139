//! One ledger for all the queries that share a pool. The pool itself knows what is in use, but not
//! what has been planned on.

use datafusion::execution::memory_pool::MemoryLimit;

use super::admission::Admission;
use super::shares::{self, Share};
use crate::common::*;

/// Memory that no query depends on.
pub(crate) trait Reclaim: Send + Sync {
    fn held(&self) -> usize;
    fn give_back(&self, bytes: usize);
}

#[derive(Debug)]
pub(crate) struct Broker {
    pub pool_size: usize,
    pool: Arc<dyn MemoryPool>,
    pub hash_tables: Account,
    pub stages: Account,
    /// What file writers have taken beyond the pool.
    pub overdrafts: Account,
    pub admission: Arc<Admission>,
    reclaimable: Mutex<Option<Weak<dyn Reclaim>>>,
    /// That of the whole pool, if this one is for a query with a limit of its own.
    of_all: Option<Arc<Broker>>,
}

impl Broker {
    fn new(pool: Arc<dyn MemoryPool>, pool_size: usize) -> Self {
        Self {
            pool_size,
            pool,
            hash_tables: Account::default(),
            stages: Account::default(),
            overdrafts: Account::default(),
            admission: Arc::new(Admission::new(pool_size)),
            reclaimable: Mutex::default(),
            of_all: None,
        }
    }

    /// `None` if the pool has no limit to plan for.
    pub fn of(pool: &Arc<dyn MemoryPool>) -> Option<Arc<Self>> {
        // A pool has no room for our state, so it is found by the pool's address.
        static BROKERS: Mutex<Vec<Weak<Broker>>> = Mutex::new(Vec::new());
        let MemoryLimit::Finite(pool_size) = pool.memory_limit() else { return None };
        let mut brokers = BROKERS.lock();
        brokers.retain(|broker| broker.strong_count() > 0);
        let is_own = |b: &Arc<Self>| Arc::ptr_eq(&b.pool, pool) && b.pool_size == pool_size;
        brokers.iter().filter_map(Weak::upgrade).find(is_own).or_else(|| {
            let broker = Arc::new(Self::new(Arc::clone(pool), pool_size));
            brokers.push(Arc::downgrade(&broker));
            Some(broker)
        })
    }

    /// What it promises also counts in the accounts of `of_all`.
    pub fn of_one_query(
        pool: Arc<dyn MemoryPool>,
        pool_size: usize,
        of_all: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let account = |of: fn(&Self) -> &Account, share: Share| {
            let outer = of_all
                .as_ref()
                .map(|all| Outer { account: of(all).clone(), limit: share.of(all.pool_size) });
            Account { outer: outer.map(Arc::new), ..Account::default() }
        };
        let hash_tables = account(|all| &all.hash_tables, shares::HASH_TABLES);
        let stages = account(|all| &all.stages, shares::STAGES);
        Arc::new(Self { hash_tables, stages, of_all, ..Self::new(pool, pool_size) })
    }

    #[cfg(feature = "parquet")]
    pub fn may_reclaim(&self, holder: Weak<dyn Reclaim>) {
        *self.reclaimable.lock() = Some(holder);
    }

    pub fn reclaimable(&self) -> Option<Arc<dyn Reclaim>> {
        self.reclaimable.lock().as_ref()?.upgrade()
    }

    /// What the pool has left, or can take back.
    pub fn free(&self) -> usize {
        let own = self.pool_size.saturating_sub(self.pool.reserved())
            + self.reclaimable().map_or(0, |it| it.held());
        self.of_all.as_ref().map_or(own, |all| own.min(all.free()))
    }
}

/// Bytes that are spoken for.
#[derive(Debug, Default, Clone)]
pub(crate) struct Account {
    claimed: Arc<AtomicUsize>,
    outer: Option<Arc<Outer>>,
}

#[derive(Debug)]
struct Outer {
    account: Account,
    limit: usize,
}

/// Bytes of an account, returned when dropped.
#[derive(Debug)]
pub(crate) struct Claim {
    pub bytes: usize,
    claimed: Arc<AtomicUsize>,
    _outer: Option<Box<Claim>>,
}

impl Account {
    pub fn left_of(&self, limit: usize) -> usize {
        let own = limit.saturating_sub(self.claimed.load(Relaxed));
        self.outer.as_ref().map_or(own, |outer| own.min(outer.account.left_of(outer.limit)))
    }

    /// All of `bytes`, if that keeps the account within `limit`.
    pub fn try_claim(&self, bytes: usize, limit: usize) -> Option<Claim> {
        let _outer = match &self.outer {
            // A caller that lifts the limit does so for both.
            Some(outer) => Some(Box::new(outer.account.try_claim(bytes, outer.limit.max(limit))?)),
            None => None,
        };
        let add = |claimed: usize| claimed.checked_add(bytes).filter(|sum| *sum <= limit);
        self.claimed.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Claim { bytes, claimed: Arc::clone(&self.claimed), _outer })
    }

    /// As much of `wanted` as keeps this account alone within `limit`.
    pub fn claim_up_to(&self, wanted: usize, limit: usize) -> Claim {
        let grant = |claimed: usize| wanted.min(limit.saturating_sub(claimed));
        let before =
            self.claimed.fetch_update(Relaxed, Relaxed, |claimed| Some(claimed + grant(claimed)));
        Claim { bytes: before.map_or(0, grant), claimed: Arc::clone(&self.claimed), _outer: None }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claimed.fetch_sub(self.bytes, Relaxed);
    }
}
