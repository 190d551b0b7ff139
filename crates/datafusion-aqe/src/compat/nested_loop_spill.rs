//! Keeps a nested-loop join from spilling where it would then misjudge which rows have no partner.
//!
//! Such a join is only planned if its held side fits. The pool may refuse it all the same: others
//! can take the room first, and DataFusion counts a shared buffer once for each column.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::joins::NestedLoopJoinExec;

use crate::operators::UnspilledExec;
use crate::plan::Plan;

/// An optimized `plan` with an [`UnspilledExec`] over each join that needs one.
pub(crate) fn keep_joins_in_memory(plan: Plan) -> Result<Plan> {
    let kept = plan.transform_up(|node| {
        let kind = node.downcast_ref::<NestedLoopJoinExec>().map(NestedLoopJoinExec::join_type);
        Ok(match kind {
            None | Some(JoinType::Inner) => Transformed::no(node),
            Some(_) => Transformed::yes(Arc::new(UnspilledExec { join: node }) as Plan),
        })
    })?;
    Ok(kept.data)
}
