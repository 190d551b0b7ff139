//! Chooses how to compute an aggregate whose input is decided.

mod distinct;
pub(super) mod early;
mod finest_first;
mod table;
mod twice;

use std::sync::Arc;

pub(super) use twice::can_run_twice;

use super::estimator::estimate;
use super::peek::is_large;
use super::reader::Reader;
use super::step::{Planned, done};
use super::{Demand, PlanningContext, exchange};
use crate::config::AdaptiveOptions;
use crate::memory::shares;
use crate::plan::Plan;
use crate::plan::aggregate::{Aggregate, is_sorted_by};
use crate::safety::has_movable_expressions;

#[derive(Clone, Copy)]
enum Rewrite {
    FinestFirst,
    SplitDistinct,
    ChooseTable,
}

/// The one that a look at its input may lead to.
fn candidate(
    aggregate: &Aggregate,
    options: &AdaptiveOptions,
    pool: Option<usize>,
) -> Option<Rewrite> {
    let rewrite = if aggregate.groups().has_grouping_set() {
        finest_first::applies_to(aggregate).then_some(Rewrite::FinestFirst)
    } else if distinct::applies_to(aggregate) {
        Some(Rewrite::SplitDistinct)
    } else {
        table::applies_to(aggregate, options).then_some(Rewrite::ChooseTable)
    }?;
    let mut input = estimate(aggregate.input());
    // A filter may keep more than is guessed, and then a set of distinct values may not fit.
    if pool.is_some_and(|size| {
        distinct::may_outgrow(input.unfiltered_rows * distinct::BYTES_PER_TEXT, size)
    }) {
        input.rows = input.unfiltered_rows;
    }
    let is_free = !aggregate.is_ordered()
        && has_movable_expressions(&(Arc::new(aggregate.partial.clone()) as Plan))
        && !is_sorted_by(aggregate.input(), &aggregate.keys());
    (is_free && is_large(&input, options)).then_some(rewrite)
}

pub(super) fn may_gain(plan: &Plan, options: &AdaptiveOptions, pool: Option<usize>) -> bool {
    Aggregate::of(plan).is_some_and(|aggregate| candidate(&aggregate, options, pool).is_some())
}

pub(super) fn resolve(
    context: Arc<PlanningContext>,
    aggregate: Aggregate,
    reader: &Reader,
) -> Planned<Plan> {
    let stops_early = reader.takes_top_k && aggregate.suits_top_k()
        || reader.demand == Demand::FirstRows && aggregate.partial.aggr_expr().is_empty();
    if stops_early && context.capabilities.streams_shuffles {
        return done(aggregate.plan);
    }
    match candidate(&aggregate, &context.options, context.machine.pool_size) {
        Some(Rewrite::FinestFirst) => finest_first::resolve(context, aggregate),
        Some(Rewrite::SplitDistinct) => distinct::resolve(context, aggregate),
        Some(Rewrite::ChooseTable) => table::resolve(context, aggregate),
        None => exchange::resolve(context, aggregate.plan),
    }
}

/// The aggregate as it was written, over the input that was looked at.
fn unchanged(context: Arc<PlanningContext>, aggregate: &Aggregate, input: Plan) -> Planned<Plan> {
    exchange::resolve(context, aggregate.merging(aggregate.states_of(input)?)?)
}

/// What one task of an operator may hold, if the operator can pass its rows on instead.
pub(super) fn task_memory(context: &PlanningContext) -> usize {
    let of_pool = |size| shares::GROUPING_TASKS.of(size) / context.tasks_per_pool();
    context.machine.pool_size.map_or(usize::MAX, of_pool)
}
