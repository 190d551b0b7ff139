//! What the parts of one running query share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::TaskContext;
use datafusion::physical_optimizer::PhysicalOptimizerContext;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;

use super::Finisher;
use super::journal::Journal;
use crate::AdaptiveOptions;
#[cfg(feature = "cluster")]
use crate::cluster::ClusterRunner;
use crate::plan::estimate::{Certainty, Estimate};
use crate::plan::source::{is_remote_scan, label};
use crate::plan::{Plan, nodes};
use crate::report::{Decision, DecisionKind, Objection, QueryEvent};
use crate::rules::estimator::estimate;
use crate::rules::scan_overlap::overlap_scans;
use crate::rules::{Machine, coalesce};
use crate::stage::keys::KeySet;
use crate::stage::{
    JoinMemory, MemoryGrant, SealedExec, Shuffle, Stage, StageOutcome, StageRunner, StageStore,
};

pub(super) struct Query {
    pub options: AdaptiveOptions,
    pub machine: Machine,
    pub runner: StageRunner,
    #[cfg(feature = "cluster")]
    cluster: Option<ClusterRunner>,
    /// `None` if the pool is unbounded.
    pub join_memory: Option<JoinMemory>,
    pub finisher: Arc<Finisher>,
    pub context: Arc<TaskContext>,
    pub lookahead_budget: usize,
    claimed: Arc<AtomicUsize>,
    next_stage_id: AtomicUsize,
    has_reported_coalescing: AtomicBool,
    pub journal: Arc<Journal>,
    _alive: watch::Receiver<()>,
}

/// A part of the look-ahead budget, returned when dropped.
pub(super) struct Claim {
    pub bytes: usize,
    claimed: Arc<AtomicUsize>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claimed.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Query {
    /// The future ends when the query's objects in the stage store are all deleted.
    pub fn try_new(
        journal: Arc<Journal>,
        context: &Arc<TaskContext>,
    ) -> Result<(Arc<Self>, BoxFuture<'static, ()>)> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = journal.options.cluster.clone() {
            // Tables are planned against a pool that only stands for that of one task.
            let task_pool = cluster.task_memory().map(|bytes| {
                Arc::new(datafusion::execution::memory_pool::GreedyMemoryPool::new(bytes)) as _
            });
            let (runner, swept) =
                ClusterRunner::try_new(cluster, context, &journal.options, journal.start())?;
            let memory = task_pool.as_ref().and_then(JoinMemory::of);
            let query = Self::new(journal, context, Arc::clone(&runner.store), memory);
            return Ok((Arc::new(Self { cluster: Some(runner), ..query }), swept));
        }
        let store = Arc::new(StageStore::try_new(&context.runtime_env(), &journal.options)?);
        let deleted = store.objects_deleted().boxed();
        let memory = JoinMemory::of(context.memory_pool());
        Ok((Arc::new(Self::new(journal, context, store, memory)), deleted))
    }

    fn new(
        journal: Arc<Journal>,
        context: &Arc<TaskContext>,
        store: Arc<StageStore>,
        join_memory: Option<JoinMemory>,
    ) -> Self {
        let (options, finisher) = (journal.options.clone(), Arc::clone(&journal.finisher));
        let pool_size = join_memory.as_ref().map(|memory| memory.pool_size);
        Self {
            #[cfg(feature = "cluster")]
            cluster: None,
            machine: Machine {
                cores: Machine::cores_for(finisher.config_options(), &options),
                pool_size,
            },
            lookahead_budget: options
                .lookahead_budget
                .bytes()
                .min(pool_size.map_or(usize::MAX, |size| size / 4)),
            runner: StageRunner::new(store, Arc::clone(context), journal.start()),
            context: Arc::clone(context),
            claimed: Arc::default(),
            next_stage_id: AtomicUsize::new(1),
            has_reported_coalescing: AtomicBool::new(false),
            _alive: journal.running.subscribe(),
            options,
            join_memory,
            finisher,
            journal,
        }
    }

    pub fn config(&self) -> &ConfigOptions {
        self.finisher.config_options()
    }

