//! A recorded plan as a report's list of nodes, with their numbers and their decisions.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::metrics::MetricValue;

use super::{RecordedExec, Role};
use crate::report::{Decision, DecisionKind, PlanNode};
use crate::write::WRITE_TIME;

/// Timers of the operators that leave most of their work out of `elapsed_compute`.
const OTHER_TIMERS: [&str; 3] = ["time_elapsed_processing", "repartition_time", WRITE_TIME];

pub(in crate::exec) struct Outline {
    lines: Vec<Line>,
    pub bytes_read: u64,
}

struct Line {
    record: Arc<RecordedExec>,
    node: PlanNode,
}

impl Outline {
    /// Each of `stages` comes beneath its first reader, and any others after the plan.
    pub fn of(
        plan: Option<Arc<RecordedExec>>,
        mut stages: BTreeMap<usize, Arc<RecordedExec>>,
    ) -> Self {
        let (mut lines, mut bytes_read) = (Vec::new(), 0);
        let mut stack = Vec::from_iter(plan.map(|plan| (plan, 0)));
        while let Some((record, depth)) = stack.pop().or_else(|| Some((stages.pop_last()?.1, 0))) {
            let counts = Counts::of(&record);
            bytes_read +=
                counts.bytes_scanned.or(counts.rows.map(|_| record.file_bytes)).unwrap_or(0);
            let node = PlanNode {
                operator: record.name.clone(),
                text: record.text.clone(),
                title: record.title.clone(),
                rows: counts.rows,
                estimated_rows: record.estimated_rows,
                time: Some(counts.computing.max(counts.otherwise_busy)).filter(|it| !it.is_zero()),
                spilled_bytes: counts.spilled_bytes,
                decisions: Vec::new(),
                depth,
            };
            let stage =
                if let Role::StageRead(id) = record.role { stages.remove(&id) } else { None };
            stack
                .extend(record.inputs.iter().rev().cloned().chain(stage).map(|it| (it, depth + 1)));
            lines.push(Line { record, node });
        }
        Self { lines, bytes_read }
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.lines.iter().map(|line| line.node.spilled_bytes).sum()
    }

    /// DataFusion's rules rebuild each node, so a decision finds its own by its subject: the operator of
    /// the right kind whose tables and columns match best. If none is left, it goes to the root.
    pub fn with_decisions(mut self, decisions: &[Decision]) -> Vec<PlanNode> {
        for (number, decision) in decisions.iter().enumerate() {
            let subject = Subject::of(decision);
            let has_one = |line: &Line| {
                line.node.decisions.iter().any(|&it| decisions[it].kind == decision.kind)
            };
            let lines = self.lines.iter().enumerate().rev();
            let best = lines
                .filter_map(|(at, line)| Some((at, (subject.fit(&line.record)?, !has_one(line)))));
            let at = best.max_by_key(|(_, fit)| *fit).map_or(0, |(at, _)| at);
            self.lines.get_mut(at).into_iter().for_each(|line| line.node.decisions.push(number));
        }
        self.lines.into_iter().map(|line| line.node).collect()
    }
}

#[derive(Default)]
struct Counts {
    rows: Option<u64>,
    computing: Duration,
    otherwise_busy: Duration,
    spilled_bytes: u64,
    bytes_scanned: Option<u64>,
}

impl Counts {
    fn of(record: &RecordedExec) -> Self {
        let mut counts = Self::default();
        if let Some(stage) = &record.stage {
            (counts.rows, counts.spilled_bytes) = (Some(stage.rows), stage.spilled_bytes);
        }
        for metric in record.metrics.iter().flat_map(|all| all.iter()) {
            let number = || metric.value().as_usize() as u64;
            match metric.value() {
                MetricValue::OutputRows(_) => *counts.rows.get_or_insert(0) += number(),
                MetricValue::ElapsedCompute(_) => {
                    counts.computing += Duration::from_nanos(number())
                }
                MetricValue::SpilledBytes(_) => counts.spilled_bytes += number(),
                MetricValue::Time { name, .. } if OTHER_TIMERS.contains(&&**name) => {
                    counts.otherwise_busy += Duration::from_nanos(number())
                }
                other if other.name() == "bytes_scanned" => {
                    *counts.bytes_scanned.get_or_insert(0) += number()
                }
                _ => {}
            }
        }
        counts
    }
}

struct Subject<'a> {
    decision: &'a Decision,
    words: HashSet<&'a str>,
}

impl<'a> Subject<'a> {
    fn of(decision: &'a Decision) -> Self {
        let about = match decision.kind {
            DecisionKind::RuntimeFilter => {
                decision.subject.split(" by ").next().unwrap_or_default()
            }
            _ => &decision.subject,
        };
        Self { decision, words: about.split(is_between_words).collect() }
    }

    fn names(&self, name: &str) -> bool {
        name.split(is_between_words).all(|word| word.is_empty() || self.words.contains(word))
    }

    /// `None` if the decision cannot be about this operator.
    fn fit(&self, record: &RecordedExec) -> Option<isize> {
        use DecisionKind::*;
        let is_join = matches!(record.role, Role::Join | Role::NestedLoop);
        let can_be = match self.decision.kind {
            Broadcast | Swap | Reorder | RangeJoin | OrJoin | FirstMatch | DistinctKeys
            | EarlyAggregate => is_join,
            Coalesce | SkewSplit | OutOfCore if self.words.contains("join") => is_join,
            Coalesce | SkewSplit | OutOfCore => {
                matches!(record.role, Role::Aggregate | Role::Window)
                    && !self.words.contains("streaming")
            }
            FinestFirst | DistinctSplit | GroupTable | WindowJoin => record.role == Role::Aggregate,
            TopN | BatchWindow => record.role == Role::Window,
            RuntimeFilter => {
                record.role == Role::Filter
                    && (record.text.contains("runtime_filter(") || record.text.ends_with("hidden"))
            }
            RowFilter | KeyPruning | SubqueryPruning | LateFetch => record.role == Role::Scan,
            NarrowData if self.words.contains("read") => record.role == Role::Scan,
            NarrowData if self.words.contains("filter") => record.role == Role::Filter,
            NarrowData => matches!(record.role, Role::Expressions | Role::Aggregate),
            Reuse => record
                .stage
                .as_ref()
                .is_some_and(|it| self.decision.subject.starts_with(&format!("stage {} ", it.id))),
            FileSize | ClusteredWrite => record.role == Role::Write,
            Empty => record.name == "EmptyExec",
            Distribute => false,
        };
        let score = |names: &[String]| {
            names.iter().map(|it| if self.names(it) { 8 } else { -1 }).sum::<isize>()
        };
        let by_columns =
            || if self.decision.kind == Reorder { 0 } else { score(&record.columns).max(0) };
        can_be.then(|| by_columns() + score(&record.tables))
    }
}

fn is_between_words(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}
