//! Runs a shared subplan for the first of its copies that needs it, if that still pays.

use std::sync::Arc;

use datafusion::common::Result;
use futures::future::join_all;

use super::input::Input;
use super::query::Query;
use super::resolve::resolve;
use super::sample::{can_sample, sample};
use crate::plan::estimate::Certainty;
use crate::plan::source::label;
use crate::plan::{Plan, as_final_aggregate, nodes};
use crate::report::{Decision, DecisionKind};
use crate::rules::Demand;
use crate::rules::estimator::estimate;
use crate::rules::reorder::flatten;
use crate::rules::reuse::{ReuseExec, TOO_COSTLY};
use crate::stage::Stage;

pub(super) async fn resolve_copy(
    query: &Arc<Query>,
    copy: &ReuseExec,
    demand: Demand,
) -> Result<Plan> {
    let shared = &copy.shared;
    if demand == Demand::FirstRows && shared.try_withdraw() {
        return resolve(query, Arc::clone(&copy.own), demand).await;
    }
    match shared.result.get_or_try_init(|| run_shared(query, copy)).await? {
        Some(stage) => {
            let size = stage.size();
            copy.read(stage, estimate(&shared.plan).measured(size.rows, size.bytes))
        }
        None => resolve(query, Arc::clone(&copy.own), demand).await,
    }
}

/// `None` if sharing turns out not to pay.
async fn run_shared(query: &Arc<Query>, copy: &ReuseExec) -> Result<Option<Arc<Stage>>> {
    let Some(readers) = copy.shared.try_start() else { return Ok(None) };
    let expected = estimate(&copy.shared.plan);
    // An aggregate or window has done its work by its first row. A join's rows are most of its cost.
    let is_join = flatten(&copy.shared.plan)?.is_some();
    if is_join && !query.options.is_staged() {
        let cost = copy.shared.cost.corrected(error_in_guesses(query, &copy.shared.plan).await);
        if !cost.pays() {
            query.decline(cost.decision(&label(&copy.own)), TOO_COSTLY);
            return Ok(None);
        }
    }
    let plan = resolve(query, Arc::clone(&copy.shared.plan), Demand::AllRows).await?;
    let limit =
        if is_join && !query.options.is_staged() { query.lookahead_budget / 4 } else { usize::MAX };
    let look = Input::planned(plan, expected).look_ahead(query, limit).await?;
    let Some(stage) = look.input.stage() else { return Ok(None) };
    query.decide(
        Decision::new(DecisionKind::Reuse, format!("stage {} over {}", stage.id, label(&copy.own)))
            .count("readers", readers)
            .count("rows", look.seen.rows)
            .bytes("size", look.seen.bytes),
    );
    Ok(Some(Arc::clone(stage)))
}

/// How many times more rows the filters over `plan`'s scans keep than was guessed, by samples.
async fn error_in_guesses(query: &Query, plan: &Plan) -> f64 {
    let (mut filtered_scans, mut rest) = (Vec::new(), vec![plan]);
    while let Some(node) = rest.pop() {
        if !can_sample(node) {
            rest.extend(node.children());
        } else if !nodes(node).any(|below| as_final_aggregate(below).is_some()) {
            filtered_scans.push(node);
        }
    }
    let error = async |scan: &Plan| {
        let guess = estimate(scan);
        if guess.certainty != Certainty::Guessed || scan.children().is_empty() {
            return None;
        }
        Some(sample(query, scan).await?.rows_of_whole() / guess.rows.max(1.0))
    };
    let errors: Vec<_> = filtered_scans.into_iter().map(error).collect();
    join_all(errors).await.into_iter().flatten().product()
}
