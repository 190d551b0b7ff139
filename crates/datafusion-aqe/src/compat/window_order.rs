//! DataFusion takes a `min`, `max` or `count` over a frame to come out sorted. But a running one is NULL
//! until its first value, and a sliding one may go either way.

use datafusion::logical_expr::SetMonotonicity;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_plan::WindowExpr;

use crate::plan::prelude::*;

pub(super) fn misstated(node: &Plan) -> Vec<String> {
    let calls = window_exprs(node).unwrap_or_default().iter();
    calls.filter(|call| misstates_order(call)).map(|call| call.name().to_owned()).collect()
}

fn misstates_order(window: &Arc<dyn WindowExpr>) -> bool {
    if let Some(sliding) = window.as_any().downcast_ref::<SlidingAggregateWindowExpr>() {
        return sliding.get_aggregate_expr().set_monotonicity() != SetMonotonicity::NotMonotonic;
    }
    window.as_any().downcast_ref::<PlainAggregateWindowExpr>().is_some_and(|running| {
        let function = running.get_aggregate_expr();
        function.set_monotonicity() != SetMonotonicity::NotMonotonic
            && function.is_nullable()
            && !window.get_window_frame().end_bound.is_unbounded()
    })
}
