//! A join whose two inputs are shuffled into stages: when shuffles cannot stream, when a key is
//! hot, or when its hash table would not fit in memory.
//!
//! Equal keys meet in the same partition, so the [layout](crate::rules::layout) may join each alone.
//!
//! ```text
//! a JOIN b   =>   Sealed: tasks over StageRead(a by key) and StageRead(b by key)
//! ```

use std::sync::Arc;

use datafusion::common::{JoinSide, Result, ScalarValue};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::joins::utils::build_join_schema;

use super::tasks::JoinTasks;
use super::{Join, Room};
use crate::memory::{MemoryGrant, shares};
use crate::plan::expr::column;
use crate::plan::join::JoinMethod;
use crate::plan::{Plan, project_as};
use crate::report::{Decision, DecisionKind};
use crate::rules::PlanningContext;
use crate::rules::costs::cost_to_hash;
use crate::rules::layout::{Layout, partitions_for};
use crate::rules::subplan::Subplan;

/// Tasks need no more than this each to be efficient, however large the pool.
const AMPLE_TASK_BYTES: usize = 256 << 20;
/// With less than this, tasks would be mostly overhead. They take it and may fail.
const LEAST_TASK_BYTES: usize = 32 << 10;

impl Join {
    pub(super) async fn shuffled(self, held: Subplan, streamed: Subplan) -> Result<Plan> {
        let held = self.shuffle_held(held).await?;
        self.shuffle_streamed(held, streamed).await
    }

    /// For a held side that may not fit. If it turns out to, the other side is not stored.
    pub(super) async fn measure_first(self, held: Subplan, streamed: Subplan) -> Result<Plan> {
        let held = self.shuffle_held(held).await?;
        let room = self.room_for(&held).await?;
        if matches!(room, Room::Enough(_)) && !held.is_empty() {
            return self.choose_method(held, streamed, room).await;
        }
        drop(room);
        self.shuffle_streamed(held, streamed).await
    }

    async fn shuffle_held(&self, held: Subplan) -> Result<Subplan> {
        let context = &self.context;
        let need = self.table_need(held.estimate.size());
        let of_pool = |size| shares::JOIN_TASKS.of(size) / context.tasks_per_pool();
        let task_guess = context.machine.pool_size.map_or(usize::MAX, of_pool);
        // A key stands out only among as many partitions as there are cores to keep busy.
        let fitting = partitions_for(need, task_guess).max(context.tasks_per_pool());
        self.shuffle_side(held, self.hashed, context.stated_partitions().unwrap_or(fitting)).await
    }

    /// Either side may turn out empty or small: the first before the other is shuffled at all.
    async fn shuffle_streamed(mut self, mut held: Subplan, mut streamed: Subplan) -> Result<Plan> {
        if let Some(plan) = self.simpler(&mut held, &mut streamed).await? {
            return Ok(plan);
        }
        let partitions = held.stage().map_or(1, |stage| stage.partitions.len());
        streamed = self.shuffle_side(streamed, self.hashed.negate(), partitions).await?;
        if self.context.config().optimizer.join_reordering
            && !self.holds_nearest()
            && cost_to_hash(&streamed.estimate) < cost_to_hash(&held.estimate)
        {
            std::mem::swap(&mut held, &mut streamed);
            self.hashed = self.hashed.negate();
        }
        match self.simpler(&mut held, &mut streamed).await? {
            Some(plan) => Ok(plan),
            None => Box::pin(self.in_tasks(held, streamed)).await,
        }
    }

    async fn shuffle_side(
        &self,
        input: Subplan,
        side: JoinSide,
        partitions: usize,
    ) -> Result<Subplan> {
        let shuffle = self.shuffle(side, &input.schema(), partitions, 0);
        input.store_anew(&self.context, Some(shuffle)).await
    }

    /// The join without an empty side, or as a broadcast, which takes both inputs.
    async fn simpler(&self, held: &mut Subplan, streamed: &mut Subplan) -> Result<Option<Plan>> {
        let without_empty_side = self.without_empty_side(held, streamed)?;
        if without_empty_side.is_some() || !self.is_broadcast(held, streamed) {
            return Ok(without_empty_side);
        }
        match self.room_for(held).await? {
            Room::TooLittle => Ok(None),
            room => {
                self.in_memory(JoinMethod::Broadcast, held.take(), streamed.take(), room).map(Some)
            }
        }
    }

