//! Runs stages on other machines, with their output in `aqe.stage_store`.
//!
//! Each stage is a job of tasks that share no memory. A job is one object in the store, and a task
//! is a short ticket that points into it. So a [`JobScheduler`] only has to get each ticket to a
//! machine that calls [`run_task`]. The `datafusion-aqe-ballista` crate has one for Ballista.

mod codec;
mod encodable;
mod runner;
pub(crate) mod sendable;
mod task;
pub(crate) mod task_inputs;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;

pub(crate) use runner::ClusterRunner;
pub use task::run_task;

use crate::rules::empty;
use crate::{AdaptiveExt, AdaptiveMode, AdaptiveOptions};

/// Gets tasks to the machines of a cluster.
#[async_trait]
pub trait JobScheduler: fmt::Debug + Send + Sync {
    /// Has [`run_task`] called with each ticket, and ends when each has succeeded once. A ticket
    /// may be run any number of times. Dropping the future cancels the job.
    async fn run_job(&self, tickets: Vec<Vec<u8>>) -> Result<()>;
}

/// Sends the stages of `ctx`'s queries to `scheduler`, and turns adaptive execution on.
///
/// `stage_store` becomes `aqe.stage_store`. `codec` encodes the session's own operators and
/// expressions. An empty job is run first, which proves that the cluster shares the store and
/// tells how much memory a task has.
pub async fn connect(
    ctx: SessionContext,
    scheduler: Arc<dyn JobScheduler>,
    codec: Arc<dyn PhysicalExtensionCodec>,
    stage_store: &str,
) -> Result<SessionContext> {
    let ctx = ctx.with_adaptive_execution();
    let cluster = Arc::new(Cluster { scheduler, codec, task_memory: usize::MAX.into() });
    let mut config = ctx.copied_config();
    // A host may have pinned it to this.
    let given = stage_store.trim().parse().ok();
    if given.is_none() || given != AdaptiveOptions::of(config.options()).stage_store {
        config.options_mut().set("aqe.stage_store", stage_store)?;
    }
    let mut options = AdaptiveOptions::of(config.options());
    (options.cluster, options.mode) = (Some(Arc::clone(&cluster)), AdaptiveMode::Staged);

    let started = std::time::Instant::now();
    let (runner, swept) = ClusterRunner::try_new(cluster, &ctx.task_ctx(), &options, started)?;
    let nothing = empty::nothing(Arc::new(Schema::empty()));
    let probe = runner.run(0, &nothing, None).await.map(drop);
    drop(runner);
    swept.await;
    probe?;
    ctx.state_ref().write().config_mut().options_mut().extensions.insert(options);
    Ok(ctx)
}

#[derive(Debug)]
pub(crate) struct Cluster {
    scheduler: Arc<dyn JobScheduler>,
    codec: Arc<dyn PhysicalExtensionCodec>,
    /// The least that a task of the latest job had, or `usize::MAX` for no limit.
    task_memory: AtomicUsize,
}

impl Cluster {
    pub fn task_memory(&self) -> Option<usize> {
        Some(self.task_memory.load(Ordering::Relaxed)).filter(|&bytes| bytes < usize::MAX)
    }
}
