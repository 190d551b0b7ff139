//! Whether a plan is adapted at all.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::{ExecutionPlanProperties, StatisticsArgs, StatisticsContext};

use super::costs::PAIRS_WORTH_SPARING;
use super::estimator::estimate;
use super::exchange::exchange_keys;
use super::rule::{Listed, Site};
use super::{
    AFTER_DATAFUSION, AFTER_INPUTS, BEFORE_INPUTS, Capabilities, ON_FRAGMENT, ON_QUERY, ON_SCANS,
};
use crate::compat::fragile_types;
use crate::config::AdaptiveOptions;
use crate::plan::join::{JoinNode, is_join};
use crate::plan::source::{as_file_scan, as_memory_scan};
use crate::plan::{Plan, is_flat, nodes};
use crate::report::StaticReason;
use crate::stage::data_size;
use crate::stats::estimate::Certainty;

/// Planning recurses, and estimates each subplan once for each ancestor that runs as a stage.
const MAX_DEPTH: usize = 160;
const MAX_NODES: usize = 2000;
/// A wider row counts as several: a few thousand of them can fill a pool.
const WIDEST_SMALL_ROW: usize = 128;
const MOST_SMALL_PAIRS: f64 = 8.0 * PAIRS_WORTH_SPARING as f64;

/// For a plan that has passed [`check_reach`].
pub(crate) fn check(
    raw: &Plan,
    config: &ConfigOptions,
    options: &AdaptiveOptions,
    capabilities: Capabilities,
    pool_size: Option<usize>,
) -> Result<(), StaticReason> {
    let site = Site::at_planning(config, options, capabilities, pool_size);
    let helps = |rules: &[Listed], node: &Plan| rules.iter().any(|it| (it.may_gain)(node, &site));
    let may_gain = |node: &Plan| {
        [BEFORE_INPUTS, AFTER_INPUTS, ON_FRAGMENT, ON_SCANS, AFTER_DATAFUSION].iter().any(|it| helps(it, node))
            // A cluster spreads any scan.
            || !capabilities.tasks_share_memory && as_file_scan(node).is_some()
    };
    if !nodes(raw).any(may_gain) && !helps(ON_QUERY, raw) {
        return Err(StaticReason::NothingToGain);
    }
    if capabilities.streams && is_known_small(raw, options) {
        return Err(StaticReason::Small);
    }
    if fragile_types::are_carried_by(raw) { Err(StaticReason::FragileType) } else { Ok(()) }
}

/// The reason for a plan that DataFusion's rules have optimized.
pub(crate) fn why_static(
    stock: &Plan,
    options: &AdaptiveOptions,
    capabilities: Capabilities,
) -> StaticReason {
    let is_small =
        capabilities.streams && nodes(stock).any(is_join) && is_known_small(stock, options);
    let may_gain = |node: &Plan| is_join(node) || exchange_keys(node).is_some();
    check_reach(stock, options).err().unwrap_or(if is_small {
        StaticReason::Small
    } else if nodes(stock).any(may_gain) && fragile_types::are_carried_by(stock) {
        StaticReason::FragileType
    } else {
        StaticReason::NothingToGain
    })
}

pub(crate) fn check_reach(plan: &Plan, options: &AdaptiveOptions) -> Result<(), StaticReason> {
    Err(if !options.enabled {
        StaticReason::Disabled
    } else if is_too_large(plan) {
        StaticReason::TooLarge
    } else if nodes(plan).any(|node| node.is::<RecursiveQueryExec>()) {
        // It resets and reruns its recursive term, and finds its work table by walking children.
        StaticReason::Recursive
    } else if nodes(plan).any(|node| node.boundedness().is_unbounded()) {
        StaticReason::Unbounded
    } else {
        return Ok(());
    })
}

fn is_too_large(plan: &Plan) -> bool {
    let (mut level, mut count) = (vec![plan], 0);
    for _ in 0..MAX_DEPTH {
        count += level.len();
        level = level.into_iter().flat_map(|node| node.children()).collect();
        if level.is_empty() || count > MAX_NODES {
            return count > MAX_NODES;
        }
    }
    true
}

fn is_known_small(plan: &Plan, options: &AdaptiveOptions) -> bool {
    let mut rows = 0.0;
    let is_small_so_far = |leaf: &Plan| {
        let source = estimate(leaf);
        let limit = options.small_plan_rows as f64;
        if source.certainty == Certainty::Unknown || rows + source.rows > limit {
            return false;
        }
        let bytes = bytes_of(leaf).unwrap_or(usize::MAX);
        rows += source.rows.max((bytes / WIDEST_SMALL_ROW) as f64);
        rows <= limit
    };
    nodes(plan).filter(|node| node.children().is_empty()).all(is_small_so_far)
        && !nodes(plan).any(is_long_loop)
}

/// Small tables can still make many pairs.
fn is_long_loop(node: &Plan) -> bool {
    let is_loop = JoinNode::of(node).filter(|j| j.spec.keys.is_empty() && j.spec.filter.is_some());
    is_loop.is_some_and(|j| estimate(j.left).rows * estimate(j.right).rows > MOST_SMALL_PAIRS)
}

/// What a source's rows take in memory, if that is known.
fn bytes_of(leaf: &Plan) -> Option<usize> {
    // Its statistics count every buffer whole, which for one row is mostly spare room.
    if let Some(memory) = as_memory_scan(leaf) {
        let batches = memory.partitions().iter().flatten();
        return batches
            .map(|batch| match memory.projection() {
                Some(columns) => batch.project(columns).ok().map(|read| most_bytes_in(&read)),
                None => Some(most_bytes_in(batch)),
            })
            .sum();
    }
    let known = StatisticsContext::new().compute(leaf.as_ref(), &StatisticsArgs::new()).ok()?;
    let Some(scan) = as_file_scan(leaf) else {
        return Some(known.total_byte_size.get_value().copied().unwrap_or(0));
    };
    let of_columns: Option<usize> =
        known.column_statistics.iter().map(|column| column.byte_size.get_value()).sum();
    // A compressed file's size says nothing of what it holds.
    let is_plain_text = matches!(scan.file_source.file_type(), "csv" | "json")
        && !scan.file_compression_type.is_compressed();
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let stored: u64 = files.map(|file| file.effective_size()).sum();
    of_columns.or((is_plain_text || stored == 0).then_some(stored as usize))
}

/// `data_size` does not see the long strings inside a nested column or a dictionary.
fn most_bytes_in(batch: &RecordBatch) -> usize {
    match batch.columns().iter().all(|column| is_flat(column.data_type())) {
        true => data_size(batch),
        false => batch.get_array_memory_size(),
    }
}
