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

use std::sync::Arc;

pub(super) use twice::can_run_twice;

use datafusion::common::Result;

use super::estimator::estimate;
use super::peek::is_large;
use super::rule::{Outcome, Site};
use super::{Demand, PlanningContext};
use crate::memory::shares;
use crate::plan::Plan;
use crate::plan::aggregate::{Aggregate, is_sorted_by};
use crate::report::Objection;
use crate::safety::has_movable_expressions;

/// The aggregate at `node`, if a rule `applies_to` it and its input is worth a look.
fn candidate(
    node: &Plan,
    site: &Site,
    applies_to: impl FnOnce(&Aggregate) -> bool,
) -> Option<Aggregate> {
    let aggregate = Aggregate::of(node).filter(|it| !stops_early(it, site)).filter(applies_to)?;
    let mut input = estimate(aggregate.input());
    // A filter may keep more than is guessed, and then a set of distinct values may not fit.
    let most_bytes = input.unfiltered_rows * distinct::BYTES_PER_TEXT;
    if site.pool_size.is_some_and(|size| distinct::may_outgrow(most_bytes, size)) {
        input.rows = input.unfiltered_rows;
    }
    let is_free = !aggregate.is_ordered()
        && has_movable_expressions(&(Arc::new(aggregate.partial.clone()) as Plan))
        && !is_sorted_by(aggregate.input(), &aggregate.keys());
    (is_free && is_large(&input, site.options)).then_some(aggregate)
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

/// What one task of an operator may hold, if the operator can pass its rows on instead.
pub(super) fn task_memory(context: &PlanningContext) -> usize {
    let of_pool = |size| shares::GROUPING_TASKS.of(size) / context.tasks_per_pool();
    context.machine.pool_size.map_or(usize::MAX, of_pool)
}
