//! Tells when a run's tasks have given their memory back to a pool that other queries share.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use super::context::with_pool;

/// Someone else's operator may keep its reservation for as long as the plan lives.
const PATIENCE: Duration = Duration::from_secs(1);

/// Every reservation holds its pool, so the last one to go takes the run's handle with it.
#[derive(Default)]
pub(crate) struct PoolWatch(Weak<RunHandle>);

impl PoolWatch {
    /// Starts to watch, and returns the context to run in.
    pub fn attach(&mut self, ctx: &Arc<TaskContext>) -> Arc<TaskContext> {
        if matches!(ctx.memory_pool().memory_limit(), MemoryLimit::Infinite) {
            return Arc::clone(ctx);
        }
        let memory_pool = Arc::new(RunHandle(Arc::clone(ctx.memory_pool())));
        self.0 = Arc::downgrade(&memory_pool);
        with_pool(ctx, memory_pool)
    }

    /// An aborted task keeps its memory until its thread is done with the current batch.
    pub async fn all_returned(&self) {
        let start = Instant::now();
        // The user's runtime may have no timer to sleep on.
        while self.0.strong_count() > 0 && start.elapsed() < PATIENCE {
            tokio::task::yield_now().await;
        }
    }
}

#[derive(Debug)]
struct RunHandle(Arc<dyn MemoryPool>);

impl MemoryPool for RunHandle {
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

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.0.try_grow(reservation, additional)
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.0.memory_limit()
    }
}

impl fmt::Display for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
        let mut watch = PoolWatch::default();
        let reservation = MemoryConsumer::new("task").register(watch.attach(&ctx).memory_pool());
        reservation.try_grow(60).unwrap();
        assert!(reservation.try_grow(60).is_err());

        watch.all_returned().await;
        assert_eq!(ctx.memory_pool().reserved(), 60);

        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(20));
            drop(reservation);
        });
        watch.all_returned().await;
        assert_eq!(ctx.memory_pool().reserved(), 0);
    }
}
