//! The shuffle under an aggregate or window, where it is stored rather than streamed.
//!
//! All rows of a key are in one partition, so the operator can run on each run of partitions alone.
//! An operator that may outgrow the pool starts in memory. If its input passes its share, the rows so
//! far and the rest go into partitions, so nothing is read twice.
//!
//! ```text
//! Aggregate by k              Sealed: a few tasks at a time
//!   input            =>         Aggregate by k
//!                                 StageRead: merged partitions of the input, shuffled by k
//! ```

mod tasks;

use std::sync::Arc;

use datafusion::physical_plan::aggregates::AggregateExec;

use super::estimator::estimate;
use super::layout::{Layout, partitions_for};
use super::peek::{LARGE_SAMPLE, SMALL_SAMPLE, peek};
use super::step::{Planned, Then, done};
use super::subplan::{Subplan, is_plain_scan};
use super::{PlanningContext, empty};
use crate::memory::shares;
use crate::plan::aggregate::is_sorted_by;
use crate::plan::{Plan, as_final_aggregate, nodes, only_child, window_exprs};
use crate::report::{Decision, DecisionKind};
use crate::stats::estimate::{Certainty, Estimate};
pub(super) use tasks::exchange_keys;
use tasks::{GroupTasks, overhead_of};

/// A partition is hot if one core would take this many times as long over it as all over the input.
const HOT_LOAD: f64 = 1.5;

/// Whether it is an aggregate or window that would pass its share of the pool, if no filter helped.
pub(super) fn may_outgrow(plan: &Plan, pool_size: Option<usize>) -> bool {
    let is_grouping = as_final_aggregate(plan).is_some() || window_exprs(plan).is_some();
    let Some((pool_size, input)) = pool_size.filter(|_| is_grouping).zip(only_child(plan)) else {
        return false;
    };
    let mut size = estimate(input);
    // Lists of values grow with the rows that go into them.
    if has_list_states(plan) {
        let below = nodes(input).find(|node| node.is::<AggregateExec>()).and_then(only_child);
        size.unfiltered_rows =
            below.map_or(size.unfiltered_rows, |rows| estimate(rows).unfiltered_rows);
    }
    let need = size.unfiltered_rows * size.row_width() * overhead_of(plan) as f64;
    size.certainty == Certainty::Unknown || need > shares::GROUPING_TASKS.of(pool_size) as f64
}

fn has_list_states(plan: &Plan) -> bool {
    as_final_aggregate(plan).is_some_and(|merge| {
        merge.input().schema().fields().iter().any(|field| field.data_type().is_nested())
    })
}

struct Exchange {
    context: Arc<PlanningContext>,
    tasks: GroupTasks,
    output: Estimate,
    /// The memory for all its tasks, if it may not fit otherwise.
    pool_share: Option<usize>,
}

/// `plan`, whose input is decided, over a stored shuffle if the backend, the pool or skew calls for one.
pub(super) fn resolve(context: Arc<PlanningContext>, plan: Plan) -> Planned<Plan> {
    let Some((tasks, input)) = GroupTasks::of(&context, &plan)? else { return done(plan) };
    let (pool_size, streams) = (context.machine.pool_size, context.capabilities.streams_shuffles);
    if streams && is_sorted_by(&input, &tasks.keys) {
        return done(plan);
    }
    // An aggregate or a window's sort takes all of the pool before it spills, and starves the rest.
    let is_at_risk = context.can_spill && may_outgrow(&plan, pool_size);
    let pool_share = pool_size.filter(|_| is_at_risk).map(|size| shares::GROUPING_TASKS.of(size));
    if streams && pool_share.is_none() && !tasks.may_be_hot(&context, &input) {
        return done(plan);
    }
    let groups_keep_size = as_final_aggregate(&plan).is_some() && !has_list_states(&plan);
    let exchange = Exchange { context, tasks, output: estimate(&plan), pool_share };
    match pool_share {
        _ if !streams => exchange.shuffled(Subplan::estimated(input)),
        Some(share) => exchange.in_memory_while_it_fits(input, share, groups_keep_size),
        None => exchange.in_memory_unless_hot(input),
    }
}

