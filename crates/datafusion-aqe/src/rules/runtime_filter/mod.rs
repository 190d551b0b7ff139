//! Filters an input by the keys of one that has finished.
//!
//! A row whose key is not among the other side's can match nothing, so it may be dropped at its
//! source. The filter may let such rows through, and the join still removes them.
//!
//! ```text
//! Join on k                 Join on k
//!   small            =>       StageRead(small)
//!   Aggregate by k            Aggregate by k
//!     large                     Filter: k in keys(small)
//!                                 large, which skips by the keys' bounds
//! ```

mod key_bounds;
mod pushdown;
mod scan;

pub(crate) use key_bounds::KeyBounds;
pub(crate) use pushdown::{push_down, skip_only};
pub(crate) use scan::is_narrower;

use crate::operators::keys_in_reach;
use crate::rules::prelude::*;
use crate::stats::keys::KeySet;

/// A filter that is expected to keep more than this does not pay for its copy of the rest.
pub(crate) const USEFUL_SHARE: f64 = 0.8;
/// A source this many times smaller than its target costs too little to be worth doubting.
const NEGLIGIBLE_RATIO: f64 = 50.0;
/// A column with a value for each of its rows does not refer to keys that are sparser than this.
const SPARSEST_PARENT: f64 = 16.0;

/// With fewer rows than this, a filter may remove little by chance. It would then rest for whichever
/// task came next, and the sizes that decide a join order would differ from run to run.
pub(crate) fn rows_to_judge(batch_size: usize) -> usize {
    (batch_size / 8).min(256)
}

/// Whether the keys of `source` are worth gathering for the sake of `target`.
/// `covered` is the share of the target's span of keys that the source's covers.
pub(crate) fn is_worth_trying(source: &Estimate, target: &Estimate, covered: f64) -> bool {
    source.kept_share() * covered < USEFUL_SHARE && source.rows < 4.0 * target.unfiltered_rows
        || source.rows * NEGLIGIBLE_RATIO < target.rows
}

/// The share of a column's rows that `set` should keep, or `None` if it is known to keep nearly all.
pub(crate) fn expected_share(
    set: &KeySet,
    source: &ColumnEstimate,
    target: &ColumnEstimate,
    target_rows: f64,
) -> Option<f64> {
    let keys = keys_in_reach(set, target);
    let span = |range: &RangeInclusive<i64>| range.end().abs_diff(*range.start()) as f64 + 1.0;
    let covers_range = target.range.as_ref().is_some_and(|range| {
        set.distinct_within(range).is_some() && keys > USEFUL_SHARE * span(range)
    });
    let numbers_its_rows =
        target.range.as_ref().is_some_and(|it| (span(it) / target_rows - 1.0).abs() < 0.01)
            && set.range.as_ref().is_some_and(|it| span(it) > SPARSEST_PARENT * source.domain);
    // A foreign key takes no more values than its parent has, however wide its range.
    let most_values =
        if numbers_its_rows { f64::MAX } else { target.values_if_it_refers_to(source) };
    (!covers_range).then(|| (keys / target.distinct.min(most_values)).min(1.0))
}

/// Whether to apply a filter that may remove little. It rests if it does.
pub(crate) fn is_worth_applying(share: f64, source: &Estimate, target: &Estimate) -> bool {
    share < USEFUL_SHARE || source.rows * NEGLIGIBLE_RATIO < target.rows
}

before_and_after!(RuntimeFilter, "SELECT v FROM facts JOIN dims USING (k) WHERE lo % 300 = 0");
