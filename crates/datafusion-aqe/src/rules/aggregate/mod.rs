//! The rules for aggregates, and what they share.

pub(super) mod best_row;
pub(super) mod distinct;
pub(super) mod early;
pub(super) mod finest_first;
pub(super) mod in_order;
pub(super) mod late_distinct;
pub(super) mod pivot;
pub(super) mod table;
mod twice;

pub(super) use twice::{can_run_twice, counts_rows};

use super::peek::is_large;
use crate::plan::aggregate::is_sorted_by;
use crate::rules::prelude::*;
use crate::safety::has_movable_expressions;

/// Whether the aggregate may be rewritten, and its input is worth a look.
fn is_candidate(aggregate: &Aggregate, site: &Site) -> bool {
    if stops_early(aggregate, site) {
        return false;
    }
    let mut input = estimate(aggregate.input());
    // A filter may keep more than is guessed, and then a set of distinct values may not fit.
    let most_bytes = input.unfiltered_rows * distinct::BYTES_PER_TEXT;
    if site.pool_size.is_some_and(|size| distinct::may_outgrow(most_bytes, size)) {
        input.rows = input.unfiltered_rows;
    }
    let is_free = !aggregate.is_ordered()
        && is_movable(aggregate)
        && !is_sorted_by(aggregate.input(), &aggregate.keys());
    is_free && is_large(&input, site.options)
}

fn is_movable(aggregate: &Aggregate) -> bool {
    has_movable_expressions(&(Arc::new(aggregate.partial.clone()) as Plan))
}

/// Whether DataFusion would keep only a few of its groups, which nothing of ours could beat.
pub(super) fn stops_early(aggregate: &Aggregate, Site { reader, capabilities, .. }: &Site) -> bool {
    let is_limited = reader.takes_top_k && aggregate.suits_top_k()
        || reader.demand == Demand::FirstRows && aggregate.partial.aggr_expr().is_empty();
    is_limited && capabilities.streams
}

/// The aggregate as it was written, over the input that was looked at.
fn unchanged(aggregate: &Aggregate, input: Plan, objection: Objection) -> Result<Outcome> {
    Ok(Outcome::declined(aggregate.merging(aggregate.states_of(input)?)?, objection))
}

/// An aggregate by `keys` that the query does not name.
pub(super) fn grouped_by(keys: Vec<Expr>, calls: &[Call], input: Plan) -> Result<Plan> {
    let named = keys.into_iter().zip((1..).map(|n| format!("key#{n}"))).collect();
    Ok(Aggregate::try_new(PhysicalGroupBy::new_single(named), calls, input)?.plan)
}

/// What one task of an operator may hold, if the operator can pass its rows on instead.
pub(super) fn task_memory(context: &PlanningContext) -> usize {
    let of_pool = |size| shares::GROUPING_TASKS.of(size) / context.tasks_per_pool();
    context.machine.pool_size.map_or(usize::MAX, of_pool)
}
