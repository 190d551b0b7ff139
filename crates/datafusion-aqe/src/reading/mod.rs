//! How a query reads Parquet from an object store, or from the column cache.
//!
//! DataFusion still opens, skips and decodes. A [`ReadAheadExec`] has it do so for several row groups
//! at once, and the [`Source`] beneath it shares their requests among all scans of the query.

mod cache;
mod cached_part;
mod exec;
mod fetcher;
mod pace;
mod parts;
mod source;
mod warm_up;

use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;

pub(crate) use cache::forget_dead_runtimes;
pub(crate) use exec::{Manner, ReadAheadExec};
pub(crate) use pace::round_trip;
pub(crate) use parts::OnOpen;

use crate::config::AdaptiveOptions;
use crate::memory::Broker;
use crate::plan::names::TableNames;
use crate::plan::source::{
    as_bare_file_scan, as_parquet, files, has_own_parquet_reader, is_remote,
};
use crate::stats::traffic::Traffic;
use cache::ColumnCache;
use fetcher::Fetcher;
use source::Source;

use crate::plan::prelude::*;

/// What the scans of one query share.
pub(crate) struct Reads {
    runtime: Arc<RuntimeEnv>,
    tables: Arc<TableNames>,
    /// `None` if it is not to read ahead.
    fetcher: Option<Arc<Fetcher>>,
    cache: Option<Arc<ColumnCache>>,
    traffic: Arc<Traffic>,
    others_readers: Mutex<Vec<Arc<dyn ParquetFileReaderFactory>>>,
    /// They are cancelled with the query's last stage.
    warming_up: Mutex<Vec<BoxFuture<'static, Result<()>>>>,
}

impl Reads {
    /// `broker` is that of the whole pool.
    pub fn new(
        ctx: &TaskContext,
        options: &AdaptiveOptions,
        tables: Arc<TableNames>,
        broker: Option<Arc<Broker>>,
        traffic: Arc<Traffic>,
    ) -> Self {
        let (runtime, size) = (ctx.runtime_env(), options.column_cache_size.bytes());
        let fetcher = || Arc::new(Fetcher::new(ctx.memory_pool(), Arc::clone(&traffic)));
        Self {
            fetcher: options.enable_read_ahead.then(fetcher),
            cache: (size > 0).then(|| ColumnCache::of(&runtime, size, broker)),
            warming_up: Mutex::default(),
            others_readers: Mutex::default(),
            runtime,
            tables,
            traffic,
        }
    }

    /// `None` unless `leaf` is a scan of Parquet. `is_of_delta` if Delta Lake has planned it.
    fn source<'a>(
        &self,
        leaf: &'a Plan,
        is_of_delta: bool,
    ) -> Option<(&'a FileScanConfig, Source)> {
        let scan = as_bare_file_scan(leaf)?;
        let parquet = as_parquet(scan)?;
        let store = self.runtime.object_store(&scan.object_store_url).ok()?;
        let readers = parquet.parquet_file_reader_factory().cloned();
        // Anyone else's readers may have another store, with other rights.
        let reads_that_store = readers.is_none()
            || has_own_parquet_reader(scan) && (is_of_delta || self.tables.is_listed(leaf));
        let crypto = &parquet.table_parquet_options().crypto;
        let is_plain = crypto.file_decryption.is_none() && crypto.factory_id.is_none();
        let is_read_as_stored = is_of_delta || scan.expr_adapter_factory.is_none();
        let origin = readers.as_ref().filter(|_| !reads_that_store).map_or(0, |own| {
            // Kept, so that no other gets its address.
            self.others_readers.lock().push(Arc::clone(own));
            Arc::as_ptr(own).addr()
        });
        let source = Source {
            origin,
            is_of_delta,
            readers: readers.unwrap_or_else(|| {
                Arc::new(DefaultParquetFileReaderFactory::new(Arc::clone(&store)))
            }),
            store: reads_that_store.then_some(store),
            url: scan.object_store_url.as_str().into(),
            fetcher: self.fetcher.clone().filter(|_| is_remote(scan)),
            cache: self.cache.clone().filter(|_| reads_that_store && is_plain && is_read_as_stored),
            traffic: Arc::clone(&self.traffic),
            is_for_later: false,
            is_plain,
        };
        Some((scan, source))
    }

    /// `leaf` as it is to run, if that differs. No rule may see it afterwards.
    pub fn scan(&self, leaf: &Plan, manner: Manner) -> Option<Plan> {
        let (scan, mut source) = self.source(leaf, manner.is_of_delta)?;
        let needs_parts =
            source.cache.is_some() || files(scan).any(|it| it.extensions.contains::<OnOpen>());
        if !needs_parts && source.fetcher.is_none() {
            return None;
        }
        source.is_for_later = manner.is_sample;
        let (source, mut changed) = (Arc::new(source), scan.clone());
        let parquet = as_parquet(scan)?.clone();
        changed.file_source = Arc::new(parquet.with_parquet_file_reader_factory(source.clone()));
        let changed = DataSourceExec::from_data_source(changed);
        let is_in_parts =
            scan.limit.is_none() && source.is_plain && (needs_parts || !manner.is_sample);
        Some(if is_in_parts { ReadAheadExec::over(changed, source, manner) } else { changed })
    }
}
