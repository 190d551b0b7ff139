//! What planning leaves for each run of a statement.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::OnceLock;

use crate::config::AdaptiveOptions;
use crate::plan::names::TableNames;
use crate::plan::prelude::*;
use crate::plan::source::table_columns;
use crate::report::StaticReason;
use crate::rules::optimizer::FragmentOptimizer;

/// A raw plan, and the rules that finish it.
#[derive(Clone)]
pub(crate) struct Query {
    pub raw: Plan,
    pub optimizer: Arc<FragmentOptimizer>,
}

impl Query {
    /// The plan that DataFusion would run without us.
    pub fn stock(&self) -> Result<Plan> {
        self.optimizer.stock(&self.raw)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PlanningTime {
    pub all: Duration,
    pub listing: Duration,
}

/// Why a statement is left static.
#[derive(Debug, Clone)]
pub(crate) struct Cause {
    pub reason: StaticReason,
    /// The name of the host's rule or planner, if that is the reason.
    pub host_code: Option<String>,
}

impl Cause {
    pub fn of_rule(name: String) -> Self {
        Self { reason: StaticReason::HostRule, host_code: Some(name) }
    }

    /// Whether a write's files are held back until all are finished.
    pub fn guards_writes(&self) -> bool {
        // A write without an end would never be seen.
        !matches!(self.reason, StaticReason::Disabled | StaticReason::Unbounded)
    }
}

impl From<StaticReason> for Cause {
    fn from(reason: StaticReason) -> Self {
        Self { reason, host_code: None }
    }
}

pub(crate) struct Statement {
    pub options: AdaptiveOptions,
    pub tables: Arc<TableNames>,
    /// `None` if anything in it is adapted, if only the size of its files.
    pub cause: Option<Cause>,
    /// The columns by which it partitions what it writes, if its logical plan was seen.
    pub partition_by: Vec<String>,
    /// All of it, with any sink.
    pub plan: Plan,
    /// `None` if `plan` is optimized already.
    optimizer: Option<Arc<FragmentOptimizer>>,
    planning: OnceLock<PlanningTime>,
}

impl Statement {
    pub fn adapted(whole: Query, partition_by: Vec<String>) -> Self {
        Self {
            options: whole.optimizer.options(),
            tables: Arc::clone(&whole.optimizer.tables),
            cause: None,
            partition_by,
            plan: whole.raw,
            optimizer: Some(whole.optimizer),
            planning: OnceLock::new(),
        }
    }

    pub fn stock(
        plan: Plan,
        cause: Option<Cause>,
        options: AdaptiveOptions,
        tables: TableNames,
    ) -> Self {
        let (tables, planning) = (Arc::new(tables), OnceLock::new());
        Self { options, tables, cause, partition_by: Vec::new(), plan, optimizer: None, planning }
    }

    pub fn has_adaptive_part(&self) -> bool {
        self.optimizer.is_some()
    }

    /// The plan that DataFusion would run without us.
    pub fn stock_plan(&self) -> Result<Plan> {
        self.optimizer.as_ref().map_or(Ok(Arc::clone(&self.plan)), |it| it.stock(&self.plan))
    }

    /// Notes the Parquet columns that it has read without a cache. Gives how many of the session's last
    /// queries read most of them too.
    pub fn note_reads(&self) -> u64 {
        const QUERIES_REMEMBERED: usize = 16;
        if !self.options.is_watched() || self.options.column_cache_size.bytes() > 0 {
            return 0;
        }
        let mut own = Vec::new();
        for leaf in nodes(&self.plan) {
            let scan = as_file_scan(leaf).filter(|it| it.file_source.file_type() == "parquet");
            let Some(file) = scan.and_then(|it| it.file_groups.first()?.iter().next()) else {
                continue;
            };
            let hash = |at| BuildHasherDefault::<DefaultHasher>::new().hash_one((file.path(), at));
            own.extend(table_columns(leaf).into_iter().map(hash));
        }
        let mut recent = self.options.recent_reads.lock();
        let has_most =
            |other: &&Vec<u64>| 2 * own.iter().filter(|it| other.contains(it)).count() > own.len();
        let earlier = recent.iter().filter(has_most).count();
        recent.truncate(QUERIES_REMEMBERED - 1);
        recent.push_front(own);
        earlier as u64
    }

    pub fn planned(&self, time: PlanningTime) {
        self.planning.get_or_init(|| time);
    }

    pub fn planning_time(&self) -> PlanningTime {
        self.planning.get().copied().unwrap_or_default()
    }
}
