//! The bytes that one query may buffer on a guess.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) struct LookAheadBudget {
    pub total: usize,
    claimed: Arc<AtomicUsize>,
}

/// A part of the budget, returned when dropped.
pub(crate) struct Claim {
    pub bytes: usize,
    claimed: Arc<AtomicUsize>,
}

impl LookAheadBudget {
    pub fn new(total: usize) -> Self {
        Self { total, claimed: Arc::default() }
    }

    /// As much of `wanted` as is left.
    pub fn claim(&self, wanted: usize) -> Claim {
        let grant = |claimed: usize| wanted.min(self.total.saturating_sub(claimed));
        let before =
            self.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |c| Some(c + grant(c)));
        Claim { bytes: before.map_or(0, grant), claimed: Arc::clone(&self.claimed) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claimed.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
