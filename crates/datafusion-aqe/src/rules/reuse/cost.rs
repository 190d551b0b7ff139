//! Whether running copies once beats running each.
//!
//! Sharing saves the copies' scans and joins. It pays for storing the rows, and each reader then
//! goes through all of them. So copies that keep much of a large table run apart.

use super::view::Fused;
use crate::plan::Plan;
use crate::report::{Decision, DecisionKind, Objection};
use crate::rules::estimator::estimate;

/// Against the work of scanning a row.
const COST_TO_STORE_ROW: f64 = 1.5;
/// For a reader with a condition of its own, which the shared plan has tested too.
const COST_TO_PICK_ROW: f64 = 0.3;
/// A smaller gain is within the error of the estimates.
const WORTHWHILE_SHARE: f64 = 0.9;

pub(crate) const TOO_COSTLY: Objection =
    Objection::new("sharing would cost as much as running the copies");

#[derive(Debug, Clone, Copy)]
pub(crate) struct SharingCost {
    pub copies: usize,
    apart: Work,
    shared: Work,
}

#[derive(Debug, Clone, Copy, Default)]
struct Work {
    /// Of reading the sources.
    fixed: f64,
    /// The part that grows with the rows that filters keep.
    for_kept_rows: f64,
}

impl Work {
    fn of(plan: &Plan, cost_of_output_row: f64) -> Self {
        let size = estimate(plan);
        let made = size.rows.min(size.work);
        Self { fixed: size.work - made, for_kept_rows: made + size.rows * cost_of_output_row }
    }

    fn total(self) -> f64 {
        self.fixed + self.for_kept_rows
    }
}

impl SharingCost {
    pub(super) fn of(copies: &[&Plan], fused: &Fused) -> Self {
        let mut apart = Work::default();
        for own in copies.iter().map(|copy| Work::of(copy, 0.0)) {
            apart.fixed += own.fixed;
            apart.for_kept_rows += own.for_kept_rows;
        }
        let pickers = fused.views.iter().filter(|view| view.rows.is_some()).count() as f64;
        let shared = Work::of(&fused.plan, COST_TO_STORE_ROW + pickers * COST_TO_PICK_ROW);
        Self { copies: copies.len(), apart, shared }
    }

    /// The cost if filters keep `factor` times the rows that was guessed.
    pub fn corrected(mut self, factor: f64) -> Self {
        self.apart.for_kept_rows *= factor;
        self.shared.for_kept_rows *= factor;
        self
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
