//! What the parts of one running query share.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::TaskContext;
use datafusion::physical_optimizer::PhysicalOptimizerContext;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Finisher;
use super::recorded::RecordedExec;
use crate::plan::source::is_remote_scan;
use crate::plan::{Plan, nodes};
use crate::report::{Decision, DecisionKind, QueryReport, StageReport, TaskGroup};
use crate::rules::estimator::estimate;
use crate::rules::{Machine, coalesce};
use crate::stage::{JoinMemory, Shuffle, StageOutcome, StageRunner, StageStore};
use crate::{AdaptiveOptions, ByteSize};

pub(super) struct Query {
    pub options: AdaptiveOptions,
    pub machine: Machine,
    pub runner: StageRunner,
    /// `None` if the pool is unbounded.
    pub join_memory: Option<JoinMemory>,
    pub finisher: Arc<Finisher>,
    pub context: Arc<TaskContext>,
    pub lookahead_budget: usize,
    claimed: Arc<AtomicUsize>,
    has_reported_coalescing: AtomicBool,
    journal: Arc<Journal>,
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
    pub fn try_new(
        finisher: Arc<Finisher>,
        journal: Arc<Journal>,
        context: &Arc<TaskContext>,
    ) -> Result<Arc<Self>> {
        let options = AdaptiveOptions::of(finisher.config_options());
        let join_memory = JoinMemory::of(context.memory_pool());
        let pool_size = join_memory.as_ref().map(|memory| memory.pool_size);
        let store = StageStore::try_new(&context.runtime_env(), &options)?;
        Ok(Arc::new(Self {
            machine: Machine {
                cores: Machine::cores_for(finisher.config_options(), &options),
                pool_size,
            },
            lookahead_budget: options
                .lookahead_budget
                .bytes()
                .min(pool_size.map_or(usize::MAX, |size| size / 4)),
            runner: StageRunner::new(store, Arc::clone(context)),
            context: Arc::clone(context),
            claimed: Arc::default(),
            has_reported_coalescing: AtomicBool::new(false),
            _alive: journal.running.subscribe(),
            options,
            join_memory,
            finisher,
            journal,
        }))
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
        // The subject names columns, which are the query's own text.
        tracing::debug!(decision = %decision.kind, figures = %decision.figures.iter().join(", "));
        self.journal.report.lock().decisions.push(decision);
    }

    /// Partitions that a stored shuffle starts with, if the user or the mode fixes that.
    pub fn stated_partitions(&self) -> Option<usize> {
        match self.options.initial_partitions {
            0 => self.options.is_staged().then(|| self.config().execution.target_partitions),
            stated => Some(stated.into()),
        }
    }

    /// Makes a fragment ready to run, with as many partitions as its size calls for.
    pub fn finish(&self, fragment: Plan) -> Result<Plan> {
        let requested = self.config().execution.target_partitions;
        // More partitions than cores keep more requests in flight.
        if nodes(&fragment).any(is_remote_scan) {
            return self.finisher.fragment(fragment, requested);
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
        let plan = self.finish(fragment)?;
        let mut outcome = self.runner.run(&plan, shuffle, byte_limit).await?;
        outcome.report.estimated_rows = estimated_rows as u64;
        self.journal.record_stage(outcome.report.clone(), &plan);
        Ok(outcome)
    }
}

/// The record of a run. It outlives the run, and holds none of its data.
#[derive(Default)]
pub(super) struct Journal {
    report: Mutex<QueryReport>,
    stage_plans: Mutex<Vec<Plan>>,
    executed_plans: OnceLock<Vec<Plan>>,
    /// Has a receiver for as long as any task holds the query.
    running: watch::Sender<()>,
}

impl Journal {
    pub fn report(&self) -> QueryReport {
        self.report.lock().clone()
    }

    pub fn executed_plans(&self) -> &[Plan] {
        self.executed_plans.get().map_or(&[], Vec::as_slice)
    }

    pub fn record_fall_back(&self) {
        self.report.lock().fell_back = true;
    }

    /// Ends once cancelled tasks have had their turn to drop what they hold.
    pub async fn all_stopped(&self) {
        self.running.closed().await;
        for _ in 0..64 {
            tokio::task::yield_now().await;
        }
    }

    fn record_stage(&self, stage: StageReport, plan: &Plan) {
        let size = |bytes: u64| ByteSize::new(bytes as usize).rounded();
        let mut details = format!(
            "id={}, rows={}, est_rows={}, size={}",
            stage.id,
            stage.rows,
            stage.estimated_rows,
            size(stage.bytes)
        );
        if stage.spilled_bytes > 0 {
            details += &format!(", spilled={}", size(stage.spilled_bytes));
        }
        details += if stage.shuffled { ", shuffled" } else { "" };
        details += if stage.finished { "" } else { ", paused" };
        let recorded = RecordedExec::heading("StageExec", details, self.record(plan));
        self.stage_plans.lock().push(recorded);
        self.report.lock().stages.push(stage);
    }

    fn record(&self, plan: &Plan) -> Plan {
        RecordedExec::of(plan, &mut |sealed| {
            let is_own = |name: &&str| !matches!(*name, "ProjectionExec" | "CooperativeExec");
            let operator = sealed.parts.iter().flat_map(nodes).map(|node| node.name()).find(is_own);
            let group = TaskGroup {
                operator: operator.unwrap_or_default().to_owned(),
                tasks: sealed.ended_tasks.lock().clone(),
            };
            self.report.lock().task_groups.push(group);
        })
    }

    /// Ends the record. Later calls do nothing.
    pub fn close(&self, final_plan: Option<Plan>) {
        self.executed_plans.get_or_init(|| {
            let stages = std::mem::take(&mut *self.stage_plans.lock());
            final_plan.iter().map(|plan| self.record(plan)).chain(stages).collect()
        });
    }
}
