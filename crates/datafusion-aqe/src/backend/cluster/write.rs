//! Has executors make the files of a write, so that only their names come to the client.
//!
//! Every task that has rows for a folder makes a file there. So unless those are known to be large, the
//! rows are first stored by their folders, and given to as few tasks as their size calls for.

use datafusion::physical_plan::collect;

use super::ClusterBackend;
use super::distribute::run;
use super::sendable::check_sink;
use crate::operators::StageReadExec;
use crate::plan::prelude::*;
use crate::report::{Decision, DecisionKind, Objection, Role, Subject};
use crate::rules::PlanningContext;
use crate::rules::estimator::{combinations, estimate};
use crate::rules::layout::{coalesce, partitions_for};
use crate::stage::{ReadSpec, Shuffle};
use crate::stats::estimate::Certainty;
use crate::write::Delegation;

impl ClusterBackend {
    /// Gives the rows back if the client has to write them.
    pub(super) async fn write(
        &self,
        context: &Arc<PlanningContext>,
        rows: Plan,
        write: &Delegation,
    ) -> Result<Option<Plan>> {
        let (codec, ctx) = (self.remote.codec(), &self.client.context);
        let rewrite = Decision::new(
            DecisionKind::Distribute,
            Subject::new(Role::Write, "the write".to_owned()),
        );
        let declined = |objection, rows| {
            context.decline(rewrite.clone(), objection);
            Ok(Some(rows))
        };
        if let Some(objection) =
            write.objection().or_else(|| check_sink(&write.exec, codec, ctx).err())
        {
            return declined(objection, rows);
        }
        let rows = in_tasks(context, rows, write).await?;
        let tasks = rows.output_partitioning().partition_count();
        let Some(by_tasks) = write.by_tasks(Arc::clone(&rows)).await? else {
            let reason =
                "the client cannot rename objects in its folder, so it writes the rows itself";
            return declined(Objection::new(reason), rows);
        };
        let (names, size) = run(context, by_tasks, None).await?;
        let names = collect(StageReadExec::all(&names, size).into_plan(), Arc::clone(ctx)).await?;
        if write.adopt(&names)? {
            context.decide(rewrite.count("tasks", tasks));
            return Ok(None);
        }
        let reason = "an executor cannot write to its folder, so the client has written the rows";
        declined(Objection::new(reason), rows)
    }
}

async fn in_tasks(context: &Arc<PlanningContext>, rows: Plan, write: &Delegation) -> Result<Plan> {
    let (size, keys, least) = (estimate(&rows), write.folder_keys()?, write.least_task_bytes);
    let tasks = rows.output_partitioning().partition_count();
    let is_sure = size.certainty >= Certainty::Informed && size.kept_share() == 1.0;
    let of_a_file = size.bytes() / tasks as f64 / combinations(&keys, &size);
    // One partition may be in an order.
    if tasks == 1 || is_sure && of_a_file >= least as f64 {
        return Ok(rows);
    }
    let requested = context.config().execution.target_partitions;
    let partitions = partitions_for(size.bytes() as usize, usize::MAX).max(requested);
    let shuffle = Shuffle { keys, partitions, seed: 0, profile: false, spreads_nulls: false };
    let (stage, size) = run(context, rows, Some(shuffle).filter(|it| !it.keys.is_empty())).await?;
    let sizes = stage.partition_sizes().iter().map(|size| size.bytes).collect_vec();
    let share = stage.size().bytes.div_ceil(requested.max(1)).max(least);
    let reads = coalesce::pack(&sizes, share, share / 2).into_iter().flat_map(|run| {
        let bytes: usize = sizes[run.clone()].iter().sum();
        ReadSpec::cut(run, ((bytes + share / 2) / share).max(1))
    });
    Ok(StageReadExec::in_parts(&stage, &reads.collect_vec(), size).into_plan())
}
