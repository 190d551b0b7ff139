//! What every rule may know of the query that it plans.

use std::num::NonZero;

use datafusion::physical_optimizer::PhysicalOptimizerContext;
use tokio::runtime::Handle;

use super::Measure;
use super::optimizer::FragmentOptimizer;
use crate::memory::{Account, Claim, JoinMemory, MemoryGrant};
use crate::operators::SealedExec;
use crate::report::{Declined, Quoting};
use crate::rules::prelude::*;

/// What a backend can do.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Capabilities {
    /// Whether an input can be sampled or paused, and a shuffle need not be a stage.
    pub streams: bool,
    /// Whether a plan's tasks run in this process, with one pool and one copy of each hash table.
    pub tasks_share_memory: bool,
}

/// What a query has to run on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Machine {
    /// Tasks that can make progress at once: at most the session's `target_partitions`.
    pub cores: usize,
    /// `None` if the pool is unbounded.
    pub pool_size: Option<usize>,
}

impl Capabilities {
    /// See [`Machine::cores`].
    pub fn cores(self, config: &ConfigOptions, options: &AdaptiveOptions) -> usize {
        // Asking the system reads several files.
        static SYSTEM: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        let cores = match (options.parallelism, Handle::try_current()) {
            (0, _) if !self.tasks_share_memory => usize::MAX,
            (0, Ok(runtime)) => runtime.metrics().num_workers().min(*SYSTEM),
            (0, Err(_)) => *SYSTEM,
            (stated, _) => stated.into(),
        };
        cores.min(config.execution.target_partitions).max(1)
    }
}

pub(crate) trait DecisionLog: Send + Sync {
    fn decide(&self, decision: Decision);
    fn decline(&self, declined: Declined);
    /// Keys from a table have been handed to operators that may print them.
    fn note_quoting(&self, _: Quoting) {}
}

pub(crate) struct PlanningContext {
    pub options: AdaptiveOptions,
    pub capabilities: Capabilities,
    pub machine: Machine,
    pub optimizer: Arc<FragmentOptimizer>,
    /// `None` if the pool is unbounded.
    pub join_memory: Option<JoinMemory>,
    /// For the hash tables that are built as their rows stream. They last as long as the query.
    pub promises: Mutex<Vec<Claim>>,
    pub lookahead_budget: usize,
    pub looked_ahead: Account,
    pub can_spill: bool,
    pub log: Arc<dyn DecisionLog>,
    pub measure: Arc<dyn Measure>,
    pub has_reported_coalescing: AtomicBool,
    started: Instant,
}

impl PlanningContext {
    pub fn new(
        optimizer: Arc<FragmentOptimizer>,
        join_memory: Option<JoinMemory>,
        can_spill: bool,
        log: Arc<dyn DecisionLog>,
        measure: Arc<dyn Measure>,
        started: Instant,
    ) -> Arc<Self> {
        let (options, capabilities) = (optimizer.options(), optimizer.capabilities);
        let pool_size = join_memory.as_ref().map(|memory| memory.broker.pool_size);
        let cores = capabilities.cores(optimizer.config_options(), &options);
        let of_pool = pool_size.map(|size| shares::LOOK_AHEAD.of(size));
        Arc::new(Self {
            machine: Machine { cores, pool_size },
            lookahead_budget: options.lookahead_within(of_pool),
            looked_ahead: Account::default(),
            promises: Mutex::default(),
            options,
            capabilities,
            optimizer,
            join_memory,
            can_spill,
            log,
            measure,
            has_reported_coalescing: false.into(),
            started,
        })
    }

    pub fn config(&self) -> &ConfigOptions {
        self.optimizer.config_options()
    }

    pub(super) fn site(&self) -> Site<'_> {
        let at_planning = Site::at_planning(
            self.config(),
            &self.options,
            self.capabilities,
            self.machine.pool_size,
        );
        Site { context: Some(self), ..at_planning }
    }

    pub fn decide(&self, decision: Decision) {
        self.log.decide(decision);
    }

    pub fn decline(&self, rewrite: Decision, objection: Objection) {
        self.log.decline(rewrite.declined(objection));
    }

    /// Partitions that a stored shuffle starts with, if the user or the backend fixes that.
    pub fn stated_partitions(&self) -> Option<usize> {
        let requested = self.config().execution.target_partitions;
        match self.options.initial_partitions {
            0 => (!self.capabilities.streams).then_some(requested),
            stated => Some(stated.into()),
        }
    }

    /// Whether work of this size is done in this process. Sending it elsewhere would cost more.
    pub fn runs_here(&self, size: &Estimate) -> bool {
        self.capabilities.tasks_share_memory
            || size.certainty > Certainty::Unknown
                && size.work < self.options.client_stage_rows as f64
    }

    /// How many tasks take from one pool at once.
    pub fn tasks_per_pool(&self) -> usize {
        if self.capabilities.tasks_share_memory { self.machine.cores } else { 1 }
    }

    /// See [`SealedExec::new`]. Tasks with a pool each are made to wait by their scheduler.
    pub fn seal(
        &self,
        schema: SchemaRef,
        parts: Vec<Plan>,
        lanes: usize,
        grant: Option<MemoryGrant>,
        output: Estimate,
    ) -> Plan {
        let lanes = if self.capabilities.tasks_share_memory { lanes } else { usize::MAX };
        Arc::new(SealedExec::new(schema, parts, lanes, grant, output, self.started))
    }
}
