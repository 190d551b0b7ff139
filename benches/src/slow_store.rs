//! The local disk as a remote store: each request waits, and is counted.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Debug)]
pub struct SlowStore {
    disk: LocalFileSystem,
    latency: Duration,
    /// Of each request. `None` for no limit.
    bytes_a_second: Option<f64>,
    requests: AtomicU64,
    bytes_read: AtomicU64,
    /// Each read holds a copy while it waits.
    reads: Arc<()>,
    most_at_once: AtomicUsize,
}

impl SlowStore {
    pub fn new(latency: Duration) -> Self {
        let (disk, bytes_a_second) = (LocalFileSystem::new(), None);
        Self {
            disk,
            latency,
            bytes_a_second,
            requests: 0.into(),
            bytes_read: 0.into(),
            reads: Arc::default(),
            most_at_once: 0.into(),
        }
    }

    pub fn with_rate(self, megabytes_a_second: Option<f64>) -> Self {
        Self { bytes_a_second: megabytes_a_second.map(|rate| rate * 1e6), ..self }
    }

    /// Since this was last asked.
    pub fn take_requests(&self) -> u64 {
        self.requests.swap(0, Ordering::Relaxed)
    }

    /// Since this was last asked.
    pub fn take_bytes_read(&self) -> u64 {
        self.bytes_read.swap(0, Ordering::Relaxed)
    }

    pub fn take_most_at_once(&self) -> usize {
        self.most_at_once.swap(0, Ordering::Relaxed)
    }

    fn request(&self) -> impl Future<Output = ()> + use<> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(self.latency)
    }
}

impl fmt::Display for SlowStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SlowStore")
    }
}

/// `get_ranges` is left to its default, which merges near ranges as the cloud stores do.
#[async_trait]
impl ObjectStore for SlowStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.request().await;
        self.disk.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.request().await;
        self.disk.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let read = Arc::clone(&self.reads);
        self.most_at_once.fetch_max(Arc::strong_count(&read) - 1, Ordering::Relaxed);
        self.request().await;
        let is_head = options.head;
        let result = self.disk.get_opts(path, options).await?;
        let bytes = if is_head { 0 } else { result.range.end - result.range.start };
        self.bytes_read.fetch_add(bytes, Ordering::Relaxed);
        if let Some(rate) = self.bytes_a_second {
            tokio::time::sleep(Duration::from_secs_f64(bytes as f64 / rate)).await;
        }
        Ok(result)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.disk.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (request, listing) = (self.request(), self.disk.list(prefix));
        stream::once(async move {
            request.await;
            Result::<_>::Ok(listing)
        })
        .try_flatten()
        .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request().await;
        self.disk.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.request().await;
        self.disk.copy_opts(from, to, options).await
    }
}
