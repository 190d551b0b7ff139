//! Runs a fragment on a cluster. Its scans are divided, DataFusion's rules finish it, and wherever
//! they have put an exchange it is cut into stages.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::query::Query;
use crate::cluster::sendable::is_json_array;
use crate::cluster::task_inputs::{in_one_task_if_shared, needs_stage};
use crate::plan::source::{as_file_scan, as_memory_scan};
use crate::plan::{Plan, only_child};
use crate::rules::coalesce;
use crate::rules::estimator::estimate;
use crate::rules::scan_layout::replace_free_leaves;
use crate::stage::StageReadExec;

/// A finished plan whose partitions are independent, or which is small enough for the client.
pub(super) async fn finish(query: &Query, fragment: Plan) -> Result<Plan> {
    let size = estimate(&fragment);
    if query.runs_here(&size) {
        return query.finisher.fragment(fragment, 1);
    }
    let requested = query.config().execution.target_partitions;
    let tasks = coalesce::streaming_partitions(&size, requested, &query.options, query.machine);
    let divided = replace_free_leaves(&fragment, &|node, _| {
        // DataFusion mostly keeps a memory table's partitions whole and in order, as `OVER ()` shows.
        let may_divide = as_memory_scan(node).is_none()
            && !as_file_scan(node).is_some_and(is_json_array)
            && node.output_partitioning().partition_count() < tasks
            && query.config().optimizer.repartition_file_scans;
        if may_divide { node.repartitioned(tasks, query.config()) } else { Ok(None) }
    })?;
    // For one partition, the rules gather where an operator needs that, and never hash.
    cut(query, query.finisher.fragment(divided, 1)?).await
}

/// Runs all of the query that is not the merging of its result.
pub(super) async fn final_plan(query: &Query, fragment: Plan) -> Result<Plan> {
    let plan = finish(query, fragment).await?;
    let is_merge = plan.is::<SortPreservingMergeExec>()
        && only_child(&plan).is_some_and(|input| input.is::<StageReadExec>());
    let streams_here = is_merge || query.runs_here(&estimate(&plan)) || query.keeps_here(&plan);
    if streams_here { Ok(plan) } else { staged(query, plan).await }
}

fn cut(query: &Query, node: Plan) -> BoxFuture<'_, Result<Plan>> {
    async move {
        // Inputs first, since they may come back with fewer partitions.
        let inputs = node.children().into_iter().map(|input| cut(query, Arc::clone(input)));
        let inputs = try_join_all(inputs.collect::<Vec<_>>()).await?;
        let node = in_one_task_if_shared(replace_children_if_necessary(node, inputs)?)?;
        let inputs = node.children().into_iter().enumerate().map(|(index, input)| {
            // One branch that has to run in the client should not keep the others there.
            let is_cut = needs_stage(&node, index, input)
                || node.is::<UnionExec>() && query.keeps_here(input);
            let input = Arc::clone(input);
            async move { if is_cut { staged(query, input).await } else { Ok(input) } }
        });
        let inputs = try_join_all(inputs.collect::<Vec<_>>()).await?;
        replace_children_if_necessary(node, inputs)
    }
    .boxed()
}

/// Runs `plan`, and reads each of its partitions back in the order in which it was written.
async fn staged(query: &Query, plan: Plan) -> Result<Plan> {
    let size = estimate(&plan);
    let stage = query.run_finished(&plan, None, size.rows, usize::MAX).await?.stage;
    let size = size.measured(stage.size().rows, stage.size().bytes);
    Ok(StageReadExec::by_task(&stage, size).into_plan())
}
