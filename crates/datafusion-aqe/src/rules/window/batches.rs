//! Has ranks, `lag`, `lead` and running aggregates computed a batch at a time.
//!
//! It acts on an optimized plan, so DataFusion has chosen the sort. The operator gives the same rows
//! in the same order.
//!
//! ```text
//! BoundedWindowAggExec        BatchWindowExec
//!   SortExec             =>     MemorySortExec, if it need not spill
//! ```

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::operators::{BatchWindow, MemorySort, StreamExec};
use crate::plan::join::is_join;
use crate::plan::{Plan, bare, is_flat, nodes};
use crate::report::{Decision, DecisionKind};
use crate::rules::PlanningContext;
use crate::rules::estimator::estimate;
use crate::rules::exchange::may_outgrow;

pub(in crate::rules) fn in_batches(context: &PlanningContext, node: &Plan) -> Option<Plan> {
    let (window, input) = super::known(node)?;
    let rewrite = Decision::new(DecisionKind::BatchWindow, window.describe())
        .count("functions", window.calls.len())
        .count("est_rows", estimate(input).rows as usize);
    let operator = BatchWindow::new(window, input.schema(), node.schema())?;
    let is_on = context.options.enable_batch_windows;
    context.permits(&rewrite, is_on, "aqe.enable_batch_windows").then(|| {
        context.decide(rewrite);
        let sorted = sorted_in_memory(context, node, input).unwrap_or_else(|| Arc::clone(input));
        StreamExec::in_place_of(node, Arc::new(operator), sorted)
    })
}

/// In place of the window's `input`, if that is a sort which will not have to spill.
fn sorted_in_memory(context: &PlanningContext, window: &Plan, input: &Plan) -> Option<Plan> {
    let sort = bare::<SortExec>(input).filter(|sort| sort.fetch().is_none())?;
    let (rows, pool_size) = (sort.input(), context.machine.pool_size);
    // A join may give any number of rows.
    let fits = pool_size.is_none() || !may_outgrow(window, pool_size) && !nodes(rows).any(is_join);
    // Gathering from many dictionaries, or from the parts of a nested column, is slow.
    let is_plain = rows.schema().fields().iter().all(|field| is_flat(field.data_type()));
    let keeps_partitions = rows.output_partitioning().partition_count()
        == input.output_partitioning().partition_count();
    let operator = MemorySort { order: sort.expr().clone(), schema: input.schema() };
    (fits && is_plain && keeps_partitions)
        .then(|| StreamExec::in_place_of(input, Arc::new(operator), Arc::clone(rows)))
}

#[cfg(test)]
before_and_after!(BatchWindow, "SELECT lag(v) OVER (PARTITION BY k ORDER BY id) FROM facts");
