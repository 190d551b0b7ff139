//! Lets a sort in a bounded pool spill where it would fail. See [`sort_memory`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use super::PlanningContext;
use super::rule::{Outcome, Rule, Site};
use crate::compat::sort_memory;
use crate::memory::shares;
use crate::operators::{Compact, OverdraftExec, SealedExec, StageReadExec, StreamExec};
use crate::plan::{Plan, bare, nodes, with_child};

pub(super) struct SortInBoundedPool {
    input: Plan,
    pool_size: usize,
}

#[async_trait]
impl Rule for SortInBoundedPool {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let pool_size = site.pool_size.filter(|_| site.capabilities.tasks_share_memory)?;
        let sort = bare::<SortExec>(node).filter(|sort| sort.fetch().is_none())?;
        site.context?.can_spill.then(|| Self { input: Arc::clone(sort.input()), pool_size })
    }

    async fn apply(
        self: Box<Self>,
        mut sort: Plan,
        context: &Arc<PlanningContext>,
    ) -> Result<Outcome> {
        // An aggregate gives slices of one large batch, and a sort is charged the whole for each.
        let gives_slices = |node: &Plan| {
            node.is::<AggregateExec>()
                || node.is::<StreamExec>()
                || node.is::<SealedExec>()
                || node.is::<StageReadExec>()
        };
        let input = &self.input;
        if nodes(input).any(gives_slices) {
            let compact = Arc::new(Compact { schema: input.schema() });
            sort = with_child(&sort, StreamExec::in_place_of(input, compact, Arc::clone(input)))?;
        }
        let at_once =
            sort.properties().partitioning.partition_count().clamp(1, context.tasks_per_pool());
        let base = shares::SORT_OVERDRAFT.of(self.pool_size) / at_once;
        Ok(Outcome::unreported(sort_memory::with_overdraft(sort, base)))
    }
}

pub(super) struct MergeInBoundedPool {
    pool_size: usize,
}

#[async_trait]
impl Rule for MergeInBoundedPool {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        let (merge, pool_size) = (node.downcast_ref::<SortPreservingMergeExec>()?, site.pool_size?);
        let is_over_sorts = nodes(merge.input()).any(|it| it.is::<OverdraftExec>());
        (is_over_sorts && site.capabilities.tasks_share_memory).then_some(Self { pool_size })
    }

    async fn apply(self: Box<Self>, merge: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        let base = shares::SORT_OVERDRAFT.of(self.pool_size);
        Ok(Outcome::unreported(sort_memory::merge_with_overdraft(merge, base)))
    }
}
