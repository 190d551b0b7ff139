//! Functions that can be computed over parts of a group, and then over the parts' results.

use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::sum::{Sum, sum_udaf};
use datafusion::physical_expr::expressions::{case, cast, is_not_null};

use crate::rules::prelude::*;
use crate::safety::is_sure_extreme;

fn is_count(function: &AggregateFunctionExpr) -> bool {
    function.fun().inner().is::<Count>()
}

/// Whether it is `count(*)`.
pub(in crate::rules) fn counts_rows(function: &AggregateFunctionExpr, argument: &Expr) -> bool {
    let constant = argument.downcast_ref::<Literal>();
    is_count(function) && constant.is_some_and(|constant| !constant.value().is_null())
}

pub(super) fn adds(function: &AggregateFunctionExpr) -> bool {
    is_count(function) || function.fun().inner().is::<Sum>()
}

/// Whether each group's state is a few numbers.
pub(super) fn has_small_state(function: &AggregateFunctionExpr) -> bool {
    let is_small = |state: &FieldRef| {
        state.data_type().is_primitive() || *state.data_type() == DataType::Boolean
    };
    function.groups_accumulator_supported()
        && function.state_fields().is_ok_and(|states| states.iter().all(is_small))
}

pub(in crate::rules) fn can_run_twice(function: &AggregateFunctionExpr) -> bool {
    adds(function) && !function.is_distinct() || is_sure_extreme(function)
}

/// The second run of `function`, over `parts`, an expression over `input`.
pub(super) fn over_parts(
    function: &AggregateFunctionExpr,
    parts: Expr,
    input: &Plan,
) -> Result<Call> {
    // Made anew, as a cluster's task would make it. So a `sum` widens a decimal again.
    let own = if is_count(function) { sum_udaf() } else { Arc::new(function.fun().clone()) };
    let again = Call::builder(own, parts, function.name(), input).build()?;
    Ok(Call::unfiltered(again))
}

/// The columns of `written`, from `second`, which ran its functions again. A count of nothing is 0.
pub(super) fn as_written(written: &Aggregate, second: Plan) -> Result<Plan> {
    let schema = second.schema();
    let mut columns = all_columns(&schema);
    let results = columns.iter_mut().skip(written.keys().len()).zip(written.partial.aggr_expr());
    for (result, _) in results.filter(|(_, function)| is_count(function)) {
        *result = or_else(Arc::clone(result), lit(0i64))?;
    }
    let wanted = written.plan.schema();
    let narrowed = columns.into_iter().zip(wanted.fields());
    let narrowed = narrowed.map(|(own, field)| cast(own, &schema, field.data_type().clone()));
    project_as(second, narrowed.collect::<Result<_>>()?, &wanted)
}

pub(super) fn or_else(value: Expr, default: Expr) -> Result<Expr> {
    case(None, vec![(is_not_null(Arc::clone(&value))?, value)], Some(default))
}
