//! Has a remote Parquet scan fetch several row groups at once, and any scan use the column cache.
//!
//! Each row is still read once, by DataFusion's decoder. It moves to another partition only where no
//! operator above relies on the scan's layout.
//!
//! ```text
//! scan   =>   ReadAhead over the scan
//! ```

use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::physical_expr::Distribution;
use datafusion::physical_expr::expressions::Column;

use super::footers::Footers;
use super::key_pruning::as_marked;
use super::split::{bounding_operator, is_ordered_by};
use super::{FilteredScan, has_free_layout, takes_any_layout};
use crate::plan::may_stop_early;
use crate::plan::source::{is_remote, is_remote_scan, table_columns};
use crate::reading::{Manner, Reads};
use crate::rules::prelude::*;

/// A scan whose filter skips more is a lookup, and fetches only pages.
const LEAST_SHARE_TO_WARM_UP: f64 = 0.9;

/// For an optimized fragment, whose every node keeps its partitions.
pub(in crate::rules) struct ReadAhead {
    footers: Option<Footers>,
}

#[async_trait]
impl Rule for ReadAhead {
    fn find(_: &Plan, site: &Site) -> Option<Self> {
        Some(Self { footers: Footers::at(site) })
    }

    fn may_gain(node: &Plan, &Site { options, .. }: &Site) -> bool {
        let inside = node.downcast_ref::<TableScanExec>().map(|scan| nodes(&scan.plan));
        let scans = inside.into_iter().flatten().chain([node]).filter_map(as_file_scan);
        scans.filter(|scan| scan.file_source.is::<ParquetSource>() && scan.limit.is_none()).any(
            |scan| {
                options.column_cache_size.bytes() > 0
                    || options.enable_read_ahead && is_remote(scan)
            },
        )
    }

    async fn apply(self: Box<Self>, root: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let Some(reads) = context.measure.reads() else { return Ok(Outcome::unreported(root)) };
        let has_free_layout = context.config().execution.enable_file_stream_work_stealing;
        let may_stop_early = may_stop_early(&root);
        let manner = Manner { has_free_layout, may_stop_early, ..Manner::default() };
        self.descend(&root, &mut Vec::new(), manner, reads).map(Outcome::unreported)
    }
}

impl ReadAhead {
    fn descend<'a>(
        &self,
        node: &'a Plan,
        above: &mut Vec<&'a Plan>,
        mut manner: Manner,
        reads: &Reads,
    ) -> Result<Plan> {
        if let Some(scan) = as_file_scan(node) {
            let bounding = bounding_operator(above);
            manner.has_free_layout &= has_free_layout(scan);
            manner.may_stop_early |= bounding.is_some();
            manner.keeps_files_whole =
                bounding.is_some_and(|it| self.is_in_its_order(node, it).is_some());
            let node = as_marked(node).unwrap_or_else(|| Arc::clone(node));
            return Ok(reads.scan(&node, manner).unwrap_or(node));
        }
        // It counts the rows of each file for its deletion vectors, and refuses any other scan.
        if is_deltas(node) && !takes_any_partitions(node) {
            return Ok(Arc::clone(node));
        }
        manner.is_of_delta |= is_deltas(node);
        above.push(node);
        let mut places = 0..;
        let changed = map_children(node, |input| {
            let is_free = places.next().is_some_and(|at| takes_any_layout(node, at));
            let manner = Manner { has_free_layout: manner.has_free_layout && is_free, ..manner };
            self.descend(input, above, manner, reads)
        });
        above.pop();
        changed
    }

    /// DataFusion then starts with the best row group, and skips the rest.
    fn is_in_its_order(&self, leaf: &Plan, top_k: &Plan) -> Option<()> {
        let key = top_k.downcast_ref::<SortExec>()?.expr().first().expr.downcast_ref::<Column>()?;
        let footer = self.footers.as_ref()?.of_whole(Scan::of(leaf)?.files().next()?);
        footer.is_none_or(|it| is_ordered_by(&it, key.name())).then_some(())
    }
}

