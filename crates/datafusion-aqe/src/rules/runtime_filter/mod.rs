//! Filters an input by the keys of one that has finished.
//!
//! A row whose key is not among the other side's can match nothing, so it may be dropped at its
//! source. The filter may let such rows through, and the join still removes them.

mod expr;
mod pushdown;
mod scan;

use std::sync::Arc;

pub(crate) use expr::KeyFilterExpr;
pub(crate) use pushdown::push_down;

use crate::plan::Expr;
use crate::plan::estimate::{ColumnEstimate, Estimate};
use crate::plan::expr::as_column;
use crate::stage::keys::KeySet;

/// A filter that is expected to keep more than this does not pay for its copy of the rest.
pub(crate) const USEFUL_SHARE: f64 = 0.8;
/// A source this many times smaller than its target costs too little to be worth doubting.
const NEGLIGIBLE_RATIO: f64 = 50.0;
/// With fewer rows than this, a filter may remove little by chance.
pub(crate) const ROWS_TO_JUDGE: usize = 256;

#[derive(Debug, Clone)]
pub(crate) struct RuntimeFilter {
    pub set: Arc<KeySet>,
    /// Over the plan that it is being applied to.
    pub keys: Vec<Expr>,
    pub null_passes: bool,
    /// Of the rows that the target's other filters keep.
    pub expected_share: f64,
    /// Whether it may stop filtering when it removes little.
    pub may_rest: bool,
    /// Rows of one batch that it must test before it rests.
    pub rows_to_judge: usize,
}

impl RuntimeFilter {
    /// Records that the filtered column now has no more values than the set.
    pub fn narrow(&self, columns: &mut [ColumnEstimate]) {
        if let [key] = &self.keys[..]
            && let Some(column) = as_column(key).and_then(|index| columns.get_mut(index))
        {
            column.distinct = column.distinct.min(keys_in_reach(&self.set, column).max(1.0));
        }
    }
}

/// Whether the keys of `source` are worth gathering for the sake of `target`.
pub(crate) fn is_worth_trying(source: &Estimate, target: &Estimate) -> bool {
    source.kept_share() < USEFUL_SHARE && source.rows < 4.0 * target.unfiltered_rows
        || source.rows * NEGLIGIBLE_RATIO < target.rows
}

fn keys_in_reach(set: &KeySet, target: &ColumnEstimate) -> f64 {
    target.range.as_ref().and_then(|range| set.distinct_within(range)).unwrap_or(set.distinct)
        as f64
}

/// The share of a column's rows that `set` should keep, or `None` if it is known to keep nearly all.
pub(crate) fn expected_share(
    set: &KeySet,
    source: &ColumnEstimate,
    target: &ColumnEstimate,
) -> Option<f64> {
    let keys = keys_in_reach(set, target);
    let covers_range = target.range.as_ref().is_some_and(|range| {
        set.distinct_within(range).is_some()
            && keys > USEFUL_SHARE * (range.end().abs_diff(*range.start()) as f64 + 1.0)
    });
    // A foreign key takes no more values than its parent has, however wide its range.
    (!covers_range).then(|| (keys / target.distinct.min(source.domain)).min(1.0))
}

/// Whether to apply a filter that may remove little. It rests if it does.
pub(crate) fn is_worth_applying(share: f64, source: &Estimate, target: &Estimate) -> bool {
    share < USEFUL_SHARE || source.rows * NEGLIGIBLE_RATIO < target.rows
}
