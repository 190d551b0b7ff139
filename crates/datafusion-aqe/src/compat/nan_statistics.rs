//! Parquet's bounds leave NaN out, and its footers do not say whether there is one
//! (apache/datafusion#15812). DataFusion trusts
//! them all the same: to skip rows, to answer a `max`, and to replace a column with a constant.
//!
//! Here a float column's bounds count only once it is known to hold no NaN. The first scan that would
//! skip by them reads the column to find out, once for each version of a file.

use std::collections::BTreeSet;

use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, TableReference};
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheKey, CacheValue};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use crate::plan::prelude::*;
use crate::plan::source::{as_bare_file_scan, as_parquet, files};

/// It holds only verdicts, so sessions can share it. This is room for some 80,000 columns of files.
static FINDINGS: LazyLock<DefaultCache<FileColumn, Findings>> =
    LazyLock::new(|| DefaultCache::new(16 << 20));

/// A hash of a store, a version of a file in it, and a column's name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct FileColumn([u64; 2]);

impl FileColumn {
    fn of(store: &str, file: &PartitionedFile, column: &str) -> Self {
        use std::hash::{BuildHasher, RandomState};
        static HASHERS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        let meta = &file.object_meta;
        let version = (meta.size, meta.last_modified, &meta.e_tag, &meta.version);
        Self(HASHERS.each_ref().map(|it| it.hash_one((store, &meta.location, version, column))))
    }
}

impl CacheKey for FileColumn {
    fn size(&self) -> usize {
        200
    }

    fn table_ref(&self) -> Option<&TableReference> {
        None
    }
}

/// For each row group, whether it holds a NaN. The scans of a file's parts each fill in their own.
#[derive(Clone)]
struct Findings(Arc<Mutex<Vec<Option<bool>>>>);

impl CacheValue for Findings {
    fn size(&self) -> usize {
        self.0.lock().len()
    }
}

fn is_clean(scan: &FileScanConfig, file: &PartitionedFile, column: usize) -> bool {
    let name = scan.file_schema().field(column).name();
    let found = FINDINGS.get(&FileColumn::of(scan.object_store_url.as_str(), file, name));
    found.is_some_and(|found| found.0.lock().iter().all(|it| *it == Some(false)))
}

/// A scan of Parquet, and the float columns of its files that it reads.
fn with_floats(node: &Plan) -> Option<(&FileScanConfig, &ParquetSource, Vec<usize>)> {
    let scan = as_bare_file_scan(node)?;
    let source = as_parquet(scan)?;
    let given = scan.file_source.projection()?.column_indices();
    let read = given
        .into_iter()
        .chain(scan.file_source.filter().iter().flat_map(columns_of).collect_vec());
    let is_float = |at: &usize| {
        let field = scan.file_schema().fields().get(*at);
        field.is_some_and(|it| values_of(it.data_type()).is_floating())
    };
    let floats = read.filter(is_float).sorted().dedup().collect_vec();
    (!floats.is_empty()).then_some((scan, source, floats))
}

fn is_constant(column: &ColumnStatistics) -> bool {
    column.min_value.get_value().is_some() && column.min_value == column.max_value
}

/// The bounds still serve as estimates, unless they make it a constant.
fn doubt(column: &mut ColumnStatistics) {
    let keeps = !is_constant(column);
    for bound in [&mut column.min_value, &mut column.max_value] {
        *bound = if keeps { bound.clone().to_inexact() } else { Precision::Absent };
    }
}

/// What a raw scan tells the rules.
pub(super) fn with_honest_bounds(node: &Plan) -> Result<Option<Plan>> {
    let Some((scan, _, mut floats)) = with_floats(node) else { return Ok(None) };
    floats.retain(|&at| !files(scan).all(|file| is_clean(scan, file, at)));
    if floats.is_empty() {
        return Ok(None);
    }
    let mut known = scan.statistics();
    let columns = known.column_statistics.iter_mut().enumerate();
    columns.filter(|(at, _)| floats.contains(at)).for_each(|(_, column)| doubt(column));
    let honest = FileScanConfigBuilder::from(scan.clone()).with_statistics(known).build();
    Ok(Some(DataSourceExec::from_data_source(honest)))
}

/// What an optimized scan tells its reader.
pub(super) fn checked(node: &Plan) -> Result<Option<Plan>> {
    let Some((scan, source, floats)) = with_floats(node) else { return Ok(None) };
    let tested = scan.file_source.filter().map(|it| columns_of(&it)).unwrap_or_default();
    let (mut names, mut is_changed) = (BTreeSet::new(), false);
    let mut checked_file = |file: &PartitionedFile| {
        let mut file = file.clone();
        for &at in &floats {
            let known = file.statistics.as_ref().and_then(|it| it.column_statistics.get(at));
            let is_used = tested.contains(&at) || known.is_some_and(is_constant);
            if !is_used || is_clean(scan, &file, at) {
                continue;
            }
            is_changed = true;
            names.extend(tested.contains(&at).then(|| scan.file_schema().field(at).name().clone()));
            let known = file.statistics.as_mut().map(Arc::make_mut);
            known.and_then(|it| it.column_statistics.get_mut(at)).into_iter().for_each(doubt);
        }
        file
    };
    let groups = scan.file_groups.iter().map(|group| group.iter().map(&mut checked_file).collect());
    let groups = groups.collect();
    if !is_changed {
        return Ok(None);
    }
    let mut checked = scan.clone();
    checked.file_groups = groups;
    if !names.is_empty() {
        let store = scan.object_store_url.to_string();
        checked.file_source = Arc::new(match source.parquet_file_reader_factory() {
            Some(inner) => source.clone().with_parquet_file_reader_factory(Arc::new(Checker {
                inner: Arc::clone(inner),
                store,
                names: Arc::new(names),
            })),
            None => without_pruning(source),
        });
    }
    Ok(Some(DataSourceExec::from_data_source(checked)))
}

