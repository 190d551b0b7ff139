//! Divides a Parquet scan by rows where it has too few row groups to keep its partitions busy.
//!
//! DataFusion divides a file at row groups, which often hold a million rows each. Its own plans hide
//! that by running many scans at once. Stages run in turn, so that each can filter the next, and a
//! scan of one row group would leave every other core idle.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::parquet::arrow::arrow_reader::RowSelection;

use crate::config::Scale;
use crate::plan::source::{as_file_scan, has_free_layout, is_remote_scan};
use crate::plan::{Plan, may_stop_early};

/// With more rows than this for each partition, whole row groups divide evenly enough.
const ROWS_PER_PARTITION: usize = 4 << 20;
/// Each piece decodes its columns' dictionaries again.
const LEAST_PIECE_ROWS: usize = 48 << 10;
const PIECES_PER_PARTITION: usize = 2;

pub(crate) fn split_scans(fragment: Plan, partitions: usize, scale: Scale) -> Result<Plan> {
    // A scan with a limit skips row groups by their whole row counts.
    if partitions < 2 || may_stop_early(&fragment) {
        return Ok(fragment);
    }
    let split = fragment.transform_up(|node| {
        // Each piece would be a request of its own.
        let local = as_file_scan(&node).filter(|_| !is_remote_scan(&node));
        Ok(match local.and_then(|scan| split(scan, partitions, scale)) {
            Some(scan) => Transformed::yes(DataSourceExec::from_data_source(scan) as Plan),
            None => Transformed::no(node),
        })
    })?;
    Ok(split.data)
}

fn split(scan: &FileScanConfig, partitions: usize, scale: Scale) -> Option<FileScanConfig> {
    let files: Vec<_> = scan.file_groups.iter().flat_map(FileGroup::iter).collect();
    if !has_free_layout(scan)
        || !scan.file_source.is::<ParquetSource>()
        || files.len() >= partitions * PIECES_PER_PARTITION
    {
        return None;
    }
    let rows: Vec<_> = files.iter().map(|file| rows_of_whole(file)).collect::<Option<_>>()?;
    let total: usize = rows.iter().sum();
    let least_rows = scale.of(LEAST_PIECE_ROWS);
    if !(2 * least_rows..partitions * ROWS_PER_PARTITION).contains(&total) {
        return None;
    }
    let piece_rows = total.div_ceil(partitions * PIECES_PER_PARTITION).max(least_rows);
    let pieces = files.into_iter().zip(rows).flat_map(|(file, rows)| {
        let count = ((rows + piece_rows / 2) / piece_rows).max(1);
        (0..count).map(move |piece| {
            let range = rows * piece / count..rows * (piece + 1) / count;
            let selection = RowSelection::from_consecutive_ranges(std::iter::once(range), rows);
            let statistics = file.statistics.as_ref().map(|whole| Arc::new(inexact_rows(whole)));
            PartitionedFile { statistics, ..file.clone() }
                .with_extension(ParquetRowSelection::new(selection))
        })
    });
    let groups = pieces.collect::<FileGroup>().split_files(partitions);
    Some(FileScanConfigBuilder::from(scan.clone()).with_file_groups(groups).build())
}

fn rows_of_whole(file: &PartitionedFile) -> Option<usize> {
    match file.statistics.as_ref()?.num_rows {
        Precision::Exact(rows) if file.range.is_none() && file.extensions.is_empty() => Some(rows),
        _ => None,
    }
}

/// The file's bounds hold for each piece of it, but its row count does not.
fn inexact_rows(whole: &datafusion::common::Statistics) -> datafusion::common::Statistics {
    whole.clone().with_num_rows(whole.num_rows.to_inexact())
}
