//! A pool that lets some consumers take more than is left, where a refusal would fail the query.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;

#[derive(Debug)]
enum Borrower {
    FirstConsumer { id: OnceLock<usize>, credit: usize },
    Anyone { credit: usize },
    Sort { base: usize, most_held: AtomicUsize },
}

/// What the inner pool refuses a borrower is not charged, and is repaid first.
#[derive(Debug)]
pub(crate) struct Overdraft {
    inner: Arc<dyn MemoryPool>,
    borrower: Borrower,
    /// By the consumer's id.
    uncharged: Mutex<HashMap<usize, usize>>,
}

impl Overdraft {
    /// A join or a merge registers its consumer before it starts its inputs.
    pub fn for_first_consumer(inner: Arc<dyn MemoryPool>, credit: usize) -> Self {
        let borrower = Borrower::FirstConsumer { id: OnceLock::new(), credit };
        Self { inner, borrower, uncharged: Mutex::default() }
    }

    /// For what a sort cannot answer by spilling: its merges, and its first rows, up to `base`.
    pub fn for_sort(inner: Arc<dyn MemoryPool>, base: usize) -> Self {
        let borrower = Borrower::Sort { base, most_held: AtomicUsize::new(0) };
        Self { inner, borrower, uncharged: Mutex::default() }
    }

    /// For file writers, which cannot spill, and whose number and size are bounded already.
    pub fn for_writers(inner: Arc<dyn MemoryPool>, credit: usize) -> Self {
        Self { inner, borrower: Borrower::Anyone { credit }, uncharged: Mutex::default() }
    }

    /// The most that may be uncharged, if `reservation` asks for more.
    fn credit(&self, reservation: &MemoryReservation) -> usize {
        let consumer = reservation.consumer();
        match &self.borrower {
            Borrower::FirstConsumer { id, credit } if id.get() == Some(&consumer.id()) => *credit,
            Borrower::Anyone { credit } => *credit,
            Borrower::Sort { base, most_held } if consumer.name().starts_with("ExternalSorter") => {
                if !consumer.can_spill() {
                    // A merge reserves again for the rows that the sort holds, and for their keys.
                    return base + 2 * most_held.load(Relaxed);
                }
                most_held.fetch_max(reservation.size(), Relaxed);
                if reservation.size() <= base / 4 { *base } else { 0 }
            }
            _ => 0,
        }
    }
}

impl MemoryPool for Overdraft {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        if let Borrower::FirstConsumer { id, .. } = &self.borrower {
            id.get_or_init(|| consumer.id());
        }
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.uncharged.lock().remove(&consumer.id());
        self.inner.unregister(consumer);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let credit = self.credit(reservation);
        self.inner.try_grow(reservation, additional).or_else(|refusal| {
            let mut uncharged = self.uncharged.lock();
            if additional > credit.saturating_sub(uncharged.values().sum()) {
                return Err(refusal);
            }
            *uncharged.entry(reservation.consumer().id()).or_default() += additional;
            Ok(())
        })
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.inner.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, mut bytes: usize) {
        if let Some(owed) = self.uncharged.lock().get_mut(&reservation.consumer().id()) {
            let repaid = bytes.min(*owed);
            *owed -= repaid;
            bytes -= repaid;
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

impl fmt::Display for Overdraft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
