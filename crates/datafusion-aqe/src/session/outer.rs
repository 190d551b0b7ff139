//! Finds the part of a statement that is adapted. The rest stays real, and outside `AdaptiveExec`.
//!
//! Whoever puts an operator of their own at a plan's root may search the plan for it after the run,
//! as Delta Lake does for its row counts, and for its other operators further down.

use super::tables::Scans;
use crate::plan::join::is_join;
use crate::plan::prelude::*;
use crate::safety::is_foreign;

/// All of `query`, unless someone else's operator lies above its joins and aggregates. Then the
/// largest subplans that have no such operator.
pub(super) fn adaptable_parts<'a>(query: &'a Plan, scans: &Scans) -> Vec<&'a Plan> {
    let is_theirs = |node: &Plan| {
        !node.children().is_empty() && is_foreign(node) && !scans.is_part_of_one(node)
    };
    let mut top = vec![query];
    while let Some(node) = top.pop() {
        if is_theirs(node) {
            return parts_without(query, is_theirs);
        }
        if !is_join(node) && !node.is::<AggregateExec>() {
            top.extend(node.children());
        }
    }
    vec![query]
}

fn parts_without(query: &Plan, is_theirs: impl Fn(&Plan) -> bool) -> Vec<&Plan> {
    let (mut parts, mut rest) = (Vec::new(), vec![query]);
    while let Some(node) = rest.pop() {
        if nodes(node).any(&is_theirs) { rest.extend(node.children()) } else { parts.push(node) }
    }
    parts
}

pub(super) fn with_part(plan: &Plan, part: &Plan, replacement: &mut Option<Plan>) -> Result<Plan> {
    match replacement.take_if(|_| Arc::ptr_eq(plan, part)) {
        Some(replacement) => Ok(replacement),
        None if replacement.is_none() => Ok(Arc::clone(plan)),
        None => map_children(plan, |child| with_part(child, part, replacement)),
    }
}
