//! Looking ahead at a scan whose requests do not last for ever.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion_aqe::{AdaptiveOptions, QueryEvent};
use datafusion_aqe_bench::harness::*;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;

use crate::source::Source;

/// Sends a body a piece at a time. A tick of `clock` times out every request that is open.
#[derive(Debug, Default)]
struct ImpatientStore {
    inner: InMemory,
    clock: Arc<AtomicUsize>,
}

impl fmt::Display for ImpatientStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ImpatientStore")
    }
}

#[async_trait]
impl ObjectStore for ImpatientStore {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let (clock, opened) = (Arc::clone(&self.clock), self.clock.load(SeqCst));
        let mut result = self.inner.get_opts(path, options.clone()).await?;
        let body = self.inner.get_opts(path, options).await?.bytes().await?;
        let pieces = stream::iter((0..body.len()).step_by(4096)).map(move |start| {
            if clock.load(SeqCst) != opened {
                return Err(Error::Generic { store: "impatient", source: "timed out".into() });
            }
            Ok(body.slice(start..body.len().min(start + 4096)))
        });
        result.payload = GetResultPayload::Stream(pieces.boxed());
        Ok(result)
    }

    async fn put_opts(&self, path: &Path, body: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(path, body, how).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

#[tokio::test]
async fn a_paused_scan_outlives_the_stores_timeout() {
    let (ctx, store) = (session(""), Arc::new(ImpatientStore::default()));
    let clock = Arc::clone(&store.clock);
    ctx.register_object_store(&"remote://tables".parse().unwrap(), store);
    let time_out_on_pause = move |_: &str, event: QueryEvent| {
        if matches!(event, QueryEvent::StageEnded(stage) if !stage.finished) {
            clock.fetch_add(1, SeqCst);
        }
    };
    let options = AdaptiveOptions::default().with_listener(Arc::new(time_out_on_pause));
    ctx.state_ref().write().config_mut().options_mut().extensions.insert(options);
    set(&ctx, "aqe.parallelism=4 aqe.lookahead_budget=200KB");
    let csv = "COPY (SELECT value % 1000 AS k, value AS v FROM range(200000)) TO 'remote://tables/l.csv'; \
        CREATE EXTERNAL TABLE l STORED AS CSV LOCATION 'remote://tables/l.csv'";
    execute(&ctx, csv).await;
    Source::new(100, 1000).register(&ctx, "r");

    let ran = checked(&ctx, "SELECT count(*), sum(l.v), sum(r.v) FROM l JOIN r USING (k)").await;
    assert!(ran.report.stages.iter().any(|stage| !stage.finished), "{}", ran.report);
}
