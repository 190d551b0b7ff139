//! Runs a write. For DataFusion's own Parquet, CSV and JSON sinks it chooses which rows go to which
//! file, and the sink still names the folders and encodes each file.
//!
//! Each file gets its rows in the order that they arrive, so a sorted input gives sorted files.

mod clustered;
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
mod delegation;
mod files;
mod folders;
mod publish;
mod series;
mod sink;
mod size;
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
mod staging;
#[cfg(feature = "cluster")]
mod task;

use datafusion::config::ExecutionOptions;
use datafusion::datasource::physical_plan::FileSinkConfig;
use datafusion::physical_plan::execute_input_stream;
use datafusion::physical_plan::metrics::{MetricBuilder, Time};

pub(crate) use delegation::Delegation;
pub(crate) use publish::{with_careful_inner_sinks, with_careful_sinks};
pub(crate) use sink::unordered_copy;
#[cfg(feature = "cluster")]
pub(crate) use {sink::writes_alike, task::WriteFilesExec};

use crate::compat::fragile_types;
use crate::config::AdaptiveOptions;
use crate::memory::QueryMemory;
use crate::report::{Decision, DecisionKind, Objection, Role, Subject};
use crate::rules::DecisionLog;
use files::Files;
use publish::{all_or_nothing, is_for_files, write_through};
use sink::{as_file_sink, file_config};
use staging::Staging;

use crate::plan::prelude::*;

/// The metric of the time that a write did not spend waiting for its rows.
pub(crate) const WRITE_TIME: &str = "write_time";

pub(crate) fn writes_files(plan: &Plan) -> bool {
    bare::<DataSinkExec>(plan).is_some_and(|exec| is_for_files(exec.sink()))
}

/// Whether `plan` writes files whose number is open.
pub(crate) fn can_size_files(plan: &Plan, options: &AdaptiveOptions) -> bool {
    options.target_file_size.bytes() > 0 && bare(plan).is_some_and(writes_to_folder)
}

fn writes_to_folder(exec: &DataSinkExec) -> bool {
    as_file_sink(exec.sink()).map(|sink| sink.config()).is_some_and(|config| {
        let is_single = |path| config.file_output_mode.single_file_output(path);
        match config.table_partition_cols.is_empty() {
            true => !config.table_paths.first().is_none_or(is_single),
            false => !exec.input().schema().fields().iter().any(fragile_types::is_fragile),
        }
    })
}

/// What is seen of a write from outside.
#[derive(Debug, Clone, Default)]
pub(crate) struct WriteWatch {
    metrics: ExecutionPlanMetricsSet,
    is_at_fault: Arc<AtomicBool>,
}

impl WriteWatch {
    /// Whether a write has begun, and its input has given no error.
    pub fn is_at_fault(&self) -> bool {
        self.is_at_fault.load(Relaxed)
    }

    pub fn added_to(&self, of_sink: Option<MetricsSet>) -> Option<MetricsSet> {
        let own = self.metrics.clone_inner();
        if own.iter().next().is_none() {
            return of_sink;
        }
        Some(of_sink.into_iter().flatten().chain(own).collect())
    }
}

/// How much of a write to files is ours.
pub(crate) enum Care {
    None,
    /// It is all or nothing, and DataFusion divides its rows.
    Whole,
    /// We also choose its files.
    Sized(Box<AdaptiveOptions>),
}

pub(crate) struct Write {
    pub exec: DataSinkExec,
    pub care: Care,
    /// The address of the adapted query right beneath its sink.
    pub query: Option<usize>,
    pub partition_by: Vec<String>,
    pub memory: QueryMemory,
    pub log: Arc<dyn DecisionLog>,
    pub watch: WriteWatch,
}

