//! What can be known about a plan's leaves without reading them.

use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;

use super::expr::{as_column, has_volatile_expression};
use super::{Plan, nodes};

pub(crate) fn as_file_scan(plan: &Plan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

pub(crate) fn as_memory_scan(plan: &Plan) -> Option<&MemorySourceConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// A scan of files or memory. Any other source may be readable only once.
pub(crate) fn is_scan(plan: &Plan) -> bool {
    // A pipe is listed as a file of no size.
    let has_size = |scan: &FileScanConfig| {
        scan.file_groups.iter().flat_map(|group| group.iter()).any(|file| file.object_meta.size > 0)
    };
    as_file_scan(plan).is_some_and(has_size) || as_memory_scan(plan).is_some()
}

/// Whether running `plan` a second time gives the same rows and has no other effect.
pub(crate) fn is_repeatable(plan: &Plan) -> bool {
    nodes(plan).all(|node| {
        (is_scan(node) || WITHOUT_EFFECTS.contains(&node.name())) && !has_volatile_expression(node)
    })
}

/// Any other operator may write something, or call something that does.
const WITHOUT_EFFECTS: &[&str] = &[
    "AggregateExec",
    "BalanceExec",
    "BoundedWindowAggExec",
    "CoalescePartitionsExec",
    "CrossJoinExec",
    "EmptyExec",
    "FenceExec",
    "FilterExec",
    "GlobalLimitExec",
    "HashJoinExec",
    "LazyMemoryExec",
    "LocalLimitExec",
    "NestedLoopJoinExec",
    "PlaceholderRowExec",
    "ProjectionExec",
    "RepartitionExec",
    "ReuseExec",
    "ScalarSubqueryExec",
    "SortExec",
    "SortExec(TopK)",
    "SortMergeJoinExec",
    "UnionExec",
    "UnnestExec",
    "WindowAggExec",
];

/// Whether nothing depends on which partition reads which of its files, or in what order.
pub(crate) fn has_free_layout(scan: &FileScanConfig) -> bool {
    scan.output_ordering.is_empty() && scan.output_partitioning.is_none() && !scan.preserve_order
}

pub(crate) fn is_remote_scan(plan: &Plan) -> bool {
    as_file_scan(plan).is_some_and(|scan| !scan.object_store_url.as_str().starts_with("file:"))
}

/// The table's columns that a scan emits, unless it computes something from them.
pub(crate) fn table_columns(scan: &Plan) -> Option<Vec<usize>> {
    let all = || Some((0..scan.schema().fields().len()).collect());
    match as_file_scan(scan) {
        Some(files) => files.file_source.projection().map_or_else(all, |projection| {
            projection.iter().map(|column| as_column(&column.expr)).collect()
        }),
        None => as_memory_scan(scan)?.projection().clone().or_else(all),
    }
}

/// A name for `plan` in decisions: its first table's, or else its first column's.
pub(crate) fn label(plan: &Plan) -> String {
    let first_file = nodes(plan)
        .filter_map(as_file_scan)
        .find_map(|scan| scan.file_groups.first()?.iter().next());
    match (
        first_file.and_then(|file| file.table_reference.as_ref()),
        plan.schema().fields().first(),
    ) {
        (Some(table), _) => table.table().to_owned(),
        (None, Some(field)) => format!("[{}]", field.name()),
        (None, None) => "[]".to_owned(),
    }
}
