//! The readers that DataFusion's decoder gets. They wrap the scan's own.

use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use object_store::GetOptions;

use super::cache::ColumnCache;
use super::fetcher::{Fetcher, Request, changed};
use crate::common::*;
use crate::compat::debug_text::may_decrypt;
use crate::stats::traffic::Traffic;

/// Where one scan's bytes and columns come from.
#[derive(Clone)]
pub(crate) struct Source {
    pub(super) readers: Arc<dyn ParquetFileReaderFactory>,
    /// If those are known to do no more than read it.
    pub(super) store: Option<Arc<dyn ObjectStore>>,
    pub(super) url: Arc<str>,
    /// `None` for a local disk.
    pub(super) fetcher: Option<Arc<Fetcher>>,
    pub(super) cache: Option<Arc<ColumnCache>>,
    pub(super) traffic: Arc<Traffic>,
    /// Whether a scan will want the same bytes afterwards.
    pub(super) is_for_later: bool,
    /// Whether it has no keys to decrypt with.
    pub(super) is_plain: bool,
    pub(super) is_of_delta: bool,
    /// 0 for the store itself. Someone else's readers may give other bytes for the same path.
    pub(super) origin: usize,
}

/// On each part of a file, so that it is read once even if DataFusion's cache has no room for it.
#[derive(Clone)]
pub(super) struct Footer(pub Arc<ParquetMetaData>);

impl Source {
    pub(super) async fn footer(&self, file: &PartitionedFile) -> Result<Arc<ParquetMetaData>> {
        let hint = file.metadata_size_hint.or(Some(512 << 10));
        let mut reader = self.readers.create_reader(0, file.clone(), hint, &Default::default())?;
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
        Ok(reader.get_metadata(Some(&options)).await?)
    }

    /// `None` for a local disk.
    pub(super) fn fetch(
        &self,
        file: &PartitionedFile,
        ranges: Vec<Range<u64>>,
    ) -> Option<BoxFuture<'static, Result<Vec<Bytes>>>> {
        let key = (Arc::clone(&self.url), file.object_meta.location.clone(), self.origin);
        let fetcher = self.fetcher.as_ref()?;
        Some(fetcher.fetch(key, ranges, self.is_for_later, |range| self.request(file, range)))
    }

    fn request(&self, file: &PartitionedFile, range: Range<u64>) -> Request {
        let Some(store) = self.store.clone() else {
            let (readers, file) = (Arc::clone(&self.readers), file.clone());
            return Box::pin(async move {
                let mut reader = readers.create_reader(0, file, None, &Default::default())?;
                Ok((reader.get_bytes(range).await?, None))
            });
        };
        let listed = file.object_meta.clone();
        Box::pin(async move {
            let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
            let answer = store.get_opts(&listed.location, options).await?;
            if answer.meta.size != listed.size {
                return changed(&listed.location);
            }
            let version = answer.meta.e_tag.clone();
            Ok((answer.bytes().await?, version))
        })
    }
}

/// It holds a request no longer than its readers do, and those are known by this text.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.readers.fmt(f)
    }
}

impl ParquetFileReaderFactory for Source {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let scanned = MetricBuilder::new(metrics).counter("bytes_scanned", partition);
        Ok(Box::new(Reader { source: self.clone(), file, size_hint, scanned }))
    }
}

struct Reader {
    source: Source,
    file: PartitionedFile,
    size_hint: Option<usize>,
    scanned: Count,
}

impl Reader {
    /// One of the scan's own, for one call: it may hold a connection for as long as it lives.
    fn inner(&self) -> ParquetResult<Box<dyn AsyncFileReader + Send>> {
        let (file, metrics) = (self.file.clone(), Default::default());
        let reader = self.source.readers.create_reader(0, file, self.size_hint, &metrics);
        reader.map_err(|error| ParquetError::External(Box::new(error)))
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.get_byte_ranges(vec![range]).map_ok(|mut all| all.pop().unwrap_or_default()).boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.scanned.add(ranges.iter().map(|it| it.end.saturating_sub(it.start) as usize).sum());
        match self.source.fetch(&self.file, ranges.clone()) {
            Some(bytes) => bytes.map_err(|error| ParquetError::External(Box::new(error))).boxed(),
            None => async move { self.inner()?.get_byte_ranges(ranges).await }.boxed(),
        }
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        Box::pin(async move {
            match self.file.extensions.get().filter(|_| !may_decrypt(&options)) {
                Some(Footer(footer)) => Ok(Arc::clone(footer)),
                None => self.inner()?.get_metadata(options).await,
            }
        })
    }
}
