//! Turns NOT IN into an ordinary anti join, which can be swapped, partitioned and spilled.
//!
//! DataFusion runs NOT IN only by holding all of its left side in one table. Once the right side is
//! stored, its NULLs can be counted. With one, no row passes. With none, and any rows at all, a
//! left row passes if its key is not NULL and has no match.
//!
//! ```text
//! l.k NOT IN (r.k)   =>   nothing, or:   (l where k IS NOT NULL) ANTI JOIN r ON l.k = r.k
//! ```

use std::sync::Arc;

use datafusion::common::JoinSide;
use datafusion::physical_expr::expressions::{is_not_null, is_null};
use datafusion::physical_plan::limit::GlobalLimitExec;

use super::{Join, Room};
use crate::compat::filter_by_name::{filter_by_position, filter_in_place};
use crate::plan::expr::column;
use crate::plan::{Plan, select};
use crate::report::{Decision, DecisionKind};
use crate::rules::empty;
use crate::rules::step::{Planned, Then, done};
use crate::rules::subplan::Subplan;

impl Join {
    pub(super) fn not_in(self, left: Subplan, right: Subplan) -> Planned<Plan> {
        let may_stay = self.context.capabilities.tasks_share_memory && right.stage().is_none();
        let room = if may_stay { self.room_for(&left) } else { done(Room::TooLittle) };
        room.map_done(|room| matches!(room, Room::Enough(_))).then(|stays| match stays {
            true => self.with_held_side(left, right),
            false => right.store().then(|right| self.into_anti_join(left, right)),
        })
    }

    fn into_anti_join(mut self, left: Subplan, right: Subplan) -> Planned<Plan> {
        let Some(&key) = self.spec.keys.first() else { return self.with_held_side(left, right) };
        has_null(&right, key.right).then(move |has_null| {
            if has_null {
                let subject = format!("NOT IN with a NULL, as {}", self.subject);
                self.context.decide(Decision::new(DecisionKind::Empty, subject).count("rows", 0));
                return done(empty::nothing(left.schema()));
            }
            let left = match right.is_empty() {
                true => done(left),
                false => self.without_nulls(left, key.left),
            };
            left.then(|left| {
                self.spec.null_aware = false;
                if left.stage().is_none() {
                    self.hashed = JoinSide::Right;
                }
                self.with_held_side(left, right)
            })
        })
    }

    fn without_nulls(&self, left: Subplan, key: usize) -> Planned<Subplan> {
        let schema = left.schema();
        if !schema.field(key).is_nullable() {
            return done(left);
        }
        let (estimate, was_stored) = (left.estimate.clone(), left.stage().is_some());
        let rest = filter_by_position(left.into_plan(), is_not_null(column(&schema, key))?)?;
        let rest = Subplan::planned(rest, estimate);
        if was_stored && self.hashed == JoinSide::Left { rest.store() } else { done(rest) }
    }
}

fn has_null(input: &Subplan, key: usize) -> Planned<bool> {
    if !input.schema().field(key).is_nullable() {
        return done(false);
    }
    let keys = select(input.clone().into_plan(), &[key])?;
    let nulls = filter_in_place(Arc::clone(&keys), is_null(column(&keys.schema(), 0))?)?;
    let first = Subplan::estimated(Arc::new(GlobalLimitExec::new(nulls, 0, Some(1))));
    first.store().map_done(|first| !first.is_empty())
}
