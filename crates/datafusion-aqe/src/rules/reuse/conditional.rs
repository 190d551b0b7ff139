//! Lets aggregates without keys share one scan though they filter it differently.
//!
//! Each function gets NULL from the rows of the other copies, and ignores it.
//!
//! ```text
//! sum(v) where p,  sum(v) where q   =>   sum(CASE WHEN p THEN v END), sum(CASE WHEN q THEN v END) where p OR q
//! ```

use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::physical_expr::expressions::case;

use super::view::{Fused, position_or_push};
use crate::plan::prelude::*;
use crate::rules::aggregate::counts_rows;
use crate::rules::subplan::is_plain_scan;
use crate::safety::has_floats;

/// The scan decodes every copy's columns for every copy's rows.
const MOST_EXTRA_COLUMNS: usize = 2;

/// Moves each copy's condition out of its view, into a column that is computed once.
pub(super) fn conditions_as_columns(
    copies: &[&AggregateExec],
    below: &mut Fused,
) -> Option<Vec<Option<Expr>>> {
    let conditions = below.conditions()?;
    let width = |plan| nodes(plan).last().map_or(0, |scan| scan.schema().fields().len());
    let narrowest = copies.iter().map(|copy| width(copy.input())).min()?;
    // By other columns, one copy may skip what another has to read.
    let pays = conditions.iter().map(columns_of).all_equal()
        // A copy alone skips the NaNs in row groups that it prunes, and beside another it would not.
        && !conditions.iter().flat_map(columns_of).any(|at| has_floats(below.plan.schema().field(at)))
        && is_plain_scan(&below.plan)
        && width(&below.plan) <= narrowest + MOST_EXTRA_COLUMNS
        && copies.iter().all(|copy| copy.filter_expr().iter().all(Option::is_none));
    if !pays {
        return None;
    }
    let schema = below.plan.schema();
    let mut exprs = all_columns(&schema);
    let places = conditions
        .into_iter()
        .map(|it| position_or_push(&mut exprs, it, |a, b| a == b))
        .collect_vec();
    let name = |at: usize| match schema.fields().get(at) {
        Some(field) => field.name().clone(),
        None => format!("condition#{at}"),
    };
    let named = exprs.into_iter().enumerate().map(|(at, expr)| (expr, name(at)));
    below.plan =
        Arc::new(ProjectionExec::try_new(named.collect_vec(), Arc::clone(&below.plan)).ok()?);
    below.views.iter_mut().for_each(|view| view.rows = None);
    Some(places.into_iter().map(|at| Some(column(&below.plan.schema(), at))).collect())
}

/// `argument` where `condition` holds, and NULL elsewhere. `None` unless `call` is known to ignore that.
pub(super) fn only_where(
    condition: Option<&Expr>,
    call: &AggregateFunctionExpr,
    argument: Expr,
) -> Option<Expr> {
    let Some(condition) = condition else { return Some(argument) };
    let function = call.fun().inner();
    let ignores_nulls = function.is::<Count>() || function.is::<Sum>() || function.is::<Avg>();
    let value = if counts_rows(call, &argument) { Arc::clone(condition) } else { argument };
    case(None, vec![(Arc::clone(condition), value)], None)
        .ok()
        .filter(|_| ignores_nulls && !call.is_distinct())
}
