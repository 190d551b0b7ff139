//! `SealedExec`: runs finished plans over laid-out reads, a few partitions at a time.
//!
//! It is a leaf, for two reasons. DataFusion's rules would shuffle a coalesced or split read
//! again. And they judge co-partitioning by label and count alone, so they would join such a read
//! with an unrelated one and lose rows. Nothing above a seal learns how it is partitioned.

use std::collections::VecDeque;

use datafusion::execution::async_try_stream;

use crate::memory::{MemoryGrant, with_pool};
use crate::plan::prelude::*;
use crate::plan::{leaf_methods, leaf_properties};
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

impl ExecutionPlan for SealedExec {
    leaf_methods!("SealedExec");

    /// Each partition takes the next task whenever it is free.
    fn execute(&self, own: usize, ctx: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // Its tasks read their stages once, so a second run would silently give no rows.
        if !self.started_lanes.lock().insert(own) {
            return internal_err!("partition {own} of a sealed plan is gone");
        }
        let (queue, ended_tasks) = (Arc::clone(&self.queue), Arc::clone(&self.ended_tasks));
        let (schema, query_start) = (self.schema(), self.query_start);
        let next_task = move || queue.lock().pop_front();
        let batches = async_try_stream(move |mut output| async move {
            while let Some(task) = next_task() {
                let mut report =
                    TaskReport { start: query_start.elapsed(), ..TaskReport::default() };
                let mut running = task.start(&ctx)?;
                while let Some(batch) = running.try_next().await? {
                    report.rows += batch.num_rows() as u64;
                    report.bytes += fixed_size(&batch) as u64;
                    output.emit(relabel(batch, &schema)?).await;
                }
                // Dropping the stream frees its hash table before the next is built.
                drop(running);
                report.elapsed = query_start.elapsed().saturating_sub(report.start);
                ended_tasks.lock().push(report);
            }
            Ok(())
        });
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
