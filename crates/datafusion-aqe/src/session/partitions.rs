//! How many partitions DataFusion's own plan would have. A caller may count on that number.

use datafusion::physical_optimizer::PhysicalOptimizerContext;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;

use crate::plan::prelude::*;
use crate::rules::optimizer::Rule;

/// `rules` are all DataFusion's.
pub(super) fn of_stock(
    rules: &[Rule],
    raw: &Plan,
    context: &dyn PhysicalOptimizerContext,
) -> usize {
    if is_gathered(raw) {
        return 1;
    }
    // Later rules keep the number. If these fail, stock has none.
    let last = rules.iter().rposition(|rule| rule.name() == "EnsureRequirements");
    let mut deciding = rules.iter().take(last.map_or(usize::MAX, |last| last + 1));
    let plan =
        deciding.try_fold(Arc::clone(raw), |plan, it| it.optimize_with_context(plan, context));
    plan.map_or(1, |plan| plan.output_partitioning().partition_count())
}

/// Most results are, which spares them the rules.
fn is_gathered(raw: &Plan) -> bool {
    let (mut node, mut computes) = (raw, false);
    loop {
        if let Some(subqueries) = node.downcast_ref::<ScalarSubqueryExec>() {
            node = subqueries.input();
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            computes |= projection.expr().iter().any(|it| as_column(&it.expr).is_none());
            node = projection.input();
        } else {
            break;
        }
    }
    node.downcast_ref::<SortExec>().is_some_and(|sort| !sort.preserve_partitioning())
        || node.is::<GlobalLimitExec>() && !computes
        || as_final_aggregate(node).is_some_and(|aggregate| aggregate.group_expr().is_empty())
}
