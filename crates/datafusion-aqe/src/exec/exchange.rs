//! The shuffle under an aggregate or window, where it is stored rather than streamed.

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;

use super::input::Input;
use super::query::Query;
use crate::plan::{Plan, as_final_aggregate, only_child, with_child};
use crate::report::{Decision, DecisionKind};
use crate::rules::eligibility::exchange_keys;
use crate::rules::estimator::estimate;
use crate::rules::out_of_core::partitions_for;
use crate::rules::{Demand, coalesce, empty};
use crate::stage::{ReadSpec, Shuffle, StageReadExec};

/// An aggregate's table, with the room that it doubles into, against the size of its output.
const AGGREGATE_OVERHEAD: f64 = 4.0;
/// Of a bounded pool, for the tasks that run at once.
const POOL_SHARE: f64 = 0.25;

/// `plan`, whose input is decided, over a stored shuffle if the mode or the pool calls for one.
pub(super) async fn resolve(query: &Query, plan: Plan, demand: Demand) -> Result<Plan> {
    let (Some(keys), Some(child)) = (exchange_keys(&plan), only_child(&plan)) else {
        return Ok(plan);
    };
    let pool_size = query.machine.pool_size.filter(|_| demand == Demand::AllRows);
    let pool_share = pool_size.map(|size| size as f64 * POOL_SHARE);
    if !query.options.is_staged() && pool_share.is_none() {
        return Ok(plan);
    }
    let output = estimate(&plan);
    let overhead = if as_final_aggregate(&plan).is_some() { AGGREGATE_OVERHEAD } else { 1.0 };
    let need = output.bytes() * overhead;
    // An aggregate or a window's sort takes all of the pool before it spills, and starves the rest.
    let is_too_large =
        pool_share.is_some_and(|share| need > share) && query.runner.store.can_spill();
    if !query.options.is_staged() && !is_too_large {
        return Ok(plan);
    }

    let lanes = query.tasks_per_pool();
    let task_limit =
        pool_share.map_or(usize::MAX, |share| (share / AGGREGATE_OVERHEAD) as usize / lanes);
    let for_memory =
        if is_too_large { partitions_for(output.bytes() as usize, task_limit) } else { 1 };
    let partitions = query.stated_partitions().unwrap_or(1).max(for_memory);
    let shuffle =
        Shuffle { keys: keys.clone(), partitions, seed: 0, profile: false, spreads_nulls: false };
    let input = Input::planned(Arc::clone(child), estimate(child));
    // The operator is kept without its input, so that the input's stages are freed as they are read.
    let operator = with_child(&plan, empty::nothing(child.schema()))?;
    drop(plan);
    let input = input.run(query, Some(shuffle)).await?;
    let subject = format!("{} by {}", operator.name(), keys.iter().join(", "));
    let Some(stage) = input.stage().filter(|_| !input.is_empty()) else {
        query.decide(empty::decision(subject));
        return Ok(empty::nothing(operator.schema()));
    };

    let sizes = stage.partition_sizes().iter().map(|size| size.bytes).collect_vec();
    let total = stage.size().bytes;
    let target = coalesce::target_size(total, &query.options, query.machine);
    let reads = coalesce::merge(&sizes, target, task_limit, &query.options)
        .into_iter()
        .map(ReadSpec::whole)
        .collect_vec();
    let merging =
        coalesce::decision(&subject, partitions, reads.len(), total, target.min(task_limit));
    if reads.len() < partitions {
        query.decide(merging);
    } else if partitions > 1 {
        query.decline(merging, coalesce::objection(&query.options));
    }
    if total > task_limit.saturating_mul(lanes) {
        query.decide(
            Decision::new(DecisionKind::OutOfCore, subject)
                .bytes("input", total)
                .count("tasks", reads.len())
                .count("at_once", lanes),
        );
    }
    let read = StageReadExec::laid_out(stage, &reads, keys, input.estimate.clone());
    let part = query.finisher.fragment(with_child(&operator, read.into_plan())?, reads.len())?;
    // Or a sort above it could take the whole pool between two of its tasks.
    let memory = query.join_memory.as_ref().zip(pool_share).filter(|_| is_too_large);
    let grant = memory.and_then(|(memory, share)| {
        memory.try_grant(
            (share.min(total as f64 * AGGREGATE_OVERHEAD) as usize).min(memory.unpromised() / 2),
            0,
        )
    });
    let mut output = output;
    output.rows = output.rows.min(input.estimate.rows);
    output.work = 2.0 * input.estimate.rows;
    Ok(query.seal(operator.schema(), vec![part], lanes, grant, output))
}
