//! Where stages run. This is the one place that asks which mode a query is in.

#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod local;
mod sample;

pub(crate) use sample::sample;

use crate::config::{AdaptiveMode, AdaptiveOptions};
use crate::memory::{Broker, JoinMemory};
use crate::plan::prelude::*;
use crate::rules::{Capabilities, PlanningContext};
use crate::stage::{Stage, StageOutcome, StageSpec, StageStore};
use crate::stats::keys::KeySet;
use crate::stats::traffic::Traffic;
use crate::write::Delegation;

#[async_trait]
pub(crate) trait Backend: Send + Sync + 'static {
    fn store(&self) -> &StageStore;

    /// Makes a fragment ready to run as a stage, with as many partitions as its size calls for.
    async fn prepare(
        self: Arc<Self>,
        context: &Arc<PlanningContext>,
        fragment: Plan,
    ) -> Result<Plan>;

    /// The same for the fragment whose rows the caller gets, which runs in this process. It has no
    /// rows if other machines have taken on the `write` that they are for.
    async fn prepare_last(
        self: Arc<Self>,
        context: &Arc<PlanningContext>,
        fragment: Plan,
        _write: Option<Arc<Delegation>>,
    ) -> Result<Plan> {
        self.prepare(context, fragment).await
    }

    async fn run(
        &self,
        context: &Arc<PlanningContext>,
        id: usize,
        spec: StageSpec,
    ) -> Result<StageOutcome>;

    /// About the first `rows` of each of the first `tasks` partitions of a scan.
    async fn first_rows(
        &self,
        context: &PlanningContext,
        scan: Plan,
        tasks: usize,
        rows: usize,
        ctx: &Arc<TaskContext>,
    ) -> Result<Vec<Vec<RecordBatch>>> {
        sample::first_rows_here(context, scan, tasks, rows, ctx).await
    }

    async fn key_set(
        &self,
        context: &PlanningContext,
        stage: &Stage,
        columns: &[usize],
    ) -> Result<Option<KeySet>> {
        stage.key_set(columns, self.store(), context.machine.cores).await
    }
}

/// A backend for one query.
pub(crate) struct Opened {
    pub backend: Arc<dyn Backend>,
    /// `None` if its tasks' memory is unbounded.
    pub join_memory: Option<JoinMemory>,
    /// Ends when the query's objects in the stage store are all deleted.
    pub cleared: BoxFuture<'static, ()>,
}

pub(crate) fn capabilities(options: &AdaptiveOptions) -> Capabilities {
    let is_local = options.cluster.is_none();
    // A task on another machine cannot be paused, and a shuffle there cannot stream.
    let streams = is_local && options.mode == AdaptiveMode::Auto;
    Capabilities { streams, tasks_share_memory: is_local }
}

#[cfg_attr(not(feature = "cluster"), allow(unused_variables))]
pub(crate) fn open(
    options: &AdaptiveOptions,
    ctx: &Arc<TaskContext>,
    broker: Option<Arc<Broker>>,
    traffic: &Arc<Traffic>,
    started: Instant,
) -> Result<Opened> {
    #[cfg(feature = "cluster")]
    if let Some(connection) = options.cluster.clone().and_then(|any| any.downcast().ok()) {
        return cluster::open(connection, options, ctx, broker, Arc::clone(traffic), started);
    }
    local::open(options, ctx, broker, started)
}
