//! The report as a screenful of text.

use std::fmt;
use std::time::Duration;

use super::units::{count, size, time};
use super::{FallBackCause, QueryReport, QueryStatus, StageReport, StaticReason, TaskGroup};

impl StageReport {
    /// From its first task's start to its last one's end.
    pub(super) fn elapsed(&self) -> Duration {
        let start = self.tasks.iter().map(|task| task.start).min().unwrap_or_default();
        let end = self.tasks.iter().map(|task| task.start.saturating_add(task.elapsed)).max();
        end.unwrap_or_default().saturating_sub(start)
    }

    pub(super) fn manner(&self) -> impl Iterator<Item = &'static str> {
        self.shuffled.then_some("shuffled").into_iter().chain((!self.finished).then_some("paused"))
    }

    fn in_words(&self) -> String {
        let (rows, expected) = (count(self.rows), count(self.estimated_rows));
        let mut parts = vec![
            format!("{rows} rows ({expected} expected)"),
            size(self.bytes),
            time(self.elapsed()),
        ];
        parts.extend(
            (self.spilled_bytes > 0).then(|| format!("spilled {}", size(self.spilled_bytes))),
        );
        parts.extend(self.manner().map(str::to_owned));
        format!("{}. {}: {}", self.id, self.label, parts.join(", "))
    }
}

impl fmt::Display for StageReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "id={}, over={}, rows={}, est_rows={}",
            self.id, self.label, self.rows, self.estimated_rows
        )?;
        write!(f, ", size={}, time={}", size(self.bytes), time(self.elapsed()))?;
        if self.spilled_bytes > 0 {
            write!(f, ", spilled={}", size(self.spilled_bytes))?;
        }
        self.manner().try_for_each(|word| write!(f, ", {word}"))
    }
}

impl fmt::Display for TaskGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: tasks={}", self.operator, self.tasks.len())?;
        if let Some((before, after)) =
            self.bytes_before.iter().max().zip(self.bytes_after.iter().max())
        {
            write!(f, ", partitions={}->{}", self.bytes_before.len(), self.bytes_after.len())?;
            write!(f, ", largest={}->{}", size(*before), size(*after))?;
        }
        write!(f, ", slowest={}", time(self.slowest().unwrap_or_default()))?;
        self.straggler_ratio().map_or(Ok(()), |ratio| write!(f, " ({ratio:.1}x the median)"))
    }
}

impl fmt::Display for StaticReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disabled => "aqe.enabled is false",
            Self::NothingToGain => {
                "it has no join, repeated subplan or shuffle that measuring could improve"
            }
            Self::Small => "its sources hold no more rows than aqe.small_plan_rows",
            Self::TooLarge => "its plan is too large or too deep",
            Self::Unbounded => "it reads an unbounded source",
            Self::Recursive => "it has a recursive term",
            Self::UserRepartition => "it keeps a repartition that was asked for",
            Self::FragileType => {
                "it carries a run-end, union or small-keyed dictionary column, which another plan could corrupt or fail on"
            }
            Self::HostRule => {
                "a physical rule of yours changes its plan, and is not declared as a FragmentRule"
            }
            Self::HostPlanner => {
                "your query planner changes its finished plan, or makes it without the session's rules"
            }
        })
    }
}

impl fmt::Display for FallBackCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfResources => "out of memory or disk",
            Self::Evaluation => "an expression failed",
            Self::Io => "an I/O error",
            Self::Internal => "an internal error",
            Self::Other => "an unclassified error",
        })
    }
}

impl QueryReport {
    pub(super) fn outcome(&self) -> String {
        let elapsed = time(self.total_time());
        let host_code =
            self.host_code.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let mut outcome = match self.status {
            QueryStatus::Planned => "has not started".to_owned(),
            QueryStatus::Running => format!("has been running for {elapsed}"),
            QueryStatus::Static(reason) if self.usage.is_none() => {
                return format!("was left static: {reason}{host_code}");
            }
            QueryStatus::Finished | QueryStatus::Static(_) => format!("finished in {elapsed}"),
            QueryStatus::Failed => format!("failed after {elapsed}"),
            QueryStatus::Cancelled => format!("was cancelled after {elapsed}"),
        };
        if let Some(reason) = self.static_reason {
            outcome = format!("{outcome}, and was left static: {reason}{host_code}");
        }
        if !self.fell_back {
            return outcome;
        }
        let cause = self.fall_back_cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        format!("{outcome}, having fallen back to DataFusion's own plan{cause}")
    }
}

impl fmt::Display for QueryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn section(
            f: &mut fmt::Formatter<'_>,
            title: &str,
            lines: &[impl fmt::Display],
        ) -> fmt::Result {
            if !lines.is_empty() {
                write!(f, "\n{title}")?;
            }
            lines.iter().try_for_each(|line| write!(f, "\n  {line:#}"))
        }
        write!(f, "Query {} {}", self.id, self.outcome())?;
        self.verdict().to_string().lines().try_for_each(|line| write!(f, "\n  {line}"))?;
        section(f, "Decisions", &self.decisions)?;
        section(f, "Declined", &self.declined)?;
        section(f, "Stages", &self.stages.iter().map(StageReport::in_words).collect::<Vec<_>>())?;
        section(f, "Tasks", &self.task_groups)
    }
}
