//! What the operators above a plan will do with its rows.

use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::BoundedWindowAggExec;

use super::Demand;
use super::window::top_n::{UpperBound, upper_bounds};
use crate::plan::expr::as_column;
use crate::plan::{Plan, as_plain_filter, window_exprs};

#[derive(Debug, Clone)]
pub(super) struct Reader {
    pub demand: Demand,
    /// The columns that it partitions the rows by, if any.
    pub grouped_by: Vec<usize>,
    /// Whether it is a window that will sort each of those groups.
    pub sorts_groups: bool,
    pub takes_top_k: bool,
    /// It drops the rows that exceed any of these.
    pub bounds: Vec<UpperBound>,
}

impl Reader {
    pub fn taking(demand: Demand) -> Self {
        let (grouped_by, bounds) = Default::default();
        Self { demand, grouped_by, sorts_groups: false, takes_top_k: false, bounds }
    }

    /// The reader of `plan`'s inputs, if this is the reader of `plan`.
    pub fn through(&self, plan: &Plan) -> Self {
        let own = Self::taking(self.demand_on_inputs(plan));
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let source = |at: usize| as_column(&projection.expr().get(at)?.expr);
            let keys: Option<Vec<_>> = self.grouped_by.iter().map(|&at| source(at)).collect();
            let moved =
                |bound: &UpperBound| Some(UpperBound { column: source(bound.column)?, ..*bound });
            return Self {
                sorts_groups: self.sorts_groups && keys.is_some(),
                grouped_by: keys.unwrap_or_default(),
                takes_top_k: self.takes_top_k,
                bounds: self.bounds.iter().filter_map(moved).collect(),
                ..own
            };
        }
        let is_ordered_window = plan.is::<BoundedWindowAggExec>() && self.bounds.is_empty();
        let grouped_by = grouping_of_input(plan).unwrap_or_default();
        Self {
            sorts_groups: is_ordered_window && !grouped_by.is_empty(),
            grouped_by,
            takes_top_k: plan.is::<SortExec>() && plan.fetch().is_some(),
            bounds: as_plain_filter(plan).map(|f| upper_bounds(f.predicate())).unwrap_or_default(),
            ..own
        }
    }

    fn demand_on_inputs(&self, plan: &Plan) -> Demand {
        // DISTINCT stops once it has enough rows.
        let aggregates =
            plan.downcast_ref::<AggregateExec>().is_some_and(|a| !a.aggr_expr().is_empty());
        if aggregates || plan.is::<SortExec>() || window_exprs(plan).is_some() {
            Demand::AllRows
        } else if plan.fetch().is_some() {
            Demand::FirstRows
        } else {
            self.demand
        }
    }
}

fn grouping_of_input(plan: &Plan) -> Option<Vec<usize>> {
    match plan.downcast_ref::<AggregateExec>() {
        Some(aggregate) => aggregate.group_expr().input_exprs().iter().map(as_column).collect(),
        None => window_exprs(plan)?.first()?.partition_by().iter().map(as_column).collect(),
    }
}
