//! A join claims its probe side's order and then its build side's, though each probe row that ties
//! with the last starts the build side's order again (apache/datafusion#25052).

use datafusion::physical_plan::joins::SortMergeJoinExec;

use crate::operators::FenceExec;
use crate::plan::prelude::*;

pub(super) fn hidden(node: &Plan) -> Result<Option<Plan>> {
    let is_at_risk = |join: &&HashJoinExec| {
        matches!(join.join_type(), JoinType::Inner | JoinType::Left | JoinType::Right)
            && join.left().output_ordering().is_some()
            && join.right().output_ordering().is_some()
    };
    let hidden = node.downcast_ref::<HashJoinExec>().filter(is_at_risk).map(|join| {
        let inputs =
            vec![FenceExec::hiding_order(Arc::clone(join.left())), Arc::clone(join.right())];
        replace_children_if_necessary(Arc::clone(node), inputs)
    });
    hidden.transpose()
}

/// The columns of a merge join's buffered side that start again. Its inputs are not sorted yet, so any
/// may be claimed. A key is the same throughout, but for the two zeros of a float, and for the NULLs
/// of rows whose pairs a filter drops.
pub(super) fn restarted(node: &Plan) -> Vec<String> {
    let Some(join) = node.downcast_ref::<SortMergeJoinExec>() else { return Vec::new() };
    let (buffered, keys): (_, Vec<_>) = match join.join_type() {
        JoinType::Inner | JoinType::Left => {
            (join.right(), join.on().iter().map(|(_, key)| as_column(key)).collect())
        }
        JoinType::Right => (join.left(), join.on().iter().map(|(key, _)| as_column(key)).collect()),
        _ => return Vec::new(),
    };
    let schema = buffered.schema();
    let pads = join.join_type().is_outer() && join.filter().is_some();
    let fields = schema.fields().iter().enumerate();
    let restarts =
        fields.filter(|(at, it)| pads || !keys.contains(&Some(*at)) || !is_exact(it.data_type()));
    restarts.map(|(_, field)| field.name().clone()).collect()
}
