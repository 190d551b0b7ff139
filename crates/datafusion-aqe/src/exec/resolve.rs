//! Walks a raw plan and decides its joins and exchanges, running whatever that takes.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::collect;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::scalar_subquery::{ScalarSubqueryExec, ScalarSubqueryLink};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;

use super::input::Input;
use super::query::Query;
use super::shared::resolve_copy;
use super::{exchange, region};
use crate::plan::expr::as_column;
use crate::plan::{Plan, window_exprs};
use crate::rules::estimator::estimate;
use crate::rules::reorder::flatten;
use crate::rules::reuse::ReuseExec;
use crate::rules::{Demand, empty};
use crate::stage::StageRunner;
use datafusion::physical_plan::projection::ProjectionExec;

/// A raw plan with the same output, whose joins are all decided. It can be run once.
pub(super) fn resolve(
    query: &Arc<Query>,
    plan: Plan,
    demand: Demand,
) -> BoxFuture<'static, Result<Plan>> {
    resolve_grouped(query, plan, demand, Vec::new())
}

/// Its reader will partition its rows by the columns `grouped_by`, if there are any.
fn resolve_grouped(
    query: &Arc<Query>,
    plan: Plan,
    demand: Demand,
    grouped_by: Vec<usize>,
) -> BoxFuture<'static, Result<Plan>> {
    let query = Arc::clone(query);
    async move {
        if plan.children().is_empty() {
            return Ok(plan);
        }
        if let Some(subqueries) = plan.downcast_ref::<ScalarSubqueryExec>() {
            run_subqueries(&query, subqueries).await?;
            return resolve(&query, Arc::clone(subqueries.input()), demand).await;
        }
        if let Some(copy) = plan.downcast_ref::<ReuseExec>() {
            return resolve_copy(&query, copy, demand).await;
        }
        if let Some(region) = flatten(&plan)? {
            drop(plan);
            // As a task, so that nested regions do not add up on the stack.
            return StageRunner::spawn(region::resolve(query, region, demand, grouped_by)).await;
        }
        let inner = demand_on_inputs(&plan, demand);
        let grouped_by = grouping_of_input(&plan, &grouped_by).unwrap_or_default();
        let children = plan
            .children()
            .into_iter()
            .map(|child| resolve_grouped(&query, Arc::clone(child), inner, grouped_by.clone()));
        let children = side_by_side(children.collect_vec()).await?;
        let empty_children = children.iter().filter(|child| empty::is_nothing(child)).count();
        if empty_children > 0 && plan.is::<UnionExec>() {
            query.decide(empty::decision("branches of a union").count("branches", empty_children));
            return empty::union_of_rest(plan.schema(), children);
        }
        if empty_children > 0 && empty::passes_on_nothing(&plan) {
            return Ok(empty::nothing(plan.schema()));
        }
        let plan = replace_children_if_necessary(plan, children)?;
        exchange::resolve(&query, plan, demand).await
    }
    .boxed()
}

/// The results in order. The first error cancels the rest.
async fn side_by_side<T: Send + 'static>(
    mut work: Vec<BoxFuture<'static, Result<T>>>,
) -> Result<Vec<T>> {
    if work.len() == 1 {
        return Ok(vec![work.swap_remove(0).await?]);
    }
    let tasks = work
        .into_iter()
        .enumerate()
        .map(|(n, work)| StageRunner::spawn(work).map_ok(move |done| (n, done)));
    let done: Vec<_> = tasks.collect::<FuturesUnordered<_>>().try_collect().await?;
    Ok(done.into_iter().sorted_by_key(|(n, _)| *n).map(|(_, done)| done).collect())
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
async fn run_subqueries(query: &Arc<Query>, exec: &ScalarSubqueryExec) -> Result<()> {
    exec.results().clear();
    let run = |link: &ScalarSubqueryLink| {
        let (query, index) = (Arc::clone(query), link.index);
        // A second row is an error, so a third is of no interest.
        let limited: Plan = Arc::new(GlobalLimitExec::new(Arc::clone(&link.plan), 0, Some(2)));
        async move {
            let plan = resolve(&query, limited, Demand::AllRows).await?;
            let value = Input::planned(Arc::clone(&plan), estimate(&plan)).finish(&query).await?;
            Ok(ScalarSubqueryLink { plan: value.into_plan(), index })
        }
        .boxed()
    };
    let links = side_by_side(exec.subqueries().iter().map(run).collect()).await?;
    let filler = ScalarSubqueryExec::new(
        empty::nothing(Arc::new(Schema::empty())),
        links,
        exec.results().clone(),
    );
    collect(Arc::new(filler), Arc::clone(&query.context)).await?;
    Ok(())
}
