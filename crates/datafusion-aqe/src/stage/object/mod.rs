//! The objects that a query keeps in `aqe.stage_store`, and their removal.

mod patience;
#[cfg(feature = "cluster")]
mod shared;

use futures::future::try_join_all;
use object_store::path::Path;
use tokio::runtime::Handle;
use tokio::sync::watch;
use uuid::Uuid;

use super::tasks::spawn_detached;
use patience::Deletions;

use crate::common::*;

const STORE_ERROR: &str = "aqe.stage_store";

/// Whether the stage store caused `error`. That is the operator's to mend, so it is never hidden.
pub(crate) fn is_stage_store_error(error: &DataFusionError) -> bool {
    match error {
        DataFusionError::Context(context, _) if context == STORE_ERROR => true,
        DataFusionError::Context(_, inner) => is_stage_store_error(inner),
        DataFusionError::Shared(inner) => is_stage_store_error(inner),
        _ => false,
    }
}

pub(crate) fn store_error(cause: impl Into<DataFusionError>) -> DataFusionError {
    cause.into().context(STORE_ERROR)
}

#[derive(Debug)]
pub(crate) struct ObjectTarget {
    store: Arc<dyn ObjectStore>,
    /// Objects are named `<prefix>/aqe-<writer>-<number>.arrows`. A folder for each query would be
    /// left behind, empty, on a file system.
    prefix: Path,
    writer: Uuid,
    next_number: AtomicUsize,
    /// Has a receiver for each object that is not deleted yet.
    live: watch::Sender<()>,
    deletions: Deletions,
}

impl ObjectTarget {
    pub fn try_new(runtime: &RuntimeEnv, url: &Url) -> Result<Self> {
        Ok(Self {
            store: runtime.object_store_registry.get_store(url).map_err(store_error)?,
            prefix: Path::from_url_path(url.path()).map_err(store_error)?,
            writer: Uuid::new_v4(),
            next_number: AtomicUsize::new(0),
            live: watch::Sender::new(()),
            deletions: Deletions::default(),
        })
    }

    pub fn new_object(&self) -> Arc<StageObject> {
        let number = self.next_number.fetch_add(1, Relaxed);
        self.object(self.prefix.clone().join(format!("aqe-{}-{number}.arrows", self.writer)), true)
    }

    fn object(&self, path: Path, is_owned: bool) -> Arc<StageObject> {
        Arc::new(StageObject {
            store: Arc::clone(&self.store),
            path,
            is_owned: is_owned.into(),
            runtime: Handle::current(),
            live: self.live.subscribe(),
            deletions: self.deletions.clone(),
        })
    }

    /// Ends when every object is deleted, or when the store has stopped deleting.
    pub fn deleted_or_stalled(&self) -> impl Future<Output = ()> + use<> {
        self.deletions.clone().wait_for(self.all_deleted())
    }

    fn all_deleted(&self) -> impl Future<Output = ()> + use<> {
        let live = self.live.clone();
        async move { live.closed().await }
    }
}

pub(crate) struct StageObject {
    store: Arc<dyn ObjectStore>,
    path: Path,
    /// Whether dropping this deletes it. A task only borrows what it reads.
    is_owned: AtomicBool,
    runtime: Handle,
    live: watch::Receiver<()>,
    deletions: Deletions,
}

impl StageObject {
    pub async fn put(self: Arc<Self>, body: Vec<u8>) -> Result<()> {
        // A cancelled request may still land. This task outlives the query, so the delete follows it.
        let put = spawn_detached(async move { self.store.put(&self.path, body.into()).await });
        let put = put.await.map_err(store_error)?;
        put.map(drop).map_err(store_error)
    }

    pub async fn get(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        // Not `get_ranges`: it panics if a store returns less than was asked for.
        let fetch = async |run: &[Range<u64>]| {
            let whole = run[0].start..run[run.len() - 1].end;
            let body = self.store.get_range(&self.path, whole.clone()).await?;
            let within = |at: u64| ((at - whole.start) as usize).min(body.len());
            let parts = run.iter().map(|range| body.slice(within(range.start)..within(range.end)));
            Ok::<Vec<_>, object_store::Error>(parts.collect())
        };
        let runs: Vec<_> = ranges.chunk_by(|a, b| a.end == b.start).map(fetch).collect();
        Ok(try_join_all(runs).await.map_err(store_error)?.concat())
    }
}

async fn delete(store: &dyn ObjectStore, path: &Path, deletions: &Deletions) {
    match store.delete(path).await {
        Ok(()) | Err(object_store::Error::NotFound { .. }) => deletions.count_one(),
        Err(error) => tracing::warn!(%path, %error, "a stage object was left behind"),
    }
}

impl Drop for StageObject {
    fn drop(&mut self) {
        if !*self.is_owned.get_mut() {
            return;
        }
        let (store, path, live) = (Arc::clone(&self.store), self.path.clone(), self.live.clone());
        let deletions = self.deletions.clone();
        // It may be dropped outside any runtime.
        let _entered = self.runtime.enter();
        drop(spawn_detached(async move {
            delete(&*store, &path, &deletions).await;
            drop(live);
        }));
    }
}
