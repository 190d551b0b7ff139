//! `WriteFilesExec`: a task's side of a [delegated](super::delegation) write.

use datafusion::arrow::array::{StringArray, new_null_array};
use datafusion::physical_plan::metrics::MetricBuilder;
use object_store::PutPayload;
use object_store::path::Path;
use tokio::sync::oneshot;

use super::sink::file_config;
use super::staging::{Staging, open_sign};
use super::{Care, Write, WriteWatch};
use crate::byte_size::ByteSize;
use crate::config::AdaptiveOptions;
use crate::failure::StoreFailure;
use crate::memory::QueryMemory;
use crate::plan::leaf_properties;
use crate::plan::prelude::*;
use crate::report::{Decision, Declined, Quantity};
use crate::rules::DecisionLog;
use crate::stage::tasks::spawn_detached;

/// Writes each partition of its input. It gives a row for each file: the place that it is meant for,
/// where it is hidden, and numbers that add up to the rows written. A row of NULLs says that this
/// machine cannot write to the folder.
#[derive(Debug, Clone)]
pub(crate) struct WriteFilesExec {
    pub exec: DataSinkExec,
    /// As the statement has them.
    pub rows: SchemaRef,
    pub hidden_folder: Path,
    watch: WriteWatch,
    properties: Arc<PlanProperties>,
}

impl WriteFilesExec {
    pub fn over(exec: DataSinkExec, rows: SchemaRef, hidden_folder: Path) -> Plan {
        let columns =
            [("path", DataType::Utf8), ("hidden", DataType::Utf8), ("rows", DataType::UInt64)];
        let schema = Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).to_vec());
        let tasks =
            Partitioning::UnknownPartitioning(exec.input().output_partitioning().partition_count());
        let properties = leaf_properties(Arc::new(schema), tasks);
        Arc::new(Self { exec, rows, hidden_folder, watch: WriteWatch::default(), properties })
    }

    /// The same URL may be another disk here, or a bucket that may only be read.
    async fn reach(&self, own_folder: &Path, ctx: &TaskContext) -> Result<Arc<dyn ObjectStore>> {
        let store = ctx.runtime_env().object_store(&file_config(&self.exec)?.object_store_url)?;
        store.head(&open_sign(&self.hidden_folder)).await?;
        store.put(&open_sign(own_folder), PutPayload::new()).await?;
        store.delete(&open_sign(own_folder)).await?;
        Ok(store)
    }

    async fn write(self, partition: usize, ctx: Arc<TaskContext>) -> Result<RecordBatch> {
        let (schema, own_folder) =
            (self.schema(), self.hidden_folder.clone().join(uuid::Uuid::new_v4().to_string()));
        let url = &file_config(&self.exec)?.object_store_url;
        // A disk's refusal looks like a failure that may pass.
        let is_on_disk = url.as_str().starts_with("file:");
        let store = match self.reach(&own_folder, &ctx).await {
            Ok(store) => store,
            Err(error)
                if StoreFailure::of(&error) == Some(StoreFailure::MayPass) && !is_on_disk =>
            {
                return Err(error);
            }
            Err(_) => {
                let nulls =
                    schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
                return batch_of(&schema, nulls.collect(), 1);
            }
        };
        let staging = Staging::hidden_in(Arc::clone(&store), url.as_ref(), own_folder);
        let ((keep, is_kept), unwanted) = (oneshot::channel(), staging.clone());
        drop(spawn_detached(async move {
            if is_kept.await.is_err() {
                unwanted.discard().await;
            }
        }));
        let rows = self.fill(&staging, partition, &ctx).await?;
        // If the sign is still there, the client is yet to clear the folder.
        store.head(&open_sign(&self.hidden_folder)).await?;
        let _ = keep.send(());
        let files = staging.hidden_files();
        let paths = StringArray::from_iter_values(files.iter().map(|(path, _)| path));
        let hidden = StringArray::from_iter_values(files.iter().map(|(_, hidden)| hidden));
        let rows = UInt64Array::from_iter_values(
            (0..files.len()).map(|at| if at == 0 { rows } else { 0 }),
        );
        batch_of(&schema, vec![Arc::new(paths), Arc::new(hidden), Arc::new(rows)], files.len())
    }

    async fn fill(
        &self,
        staging: &Staging,
        partition: usize,
        ctx: &Arc<TaskContext>,
    ) -> Result<u64> {
        let options = AdaptiveOptions::of(ctx.session_config().options());
        let write = Write {
            exec: self.exec.clone(),
            care: Care::Whole,
            query: None,
            partition_by: Vec::new(),
            memory: QueryMemory::within(ctx, ByteSize::new(0)),
            log: Arc::new(self.watch.clone()),
            watch: self.watch.clone(),
        };
        let (rows, schema) =
            (write.input(partition, Arc::clone(&write.memory.ctx))?, Arc::clone(&self.rows));
        // A batch without rows would make a file.
        let rows = rows.try_filter_map(move |batch| {
            let kept = (batch.num_rows() > 0).then(|| relabel(batch, &schema));
            std::future::ready(kept.transpose())
        });
        let rows = Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.rows), rows));
        write.watched(rows, |rows| write.in_files(&options, staging, rows)).await
    }
}

/// The figures of a task's decisions reach the client as metrics.
impl DecisionLog for WriteWatch {
    fn decide(&self, decision: Decision) {
        for figure in decision.figures {
            if let Quantity::Count(value) | Quantity::Bytes(value) = figure.value {
                let name = format!("{}_{}", decision.kind, figure.name);
                MetricBuilder::new(&self.metrics).global_counter(name).add(value as usize);
            }
        }
    }

    fn decline(&self, _: Declined) {}
}

impl ExecutionPlan for WriteFilesExec {
    fn name(&self) -> &str {
        "WriteFilesExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![self.exec.input()]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let lost = || internal_datafusion_err!("a write needs an input");
        let exec = with_child(&(Arc::new(self.exec.clone()) as Plan), the_child(children)?)?;
        let exec = exec.downcast_ref().cloned().ok_or_else(lost)?;
        Ok(Self::over(exec, Arc::clone(&self.rows), self.hidden_folder.clone()))
    }

    fn execute(&self, own: usize, ctx: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let names = stream::once(self.clone().write(own, ctx));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), names)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.watch.added_to(None)
    }

    no_expressions!();
}

display_name!(WriteFilesExec);
