//! The plan node that users see.

use datafusion::physical_expr::EquivalenceProperties;

use datafusion::physical_plan::execution_plan::{Boundedness, SchedulingType, reset_plan_states};
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::{StatisticsContext, displayable};

use super::journal::Journal;
use super::outlets::Outlets;
use super::run;
use super::statement::{Query, Statement};
use crate::plan::order::promised_order;
use crate::plan::prelude::*;
use crate::report::QueryReport;
use crate::write::Delegation;

/// Runs a query in stages, planning each from what the earlier ones measured.
///
/// It has as many output partitions as DataFusion's own plan would. Each batch goes to the partition
/// that asks for it, so they can be read side by side or in turn. It is a leaf until it has run.
/// After that its children are records of what ran, with their metrics: first the final plan, then
/// each stage.
pub struct AdaptiveExec {
    properties: Arc<PlanProperties>,
    query: Query,
    /// Of the first run.
    pub(super) journal: Arc<Journal>,
    outlets: Outlets,
    metrics: ExecutionPlanMetricsSet,
    /// Shown as its child by a plain `EXPLAIN`.
    initial: Option<Plan>,
}

impl AdaptiveExec {
    /// `query` is all or a part of `statement`.
    pub(crate) fn new(query: Query, statement: Arc<Statement>, partitions: usize) -> Self {
        let raw = &query.raw;
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(
                raw.schema(),
                promised_order(raw).filter(|_| partitions == 1),
            ),
            Partitioning::UnknownPartitioning(partitions),
            raw.pipeline_behavior(),
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        let journal = Journal::new(statement);
        let (outlets, metrics) = Default::default();
        Self { properties, query, journal, outlets, metrics, initial: None }
    }

    pub(crate) fn showing_initial_plan(self) -> Result<Self> {
        Ok(Self { initial: Some(self.query.stock()?), ..self })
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
        let partitions = self.properties.partitioning.partition_count();
        Ok(Arc::new(Self::new(query, Arc::clone(&self.journal.statement), partitions)))
    }

    /// For a join outside it.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        if args.partition().is_some() && self.properties.partitioning.partition_count() > 1 {
            return Ok(Arc::new(Statistics::new_unknown(&self.schema())));
        }
        let known =
            StatisticsContext::new().compute(self.query.raw.as_ref(), &StatisticsArgs::new())?;
        Ok(Arc::new(Arc::unwrap_or_clone(known).to_inexact()))
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition >= self.properties.partitioning.partition_count() {
            return datafusion::common::internal_err!("AdaptiveExec has no partition {partition}");
        }
        let (query, first) = (self.query.clone(), Arc::clone(&self.journal));
        let write = Delegation::offered_to(self, &ctx);
        let batches = self.outlets.open(partition, move |is_rerun| {
            let journal = if is_rerun { Journal::new(Arc::clone(&first.statement)) } else { first };
            run::run(query, journal, write, ctx)
        });
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let counted = batches.inspect_ok(move |batch| rows.add(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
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
        if self.outlets.has_started() {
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
