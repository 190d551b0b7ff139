//! What can be known about a plan's leaves without reading them.

use datafusion::datasource::memory::MemorySourceConfig;
#[cfg(feature = "parquet")]
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::physical_plan::{ArrowSource, CsvSource, JsonSource};
use datafusion::functions_table::generate_series::{Empty, GenericSeriesState, TimestampValue};
use datafusion::logical_expr::ExpressionPlacement;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::projection::ProjectionExpr;
use object_store::memory::InMemory;

use super::names::TableNames;
use super::text_source::TextSource;
use super::{is_wrapper, select};
use crate::compat::debug_text::start_of_debug;
use crate::plan::prelude::*;

pub(crate) fn as_file_scan(plan: &Plan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// A file scan that may be built again with other files or filters.
pub(crate) fn as_bare_file_scan(plan: &Plan) -> Option<&FileScanConfig> {
    as_file_scan(plan).filter(|_| !is_wrapper(plan))
}

pub(crate) fn files(scan: &FileScanConfig) -> impl Iterator<Item = &PartitionedFile> + Clone {
    scan.file_groups.iter().flat_map(|group| group.files())
}

/// Of the files, or of the ranges of them that it reads.
pub(crate) fn stored_bytes(scan: &FileScanConfig) -> u64 {
    files(scan).map(PartitionedFile::effective_size).fold(0, u64::saturating_add)
}

#[cfg(feature = "parquet")]
pub(crate) fn as_parquet(scan: &FileScanConfig) -> Option<&ParquetSource> {
    scan.file_source.downcast_ref()
}

pub(crate) fn as_memory_scan(plan: &Plan) -> Option<&MemorySourceConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// A scan of files or memory, or of a table that is stated to be repeatable. Any other source may be readable only once.
pub(crate) fn is_scan(plan: &Plan) -> bool {
    // A pipe is listed as a file of no size.
    let has_size = |scan| files(scan).any(|file| file.object_meta.size > 0);
    as_file_scan(plan).is_some_and(has_size)
        || as_memory_scan(plan).is_some()
        || plan.downcast_ref::<TableScanExec>().is_some_and(|scan| scan.read.allows.is_repeatable)
}

/// `JsonSource` does not tell. But it refuses to open a part of an array, before it reads anything.
pub(crate) fn is_json_array(scan: &FileScanConfig) -> bool {
    files(scan).next().filter(|_| scan.file_source.is::<JsonSource>()).is_some_and(|file| {
        let source = scan.file_source.with_batch_size(1);
        let opener = source.create_file_opener(Arc::new(InMemory::new()), scan, 0);
        opener.and_then(|opener| opener.open(file.clone().with_range(0, 1))).is_err()
    })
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

/// Whether it is a remote scan that reads on from one response, as those of text do.
pub(crate) fn keeps_request_open(plan: &Plan) -> bool {
    match plan.downcast_ref::<TableScanExec>() {
        Some(scan) => nodes(&scan.plan).any(keeps_request_open),
        None => as_file_scan(plan)
            .is_some_and(|it| is_remote(it) && it.file_source.file_type() != "parquet"),
    }
}

/// Whether it is `range` or `generate_series`. Anyone else's generator may hold a connection.
pub(crate) fn is_series(exec: &LazyMemoryExec) -> bool {
    exec.generators().iter().all(|generator| {
        let generator = generator.read();
        let any = generator.as_any();
        any.is::<GenericSeriesState<i64>>()
            || any.is::<GenericSeriesState<TimestampValue>>()
            || any.is::<Empty>()
    })
}

/// Whether the store at `url` is object_store's own disk or memory, and not a wrapper that may limit it.
pub(crate) fn has_plain_store(url: &Url, runtime: &RuntimeEnv) -> bool {
    let store = runtime.object_store_registry.get_store(url);
    store.is_ok_and(|store| names_plain_store(&start_of_debug(&store)))
}

/// Whether DataFusion's own reader reads it, straight from disk or memory.
pub(crate) fn reads_plain_files(scan: &FileScanConfig, runtime: &RuntimeEnv) -> bool {
    let source = &scan.file_source;
    let is_registered_plain = || has_plain_store(scan.object_store_url.as_ref(), runtime);
    let is_plain = match parquet_store(scan) {
        Some(ParquetStore::Own(store)) => names_plain_store(&store),
        Some(ParquetStore::Registered) => is_registered_plain(),
        None => {
            let is_text =
                source.is::<CsvSource>() || source.is::<JsonSource>() || source.is::<TextSource>();
            (is_text || source.is::<ArrowSource>()) && is_registered_plain()
        }
    };
    // A pipe is listed as a file of no size, and its writer waits for its reader.
    is_plain && files(scan).all(|file| file.object_meta.size > 0)
}

/// Whether DataFusion's own Parquet reader reads it. That ends each request before it gives a batch.
pub(crate) fn has_own_parquet_reader(scan: &FileScanConfig) -> bool {
    parquet_store(scan).is_some()
}

#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
enum ParquetStore {
    Registered,
    /// Its readers were given one, whose debug form starts so.
    Own(String),
}

/// `None` for another format, and for someone else's readers.
#[cfg(feature = "parquet")]
fn parquet_store(scan: &FileScanConfig) -> Option<ParquetStore> {
    let Some(readers) = as_parquet(scan)?.parquet_file_reader_factory() else {
        return Some(ParquetStore::Registered);
    };
    let text = start_of_debug(readers);
    let (kind, store) = text.split_once("ParquetFileReaderFactory { store: ")?;
    matches!(kind, "Cached" | "Default").then(|| ParquetStore::Own(store.to_owned()))
}

#[cfg(not(feature = "parquet"))]
fn parquet_store(_: &FileScanConfig) -> Option<ParquetStore> {
    None
}

fn names_plain_store(debug: &str) -> bool {
    debug.starts_with("LocalFileSystem { config") || debug.starts_with("InMemory { storage")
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

/// The footer of `file`, if DataFusion's cache has that of this version.
#[cfg(feature = "parquet")]
pub(crate) fn cached_footer(
    cache: &datafusion::execution::cache::cache_manager::FileMetadataCache,
    file: &PartitionedFile,
) -> Option<Arc<datafusion::parquet::file::metadata::ParquetMetaData>> {
    use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
    let cached = cache.get(&file.object_meta.location)?;
    let footer = cached.file_metadata.as_any().downcast_ref::<CachedParquetMetaData>()?;
    cached.is_valid_for(&file.object_meta).then(|| footer.parquet_metadata().clone())
}
