//! Runs a query's stages in this process.

use super::{Backend, Opened};
use crate::config::AdaptiveOptions;
use crate::memory::{Broker, JoinMemory};
use crate::plan::prelude::*;
use crate::rules::{PlanningContext, fragment};
use crate::safety::holds;
use crate::stage::{Holds, StageOutcome, StageRunner, StageSpec, StageStore};

struct LocalBackend {
    runner: StageRunner,
}

pub(super) fn open(
    options: &AdaptiveOptions,
    ctx: &Arc<TaskContext>,
    broker: Option<Arc<Broker>>,
    started: Instant,
) -> Result<Opened> {
    let store = Arc::new(StageStore::try_new(ctx, options, broker.clone())?);
    let cleared = store.objects_deleted().boxed();
    let runner = StageRunner { store, context: Arc::clone(ctx), started };
    let backend = Arc::new(LocalBackend { runner });
    Ok(Opened {
        backend,
        join_memory: broker.map(|broker| JoinMemory::new(broker, ctx.memory_pool())),
        cleared,
    })
}

#[async_trait]
impl Backend for LocalBackend {
    fn store(&self) -> &StageStore {
        &self.runner.store
    }

    async fn prepare(
        self: Arc<Self>,
        context: &Arc<PlanningContext>,
        fragment: Plan,
    ) -> Result<Plan> {
        fragment::prepare(context, fragment).await
    }

    async fn run(
        &self,
        context: &Arc<PlanningContext>,
        id: usize,
        spec: StageSpec,
    ) -> Result<StageOutcome> {
        let (runtime, stage_store) =
            (self.runner.context.runtime_env(), &context.options.stage_store);
        let held = match spec.byte_limit {
            // It is never stopped, so its files need not be gone through.
            usize::MAX => Holds::Anything,
            _ => holds(&spec.plan, &runtime, stage_store.as_ref()),
        };
        self.runner.run(id, &spec, held).await
    }
}
