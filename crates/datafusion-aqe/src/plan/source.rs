//! What can be known about a plan's leaves without reading them.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::ExpressionPlacement;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use super::expr::as_column;
use super::names::TableNames;
use super::table_scan::TableScanExec;
use super::{Expr, Plan, bare, is_wrapper, nodes, select};

pub(crate) fn as_file_scan(plan: &Plan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// A file scan that may be built again with other files or filters.
pub(crate) fn as_bare_file_scan(plan: &Plan) -> Option<&FileScanConfig> {
    as_file_scan(plan).filter(|_| !is_wrapper(plan))
}

pub(crate) fn as_memory_scan(plan: &Plan) -> Option<&MemorySourceConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// A scan of files or memory, or of a table that is stated to be repeatable. Any other source may be readable only once.
pub(crate) fn is_scan(plan: &Plan) -> bool {
    // A pipe is listed as a file of no size.
    let has_size = |scan: &FileScanConfig| {
        scan.file_groups.iter().flat_map(|group| group.iter()).any(|file| file.object_meta.size > 0)
    };
    as_file_scan(plan).is_some_and(has_size)
        || as_memory_scan(plan).is_some()
        || plan.downcast_ref::<TableScanExec>().is_some_and(|scan| scan.read.allows.is_repeatable)
}

pub(crate) fn is_remote(scan: &FileScanConfig) -> bool {
    !scan.object_store_url.as_str().starts_with("file:")
}

pub(crate) fn is_remote_scan(plan: &Plan) -> bool {
    match plan.downcast_ref::<TableScanExec>() {
        Some(scan) => nodes(&scan.plan).any(is_remote_scan),
        None => as_file_scan(plan).is_some_and(is_remote),
    }
}

/// The scan that `plan` becomes, if it picks fields out of a scan's structs. With any node between
/// the two, the structs would be read whole.
pub(crate) fn reading_only_its_fields(plan: &Plan) -> Option<Plan> {
    let projection = bare::<ProjectionExec>(plan).filter(|p| as_file_scan(p.input()).is_some())?;
    let is_field = |p: &ProjectionExpr| {
        let is_access = |e: &Expr| Ok(e.placement() == ExpressionPlacement::MoveTowardsLeafNodes);
        p.expr.exists(is_access).unwrap_or(false)
    };
    if !projection.expr().iter().any(is_field) {
        return None;
    }
    let scan = projection.input().try_swapping_with_projection(projection).ok()??;
    (scan.schema() == plan.schema()).then_some(scan)
}

/// A scan of only these columns of `scan`, if its source can do that.
pub(crate) fn reading(scan: &Plan, columns: &[usize]) -> Option<Plan> {
    let narrow = select(Arc::clone(scan), columns).ok()?;
    scan.try_swapping_with_projection(narrow.downcast_ref()?).ok()?
}

/// For each column of a scan, its place in the table, unless the scan computes it.
pub(crate) fn table_columns(scan: &Plan) -> Vec<Option<usize>> {
    if let Some(table) = scan.downcast_ref::<TableScanExec>() {
        return table.read.columns.iter().copied().map(Some).collect();
    }
    let of_files = as_file_scan(scan).and_then(|files| files.file_source.projection());
    let of_memory = as_memory_scan(scan).and_then(|memory| memory.projection().as_ref());
    match (of_files, of_memory) {
        (Some(projection), _) => projection.iter().map(|column| as_column(&column.expr)).collect(),
        (_, Some(columns)) => columns.iter().copied().map(Some).collect(),
        _ => (0..scan.schema().fields().len()).map(Some).collect(),
    }
}

/// A name in decisions for a plan over files.
pub(crate) fn label(plan: &Plan) -> String {
    TableNames::default().label(plan)
}
