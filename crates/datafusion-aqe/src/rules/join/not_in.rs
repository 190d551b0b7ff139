//! Turns NOT IN into an ordinary anti join, which can be swapped, partitioned and spilled.
//!
//! DataFusion runs NOT IN only by holding all of its left side in one table. Once the right side is
//! stored, its NULLs can be counted. With one, no row passes. With none, and any rows at all, a
//! left row passes if its key is not NULL and has no match.
//!
//! ```text
//! l.k NOT IN (r.k)   =>   nothing, or:   (l where k IS NOT NULL) ANTI JOIN r ON l.k = r.k
//! ```

use datafusion::physical_expr::expressions::{is_not_null, is_null};

use super::{Join, Room};
use crate::compat::filter_by_name::{filter_by_position, filter_in_place};
use crate::plan::select;
use crate::rules::empty;
use crate::rules::prelude::*;

impl Join {
    pub(super) async fn not_in(mut self, mut left: Subplan, right: Subplan) -> Result<Plan> {
        let may_stay = self.context.capabilities.tasks_share_memory && right.stage().is_none();
        let stays = may_stay && matches!(self.room_for(&left).await?, Room::Enough(_));
        let Some(&key) = self.spec.keys.first().filter(|_| !stays) else {
            return self.with_held_side(left, right).await;
        };
        let right = right.store(&self.context).await?;
        if has_null(&self.context, &right, key.right).await? {
            let subject =
                Subject::new(Role::Empty, format!("NOT IN with a NULL, as {}", self.subject));
            self.context.decide(Decision::new(DecisionKind::Empty, subject).count("rows", 0));
            return Ok(empty::nothing(left.schema()));
        }
        if !right.is_empty() {
            left = self.without_nulls(left, key.left).await?;
        }
        self.spec.null_aware = false;
        if left.stage().is_none() {
            self.hashed = JoinSide::Right;
        }
        self.with_held_side(left, right).await
    }

    async fn without_nulls(&self, left: Subplan, key: usize) -> Result<Subplan> {
        let schema = left.schema();
        if !schema.field(key).is_nullable() {
            return Ok(left);
        }
        let (estimate, was_stored) = (left.estimate.clone(), left.stage().is_some());
        let rest = filter_by_position(left.into_plan(), is_not_null(column(&schema, key))?)?;
        let rest = Subplan::planned(rest, estimate);
        if was_stored && self.hashed == JoinSide::Left {
            rest.store(&self.context).await
        } else {
            Ok(rest)
        }
    }
}

async fn has_null(context: &Arc<PlanningContext>, input: &Subplan, key: usize) -> Result<bool> {
    if !input.schema().field(key).is_nullable() {
        return Ok(false);
    }
    let keys = select(input.clone().into_plan(), &[key])?;
    let nulls = filter_in_place(Arc::clone(&keys), is_null(column(&keys.schema(), 0))?)?;
    let first = Subplan::estimated(Arc::new(GlobalLimitExec::new(nulls, 0, Some(1))));
    Ok(!first.store(context).await?.is_empty())
}
