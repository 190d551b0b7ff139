//! Runs what the rules ask for.

use datafusion::physical_plan::collect;
use tokio::sync::watch;

use super::crowd;
use super::journal::Journal;
use super::statement::Query;
use crate::backend::{self, Backend, Opened};
use crate::memory::{Admission, Broker, Claim};
use crate::plan::prelude::*;
use crate::report::{Decision, DecisionKind, QueryEvent};
use crate::rules::resolve::resolve_query;
use crate::rules::scan::foreign::is_foreign_scan;
use crate::rules::working_set::least_working_set;
use crate::rules::{Measure, PlanningContext};
use crate::stage::tasks::spawn;
use crate::stage::{Stage, StageOutcome, StageSpec};
use crate::stats::Sample;
use crate::stats::keys::KeySet;
use crate::write::Delegation;

/// One adaptive run of a query.
pub(super) struct Driver {
    context: Arc<PlanningContext>,
    backend: Arc<dyn Backend>,
    raw: Plan,
}

impl Driver {
    /// The future ends when the query's objects in the stage store are all deleted.
    pub fn try_new(
        Query { raw, optimizer }: Query,
        journal: Arc<Journal>,
        ctx: Arc<TaskContext>,
        broker: Option<Arc<Broker>>,
    ) -> Result<(Self, BoxFuture<'static, ()>)> {
        let started = journal.start();
        journal.prepare_for_listener();
        let Opened { backend, join_memory, cleared } =
            backend::open(&journal.statement.options, &ctx, broker, &journal.traffic, started)?;
        let runs = Arc::new(Runs {
            backend: Arc::clone(&backend),
            lists_keys: optimizer.capabilities.tasks_share_memory
                && nodes(&raw).any(is_foreign_scan),
            #[cfg(feature = "parquet")]
            reads: crate::reading::Reads::new(
                &ctx,
                &journal.statement.options,
                Arc::clone(&optimizer.tables),
                Broker::of(&crate::memory::whole_pool(ctx.memory_pool())),
                Arc::clone(&journal.traffic),
            ),
            _alive: journal.running.subscribe(),
            journal: Arc::clone(&journal),
            ctx,
            next_stage_id: 1.into(),
        });
        let can_spill = backend.store().can_spill();
        let context =
            PlanningContext::new(optimizer, join_memory, can_spill, journal, runs, started);
        Ok((Self { context, backend, raw }, cleared))
    }

    /// In bytes.
    pub fn least_working_set(&self) -> usize {
        least_working_set(&self.raw, &self.context, self.context.machine.cores)
    }

    /// Plans for one core in a [crowd], unless `admission` would then let too few queries run at once.
    pub fn heed_crowd(&mut self, admission: Option<&Admission>) {
        let cores = self.context.machine.cores;
        let keeps_cores_busy =
            |it: &Admission| it.lets_in(cores, least_working_set(&self.raw, &self.context, 1));
        let queries =
            crowd::around(&self.raw, cores).filter(|_| admission.is_none_or(keeps_cores_busy));
        let Some((queries, context)) = queries.zip(Arc::get_mut(&mut self.context)) else { return };
        (context.machine.cores, context.has_reported_coalescing) = (1, true.into());
        let rewrite =
            Decision::new(DecisionKind::Coalesce, "one core, among many queries".to_owned());
        context.decide(rewrite.count("queries_at_once", queries).count("cores", cores));
    }

    /// Runs the query's stages, and gives the plan whose rows the caller gets, with the promises of
    /// memory that are to be held while it runs.
    pub async fn final_plan(self, write: Option<Arc<Delegation>>) -> Result<(Plan, Vec<Claim>)> {
        let Self { context, backend, raw } = self;
        spawn(async move {
            let last = resolve_query(&context, raw).await?;
            let plan = backend.prepare_last(&context, last, write).await?;
            Ok((plan, std::mem::take(&mut *context.promises.lock())))
        })
        .await
    }
}

struct Runs {
    backend: Arc<dyn Backend>,
    journal: Arc<Journal>,
    ctx: Arc<TaskContext>,
    /// Whether a provider could be sent them.
    lists_keys: bool,
    #[cfg(feature = "parquet")]
    reads: crate::reading::Reads,
    next_stage_id: AtomicUsize,
    _alive: watch::Receiver<()>,
}

#[async_trait]
impl Measure for Runs {
    async fn prepare(&self, context: &Arc<PlanningContext>, fragment: Plan) -> Result<Plan> {
        Arc::clone(&self.backend).prepare(context, fragment).await
    }

    async fn run(&self, context: &Arc<PlanningContext>, spec: StageSpec) -> Result<StageOutcome> {
        let id = self.next_stage_id.fetch_add(1, Relaxed);
        self.journal.announce(QueryEvent::StageStarted(id));
        let (plan, estimated_rows) = (Arc::clone(&spec.plan), spec.estimated_rows);
        let mut outcome = self.backend.run(context, id, spec).await?;
        outcome.report.estimated_rows = estimated_rows as u64;
        self.journal.record_stage(&mut outcome, &plan);
        Ok(outcome)
    }

    async fn execute(&self, plan: Plan) -> Result<()> {
        collect(plan, Arc::clone(&self.ctx)).await.map(drop)
    }

    async fn sample(
        &self,
        context: &PlanningContext,
        plan: &Plan,
        columns: Vec<usize>,
        rows: usize,
    ) -> Option<Sample> {
        backend::sample(plan, columns, rows, context, &*self.backend, &self.ctx).await.ok()?
    }

    async fn keys(
        &self,
        context: &PlanningContext,
        stage: &Stage,
        columns: &[usize],
    ) -> Result<Option<KeySet>> {
        let mut keys = self.backend.key_set(context, stage, columns).await?;
        if let Some(keys) = keys.as_mut().filter(|_| self.lists_keys) {
            stage.list_keys(columns, keys).await?;
        }
        Ok(keys)
    }

    async fn evict(&self, bytes: usize, kept: Option<&Stage>) -> Result<()> {
        self.backend.store().evict(bytes, kept).await
    }

    #[cfg(feature = "parquet")]
    fn reads(&self) -> Option<&crate::reading::Reads> {
        Some(&self.reads)
    }

    fn footers(&self) -> Option<Arc<FileMetadataCache>> {
        Some(self.ctx.runtime_env().cache_manager.get_file_metadata_cache())
    }
}
