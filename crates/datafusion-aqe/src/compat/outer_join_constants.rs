//! DataFusion takes a constant on the optional side of an outer join to be constant after it, though it
//! is NULL in each row without a partner. It then drops that column from an ORDER BY.

use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::joins::{NestedLoopJoinExec, SortMergeJoinExec};

use crate::plan::prelude::*;

pub(super) fn padded(node: &Plan) -> Vec<String> {
    let kind = node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type());
    let kind = kind.or(node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()));
    let sides = match kind.or(node.downcast_ref().map(SortMergeJoinExec::join_type)) {
        Some(JoinType::Left) => 1..2,
        Some(JoinType::Right) => 0..1,
        Some(JoinType::Full) => 0..2,
        _ => return Vec::new(),
    };
    let inputs = node.children();
    let constants = inputs[sides].iter().flat_map(|it| it.equivalence_properties().constants());
    constants.flat_map(|it| collect_columns(&it.expr)).map(|it| it.name().to_owned()).collect()
}
