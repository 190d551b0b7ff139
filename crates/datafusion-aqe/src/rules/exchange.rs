//! The shuffle under an aggregate or window, where it is stored rather than streamed.
//!
//! All rows of a key are in one partition, so the operator can run on each run of partitions alone.
//!
//! ```text
//! Aggregate by k              Sealed: a few tasks at a time
//!   input            =>         Aggregate by k
//!                                 StageRead: merged partitions of the input, shuffled by k
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;

use super::eligibility::exchange_keys;
use super::estimator::estimate;
use super::layout::{coalesce, partitions_for};
use super::step::{Planned, Then, done};
use super::subplan::Subplan;
use super::{Demand, PlanningContext, empty};
use crate::memory::shares;
use crate::operators::StageReadExec;
use crate::plan::{Expr, Plan, as_final_aggregate, only_child, with_child};
use crate::report::{Decision, DecisionKind};
use crate::stage::{ReadSpec, Shuffle};
use crate::stats::estimate::Estimate;

/// An aggregate's table, with the room that it doubles into, against the size of its output.
const AGGREGATE_OVERHEAD: usize = 4;

/// An operator whose input is being shuffled.
struct Exchange {
    context: Arc<PlanningContext>,
    /// Without its input, so that the input's stages are freed as they are read.
    operator: Plan,
    keys: Vec<Expr>,
    output: Estimate,
    task_limit: usize,
    /// The memory for all its tasks, if it would not fit otherwise.
    pool_share: Option<usize>,
}

/// `plan`, whose input is decided, over a stored shuffle if the backend or the pool calls for one.
pub(super) fn resolve(context: Arc<PlanningContext>, plan: Plan, demand: Demand) -> Planned<Plan> {
    let (Some(keys), Some(child)) = (exchange_keys(&plan), only_child(&plan)) else {
        return done(plan);
    };
    let pool_size = context.machine.pool_size.filter(|_| demand == Demand::AllRows);
    let pool_share = pool_size.map(|size| shares::GROUPING_TASKS.of(size));
    if context.capabilities.streams_shuffles && pool_share.is_none() {
        return done(plan);
    }
    let output = estimate(&plan);
    let overhead = if as_final_aggregate(&plan).is_some() { AGGREGATE_OVERHEAD } else { 1 };
    let need = (output.bytes() as usize).saturating_mul(overhead);
    // An aggregate or a window's sort takes all of the pool before it spills, and starves the rest.
    let is_too_large = pool_share.is_some_and(|share| need > share) && context.can_spill;
    if context.capabilities.streams_shuffles && !is_too_large {
        return done(plan);
    }

    let lanes = context.tasks_per_pool();
    let task_limit = pool_share.map_or(usize::MAX, |share| share / AGGREGATE_OVERHEAD / lanes);
    let for_memory =
        if is_too_large { partitions_for(output.bytes() as usize, task_limit) } else { 1 };
    let partitions = context.stated_partitions().unwrap_or(1).max(for_memory);
    let shuffle =
        Shuffle { keys: keys.clone(), partitions, seed: 0, profile: false, spreads_nulls: false };
    let operator = with_child(&plan, empty::nothing(child.schema()))?;
    let pool_share = pool_share.filter(|_| is_too_large);
    let exchange = Exchange { context, operator, keys, output, task_limit, pool_share };
    Subplan::estimated(Arc::clone(child))
        .store_anew(Some(shuffle))
        .then(|input| done(over_stage(exchange, &input)?))
}

fn over_stage(exchange: Exchange, input: &Subplan) -> Result<Plan> {
    let Exchange { context, operator, keys, mut output, task_limit, pool_share } = exchange;
    let subject = format!("{} by {}", operator.name(), keys.iter().join(", "));
    let Some(stage) = input.stage().filter(|_| !input.is_empty()) else {
        context.decide(empty::decision(subject));
        return Ok(empty::nothing(operator.schema()));
    };

    let (partitions, lanes) = (stage.partitions.len(), context.tasks_per_pool());
    let sizes = stage.partition_sizes().iter().map(|size| size.bytes).collect_vec();
    let total = stage.size().bytes;
    let target = coalesce::target_size(total, &context.options, context.machine);
    let reads = coalesce::merge(&sizes, target, task_limit, &context.options)
        .into_iter()
        .map(ReadSpec::whole)
        .collect_vec();
    let merging =
        coalesce::decision(&subject, partitions, reads.len(), total, target.min(task_limit));
    if reads.len() < partitions {
        context.decide(merging);
    } else if partitions > 1 {
        context.decline(merging, coalesce::objection(&context.options));
    }
    if total > task_limit.saturating_mul(lanes) {
        context.decide(
            Decision::new(DecisionKind::OutOfCore, subject)
                .bytes("input", total)
                .count("tasks", reads.len())
                .count("at_once", lanes),
        );
    }
    let read = StageReadExec::laid_out(stage, &reads, keys, input.estimate.clone());
    let part = context.optimizer.fragment(with_child(&operator, read.into_plan())?, reads.len())?;
    // Or a sort above it could take the whole pool between two of its tasks.
    let grant = context.join_memory.as_ref().zip(pool_share).and_then(|(memory, share)| {
        let wanted = share.min(total.saturating_mul(AGGREGATE_OVERHEAD));
        memory.try_grant(wanted.min(memory.unpromised() / 2), 0)
    });
    output.rows = output.rows.min(input.estimate.rows);
    output.work = 2.0 * input.estimate.rows;
    Ok(context.seal(operator.schema(), vec![part], lanes, grant, output))
}
