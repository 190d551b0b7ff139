//! Runs a query's stages in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use futures::FutureExt;

use super::{Backend, Opened};
use crate::config::AdaptiveOptions;
use crate::memory::{Broker, JoinMemory};
use crate::plan::source::is_remote_scan;
use crate::plan::{Plan, nodes};
use crate::report::{Decision, DecisionKind};
use crate::rules::PlanningContext;
use crate::rules::estimator::estimate;
use crate::rules::layout::coalesce;
use crate::rules::scan::foreign::offer_keys;
use crate::rules::scan::overlap::overlap_scans;
use crate::rules::scan::with_subquery_values;
use crate::rules::step::{Planned, Then, done};
use crate::safety::holds;
use crate::stage::{Holds, StageOutcome, StageRunner, StageSpec, StageStore};

struct LocalBackend {
    runner: StageRunner,
    has_reported_coalescing: AtomicBool,
}

pub(super) fn open(
    options: &AdaptiveOptions,
    ctx: &Arc<TaskContext>,
    broker: Option<Arc<Broker>>,
    started: Instant,
) -> Result<Opened> {
    let store = Arc::new(StageStore::try_new(ctx, options, broker.clone())?);
    let cleared = store.objects_deleted().boxed();
    let runner = StageRunner::new(store, Arc::clone(ctx), started);
    let backend = Arc::new(LocalBackend { runner, has_reported_coalescing: false.into() });
    Ok(Opened {
        backend,
        join_memory: broker.map(|broker| JoinMemory::new(broker, ctx.memory_pool())),
        cleared,
    })
}

impl LocalBackend {
    fn streaming_partitions(&self, context: &PlanningContext, fragment: &Plan) -> usize {
        let PlanningContext { options, machine, .. } = context;
        let requested = context.config().execution.target_partitions;
        let partitions =
            coalesce::streaming_partitions(&estimate(fragment), requested, options, *machine);
        if requested > machine.cores.max(partitions)
            && !self.has_reported_coalescing.swap(true, Ordering::Relaxed)
        {
            context.decide(
                Decision::new(DecisionKind::Coalesce, "streaming exchanges")
                    .count("partitions_before", requested)
                    .count("partitions_after", machine.cores)
                    .count("cores", machine.cores),
            );
        }
        partitions
    }

    #[cfg(feature = "parquet")]
    fn plan_parquet(
        &self,
        context: &Arc<PlanningContext>,
        fragment: Plan,
        partitions: usize,
    ) -> Planned<Plan> {
        use crate::rules::scan::{footers::Footers, parquet::ParquetPlanner};
        let footers =
            Footers(self.runner.context.runtime_env().cache_manager.get_file_metadata_cache());
        ParquetPlanner { context: Arc::clone(context), footers, partitions }.plan(fragment)
    }

    #[cfg(not(feature = "parquet"))]
    fn plan_parquet(&self, _: &Arc<PlanningContext>, fragment: Plan, _: usize) -> Planned<Plan> {
        done(fragment)
    }
}

#[async_trait]
impl Backend for LocalBackend {
    fn store(&self) -> &StageStore {
        &self.runner.store
    }

    fn prepare(self: Arc<Self>, context: &Arc<PlanningContext>, fragment: Plan) -> Planned<Plan> {
        let context = Arc::clone(context);
        let fragment = with_subquery_values(&context, fragment)?;
        // More partitions than cores keep more requests in flight.
        let is_remote = nodes(&fragment).any(is_remote_scan);
        let partitions = match is_remote {
            true => context.config().execution.target_partitions,
            false => self.streaming_partitions(&context, &fragment),
        };
        let may_divide_scans =
            context.options.enable_scan_split && context.config().optimizer.repartition_file_scans;
        let pieces =
            if may_divide_scans && !is_remote { partitions.min(context.machine.cores) } else { 1 };
        offer_keys(Arc::clone(&context), fragment).then(move |fragment| {
            self.plan_parquet(&context, fragment, pieces).then(move |fragment| {
                let plan = context.runnable(fragment, partitions)?;
                done(if is_remote && may_divide_scans { overlap_scans(plan)? } else { plan })
            })
        })
    }

    async fn run(
        &self,
        context: &PlanningContext,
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
