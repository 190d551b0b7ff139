//! How many rows a join gives. The estimator and the search for an order both ask here.

use datafusion::common::JoinType;

use super::estimate::MAX_ROWS;

/// What is known of a join.
pub(crate) struct JoinFacts<Keys> {
    pub kind: JoinType,
    pub left_rows: f64,
    pub right_rows: f64,
    /// For each pair of key columns, the distinct values of the one that has more.
    pub key_values: Keys,
    /// Of the pairs with equal keys, the share that its other conditions keep.
    pub kept_share: f64,
}

pub(crate) struct JoinSize {
    /// Pairs of rows with equal keys.
    pub pairs: f64,
    pub rows: f64,
}

impl<Keys: Iterator<Item = f64>> JoinFacts<Keys> {
    pub fn size(self) -> JoinSize {
        let (left, right) = (self.left_rows, self.right_rows);
        let (product, largest) = self
            .key_values
            .fold((1.0, 1.0), |(product, largest), values| (product * values, values.max(largest)));
        // Key columns are seldom independent, and too low a row count is the costlier mistake.
        let keys = f64::min(product, left.min(right)).max(largest);
        let pairs = (left * right / keys).min(MAX_ROWS);
        JoinSize { pairs, rows: output_rows(self.kind, left, right, pairs * self.kept_share) }
    }
}

/// Output rows of a join in which `matches` pairs of rows match.
fn output_rows(kind: JoinType, left: f64, right: f64, matches: f64) -> f64 {
    match kind {
        JoinType::Inner => matches,
        JoinType::Left => matches.max(left),
        JoinType::Full => matches.max(left + right),
        JoinType::LeftSemi => matches.min(left),
        JoinType::LeftAnti => left - matches.min(left) / 2.0,
        JoinType::LeftMark => left,
        _ => output_rows(kind.swap(), right, left, matches),
    }
}
