//! Functions that can be computed over parts of a group, and then over the parts' results.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::{Sum, sum_udaf};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{case, is_not_null, lit};

use crate::plan::aggregate::Call;
use crate::plan::{Expr, Plan};
use crate::safety::has_floats;

pub(super) fn is_count(function: &AggregateFunctionExpr) -> bool {
    function.fun().inner().is::<Count>()
}

/// DataFusion's `min` and `max` of floats treat NaN one way with groups and another way without.
pub(super) fn is_float_extreme(function: &AggregateFunctionExpr) -> bool {
    is_extreme(function) && has_floats(&function.field())
}

fn is_extreme(function: &AggregateFunctionExpr) -> bool {
    function.fun().inner().is::<Min>() || function.fun().inner().is::<Max>()
}

pub(in crate::rules) fn can_run_twice(function: &AggregateFunctionExpr) -> bool {
    let adds = is_count(function) || function.fun().inner().is::<Sum>();
    adds && !function.is_distinct() || is_extreme(function) && !is_float_extreme(function)
}

/// The second run of `function`, over `parts`, an expression over `input`.
pub(super) fn over_parts(
    function: &AggregateFunctionExpr,
    parts: Expr,
    input: &Plan,
) -> Result<Call> {
    // A new `sum` would widen a decimal again.
    let again = match is_count(function) {
        true => Call::builder(sum_udaf(), parts, function.name(), input).build()?,
        false => function
            .with_new_expressions(vec![parts], Vec::new())
            .ok_or_else(|| internal_datafusion_err!("a function takes several arguments"))?,
    };
    Ok(Call::unfiltered(again))
}

/// The function's own result, from that of its second run. A count of nothing is 0.
pub(super) fn result(function: &AggregateFunctionExpr, second: Expr) -> Result<Expr> {
    if is_count(function) { or_else(second, lit(0i64)) } else { Ok(second) }
}

pub(super) fn or_else(value: Expr, default: Expr) -> Result<Expr> {
    case(None, vec![(is_not_null(Arc::clone(&value))?, value)], Some(default))
}
