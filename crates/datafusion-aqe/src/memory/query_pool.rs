//! One query's view of the session's pool: it counts what the query holds, and enforces its limit.

use datafusion::common::resources_datafusion_err;
use datafusion::execution::memory_pool::MemoryLimit;

use super::{Broker, with_pool};
use crate::byte_size::ByteSize;
use crate::common::*;

#[derive(Debug)]
pub(crate) struct QueryPool {
    shared: Arc<dyn MemoryPool>,
    /// `None` if the query has no limit below the pool's own.
    limit: Option<usize>,
    used: AtomicUsize,
    peak: AtomicUsize,
    /// Tells its admission that it gets on.
    pub has_moved: Arc<AtomicBool>,
}

/// The session's pool, of which `pool` may be a query's view.
pub(crate) fn whole_pool(pool: &Arc<dyn MemoryPool>) -> Arc<dyn MemoryPool> {
    pool.downcast_ref::<QueryPool>().map_or_else(|| Arc::clone(pool), |own| whole_pool(&own.shared))
}

/// `None` if it is unbounded, or unknown.
pub(crate) fn size_of_pool(pool: &dyn MemoryPool) -> Option<usize> {
    match pool.memory_limit() {
        MemoryLimit::Finite(size) => Some(size),
        _ => None,
    }
}

/// A query's pool, and the context whose tasks take from it.
#[derive(Clone)]
pub(crate) struct QueryMemory {
    pub pool: Arc<QueryPool>,
    pub ctx: Arc<TaskContext>,
}

impl QueryMemory {
    /// A part of a statement goes on in the pool of the whole.
    pub fn within(ctx: &Arc<TaskContext>, limit: ByteSize) -> Self {
        let shared = Arc::clone(ctx.memory_pool());
        if let Ok(pool) = Arc::downcast(Arc::clone(&shared) as Arc<dyn std::any::Any + Send + Sync>)
        {
            return Self { pool, ctx: Arc::clone(ctx) };
        }
        let is_lower = |bytes: &usize| size_of_pool(&*shared).is_none_or(|size| *bytes < size);
        let limit = Some(limit.bytes()).filter(|bytes| *bytes > 0).filter(is_lower);
        let pool = QueryPool::new(shared, limit);
        Self { ctx: with_pool(ctx, Arc::clone(&pool) as _), pool }
    }
}

