//! What the footers that planning has read say of a Parquet scan. Nothing is fetched.

use datafusion::datasource::physical_plan::parquet::{
    PagePruningAccessPlanFilter, ParquetAccessPlan, ParquetFileMetrics, RowGroupAccess,
    RowGroupAccessPlanFilter,
};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_optimizer::pruning::PruningPredicate;

use super::skipping::rows_of;
use crate::plan::source::cached_footer;
use crate::rules::prelude::*;

/// A value takes about as long to decode as this many more bytes, however well it is packed.
const BYTES_FOR_A_VALUE: f64 = 2.0;

pub(super) struct Footers(Arc<FileMetadataCache>);

/// For each row of a scan, on average.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ColumnCost {
    pub stored_bytes: f64,
    pub decoding: f64,
}

impl Footers {
    pub(super) fn at(site: &Site) -> Option<Self> {
        site.context.map_or_else(|| site.footers.cloned(), |it| it.measure.footers()).map(Self)
    }

    /// `None` too if its provider has chosen a part of the file.
    pub(super) fn of(&self, file: &PartitionedFile) -> Option<Arc<ParquetMetaData>> {
        self.of_whole(file).filter(|_| file.range.is_none() && file.extensions.is_empty())
    }

    pub(super) fn of_whole(&self, file: &PartitionedFile) -> Option<Arc<ParquetMetaData>> {
        cached_footer(&*self.0, file)
    }

    /// The rows of `file` in the row groups and pages that `predicate` cannot skip.
    pub(super) fn rows_left(
        &self,
        file: &PartitionedFile,
        schema: &SchemaRef,
        predicate: &Expr,
        pruning: &PruningPredicate,
    ) -> Option<usize> {
        let (footer, metrics) =
            (self.of(file)?, ParquetFileMetrics::new(0, "", &Default::default()));
        let (groups, columns) = (footer.row_groups(), footer.file_metadata().schema_descr());
        let mut left = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
        left.prune_by_statistics(schema, columns, groups, pruning, &metrics);
        let mut left = left.build();
        // Pages matter only to a lookup, and take longer to test.
        if left.row_group_index_iter().count() <= 2 {
            let pages = PagePruningAccessPlanFilter::new(predicate, Arc::clone(schema));
            left = pages.prune_plan_with_page_index(left, schema, columns, &footer, &metrics);
        }
        let rows = left.inner().iter().zip(groups).map(|(access, group)| match access {
            RowGroupAccess::Skip => 0,
            RowGroupAccess::Scan => group.num_rows() as usize,
            RowGroupAccess::Selection(rows) => rows.row_count(),
        });
        Some(rows.sum())
    }

    /// Of the columns with these names, by the scan's first row group.
    pub(super) fn cost_of(&self, scan: &Scan, names: &[&str]) -> Option<ColumnCost> {
        let first = scan.files().next()?;
        let Some(footer) = self.of_whole(first) else {
            return cost_by_statistics(scan, first, names);
        };
        let group = footer.row_groups().first()?;
        let (mut cost, rows) = (ColumnCost::default(), group.num_rows().max(1) as f64);
        for chunk in group.columns() {
            let root = chunk.column_path().parts().first();
            if root.is_some_and(|root| names.contains(&root.as_str())) {
                cost.stored_bytes += chunk.compressed_size() as f64 / rows;
                cost.decoding += chunk.uncompressed_size() as f64 / rows + BYTES_FOR_A_VALUE;
            }
        }
        Some(cost)
    }
}

/// For a file whose footer the cache has dropped. Its statistics keep each column's size.
fn cost_by_statistics(scan: &Scan, file: &PartitionedFile, names: &[&str]) -> Option<ColumnCost> {
    let known = file.statistics.as_ref()?;
    let rows = rows_of(file)?.max(1) as f64;
    let sizes = known
        .column_statistics
        .iter()
        .map(|it| it.byte_size.get_value().copied().unwrap_or(0) as f64);
    let (all, fields) = (sizes.clone().sum::<f64>().max(1.0), scan.config.file_schema().fields());
    let mut cost = ColumnCost::default();
    for (bytes, _) in sizes.zip(fields).filter(|(_, field)| names.contains(&field.name().as_str()))
    {
        cost.stored_bytes += bytes / all * file.object_meta.size as f64 / rows;
        cost.decoding += bytes / rows + BYTES_FOR_A_VALUE;
    }
    Some(cost)
}
