//! Stage output in an object store.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::OutOfCore;
use datafusion_aqe_bench::harness::*;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;

use crate::faults::{JOIN, assert_nothing_remains, drop_after, failure};
use crate::flaky_store::FlakyStore;
use crate::memory::{OPTIONS, POOL, SPREAD_KEYS, tables};

async fn session_storing_in(url: &str, store: Option<Arc<dyn ObjectStore>>) -> SessionContext {
    let ctx = session_on(pool(POOL, false), &format!("{OPTIONS} aqe.stage_store={url}"));
    store.map(|store| ctx.register_object_store(&url.parse().unwrap(), store));
    tables(&ctx, SPREAD_KEYS).await;
    ctx
}

async fn objects(store: &dyn ObjectStore) -> Vec<ObjectMeta> {
    store.list(None).try_collect().await.unwrap()
}

async fn joins_through_the_store(ctx: &SessionContext) {
    let ran = checked(ctx, JOIN).await;
    ran.fired(OutOfCore);
    assert!(ran.report.stages.iter().any(|stage| stage.spilled_bytes > 0));
}

#[tokio::test]
async fn the_local_file_system_is_left_empty() {
    let folder = tempfile::tempdir().unwrap();
    let ctx = session_storing_in(&format!("file://{}", folder.path().display()), None).await;
    joins_through_the_store(&ctx).await;
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn an_s3_server_is_left_empty() {
    let Some(store) = crate::tools::s3("stages") else { return };
    let ctx = session_storing_in("s3://stages/scratch", Some(Arc::clone(&store) as _)).await;
    tokio::join!(joins_through_the_store(&ctx), joins_through_the_store(&ctx));
    assert_eq!(objects(&*store).await, []);
}

#[tokio::test]
async fn a_store_that_is_not_registered_is_named() {
    let error = failure(&session_storing_in("mock://nowhere", None).await, JOIN).await;
    assert!(error.contains("aqe.stage_store") && error.contains("mock://nowhere"), "{error}");
}

/// Fails or cuts short the request of one number.
#[derive(Debug, Default)]
struct FaultyStore {
    inner: InMemory,
    requests: AtomicUsize,
    puts: AtomicUsize,
    faulty_request: Option<usize>,
    truncates: bool,
}

impl FaultyStore {
    async fn is_faulty_request(&self) -> bool {
        tokio::task::yield_now().await;
        Some(self.requests.fetch_add(1, SeqCst)) == self.faulty_request
    }
}

fn refusal() -> Error {
    Error::Generic { store: "faulty", source: "the store broke".into() }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        assert!(path.as_ref().starts_with("scratch/aqe-"), "{path}");
        self.puts.fetch_add(1, SeqCst);
        let is_faulty = self.is_faulty_request().await;
        let body = bytes::Bytes::from(payload);
        let body = body.slice(..body.len() - usize::from(is_faulty));
        // A request that fails may still have landed.
        let result = self.inner.put_opts(path, body.into(), options).await;
        if is_faulty && !self.truncates { Err(refusal()) } else { result }
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let Some(GetRange::Bounded(range)) = options.range.clone() else {
            panic!("reads are ranged")
        };
        match self.is_faulty_request().await {
            true if !self.truncates => Err(refusal()),
            is_faulty => {
                self.inner
                    .get_opts(
                        path,
                        options.with_range(Some(range.start..range.end - u64::from(is_faulty))),
                    )
                    .await
            }
        }
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(refusal())
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(refusal())
    }
}

#[tokio::test]
async fn a_store_that_fails_or_truncates_at_any_request_gives_an_error_and_is_left_empty() {
    let healthy = Arc::new(FaultyStore::default());
    let ctx = session_storing_in("mock://store/scratch", Some(Arc::clone(&healthy) as _)).await;
    joins_through_the_store(&ctx).await;
    assert!((1..=12).contains(&healthy.puts.load(SeqCst)), "objects are few");

    let requests = healthy.requests.load(SeqCst);
    for (request, truncates) in
        itertools::iproduct!((0..requests).step_by(requests / 12 + 1), [false, true])
    {
        let store = Arc::new(FaultyStore {
            faulty_request: Some(request),
            truncates,
            ..FaultyStore::default()
        });
        ctx.register_object_store(&"mock://store".parse().unwrap(), Arc::clone(&store) as _);
        let error = failure(&ctx, JOIN).await;
        assert!(
            error.contains("aqe.stage_store")
                && error.contains(if truncates { "truncated" } else { "the store broke" }),
            "{error}"
        );
        assert_eq!(objects(&*store).await, []);
        assert_nothing_remains(&ctx).await;
    }
}

#[tokio::test]
async fn a_stream_that_is_dropped_at_any_point_leaves_no_object() {
    let store = Arc::new(FaultyStore::default());
    let ctx = session_storing_in("mock://store/scratch", Some(Arc::clone(&store) as _)).await;
    let mut turns = 0;
    while !drop_after(&ctx, JOIN, turns).await {
        assert_nothing_remains(&ctx).await;
        assert_eq!(objects(&*store).await, []);
        turns += 1 + turns / 8;
    }
    assert!(store.puts.load(SeqCst) > 12);
}

#[test]
fn deletes_that_hang_do_not_hold_a_finished_query_even_without_a_timer() {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let ctx = session_storing_in("flaky://store/scratch", None).await;
        let store = FlakyStore::register(&ctx, "flaky://store");
        let held = store.deletes.write().await;
        assert_eq!(ctx.sql(JOIN).await.unwrap().collect().await.unwrap()[0].num_rows(), 1);
        assert_ne!(objects(&*store).await, []);

        drop(held);
        while tokio::runtime::Handle::current().metrics().num_alive_tasks() > 0 {
            tokio::task::yield_now().await;
        }
        assert_eq!(objects(&*store).await, []);
    });
}
