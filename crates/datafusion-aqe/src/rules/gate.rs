//! Whether a kind of rewrite may be made: its option, and what it needs of the backend.

use super::PlanningContext;
use crate::config::AdaptiveOptions;
use crate::report::{Decision, DecisionKind, Objection};

enum Needs {
    Nothing,
    /// Its operators cannot be sent to a cluster.
    OneProcess,
    /// It samples an input, or reads one twice.
    Streaming,
}

/// The objection of its option, if that is off, and what it needs.
fn terms(kind: DecisionKind, options: &AdaptiveOptions) -> (Option<Objection>, Needs) {
    use DecisionKind::*;
    macro_rules! by {
        ($option:ident, $needs:ident) => {{
            let objection = Objection::turned_off(concat!("aqe.", stringify!($option)));
            ((!options.$option).then_some(objection), Needs::$needs)
        }};
    }
    match kind {
        Coalesce => by!(enable_coalesce, Nothing),
        SkewSplit => by!(enable_skew_split, Nothing),
        Reorder => by!(enable_join_reordering, Nothing),
        RuntimeFilter => by!(enable_runtime_filters, Nothing),
        Reuse => by!(enable_stage_reuse, Nothing),
        RangeJoin => by!(enable_range_join, Nothing),
        OrJoin => by!(enable_or_join, Nothing),
        FirstMatch => by!(enable_first_match, Nothing),
        DistinctKeys => by!(enable_distinct_keys, Nothing),
        KeyPruning => by!(enable_key_pruning, Nothing),
        SubqueryPruning => by!(enable_subquery_pruning, Nothing),
        FinestFirst => by!(enable_finest_first, OneProcess),
        DistinctSplit => by!(enable_distinct_split, OneProcess),
        TopN => by!(enable_top_n, OneProcess),
        WindowJoin => by!(enable_window_join, OneProcess),
        BatchWindow => by!(enable_batch_windows, OneProcess),
        NarrowData => by!(enable_narrow_data, OneProcess),
        EarlyAggregate => by!(enable_early_aggregate, Streaming),
        GroupTable => by!(enable_group_tables, Streaming),
        RowFilter => by!(enable_row_filters, Streaming),
        LateFetch => by!(enable_late_fetch, Streaming),
        FastSort => by!(enable_fast_sort, OneProcess),
        SortedAggregate => by!(enable_sorted_aggregate, OneProcess),
        BestRow => by!(enable_top_n, OneProcess),
        Pivot => by!(enable_pivot, OneProcess),
        LateDistinct => by!(enable_late_distinct, Streaming),
        // A size limits these, or nothing does.
        Broadcast | Swap | Empty | OutOfCore | Distribute | FileSize | ClusteredWrite => {
            (None, Needs::Nothing)
        }
    }
}

/// For a kind that needs nothing.
pub(super) fn turned_off(kind: DecisionKind, options: &AdaptiveOptions) -> Option<Objection> {
    terms(kind, options).0
}

impl PlanningContext {
    pub(super) fn objection_to(&self, kind: DecisionKind) -> Option<Objection> {
        let (turned_off, needs) = terms(kind, &self.options);
        turned_off.or(match needs {
            Needs::Nothing => None,
            _ if !self.capabilities.tasks_share_memory => {
                Some(Objection::new("it does not run on a cluster"))
            }
            Needs::Streaming if !self.capabilities.streams => {
                Some(Objection::by("aqe.mode", "it needs a sample, which only the mode auto takes"))
            }
            _ => None,
        })
    }

    pub(super) fn allows(&self, kind: DecisionKind) -> bool {
        self.objection_to(kind).is_none()
    }

    /// The same, and if not, it says why.
    pub(super) fn permits(&self, rewrite: &Decision) -> bool {
        self.objection_to(rewrite.kind).inspect(|it| self.decline(rewrite.clone(), *it)).is_none()
    }
}
