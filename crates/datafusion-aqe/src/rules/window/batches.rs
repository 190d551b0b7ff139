//! Has ranks, `lag`, `lead` and running aggregates computed a batch at a time.
//!
//! It acts on an optimized plan, so DataFusion has chosen the sort. The operator gives the same rows
//! in the same order.
//!
//! ```text
//! BoundedWindowAggExec   =>   BatchWindowExec
//! ```

use std::sync::Arc;

use crate::operators::{BatchWindow, StreamExec};
use crate::plan::Plan;
use crate::report::{Decision, DecisionKind};
use crate::rules::PlanningContext;
use crate::rules::estimator::estimate;

pub(in crate::rules) fn in_batches(context: &PlanningContext, node: &Plan) -> Option<Plan> {
    let (window, input) = super::known(node)?;
    let rewrite = Decision::new(DecisionKind::BatchWindow, window.describe())
        .count("functions", window.calls.len())
        .count("est_rows", estimate(input).rows as usize);
    let operator = BatchWindow::new(window, input.schema(), node.schema())?;
    let is_on = context.options.enable_batch_windows;
    context.permits(&rewrite, is_on, "aqe.enable_batch_windows").then(|| {
        context.decide(rewrite);
        StreamExec::in_place_of(node, Arc::new(operator), Arc::clone(input))
    })
}
