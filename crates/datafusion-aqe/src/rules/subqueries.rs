//! Runs scalar subqueries first, and fills their slots, which any stage of the query may then read.

use datafusion::logical_expr::physical_planning_context::ScalarSubqueryResults;
use datafusion::physical_plan::scalar_subquery::{ScalarSubqueryExec, ScalarSubqueryLink};

use super::empty;
use super::resolve::resolve;
use crate::rules::prelude::*;
use crate::stage::tasks::side_by_side;

pub(super) struct RunSubqueries {
    links: Vec<ScalarSubqueryLink>,
    slots: ScalarSubqueryResults,
    input: Plan,
    demand: Demand,
}

#[async_trait]
impl Rule for RunSubqueries {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let own = node.downcast_ref::<ScalarSubqueryExec>()?;
        let (links, slots) = (own.subqueries().to_vec(), own.results().clone());
        Some(Self { links, slots, input: Arc::clone(own.input()), demand: site.reader.demand })
    }

    fn may_gain(_: &Plan, _: &Site) -> bool {
        false
    }

    async fn apply(self: Box<Self>, _: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        self.slots.clear();
        let stored = side_by_side(self.links.into_iter().map(|it| store(it, Arc::clone(context))));
        let no_rows = empty::nothing(Arc::new(Schema::empty()));
        let filler = ScalarSubqueryExec::new(no_rows, stored.await?, self.slots);
        context.measure.execute(Arc::new(filler)).await?;
        Ok(Outcome::unreported(resolve(context, self.input, self.demand).await?).settled())
    }
}

async fn store(
    link: ScalarSubqueryLink,
    context: Arc<PlanningContext>,
) -> Result<ScalarSubqueryLink> {
    // A second row is an error, so a third is of no interest.
    let limited = Arc::new(GlobalLimitExec::new(link.plan, 0, Some(2)));
    let value = Subplan::estimated(resolve(&context, limited, Demand::AllRows).await?);
    Ok(ScalarSubqueryLink { plan: value.store(&context).await?.into_plan(), index: link.index })
}
