//! A pool that lets some consumers take more than is left, where a refusal would fail the query.

use std::sync::OnceLock;

use datafusion::execution::memory_pool::MemoryLimit;

use super::query_pool::whole_pool;
use super::{Broker, Claim};
use crate::common::*;

/// What the inner pool refuses a borrower is not charged, and is repaid first.
#[derive(Debug)]
pub(crate) struct Overdraft {
    inner: Arc<dyn MemoryPool>,
    /// Set if only one consumer may borrow.
    only: Option<OnceLock<usize>>,
    credit: usize,
    /// Of the whole pool, if all that borrow from it are to stay within its size together.
    broker: Option<Arc<Broker>>,
    claims: Mutex<Vec<Claim>>,
    /// By the consumer's id.
    uncharged: Mutex<HashMap<usize, usize>>,
}

impl Overdraft {
    /// A join registers its consumer before it starts its inputs.
    pub fn for_first_consumer(inner: Arc<dyn MemoryPool>) -> Self {
        Self { only: Some(OnceLock::new()), broker: None, ..Self::for_writers(inner, usize::MAX) }
    }

    /// For file writers, which cannot spill, and whose number and size are bounded already.
    pub fn for_writers(inner: Arc<dyn MemoryPool>, credit: usize) -> Self {
        let broker = Broker::of(&whole_pool(&inner));
        Self {
            inner,
            only: None,
            credit,
            broker,
            claims: Mutex::default(),
            uncharged: Mutex::default(),
        }
    }
}

impl MemoryPool for Overdraft {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        if let Some(id) = &self.only {
            id.get_or_init(|| consumer.id());
        }
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.uncharged.lock().remove(&consumer.id());
        self.inner.unregister(consumer);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let is_other = |id: &OnceLock<_>| id.get() != Some(&reservation.consumer().id());
        let credit = if self.only.as_ref().is_some_and(is_other) { 0 } else { self.credit };
        self.inner.try_grow(reservation, additional).or_else(|refusal| {
            let mut uncharged = self.uncharged.lock();
            if additional > credit.saturating_sub(uncharged.values().sum()) {
                return Err(refusal);
            }
            if let Some(all) = &self.broker {
                let mut claims = self.claims.lock();
                let claimed: usize = claims.iter().map(|claim| claim.bytes).sum();
                let more = (uncharged.values().sum::<usize>() + additional).saturating_sub(claimed);
                let claim =
                    all.overdrafts.try_claim(more, all.pool_size.max(credit)).ok_or(refusal)?;
                claims.extend((more > 0).then_some(claim));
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
