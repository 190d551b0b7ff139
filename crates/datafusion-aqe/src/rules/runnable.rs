//! The last step for a fragment: DataFusion's rules, and then the changes that they must not see.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::PlanningContext;
use super::window::batches::in_batches;
use crate::compat::{self, sort_memory::SortOverdraft};
use crate::memory::shares;
use crate::operators::{Compact, SealedExec, StageReadExec, StreamExec};
use crate::plan::{Plan, bare, nodes, replace_nodes, with_child};

impl PlanningContext {
    /// A fragment whose joins are decided, ready to run in `partitions` partitions.
    pub fn runnable(&self, raw: Plan, partitions: usize) -> Result<Plan> {
        let plan = self.optimizer.fragment(raw, partitions)?;
        #[cfg(feature = "parquet")]
        let plan = replace_nodes(plan, super::scan::row_filter::finished)?;
        let plan = replace_nodes(plan, |node| super::narrow::cheaper(self, node))?;
        let plan = replace_nodes(plan, |node| Ok(in_batches(self, node)))?;
        let plan = replace_nodes(plan, |node| self.sort_in_bounded_pool(node))?;
        // A cluster's tasks do this once they are decoded.
        if self.capabilities.tasks_share_memory { compat::after_rules(plan) } else { Ok(plan) }
    }

    fn sort_in_bounded_pool(&self, node: &Plan) -> Result<Option<Plan>> {
        let pool_size = self.machine.pool_size.filter(|_| self.capabilities.tasks_share_memory);
        let sort = bare::<SortExec>(node).filter(|sort| sort.fetch().is_none() && self.can_spill);
        let Some((input, pool_size)) = sort.map(SortExec::input).zip(pool_size) else {
            return Ok(None);
        };
        // An aggregate gives slices of one large batch, and a sort is charged the whole for each.
        let gives_slices = |node: &Plan| {
            node.is::<AggregateExec>()
                || node.is::<StreamExec>()
                || node.is::<SealedExec>()
                || node.is::<StageReadExec>()
        };
        let (schema, mut sort) = (node.schema(), Arc::clone(node));
        if nodes(input).any(gives_slices) {
            let compact = Arc::new(Compact { schema: input.schema() });
            sort = with_child(node, StreamExec::in_place_of(input, compact, Arc::clone(input)))?;
        }
        let at_once =
            node.properties().partitioning.partition_count().clamp(1, self.tasks_per_pool());
        let base = shares::SORT_OVERDRAFT.of(pool_size) / at_once;
        Ok(Some(StreamExec::in_place_of(node, Arc::new(SortOverdraft { schema, base }), sort)))
    }
}
