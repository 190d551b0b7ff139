//! A node over a nested-loop join, which is never refused memory for its held side.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::memory::with_pool;
use crate::plan::{Plan, no_expressions};

#[derive(Debug)]
pub(crate) struct UnspilledExec {
    pub join: Plan,
}

impl DisplayAs for UnspilledExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for UnspilledExec {
    fn name(&self) -> &str {
        "UnspilledExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.join]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        match children.pop() {
            Some(join) => Ok(Arc::new(Self { join })),
            None => internal_err!("UnspilledExec needs an input"),
        }
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        // With no disk the join fails instead, and its held side may be of any size.
        if !ctx.runtime_env().disk_manager.tmp_files_enabled() {
            return self.join.execute(partition, ctx);
        }
        let pool = LenientPool {
            inner: Arc::clone(ctx.memory_pool()),
            held_side: OnceLock::new(),
            uncharged: AtomicUsize::new(0),
        };
        self.join.execute(partition, with_pool(&ctx, Arc::new(pool)))
    }

    no_expressions!();
}

/// Never refuses its first consumer, which a join registers for its held side before it starts its
/// inputs. That one is charged for as much as the pool has.
#[derive(Debug)]
struct LenientPool {
    inner: Arc<dyn MemoryPool>,
    held_side: OnceLock<usize>,
    uncharged: AtomicUsize,
}

impl LenientPool {
    fn is_held_side(&self, reservation: &MemoryReservation) -> bool {
        self.held_side.get() == Some(&reservation.consumer().id())
    }
}

impl MemoryPool for LenientPool {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.held_side.get_or_init(|| consumer.id());
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.inner.unregister(consumer);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let grown = self.inner.try_grow(reservation, additional);
        if grown.is_err() && self.is_held_side(reservation) {
            self.uncharged.fetch_add(additional, Relaxed);
            return Ok(());
        }
        grown
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.inner.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, mut bytes: usize) {
        if self.is_held_side(reservation) {
            let lessen = |uncharged: usize| Some(uncharged.saturating_sub(bytes));
            let uncharged = self.uncharged.fetch_update(Relaxed, Relaxed, lessen).unwrap_or(0);
            bytes = bytes.saturating_sub(uncharged);
        }
        self.inner.shrink(reservation, bytes);
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.inner.memory_limit()
    }

    fn reserved(&self) -> usize {
        self.inner.reserved()
    }
}

impl fmt::Display for LenientPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
