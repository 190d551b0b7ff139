//! The report as one self-contained page.

use minijinja::{Environment, Value, context};

use super::graph::graph;
use super::units::{count, size, time};
use super::{Decision, PlanNode, QueryReport, TaskGroup, TaskReport, Usage, median};
use crate::common::*;

/// A task is marked if it takes this many times its group's median, and a visible part of the query.
const STRAGGLER_RATIO: f64 = 2.5;
const STRAGGLER_SHARE: f64 = 0.1;

impl QueryReport {
    /// The report as an HTML page that needs no network and no scripts. Needs the `html` feature.
    pub fn to_html(&self) -> Result<String> {
        let tasks = self
            .stages
            .iter()
            .flat_map(|s| &s.tasks)
            .chain(self.task_groups.iter().flat_map(|g| &g.tasks));
        let span = tasks
            .map(|task| task.start.saturating_add(task.elapsed))
            .fold(self.elapsed, Duration::max);
        let stage_lanes = self
            .stages
            .iter()
            .map(|s| lane(format!("stage {}: {}", s.id, s.label), &s.tasks, span));
        let group_lanes = self.task_groups.iter().map(|g| lane(g.operator.clone(), &g.tasks, span));
        let stages = self.stages.iter().map(|stage| {
            context! {
                how => stage.manner().join(", "),
                size => size(stage.bytes), spilled => size(stage.spilled_bytes), time => time(stage.elapsed()),
                rows => count(stage.rows), estimated_rows => count(stage.estimated_rows),
                ..Value::from_serialize(stage)
            }
        });
        let declined = self
            .declined
            .iter()
            .map(|d| context! { reason => d.reason, option => d.option, ..decision(&d.rewrite) });
        let page = context! {
            id => self.id,
            outcome => self.outcome(),
            sql => self.sql,
            verdict => self.verdict().parts().into_iter().map(|(label, lines)| context! { label, lines }).collect_vec(),
            phases => self.phases(),
            graph => graph(self),
            span => time(span),
            decisions => self.decisions.iter().map(decision).collect_vec(),
            declined => declined.collect_vec(),
            shuffles => self.task_groups.iter().filter(|g| !g.bytes_before.is_empty()).map(histograms).collect_vec(),
            lanes => stage_lanes.chain(group_lanes).collect_vec(),
            stages => stages.collect_vec(),
            initial_plan => marked(&self.initial_plan, &self.final_plan),
            final_plan => marked(&self.final_plan, &self.initial_plan),
        };
        // The name turns escaping on.
        let html =
            Environment::new().render_named_str("report.html", include_str!("report.html"), page);
        html.map_err(|error| DataFusionError::External(Box::new(error)))
    }

    fn phases(&self) -> Vec<Value> {
        let phases = self.usage.iter().flat_map(Usage::phases);
        let whole = self.total_time().as_secs_f64();
        phases
            .map(|(name, part)| context! { name, width => percent(part.as_secs_f64(), whole) })
            .collect()
    }
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

pub(super) fn decision(decision: &Decision) -> Value {
    let figures = decision.figures.iter().map(|figure| format!("{figure:#}")).join(", ");
    context! { kind => decision.kind.to_string(), subject => decision.subject, figures }
}

/// Both on one scale.
fn histograms(group: &TaskGroup) -> Value {
    let largest = group.bytes_before.iter().chain(&group.bytes_after).max().copied().unwrap_or(0);
    let histogram = |title: &str, sizes: &[u64]| {
        let bar = |&bytes: &u64| context! { height => percent(bytes as f64, largest as f64), size => size(bytes) };
        let own_largest = size(sizes.iter().max().copied().unwrap_or(0));
        context! { title, count => sizes.len(), largest => own_largest, bars => sizes.iter().map(bar).collect_vec() }
    };
    let sides =
        [histogram("As shuffled", &group.bytes_before), histogram("As read", &group.bytes_after)];
    context! { operator => group.operator, sides }
}

fn lane(title: String, tasks: &[TaskReport], span: Duration) -> Value {
    let median = median(tasks.iter().map(|task| task.elapsed)).unwrap_or_default().as_secs_f64();
    let span = span.as_secs_f64();
    let is_straggler = |task: &TaskReport| {
        task.elapsed.as_secs_f64() > (median * STRAGGLER_RATIO).max(span * STRAGGLER_SHARE)
    };
    let bar = |task: &TaskReport| {
        context! {
            left => percent(task.start.as_secs_f64(), span),
            width => percent(task.elapsed.as_secs_f64(), span),
            straggler => is_straggler(task),
            details => format!("{}, {} rows, {}", time(task.elapsed), count(task.rows), size(task.bytes)),
        }
    };
    context! { title, straggler => tasks.iter().any(is_straggler), bars => tasks.iter().sorted_by_key(|t| t.start).map(bar).collect_vec() }
}

/// `plan`, with each operator marked that `other` does not have.
fn marked(plan: &[PlanNode], other: &[PlanNode]) -> Vec<Value> {
    let mut unmatched: HashMap<_, _> = other.iter().map(identity).counts();
    let node = |node: &PlanNode| {
        let twins = unmatched.entry(identity(node)).or_default();
        let changed = *twins == 0 && !other.is_empty() && node.operator != "ProjectionExec";
        *twins = twins.saturating_sub(1);
        context! { changed, rows => node.rows.map(count), details => node.text.strip_prefix(&node.operator).unwrap_or(&node.text), ..Value::from_serialize(node) }
    };
    plan.iter().map(node).collect()
}

/// What makes an operator the same in two plans. Column positions and projections shift too easily.
fn identity(node: &PlanNode) -> String {
    let own = node.text.split(", projection=").next().unwrap_or_default();
    match node.operator.as_str() {
        "DataSourceExec" | "ProjectionExec" => node.operator.clone(),
        _ => own
            .split('@')
            .map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()))
            .collect(),
    }
}
