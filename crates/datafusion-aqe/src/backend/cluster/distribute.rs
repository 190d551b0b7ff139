//! Prepares a fragment for a cluster. Its scans are divided, DataFusion's rules optimize it, and
//! wherever they have put an exchange it is cut into stages.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::ClusterBackend;
use super::task_inputs::{in_one_task_if_shared, needs_stage};
use crate::operators::StageReadExec;
use crate::plan::source::{as_file_scan, as_memory_scan, is_json_array};
use crate::plan::{Plan, only_child};
use crate::rules::PlanningContext;
use crate::rules::empty;
use crate::rules::estimator::estimate;
use crate::rules::fragment::{
    for_this_process, with_known_values, with_our_operators, with_scans_rewritten,
};
use crate::rules::layout::coalesce;
use crate::rules::scan::replace_free_leaves;
use crate::stage::tasks::{side_by_side, spawn_all};
use crate::stage::{Shuffle, Stage};
use crate::stage::{StageOutcome, StageSpec};
use crate::stats::estimate::Estimate;
use crate::write::Delegation;

#[derive(Clone)]
pub(super) struct Distributor {
    pub backend: Arc<ClusterBackend>,
    pub context: Arc<PlanningContext>,
}

impl Distributor {
    /// A plan whose partitions are independent, or which is small enough for the client.
    pub async fn prepare(self, fragment: Plan) -> Result<Plan> {
        let context = &self.context;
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
        with_our_operators(context, self.clone().cut(plan).await?).await
    }

    /// Runs all of the query that is not the merging of its result.
    pub async fn prepare_last(
        self,
        fragment: Plan,
        write: Option<Arc<Delegation>>,
    ) -> Result<Plan> {
        let (context, mut plan) = (&self.context, self.clone().prepare(fragment).await?);
        let stays = context.runs_here(&estimate(&plan)) || self.keeps_here(&plan);
        if let Some(write) = write.filter(|_| !stays) {
            match self.write(plan, &write).await? {
                Some(unwritten) => plan = unwritten,
                None => return Ok(empty::nothing(write.schema())),
            }
        }
        let is_stored = |plan: &Plan| plan.is::<StageReadExec>();
        let is_merge =
            plan.is::<SortPreservingMergeExec>() && only_child(&plan).is_some_and(is_stored);
        match stays || is_merge || is_stored(&plan) {
            true => for_this_process(context, plan).await,
            false => staged(context, plan).await,
        }
    }

    fn keeps_here(&self, plan: &Plan) -> bool {
        self.backend.keeps_here(&self.context, plan)
    }

    fn cut(self, node: Plan) -> BoxFuture<'static, Result<Plan>> {
        async move {
            // Inputs first, since they may come back with fewer partitions.
            let inputs =
                node.children().into_iter().map(|input| self.clone().cut(Arc::clone(input)));
            let inputs = spawn_all(inputs.collect_vec());
            let node = in_one_task_if_shared(replace_children_if_necessary(node, inputs.await?)?)?;
            let inputs =
                side_by_side(node.children().into_iter().enumerate().map(|(index, input)| {
                    // One branch that has to run in the client should not keep the others there.
                    let is_cut = needs_stage(&node, index, input)
                        || node.is::<UnionExec>() && self.keeps_here(input);
                    let (input, context) = (Arc::clone(input), Arc::clone(&self.context));
                    async move {
                        match is_cut {
                            true => {
                                staged(&context, with_our_operators(&context, input).await?).await
                            }
                            false => Ok(input),
                        }
                    }
                }));
            replace_children_if_necessary(node, inputs.await?)
        }
        .boxed()
    }
}

/// Runs `plan`, and reads each of its partitions back in the order in which it was written.
async fn staged(context: &Arc<PlanningContext>, plan: Plan) -> Result<Plan> {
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
