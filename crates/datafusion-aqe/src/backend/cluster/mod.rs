//! Runs a query's stages as jobs of tasks that share no memory.

mod codec;
mod distribute;
mod manifest;
mod metrics;
mod operators;
mod runner;
mod sendable;
mod task;
mod task_inputs;
mod wire;
mod write;

use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use futures::future::try_join_all;
use tracing::Instrument;

pub(crate) use runner::ClusterRunner;
pub use task::run_task;

use super::sample::first_rows_here;
use super::{Backend, Opened};
use crate::config::AdaptiveOptions;
use crate::memory::{Broker, JoinMemory};
use crate::operators::StageReadExec;
use crate::rules::estimator::estimate;
use crate::rules::fragment::for_this_process;
use crate::rules::{PlanningContext, empty};
use crate::stage::{Chunk, Holds, Stage, StageOutcome, StageRunner, StageSpec, StageStore};
use crate::stats::keys::KeySet;
use crate::stats::traffic::Traffic;
use crate::write::{Delegation, WriteFilesExec};
use distribute::staged;
use sendable::unsendable_in;

use crate::plan::prelude::*;

/// Gets tasks to the machines of a cluster.
#[async_trait]
pub trait JobScheduler: fmt::Debug + Send + Sync {
    /// Has [`run_task`] called with each ticket, and ends when each has succeeded once. A ticket
    /// may be run any number of times. Dropping the future cancels the job.
    async fn run_job(&self, tickets: Vec<Vec<u8>>) -> Result<()>;
}

#[derive(Debug)]
pub(crate) struct ClusterConnection {
    pub scheduler: Arc<dyn JobScheduler>,
    pub codec: Arc<dyn PhysicalExtensionCodec>,
    /// The least that a task of the latest job had, or `usize::MAX` for no limit.
    pub task_memory: AtomicUsize,
}

struct ClusterBackend {
    remote: ClusterRunner,
    /// For stages that are too small to be worth a job, or cannot be sent.
    client: StageRunner,
}

pub(super) fn open(
    connection: Arc<ClusterConnection>,
    options: &AdaptiveOptions,
    ctx: &Arc<TaskContext>,
    broker: Option<Arc<Broker>>,
    traffic: Arc<Traffic>,
    started: Instant,
) -> Result<Opened> {
    // Tables are planned against a pool that only stands for that of one task.
    let task_memory = Some(connection.task_memory.load(Relaxed)).filter(|&b| b < usize::MAX);
    let task_pool = task_memory.map(|bytes| Arc::new(GreedyMemoryPool::new(bytes)) as _);
    let join_memory = task_pool.and_then(|pool| Some(JoinMemory::new(Broker::of(&pool)?, &pool)));
    let (remote, cleared) =
        ClusterRunner::try_new(connection, ctx, options, broker, traffic, started)?;
    let client =
        StageRunner { store: Arc::clone(&remote.store), context: Arc::clone(ctx), started };
    Ok(Opened { backend: Arc::new(ClusterBackend { remote, client }), join_memory, cleared })
}

impl ClusterBackend {
    /// Whether an optimized plan is too small to be worth a job, or cannot be sent.
    fn stays_here(&self, context: &PlanningContext, plan: &Plan) -> bool {
        // Only a sink that has been decoded names its files' order again.
        let is_small = !plan.is::<WriteFilesExec>() && context.runs_here(&estimate(plan));
        is_small || self.keeps_here(context, plan)
    }

    /// Whether an optimized plan has to run in this process, whatever its size. Reports why.
    fn keeps_here(&self, context: &PlanningContext, plan: &Plan) -> bool {
        let unsendable =
            unsendable_in(plan, self.remote.codec(), &self.client.context.runtime_env());
        let is_kept = !unsendable.is_empty();
        unsendable.into_iter().for_each(|declined| context.log.decline(declined));
        is_kept
    }
}

#[async_trait]
impl Backend for ClusterBackend {
    fn store(&self) -> &StageStore {
        &self.remote.store
    }

    async fn prepare(
        self: Arc<Self>,
        context: &Arc<PlanningContext>,
        fragment: Plan,
    ) -> Result<Plan> {
        self.distribute(context, fragment).await
    }

    /// Runs all of the query that is not the merging of its result.
    async fn prepare_last(
        self: Arc<Self>,
        context: &Arc<PlanningContext>,
        fragment: Plan,
        write: Option<Arc<Delegation>>,
    ) -> Result<Plan> {
        let mut plan = Arc::clone(&self).distribute(context, fragment).await?;
        if self.stays_here(context, &plan) {
            return for_this_process(context, plan).await;
        }
        if let Some(write) = write {
            match self.write(context, plan, &write).await? {
                Some(unwritten) => plan = unwritten,
                None => return Ok(empty::nothing(write.schema())),
            }
        }
        let is_stored = |plan: &Plan| plan.is::<StageReadExec>();
        let is_merge =
            plan.is::<SortPreservingMergeExec>() && only_child(&plan).is_some_and(is_stored);
        match is_merge || is_stored(&plan) {
            true => for_this_process(context, plan).await,
            false => staged(context, plan).await,
        }
    }

    async fn run(
        &self,
        context: &Arc<PlanningContext>,
        id: usize,
        spec: StageSpec,
    ) -> Result<StageOutcome> {
        if self.stays_here(context, &spec.plan) {
            let plan = for_this_process(context, Arc::clone(&spec.plan)).await?;
            let (sent, spec) = (spec.plan, StageSpec { plan, ..spec });
            let outcome = self.client.run(id, &spec, Holds::Anything).await?;
            // The mends may have made new nodes.
            let metrics = metrics::of_copy(&sent, &spec.plan);
            return Ok(StageOutcome { metrics, ..outcome });
        }
        let tasks = spec.plan.output_partitioning().partition_count();
        let job = self.remote.run(id, &spec.plan, tasks, spec.shuffle);
        job.instrument(tracing::debug_span!("stage", id)).await
    }

    /// A small job reads them, so that the client need not fetch whole row groups.
    async fn first_rows(
        &self,
        context: &PlanningContext,
        scan: Plan,
        tasks: usize,
        rows: usize,
        ctx: &Arc<TaskContext>,
    ) -> Result<Vec<Vec<RecordBatch>>> {
        let is_sent = as_file_scan(&scan).is_some()
            && !context.runs_here(&estimate(&scan))
            && unsendable_in(&scan, self.remote.codec(), &ctx.runtime_env()).is_empty();
        if !is_sent {
            return first_rows_here(context, scan, tasks, rows, ctx).await;
        }
        let first: Plan = Arc::new(LocalLimitExec::new(scan, rows));
        let stage = self.remote.run(0, &first, tasks, None).await?.stage;
        try_join_all(stage.partitions.iter().map(|chunks| Chunk::load(chunks))).await
    }

    async fn key_set(
        &self,
        context: &PlanningContext,
        stage: &Stage,
        columns: &[usize],
    ) -> Result<Option<KeySet>> {
        if stage.size().rows as u64 >= context.options.client_stage_rows {
            return self.remote.key_set(stage, columns).await;
        }
        stage.key_set(columns, self.store(), 1).await
    }
}