    async fn in_tasks(self, held: Subplan, streamed: Subplan) -> Result<Plan> {
        let context = Arc::clone(&self.context);
        let need = held.stage().map_or(0, |stage| self.table_need(stage.size()));
        let TaskMemory { lanes, task_limit, grant } =
            TaskMemory::for_tables(&context, need).await?;
        let exceeds_memory = task_limit.is_some_and(|limit| need > limit * lanes);
        // Sorting each task's rows is slower than hashing them, and needs memory of its own.
        let is_sort_merge = self.partitioned_method() == JoinMethod::SortMerge && !exceeds_memory;
        let method =
            if is_sort_merge { JoinMethod::SortMerge } else { JoinMethod::PartitionedHash };
        self.report_broadcast(false, &held, &streamed);
        if !is_sort_merge {
            self.report_swap(&held, &streamed);
        }
        if let Some(limit) = task_limit.filter(|_| exceeds_memory) {
            context.decide(
                Decision::new(DecisionKind::OutOfCore, &self.subject)
                    .bytes("hash_table", need)
                    .bytes("task_limit", limit)
                    .count("partitions", held.stage().map_or(0, |stage| stage.partitions.len()))
                    .count("at_once", lanes),
            );
        }
        let [left, right] = self.by_role([held, streamed]);
        let schema = build_join_schema(&left.schema(), &right.schema(), &self.spec.kind).0;
        let (wanted, mut output) = (self.wanted.clone(), self.output.clone());
        output.columns = wanted.iter().filter_map(|&at| output.columns.get(at).cloned()).collect();
        output.work = left.estimate.rows + right.estimate.rows + output.rows;
        let operator = JoinTasks { join: self, method };
        let layout = Layout { context: Arc::clone(&context), operator, task_limit };
        let parts = layout.parts(vec![left, right], 0).await?;
        // No projection reaches through the seal, so its parts compute only the wanted columns.
        let narrow = Arc::new(schema.project(&wanted)?);
        let columns =
            schema.fields().iter().enumerate().map(|(at, field)| match wanted.binary_search(&at) {
                Ok(position) => Ok(column(&narrow, position)),
                Err(_) => Ok(lit(ScalarValue::try_from(field.data_type())?)),
            });
        let columns = columns.collect::<Result<_>>()?;
        let grant = grant.filter(|_| !is_sort_merge);
        project_as(context.seal(narrow, parts, lanes, grant, output), columns, &schema)
    }
}

/// How many of a join's tasks run at once, and in what memory.
struct TaskMemory {
    lanes: usize,
    task_limit: Option<usize>,
    grant: Option<MemoryGrant>,
}

impl TaskMemory {
    /// For tables that `need` this much together.
    async fn for_tables(context: &PlanningContext, need: usize) -> Result<Self> {
        let cores = context.tasks_per_pool();
        let Some(memory) = &context.join_memory else {
            return Ok(Self { lanes: cores, task_limit: None, grant: None });
        };
        // The rest is for the joins that its output flows into.
        let ample = need.clamp(LEAST_TASK_BYTES, AMPLE_TASK_BYTES) * cores;
        let wanted = (memory.unpromised() / 3 * 2).min(ample);
        if let lacking @ 1.. = wanted.saturating_sub(memory.broker.free()) {
            context.measure.evict(lacking, None).await?;
        }
        let mut sizes = std::iter::successors(Some(wanted), |size| {
            Some(size / 2).filter(|s| *s >= LEAST_TASK_BYTES)
        });
        let (size, grant) = sizes.find_map(|size| Some((size, memory.try_grant(size, 0)?))).unzip();
        let size = size.unwrap_or(0).max(LEAST_TASK_BYTES);
        let lanes = (size / LEAST_TASK_BYTES).min(cores);
        Ok(Self { lanes, task_limit: Some(size / lanes), grant })
    }
}
