//! Runs stages on other machines, with their output in `aqe.stage_store`.
//!
//! Each stage is a job of tasks that share no memory. A job is one object in the store, and a task
//! is a short ticket that points into it. So a [`JobScheduler`] only has to get each ticket to a
//! machine that calls [`run_task`]. The `datafusion-aqe-ballista` crate has one for Ballista.

use datafusion::prelude::SessionContext;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;

use crate::backend::cluster::{ClusterConnection, ClusterRunner};
pub use crate::backend::cluster::{JobScheduler, run_task};
use crate::common::*;
use crate::config::{AdaptiveMode, AdaptiveOptions};
use crate::rules::empty;
use crate::session::AdaptiveExt;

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
    let cluster = Arc::new(ClusterConnection { scheduler, codec, task_memory: usize::MAX.into() });
    let mut config = ctx.copied_config();
    // A host may have pinned it to this.
    let given = stage_store.trim().parse().ok();
    if given.is_none() || given != AdaptiveOptions::of(config.options()).stage_store {
        config.options_mut().set("aqe.stage_store", stage_store)?;
    }
    let mut options = AdaptiveOptions::of(config.options());
    (options.cluster, options.mode) = (Some(Arc::clone(&cluster) as _), AdaptiveMode::Staged);

    let started = std::time::Instant::now();
    let (runner, swept) =
        ClusterRunner::try_new(cluster, &ctx.task_ctx(), &options, None, Arc::default(), started)?;
    let nothing = empty::nothing(Arc::new(Schema::empty()));
    let probe = runner.run(0, &nothing, 1, None).await.map(drop);
    drop(runner);
    swept.await;
    probe?;
    ctx.state_ref().write().config_mut().options_mut().extensions.insert(options);
    Ok(ctx)
}
