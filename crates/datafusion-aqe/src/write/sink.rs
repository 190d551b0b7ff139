//! Uses DataFusion's file sinks one file at a time.

use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::json::JsonSink;
#[cfg(feature = "parquet")]
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSink;
use object_store::path::Path;
use tokio::sync::mpsc;

use crate::plan::prelude::*;
use crate::stage::tasks::join_error;

/// `None` for a format whose sink is private, or someone else's.
pub(super) fn as_file_sink(sink: &dyn DataSink) -> Option<&dyn FileSink> {
    #[cfg(feature = "parquet")]
    if let Some(own) = sink.downcast_ref::<ParquetSink>() {
        return Some(own);
    }
    let csv = sink.downcast_ref::<CsvSink>().map(|own| own as &dyn FileSink);
    csv.or(sink.downcast_ref::<JsonSink>().map(|own| own as _))
}

pub(super) fn not_a_file_sink() -> DataFusionError {
    internal_datafusion_err!("not a file sink")
}

pub(super) fn file_config(exec: &DataSinkExec) -> Result<&FileSinkConfig> {
    as_file_sink(exec.sink()).map(FileSink::config).ok_or_else(not_a_file_sink)
}

/// The folder beneath which all its files lie.
pub(super) fn table_folder(exec: &DataSinkExec) -> Result<&Path> {
    let table = file_config(exec)?.table_paths.first();
    Ok(table.ok_or_else(|| internal_datafusion_err!("a write has no path"))?.prefix())
}

/// The rows that its writer holds in memory at once, if it does.
pub(super) fn row_group_rows(sink: &dyn DataSink) -> Option<usize> {
    #[cfg(feature = "parquet")]
    if let Some(own) = sink.downcast_ref::<ParquetSink>() {
        return Some(own.parquet_options().global.max_row_group_size);
    }
    let _ = sink;
    None
}

/// Whether it compresses each file as one stream, which takes a core for each.
pub(super) fn is_compressed_text(sink: &dyn DataSink) -> bool {
    let of_csv = sink.downcast_ref::<CsvSink>().map(|own| own.writer_options().compression);
    let of_json = sink.downcast_ref::<JsonSink>().map(|own| own.writer_options().compression);
    of_csv.or(of_json).is_some_and(|compression| compression.is_compressed())
}

/// The same sink, claiming no order in its files. `None` for a format that cannot be rebuilt.
pub(crate) fn unordered_copy(exec: &DataSinkExec) -> Option<Arc<dyn DataSink>> {
    // It may list all files of a table, and no writer looks at them.
    let config = FileSinkConfig {
        file_group: Default::default(),
        ..as_file_sink(exec.sink())?.config().clone()
    };
    #[cfg(feature = "parquet")]
    if let Some(own) = exec.sink().downcast_ref::<ParquetSink>() {
        return Some(Arc::new(ParquetSink::new(config, own.parquet_options().clone())));
    }
    if let Some(own) = exec.sink().downcast_ref::<CsvSink>() {
        return Some(Arc::new(CsvSink::new(config, own.writer_options().clone())));
    }
    let own = exec.sink().downcast_ref::<JsonSink>()?;
    Some(Arc::new(JsonSink::new(config, own.writer_options().clone())))
}

/// Whether both put the same files in the same place.
#[cfg(feature = "cluster")]
pub(crate) fn writes_alike(a: &dyn DataSink, b: &dyn DataSink) -> bool {
    let place = |sink| {
        let config = as_file_sink(sink)?.config();
        Some((&config.table_paths, &config.table_partition_cols, &config.output_schema))
    };
    // These options cannot be compared in any other way.
    let of_text = |sink: &dyn DataSink| {
        let csv = sink.downcast_ref::<CsvSink>().map(|own| format!("{:?}", own.writer_options()));
        csv.or(sink.downcast_ref::<JsonSink>().map(|own| format!("{:?}", own.writer_options())))
    };
    #[cfg(feature = "parquet")]
    if let Some((a, b)) = a.downcast_ref::<ParquetSink>().zip(b.downcast_ref::<ParquetSink>())
        && a.parquet_options() != b.parquet_options()
    {
        return false;
    }
    place(a) == place(b) && of_text(a) == of_text(b)
}

/// Writes `rows` to `path` until their sender is dropped, and counts them.
pub(super) async fn write_file(
    sink: &dyn DataSink,
    store: Arc<dyn ObjectStore>,
    path: Path,
    rows: mpsc::Receiver<RecordBatch>,
    ctx: &Arc<TaskContext>,
) -> Result<u64> {
    let (list, files) = mpsc::unbounded_channel();
    drop(list.send((path, rows)));
    drop(list);
    let no_demuxer = SpawnedTask::spawn(async { Ok(()) });
    let sink = as_file_sink(sink).ok_or_else(not_a_file_sink)?;
    sink.spawn_writer_tasks_and_join(ctx, no_demuxer, files, store).await
}

/// The folder to which DataFusion would write `row`. Its way of naming partitions is private, so it is
/// given the row, and a sink that only notes the path.
pub(super) async fn folder_of(
    config: &FileSinkConfig,
    row: RecordBatch,
    ctx: &Arc<TaskContext>,
) -> Result<Path> {
    let probe = Probe { config: config.clone(), path: Mutex::default() };
    let rows = RecordBatchStreamAdapter::new(row.schema(), futures::stream::iter([Ok(row)]));
    FileSink::write_all(&probe, Box::pin(rows), ctx).await?;
    let file =
        probe.path.into_inner().ok_or_else(|| internal_datafusion_err!("a row has no file"))?;
    Ok(file.parent().unwrap_or_default())
}

#[derive(Debug)]
struct Probe {
    config: FileSinkConfig,
    path: Mutex<Option<Path>>,
}

#[async_trait]
impl FileSink for Probe {
    fn config(&self) -> &FileSinkConfig {
        &self.config
    }

    async fn spawn_writer_tasks_and_join(
        &self,
        _: &Arc<TaskContext>,
        demuxer: SpawnedTask<Result<()>>,
        mut files: DemuxedStreamReceiver,
        _: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        while let Some((path, mut rows)) = files.recv().await {
            *self.path.lock() = Some(path);
            while rows.recv().await.is_some() {}
        }
        demuxer.await.map_err(join_error)??;
        Ok(0)
    }
}

#[async_trait]
impl DataSink for Probe {
    fn schema(&self) -> &SchemaRef {
        self.config.output_schema()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        ctx: &Arc<TaskContext>,
    ) -> Result<u64> {
        FileSink::write_all(self, rows, ctx).await
    }
}

impl DisplayAs for Probe {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Probe")
    }
}
