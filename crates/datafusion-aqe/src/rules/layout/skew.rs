//! Finds the partitions that would keep one task busy long after the rest have ended.
//!
//! A partition is compared with the median of the *other* partitions, since with two partitions
//! the median of all is itself skewed.

use super::Load;
use crate::rules::prelude::*;

/// Which partitions are over both skew limits.
pub(crate) fn skewed(loads: &[Load], options: &AdaptiveOptions) -> Vec<bool> {
    let mut sorted: Vec<_> = loads.iter().map(Load::bytes).collect();
    sorted.sort_unstable();
    // A skewed partition lies above the middle, so this is the median without it.
    let median = sorted.len().checked_sub(2).map(|last_other| sorted[last_other / 2]);
    let is_skewed = |load: &Load| {
        load.bytes() > options.skew_threshold.bytes()
            && median
                .is_some_and(|median| load.bytes() as f64 > options.skew_factor * median as f64)
    };
    loads.iter().map(is_skewed).collect()
}

/// Whether any partition will be split. If not, it says why.
pub(crate) fn splits_any(
    context: &PlanningContext,
    subject: &Subject,
    loads: &[Load],
    can_split: impl Fn(&Load) -> bool,
) -> bool {
    let skewed = skewed(loads, &context.options);
    let mut overloaded = loads.iter().zip(&skewed).filter(|(_, skewed)| **skewed);
    let largest = loads.iter().map(Load::bytes).max().unwrap_or(0);
    let rewrite =
        Decision::new(DecisionKind::SkewSplit, subject).bytes("est_largest_load", largest);
    let objection = if largest <= context.options.skew_threshold.bytes() {
        Objection::by("aqe.skew_threshold", "no partition is over the threshold")
    } else if !skewed.contains(&true) {
        Objection::by("aqe.skew_factor", "no partition is far enough over the median")
    } else if !overloaded.any(|(load, _)| can_split(load)) {
        Objection::new("this type of join cannot cut its large side")
    } else {
        return context.permits(&rewrite);
    };
    context.decline(rewrite, objection);
    false
}
