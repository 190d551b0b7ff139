//! Gives a sort to an operator that sorts all keys at once, and spills within its share of the pool.
//!
//! It gives the same rows in the same order. A top-k keeps DataFusion's heap, which lets its scan
//! skip, unless the limit is a good part of what it would read, or the heap may not fit.
//!
//! ```text
//! SortPreservingMergeExec        FastMergeExec
//!   SortExec                =>     FastSortExec
//! ```

use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use super::peek::is_large;
use super::scan::skipping::top_k_skips_most;
use crate::operators::FastSortExec;
use crate::plan::expr::{column_names, key_names};
use crate::rules::prelude::*;

/// A smaller heap stays in cache.
const ROWS_OF_SLOW_HEAP: usize = 16_384;
/// A row in a large heap costs as much as sorting this many.
const ROWS_FOR_ONE_IN_HEAP: f64 = 32.0;
/// A heap keeps the batches that its rows came in, until they are this many times its size.
const OVERHEAD_OF_HEAP: f64 = 4.0;

fn is_faster_than_heap(sort: &SortExec, site: &Site) -> bool {
    let Some(limit) = sort.fetch() else { return true };
    let (input, tasks) = (estimate(sort.input()), sort.properties().partitioning.partition_count());
    let heaps = (limit as f64 * tasks as f64).min(input.unfiltered_rows) * input.row_width();
    let may_not_fit = |pool| heaps * OVERHEAD_OF_HEAP > shares::SORTS.of(pool) as f64;
    limit >= site.options.scale.of(ROWS_OF_SLOW_HEAP)
        && limit as f64 * ROWS_FOR_ONE_IN_HEAP >= input.rows
        && top_k_skips_most(sort, site) != Some(true)
        || site.pool_size.is_some_and(may_not_fit)
}

fn as_replaceable<'a>(node: &'a Plan, site: &Site) -> Option<&'a SortExec> {
    let sort = bare::<SortExec>(node)?;
    let suits = match site.pool_size {
        Some(_) => site.context.is_none_or(|context| context.can_spill),
        // Gathering from the parts of a nested column is slow.
        None => node.schema().fields().iter().all(|field| is_flat(field.data_type())),
    };
    (suits && is_faster_than_heap(sort, site)).then_some(sort)
}

pub(super) enum FastSort {
    Sort(SortExec),
    Merge(Plan),
}

#[async_trait]
impl Rule for FastSort {
    fn find(node: &Plan, site: &Site) -> Option<Self> {
        if let Some(merge) = bare::<SortPreservingMergeExec>(node) {
            return FastSortExec::merging(node, merge.input(), merge.expr()).map(Self::Merge);
        }
        let partitions = |plan: &Plan| plan.output_partitioning().partition_count();
        let sort =
            as_replaceable(node, site).filter(|it| partitions(it.input()) == partitions(node));
        sort.cloned().map(Self::Sort)
    }

    fn may_gain(node: &Plan, site: &Site) -> bool {
        as_replaceable(node, site).is_some_and(|sort| {
            let known = sort.input().equivalence_properties();
            (site.pool_size.is_some() || is_large(&estimate(sort.input()), site.options))
                && !known.ordering_satisfy(sort.expr().clone()).unwrap_or(false)
        })
    }

    fn decision(&self) -> Option<Decision> {
        let Self::Sort(sort) = self else { return None };
        let keys = sort.expr().iter().map(|key| Arc::clone(&key.expr)).collect_vec();
        let subject = Subject::new(Role::Sort, format!("sort by {}", key_names(&keys)));
        Some(Decision::new(DecisionKind::FastSort, subject.columns(column_names(&keys))))
    }

    async fn apply(self: Box<Self>, node: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let sort = match *self {
            Self::Merge(merge) => return Ok(Outcome::unreported(merge)),
            Self::Sort(sort) => sort,
        };
        // The tasks of a stored shuffle run a few at a time, and any others all at once.
        let is_in_turn =
            bare::<StageReadExec>(sort.input()).is_some_and(StageReadExec::is_laid_out);
        let partitions = node.output_partitioning().partition_count().max(1);
        let at_once = if is_in_turn || !context.capabilities.tasks_share_memory {
            context.tasks_per_pool()
        } else {
            partitions
        };
        let budget = context.machine.pool_size.map(|pool| shares::SORTS.of(pool) / at_once);
        let (input, size) = (Arc::clone(sort.input()), estimate(sort.input()));
        let plan = FastSortExec::sorting(&node, input, sort.expr().clone(), budget);
        let may_spill = budget.is_some_and(|it| size.bytes() > it as f64);
        Ok(match is_large(&size, &context.options) || may_spill {
            true => Outcome::rewritten(plan).count("est_rows", size.rows),
            false => Outcome::unreported(plan),
        })
    }
}

before_and_after!(FastSort, "SELECT id, v FROM facts ORDER BY v, id");
