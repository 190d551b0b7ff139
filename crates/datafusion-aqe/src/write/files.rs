//! The files of one write. If it fails or is cancelled, they are all removed.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_err, internal_err};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::TaskContext;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinHandle};

use super::sink::{file_sink, write_file};
use super::size::Sizer;
use crate::config::AdaptiveOptions;
use crate::memory::{Overdraft, QueryMemory, shares, with_pool};

const BATCHES_IN_FLIGHT: usize = 2;

pub(super) struct Files {
    pub exec: DataSinkExec,
    pub sizer: Sizer,
    /// The writers'.
    pub ctx: Arc<TaskContext>,
    store: Arc<dyn ObjectStore>,
    /// Files of other writes may lie in the same folder.
    write_id: String,
    state: Mutex<State>,
    /// Has a receiver for each writer.
    writing: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    paths: Vec<Path>,
    /// A writer completes its file when its last sender goes, so one is held until that is wanted.
    open: HashMap<Path, (mpsc::Sender<RecordBatch>, AbortHandle)>,
    is_abandoned: bool,
}

impl Files {
    pub fn try_new(
        exec: DataSinkExec,
        options: &AdaptiveOptions,
        memory: &QueryMemory,
    ) -> Result<Arc<Self>> {
        let store = memory
            .ctx
            .runtime_env()
            .object_store(&file_sink(exec.sink())?.config().object_store_url)?;
        let share = memory.pool.size().map(|size| shares::FILE_WRITER.of(size));
        let ctx = share.map_or(Arc::clone(&memory.ctx), |share| {
            let pool = Overdraft::for_writers(Arc::clone(memory.ctx.memory_pool()), 2 * share);
            with_pool(&memory.ctx, Arc::new(pool))
        });
        Ok(Arc::new(Self {
            sizer: Sizer::new(&exec, options.target_file_size.bytes(), share),
            exec,
            ctx,
            store,
            write_id: format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1),
            state: Mutex::default(),
            writing: watch::Sender::default(),
        }))
    }

    pub fn count(&self) -> usize {
        self.state.lock().paths.len()
    }

    pub fn open(self: &Arc<Self>, folder: &Path) -> Result<OpenFile> {
        let extension = &file_sink(self.exec.sink())?.config().file_extension;
        let mut state = self.state.lock();
        if state.is_abandoned {
            return exec_err!("the write was abandoned");
        }
        let path =
            folder.clone().join(format!("{}_{:05}.{extension}", self.write_id, state.paths.len()));
        let (sender, rows) = mpsc::channel(BATCHES_IN_FLIGHT);
        let (files, target, writing) = (Arc::clone(self), path.clone(), self.writing.subscribe());
        // Not aborted on drop: a file that is being completed could then appear after its removal.
        let task = tokio::spawn(async move {
            let _writing = writing;
            write_file(files.exec.sink(), Arc::clone(&files.store), target, rows, &files.ctx).await
        });
        state.open.insert(path.clone(), (sender.clone(), task.abort_handle()));
        state.paths.push(path.clone());
        Ok(OpenFile { files: Arc::clone(self), sender, writer: ClosedFile { path, task } })
    }

    pub async fn size_of(&self, path: &Path) -> Result<u64> {
        Ok(self.store.head(path).await?.size)
    }

    pub async fn removed_unless<T>(
        self: &Arc<Self>,
        write: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        struct IfDropped(Option<Arc<Files>>);
        impl Drop for IfDropped {
            fn drop(&mut self) {
                if let Some((files, runtime)) =
                    self.0.take().zip(tokio::runtime::Handle::try_current().ok())
                {
                    runtime.spawn(async move { files.remove_all().await });
                }
            }
        }
        let mut guard = IfDropped(Some(Arc::clone(self)));
        let result = write.await;
        if result.is_err() {
            self.remove_all().await;
        }
        guard.0 = None;
        result
    }

    async fn remove_all(&self) {
        let paths = {
            let mut state = self.state.lock();
            state.is_abandoned = true;
            state.open.values().for_each(|(_, writer)| writer.abort());
            state.paths.clone()
        };
        self.writing.closed().await;
        self.state.lock().open.clear();
        let results = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        let is_failure =
            |result: &_| !matches!(result, Ok(_) | Err(object_store::Error::NotFound { .. }));
        // Their paths hold the values of partitions.
        match results.filter(|result| std::future::ready(is_failure(result))).count().await {
            0 => {}
            files => tracing::warn!(
                files,
                write_id = self.write_id,
                "a write has failed, and some of its files may be left"
            ),
        }
    }
}

pub(super) struct OpenFile {
    files: Arc<Files>,
    sender: mpsc::Sender<RecordBatch>,
    writer: ClosedFile,
}

impl OpenFile {
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if self.sender.send(batch).await.is_ok() {
            return Ok(());
        }
        self.writer.rows().await?;
        internal_err!("a file's writer has ended early")
    }

    pub fn close(self) -> ClosedFile {
        let mut state = self.files.state.lock();
        if !state.is_abandoned {
            state.open.remove(&self.writer.path);
        }
        self.writer
    }
}

/// A file that gets no more rows.
pub(super) struct ClosedFile {
    pub path: Path,
    task: JoinHandle<Result<u64>>,
}

impl ClosedFile {
    /// Waits until it is complete. Call it once.
    pub async fn rows(&mut self) -> Result<u64> {
        (&mut self.task).await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }
}
