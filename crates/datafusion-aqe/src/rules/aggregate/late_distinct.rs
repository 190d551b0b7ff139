//! Removes the duplicates of an `EXCEPT` or `INTERSECT` after its join, if there are few.
//!
//! The join keeps or drops all copies of a row alike. It may leave few rows to compare, and never more.
//!
//! ```text
//! DISTINCT(a) ANTI JOIN b   =>   DISTINCT(a ANTI JOIN b)
//! ```

use crate::rules::peek::{SMALL_SAMPLE, is_large};
use crate::rules::prelude::*;
use crate::rules::subplan::is_plain_scan;

/// Copies of each row, from which they are better removed first.
const MANY_COPIES: f64 = 2.0;

pub(in crate::rules) struct LateDistinct {
    distinct: Aggregate,
    other: Plan,
}

#[async_trait]
impl Rule for LateDistinct {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let JoinNode { spec, left, right, .. } = JoinNode::of(node)?;
        let distinct = Aggregate::of(left).filter(|it| it.partial.aggr_expr().is_empty())?;
        let applies = matches!(spec.kind, JoinType::LeftAnti | JoinType::LeftSemi)
            && spec.filter.is_none()
            && !spec.null_aware
            && spec.keys.len() == node.schema().fields().len()
            && node.schema() == left.schema()
            && !distinct.groups().has_grouping_set()
            && distinct.keys().iter().all(|key| as_column(key).is_some())
            && left.schema().fields().iter().all(|field| is_flat(field.data_type()))
            && is_plain_scan(distinct.input())
            && is_large(&estimate(distinct.input()), site.options);
        applies.then(|| Self { distinct, other: Arc::clone(right) })
    }

    fn decision(&self) -> Option<Decision> {
        Some(Decision::new(DecisionKind::LateDistinct, self.distinct.describe()))
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let (rows, keys) =
            (Subplan::estimated(Arc::clone(self.distinct.input())), self.distinct.keys());
        let Some(spread) = rows.spread(context, &keys, SMALL_SAMPLE).await? else {
            return Ok(Outcome::unreported(node));
        };
        if spread.groups * MANY_COPIES < spread.rows {
            let objection = Objection::new("its rows repeat, so the join has fewer without them");
            return Ok(Outcome::declined(node, objection).with_spread(&spread));
        }
        let schema = node.schema();
        let all = project_as(rows.into_plan(), keys, &schema)?;
        let join = replace_children_if_necessary(node, vec![all, self.other])?;
        let keys = PhysicalGroupBy::new_single(named_columns(&schema));
        let distinct = Aggregate::try_new(keys, &[], join)?;
        Ok(Outcome::rewritten(distinct.plan).with_spread(&spread))
    }
}

before_and_after!(LateDistinct, "SELECT id, v FROM facts EXCEPT SELECT lo, hi FROM dims");
