//! A `min` or `max` without groups makes its scan skip the rows that cannot beat its bound. The filter
//! leaves out each call beside it whose argument is computed or has been NULL so far, and so skips rows
//! that those need (apache/datafusion#24816, #25147). Such a filter is off.

use datafusion::common::stats::Precision;
use datafusion::physical_plan::StatisticsContext;

use crate::plan::prelude::*;

pub(super) fn are_sure(plan: &Plan) -> bool {
    let aggregates = nodes(plan).filter_map(|node| node.downcast_ref::<AggregateExec>());
    aggregates.filter(|it| !it.dynamic_expressions_produced().is_empty()).all(|aggregate| {
        let calls = aggregate.aggr_expr().iter().map(|it| (it.fun().name(), it.expressions()));
        let mut calls = calls.zip(aggregate.filter_expr());
        calls.clone().all_equal()
            || calls.all(|((_, arguments), filter)| {
                filter.is_none() && arguments.iter().all(|it| is_never_null(it, aggregate.input()))
            })
    })
}

/// Whether it is a column that is known to hold no NULL.
fn is_never_null(expr: &Expr, input: &Plan) -> bool {
    let Some(at) = as_column(expr) else { return false };
    if let Some(projection) = input.downcast_ref::<ProjectionExec>() {
        let source = projection.expr().get(at);
        return source.is_some_and(|it| is_never_null(&it.expr, projection.input()));
    }
    if let Some(filter) = as_plain_filter(input) {
        return is_never_null(expr, filter.input());
    }
    let known = || StatisticsContext::new().compute(input.as_ref(), &StatisticsArgs::new()).ok();
    input.children().is_empty()
        && known().is_some_and(|known| {
            known.column_statistics.get(at).is_some_and(|it| it.null_count == Precision::Exact(0))
        })
}
