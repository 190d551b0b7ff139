//! Whether a kind of rewrite may be made: its option, and what it needs of the backend.

use crate::rules::prelude::*;

/// The objection of its option, if that is off.
pub(super) fn turned_off(kind: DecisionKind, options: &AdaptiveOptions) -> Option<Objection> {
    use DecisionKind::*;
    macro_rules! by {
        ($option:ident) => {
            (!options.$option)
                .then_some(Objection::turned_off(concat!("aqe.", stringify!($option))))
        };
    }
    match kind {
        Coalesce => by!(enable_coalesce),
        SkewSplit => by!(enable_skew_split),
        Reorder => by!(enable_join_reordering),
        RuntimeFilter => by!(enable_runtime_filters),
        Reuse => by!(enable_stage_reuse),
        RangeJoin => by!(enable_range_join),
        OrJoin => by!(enable_or_join),
        FirstMatch => by!(enable_first_match),
        DistinctKeys => by!(enable_distinct_keys),
        KeyPruning => by!(enable_key_pruning),
        SubqueryPruning => by!(enable_subquery_pruning),
        FinestFirst => by!(enable_finest_first),
        DistinctSplit => by!(enable_distinct_split),
        TopN | BestRow => by!(enable_top_n),
        WindowJoin => by!(enable_window_join),
        BatchWindow => by!(enable_batch_windows),
        NarrowData => by!(enable_narrow_data),
        EarlyAggregate => by!(enable_early_aggregate),
        GroupTable => by!(enable_group_tables),
        RowFilter => by!(enable_row_filters),
        LateFetch => by!(enable_late_fetch),
        FastSort => by!(enable_fast_sort),
        SortedAggregate => by!(enable_sorted_aggregate),
        Pivot => by!(enable_pivot),
        UniqueKey => by!(enable_unique_key),
        LateDistinct => by!(enable_late_distinct),
        // A size limits these, or nothing does.
        Broadcast | Swap | Empty | OutOfCore | Distribute | FileSize | ClusteredWrite => None,
    }
}

impl PlanningContext {
    pub(super) fn objection_to(&self, kind: DecisionKind) -> Option<Objection> {
        // The rows that it selects cannot be sent with a scan.
        let is_lost = kind == DecisionKind::LateFetch && !self.capabilities.tasks_share_memory;
        turned_off(kind, &self.options)
            .or(is_lost.then_some(Objection::new("it does not run on a cluster")))
    }

    pub(super) fn allows(&self, kind: DecisionKind) -> bool {
        self.objection_to(kind).is_none()
    }

    /// The same, and if not, it says why.
    pub(super) fn permits(&self, rewrite: &Decision) -> bool {
        self.objection_to(rewrite.kind).inspect(|it| self.decline(rewrite.clone(), *it)).is_none()
    }
}
