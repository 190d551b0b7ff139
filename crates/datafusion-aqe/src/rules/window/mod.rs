//! Chooses how to compute a window whose input is decided.

pub(super) mod batches;
mod join_back;
pub(super) mod top_n;

use std::sync::Arc;

use super::estimator::estimate;
use super::peek::is_large;
use super::reader::Reader;
use super::step::{Planned, done};
use super::{PlanningContext, exchange};
use crate::config::AdaptiveOptions;
use crate::plan::aggregate::is_sorted_by;
use crate::plan::expr::as_column;
use crate::plan::window::Window;
use crate::plan::{Plan, only_child, window_exprs};
use crate::safety::has_movable_expressions;

fn known(plan: &Plan) -> Option<(Window, &Plan)> {
    Window::of(plan).filter(|_| has_movable_expressions(plan)).zip(only_child(plan))
}

pub(super) fn may_gain(plan: &Plan, options: &AdaptiveOptions) -> bool {
    known(plan).is_some_and(|(_, input)| is_large(&estimate(input), options))
}

pub(super) fn resolve(context: Arc<PlanningContext>, plan: Plan, reader: &Reader) -> Planned<Plan> {
    let is_at_risk = exchange::may_outgrow(&plan, context.machine.pool_size);
    if let Some((window, input)) = known(&plan)
        && (is_at_risk || is_large(&estimate(input), &context.options))
    {
        let first_keys = match window.partition_by.is_empty() {
            true => window.order_keys(),
            false => window.partition_by.clone(),
        };
        let needs_sort = !is_sorted_by(input, &first_keys);
        if let Some(limit) = top_n::limit_on(&window, input, &reader.bounds).filter(|_| needs_sort)
        {
            return top_n::resolve(context, plan, window, limit);
        }
        // If the rows are sorted anyway, the window costs little more than their memory.
        let saves_sort =
            needs_sort && !window.partition_by.is_empty() && !is_sorted_again(&plan, reader);
        if join_back::applies_to(&window, input)
            && (is_at_risk || saves_sort && join_back::is_fast(&window))
        {
            return join_back::resolve(context, plan, window);
        }
    }
    if context.capabilities.streams_shuffles && is_sorted_again(&plan, reader) {
        // The window above takes this one into its own tasks.
        return done(plan);
    }
    exchange::resolve(context, plan)
}

/// Whether the reader is a window with the same partitions.
fn is_sorted_again(window: &Plan, reader: &Reader) -> bool {
    let keys = window_exprs(window).and_then(<[_]>::first).map_or(&[][..], |w| w.partition_by());
    reader.sorts_groups
        && keys.iter().map(as_column).eq(reader.grouped_by.iter().copied().map(Some))
}
