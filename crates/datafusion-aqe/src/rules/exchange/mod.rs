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

use super::aggregate::stops_early;
use super::empty;
use super::layout::{Layout, partitions_for};
use super::peek::{LARGE_SAMPLE, SMALL_SAMPLE, peek};
use super::subplan::is_plain_scan;
use super::window::is_sorted_again;
use crate::plan::aggregate::is_sorted_by;
pub(super) use tasks::exchange_keys;
use tasks::{GroupTasks, overhead_of};

use crate::rules::prelude::*;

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

pub(super) fn has_list_states(plan: &Plan) -> bool {
    as_final_aggregate(plan).is_some_and(|merge| {
        merge.input().schema().fields().iter().any(|field| field.data_type().is_nested())
    })
}

pub(super) struct StoredShuffle;

#[async_trait]
impl Rule for StoredShuffle {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        exchange_keys(node)?;
        // The window above takes this one into its own tasks.
        let is_taken_above = site.capabilities.streams && is_sorted_again(node, site.reader);
        (!is_taken_above && !Aggregate::of(node).is_some_and(|it| stops_early(&it, site)))
            .then_some(Self)
    }

    fn may_gain(
        node: &Plan,
        &Site { config, options, capabilities, pool_size, .. }: &Site,
    ) -> bool {
        let has_spare_partitions =
            || config.execution.target_partitions > capabilities.cores(config, options);
        exchange_keys(node).is_some()
            && (!capabilities.streams
                || options.enable_coalesce && has_spare_partitions()
                || may_outgrow(node, pool_size))
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        resolve(context, node).await.map(Outcome::unreported)
    }
}

struct Exchange {
    context: Arc<PlanningContext>,
    tasks: GroupTasks,
    output: Estimate,
    /// The memory for all its tasks, if it may not fit otherwise.
    pool_share: Option<usize>,
}

/// `plan`, whose input is decided, over a stored shuffle if the backend, the pool or skew calls for one.
pub(super) async fn resolve(context: &Arc<PlanningContext>, plan: Plan) -> Result<Plan> {
    let Some((tasks, input)) = GroupTasks::of(context, &plan)? else { return Ok(plan) };
    let (pool_size, streams) = (context.machine.pool_size, context.capabilities.streams);
    if streams && is_sorted_by(&input, &tasks.keys) {
        return Ok(plan);
    }
    // An aggregate or a window's sort takes all of the pool before it spills, and starves the rest.
    let is_at_risk = context.can_spill && may_outgrow(&plan, pool_size);
    let pool_share = pool_size.filter(|_| is_at_risk).map(|size| shares::GROUPING_TASKS.of(size));
    if streams && pool_share.is_none() && !tasks.may_be_hot(context, &input) {
        return Ok(plan);
    }
    let groups_keep_size = as_final_aggregate(&plan).is_some() && !has_list_states(&plan);
    let exchange =
        Exchange { context: Arc::clone(context), tasks, output: estimate(&plan), pool_share };
    // It would pin the stages that its input reads.
    drop(plan);
    let (input, is_stored) = match pool_share {
        _ if !streams => (Subplan::estimated(input), true),
        Some(share) => exchange.outgrows(input, share, groups_keep_size).await?,
        None => exchange.is_hot(input).await?,
    };
    if is_stored { exchange.shuffled(input).await } else { exchange.tasks.over(input.into_plan()) }
}

impl GroupTasks {
    fn may_be_hot(&self, context: &PlanningContext, input: &Plan) -> bool {
        let is_large = || estimate(input).bytes() > context.options.skew_threshold.bytes() as f64;
        let is_on =
            context.allows(DecisionKind::SkewSplit) && context.options.enable_key_statistics;
        is_on && self.can_merge_pieces() && is_plain_scan(input) && is_large()
    }
}

impl Exchange {
    /// With the input that it has looked at.
    async fn outgrows(
        &self,
        input: Plan,
        share: usize,
        groups_keep_size: bool,
    ) -> Result<(Subplan, bool)> {
        let limit = share / self.tasks.overhead;
        let peeked =
            Subplan::estimated(input).sample_ahead(&self.context, limit, LARGE_SAMPLE).await?;
        let width = peeked.input.estimate.row_width();
        // Partial groups that are passed on unmerged may be far more than the groups.
        let fits = peeked.input.stage().is_some()
            || groups_keep_size && peeked.spread(&self.tasks.keys)?.groups * width < limit as f64;
        Ok((peeked.input, !fits))
    }

    async fn is_hot(&self, input: Plan) -> Result<(Subplan, bool)> {
        let peeked = peek(&self.context, input, &self.tasks.keys, SMALL_SAMPLE).await?;
        let hottest = peeked.spread(&self.tasks.keys)?.hottest_share;
        let bytes = hottest * peeked.input.estimate.bytes();
        let is_hot = hottest * self.context.machine.cores as f64 > HOT_LOAD
            && bytes > self.context.options.skew_threshold.bytes() as f64;
        Ok((peeked.input, is_hot))
    }

    fn task_limit(&self) -> Option<usize> {
        self.pool_share.map(|share| (share / self.context.tasks_per_pool()).max(1))
    }

    async fn shuffled(self, input: Subplan) -> Result<Plan> {
        let need = (input.estimate.bytes() as usize).saturating_mul(self.tasks.overhead);
        let fitting = partitions_for(need, self.task_limit().unwrap_or(usize::MAX));
        let partitions = match (self.context.stated_partitions(), self.pool_share) {
            (Some(stated), None) => stated,
            (stated, _) => fitting.max(stated.unwrap_or(self.context.tasks_per_pool())),
        };
        let shuffle = self.tasks.shuffle_into(partitions, 0);
        let input = input.store_anew(&self.context, Some(shuffle)).await?;
        self.in_tasks(input).await
    }

    async fn in_tasks(self, input: Subplan) -> Result<Plan> {
        let task_limit = self.task_limit();
        let Self { context, tasks, mut output, pool_share } = self;
        let schema = tasks.schema();
        let Some(stage) = input.stage().filter(|_| !input.is_empty()) else {
            context.decide(empty::decision(&tasks.subject));
            return Ok(empty::nothing(schema));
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
        let parts = layout.parts(vec![input], 0).await?;
        // Or a sort above it could take the whole pool between two of its tasks.
        let grant = context.join_memory.as_ref().zip(pool_share).and_then(|(memory, share)| {
            memory.try_grant(share.min(need).min(memory.unpromised() / 2), 0)
        });
        Ok(context.seal(schema, parts, lanes, grant, output))
    }
}
