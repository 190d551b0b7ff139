//! Runs a shared subplan for the first of its copies that needs it, if that still pays.

use super::TOO_COSTLY;
use crate::operators::{FenceExec, ReuseExec, SharedPlan};
use crate::rules::prelude::*;
use crate::rules::reorder::flatten;
use crate::rules::resolve::resolve;
use crate::rules::subplan::{can_sample, is_plain_scan};
use crate::stage::tasks::side_by_side;

/// The rows of a shared join may take one part in so many of the look-ahead budget.
const SHARED_JOINS_IN_BUDGET: usize = 4;

pub(in crate::rules) struct ReadCopy {
    copy: ReuseExec,
    demand: Demand,
}

#[async_trait]
impl Rule for ReadCopy {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        Some(Self { copy: node.downcast_ref::<ReuseExec>()?.clone(), demand: site.reader.demand })
    }

    async fn apply(self: Box<Self>, _: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let Self { copy, demand } = *self;
        let is_one_row = as_final_aggregate(&copy.own).is_some_and(|it| it.group_expr().is_empty());
        let is_withdrawn = demand == Demand::FirstRows && !is_one_row && copy.shared.try_withdraw();
        let share =
            || share_if_it_pays(context, &copy.shared, context.optimizer.tables.label(&copy.own));
        let result =
            if is_withdrawn { &None } else { copy.shared.result.get_or_try_init(share).await? };
        let plan = match result {
            Some(stage) => read(&copy, stage)?,
            None => resolve(context, Arc::clone(&copy.own), demand).await?,
        };
        Ok(Outcome::unreported(plan).settled())
    }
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

/// `None` if it does not, or if its rows turn out too many.
async fn share_if_it_pays(
    context: &Arc<PlanningContext>,
    shared: &SharedPlan,
    table: String,
) -> Result<Option<Arc<Stage>>> {
    let Some(readers) = shared.try_start() else { return Ok(None) };
    let mut byte_limit = usize::MAX;
    // An aggregate or window has done its work by its first row. Other rows are most of their cost.
    let gives_many = flatten(&shared.plan)?.is_some() || is_plain_scan(&shared.plan);
    if gives_many && context.capabilities.streams {
        let cost = shared.cost.corrected(error_in_guesses(context, &shared.plan).await?);
        if !cost.pays() {
            context.decline(cost.decision(&table), TOO_COSTLY);
            return Ok(None);
        }
        byte_limit = context.lookahead_budget / SHARED_JOINS_IN_BUDGET;
    }
    let expected = estimate(&shared.plan);
    let plan = resolve(context, Arc::clone(&shared.plan), Demand::AllRows).await?;
    let look = Subplan::planned(plan, expected).look_ahead(context, byte_limit).await?;
    Ok(look.subplan.stage().cloned().inspect(|stage| {
        let subject =
            Subject::new(Role::Stage(stage.id), format!("stage {} over {table}", stage.id));
        let rewrite = Decision::new(DecisionKind::Reuse, subject).count("readers", readers);
        context.decide(rewrite.count("rows", look.seen.rows).bytes("size", look.seen.bytes));
    }))
}

/// How many times more rows the filters over `plan`'s scans keep than was guessed, by samples.
async fn error_in_guesses(context: &Arc<PlanningContext>, plan: &Plan) -> Result<f64> {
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
    let errors = side_by_side(filtered_scans.into_iter().map(|scan| {
        let context = Arc::clone(context);
        async move {
            let sample = scan.sample(&context, Vec::new()).await;
            Ok(sample.map_or(1.0, |it| it.rows_of_whole() / scan.estimate.rows.max(1.0)))
        }
    }));
    Ok(errors.await?.into_iter().product())
}
