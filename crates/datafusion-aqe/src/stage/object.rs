//! The objects that a query keeps in `aqe.stage_store`, and their removal.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio::sync::watch;
use url::Url;
use uuid::Uuid;

#[derive(Debug)]
pub(super) struct ObjectTarget {
    store: Arc<dyn ObjectStore>,
    /// Objects are named `<prefix>/aqe-<query>-<number>.arrows`. A folder for each query would be
    /// left behind, empty, on a file system.
    prefix: Path,
    query: Uuid,
    next_number: AtomicUsize,
    /// Has a receiver for each object that is not deleted yet.
    live: watch::Sender<()>,
}

impl ObjectTarget {
    pub fn try_new(runtime: &RuntimeEnv, url: &Url) -> Result<Self> {
        Ok(Self {
            store: runtime.object_store_registry.get_store(url)?,
            prefix: Path::from_url_path(url.path())?,
            query: Uuid::new_v4(),
            next_number: AtomicUsize::new(0),
            live: watch::Sender::new(()),
        })
    }

    pub fn new_object(&self) -> Arc<StageObject> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        Arc::new(StageObject {
            store: Arc::clone(&self.store),
            path: self.prefix.clone().join(format!("aqe-{}-{number}.arrows", self.query)),
            runtime: Handle::current(),
            live: self.live.subscribe(),
        })
    }

    pub fn all_deleted(&self) -> impl Future<Output = ()> + use<> {
        let live = self.live.clone();
        async move { live.closed().await }
    }
}

/// Deleted when dropped.
pub(super) struct StageObject {
    store: Arc<dyn ObjectStore>,
    path: Path,
    runtime: Handle,
    live: watch::Receiver<()>,
}

impl StageObject {
    pub async fn put(self: Arc<Self>, body: Vec<u8>) -> Result<()> {
        // A cancelled request may still land. This task outlives the query, so the delete follows it.
        let put = tokio::spawn(async move { self.store.put(&self.path, body.into()).await });
        put.await.map_err(|e| DataFusionError::ExecutionJoin(Box::new(e)))??;
        Ok(())
    }

    pub async fn get(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        // Not `get_ranges`: it panics if a store returns less than was asked for.
        let mut parts = Vec::with_capacity(ranges.len());
        let runs: Vec<_> = ranges.chunk_by(|a, b| a.end == b.start).collect();
        for run in runs {
            let whole = run[0].start..run[run.len() - 1].end;
            let body = self.store.get_range(&self.path, whole.clone()).await?;
            let within = |at: u64| ((at - whole.start) as usize).min(body.len());
            parts
                .extend(run.iter().map(|range| body.slice(within(range.start)..within(range.end))));
        }
        Ok(parts)
    }
}

impl Drop for StageObject {
    fn drop(&mut self) {
        let (store, path, live) = (Arc::clone(&self.store), self.path.clone(), self.live.clone());
        self.runtime.spawn(async move {
            match store.delete(&path).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => tracing::warn!(%path, %error, "a stage object was left behind"),
            }
            drop(live);
        });
    }
}
