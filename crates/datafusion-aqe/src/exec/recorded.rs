//! What is kept of a plan after it has run: its text and its metrics.
//!
//! The plan itself cannot be kept. It pins its hash tables and stages, and its dynamic filters
//! print values from the user's tables.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::display::DefaultDisplay;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::plan::{Plan, no_expressions};
use crate::stage::SealedExec;

#[derive(Debug)]
pub(super) struct RecordedExec {
    name: String,
    text: String,
    metrics: Option<MetricsSet>,
    properties: Arc<PlanProperties>,
    children: Vec<Plan>,
}

impl RecordedExec {
    /// Calls `on_sealed` for each sealed part, whose plans become its children.
    pub fn of(plan: &Plan, on_sealed: &mut impl FnMut(&SealedExec)) -> Plan {
        let sealed = plan.downcast_ref::<SealedExec>().inspect(|sealed| on_sealed(sealed));
        let children =
            sealed.map_or_else(|| plan.children(), |sealed| sealed.parts.iter().collect());
        Arc::new(Self {
            name: plan.name().to_owned(),
            text: without_values(DefaultDisplay(AsDisplay(plan)).to_string()),
            metrics: plan.metrics(),
            properties: Arc::clone(plan.properties()),
            children: children.into_iter().map(|child| Self::of(child, on_sealed)).collect(),
        })
    }

    /// A line of our own above a recorded plan.
    pub fn heading(name: &str, details: String, plan: Plan) -> Plan {
        Arc::new(Self {
            name: name.to_owned(),
            text: format!("{name}: {details}"),
            metrics: None,
            properties: Arc::clone(plan.properties()),
            children: vec![plan],
        })
    }
}

struct AsDisplay<'a>(&'a Plan);

impl DisplayAs for AsDisplay<'_> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

/// Cuts a node's text where values from tables begin: a scan's dynamic filter and the pruning
/// predicate made from it, or the bound that a top-k has reached.
fn without_values(mut text: String) -> String {
    let marker = if text.starts_with("SortExec") { ", filter=[" } else { "DynamicFilter [" };
    if let Some(start) = text.find(marker) {
        text.truncate(start + marker.len());
        text.push_str(" hidden ]");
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
