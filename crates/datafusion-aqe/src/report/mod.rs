//! What happened in a query, as plain data. It holds sizes, counts and the query's own text, never
//! values from tables.

mod causes;
mod decision;
#[cfg(feature = "html")]
mod graph;
#[cfg(feature = "html")]
mod html;
#[cfg(feature = "json")]
mod json;
mod listener;
mod subject;
mod text;
mod units;
mod verdict;

use std::time::Duration;

use itertools::Itertools;

pub(crate) use decision::Objection;
pub use decision::{Decision, DecisionKind, Declined, Figure, Quantity};
pub use listener::{QueryEvent, QueryListener};
pub(crate) use subject::{NodeHandle, Role, Subject};
pub use verdict::Verdict;

/// Declares report data. With the `json` feature, a field that an older version did not write reads
/// as its default.
macro_rules! data {
    ($($(#[$meta:meta])* pub struct $name:ident $body:tt)*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq)]
        #[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize), serde(default))]
        #[non_exhaustive]
        pub struct $name $body
    )*};
}

data! {
    /// What adaptation did in one query. Its [`Display`](std::fmt::Display) is a summary in text.
    pub struct QueryReport {
        /// The value of `aqe.query_id`, or else a random id.
        pub id: String,
        /// Whether it is running, how it ended, or why it was not adapted.
        pub status: QueryStatus,
        /// From its first poll to its end, or to now. Zero for a static query that no one listened to.
        pub elapsed: Duration,
        /// The plan that DataFusion would have run, each operator before its inputs.
        pub initial_plan: Vec<PlanNode>,
        /// The plan that ran, with each stage beneath its first reader. Known once the query ends.
        pub final_plan: Vec<PlanNode>,
        /// The stages, in the order that they ended.
        pub stages: Vec<StageReport>,
        /// The decisions, in the order that they were taken.
        pub decisions: Vec<Decision>,
        /// The rewrites that were considered and not made.
        pub declined: Vec<Declined>,
        /// The tasks of each operator that read a stored shuffle, and of the final plan's joins.
        pub task_groups: Vec<TaskGroup>,
        /// Whether the adaptive run failed before its first row, so that DataFusion's own plan ran.
        pub fell_back: bool,
        /// What kind of failure that was. `None` if it did not fall back.
        pub fall_back_cause: Option<FallBackCause>,
        /// Why it was not adapted, however it ended.
        pub static_reason: Option<StaticReason>,
        /// The name of your own rule or planner, if that is why.
        pub host_code: Option<String>,
        /// What is known of its error, if it failed.
        pub failure: Option<Failure>,
        /// Known once it has ended, unless it was static and no one listened.
        pub usage: Option<Usage>,
        /// Its text, for the page. The library never sees that, so it is there only if you put it there.
        pub sql: Option<String>,
    }

    /// Where a query's time went, and what it held and read. The four times add up to the whole.
    #[derive(Copy)]
    pub struct Usage {
        /// Making its physical plan, but for the listing. `EXPLAIN ADAPTIVE` and the shell count from its text.
        pub planning: Duration,
        /// What its tables took to plan their scans, such as listing files and reading their footers.
        pub listing: Duration,
        /// From its first poll until its final plan began: stages, samples and planning again.
        pub stages: Duration,
        /// The rest, with any write, and any wait for the caller to take its rows.
        pub final_plan: Duration,
        /// The most bytes that it had reserved in the pool at once.
        pub peak_memory: u64,
        /// The size of the pool, or its own limit if that is less.
        pub memory_limit: Option<u64>,
        /// Bytes that its operators, stages and writes moved out of memory.
        pub spilled_bytes: u64,
        /// Files in its scans as planned, once for each scan.
        pub files: u64,
        /// Bytes that it read of those files.
        pub bytes_read: u64,
        /// Their other bytes: columns, row groups, pages and files that it did not need.
        pub bytes_skipped: u64,
        /// The part of `stages` for which it waited to be admitted to the pool.
        pub queued: Duration,
        /// What it asked of object stores and of the column cache.
        pub reading: Reading,
    }

    /// How an adapted query read Parquet. Listings and footers are not counted.
    #[derive(Copy)]
    pub struct Reading {
        /// Requests to object stores.
        pub requests: u64,
        /// Bytes that those returned.
        pub bytes_fetched: u64,
        /// The time during which any scan waited for them.
        pub waiting: Duration,
        /// Columns of row groups that the column cache had.
        pub cache_hits: u64,
        /// Those that it lacked.
        pub cache_misses: u64,
        /// Decoded bytes that it gave.
        pub cached_bytes: u64,
        /// With the cache off, how many of the session's last queries have read the same columns.
        pub earlier_reads: u64,
    }

    /// An error, without its text, which may quote a row.
    pub struct Failure {
        /// Its class.
        pub cause: FallBackCause,
        /// The kind of I/O error, such as `permission denied`.
        pub io_error: Option<String>,
        /// Whether the rows were computed, and writing them failed.
        pub in_write: bool,
    }

    /// An operator of a plan.
    pub struct PlanNode {
        /// Such as `HashJoinExec`.
        pub operator: String,
        /// Its line in `EXPLAIN`, without any value that was read from a table.
        pub text: String,
        /// Rows that it produced, if it ran and counts them.
        pub rows: Option<u64>,
        /// How many operators lie above it.
        pub depth: usize,
        /// What it does, by table and column, such as `join of orders with users on user_id`.
        pub title: String,
        /// The costly functions that it computes, such as `regexp_replace` or `count(DISTINCT)`.
        pub functions: Vec<String>,
        /// Rows that were expected of it. But for a stage's, known only if someone listened.
        pub estimated_rows: Option<u64>,
        /// What it computed for, on all cores together.
        pub time: Option<Duration>,
        /// Bytes that it moved out of memory.
        pub spilled_bytes: u64,
        /// The decisions that changed it, by their places in [`QueryReport::decisions`].
        pub decisions: Vec<usize>,
    }

    /// A part of the plan that was run ahead and measured.
    pub struct StageReport {
        /// The number that plans and decisions call it by.
        pub id: usize,
        /// The tables that its rows come from, or else its first column in brackets.
        pub label: String,
        /// Whether it ran to its end, rather than past its look-ahead budget.
        pub finished: bool,
        /// Whether its rows were partitioned by hash.
        pub shuffled: bool,
        /// Rows that were expected before it ran.
        pub estimated_rows: u64,
        /// Rows that it produced.
        pub rows: u64,
        /// Size of those rows in memory.
        pub bytes: u64,
        /// How many of those bytes went to disk or to the stage store as they were produced.
        pub spilled_bytes: u64,
        /// One task for each partition of its plan.
        pub tasks: Vec<TaskReport>,
    }

    /// The tasks that one operator was divided into.
    pub struct TaskGroup {
        /// The operator, such as `HashJoinExec`.
        pub operator: String,
        /// Bytes in each partition of its stored shuffles, as written. Empty if it streamed.
        pub bytes_before: Vec<u64>,
        /// Bytes that each task read, after merging and splitting. Empty if it streamed.
        pub bytes_after: Vec<u64>,
        /// Its tasks. For one that streamed, the time is what the operator itself computed for.
        pub tasks: Vec<TaskReport>,
    }

    /// One partition's work.
    #[derive(Copy)]
    pub struct TaskReport {
        /// When it began, from the start of the query.
        pub start: Duration,
        /// How long it ran.
        pub elapsed: Duration,
        /// Rows that it produced.
        pub rows: u64,
        /// Size of those rows in memory.
        pub bytes: u64,
    }
}

/// Where a query stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "json",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum QueryStatus {
    /// It has not been polled.
    #[default]
    Planned,
    /// It has begun and not ended.
    Running,
    /// It gave its last row.
    Finished,
    /// It ended in an error. The error is left out, since it may quote a row.
    Failed,
    /// Its stream was dropped before its end.
    Cancelled,
    /// It was left to run as DataFusion planned it, and is not known to have failed or been cancelled.
    Static(StaticReason),
}

