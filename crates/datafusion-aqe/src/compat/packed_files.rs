//! Lays the spill files of `RepartitionExec` end to end in a few real ones.
//!
//! [`safe_to_spill_in`](super::repartition_spill::safe_to_spill_in) makes it start a file for each batch, and each of
//! DataFusion's temporary files holds a descriptor until it is dropped.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::execution::DiskManager;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::stream::StreamExt;

use crate::common::*;
use crate::stage::read_file;

/// What DataFusion calls the files that `max_spill_file_size_bytes` ends.
const SPILL_POOL: &str = "SpillPool";
const READ_SIZE: u64 = 1 << 20;

/// `disk`, but packing those files into ones of about `pack_size` bytes.
pub(super) fn packing(disk: &Arc<DiskManager>, pack_size: usize) -> Result<Arc<DiskManager>> {
    if !disk.tmp_files_enabled() {
        return Ok(Arc::clone(disk));
    }
    let packer = Packer { disk: Arc::clone(disk), size: pack_size as u64, idle: Arc::default() };
    let packing = DiskManager::builder()
        .with_temp_file_factory(Arc::new(packer))
        .with_max_temp_directory_size(disk.max_temp_directory_size())
        .with_max_spill_merge_fan_in(disk.max_spill_merge_fan_in());
    packing.build().map(Arc::new)
}

/// Packs that no one is writing to.
type Idle = Arc<Mutex<Vec<Weak<Pack>>>>;

struct Packer {
    disk: Arc<DiskManager>,
    size: u64,
    idle: Idle,
}

/// A real file. It is deleted with its last part.
struct Pack {
    file: Arc<dyn SpillFile>,
    /// Here between one part's end and the next one's start, unless the pack is full.
    writer: Mutex<Option<Box<dyn SpillWriter>>>,
    len: AtomicU64,
    full_at: u64,
    idle: Idle,
}

/// What DataFusion takes for a file.
#[derive(Clone)]
struct Part {
    pack: Arc<Pack>,
    start: u64,
    end: Arc<AtomicU64>,
}

struct PartWriter {
    part: Part,
    /// `None` once it has finished or failed. After a failure the pack's length is unknown.
    writer: Option<Box<dyn SpillWriter>>,
}

impl TempFileFactory for Packer {
    fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
        if description != SPILL_POOL {
            return self.disk.create_tmp_file(description);
        }
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find_map(|pack| pack.upgrade());
        let pack = match idle {
            Some(pack) => pack,
            None => {
                let file = self.disk.create_tmp_file(description)?;
                // A host's own kind of file can only be read from its start.
                if file.path().is_none() {
                    return Ok(file);
                }
                Arc::new(Pack {
                    writer: Mutex::new(Some(file.open_writer()?)),
                    file,
                    len: AtomicU64::new(0),
                    full_at: self.size,
                    idle: Arc::clone(&self.idle),
                })
            }
        };
        let start = pack.len.load(Ordering::Acquire);
        Ok(Arc::new(Part { pack, start, end: Arc::new(start.into()) }))
    }
}

impl Part {
    fn end(&self) -> u64 {
        self.end.load(Ordering::Acquire)
    }

    async fn read_from(self, start: u64) -> Result<Option<Bytes>> {
        let range = start..self.end().min(start + READ_SIZE);
        let bytes = read_file(&*self.pack.file, std::slice::from_ref(&range)).await?.pop();
        Ok(bytes.filter(|bytes| !bytes.is_empty()))
    }
}

impl SpillFile for Part {
    fn size(&self) -> Option<u64> {
        Some(self.end() - self.start)
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let part = self.clone();
        let chunks = stream::try_unfold(self.start, move |start| {
            let read = part.clone().read_from(start);
            async move { Ok(read.await?.map(|bytes| (bytes.clone(), start + bytes.len() as u64))) }
        });
        Ok(chunks.boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        let writer = self.pack.writer.lock().take();
        let writer = writer.ok_or_else(|| internal_datafusion_err!("a spill file has a writer"))?;
        Ok(Box::new(PartWriter { part: self.clone(), writer: Some(writer) }))
    }
}

impl Write for PartWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let closed = || io::Error::other("a spill file is closed");
        let mut writer = self.writer.take().ok_or_else(closed)?;
        writer.write_all(bytes)?;
        self.part.end.fetch_add(bytes.len() as u64, Ordering::Release);
        self.writer = Some(writer);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.as_mut().map_or(Ok(()), |writer| writer.flush())
    }
}

impl SpillWriter for PartWriter {
    fn finish(&mut self) -> Result<()> {
        let Some(mut writer) = self.writer.take() else { return Ok(()) };
        let (pack, end) = (&self.part.pack, self.part.end());
        writer.flush()?;
        if end >= pack.full_at {
            return writer.finish();
        }
        pack.len.store(end, Ordering::Release);
        *pack.writer.lock() = Some(writer);
        pack.idle.lock().push(Arc::downgrade(pack));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
    use datafusion::arrow::datatypes::Int64Type;
    use datafusion::datasource::memory::MemorySourceConfig;
    use datafusion::execution::TaskContext;
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use datafusion::physical_expr::Partitioning;
    use datafusion::physical_plan::ExecutionPlan;
    use datafusion::physical_plan::common::collect;
    use datafusion::physical_plan::repartition::RepartitionExec;
    use datafusion::prelude::SessionConfig;
    use itertools::Itertools;

    use super::*;
    use crate::compat::repartition_spill::safe_to_spill_in;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_repartition_that_spills_a_thousand_batches_holds_a_few_files() {
        const ROWS: i64 = 128_000;
        let batch = |first: i64| {
            let values: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + 64));
            RecordBatch::try_from_iter([("v", values)]).unwrap()
        };
        let batches = (0..ROWS).step_by(64).map(batch).collect_vec();
        let inputs = batches.chunks(500).map(<[_]>::to_vec).collect_vec();
        let scan = MemorySourceConfig::try_new_exec(&inputs, batch(0).schema(), None).unwrap();
        let exchange = RepartitionExec::try_new(scan, Partitioning::RoundRobinBatch(2)).unwrap();

        let runtime = RuntimeEnvBuilder::new().with_memory_limit(1, 1.0).build_arc().unwrap();
        let files = || runtime.disk_manager.spilling_progress().active_files_count;
        let config = SessionConfig::new()
            .with_batch_size(64)
            .set_usize("datafusion.execution.max_spill_file_size_bytes", 400_000);
        let ctx = TaskContext::default().with_runtime(Arc::clone(&runtime));
        let ctx = safe_to_spill_in(&Arc::new(ctx.with_session_config(config))).unwrap();

        // The second output's batches wait on disk until the first has ended.
        let [first, second] = [0, 1].map(|n| exchange.execute(n, Arc::clone(&ctx)).unwrap());
        let first = collect(first).await.unwrap();
        assert!(exchange.metrics().unwrap().spill_count().unwrap() >= 1000);
        assert!((2..20).contains(&files()), "{} files", files());

        let all = [first, collect(second).await.unwrap()].concat();
        let values = all.iter().flat_map(|b| b.column(0).as_primitive::<Int64Type>().values());
        assert!(values.copied().sorted().eq(0..ROWS));
        drop(exchange);
        assert_eq!((files(), runtime.disk_manager.used_disk_space()), (0, 0));
    }
}
