//! The plan node that users see.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};

use datafusion::physical_plan::execution_plan::{Boundedness, SchedulingType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    displayable,
};
use parking_lot::Mutex;

use super::journal::Journal;
use super::run;
use crate::plan::order::promised_order;
use crate::plan::{Plan, no_expressions, nodes};
use crate::report::QueryReport;
use crate::rules::optimizer::FragmentOptimizer;

/// Runs a query in stages, planning each from what the earlier ones measured.
///
/// It has one output partition, in the query's order if it has one. It is a leaf until it has run.
/// After that its children are records of what ran, with their metrics: first the final plan, then
/// each stage.
pub struct AdaptiveExec {
    properties: Arc<PlanProperties>,
    /// Of the first run.
    journal: Arc<Journal>,
    has_started: Mutex<bool>,
    /// Shown as its child by a plain `EXPLAIN`.
    initial: Option<Plan>,
}

impl AdaptiveExec {
    pub(crate) fn new(raw: Plan, optimizer: FragmentOptimizer) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(raw.schema(), promised_order(&raw)),
            Partitioning::UnknownPartitioning(1),
            raw.pipeline_behavior(),
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Self::unstarted(raw, Arc::new(optimizer), properties)
    }

    fn unstarted(
        raw: Plan,
        optimizer: Arc<FragmentOptimizer>,
        properties: Arc<PlanProperties>,
    ) -> Self {
        Self {
            properties,
            journal: Journal::new(raw, optimizer),
            has_started: Mutex::new(false),
            initial: None,
        }
    }

    pub(crate) fn showing_initial_plan(self) -> Result<Self> {
        Ok(Self { initial: Some(self.journal.optimizer.stock(&self.journal.raw)?), ..self })
    }

    /// The outermost `AdaptiveExec` in `plan`, or `None` if the query was left to run as stock.
    pub fn find(plan: &Arc<dyn ExecutionPlan>) -> Option<&Self> {
        nodes(plan).find_map(|node| node.downcast_ref())
    }

    /// What has happened so far in its first run.
    pub fn report(&self) -> QueryReport {
        self.journal.report()
    }
}

impl ExecutionPlan for AdaptiveExec {
    fn name(&self) -> &str {
        "AdaptiveExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.initial.iter().chain(self.journal.executed_plans()).collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    /// Its children are only for show.
    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        let raw = datafusion::physical_plan::execution_plan::reset_plan_states(Arc::clone(
            &self.journal.raw,
        ))?;
        Ok(Arc::new(Self::unstarted(
            raw,
            Arc::clone(&self.journal.optimizer),
            Arc::clone(&self.properties),
        )))
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition > 0 {
            return datafusion::common::internal_err!("AdaptiveExec has no partition {partition}");
        }
        let is_rerun = std::mem::replace(&mut *self.has_started.lock(), true);
        let journal = if is_rerun {
            Journal::new(Arc::clone(&self.journal.raw), Arc::clone(&self.journal.optimizer))
        } else {
            Arc::clone(&self.journal)
        };
        Ok(run::run(journal, ctx))
    }

    no_expressions!();
}

impl DisplayAs for AdaptiveExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let mode = self.journal.options.mode;
        if format == DisplayFormatType::TreeRender {
            return write!(f, "mode={mode}");
        }
        write!(f, "AdaptiveExec: mode={mode}")?;
        if *self.has_started.lock() {
            let report = self.journal.brief_report();
            write!(f, ", stages={}", report.stages.len())?;
            if let Some(cause) = report.fall_back_cause {
                write!(f, ", fell back to DataFusion's own plan ({cause})")?;
            }
            report.decisions.iter().try_for_each(|decision| write!(f, "\n  * {decision}"))?;
            // DataFusion puts a node's metrics at the end of its last line.
            return if report.decisions.is_empty() {
                Ok(())
            } else {
                write!(f, "\n  decisions={}", report.decisions.len())
            };
        }
        if self.initial.is_none()
            && let Ok(initial) = self.journal.optimizer.stock(&self.journal.raw)
        {
            let text = displayable(initial.as_ref())
                .indent(format == DisplayFormatType::Verbose)
                .to_string();
            text.lines().try_for_each(|line| write!(f, "\n  {line}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for AdaptiveExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdaptiveExec").field("raw", &self.journal.raw).finish_non_exhaustive()
    }
}