    /// As much of `wanted` as the look-ahead budget has left.
    pub fn claim(&self, wanted: usize) -> Claim {
        let grant = |claimed: usize| wanted.min(self.lookahead_budget.saturating_sub(claimed));
        let before =
            self.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |c| Some(c + grant(c)));
        Claim { bytes: before.map_or(0, grant), claimed: Arc::clone(&self.claimed) }
    }

    pub fn decide(&self, decision: Decision) {
        self.journal.decide(decision);
    }

    pub fn decline(&self, rewrite: Decision, objection: Objection) {
        self.journal.decline(rewrite.declined(objection));
    }

    /// Partitions that a stored shuffle starts with, if the user or the mode fixes that.
    pub fn stated_partitions(&self) -> Option<usize> {
        match self.options.initial_partitions {
            0 => self.options.is_staged().then(|| self.config().execution.target_partitions),
            stated => Some(stated.into()),
        }
    }

    /// Whether work of this size is done in this process. On a cluster, a job would cost more.
    pub fn runs_here(&self, size: &Estimate) -> bool {
        !self.options.is_on_cluster()
            || size.certainty > Certainty::Unknown
                && size.work < self.options.client_stage_rows as f64
    }

    /// Whether a finished plan has to run in this process, whatever its size. Reports why.
    #[cfg(feature = "cluster")]
    pub fn keeps_here(&self, plan: &Plan) -> bool {
        let Some(cluster) = &self.cluster else { return true };
        let unsendable = cluster.unsendable_in(plan, &self.context.runtime_env());
        let is_kept = !unsendable.is_empty();
        unsendable.into_iter().for_each(|node| self.decline(node.rewrite, node.objection));
        is_kept
    }

    /// How many tasks take from one pool at once.
    pub fn tasks_per_pool(&self) -> usize {
        if self.options.is_on_cluster() { 1 } else { self.machine.cores }
    }

    /// See [`SealedExec::new`]. On a cluster it is the scheduler that makes tasks wait their turn.
    pub fn seal(
        &self,
        schema: SchemaRef,
        parts: Vec<Plan>,
        lanes: usize,
        grant: Option<MemoryGrant>,
        output: Estimate,
    ) -> Plan {
        let lanes = if self.options.is_on_cluster() { usize::MAX } else { lanes };
        Arc::new(SealedExec::new(schema, parts, lanes, grant, output, self.runner.started))
    }

    pub async fn key_set(&self, stage: &Stage, columns: &[usize]) -> Result<Option<KeySet>> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.cluster
            && stage.size().rows as u64 >= self.options.client_stage_rows
        {
            return cluster.key_set(stage, columns).await;
        }
        KeySet::of(stage, columns, &self.runner.store).await
    }

    /// The plan whose rows the caller gets.
    pub async fn final_plan(&self, fragment: Plan) -> Result<Plan> {
        #[cfg(feature = "cluster")]
        if self.cluster.is_some() {
            return super::distribute::final_plan(self, fragment).await;
        }
        self.finish(fragment).await
    }

    /// Makes a fragment ready to run, with as many partitions as its size calls for.
    async fn finish(&self, fragment: Plan) -> Result<Plan> {
        #[cfg(feature = "cluster")]
        if self.cluster.is_some() {
            return super::distribute::finish(self, fragment).await;
        }
        let requested = self.config().execution.target_partitions;
        let may_divide_scans =
            self.options.enable_scan_split && self.config().optimizer.repartition_file_scans;
        // More partitions than cores keep more requests in flight.
        if nodes(&fragment).any(is_remote_scan) {
            let plan = self.finisher.fragment(fragment, requested)?;
            return if may_divide_scans { overlap_scans(plan) } else { Ok(plan) };
        }
        let size = estimate(&fragment);
        let partitions =
            coalesce::streaming_partitions(&size, requested, &self.options, self.machine);
        if requested > self.machine.cores.max(partitions)
            && !self.has_reported_coalescing.swap(true, Ordering::Relaxed)
        {
            self.decide(
                Decision::new(DecisionKind::Coalesce, "streaming exchanges")
                    .count("partitions_before", requested)
                    .count("partitions_after", self.machine.cores)
                    .count("cores", self.machine.cores),
            );
        }
        #[cfg(feature = "parquet")]
        if may_divide_scans {
            let split = crate::rules::scan_split::ScanSplit {
                partitions: partitions.min(self.machine.cores),
                scale: self.options.scale,
                footers: &*self.context.runtime_env().cache_manager.get_file_metadata_cache(),
            };
            return self.finisher.fragment(split.apply(fragment)?, partitions);
        }
        self.finisher.fragment(fragment, partitions)
    }

    /// Runs a fragment whose joins are decided, to its end or to `byte_limit`.
    pub async fn run_stage(
        &self,
        fragment: Plan,
        shuffle: Option<Shuffle>,
        estimated_rows: f64,
        byte_limit: usize,
    ) -> Result<StageOutcome> {
        let plan = self.finish(fragment).await?;
        self.run_finished(&plan, shuffle, estimated_rows, byte_limit).await
    }

    pub async fn run_finished(
        &self,
        plan: &Plan,
        shuffle: Option<Shuffle>,
        estimated_rows: f64,
        byte_limit: usize,
    ) -> Result<StageOutcome> {
        let id = self.next_stage_id.fetch_add(1, Ordering::Relaxed);
        self.journal.announce(QueryEvent::StageStarted(id));
        let mut outcome = self.dispatch(id, plan, shuffle, byte_limit).await?;
        outcome.report.label = label(plan);
        outcome.report.estimated_rows = estimated_rows as u64;
        self.journal.record_stage(outcome.report.clone(), plan);
        Ok(outcome)
    }

    /// The one place that chooses where a stage runs.
    async fn dispatch(
        &self,
        id: usize,
        plan: &Plan,
        shuffle: Option<Shuffle>,
        byte_limit: usize,
    ) -> Result<StageOutcome> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster.as_ref().filter(|_| !self.runs_here(&estimate(plan))) {
            if self.keeps_here(plan) {
                // A paused stage could not be sent on.
                return self.runner.run(id, plan, shuffle, usize::MAX).await;
            }
            let span = tracing::debug_span!("stage", id);
            return tracing::Instrument::instrument(cluster.run(id, plan, shuffle), span).await;
        }
        self.runner.run(id, plan, shuffle, byte_limit).await
    }
}
