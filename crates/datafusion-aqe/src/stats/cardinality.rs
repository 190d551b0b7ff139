//! How many rows a join gives.

use datafusion::common::JoinType;

/// Output rows of a join in which `matches` pairs of rows match.
pub(crate) fn join_rows(kind: JoinType, left: f64, right: f64, matches: f64) -> f64 {
    match kind {
        JoinType::Inner => matches,
        JoinType::Left => matches.max(left),
        JoinType::Full => matches.max(left + right),
        JoinType::LeftSemi => matches.min(left),
        JoinType::LeftAnti => left - matches.min(left) / 2.0,
        JoinType::LeftMark => left,
        _ => join_rows(kind.swap(), right, left, matches),
    }
}

/// Distinct values of a key of several columns.
pub(crate) struct KeyCombinations {
    pub columns: usize,
    product: f64,
    largest: f64,
}

impl Default for KeyCombinations {
    fn default() -> Self {
        Self { columns: 0, product: 1.0, largest: 1.0 }
    }
}

impl KeyCombinations {
    pub fn add(&mut self, distinct: f64) {
        self.columns += 1;
        self.product *= distinct;
        self.largest = self.largest.max(distinct);
    }

    /// Key columns are seldom independent, and too low a row count is the costlier mistake.
    pub fn count(&self, smaller_side_rows: f64) -> f64 {
        self.product.min(smaller_side_rows).max(self.largest)
    }
}