/// What it fetches or decodes is kept for the scan that follows.
pub(crate) fn for_sample(scan: Plan, context: &PlanningContext) -> Result<Plan> {
    let Some(reads) = context.measure.reads() else { return Ok(scan) };
    let manner = Manner { is_sample: true, may_stop_early: true, ..Manner::default() };
    let rule = ReadAhead { footers: None };
    rule.descend(&TableScanExec::open_all(scan)?, &mut Vec::new(), manner, reads)
}

/// For a decoded plan, of which a cluster's task runs one partition.
#[cfg(feature = "cluster")]
pub(crate) fn for_task(root: &Plan, reads: &Reads) -> Result<Plan> {
    let manner = Manner { may_stop_early: may_stop_early(root), ..Manner::default() };
    ReadAhead { footers: None }.descend(root, &mut Vec::new(), manner, reads)
}

fn takes_any_partitions(node: &Plan) -> bool {
    let required = node.input_distribution_requirements().into_per_child();
    matches!(required[..], [Distribution::UnspecifiedDistribution])
}

fn is_deltas(node: &Plan) -> bool {
    node.name() == "DeltaScanExec"
}

/// For a raw query. Its stages run in turn, and each would first wait for its store.
pub(in crate::rules) struct WarmUp;

#[async_trait]
impl Rule for WarmUp {
    fn find(root: &Plan, _: &Site) -> Option<Self> {
        let has_several = nodes(root).filter(|it| is_remote_scan(it)).nth(1).is_some();
        (has_several && !may_stop_early(root)).then_some(Self)
    }

    fn may_gain(_: &Plan, _: &Site) -> bool {
        false
    }

    async fn apply(self: Box<Self>, root: Plan, context: &Arc<PlanningContext>) -> Result<Outcome> {
        let Some(reads) = context.measure.reads() else { return Ok(Outcome::unreported(root)) };
        let mut scans = Vec::new();
        collect(&root, &mut Vec::new(), &mut scans);
        // The small ones run first.
        scans.sort_by_key(|(leaf, _)| crate::rules::estimator::estimate(leaf).rows as u64);
        for (leaf, parent) in scans {
            let filtered = parent.and_then(FilteredScan::of);
            let share = filtered.as_ref().and_then(|it| it.share_read(&context.site()));
            if share.is_none_or(|share| share >= LEAST_SHARE_TO_WARM_UP) {
                let tested = parent.and_then(as_plain_filter).map(|it| columns_of(it.predicate()));
                reads.warm_up(leaf, sure_columns(leaf, tested.unwrap_or_default()));
            }
        }
        Ok(Outcome::unreported(root))
    }
}

/// Each scan that no bound may cut short, with the node above it if that has no other input.
fn collect<'a>(
    node: &'a Plan,
    above: &mut Vec<&'a Plan>,
    scans: &mut Vec<(&'a Plan, Option<&'a Plan>)>,
) {
    if as_file_scan(node).is_some() && bounding_operator(above).is_none() {
        scans.push((node, above.last().copied().filter(|it| only_child(it).is_some())));
    }
    above.push(node);
    node.children().into_iter().for_each(|input| collect(input, above, scans));
    above.pop();
}

/// Of its table: all that a small scan reads, and those that a large one is `tested` by.
fn sure_columns(leaf: &Plan, tested: Vec<usize>) -> Vec<usize> {
    let is_small = crate::rules::estimator::estimate(leaf).bytes() < SMALL_SCAN_BYTES;
    let read = table_columns(leaf).into_iter().enumerate();
    read.filter(|(at, _)| is_small || tested.contains(at))
        .filter_map(|(_, column)| column)
        .collect()
}

const SMALL_SCAN_BYTES: f64 = 32e6;
