//! A node that written filters and projections cannot be pushed through.

use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::statistics::ChildStats;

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

display_name!(FenceExec);

impl ExecutionPlan for FenceExec {
    unary_methods!("FenceExec", input);

    fn properties(&self) -> &Arc<PlanProperties> {
        self.unordered.as_ref().unwrap_or_else(|| self.input.properties())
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

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        the_child(children).map(if self.hides_order() { Self::hiding_order } else { Self::over })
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
}