/// Why a query was not adapted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "json",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum StaticReason {
    /// `aqe.enabled` is false.
    Disabled,
    /// It has no join, repeated subplan or shuffle that a measurement could improve.
    NothingToGain,
    /// Its sources hold no more rows than `aqe.small_plan_rows`, or it is a lookup that reads little of them.
    Small,
    /// It has too many operators, or is too deep.
    TooLarge,
    /// It reads an unbounded source.
    Unbounded,
    /// It has a recursion, and nothing to gain outside it or a LIMIT that may be all that ends it.
    Recursive,
    /// It keeps a repartition that the user asked for.
    UserRepartition,
    /// It carries a run-end, union or small-keyed dictionary column, on which Arrow fails in some plans.
    FragileType,
    /// A physical rule of your own changes more than its root. See [`FragmentRule`](crate::FragmentRule).
    HostRule,
    /// Your own query planner changes more than its root, or does not apply the session's rules.
    HostPlanner,
}

/// The class of the error that made a query fall back or fail. Its text is left out, since it may
/// quote a row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "json",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum FallBackCause {
    /// Memory, disk space or a limit on spilling ran out.
    OutOfResources,
    /// An expression or an operator failed on a row.
    Evaluation,
    /// A file could not be read or written.
    Io,
    /// An internal error, an invalid plan or a panic.
    Internal,
    /// None of the others.
    #[default]
    #[cfg_attr(feature = "json", serde(other))]
    Other,
}

/// Which operators may print keys that they were given, and so are reported without their text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Quoting {
    #[default]
    Nothing,
    Scans,
    ScansAndFilters,
}

impl QueryReport {
    /// Its whole time, with planning and listing if they are known.
    pub fn total_time(&self) -> Duration {
        let before = self.usage.map(|usage| usage.planning.saturating_add(usage.listing));
        self.elapsed.saturating_add(before.unwrap_or_default())
    }

    /// Whether any decision of this kind was taken.
    pub fn decided(&self, kind: DecisionKind) -> bool {
        self.decisions.iter().any(|decision| decision.kind == kind)
    }

    fn decisions_of(&self, node: &PlanNode) -> impl Iterator<Item = &Decision> {
        node.decisions.iter().filter_map(|&at| self.decisions.get(at))
    }
}

impl TaskGroup {
    /// The slowest task's time over the median's. `None` with fewer than two tasks.
    pub fn straggler_ratio(&self) -> Option<f64> {
        let median = median(self.tasks.iter().map(|task| task.elapsed))?;
        (self.tasks.len() > 1 && !median.is_zero())
            .then_some(self.slowest()?.div_duration_f64(median))
    }

    fn slowest(&self) -> Option<Duration> {
        self.tasks.iter().map(|task| task.elapsed).max()
    }
}

/// Of two in the middle, the lower.
fn median<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut sorted = values.sorted_unstable();
    sorted.nth(sorted.len().checked_sub(1)? / 2)
}
