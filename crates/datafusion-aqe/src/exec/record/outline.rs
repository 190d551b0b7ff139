//! A recorded plan as a report's list of nodes, with their numbers and their decisions.

use std::cmp::Reverse;

use datafusion::physical_plan::metrics::MetricValue;

use super::RecordedExec;
use crate::common::*;
use crate::plan::names::as_written;
use crate::report::{Decision, NodeHandle, PlanNode, Role};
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
                functions: record.functions.clone(),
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

    /// A decision whose node is not left goes to the root.
    pub fn with_decisions(mut self, decisions: &[Decision]) -> Vec<PlanNode> {
        for (number, decision) in decisions.iter().enumerate() {
            let has_one = |line: &Line| {
                line.node.decisions.iter().any(|&it| decisions[it].kind == decision.kind)
            };
            let lines = self.lines.iter().enumerate().rev();
            let best = lines.filter_map(|(at, line)| {
                Some((at, (fit(&decision.node, &line.record)?, !has_one(line))))
            });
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

/// `None` if the handle cannot mean this operator. Otherwise the names that they share, and then how
/// few other tables it has.
fn fit(handle: &NodeHandle, record: &RecordedExec) -> Option<(usize, Reverse<usize>)> {
    let role = handle.role?;
    let is_kind = role == record.role
        || matches!(
            (role, record.role),
            (Role::Join, Role::NestedLoop) | (Role::Filter, Role::RuntimeFilter)
        );
    let shared = |own: &[String], named: &[String]| {
        own.iter().filter(|it| named.iter().any(|name| as_written(name) == *it)).count()
    };
    let tables = shared(&record.tables, &handle.tables);
    let operator = usize::from(handle.operator == Some(&record.name));
    let names = operator + tables + shared(&record.columns, &handle.columns);
    is_kind.then(|| (names, Reverse(record.tables.len() - tables)))
}
