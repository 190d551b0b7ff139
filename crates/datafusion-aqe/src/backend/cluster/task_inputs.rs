//! Which partitions of a finished plan each of its tasks needs, and where it has to be cut so that
//! tasks share nothing.

use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::{NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;

use crate::operators::{IndexJoinExec, SealedExec, StageReadExec, is_passthrough};
use crate::plan::prelude::*;
use crate::safety::has_movable_expressions;

fn partitions(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

/// Whether each partition of `node` reads every partition of its input number `index`.
fn reads_whole(node: &Plan, index: usize, input: &Plan) -> bool {
    let required = node.input_distribution_requirements().into_per_child();
    !node.is::<UnionExec>()
        && (node.is::<RepartitionExec>()
            || partitions(input) != partitions(node)
            || matches!(required.get(index), Some(Distribution::SinglePartition)))
}

/// Whether that input has to run as a stage first: to keep its own tasks apart, or so that the
/// tasks of `node` do not each compute it, and perhaps differently.
pub(crate) fn needs_stage(node: &Plan, index: usize, input: &Plan) -> bool {
    let is_cheap = |node: &Plan| {
        let is_by_row = node.is::<ProjectionExec>()
            || node.is::<FilterExec>()
            || node.is::<CooperativeExec>()
            || is_passthrough(node);
        node.is::<StageReadExec>()
            || is_by_row && node.fetch().is_none() && has_movable_expressions(node)
    };
    reads_whole(node, index, input)
        && partitions(node).max(partitions(input)) > 1
        && !nodes(input).all(is_cheap)
}

/// A join that emits its held side's rows by whether any partition matched them is one task.
pub(crate) fn in_one_task_if_shared(node: Plan) -> Result<Plan> {
    let written = node.downcast_ref::<IndexJoinExec>().map_or(&node, |join| &join.written);
    let hash = written.downcast_ref::<HashJoinExec>();
    let kind = hash
        .filter(|join| *join.partition_mode() == PartitionMode::CollectLeft)
        .map(HashJoinExec::join_type)
        .or_else(|| {
            written.downcast_ref::<NestedLoopJoinExec>().map(NestedLoopJoinExec::join_type)
        });
    let is_shared =
        kind.is_some_and(|&kind| !JoinSpec::new(kind, Vec::new()).can_cut(JoinSide::Right));
    let inputs = match node.children()[..] {
        [held, streamed] if is_shared && partitions(streamed) > 1 => {
            vec![held.clone(), std::sync::Arc::new(CoalescePartitionsExec::new(streamed.clone()))]
        }
        _ => return Ok(node),
    };
    replace_children_if_necessary(node, inputs)
}

pub(super) struct Needed<'a> {
    pub node: &'a Plan,
    pub partitions: Range<usize>,
}

/// The nodes that one partition of `plan` runs, those inside a seal included.
pub(super) fn needed_by(plan: &Plan, partition: usize) -> Vec<Needed<'_>> {
    let mut needed = vec![Needed { node: plan, partitions: partition..partition + 1 }];
    let mut next = 0;
    while let Some(Needed { node, partitions: own }) = needed.get(next) {
        let (node, own) = (*node, own.clone());
        next += 1;
        let sealed = node.downcast_ref::<SealedExec>();
        let inputs = sealed.map_or_else(|| node.children(), |exec| exec.parts.iter().collect());
        let mut offset = 0;
        for (index, input) in inputs.into_iter().enumerate() {
            let count = partitions(input);
            let within = |at: usize| at.saturating_sub(offset).min(count);
            let partitions = if sealed.is_some() || node.is::<UnionExec>() {
                within(own.start)..within(own.end)
            } else if reads_whole(node, index, input) {
                0..count
            } else {
                own.clone()
            };
            offset += count;
            needed.extend((!partitions.is_empty()).then_some(Needed { node: input, partitions }));
        }
    }
    needed
}
