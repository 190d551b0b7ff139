//! A join whose two inputs are shuffled into stages: when shuffles cannot stream, when a key is
//! hot, or when its hash table would not fit in memory.
//!
//! Equal keys meet in the same partition, so the [layout](crate::rules::layout) may join each alone.
//!
//! ```text
//! a JOIN b   =>   Sealed: tasks over StageRead(a by key) and StageRead(b by key)
//! ```

use super::tasks::JoinTasks;
use super::{Room, Sides};
use crate::memory::MemoryGrant;
use crate::plan::join::JoinMethod;
use crate::rules::costs::cost_to_hash;
use crate::rules::layout::{Layout, partitions_for};
use crate::rules::prelude::*;

/// Tasks need no more than this each to be efficient, however large the pool.
const AMPLE_TASK_BYTES: usize = 256 << 20;
/// With less than this, tasks would be mostly overhead. They take it and may fail.
const LEAST_TASK_BYTES: usize = 32 << 10;

impl Sides {
    pub(super) async fn shuffled(mut self) -> Result<Plan> {
        self.shuffle_held().await?;
        self.shuffle_streamed().await
    }

    /// For a held side that may not fit. If it turns out to, the other side is not stored.
    pub(super) async fn measure_first(mut self) -> Result<Plan> {
        self.shuffle_held().await?;
        let room = self.join.room_for(&self.held).await?;
        if matches!(room, Room::Enough(_)) && !self.held.is_empty() {
            return self.choose_method(room).await;
        }
        drop(room);
        self.shuffle_streamed().await
    }

    async fn shuffle_held(&mut self) -> Result<()> {
        let context = &self.join.context;
        let need = self.join.table_need(self.held.estimate.size());
        let of_pool = |size| shares::JOIN_TASKS.of(size) / context.tasks_per_pool();
        let task_guess = context.machine.pool_size.map_or(usize::MAX, of_pool);
        // A key stands out only among as many partitions as there are cores to keep busy.
        let fitting = partitions_for(need, task_guess).max(context.tasks_per_pool());
        self.shuffle_side(self.join.hashed, context.stated_partitions().unwrap_or(fitting)).await
    }

    /// Either side may turn out empty or small: the first before the other is shuffled at all.
    async fn shuffle_streamed(mut self) -> Result<Plan> {
        if let Some(plan) = self.simpler().await? {
            return Ok(plan);
        }
        let partitions = self.held.stage().map_or(1, |stage| stage.partitions.len());
        self.shuffle_side(self.join.hashed.negate(), partitions).await?;
        if self.join.context.config().optimizer.join_reordering
            && !self.join.holds_nearest()
            && cost_to_hash(&self.streamed.estimate) < cost_to_hash(&self.held.estimate)
        {
            self.turn();
        }
        match self.simpler().await? {
            Some(plan) => Ok(plan),
            None => Box::pin(self.in_tasks()).await,
        }
    }

    async fn shuffle_side(&mut self, side: JoinSide, partitions: usize) -> Result<()> {
        let input = if side == self.join.hashed { &mut self.held } else { &mut self.streamed };
        let shuffle = self.join.shuffle(side, &input.schema(), partitions, 0);
        *input = input.take().store_anew(&self.join.context, Some(shuffle)).await?;
        Ok(())
    }

    /// The join without an empty side, or as a broadcast, which takes both inputs.
    async fn simpler(&mut self) -> Result<Option<Plan>> {
        let without_empty_side = self.without_empty_side()?;
        if without_empty_side.is_some() || !self.is_broadcast() {
            return Ok(without_empty_side);
        }
        match self.join.room_for(&self.held).await? {
            Room::TooLittle => Ok(None),
            room => self.in_memory(JoinMethod::Broadcast, room).map(Some),
        }
    }

    async fn in_tasks(self) -> Result<Plan> {
        let Self { join, held, .. } = &self;
        let context = Arc::clone(&join.context);
        let need = held.stage().map_or(0, |stage| join.table_need(stage.size()));
        let TaskMemory { lanes, task_limit, grant } =
            TaskMemory::for_tables(&context, need).await?;
        let exceeds_memory = task_limit.is_some_and(|limit| need > limit * lanes);
        // Sorting each task's rows is slower than hashing them, and needs memory of its own.
        let is_sort_merge = join.partitioned_method() == JoinMethod::SortMerge && !exceeds_memory;
        let method =
            if is_sort_merge { JoinMethod::SortMerge } else { JoinMethod::PartitionedHash };
        self.report_broadcast(false);
        if !is_sort_merge {
            self.report_swap();
        }
        if let Some(limit) = task_limit.filter(|_| exceeds_memory) {
            context.decide(
                Decision::new(DecisionKind::OutOfCore, &join.subject)
                    .bytes("hash_table", need)
                    .bytes("task_limit", limit)
                    .count("partitions", held.stage().map_or(0, |stage| stage.partitions.len()))
                    .count("at_once", lanes),
            );
        }
        let schema = self.output_schema();
        let Self { join, held, streamed } = self;
        let [left, right] = join.by_role([held, streamed]);
        let (wanted, mut output) = (join.wanted.clone(), join.output.clone());
        output.columns = wanted.iter().filter_map(|&at| output.columns.get(at).cloned()).collect();
        output.work = left.estimate.rows + right.estimate.rows + output.rows;
        let operator = JoinTasks { join, method };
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
