//! Whether a plan is adapted at all.

use datafusion::config::ConfigOptions;
use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;

use super::estimator::estimate;
use super::{Machine, reuse};
use crate::AdaptiveOptions;
use crate::plan::estimate::Certainty;
use crate::plan::join::JoinNode;
use crate::plan::{Expr, Plan, as_final_aggregate, nodes, window_exprs};

/// Planning recurses, and estimates each subplan once for each ancestor that runs as a stage.
const MAX_DEPTH: usize = 160;
const MAX_NODES: usize = 2000;

pub(crate) fn should_adapt(plan: &Plan, config: &ConfigOptions, options: &AdaptiveOptions) -> bool {
    // A recursive term is reset and run again, and an unbounded input never finishes a stage.
    let is_out_of_reach =
        |node: &Plan| node.is::<RecursiveQueryExec>() || node.boundedness().is_unbounded();
    if !options.enabled || is_too_large(plan) || nodes(plan).any(is_out_of_reach) {
        return false;
    }
    let has_join = nodes(plan).any(|node| JoinNode::of(node).is_some());
    let has_exchange = nodes(plan).any(|node| exchange_keys(node).is_some());
    let has_reuse = || reuse::has_candidates(plan, options);
    if options.is_staged() {
        return has_join || has_exchange || has_reuse();
    }
    let has_spare_partitions =
        config.execution.target_partitions > Machine::cores_for(config, options);
    let can_coalesce = has_exchange && has_spare_partitions && options.enable_coalesce;
    (has_join || can_coalesce || has_reuse()) && !is_known_small(plan, options)
}

/// The keys that an aggregate or window needs its input partitioned by.
pub(crate) fn exchange_keys(plan: &Plan) -> Option<Vec<Expr>> {
    if as_final_aggregate(plan).is_none() && window_exprs(plan).is_none() {
        return None;
    }
    match plan.input_distribution_requirements().into_per_child().pop()? {
        Distribution::KeyPartitioned(keys) if !keys.is_empty() => Some(keys),
        _ => None,
    }
}

fn is_too_large(plan: &Plan) -> bool {
    let (mut level, mut count) = (vec![plan], 0);
    for _ in 0..MAX_DEPTH {
        count += level.len();
        level = level.into_iter().flat_map(|node| node.children()).collect();
        if level.is_empty() || count > MAX_NODES {
            return count > MAX_NODES;
        }
    }
    true
}

fn is_known_small(plan: &Plan, options: &AdaptiveOptions) -> bool {
    let mut rows = 0.0;
    nodes(plan).filter(|node| node.children().is_empty()).map(estimate).all(|source| {
        rows += source.rows;
        source.certainty != Certainty::Unknown && rows <= options.small_plan_rows as f64
    })
}
