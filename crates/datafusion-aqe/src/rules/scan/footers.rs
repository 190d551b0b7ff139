//! What the footers that planning has read say of a Parquet scan. Nothing is fetched.

use std::sync::Arc;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::parquet::file::metadata::ParquetMetaData;

use crate::plan::scan::Scan;
use crate::rules::rule::Site;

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
    /// `None` at planning.
    pub(super) fn at(site: &Site) -> Option<Self> {
        site.context?.measure.footers().map(Self)
    }

    /// `None` too if its provider has chosen a part of the file.
    pub(super) fn of(&self, file: &PartitionedFile) -> Option<Arc<ParquetMetaData>> {
        self.of_whole(file).filter(|_| file.range.is_none() && file.extensions.is_empty())
    }

    pub(super) fn of_whole(&self, file: &PartitionedFile) -> Option<Arc<ParquetMetaData>> {
        let cached = self.0.get(&file.object_meta.location)?;
        let footer = cached.file_metadata.as_any().downcast_ref::<CachedParquetMetaData>()?;
        cached.is_valid_for(&file.object_meta).then(|| footer.parquet_metadata().clone())
    }

    /// Of the columns with these names, by the scan's first row group.
    pub(super) fn cost_of(&self, scan: &Scan, names: &[&str]) -> Option<ColumnCost> {
        let footer = self.of_whole(scan.files().next()?)?;
        let group = footer.row_groups().first()?;
        let (mut cost, rows) = (ColumnCost::default(), group.num_rows().max(1) as f64);
        for chunk in group.columns() {
            if chunk
                .column_path()
                .parts()
                .first()
                .is_some_and(|root| names.contains(&root.as_str()))
            {
                cost.stored_bytes += chunk.compressed_size() as f64 / rows;
                cost.decoding += chunk.uncompressed_size() as f64 / rows + BYTES_FOR_A_VALUE;
            }
        }
        Some(cost)
    }
}
