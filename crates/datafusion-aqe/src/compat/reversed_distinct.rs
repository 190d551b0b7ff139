//! DataFusion turns an ordered `array_agg` or `string_agg` round to suit its input or a call beside it,
//! and then turns the list back. With `DISTINCT` it forgets to. Such a call sorts its values itself, so
//! [`Call::all_of`] gives it as it was written.

use crate::plan::prelude::*;

pub(super) fn as_written(node: &Plan) -> Result<Option<Plan>> {
    let is_at_risk = |own: &&AggregateExec| {
        own.aggr_expr().iter().any(|it| it.is_distinct() && it.is_reversed())
    };
    Ok(bare::<AggregateExec>(node).filter(is_at_risk).map(|own| {
        let calls = Call::all_of(own).into_iter().map(|call| call.function).collect_vec();
        Arc::new(own.with_new_aggr_exprs(calls)) as Plan
    }))
}
