//! A join claims its probe side's order and then its build side's, though each probe row that ties
//! with the last starts the build side's order again (apache/datafusion#25052).

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;

use crate::operators::FenceExec;
use crate::plan::Plan;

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
