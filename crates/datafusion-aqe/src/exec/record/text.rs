//! An operator's line in a plan, without values from tables.

use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;

use crate::plan::prelude::*;
use crate::report::Quoting;
use crate::safety::is_foreign;

/// Values show in the paths of Hive partitions, a dynamic filter and the pruning predicate made from
/// it, the bound that a top-k has reached, the result of a scalar subquery, an aggregate that was
/// answered from statistics, and whatever was offered a join's keys.
pub(super) fn without_values(node: &Plan, quoting: Quoting) -> String {
    if quoting >= Quoting::Scans && is_foreign(node)
        || quoting >= Quoting::ScansAndFilters && node.is::<FilterExec>()
    {
        return format!("{}: hidden", node.name());
    }
    let mut text = fmt::from_fn(|f| node.fmt_as(DisplayFormatType::Default, f)).to_string();
    let files = as_file_scan(node);
    if files.is_some_and(|scan| !scan.table_partition_cols().is_empty())
        && let Some((start, end)) = text.find(": [[").zip(text.rfind("]}, "))
    {
        text.replace_range(start..=end.max(start), "");
    }
    let own_marker = if node.is::<SortExec>() {
        Some(", filter=[")
    } else if node.is::<DataSinkExec>() {
        Some("(file_groups=")
    } else if files.is_some() && quoting >= Quoting::Scans {
        Some(", predicate=")
    } else {
        only_child(node).is_some_and(|child| child.is::<PlaceholderRowExec>()).then_some("expr=[")
    };
    let markers = ["DynamicFilter [", "scalar_subquery("].into_iter().chain(own_marker);
    if let Some(end) = markers.filter_map(|marker| Some(text.find(marker)? + marker.len())).min() {
        text.truncate(end);
        text.push_str(" hidden");
    }
    text
}
