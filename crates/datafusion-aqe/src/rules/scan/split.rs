//! Divides a Parquet scan by rows where it has too few row groups to keep its partitions busy.
//!
//! DataFusion divides a file at row groups, which often hold a million rows each. Its own plans hide
//! that by running many scans at once. Stages run in turn, so that each can filter the next, and a
//! scan of one row group would leave every other core idle.
//!
//! The pieces select every row once, and no operator above them relies on their order.
//!
//! ```text
//! [file]   =>   [file, first half of its rows] [file, second half]
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::rearrange_scans;
use crate::config::Scale;
use crate::plan::join::is_join;
use crate::plan::source::is_remote;
use crate::plan::{Plan, may_stop_early, window_exprs};

/// Each piece decodes its columns' dictionaries again.
const LEAST_PIECE_ROWS: usize = 48 << 10;
/// A second piece for each partition evens out their work, which pays only if the pieces are large.
const PIECES_PER_PARTITION: usize = 2;
const LARGE_PIECE_ROWS: usize = 512 << 10;

pub(crate) struct ScanSplit<'a> {
    pub partitions: usize,
    pub scale: Scale,
    /// Planning has read the footers. A file whose footer is not here stays whole.
    pub footers: &'a FileMetadataCache,
}

impl ScanSplit<'_> {
    pub fn apply(&self, fragment: Plan) -> Result<Plan> {
        // A scan with a limit skips row groups by their whole row counts.
        if self.partitions < 2 || may_stop_early(&fragment) {
            return Ok(fragment);
        }
        rearrange_scans(&fragment, &|scan, ancestors| {
            // Each piece of a remote file would be a request of its own.
            if is_remote(scan) {
                return Ok(None);
            }
            let bounding = bounding_operator(ancestors);
            let pieces = self.split(scan, bounding.is_some()).or_else(|| {
                let top_k = bounding?.downcast_ref::<SortExec>()?;
                ancestors
                    .iter()
                    .any(|node| is_join(node))
                    .then(|| self.without_page_index(scan, top_k))?
            });
            Ok(pieces.map(|pieces| DataSourceExec::from_data_source(pieces) as Plan))
        })
    }

    fn footer(&self, file: &PartitionedFile) -> Option<Arc<ParquetMetaData>> {
        let is_whole = file.range.is_none() && file.extensions.is_empty();
        let cached = self.footers.get(&file.object_meta.location)?;
        let footer = cached.file_metadata.as_any().downcast_ref::<CachedParquetMetaData>()?;
        (is_whole && cached.is_valid_for(&file.object_meta))
            .then(|| footer.parquet_metadata().clone())
    }

    /// For a file that is in the order of a top-k's first key. A join's filter would select rows by
    /// the page index, and so stop the top-k from skipping nearly every row group.
    fn without_page_index(
        &self,
        scan: &FileScanConfig,
        top_k: &SortExec,
    ) -> Option<FileScanConfig> {
        let footer = self.footer(scan.file_groups.first()?.iter().next()?)?;
        let key = top_k.expr().first().expr.downcast_ref::<Column>()?;
        let source = scan
            .file_source
            .downcast_ref::<ParquetSource>()
            .filter(|_| is_ordered_by(&footer, key.name()))?;
        let source = Arc::new(source.clone().with_enable_page_index(false));
        Some(FileScanConfigBuilder::from(scan.clone()).with_source(source).build())
    }

    fn split(&self, scan: &FileScanConfig, skips_row_groups: bool) -> Option<FileScanConfig> {
        let wanted = self.partitions * PIECES_PER_PARTITION;
        let files: Vec<_> =
            scan.file_groups.iter().flat_map(FileGroup::iter).take(wanted).collect();
        if !scan.file_source.is::<ParquetSource>() || files.len() >= wanted {
            return None;
        }
        let footers: Vec<_> = files.iter().map(|file| self.footer(file)).collect::<Option<_>>()?;
        let groups = footers.iter().flat_map(|footer| footer.row_groups());
        if skips_row_groups && groups.clone().count() > 1 {
            return None;
        }
        let largest_group = groups.map(|group| group.num_rows() as usize).max()?;
        let rows = footers.iter().map(|footer| footer.file_metadata().num_rows() as usize);
        let (total, least_rows) = (rows.clone().sum::<usize>(), self.scale.of(LEAST_PIECE_ROWS));
        let are_large = total / wanted >= self.scale.of(LARGE_PIECE_ROWS);
        let piece_rows =
            total.div_ceil(if are_large { wanted } else { self.partitions }).max(least_rows);
        if total < 2 * least_rows || largest_group <= piece_rows {
            return None;
        }
        let pieces = files.into_iter().zip(rows).flat_map(|(file, rows)| {
            let count = ((rows + piece_rows / 2) / piece_rows).max(1);
            (0..count).map(move |piece| {
                let range = rows * piece / count..rows * (piece + 1) / count;
                let selection = RowSelection::from_consecutive_ranges(std::iter::once(range), rows);
                let statistics =
                    file.statistics.as_ref().map(|whole| Arc::new(inexact_rows(whole)));
                PartitionedFile { statistics, ..file.clone() }
                    .with_extension(ParquetRowSelection::new(selection))
            })
        });
        let groups = pieces.collect::<FileGroup>().split_files(self.partitions);
        Some(FileScanConfigBuilder::from(scan.clone()).with_file_groups(groups).build())
    }
}

/// Whether there are several row groups, and their bounds on an integer or time column rise or fall.
fn is_ordered_by(footer: &ParquetMetaData, name: &str) -> bool {
    let least = |group: &RowGroupMetaData| match group
        .columns()
        .iter()
        .find(|chunk| chunk.column_path().parts() == [name])?
        .statistics()?
    {
        Statistics::Int32(values) => values.min_opt().map(|&min| i64::from(min)),
        Statistics::Int64(values) => values.min_opt().copied(),
        _ => None,
    };
    let starts: Vec<_> =
        footer.row_groups().iter().map(least).collect::<Option<_>>().unwrap_or_default();
    starts.len() > 2 && (starts.is_sorted_by(|a, b| a < b) || starts.is_sorted_by(|a, b| a > b))
}

/// The top-k, `min` or `max` above a scan that skips row groups by the bound that it has reached.
/// DataFusion does not do that in a file with a selection of rows.
fn bounding_operator<'a>(ancestors: &[&'a Plan]) -> Option<&'a Plan> {
    let is_bounding = |node: &Plan| {
        node.is::<SortExec>() && node.fetch().is_some()
            || node.is::<AggregateExec>() && !node.dynamic_expressions_produced().is_empty()
    };
    let reads_all = |node: &Plan| node.is::<AggregateExec>() || window_exprs(node).is_some();
    let nearest = ancestors.iter().rev().find(|node| is_bounding(node) || reads_all(node));
    nearest.copied().filter(|node| is_bounding(node))
}

/// The file's bounds hold for each piece of it, but its row count does not.
fn inexact_rows(whole: &datafusion::common::Statistics) -> datafusion::common::Statistics {
    whole.clone().with_num_rows(whole.num_rows.to_inexact())
}
