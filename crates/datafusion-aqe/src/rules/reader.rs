//! What the operators above a plan will do with its rows.

use datafusion::physical_plan::aggregates::AggregateMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;

use super::window::top_n::{UpperBound, upper_bounds};
use crate::plan::aggregate::Extreme;
use crate::plan::window::{Ranking, Window, WindowCall};
use crate::rules::prelude::*;
use crate::safety::has_movable_expressions;

#[derive(Debug, Clone)]
pub(super) struct Reader {
    pub demand: Demand,
    /// If it is a window that will sort each of its partitions, the columns that make those.
    pub sorted_within: Option<Vec<usize>>,
    pub takes_top_k: bool,
    /// It drops the rows that exceed any of these.
    pub bounds: Vec<UpperBound>,
    /// Of each column, if it is an aggregate or a window to which a repeated row makes no difference.
    pub uses: Option<Vec<Use>>,
}

/// What an aggregate takes from a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Unread,
    Extreme(Extreme),
    Value,
}

impl Use {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unread, only) | (only, Self::Unread) => only,
            _ if self == other => self,
            _ => Self::Value,
        }
    }

    /// Of the columns of `plan`'s input, if its expressions are each used in some way.
    fn of_input(plan: &Plan, exprs: impl Iterator<Item = (Expr, Self)>) -> Option<Vec<Self>> {
        let mut uses = vec![Self::Unread; only_child(plan)?.schema().fields().len()];
        for (expr, how) in exprs {
            let how = if as_column(&expr).is_some() { how } else { Self::Value };
            for at in columns_of(&expr) {
                uses[at] = uses.get(at)?.and(how);
            }
        }
        has_movable_expressions(plan).then_some(uses)
    }

    /// If only the first row of each partition is kept, and nothing else is computed from the others.
    /// Its other columns come with the extreme.
    fn by_first_row(plan: &Plan, bounds: &[UpperBound]) -> Option<Vec<Self>> {
        let place = only_child(plan)?.schema().fields().len();
        bounds.iter().find(|bound| bound.column == place && bound.most <= 1)?;
        let window = Window::of(plan)?;
        let ([WindowCall::Ranking(Ranking::RowNumber)], [first, later @ ..]) =
            (&window.calls[..], &window.order_by[..])
        else {
            return None;
        };
        let extreme = if first.options.descending { Extreme::Max } else { Extreme::Min };
        let values = window.partition_by.iter().chain(later.iter().map(|key| &key.expr));
        let values = values.map(|expr| (expr.clone(), Self::Value));
        Self::of_input(plan, values.chain([(first.expr.clone(), Self::Extreme(extreme))]))
    }

    fn by_aggregate(plan: &Plan) -> Option<Vec<Self>> {
        let aggregate = plan.downcast_ref::<AggregateExec>();
        let aggregate = aggregate.filter(|own| *own.mode() == AggregateMode::Partial)?;
        let filters = aggregate.filter_expr().iter().flatten().cloned();
        let values = aggregate.group_expr().input_exprs().into_iter().chain(filters);
        let calls = aggregate.aggr_expr().iter().map(|call| {
            let argument = call.expressions().into_iter().exactly_one().ok()?;
            Some((
                argument,
                Self::Extreme(Extreme::of(call).filter(|_| call.order_bys().is_empty())?),
            ))
        });
        let calls = calls.collect::<Option<Vec<_>>>()?;
        Self::of_input(plan, values.map(|expr| (expr, Self::Value)).chain(calls))
    }
}

impl Reader {
    pub const fn taking(demand: Demand) -> Self {
        Self { demand, sorted_within: None, takes_top_k: false, bounds: Vec::new(), uses: None }
    }

    pub fn of_all_rows() -> &'static Self {
        static PLAIN: Reader = Reader::taking(Demand::AllRows);
        &PLAIN
    }

    /// The reader of `plan`'s inputs, if this is the reader of `plan`.
    pub fn through(&self, plan: &Plan) -> Self {
        let own = Self::taking(self.demand_on_inputs(plan));
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let source = |at: usize| as_column(&projection.expr().get(at)?.expr);
            let keys = self.sorted_within.as_ref();
            let moved =
                |bound: &UpperBound| Some(UpperBound { column: source(bound.column)?, ..*bound });
            return Self {
                sorted_within: keys.and_then(|keys| keys.iter().map(|&at| source(at)).collect()),
                takes_top_k: self.takes_top_k,
                bounds: self.bounds.iter().filter_map(moved).collect(),
                uses: self.uses.as_ref().and_then(|uses| {
                    let exprs = projection.expr().iter().map(|column| column.expr.clone());
                    Use::of_input(plan, exprs.zip(uses.iter().copied()))
                }),
                ..own
            };
        }
        let window = plan.downcast_ref::<BoundedWindowAggExec>().filter(|_| self.bounds.is_empty());
        let keys = window
            .and_then(|it| Some(it.window_expr().first()?.partition_by()))
            .filter(|it| !it.is_empty());
        Self {
            sorted_within: keys.and_then(|keys| keys.iter().map(as_column).collect()),
            takes_top_k: plan.is::<SortExec>() && plan.fetch().is_some(),
            bounds: as_plain_filter(plan).map(|f| upper_bounds(f.predicate())).unwrap_or_default(),
            uses: Use::by_aggregate(plan).or_else(|| Use::by_first_row(plan, &self.bounds)),
            ..own
        }
    }

    pub fn demand_on_inputs(&self, plan: &Plan) -> Demand {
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
