//! What happened in a query, as plain data. It holds sizes and counts, never values from tables.

mod decision;

use std::time::Duration;

pub use decision::{Decision, DecisionKind, Figure, Quantity};

/// What adaptation did in one query.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct QueryReport {
    /// The stages, in the order that they ended.
    pub stages: Vec<StageReport>,
    /// The decisions, in the order that they were taken.
    pub decisions: Vec<Decision>,
    /// The tasks of each join, aggregate or window that read a stored shuffle.
    pub task_groups: Vec<TaskGroup>,
    /// Whether the adaptive run failed before its first row, so that DataFusion's own plan ran.
    pub fell_back: bool,
}

impl QueryReport {
    /// Whether any decision of this kind was taken.
    pub fn decided(&self, kind: DecisionKind) -> bool {
        self.decisions.iter().any(|decision| decision.kind == kind)
    }
}

/// A part of the plan that was run ahead and measured.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StageReport {
    /// The number that plans and decisions call it by.
    pub id: usize,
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
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct TaskGroup {
    /// The operator, such as `HashJoinExec`.
    pub operator: String,
    /// Its tasks, in the order that they ended.
    pub tasks: Vec<TaskReport>,
}

/// One partition's work.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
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
