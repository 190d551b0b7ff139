//! Walks a raw plan and decides its joins, aggregates and windows, running whatever that takes.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::scalar_subquery::{ScalarSubqueryExec, ScalarSubqueryLink};
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;

use super::aggregate::early::GroupJoin;
use super::reader::Reader;
use super::reorder::flatten;
use super::step::{Planned, Request, Then, ask, done, side_by_side};
use super::subplan::Subplan;
use super::{Demand, PlanningContext, aggregate, empty, exchange, region, reuse, window};
use crate::operators::ReuseExec;
use crate::plan::aggregate::Aggregate;
use crate::plan::{Plan, window_exprs};

/// A whole query's last fragment.
pub(crate) fn resolve_query(context: &Arc<PlanningContext>, raw: &Plan) -> Planned<Plan> {
    let decline = &mut |rewrite, objection| context.decline(rewrite, objection);
    resolve(
        context,
        reuse::mark_copies(raw, &context.options, &context.optimizer.tables, decline)?,
        Demand::AllRows,
    )
}

/// A raw plan with the same output, whose joins are all decided. It can be run once.
pub(super) fn resolve(context: &Arc<PlanningContext>, plan: Plan, demand: Demand) -> Planned<Plan> {
    resolve_for(Arc::clone(context), plan, Reader::taking(demand))
}

fn resolve_for(context: Arc<PlanningContext>, plan: Plan, reader: Reader) -> Planned<Plan> {
    let demand = reader.demand;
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
    #[cfg(feature = "parquet")]
    if let Some(top_k) =
        super::scan::late_fetch::WideTopK::of(&plan, context.config(), &context.options)
    {
        return top_k.resolve(context);
    }
    if let Some(region) = flatten(&plan)? {
        return region::resolve(context, region, reader);
    }
    match GroupJoin::of(&context, &plan) {
        Some(candidate) => candidate
            .rewrite(Arc::clone(&context))
            .then(|moved| inputs_first(context, moved.unwrap_or(plan), reader)),
        None => inputs_first(context, plan, reader),
    }
}

fn inputs_first(context: Arc<PlanningContext>, plan: Plan, reader: Reader) -> Planned<Plan> {
    let inner = reader.through(&plan);
    let children = plan.children().into_iter().map(|child| {
        let (context, child, inner) = (Arc::clone(&context), Arc::clone(child), inner.clone());
        move || resolve_for(context, child, inner)
    });
    side_by_side(children.collect_vec())
        .then(move |children| over_resolved(context, plan, children, &reader))
}

fn over_resolved(
    context: Arc<PlanningContext>,
    plan: Plan,
    children: Vec<Plan>,
    reader: &Reader,
) -> Planned<Plan> {
    let empty_children = children.iter().filter(|child| empty::is_nothing(child)).count();
    if empty_children > 0 && plan.is::<UnionExec>() {
        context.decide(empty::decision("branches of a union").count("branches", empty_children));
        return done(empty::union_of_rest(plan.schema(), children)?);
    }
    if empty_children > 0 && empty::passes_on_nothing(&plan) {
        return done(empty::nothing(plan.schema()));
    }
    let plan = replace_children_if_necessary(plan, children)?;
    match Aggregate::of(&plan) {
        Some(grouping) => aggregate::resolve(context, grouping, reader),
        None if window_exprs(&plan).is_some() => window::resolve(context, plan, reader),
        None => exchange::resolve(context, plan),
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
