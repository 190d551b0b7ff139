//! Whether a plan is adapted at all.

use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_plan::StatisticsContext;

use super::costs::{PAIRS_WORTH_SPARING, ROWS_WORTH_SKIPPING};
use super::exchange::exchange_keys;
use super::recursion::{has_recursion, may_be_endless, outside_recursions};
use super::rule::Listed;
use super::scan::skipping::rows_skipped;
use super::{
    AFTER_DATAFUSION, AFTER_INPUTS, BEFORE_INPUTS, Capabilities, LAST, ON_FRAGMENT, ON_QUERY,
    ON_SCANS,
};
use crate::compat::fragile_types;
use crate::plan::join::is_join;
use crate::plan::leaves;
use crate::plan::source::{is_remote, is_remote_scan, stored_bytes};
use crate::report::StaticReason;
use crate::rules::prelude::*;
use crate::stage::data_size;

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
    footers: Option<&Arc<FileMetadataCache>>,
) -> Result<(), StaticReason> {
    let site = Site { footers, ..Site::at_planning(config, options, capabilities, pool_size) };
    // A few rows in many files are slow to fetch all the same.
    let is_small = capabilities.streams
        && (is_known_small(raw, options) && !has_many_remote_files(raw) || is_lookup(raw, &site));
    // Otherwise no one asks which of two reasons it was.
    if is_small && !options.is_watched() {
        return Err(StaticReason::Small);
    }
    let helps = |rules: &[Listed], node: &Plan| rules.iter().any(|it| (it.may_gain)(node, &site));
    let may_gain = |node: &Plan| {
        [BEFORE_INPUTS, AFTER_INPUTS, ON_FRAGMENT, ON_SCANS, AFTER_DATAFUSION, LAST].iter().any(|it| helps(it, node))
            // A large scan's buffers are outside the pool, so it has to be admitted.
            || pool_size.is_some() && options.enable_admission && is_large_scan(node)
            // A cluster spreads any scan.
            || !capabilities.tasks_share_memory && as_file_scan(node).is_some()
    };
    let has_gain =
        outside_recursions(&unanswered(raw, config)).any(may_gain) || helps(ON_QUERY, raw);
    if has_recursion(raw) && (!has_gain || !capabilities.tasks_share_memory || may_be_endless(raw))
    {
        return Err(StaticReason::Recursive);
    }
    if !has_gain {
        return Err(StaticReason::NothingToGain);
    }
    if is_small {
        return Err(StaticReason::Small);
    }
    if fragile_types::are_carried_by(raw) { Err(StaticReason::FragileType) } else { Ok(()) }
}

/// Without the aggregates that DataFusion answers from statistics. A join has gain enough anyway.
fn unanswered(raw: &Plan, config: &ConfigOptions) -> Plan {
    let answer = || AggregateStatistics::new().optimize(Arc::clone(raw), config).ok();
    (!nodes(raw).any(is_join)).then(answer).flatten().unwrap_or_else(|| Arc::clone(raw))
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
    check_reach(stock, options).err().unwrap_or(if has_recursion(stock) {
        StaticReason::Recursive
    } else if is_small {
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
    } else if nodes(plan).any(|node| node.boundedness().is_unbounded()) {
        StaticReason::Unbounded
    } else {
        return Ok(());
    })
}

/// Whether it joins what statistics leave of a few local files, and that is read in the time that a
/// stage would add.
fn is_lookup(raw: &Plan, site: &Site) -> bool {
    const MOST_TABLES: usize = 3;
    const POOLS_OF_MARGIN: f64 = 4.0;
    let is_filtered = |leaf: &Plan| {
        nodes(raw)
            .filter_map(as_plain_filter)
            .any(|it| Arc::ptr_eq(it.input(), leaf) && as_file_scan(leaf).is_some())
    };
    let leaves = leaves(raw).take(MOST_TABLES + 1).collect_vec();
    let is_keyed = |node: &Plan| {
        JoinNode::of(node).is_none_or(|it| !it.spec.keys.is_empty() && it.spec.filter.is_none())
    };
    let is_candidate = (2..=MOST_TABLES).contains(&leaves.len())
        && site.options.small_plan_rows > 0
        && site.options.column_cache_size.bytes() == 0
        && leaves.iter().any(|leaf| is_filtered(leaf))
        && !leaves.iter().any(|leaf| is_remote_scan(leaf))
        && nodes(raw).any(is_join)
        && nodes(raw).all(is_keyed);
    if !is_candidate {
        return false;
    }
    let sizes = leaves.iter().map(|leaf| (estimate(leaf), is_filtered(leaf))).collect_vec();
    let most = site.options.scale.of(ROWS_WORTH_SKIPPING) as f64;
    let [whole, filtered] = [false, true].map(|is_filtered| {
        sizes.iter().filter(|it| it.1 == is_filtered).map(|it| it.0.rows).sum::<f64>()
    });
    let is_known = sizes.iter().all(|(size, _)| size.certainty >= Certainty::Informed);
    if !is_known || whole > most || filtered <= most {
        return false;
    }
    let read = whole + filtered - rows_skipped(raw, site);
    let width = sizes.iter().map(|(size, _)| size.row_width()).fold(0.0, f64::max);
    read <= most && site.pool_size.is_none_or(|pool| read * width * POOLS_OF_MARGIN < pool as f64)
}

fn is_large_scan(node: &Plan) -> bool {
    as_file_scan(node).is_some_and(|it| it.limit.is_none())
        && estimate(node).rows >= ROWS_WORTH_SKIPPING as f64
}

fn has_many_remote_files(plan: &Plan) -> bool {
    const MANY: usize = 8;
    let scans = nodes(plan).filter_map(as_file_scan).filter(|scan| is_remote(scan));
    scans.flat_map(|scan| &scan.file_groups).map(|group| group.len()).sum::<usize>() >= MANY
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
    leaves(plan).all(is_small_so_far) && !nodes(plan).any(is_long_loop)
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
    let stored = stored_bytes(scan);
    of_columns.or((is_plain_text || stored == 0).then_some(stored as usize))
}

/// `data_size` does not see the long strings inside a nested column or a dictionary.
fn most_bytes_in(batch: &RecordBatch) -> usize {
    match batch.columns().iter().all(|column| is_flat(column.data_type())) {
        true => data_size(batch),
        false => batch.get_array_memory_size(),
    }
}
