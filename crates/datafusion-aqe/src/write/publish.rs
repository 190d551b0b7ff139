//! Makes a write to files all or nothing.

use datafusion::datasource::sink::DataSink;
use datafusion::execution::object_store::ObjectStoreRegistry;
use tokio::sync::oneshot;

use super::sink::as_file_sink;
use super::staging::Staging;
use crate::compat::debug_text::type_name;
use crate::compat::null_folders;
use crate::memory::copy_of;
use crate::plan::prelude::*;
use crate::plan::replace_nodes;
use crate::stage::tasks::spawn_detached;

/// Whether it is one of DataFusion's sinks for files. Anyone else's has its own way to commit.
pub(super) fn is_for_files(sink: &dyn DataSink) -> bool {
    // That type is private.
    as_file_sink(sink).is_some() || type_name(&sink) == "ArrowFileSink"
}

/// The stores of one write. It has one target, which is staged as soon as it is asked for.
#[derive(Debug)]
pub(super) struct Stores {
    real: Arc<dyn ObjectStoreRegistry>,
    target: Mutex<Option<Staging>>,
}

impl Stores {
    pub fn staging(&self, url: &Url) -> Result<Staging> {
        let store = self.real.get_store(url)?;
        Ok(self.target.lock().get_or_insert_with(|| Staging::new(store, url)).clone())
    }
}

impl ObjectStoreRegistry for Stores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.real.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(self.staging(url)?))
    }
}

/// Publishes the files of `write` if it succeeds, and discards them if it fails or is dropped.
pub(super) async fn all_or_nothing<F: Future<Output = Result<u64>>>(
    ctx: &TaskContext,
    write: impl FnOnce(Arc<Stores>) -> F,
) -> Result<u64> {
    let runtime = ctx.runtime_env();
    let real = Arc::clone(&runtime.object_store_registry);
    let stores = Arc::new(Stores { real, target: Mutex::default() });
    let (succeeded, has_succeeded) = oneshot::channel();
    // It starts now, to have the caller's context, and no cancellation stops it halfway.
    let own = Arc::clone(&stores);
    let ending = spawn_detached(async move {
        let has_succeeded = has_succeeded.await.is_ok();
        let staging = own.target.lock().clone();
        match staging {
            Some(staging) if has_succeeded => return staging.publish(&runtime).await,
            Some(staging) => staging.discard().await,
            None => {}
        }
        Ok(())
    });
    let written = write(stores).await;
    let _ = written.is_ok().then_some(succeeded).map(|it| it.send(()));
    let ended = ending.await?;
    written.and_then(|rows| ended.map(|()| rows))
}

/// Has `sink` divide the rows among its files, as in stock.
pub(super) async fn write_through(
    sink: &dyn DataSink,
    rows: SendableRecordBatchStream,
    partition_by: &[String],
    ctx: &TaskContext,
) -> Result<u64> {
    let rows = match as_file_sink(sink).map(|it| it.config()) {
        Some(config) => {
            let keys = config.table_partition_cols.iter().map(|(name, _)| name.clone());
            null_folders::named_in(rows, keys.collect(), !config.keep_partition_by_columns)
        }
        None => null_folders::named_in(rows, partition_by.to_vec(), false),
    };
    all_or_nothing(ctx, async |stores| {
        let runtime =
            RuntimeEnv { object_store_registry: stores, ..RuntimeEnv::clone(&ctx.runtime_env()) };
        sink.write_all(rows, &Arc::new(copy_of(ctx).with_runtime(Arc::new(runtime)))).await
    })
    .await
}

/// For sinks that will lie beneath someone else's operator, where no `WholeExec` can run them.
pub(crate) fn with_careful_sinks(plan: Plan, partition_by: &[String]) -> Result<Plan> {
    replace_nodes(plan, |node| {
        Ok(bare::<DataSinkExec>(node).filter(|exec| is_for_files(exec.sink())).map(|exec| {
            let sink = CarefulSink { exec: exec.clone(), partition_by: partition_by.to_vec() };
            let (input, order) = (Arc::clone(exec.input()), exec.sort_order().clone());
            Arc::new(DataSinkExec::new(input, Arc::new(sink), order)) as Plan
        }))
    })
}

/// The same for all but a sink at the root.
pub(crate) fn with_careful_inner_sinks(plan: Plan, partition_by: &[String]) -> Result<Plan> {
    map_children(&plan, |input| with_careful_sinks(Arc::clone(input), partition_by))
}

#[derive(Debug)]
struct CarefulSink {
    /// Only for its sink, which it does not hand over.
    exec: DataSinkExec,
    partition_by: Vec<String>,
}

#[async_trait]
impl DataSink for CarefulSink {
    fn schema(&self) -> &SchemaRef {
        self.exec.sink().schema()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.exec.sink().metrics()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        ctx: &Arc<TaskContext>,
    ) -> Result<u64> {
        write_through(self.exec.sink(), rows, &self.partition_by, ctx).await
    }
}

impl DisplayAs for CarefulSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.exec.sink().fmt_as(format, f)
    }
}
