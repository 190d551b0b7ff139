//! A node that written filters and projections cannot be pushed through.

use datafusion::common::Statistics;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::StatisticsArgs;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::statistics::ChildStats;

use crate::plan::no_expressions;
use crate::plan::prelude::*;

#[derive(Debug)]
pub(crate) struct FenceExec {
    input: Plan,
    /// Shown in place of the input's.
    unordered: Option<Arc<PlanProperties>>,
}

impl FenceExec {
    pub fn over(input: Plan) -> Plan {
        Arc::new(Self { input, unordered: None })
    }

    pub fn hides_order(&self) -> bool {
        self.unordered.is_some()
    }

    pub fn hiding_order(input: Plan) -> Plan {
        let partitions = input.properties().partitioning.partition_count();
        let unordered = PlanProperties::clone(input.properties())
            .with_eq_properties(EquivalenceProperties::new(input.schema()))
            .with_partitioning(Partitioning::UnknownPartitioning(partitions));
        Arc::new(Self { input, unordered: Some(Arc::new(unordered)) })
    }
}

impl DisplayAs for FenceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for FenceExec {
    fn name(&self) -> &str {
        "FenceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.unordered.as_ref().unwrap_or_else(|| self.input.properties())
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.unordered.is_none()]
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    /// They still guide the choice of a join's sides, but no aggregate is answered from them.
    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let known = inputs.first().map(|input| Statistics::clone(input).to_inexact());
        Ok(Arc::new(known.unwrap_or_else(|| Statistics::new_unknown(&self.schema()))))
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        match children.pop() {
            Some(input) if self.unordered.is_some() => Ok(Self::hiding_order(input)),
            Some(input) => Ok(Self::over(input)),
            None => internal_err!("FenceExec needs an input"),
        }
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, ctx)
    }

    /// Dynamic filters pass. Those that could go wrong are turned off instead.
    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        filters: Vec<Expr>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        match phase {
            FilterPushdownPhase::Post => {
                FilterDescription::from_children(filters, &self.children())
            }
            FilterPushdownPhase::Pre => {
                Ok(FilterDescription::all_unsupported(&filters, &self.children()))
            }
        }
    }

    no_expressions!();
}
