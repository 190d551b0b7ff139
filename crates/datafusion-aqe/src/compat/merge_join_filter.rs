//! DataFusion pushes a projection through a sort-merge join without moving the columns of the join's
//! filter (apache/datafusion#24414).

use datafusion::physical_plan::joins::SortMergeJoinExec;

use crate::operators::FenceExec;
use crate::plan::prelude::*;

pub(super) fn fenced(node: &Plan) -> Result<Option<Plan>> {
    let join = node.downcast_ref::<SortMergeJoinExec>().filter(|join| join.filter().is_some());
    Ok(join.map(|_| FenceExec::over(Arc::clone(node))))
}
