//! Turns off work that gains little. It is tried again now and then, at doubling intervals, since
//! sorted data can stay alike for a long time and then change.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// In batches.
const LONGEST_REST: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Backoff {
    batches_left: AtomicUsize,
    length: AtomicUsize,
}

impl Backoff {
    /// Asked once for each batch.
    pub fn is_resting(&self) -> bool {
        self.batches_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    pub fn record(&self, gained_little: bool) {
        let doubled = (self.length.load(Relaxed) * 2).clamp(1, LONGEST_REST);
        let length = if gained_little { doubled } else { 0 };
        self.length.store(length, Relaxed);
        self.batches_left.store(length, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_gains_little_rests_and_wakes_when_the_data_changes() {
        let backoff = Backoff::default();
        let tried = |gains_little| {
            let awake = (0..1000).filter(|_| !backoff.is_resting());
            awake.inspect(|_| backoff.record(gains_little)).count()
        };
        assert!(tried(true) < 30);
        assert!(tried(false) > 900);
    }
}
