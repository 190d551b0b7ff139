//! Leaves each recursion to DataFusion, as a source of unknown size, so that the rest can be adapted.
//!
//! A recursion resets and reruns its recursive term, and finds its work table by walking children. So
//! no rule of ours may look inside one.
//!
//! ```text
//! a JOIN Recursive   =>   a JOIN Sealed: DataFusion's plan for the recursion
//! ```

use datafusion::physical_plan::recursive_query::RecursiveQueryExec;

use super::reader::Reader;
use crate::rules::prelude::*;

pub(super) fn has_recursion(plan: &Plan) -> bool {
    nodes(plan).any(|node| node.is::<RecursiveQueryExec>())
}

/// The nodes that lie in no recursion, and are none.
pub(super) fn outside_recursions(plan: &Plan) -> impl Iterator<Item = &Plan> {
    let mut rest = vec![plan];
    std::iter::from_fn(move || {
        let node = std::iter::from_fn(|| rest.pop()).find(|it| !it.is::<RecursiveQueryExec>())?;
        rest.extend(node.children());
        Some(node)
    })
}

/// Whether a LIMIT may be all that ends one. A stage would run it for ever.
pub(super) fn may_be_endless(plan: &Plan) -> bool {
    let mut rest = vec![(plan, Demand::AllRows)];
    while let Some((node, demand)) = rest.pop() {
        if !node.is::<RecursiveQueryExec>() {
            let demand = Reader::taking(demand).demand_on_inputs(node);
            rest.extend(node.children().into_iter().map(|input| (input, demand)));
        } else if demand == Demand::FirstRows {
            return true;
        }
    }
    false
}

pub(super) struct SealRecursions;

#[async_trait]
impl Rule for SealRecursions {
    fn find(root: &Plan, _: &Site) -> Option<Self> {
        has_recursion(root).then_some(Self)
    }

    fn may_gain(_: &Plan, _: &Site) -> bool {
        false
    }

    async fn apply(self: Box<Self>, root: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let sealed = root.transform_down(|node| {
            if !node.is::<RecursiveQueryExec>() {
                return Ok(Transformed::no(node));
            }
            let (schema, stock) = (node.schema(), context.optimizer.stock(&node)?);
            let size = Estimate::unknown(&schema);
            Ok(Transformed::yes(context.seal(schema, vec![stock], 1, None, size)))
        })?;
        Ok(Outcome::unreported(sealed.data))
    }
}
