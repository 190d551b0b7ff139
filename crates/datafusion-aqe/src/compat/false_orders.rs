//! What several mends share: DataFusion claims an order, or a constant, that a column does not have.
//! Such columns are followed up the plan, and an operator that would rely on one is told of no order.

use datafusion::physical_expr::utils::collect_columns;

use super::walk::{Names, computed, fold_up, reads_any};
use super::{
    join_order_suffix, offset_sort, outer_join_constants, time_of_day, weakened_top_k, window_order,
};
use crate::operators::FenceExec;
use crate::plan::prelude::*;

/// Each names the columns of a node whose claims are not to be believed.
const SOURCES: &[fn(&Plan) -> Vec<String>] = &[
    window_order::misstated,
    outer_join_constants::padded,
    offset_sort::paged,
    join_order_suffix::restarted,
    weakened_top_k::keys,
];

pub(super) fn guarded(plan: Plan) -> Result<Plan> {
    fold_up(plan, |node, inputs: Vec<Names>| {
        let mut names: Names = inputs.into_iter().flatten().collect();
        let is_false = |expr: &Expr| reads_any(expr, &names) || time_of_day::is_read_by(expr);
        // A union gives its columns other names.
        let relies =
            node.is::<UnionExec>() && !names.is_empty() || order_keys(node).iter().any(is_false);
        let hidden = relies
            .then(|| map_children(node, |input| Ok(FenceExec::hiding_order(Arc::clone(input)))));
        let derived = computed(node, is_false);
        names.extend(derived);
        // An equality hands the order on to another column.
        if let Some(filter) = node.downcast_ref::<FilterExec>()
            && reads_any(filter.predicate(), &names)
        {
            names.extend(collect_columns(filter.predicate()).iter().map(|it| it.name().to_owned()));
        }
        names.extend(SOURCES.iter().flat_map(|source| source(node)));
        Ok((hidden.transpose()?, names))
    })
}

/// By which `node` does less if its input is sorted.
fn order_keys(node: &Plan) -> Vec<Expr> {
    let expr_of = |key: &PhysicalSortExpr| Arc::clone(&key.expr);
    if let Some(sort) = node.downcast_ref::<SortExec>() {
        sort.expr().iter().map(expr_of).collect()
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let orders = aggregate.aggr_expr().iter().flat_map(|call| call.order_bys());
        orders.map(expr_of).chain(aggregate.group_expr().input_exprs()).collect()
    } else if let Some(calls) = window_exprs(node) {
        let orders = calls.iter().flat_map(|call| call.order_by());
        let partitions = calls.iter().flat_map(|call| call.partition_by());
        orders.map(expr_of).chain(partitions.cloned()).collect()
    } else {
        let required = node.required_input_ordering().into_iter().flatten();
        required.flat_map(|it| it.into_single()).map(|key| key.expr).collect()
    }
}
