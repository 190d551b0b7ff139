//! A hash join takes -0.0 for 0.0, but its dynamic filter does not. And that filter's bounds on a
//! dictionary of integers make the join index an array by it, which fails. Such a filter is off.

use crate::plan::prelude::*;

pub(super) fn are_sure(plan: &Plan) -> bool {
    let is_sure = |key: DataType| match key {
        DataType::Dictionary(_, values) => is_exact(&values) && !values.is_integer(),
        other => is_exact(&other),
    };
    nodes(plan).filter_map(|node| node.downcast_ref::<HashJoinExec>()).all(|join| {
        join.on().iter().all(|(key, _)| key.data_type(&join.left().schema()).is_ok_and(is_sure))
    })
}