impl Write {
    /// Gives what `DataSinkExec` gives: one row with the count.
    pub fn start(self) -> Result<SendableRecordBatchStream> {
        let delegation = Delegation::of(&self);
        let ctx = delegation
            .as_ref()
            .map_or(Arc::clone(&self.memory.ctx), |it| it.offered_in(&self.memory.ctx));
        let (rows, schema) = (self.input(0, ctx)?, self.exec.schema());
        let count = async move {
            let written = self.watched(rows, |rows| self.write(rows, delegation)).await?;
            let count = Arc::new(UInt64Array::from(vec![written]));
            Ok(RecordBatch::try_new(self.exec.schema(), vec![count])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::once(count))))
    }

    fn input(&self, partition: usize, ctx: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let wanted = Arc::clone(self.exec.sink().schema());
        execute_input_stream(Arc::clone(self.exec.input()), wanted, partition, ctx)
    }

    /// Runs `write`, and tells its own time and errors from those of its `rows`.
    async fn watched<F: Future<Output = Result<u64>>>(
        &self,
        rows: SendableRecordBatchStream,
        write: impl FnOnce(SendableRecordBatchStream) -> F,
    ) -> Result<u64> {
        let (schema, is_at_fault) = (rows.schema(), Arc::clone(&self.watch.is_at_fault));
        is_at_fault.store(true, Relaxed);
        let (start, waiting) = (Instant::now(), Time::new());
        let timed = stream::unfold((rows, waiting.clone()), |(mut rows, waiting)| async {
            let timer = waiting.timer();
            let next = rows.next().await;
            timer.done();
            Some((next?, (rows, waiting)))
        });
        let blamed = timed.inspect(move |next| {
            is_at_fault.fetch_and(next.is_ok(), Relaxed);
        });
        let written = write(Box::pin(RecordBatchStreamAdapter::new(schema, blamed.fuse()))).await;
        let busy = start.elapsed().saturating_sub(Duration::from_nanos(waiting.value() as u64));
        MetricBuilder::new(&self.watch.metrics).subset_time(WRITE_TIME, 0).add_duration(busy);
        written
    }

    /// `None` unless its files are ours to choose, barring an [objection](Self::objection).
    fn sized(&self) -> Option<(&AdaptiveOptions, &FileSinkConfig)> {
        let Care::Sized(options) = &self.care else { return None };
        let config = as_file_sink(self.exec.sink())?.config();
        writes_to_folder(&self.exec).then_some((options, config))
    }

    async fn write(
        &self,
        rows: SendableRecordBatchStream,
        delegation: Option<Arc<Delegation>>,
    ) -> Result<u64> {
        let (own, ctx) = (self.exec.sink(), &self.memory.ctx);
        let Some((options, config)) = self.sized() else {
            if matches!(self.care, Care::None) || !is_for_files(own) {
                return own.write_all(rows, ctx).await;
            }
            return write_through(own, rows, &self.partition_by, ctx).await;
        };
        let rewrite = Decision::new(
            DecisionKind::FileSize,
            Subject::new(Role::Write, format!("{} files", config.file_extension)),
        )
        .bytes("target", options.target_file_size.bytes());
        if let Some(objection) = self.objection(options, config) {
            self.log.decline(rewrite.declined(objection));
            return write_through(own, rows, &self.partition_by, ctx).await;
        }
        let mut count = 0;
        let written = all_or_nothing(ctx, async |stores| {
            let staging = stores.staging(config.object_store_url.as_ref())?;
            delegation.iter().for_each(|it| it.begin(&staging));
            let rows = self.in_files(options, &staging, rows).await?;
            count = staging.file_count();
            Ok(rows + delegation.map_or(0, |it| it.rows()))
        });
        let rows = written.await?;
        self.log.decide(rewrite.count("rows", rows as usize).count("files", count));
        Ok(rows)
    }

    async fn in_files(
        &self,
        options: &AdaptiveOptions,
        staging: &Staging,
        rows: SendableRecordBatchStream,
    ) -> Result<u64> {
        let files = Files::new(self.exec.clone(), options, &self.memory, staging.clone());
        match file_config(&self.exec)?.table_partition_cols.is_empty() {
            true => series::write_in_lanes(&files, options, rows).await,
            false => clustered::write(self, options, &files, rows).await,
        }
    }

    fn objection(&self, options: &AdaptiveOptions, config: &FileSinkConfig) -> Option<Objection> {
        const STATED: &str = "an option of DataFusion's says how to divide the rows";
        let (stated, default) =
            (&self.memory.ctx.session_config().options().execution, ExecutionOptions::default());
        if options.target_file_size.bytes() == 0 {
            Some(Objection::turned_off("aqe.target_file_size"))
        } else if !config.table_partition_cols.is_empty() {
            // DataFusion applies neither of the others to a partitioned write.
            None
        } else if stated.minimum_parallel_output_files != default.minimum_parallel_output_files {
            Some(Objection::by("datafusion.execution.minimum_parallel_output_files", STATED))
        } else if stated.soft_max_rows_per_output_file != default.soft_max_rows_per_output_file {
            Some(Objection::by("datafusion.execution.soft_max_rows_per_output_file", STATED))
        } else {
            None
        }
    }
}
