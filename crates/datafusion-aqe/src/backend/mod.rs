//! Where stages run. This is the one place that asks which mode a query is in.

#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod local;
mod sample;

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use futures::future::BoxFuture;

pub(crate) use sample::sample;

use crate::config::{AdaptiveMode, AdaptiveOptions};
use crate::memory::{Broker, JoinMemory};
use crate::plan::Plan;
use crate::rules::{Capabilities, PlanningContext};
use crate::stage::{Stage, StageOutcome, StageSpec, StageStore};
use crate::stats::keys::KeySet;

#[async_trait]
pub(crate) trait Backend: Send + Sync + 'static {
    fn store(&self) -> &StageStore;

    /// Makes a fragment ready to run as a stage, with as many partitions as its size calls for.
    async fn prepare(
        self: Arc<Self>,
        context: &Arc<PlanningContext>,
        fragment: Plan,
    ) -> Result<Plan>;

    /// The same for the fragment whose rows the caller gets, which runs in this process.
    async fn prepare_last(
        self: Arc<Self>,
        context: &Arc<PlanningContext>,
        fragment: Plan,
    ) -> Result<Plan> {
        self.prepare(context, fragment).await
    }

    async fn run(
        &self,
        context: &PlanningContext,
        id: usize,
        spec: StageSpec,
    ) -> Result<StageOutcome>;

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

pub(crate) fn open(
    options: &AdaptiveOptions,
    ctx: &Arc<TaskContext>,
    broker: Option<Arc<Broker>>,
    started: Instant,
) -> Result<Opened> {
    #[cfg(feature = "cluster")]
    if let Some(connection) = options.cluster.clone().and_then(|any| any.downcast().ok()) {
        return cluster::open(connection, options, ctx, broker, started);
    }
    local::open(options, ctx, broker, started)
}
