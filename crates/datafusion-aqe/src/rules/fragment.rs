//! Makes a fragment whose joins are decided ready to run.

use super::layout::coalesce;
use super::runner::{on_every_node, on_root, on_topmost};
use super::{AFTER_DATAFUSION, LAST, ON_FRAGMENT, ON_SCANS};
use crate::compat::after_rules;
use crate::plan::source::{is_remote_scan, keeps_request_open};
use crate::plan::window::takes_rows_as_they_come;
use crate::rules::prelude::*;

/// For this process, with as many partitions as its size calls for.
pub(crate) async fn prepare(context: &Arc<PlanningContext>, fragment: Plan) -> Result<Plan> {
    let fragment = with_known_values(context, fragment).await?;
    let partitions = partitions_for(context, &fragment);
    let fragment = with_scans_rewritten(context, fragment, partitions).await?;
    let plan = context.optimizer.fragment(fragment, partitions)?;
    for_this_process(context, with_our_operators(context, plan).await?).await
}

pub(crate) async fn with_known_values(
    context: &Arc<PlanningContext>,
    fragment: Plan,
) -> Result<Plan> {
    on_topmost(ON_FRAGMENT, fragment, 1, context).await
}

/// A scan may be divided among so many `partitions` of one process.
pub(crate) async fn with_scans_rewritten(
    context: &Arc<PlanningContext>,
    fragment: Plan,
    partitions: usize,
) -> Result<Plan> {
    on_topmost(ON_SCANS, fragment, partitions, context).await
}

pub(crate) async fn with_our_operators(
    context: &Arc<PlanningContext>,
    optimized: Plan,
) -> Result<Plan> {
    on_every_node(AFTER_DATAFUSION, optimized, context).await
}

/// Nothing could read or encode what this puts in.
pub(crate) async fn for_this_process(context: &Arc<PlanningContext>, plan: Plan) -> Result<Plan> {
    after_rules(on_root(LAST, plan, context).await?)
}

/// DataFusion's rules, and then the changes that they must not see.
pub(super) async fn optimize(
    context: &Arc<PlanningContext>,
    raw: Plan,
    partitions: usize,
) -> Result<Plan> {
    let plan = with_our_operators(context, context.optimizer.fragment(raw, partitions)?).await?;
    context.optimizer.finish(plan)
}

fn partitions_for(context: &PlanningContext, fragment: &Plan) -> usize {
    let PlanningContext { options, machine, has_reported_coalescing, .. } = context;
    let requested = context.config().execution.target_partitions;
    // More partitions than cores keep more requests in flight.
    let is_read_ahead = cfg!(feature = "parquet") && options.enable_read_ahead;
    if nodes(fragment).any(if is_read_ahead { keeps_request_open } else { is_remote_scan }) {
        return requested;
    }
    // DataFusion divides a table in memory once it has a batch for each partition.
    if nodes(fragment).any(takes_rows_as_they_come) {
        return requested;
    }
    let partitions =
        coalesce::streaming_partitions(&estimate(fragment), requested, options, *machine);
    if requested > machine.cores.max(partitions) && !has_reported_coalescing.swap(true, Relaxed) {
        context.decide(
            Decision::new(DecisionKind::Coalesce, "streaming exchanges".to_owned())
                .count("partitions_before", requested)
                .count("partitions_after", machine.cores)
                .count("cores", machine.cores),
        );
    }
    partitions
}
