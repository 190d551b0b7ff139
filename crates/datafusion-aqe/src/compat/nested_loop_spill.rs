//! A nested-loop join that spills misjudges which rows have no partner (apache/datafusion#22641,
//! #24745). It also runs its held side again, and most plans then panic or give fewer rows (#24676).
//! So it is never refused the memory for that side, and is not told if an operator beneath it is.
//!
//! Our rules plan such a join only if its held side fits. The pool may refuse it all the same: others
//! can take the room first, and DataFusion counts a shared buffer once for each column.

use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use crate::operators::{OverdraftExec, StageReadExec};
use crate::plan::join::is_join;
use crate::plan::prelude::*;
use crate::plan::replace_nodes;
use crate::safety::is_known;

/// An optimized `plan` with an [`OverdraftExec`] over each join that needs one.
pub(crate) fn keep_joins_in_memory(plan: Plan) -> Result<Plan> {
    replace_nodes(plan, |node| {
        let join = node.downcast_ref::<NestedLoopJoinExec>().filter(|join| !can_spill(join));
        let Some(join) = join else { return Ok(None) };
        let over =
            |input, is_beneath_join| Arc::new(OverdraftExec { input, is_beneath_join }) as Plan;
        let mut node = Arc::clone(node);
        if nodes(join.left())
            .any(|it| is_join(it) || it.is::<SortExec>() || it.is::<AggregateExec>())
        {
            let mut held = Some(over(Arc::clone(join.left()), true));
            node =
                map_children(&node, |input| Ok(held.take().unwrap_or_else(|| Arc::clone(input))))?;
        }
        Ok(Some(over(node, false)))
    })
}

fn can_spill(join: &NestedLoopJoinExec) -> bool {
    let runs_twice = |node: &Plan| match node.children().is_empty() {
        true => as_memory_scan(node).is_some() || node.is::<StageReadExec>(),
        false => {
            is_known(node)
                && !is_join(node)
                && !node.is::<RepartitionExec>()
                && node.fetch().is_none()
        }
    };
    *join.join_type() == JoinType::Inner && nodes(join.left()).all(runs_twice)
}