/// For a scan that makes its reader only as it runs.
fn without_pruning(source: &ParquetSource) -> ParquetSource {
    let mut options = source.table_parquet_options().clone();
    (options.global.pruning, options.global.enable_page_index) = (false, false);
    source.clone().with_table_parquet_options(options)
}

#[derive(Clone)]
struct Checker {
    inner: Arc<dyn ParquetFileReaderFactory>,
    store: String,
    /// Of the float columns that the scan may skip by.
    names: Arc<BTreeSet<String>>,
}

/// It holds a request just when its readers do, and those are known by this text.
impl fmt::Debug for Checker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl ParquetFileReaderFactory for Checker {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let inner = self.inner.create_reader(partition, file.clone(), size_hint, metrics)?;
        Ok(Box::new(CheckedReader { inner, checker: self.clone(), file }))
    }
}

impl Checker {
    /// `footer` without the bounds of each column chunk that holds a NaN.
    async fn mended(
        &self,
        file: &PartitionedFile,
        footer: Arc<ParquetMetaData>,
        options: ArrowReaderOptions,
    ) -> ParquetResult<Arc<ParquetMetaData>> {
        let mut with_nan = Vec::new();
        for (leaf, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let [name] = column.path().parts() else { continue };
            if !self.names.contains(name) {
                continue;
            }
            let key = FileColumn::of(&self.store, file, name);
            let found = FINDINGS.get(&key).unwrap_or_else(|| {
                let found = Findings(Arc::new(Mutex::new(vec![None; footer.num_row_groups()])));
                FINDINGS.put(&key, found.clone());
                found
            });
            let groups = footer.row_groups().iter().enumerate();
            for (group, _) in groups.filter(|(at, group)| is_read(file, *at, group)) {
                let known = found.0.lock().get(group).copied().flatten();
                let has_nan = match known {
                    Some(has_nan) => has_nan,
                    None => self.has_nan(file, &footer, &options, group, leaf).await?,
                };
                found.0.lock().get_mut(group).into_iter().for_each(|it| *it = Some(has_nan));
                with_nan.extend(has_nan.then_some((group, leaf)));
            }
        }
        if with_nan.is_empty() { Ok(footer) } else { without_bounds(footer, &with_nan) }
    }

    async fn has_nan(
        &self,
        file: &PartitionedFile,
        footer: &Arc<ParquetMetaData>,
        options: &ArrowReaderOptions,
        group: usize,
        leaf: usize,
    ) -> ParquetResult<bool> {
        let reader = self.inner.create_reader(0, file.clone(), None, &Default::default());
        let reader: Box<dyn AsyncFileReader> =
            reader.map_err(|error| ParquetError::External(Box::new(error)))?;
        let known = ArrowReaderMetadata::try_new(Arc::clone(footer), options.clone())?;
        let column = ProjectionMask::leaves(known.parquet_schema(), [leaf]);
        let mut batches = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, known)
            .with_projection(column)
            .with_row_groups(vec![group])
            .with_batch_size(8192)
            .build()?;
        while let Some(batch) = batches.try_next().await? {
            for values in
                batch.columns().iter().filter(|it| values_of(it.data_type()).is_floating())
            {
                let values = cast(values, &DataType::Float64)?;
                let values = values.as_primitive::<Float64Type>();
                // What lies beneath a NULL may be a NaN too.
                if values.values().iter().fold(false, |any, value| any | value.is_nan())
                    && values.iter().flatten().any(f64::is_nan)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

fn is_read(file: &PartitionedFile, at: usize, group: &RowGroupMetaData) -> bool {
    let first = group.columns().first();
    let start = first.map(|it| it.dictionary_page_offset().unwrap_or(it.data_page_offset()));
    let chosen = file.extensions.get::<ParquetAccessPlan>();
    file.range.as_ref().zip(start).is_none_or(|(range, start)| range.contains(start))
        && chosen.is_none_or(|it| it.inner().get(at).is_none_or(|it| it.should_scan()))
}

fn without_bounds(
    footer: Arc<ParquetMetaData>,
    chunks: &[(usize, usize)],
) -> ParquetResult<Arc<ParquetMetaData>> {
    let mut footer = Arc::unwrap_or_clone(footer).into_builder();
    let mut groups = footer.take_row_groups();
    for &(group, leaf) in chunks {
        let chunk = &mut groups[group].columns_mut()[leaf];
        let bare = chunk.clone().into_builder().clear_statistics();
        *chunk = bare.set_column_index_offset(None).set_column_index_length(None).build()?;
    }
    // The reader loads the other chunks' page bounds again if it wants them.
    Ok(Arc::new(footer.set_row_groups(groups).set_column_index(None).build()))
}

struct CheckedReader {
    inner: Box<dyn AsyncFileReader + Send>,
    checker: Checker,
    file: PartitionedFile,
}

impl AsyncFileReader for CheckedReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.inner.get_bytes(range)
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.inner.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        async move {
            let footer = self.inner.get_metadata(options).await?;
            self.checker.mended(&self.file, footer, options.cloned().unwrap_or_default()).await
        }
        .boxed()
    }
}
