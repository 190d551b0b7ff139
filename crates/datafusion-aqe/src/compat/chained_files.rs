//! DataFusion takes sorted files to follow each other if their bounds do, though each may have NULLs at
//! one end. A scan that reads them in one partition keeps only the keys that have none between files.

use datafusion::common::stats::Precision;

use crate::plan::prelude::*;
use crate::plan::source::as_bare_file_scan;

pub(super) fn in_order_of_nulls(node: &Plan) -> Result<Option<Plan>> {
    let Some(scan) = as_bare_file_scan(node) else { return Ok(None) };
    let has_nulls = |file: &PartitionedFile, key: &PhysicalSortExpr| {
        let count =
            |at: usize| Some(file.statistics.as_ref()?.column_statistics.get(at)?.null_count);
        let mut counts = columns_of(&key.expr).into_iter().filter_map(count);
        counts.any(|count| matches!(count, Precision::Exact(1..) | Precision::Inexact(1..)))
    };
    let holds = |key: &&PhysicalSortExpr| {
        scan.file_groups.iter().all(|group| {
            let mut neighbours = group.files().windows(2);
            !neighbours.any(|pair| has_nulls(&pair[usize::from(key.options.nulls_first)], key))
        })
    };
    let kept = |order: &LexOrdering| LexOrdering::new(order.iter().take_while(holds).cloned());
    let orders: Vec<_> = scan.output_ordering.iter().filter_map(kept).collect();
    Ok((orders != scan.output_ordering).then(|| {
        let mut sure = scan.clone();
        (sure.preserve_order, sure.output_ordering) = (!orders.is_empty(), orders);
        DataSourceExec::from_data_source(sure) as Plan
    }))
}