impl GroupTasks {
    fn may_be_hot(&self, context: &PlanningContext, input: &Plan) -> bool {
        let is_large = || estimate(input).bytes() > context.options.skew_threshold.bytes() as f64;
        let is_on = context.options.enable_skew_split && context.options.enable_key_statistics;
        is_on && self.can_merge_pieces() && is_plain_scan(input) && is_large()
    }
}

impl Exchange {
    fn in_memory_while_it_fits(
        self,
        input: Plan,
        share: usize,
        groups_keep_size: bool,
    ) -> Planned<Plan> {
        let limit = share / self.tasks.overhead;
        Subplan::estimated(input).sample_ahead(limit, LARGE_SAMPLE).then(move |peeked| {
            let width = peeked.input.estimate.row_width();
            // Partial groups that are passed on unmerged may be far more than the groups.
            let fits = peeked.input.stage().is_some()
                || groups_keep_size
                    && peeked.spread(&self.tasks.keys)?.groups * width < limit as f64;
            if fits {
                done(self.tasks.over(peeked.input.into_plan())?)
            } else {
                self.shuffled(peeked.input)
            }
        })
    }

    fn in_memory_unless_hot(self, input: Plan) -> Planned<Plan> {
        peek(&self.context, input, SMALL_SAMPLE).then(move |peeked| {
            let hottest = peeked.spread(&self.tasks.keys)?.hottest_share;
            let bytes = hottest * peeked.input.estimate.bytes();
            let is_hot = hottest * self.context.machine.cores as f64 > HOT_LOAD
                && bytes > self.context.options.skew_threshold.bytes() as f64;
            if is_hot {
                self.shuffled(peeked.input)
            } else {
                done(self.tasks.over(peeked.input.into_plan())?)
            }
        })
    }

    fn task_limit(&self) -> Option<usize> {
        self.pool_share.map(|share| (share / self.context.tasks_per_pool()).max(1))
    }

    fn shuffled(self, input: Subplan) -> Planned<Plan> {
        let need = (input.estimate.bytes() as usize).saturating_mul(self.tasks.overhead);
        let fitting = partitions_for(need, self.task_limit().unwrap_or(usize::MAX));
        let partitions = match (self.context.stated_partitions(), self.pool_share) {
            (Some(stated), None) => stated,
            (stated, _) => fitting.max(stated.unwrap_or(self.context.tasks_per_pool())),
        };
        let shuffle = self.tasks.shuffle_into(partitions, 0);
        input.store_anew(Some(shuffle)).then(|input| self.in_tasks(input))
    }

    fn in_tasks(self, input: Subplan) -> Planned<Plan> {
        let task_limit = self.task_limit();
        let Self { context, tasks, mut output, pool_share } = self;
        let schema = tasks.schema();
        let Some(stage) = input.stage().filter(|_| !input.is_empty()) else {
            context.decide(empty::decision(&tasks.subject));
            return done(empty::nothing(schema));
        };
        let (lanes, need) =
            (context.tasks_per_pool(), stage.size().bytes.saturating_mul(tasks.overhead));
        if let Some(limit) = task_limit.filter(|limit| need > limit.saturating_mul(lanes)) {
            context.decide(
                Decision::new(DecisionKind::OutOfCore, &tasks.subject)
                    .bytes("input", stage.size().bytes)
                    .bytes("task_limit", limit)
                    .count("partitions", stage.partitions.len())
                    .count("at_once", lanes),
            );
        }
        output.rows = output.rows.min(input.estimate.rows);
        output.work = 2.0 * input.estimate.rows;
        let layout = Layout { context: Arc::clone(&context), operator: tasks, task_limit };
        Arc::new(layout).parts(vec![input], 0).map_done(move |parts| {
            // Or a sort above it could take the whole pool between two of its tasks.
            let grant = context.join_memory.as_ref().zip(pool_share).and_then(|(memory, share)| {
                memory.try_grant(share.min(need).min(memory.unpromised() / 2), 0)
            });
            context.seal(schema, parts, lanes, grant, output)
        })
    }
}
