//! Runs a shared subplan for the first of its copies that needs it, if that still pays.

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;

use super::TOO_COSTLY;
use crate::operators::{FenceExec, ReuseExec, SharedPlan, StageReadExec};
use crate::plan::expr::column;
use crate::plan::{Plan, as_final_aggregate, filter, nodes, project_as};
use crate::report::{Decision, DecisionKind};
use crate::rules::estimator::estimate;
use crate::rules::reorder::flatten;
use crate::rules::resolve::resolve;
use crate::rules::step::{Planned, Request, Then, ask, done, side_by_side};
use crate::rules::subplan::{Subplan, can_sample};
use crate::rules::{Demand, PlanningContext};
use crate::stage::Stage;
use crate::stats::estimate::Certainty;

pub(crate) fn resolve_copy(
    context: Arc<PlanningContext>,
    copy: ReuseExec,
    demand: Demand,
) -> Planned<Plan> {
    let is_one_row = as_final_aggregate(&copy.own).is_some_and(|it| it.group_expr().is_empty());
    if demand == Demand::FirstRows && !is_one_row && copy.shared.try_withdraw() {
        return resolve(&context, copy.own, demand);
    }
    let (for_all, shared, table) =
        (Arc::clone(&context), Arc::clone(&copy.shared), context.optimizer.tables.label(&copy.own));
    let share = Box::new(|| share_if_it_pays(for_all, shared, table));
    ask(|reply| Request::Share(Arc::clone(&copy.shared), share, reply)).then(move |result| {
        match result {
            Some(stage) => done(read(&copy, &stage)?),
            None => resolve(&context, copy.own, demand),
        }
    })
}

/// One copy's rows and columns, out of the shared result.
fn read(copy: &ReuseExec, result: &Stage) -> Result<Plan> {
    let size = estimate(&copy.shared.plan).measured(result.size().rows, result.size().bytes);
    let mut plan = StageReadExec::all(result, size).into_plan();
    if let Some(rows) = &copy.rows {
        plan = filter(plan, Arc::clone(rows))?;
    }
    let columns = copy.columns.iter().map(|&index| column(&result.schema, index));
    let own = project_as(plan, columns.collect(), &copy.own.schema())?;
    // Or what lies above could be merged with the condition, and meet the other copies' rows.
    Ok(if copy.rows.is_some() { FenceExec::over(own) } else { own })
}

fn share_if_it_pays(
    context: Arc<PlanningContext>,
    shared: Arc<SharedPlan>,
    table: String,
) -> Planned<Option<Arc<Stage>>> {
    let Some(readers) = shared.try_start() else { return done(None) };
    // An aggregate or window has done its work by its first row. A join's rows are most of its cost.
    if flatten(&shared.plan)?.is_none() || !context.capabilities.can_look_ahead {
        return run(context, &shared.plan, table, readers, usize::MAX);
    }
    error_in_guesses(&shared.plan).then(move |error| {
        let (cost, byte_limit) = (shared.cost.corrected(error), context.lookahead_budget / 4);
        if cost.pays() {
            return run(context, &shared.plan, table, readers, byte_limit);
        }
        context.decline(cost.decision(&table), TOO_COSTLY);
        done(None)
    })
}

/// `None` if it passes `byte_limit`.
fn run(
    context: Arc<PlanningContext>,
    plan: &Plan,
    table: String,
    readers: usize,
    byte_limit: usize,
) -> Planned<Option<Arc<Stage>>> {
    let expected = estimate(plan);
    resolve(&context, Arc::clone(plan), Demand::AllRows)
        .then(move |plan| Subplan::planned(plan, expected).look_ahead(byte_limit))
        .map_done(move |look| {
            let stage = look.subplan.stage()?;
            context.decide(
                Decision::new(DecisionKind::Reuse, format!("stage {} over {table}", stage.id))
                    .count("readers", readers)
                    .count("rows", look.seen.rows)
                    .bytes("size", look.seen.bytes),
            );
            Some(Arc::clone(stage))
        })
}

/// How many times more rows the filters over `plan`'s scans keep than was guessed, by samples.
fn error_in_guesses(plan: &Plan) -> Planned<f64> {
    let (mut filtered_scans, mut rest) = (Vec::new(), vec![plan]);
    while let Some(node) = rest.pop() {
        if !can_sample(node) {
            rest.extend(node.children());
        } else if !node.children().is_empty()
            && !nodes(node).any(|n| as_final_aggregate(n).is_some())
        {
            filtered_scans.push(Subplan::estimated(Arc::clone(node)));
        }
    }
    filtered_scans.retain(|scan| scan.estimate.certainty == Certainty::Guessed);
    let error = |scan: Subplan| {
        let guess = scan.estimate.rows.max(1.0);
        move || {
            scan.sample(Vec::new()).map_done(move |sample| Some(sample?.rows_of_whole() / guess))
        }
    };
    side_by_side(filtered_scans.into_iter().map(error).collect_vec())
        .map_done(|errors| errors.into_iter().flatten().product())
}
