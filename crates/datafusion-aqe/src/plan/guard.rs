//! Keeps a fragment clear of the faults in DataFusion's rules.
//!
//! Stock has them too, but in other plans than ours: a swapped join or an added filter can reach a
//! fault that the query as written escapes.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::config::OptimizerOptions;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use itertools::Itertools;

use super::Plan;
use super::fence::{FenceExec, repeated_names};

/// `plan` with a fence wherever a rule would go wrong. Each kind of dynamic filter that could remove
/// the wrong rows is turned off in `options`.
pub(crate) fn guarded(plan: &Plan, options: &mut OptimizerOptions) -> Result<Plan> {
    Ok(guard(plan, options)?.plan)
}

struct Guarded {
    plan: Plan,
    /// In the output of any node of `plan`. A filter on its way down finds its columns by name.
    repeated_names: HashSet<String>,
}

fn guard(node: &Plan, options: &mut OptimizerOptions) -> Result<Guarded> {
    let mut inputs: Vec<_> =
        node.children().into_iter().map(|input| guard(input, options)).try_collect()?;
    // A join's filter goes down its last input, as does that of a node with only one.
    if let Some(target) = inputs.last_mut() {
        limit_dynamic_filter(node, target, options);
        if node.downcast_ref::<FilterExec>().is_some_and(|filter| can_stray(filter, target)) {
            target.plan = FenceExec::over(Arc::clone(&target.plan));
        }
    }

    let children = inputs.iter().map(|input| Arc::clone(&input.plan)).collect();
    let mut plan = replace_children_if_necessary(Arc::clone(node), children)?;
    // DataFusion takes these to be as sorted as their input, though each set fills some columns
    // with NULL. The final aggregate would then emit a group twice.
    if node.downcast_ref::<AggregateExec>().is_some_and(|a| a.group_expr().has_grouping_set()) {
        plan = FenceExec::hiding_order(plan);
    }
    let below = inputs.into_iter().flat_map(|input| input.repeated_names);
    Ok(Guarded { plan, repeated_names: below.chain(repeated_names(node)).collect() })
}

fn limit_dynamic_filter(node: &Plan, target: &Guarded, options: &mut OptimizerOptions) {
    let has_unique_names = target.repeated_names.is_empty();
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        options.enable_join_dynamic_filter_pushdown &= has_unique_names && !hashes_floats(join);
    } else if node.is::<SortExec>() {
        options.enable_topk_dynamic_filter_pushdown &= has_unique_names;
    } else if node.is::<AggregateExec>() {
        options.enable_aggregate_dynamic_filter_pushdown &= has_unique_names;
    }
}

fn can_stray(filter: &FilterExec, input: &Guarded) -> bool {
    let columns = collect_columns(filter.predicate());
    !input.plan.is::<FenceExec>() && columns.iter().any(|c| input.repeated_names.contains(c.name()))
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
