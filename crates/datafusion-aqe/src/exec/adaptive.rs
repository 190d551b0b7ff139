//! The plan node that users see.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};

use datafusion::physical_plan::execution_plan::{Boundedness, SchedulingType, reset_plan_states};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    StatisticsArgs, StatisticsContext, displayable,
};
use parking_lot::Mutex;

use super::journal::Journal;
use super::run;
use super::statement::{Query, Statement};
use crate::plan::join::JoinNode;
use crate::plan::order::promised_order;
use crate::plan::{Plan, no_expressions, nodes};
use crate::report::QueryReport;

/// Runs a query in stages, planning each from what the earlier ones measured.
///
/// It has one output partition, in the query's order if it has one. It is a leaf until it has run.
/// After that its children are records of what ran, with their metrics: first the final plan, then
/// each stage.
pub struct AdaptiveExec {
    properties: Arc<PlanProperties>,
    query: Query,
    /// Of the first run.
    pub(super) journal: Arc<Journal>,
    has_started: Mutex<bool>,
    /// Shown as its child by a plain `EXPLAIN`.
    initial: Option<Plan>,
}

impl AdaptiveExec {
    /// `query` is all or a part of `statement`.
    pub(crate) fn new(query: Query, statement: Arc<Statement>) -> Self {
        let raw = &query.raw;
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(raw.schema(), promised_order(raw)),
            Partitioning::UnknownPartitioning(1),
            raw.pipeline_behavior(),
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        let journal = Journal::new(statement);
        Self { properties, query, journal, has_started: Mutex::new(false), initial: None }
    }

    pub(crate) fn showing_initial_plan(self) -> Result<Self> {
        Ok(Self { initial: Some(self.query.stock()?), ..self })
    }

    pub(super) fn has_outer_join(&self) -> bool {
        nodes(&self.query.raw).filter_map(JoinNode::of).any(|join| join.spec.kind.is_outer())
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
        let raw = reset_plan_states(Arc::clone(&self.query.raw))?;
        let query = Query { raw, ..self.query.clone() };
        Ok(Arc::new(Self::new(query, Arc::clone(&self.journal.statement))))
    }

    /// For a join outside it.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let known =
            StatisticsContext::new().compute(self.query.raw.as_ref(), &StatisticsArgs::new())?;
        Ok(Arc::new(Arc::unwrap_or_clone(known).to_inexact()))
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
            Journal::new(Arc::clone(&self.journal.statement))
        } else {
            Arc::clone(&self.journal)
        };
        Ok(run::run(self.query.clone(), journal, ctx))
    }

    no_expressions!();
}

impl DisplayAs for AdaptiveExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let mode = self.journal.statement.options.mode;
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
            && let Ok(initial) = self.query.stock()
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
        f.debug_struct("AdaptiveExec").field("raw", &self.query.raw).finish_non_exhaustive()
    }
}
