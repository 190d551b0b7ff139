//! Prepares a fragment for a cluster. Its scans are divided, DataFusion's rules optimize it, and
//! wherever they have put an exchange it is cut into stages.

use super::ClusterBackend;
use super::task_inputs::{in_one_task_if_shared, needs_stage};
use crate::operators::StageReadExec;
use crate::plan::prelude::*;
use crate::plan::source::is_json_array;
use crate::rules::PlanningContext;
use crate::rules::estimator::estimate;
use crate::rules::fragment::{with_known_values, with_our_operators, with_scans_rewritten};
use crate::rules::layout::coalesce;
use crate::rules::scan::replace_free_leaves;
use crate::stage::tasks::{side_by_side, spawn_all};
use crate::stage::{Shuffle, Stage, StageOutcome, StageSpec};
use crate::stats::estimate::Estimate;

impl ClusterBackend {
    /// A plan whose partitions are independent, or which is small enough for the client.
    pub(super) async fn distribute(
        self: Arc<Self>,
        context: &Arc<PlanningContext>,
        fragment: Plan,
    ) -> Result<Plan> {
        let fragment = with_known_values(context, fragment).await?;
        let size = estimate(&fragment);
        if context.runs_here(&size) {
            return context.optimizer.fragment(fragment, 1);
        }
        let requested = context.config().execution.target_partitions;
        let tasks =
            coalesce::streaming_partitions(&size, requested, &context.options, context.machine);
        let fragment = with_scans_rewritten(context, fragment, 1).await?;
        let divided = replace_free_leaves(&fragment, &|node, _| {
            // DataFusion mostly keeps a memory table's partitions whole and in order, as `OVER ()` shows.
            let may_divide = as_memory_scan(node).is_none()
                && !as_file_scan(node).is_some_and(is_json_array)
                && node.output_partitioning().partition_count() < tasks
                && context.config().optimizer.repartition_file_scans;
            if may_divide { node.repartitioned(tasks, context.config()) } else { Ok(None) }
        })?;
        // For one partition, the rules gather where an operator needs that, and never hash.
        let plan = context.optimizer.fragment(divided, 1)?;
        drop(fragment);
        with_our_operators(context, self.cut(Arc::clone(context), plan).await?).await
    }

    fn cut(
        self: Arc<Self>,
        context: Arc<PlanningContext>,
        node: Plan,
    ) -> BoxFuture<'static, Result<Plan>> {
        async move {
            // Inputs first, since they may come back with fewer partitions.
            let cut = |input| Arc::clone(&self).cut(Arc::clone(&context), input);
            let inputs = spawn_all(node.children().into_iter().cloned().map(cut).collect_vec());
            let node = in_one_task_if_shared(replace_children_if_necessary(node, inputs.await?)?)?;
            let inputs =
                side_by_side(node.children().into_iter().enumerate().map(|(index, input)| {
                    // One branch that has to run in the client should not keep the others there.
                    let is_cut = needs_stage(&node, index, input)
                        || node.is::<UnionExec>() && self.keeps_here(&context, input);
                    let (input, context) = (Arc::clone(input), Arc::clone(&context));
                    async move {
                        if !is_cut {
                            return Ok(input);
                        }
                        staged(&context, with_our_operators(&context, input).await?).await
                    }
                }));
            replace_children_if_necessary(node, inputs.await?)
        }
        .boxed()
    }
}

/// Runs `plan`, and reads each of its partitions back in the order in which it was written.
pub(super) async fn staged(context: &Arc<PlanningContext>, plan: Plan) -> Result<Plan> {
    let (stage, size) = run(context, plan, None).await?;
    Ok(StageReadExec::by_task(&stage, size).into_plan())
}

pub(super) async fn run(
    context: &Arc<PlanningContext>,
    plan: Plan,
    shuffle: Option<Shuffle>,
) -> Result<(Stage, Estimate)> {
    let size = estimate(&plan);
    let spec = StageSpec { plan, shuffle, estimated_rows: size.rows, byte_limit: usize::MAX };
    let StageOutcome { stage, .. } = context.measure.run(context, spec).await?;
    let size = size.measured(stage.size().rows, stage.size().bytes);
    Ok((stage, size))
}
