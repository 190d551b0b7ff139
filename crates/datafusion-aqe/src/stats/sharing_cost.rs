//! The work of running copies of a subplan apart, and of running them once.

use crate::report::{Decision, DecisionKind};

/// A smaller gain is within the error of the estimates.
const WORTHWHILE_SHARE: f64 = 0.9;

#[derive(Debug, Clone, Copy)]
pub(crate) struct SharingCost {
    pub copies: usize,
    pub apart: Work,
    pub shared: Work,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Work {
    /// Of reading the sources.
    pub fixed: f64,
    /// The part that grows with the rows that filters keep.
    pub for_kept_rows: f64,
}

impl Work {
    fn total(self) -> f64 {
        self.fixed + self.for_kept_rows
    }
}

impl SharingCost {
    /// The cost if filters keep `factor` times the rows that was guessed.
    pub fn corrected(mut self, factor: f64) -> Self {
        self.apart.for_kept_rows *= factor;
        self.shared.for_kept_rows *= factor;
        self
    }

    pub fn part_of_each(&self) -> f64 {
        self.shared.total() / self.copies.max(1) as f64
    }

    /// What sharing saves.
    pub fn saving(&self) -> f64 {
        self.apart.total() - self.shared.total()
    }

    pub fn pays(&self) -> bool {
        self.shared.total() <= WORTHWHILE_SHARE * self.apart.total()
    }

    pub fn decision(&self, table: &str) -> Decision {
        Decision::new(DecisionKind::Reuse, format!("copies over {table}"))
            .count("copies", self.copies)
            .count("est_work_apart", self.apart.total() as usize)
            .count("est_work_shared", self.shared.total() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_that_keep_more_than_was_guessed_stop_paying() {
        let apart = Work { fixed: 2e6, for_kept_rows: 2e5 };
        let cost =
            SharingCost { copies: 2, apart, shared: Work { fixed: 1e6, for_kept_rows: 6e5 } };
        assert_eq!(
            [0.1, 1.0, 5.0].map(|factor| cost.corrected(factor).pays()),
            [true, true, false]
        );
    }
}
