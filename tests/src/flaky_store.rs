//! A store in memory whose reads can be throttled, and whose deletes can be held up.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::prelude::SessionContext;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use tokio::sync::RwLock;

#[derive(Debug, Default)]
pub struct FlakyStore {
    inner: InMemory,
    /// Counts down with each read. The one that takes it to zero is throttled.
    pub reads_to_throttle: AtomicUsize,
    /// Deletes wait while this is locked.
    pub deletes: Arc<RwLock<()>>,
    /// For each request that reads, writes or deletes.
    pub callers_had_tenant: Mutex<Vec<bool>>,
}

impl FlakyStore {
    pub fn register(ctx: &SessionContext, url: &str) -> Arc<Self> {
        let store = Arc::new(Self::default());
        ctx.register_object_store(&url.parse().unwrap(), Arc::clone(&store) as _);
        store
    }

    fn note_caller(&self) {
        self.callers_had_tenant.lock().unwrap().push(crate::hosts::HAS_TENANT.try_get().is_ok());
    }
}

impl fmt::Display for FlakyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FlakyStore")
    }
}

#[async_trait]
impl ObjectStore for FlakyStore {
    async fn put_opts(&self, path: &Path, body: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.note_caller();
        self.inner.put_opts(path, body, how).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.note_caller();
        self.inner.put_multipart_opts(path, how).await
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        self.note_caller();
        match self.reads_to_throttle.fetch_update(SeqCst, SeqCst, |reads| reads.checked_sub(1)) {
            Ok(1) => Err(Error::Generic { store: "flaky", source: "slow down".into() }),
            _ => self.inner.get_opts(path, how).await,
        }
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.note_caller();
        let deletes = Arc::clone(&self.deletes);
        let allowed = paths.then(move |path| {
            let turn = Arc::clone(&deletes).read_owned();
            async move {
                drop(turn.await);
                path
            }
        });
        self.inner.delete_stream(allowed.boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, how).await
    }
}
