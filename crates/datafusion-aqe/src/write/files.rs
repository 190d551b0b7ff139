//! The files of one write.

use datafusion::datasource::sink::DataSinkExec;
use object_store::path::Path;
use tokio::sync::mpsc;

use super::sink::{file_config, write_file};
use super::size::Sizer;
use super::staging::Staging;
use crate::common::*;
use crate::config::AdaptiveOptions;
use crate::memory::{Overdraft, QueryMemory, shares, with_pool};
use crate::stage::tasks::spawn;

const BATCHES_IN_FLIGHT: usize = 2;

pub(super) struct Files {
    pub exec: DataSinkExec,
    pub sizer: Sizer,
    /// The writers'.
    pub ctx: Arc<TaskContext>,
    pub staging: Staging,
    /// Files of other writes may lie in the same folder.
    write_id: String,
    count: AtomicUsize,
}

impl Files {
    pub fn new(
        exec: DataSinkExec,
        options: &AdaptiveOptions,
        memory: &QueryMemory,
        staging: Staging,
    ) -> Arc<Self> {
        let share = memory.pool.size().map(|size| shares::FILE_WRITER.of(size));
        let ctx = share.map_or(Arc::clone(&memory.ctx), |share| {
            let pool = Overdraft::for_writers(Arc::clone(memory.ctx.memory_pool()), 2 * share);
            with_pool(&memory.ctx, Arc::new(pool))
        });
        Arc::new(Self {
            sizer: Sizer::new(&exec, options.target_file_size.bytes(), share),
            staging,
            exec,
            ctx,
            write_id: format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1),
            count: AtomicUsize::new(0),
        })
    }

    pub fn open(self: &Arc<Self>, folder: &Path) -> Result<OpenFile> {
        let extension = &file_config(&self.exec)?.file_extension;
        let number = self.count.fetch_add(1, Relaxed);
        let path = folder.clone().join(format!("{}_{number:05}.{extension}", self.write_id));
        let (sender, rows) = mpsc::channel(BATCHES_IN_FLIGHT);
        let (files, target) = (Arc::clone(self), path.clone());
        let task = spawn(async move {
            let store = Arc::new(files.staging.clone());
            write_file(files.exec.sink(), store, target, rows, &files.ctx).await
        });
        Ok(OpenFile { writer: ClosedFile { path, task: task.boxed().into() }, sender })
    }
}

pub(super) struct OpenFile {
    /// It is dropped first, or it would take the end of its rows for the end of its file.
    writer: ClosedFile,
    sender: mpsc::Sender<RecordBatch>,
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
        self.writer
    }
}

/// A file that gets no more rows.
pub(super) struct ClosedFile {
    pub path: Path,
    /// The lock only makes it `Sync`.
    task: parking_lot::Mutex<BoxFuture<'static, Result<u64>>>,
}

impl ClosedFile {
    /// Waits until it is complete. Call it once.
    pub async fn rows(&mut self) -> Result<u64> {
        self.task.get_mut().await
    }
}
