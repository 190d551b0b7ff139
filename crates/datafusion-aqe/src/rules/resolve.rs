//! Walks a raw plan and decides its joins and exchanges, running whatever that takes.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::{ScalarSubqueryExec, ScalarSubqueryLink};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;

use super::reorder::flatten;
use super::step::{Planned, Request, Then, ask, done, side_by_side};
use super::subplan::Subplan;
use super::{Demand, PlanningContext, empty, exchange, region, reuse};
use crate::operators::ReuseExec;
use crate::plan::expr::as_column;
use crate::plan::{Plan, window_exprs};

/// A whole query's last fragment.
pub(crate) fn resolve_query(context: &Arc<PlanningContext>, raw: &Plan) -> Planned<Plan> {
    let decline = &mut |rewrite, objection| context.decline(rewrite, objection);
    resolve(context, reuse::mark_copies(raw, &context.options, decline)?, Demand::AllRows)
}

/// A raw plan with the same output, whose joins are all decided. It can be run once.
pub(super) fn resolve(context: &Arc<PlanningContext>, plan: Plan, demand: Demand) -> Planned<Plan> {
    resolve_grouped(Arc::clone(context), plan, demand, Vec::new())
}

/// Its reader will partition its rows by the columns `grouped_by`, if there are any.
fn resolve_grouped(
    context: Arc<PlanningContext>,
    plan: Plan,
    demand: Demand,
    grouped_by: Vec<usize>,
) -> Planned<Plan> {
    if plan.children().is_empty() {
        return done(plan);
    }
    if let Some(subqueries) = plan.downcast_ref::<ScalarSubqueryExec>() {
        let input = Arc::clone(subqueries.input());
        return run_subqueries(&context, subqueries)
            .then(move |()| resolve(&context, input, demand));
    }
    if let Some(copy) = plan.downcast_ref::<ReuseExec>() {
        return reuse::resolve_copy(context, copy.clone(), demand);
    }
    if let Some(region) = flatten(&plan)? {
        return region::resolve(context, region, demand, grouped_by);
    }
    let inner = demand_on_inputs(&plan, demand);
    let grouped_by = grouping_of_input(&plan, &grouped_by).unwrap_or_default();
    let children = plan.children().into_iter().map(|child| {
        let (context, child, keys) = (Arc::clone(&context), Arc::clone(child), grouped_by.clone());
        move || resolve_grouped(context, child, inner, keys)
    });
    side_by_side(children.collect_vec())
        .then(move |children| over_resolved(context, plan, children, demand))
}

fn over_resolved(
    context: Arc<PlanningContext>,
    plan: Plan,
    children: Vec<Plan>,
    demand: Demand,
) -> Planned<Plan> {
    let empty_children = children.iter().filter(|child| empty::is_nothing(child)).count();
    if empty_children > 0 && plan.is::<UnionExec>() {
        context.decide(empty::decision("branches of a union").count("branches", empty_children));
        return done(empty::union_of_rest(plan.schema(), children)?);
    }
    if empty_children > 0 && empty::passes_on_nothing(&plan) {
        return done(empty::nothing(plan.schema()));
    }
    exchange::resolve(context, replace_children_if_necessary(plan, children)?, demand)
}

fn demand_on_inputs(plan: &Plan, demand: Demand) -> Demand {
    // DISTINCT stops once it has enough rows.
    let aggregates =
        plan.downcast_ref::<AggregateExec>().is_some_and(|a| !a.aggr_expr().is_empty());
    if aggregates || plan.is::<SortExec>() || window_exprs(plan).is_some() {
        Demand::AllRows
    } else if plan.fetch().is_some() {
        Demand::FirstRows
    } else {
        demand
    }
}

fn grouping_of_input(plan: &Plan, of_output: &[usize]) -> Option<Vec<usize>> {
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        aggregate.group_expr().expr().iter().map(|(key, _)| as_column(key)).collect()
    } else if let Some(windows) = window_exprs(plan) {
        windows.first()?.partition_by().iter().map(as_column).collect()
    } else {
        let computed = plan.downcast_ref::<ProjectionExec>()?.expr();
        of_output.iter().map(|&at| as_column(&computed.get(at)?.expr)).collect()
    }
}

/// Fills the subqueries' slots, which any stage of the query beneath them may read.
fn run_subqueries(context: &Arc<PlanningContext>, exec: &ScalarSubqueryExec) -> Planned<()> {
    let slots = exec.results().clone();
    slots.clear();
    let run = |link: &ScalarSubqueryLink| {
        let (context, index) = (Arc::clone(context), link.index);
        // A second row is an error, so a third is of no interest.
        let limited: Plan = Arc::new(GlobalLimitExec::new(Arc::clone(&link.plan), 0, Some(2)));
        move || {
            resolve(&context, limited, Demand::AllRows)
                .then(|plan| Subplan::estimated(plan).store())
                .map_done(move |value| ScalarSubqueryLink { plan: value.into_plan(), index })
        }
    };
    side_by_side(exec.subqueries().iter().map(run)).then(|links| {
        let filler =
            ScalarSubqueryExec::new(empty::nothing(Arc::new(Schema::empty())), links, slots);
        ask(|reply| Request::Execute(Arc::new(filler), reply))
    })
}
