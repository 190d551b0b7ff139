//! The last step for a fragment: DataFusion's rules, and then the changes that they must not see.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::PlanningContext;
use super::window::batches::in_batches;
use crate::operators::{Compact, SealedExec, StageReadExec, StreamExec};
use crate::plan::{Plan, bare, nodes, with_child};

impl PlanningContext {
    /// A fragment whose joins are decided, ready to run in `partitions` partitions.
    pub fn runnable(&self, raw: Plan, partitions: usize) -> Result<Plan> {
        let changed = self.optimizer.fragment(raw, partitions)?.transform_up(|node| {
            let replacement = self.with_compact_input(&node)?.or_else(|| in_batches(self, &node));
            Ok(replacement.map_or(Transformed::no(node), Transformed::yes))
        })?;
        Ok(changed.data)
    }

    /// An aggregate gives slices of one large batch, and a sort is charged the whole for each.
    fn with_compact_input(&self, node: &Plan) -> Result<Option<Plan>> {
        let is_charged = self.machine.pool_size.is_some() && self.capabilities.tasks_share_memory;
        let gives_slices = |node: &Plan| {
            node.is::<AggregateExec>()
                || node.is::<StreamExec>()
                || node.is::<SealedExec>()
                || node.is::<StageReadExec>()
        };
        let sort = bare::<SortExec>(node).filter(|sort| is_charged && sort.fetch().is_none());
        let Some(input) = sort.map(SortExec::input).filter(|i| nodes(i).any(gives_slices)) else {
            return Ok(None);
        };
        let compact = Arc::new(Compact { schema: input.schema() });
        with_child(node, StreamExec::in_place_of(input, compact, Arc::clone(input))).map(Some)
    }
}
