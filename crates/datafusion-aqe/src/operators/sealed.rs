//! `SealedExec`: runs finished plans over laid-out reads, a few partitions at a time.
//!
//! It is a leaf, for two reasons. DataFusion's rules would shuffle a coalesced or split read
//! again. And they judge co-partitioning by label and count alone, so they would join such a read
//! with an unrelated one and lose rows. Nothing above a seal learns how it is partitioned.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::MemoryPool;

use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;

use crate::memory::{MemoryGrant, with_pool};
use crate::plan::{Plan, leaf_methods, leaf_properties, relabel};
use crate::report::TaskReport;
use crate::stage::fixed_size;
use crate::stats::estimate::Estimate;

#[derive(Debug)]
pub(crate) struct SealedExec {
    /// Their outputs are added together.
    pub parts: Vec<Plan>,
    pub estimate: Estimate,
    pub ended_tasks: Arc<Mutex<Vec<TaskReport>>>,
    queue: Arc<Mutex<VecDeque<Task>>>,
    started_lanes: Mutex<HashSet<usize>>,
    query_start: Instant,
    properties: Arc<PlanProperties>,
}

#[derive(Debug)]
struct Task {
    plan: Plan,
    partition: usize,
    /// Freed with the last task.
    pool: Option<Arc<dyn MemoryPool>>,
}

impl SealedExec {
    /// At most `lanes` tasks run at once, within `grant` if there is one.
    pub fn new(
        schema: SchemaRef,
        parts: Vec<Plan>,
        lanes: usize,
        grant: Option<MemoryGrant>,
        estimate: Estimate,
        query_start: Instant,
    ) -> Self {
        let pool = grant.map(MemoryGrant::into_pool);
        let mut queue = VecDeque::new();
        for plan in &parts {
            let task = |partition| Task { plan: Arc::clone(plan), partition, pool: pool.clone() };
            queue.extend((0..plan.output_partitioning().partition_count()).map(task));
        }
        let partitioning = Partitioning::UnknownPartitioning(lanes.min(queue.len()).max(1));
        Self {
            parts,
            estimate,
            ended_tasks: Arc::default(),
            queue: Arc::new(Mutex::new(queue)),
            started_lanes: Mutex::default(),
            query_start,
            properties: leaf_properties(schema, partitioning),
        }
    }
}

impl Task {
    fn start(self, ctx: &Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let ctx = self.pool.map_or_else(|| Arc::clone(ctx), |pool| with_pool(ctx, pool));
        self.plan.execute(self.partition, ctx)
    }
}

/// One output partition: it takes the next task whenever it is free.
struct Lane {
    queue: Arc<Mutex<VecDeque<Task>>>,
    ended_tasks: Arc<Mutex<Vec<TaskReport>>>,
    ctx: Arc<TaskContext>,
    query_start: Instant,
    running: Option<SendableRecordBatchStream>,
    report: TaskReport,
}

impl Lane {
    async fn next_batch(&mut self) -> Result<Option<datafusion::arrow::array::RecordBatch>> {
        loop {
            if let Some(running) = &mut self.running {
                if let Some(batch) = running.try_next().await? {
                    self.report.rows += batch.num_rows() as u64;
                    self.report.bytes += fixed_size(&batch) as u64;
                    return Ok(Some(batch));
                }
                // Dropping the stream frees its hash table before the next is built.
                self.running = None;
                self.report.elapsed = self.query_start.elapsed().saturating_sub(self.report.start);
                self.ended_tasks.lock().push(self.report);
            }
            let Some(task) = self.queue.lock().pop_front() else { return Ok(None) };
            self.report = TaskReport { start: self.query_start.elapsed(), ..TaskReport::default() };
            self.running = Some(task.start(&self.ctx)?);
        }
    }
}

impl ExecutionPlan for SealedExec {
    leaf_methods!("SealedExec");

    fn execute(&self, own: usize, ctx: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // Its tasks read their stages once, so a second run would silently give no rows.
        if !self.started_lanes.lock().insert(own) {
            return internal_err!("partition {own} of a sealed plan is gone");
        }
        let lane = Lane {
            queue: Arc::clone(&self.queue),
            ended_tasks: Arc::clone(&self.ended_tasks),
            ctx,
            query_start: self.query_start,
            running: None,
            report: TaskReport::default(),
        };
        let schema = self.schema();
        let batches = stream::try_unfold(lane, |mut lane| async move {
            Ok(lane.next_batch().await?.map(|batch| (batch, lane)))
        })
        .and_then(move |batch| std::future::ready(relabel(batch, &schema)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for SealedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let lanes = self.properties.partitioning.partition_count();
        let tasks: usize =
            self.parts.iter().map(|p| p.output_partitioning().partition_count()).sum();
        write!(f, "SealedExec: tasks={tasks}, at_once={lanes}")
    }
}
