//! An aggregate without groups is answered from statistics even through a cast that changes the order
//! of the values, such as from text to a number (apache/datafusion#25221).

use datafusion::physical_plan::aggregates::AggregateInputMode;

use super::walk::over_fences;
use crate::plan::aggregate::Extreme;
use crate::plan::prelude::*;

pub(super) fn hidden_from_aggregate(node: &Plan) -> Result<Option<Plan>> {
    let is_at_risk = node.downcast_ref::<AggregateExec>().is_some_and(|aggregate| {
        let mut calls = aggregate.aggr_expr().iter();
        aggregate.mode().input_mode() == AggregateInputMode::Raw
            && aggregate.group_expr().is_empty()
            && calls.any(|call| Extreme::of(call).is_some() || call.is_distinct())
            && nodes(node).filter_map(|it| it.downcast_ref::<ProjectionExec>()).any(|projection| {
                let schema = projection.input().schema();
                !projection.expr().iter().all(|it| keeps_order(&it.expr, &schema))
            })
    });
    is_at_risk.then(|| over_fences(node)).transpose()
}

/// Statistics pass through nothing but casts.
fn keeps_order(expr: &Expr, schema: &Schema) -> bool {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else { return true };
    let is_moment =
        |of: &DataType| matches!(of, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
    let kinds = [DataType::is_numeric, DataType::is_string, is_moment];
    let is_of_kind = |from: DataType| kinds.iter().any(|is| is(&from) && is(cast.cast_type()));
    cast.expr().data_type(schema).is_ok_and(is_of_kind) && keeps_order(cast.expr(), schema)
}
