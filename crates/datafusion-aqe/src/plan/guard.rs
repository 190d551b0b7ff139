//! Keeps a fragment clear of the faults in DataFusion's rules.
//!
//! Stock has them too, but in other plans than ours: a swapped join or an added filter can reach a
//! fault that the query as written escapes.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::OptimizerOptions;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::fence::{FenceExec, repeated_names};
use super::{Plan, nodes, with_child};

/// `plan` with a fence wherever a rule would go wrong.
pub(crate) fn fenced(plan: Plan) -> Result<Plan> {
    let fenced = plan.transform_up(|node| {
        // DataFusion takes these to be as sorted as their input, though each set fills some columns
        // with NULL. The final aggregate would then emit a group twice.
        if node.downcast_ref::<AggregateExec>().is_some_and(|a| a.group_expr().has_grouping_set()) {
            return Ok(Transformed::yes(FenceExec::hiding_order(node)));
        }
        match node.downcast_ref::<FilterExec>().filter(|filter| reads_a_repeated_name(filter)) {
            Some(filter) => {
                with_child(&node, FenceExec::over(Arc::clone(filter.input()))).map(Transformed::yes)
            }
            None => Ok(Transformed::no(node)),
        }
    })?;
    Ok(fenced.data)
}

/// Turns off each kind of dynamic filter that could remove the wrong rows in `plan`.
pub(crate) fn limit_dynamic_filters(plan: &Plan, options: &mut OptimizerOptions) {
    // A filter on its way down finds its columns by name.
    let can_stray = |target: &Plan| repeated_names(target).next().is_some();
    for node in nodes(plan) {
        if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            options.enable_join_dynamic_filter_pushdown &=
                !hashes_floats(join) && !can_stray(join.right());
        } else if let Some(sort) = node.downcast_ref::<SortExec>() {
            options.enable_topk_dynamic_filter_pushdown &= !can_stray(sort.input());
        } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
            options.enable_aggregate_dynamic_filter_pushdown &= !can_stray(aggregate.input());
        }
    }
}

fn reads_a_repeated_name(filter: &FilterExec) -> bool {
    let columns = collect_columns(filter.predicate());
    !filter.input().is::<FenceExec>()
        && repeated_names(filter.input()).any(|name| columns.iter().any(|c| c.name() == name))
}

/// A join takes -0.0 for 0.0, but its dynamic filter does not. Which rows that loses depends on the
/// side that is hashed.
fn hashes_floats(join: &HashJoinExec) -> bool {
    let is_float = |field: &&Field| match field.data_type() {
        DataType::Dictionary(_, values) => values.is_floating(),
        other => other.is_floating(),
    };
    let keys = join.on().iter().filter_map(|(key, _)| key.return_field(&join.left().schema()).ok());
    Schema::new(keys.collect::<Vec<_>>()).flattened_fields().iter().any(is_float)
}