impl QueryPool {
    fn new(shared: Arc<dyn MemoryPool>, limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self { shared, limit, used: 0.into(), peak: 0.into(), has_moved: Arc::default() })
    }

    /// A context for one run of a query, and a handle on its pool. Every reservation holds its pool,
    /// so the last one to go takes that with it.
    pub fn of_run(ctx: &Arc<TaskContext>) -> (Arc<TaskContext>, Weak<Self>) {
        let shared = Arc::clone(ctx.memory_pool());
        if matches!(shared.memory_limit(), MemoryLimit::Infinite) {
            return (Arc::clone(ctx), Weak::new());
        }
        let pool = Self::new(shared, None);
        let handle = Arc::downgrade(&pool);
        (with_pool(ctx, pool), handle)
    }

    /// An aborted task keeps its memory until its thread is done with the current batch.
    pub async fn all_returned(run: &Weak<Self>) {
        // Someone else's operator may keep its reservation for as long as the plan lives.
        const PATIENCE: Duration = Duration::from_secs(1);
        let start = Instant::now();
        // The user's runtime may have no timer to sleep on.
        while run.strong_count() > 0 && start.elapsed() < PATIENCE {
            tokio::task::yield_now().await;
        }
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub fn size(&self) -> Option<usize> {
        size_of_pool(self)
    }

    /// That of all queries.
    pub fn shared_broker(&self) -> Option<Arc<Broker>> {
        Broker::of(&whole_pool(&self.shared))
    }

    /// The column cache makes room before anyone is refused.
    fn take_from_shared(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut wanted = bytes;
        loop {
            let Err(refusal) = self.shared.try_grow(reservation, bytes) else { return Ok(()) };
            let holder = self.shared_broker().and_then(|broker| broker.reclaimable());
            let Some(holder) = holder.filter(|it| it.held() > 0 && wanted < usize::MAX) else {
                return Err(refusal);
            };
            holder.give_back(wanted);
            wanted = wanted.saturating_mul(2).max(1 << 20);
        }
    }

    /// `None` if there is no limit to plan for.
    pub fn broker(self: &Arc<Self>) -> Option<Arc<Broker>> {
        let of_all = Broker::of(&self.shared);
        match self.limit {
            Some(limit) => Some(Broker::of_one_query(Arc::clone(self) as _, limit, of_all)),
            None => of_all,
        }
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        self.shared.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.shared.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.shared.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.shared.grow(reservation, additional);
        self.peak.fetch_max(
            self.used.fetch_add(additional, Relaxed).saturating_add(additional),
            Relaxed,
        );
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.has_moved.store(true, Relaxed);
        self.used.fetch_sub(bytes, Relaxed);
        self.shared.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let limit = self.limit.unwrap_or(usize::MAX);
        let add = |used: usize| used.checked_add(additional).filter(|sum| *sum <= limit);
        let before = self.used.fetch_update(Relaxed, Relaxed, add).map_err(|used| {
            let [additional, used, limit] = [additional, used, limit].map(|it| ByteSize::new(it).rounded());
            resources_datafusion_err!(
                "{} needs {additional} more, and the query holds {used} of its aqe.query_memory_limit ({limit})",
                reservation.consumer().name()
            )
        })?;
        self.has_moved.store(true, Relaxed);
        self.take_from_shared(reservation, additional).inspect_err(|_| {
            self.used.fetch_sub(additional, Relaxed);
        })?;
        self.peak.fetch_max(before + additional, Relaxed);
        Ok(())
    }

    fn reserved(&self) -> usize {
        if self.limit.is_some() { self.used.load(Relaxed) } else { self.shared.reserved() }
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.limit.map_or_else(|| self.shared.memory_limit(), MemoryLimit::Finite)
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;

    use super::*;

    #[tokio::test]
    async fn it_waits_for_another_threads_reservation_but_not_for_ever() {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(100, 1.0).build_arc().unwrap();
        let ctx = Arc::new(TaskContext::default().with_runtime(runtime));
        let (of_run, run) = QueryPool::of_run(&ctx);
        let reservation = MemoryConsumer::new("task").register(of_run.memory_pool());
        drop(of_run);
        reservation.try_grow(60).unwrap();
        assert!(reservation.try_grow(60).is_err());

        QueryPool::all_returned(&run).await;
        assert_eq!(ctx.memory_pool().reserved(), 60);

        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(20));
            drop(reservation);
        });
        QueryPool::all_returned(&run).await;
        assert_eq!(ctx.memory_pool().reserved(), 0);
    }

    #[test]
    fn a_query_is_held_to_its_own_limit_and_to_the_shares_of_all() {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(1000, 1.0).build_arc().unwrap();
        let ctx = Arc::new(TaskContext::default().with_runtime(runtime));
        let [first, second] = [(); 2].map(|()| QueryMemory::within(&ctx, ByteSize::new(800)));
        let held = MemoryConsumer::new("sort").register(first.ctx.memory_pool());
        held.try_grow(700).unwrap();
        assert!(held.try_grow(200).unwrap_err().to_string().contains("aqe.query_memory_limit"));
        held.free();
        assert_eq!((first.pool.peak(), ctx.memory_pool().reserved()), (700, 0));

        let [first, second] = [first, second].map(|it| it.pool.broker().unwrap());
        let _claim = first.hash_tables.try_claim(400, 440).unwrap();
        assert_eq!(second.hash_tables.left_of(440), 150);
        assert!(second.hash_tables.try_claim(400, 440).is_none());
    }
}
