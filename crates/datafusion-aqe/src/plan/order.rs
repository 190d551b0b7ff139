//! The order that a raw plan promises.
//!
//! A raw plan also claims the orders of its joins' probe sides, which a swap or a stage will not
//! keep. Only an ORDER BY is a promise, and only for the keys that it names.

use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;

use crate::plan::prelude::*;

pub(crate) fn promised_order(raw: &Plan) -> Option<LexOrdering> {
    down_to_its_sort(raw)?.output_ordering().cloned()
}

/// The top of `plan`, with an input that claims nothing beneath its sort.
fn down_to_its_sort(plan: &Plan) -> Option<Plan> {
    if let Some(subqueries) = plan.downcast_ref::<ScalarSubqueryExec>() {
        return down_to_its_sort(subqueries.input());
    }
    let input = only_child(plan)?;
    if let Some(sort) = plan.downcast_ref::<SortExec>().filter(|s| !s.preserve_partitioning()) {
        let unordered = Arc::new(EmptyExec::new(input.schema()));
        // Between -0.0 and 0.0 the next key decides, which no declared order can say.
        let is_float = |key: &PhysicalSortExpr| {
            key.expr.data_type(&input.schema()).is_ok_and(|it| it.is_floating())
        };
        let leading = sort.expr().iter().take(sort.expr().len() - 1).position(is_float);
        let keys = sort.expr().iter().take(leading.unwrap_or(usize::MAX)).cloned();
        return Some(Arc::new(SortExec::new(LexOrdering::new(keys)?, unordered)));
    }
    // DataFusion may repartition the input of any other operator, such as a filter.
    let keeps_order =
        plan.is::<ProjectionExec>() || plan.is::<GlobalLimitExec>() || plan.is::<LocalLimitExec>();
    with_child(plan, down_to_its_sort(keeps_order.then_some(input)?)?).ok()
}
