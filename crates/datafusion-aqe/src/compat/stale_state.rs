//! `reset_state` leaves some of an earlier run's state in a plan, and clears some that is in use.

use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;

use crate::plan::prelude::*;
use crate::plan::replace_nodes;

/// A copy that shares no execution state with `plan`, which may be run again or kept for printing.
/// Other leaves are left alone: many cannot be rebuilt, and ours are read once.
pub(crate) fn fresh(plan: Plan) -> Result<Plan> {
    replace_nodes(plan, |node| {
        if let Some(scan) = node.downcast_ref::<TableScanExec>() {
            return Ok(Some(scan.with_plan(fresh(Arc::clone(&scan.plan))?)));
        }
        let is_other_leaf = node.children().is_empty()
            && !node.is::<DataSourceExec>()
            && !node.is::<LazyMemoryExec>();
        // Resetting that would empty the slots that a running query reads.
        if is_other_leaf || node.is::<ScalarSubqueryExec>() {
            return Ok(None);
        }
        match bare::<AggregateExec>(node) {
            Some(aggregate) if !aggregate.dynamic_expressions_produced().is_empty() => {
                without_bounds(aggregate).map(Some)
            }
            _ => Arc::clone(node).reset_state().map(Some),
        }
    })
}

/// A `min` or `max` makes its scan skip all that cannot beat its bound, and `reset_state` keeps that
/// bound. A second run would skip the answer itself.
fn without_bounds(aggregate: &AggregateExec) -> Result<Plan> {
    let rebuilt = AggregateExec::try_new(
        *aggregate.mode(),
        aggregate.group_expr().clone(),
        aggregate.aggr_expr().to_vec(),
        aggregate.filter_expr().to_vec(),
        Arc::clone(aggregate.input()),
        aggregate.input_schema(),
    )?;
    Ok(Arc::new(rebuilt.with_limit_options(aggregate.limit_options())))
}
