//! What is kept of a plan after it has run: its text and its metrics.
//!
//! The plan itself cannot be kept. It pins its hash tables and stages, and its dynamic filters
//! print values from the user's tables.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::display::DefaultDisplay;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::operators::{SealedExec, StageReadExec};
use crate::plan::source::as_file_scan;
use crate::plan::{Plan, no_expressions, only_child};
use crate::report::PlanNode;

#[derive(Debug)]
pub(crate) struct RecordedExec {
    name: String,
    text: String,
    /// The stage that it read, if it was a `StageReadExec`.
    stage_read: Option<usize>,
    metrics: Option<MetricsSet>,
    properties: Arc<PlanProperties>,
    children: Vec<Plan>,
}

impl RecordedExec {
    /// A sealed part's plans become its children.
    pub fn of(plan: &Plan) -> Plan {
        let sealed = plan.downcast_ref::<SealedExec>();
        let children =
            sealed.map_or_else(|| plan.children(), |sealed| sealed.parts.iter().collect());
        Arc::new(Self {
            name: plan.name().to_owned(),
            text: text_without_values(plan),
            stage_read: plan.downcast_ref::<StageReadExec>().map(|read| read.stage_id),
            metrics: plan.metrics(),
            properties: Arc::clone(plan.properties()),
            children: children.into_iter().map(Self::of).collect(),
        })
    }

    /// A line of our own above a recorded plan.
    pub fn heading(name: &str, details: &impl fmt::Display, plan: Plan) -> Plan {
        Arc::new(Self {
            name: name.to_owned(),
            text: format!("{name}: {details}"),
            stage_read: None,
            metrics: None,
            properties: Arc::clone(plan.properties()),
            children: vec![plan],
        })
    }
}

/// `plan` as text, with each of `stages` beneath its first reader, and any others after it.
pub(crate) fn outline(plan: &Plan, mut stages: BTreeMap<usize, Plan>) -> Vec<PlanNode> {
    let (mut lines, mut stack) = (Vec::new(), vec![(Arc::clone(plan), 0)]);
    while let Some((node, depth)) = stack.pop().or_else(|| Some((stages.pop_last()?.1, 0))) {
        let rows = node.metrics().and_then(|metrics| metrics.output_rows()).map(|rows| rows as u64);
        lines.push(PlanNode {
            operator: node.name().to_owned(),
            text: text_without_values(&node),
            rows,
            depth,
        });
        let stage =
            node.downcast_ref::<RecordedExec>().and_then(|read| stages.remove(&read.stage_read?));
        stack.extend(
            node.children().into_iter().rev().cloned().chain(stage).map(|child| (child, depth + 1)),
        );
    }
    lines
}

struct AsDisplay<'a>(&'a Plan);

impl DisplayAs for AsDisplay<'_> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

/// A node's text without values from tables. These show in the paths of Hive partitions, a dynamic
/// filter and the pruning predicate made from it, the bound that a top-k has reached, the result of
/// a scalar subquery, and an aggregate that was answered from statistics.
fn text_without_values(node: &Plan) -> String {
    let mut text = DefaultDisplay(AsDisplay(node)).to_string();
    if as_file_scan(node).is_some_and(|scan| !scan.table_partition_cols().is_empty())
        && let Some((start, end)) = text.find(": [[").zip(text.rfind("]}, "))
    {
        text.replace_range(start..=end.max(start), "");
    }
    let is_from_statistics = only_child(node).is_some_and(|child| child.is::<PlaceholderRowExec>());
    let own_marker = if node.is::<SortExec>() {
        Some(", filter=[")
    } else {
        is_from_statistics.then_some("expr=[")
    };
    let markers = ["DynamicFilter [", "scalar_subquery("].into_iter().chain(own_marker);
    if let Some(end) = markers.filter_map(|marker| Some(text.find(marker)? + marker.len())).min() {
        text.truncate(end);
        text.push_str(" hidden");
    }
    text
}

impl DisplayAs for RecordedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl ExecutionPlan for RecordedExec {
    fn name(&self) -> &str {
        &self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.children.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("{} is the record of a plan that has run, and cannot run again", self.name)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.metrics.clone()
    }

    no_expressions!();
}
