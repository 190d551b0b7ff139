//! DataFusion takes grouping sets to be as sorted as their input, though each set fills some columns
//! with NULL (apache/datafusion#24421). A group can come out twice, or an ORDER BY be ignored.

use crate::operators::FenceExec;
use crate::plan::prelude::*;

pub(super) fn hidden(node: &Plan) -> Result<Option<Plan>> {
    let sets = node.downcast_ref::<AggregateExec>().filter(|it| it.group_expr().has_grouping_set());
    Ok(sets.map(|_| FenceExec::hiding_order(Arc::clone(node))))
}
