//! Stores what one task of a stage produces.

use super::partitioner::{Partitioner, Shuffle};
use super::spill::Spiller;
use super::store::{Chunk, StageStore};
use crate::common::*;
use crate::report::TaskReport;
use crate::stats::Size;
use crate::stats::keys::KeyProfiler;

/// With less, each partition's batches would be mostly overhead. It is taken even from a full pool.
const LEAST_BUFFER: usize = 1 << 20;
const LARGEST_BUFFER: usize = 16 << 20;

pub(crate) struct TaskWriter {
    store: Arc<StageStore>,
    spiller: Spiller,
    partitioner: Option<Partitioner>,
    buffer_share: usize,
    /// For the partitioner's rows.
    buffer: Option<MemoryReservation>,
    batch_size: usize,
    output: TaskOutput,
}

#[derive(Default)]
pub(crate) struct TaskOutput {
    /// A single list, unless the stage is shuffled.
    pub partitions: Vec<Vec<Arc<Chunk>>>,
    pub profiler: Option<KeyProfiler>,
    pub size: Size,
    pub spilled_bytes: usize,
}

impl TaskOutput {
    pub fn outside_memory(partitions: Vec<Vec<Arc<Chunk>>>, profiler: Option<KeyProfiler>) -> Self {
        let size: Size = partitions.iter().flatten().map(|chunk| chunk.size).sum();
        Self { partitions, profiler, size, spilled_bytes: size.bytes }
    }

    pub fn report(&self, start: Duration, elapsed: Duration) -> TaskReport {
        TaskReport { start, elapsed, rows: self.size.rows as u64, bytes: self.size.bytes as u64 }
    }
}

impl TaskWriter {
    pub fn new(
        store: Arc<StageStore>,
        shuffle: Option<Shuffle>,
        tasks: usize,
        batch_size: usize,
    ) -> Self {
        let partitions = vec![Vec::new(); shuffle.as_ref().map_or(1, |s| s.partitions)];
        Self {
            buffer_share: store.write_buffer_share(tasks),
            buffer: shuffle.as_ref().and_then(|_| store.try_reserve(0)),
            store,
            spiller: Spiller::default(),
            partitioner: shuffle.map(Partitioner::new),
            batch_size,
            output: TaskOutput { partitions, ..TaskOutput::default() },
        }
    }

    pub fn stored_bytes(&self) -> usize {
        self.output.size.bytes
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        // Some operators emit all that they hold as one batch, which could not be spilled in parts.
        let limit = 2 * self.batch_size;
        for start in (0..batch.num_rows()).step_by(limit) {
            let part = batch.slice(start, limit.min(batch.num_rows() - start));
            let Some(partitioner) = &mut self.partitioner else {
                self.put(0, part).await?;
                continue;
            };
            partitioner.push(part)?;
            let charged = partitioner.buffered_bytes.min(self.buffer_share);
            let has_room =
                self.buffer.as_ref().is_some_and(|held| held.try_resize(charged).is_ok());
            let limit = if has_room { self.buffer_share } else { 0 };
            if partitioner.is_full(limit.clamp(LEAST_BUFFER, LARGEST_BUFFER), self.batch_size) {
                self.flush().await?;
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<TaskOutput> {
        self.flush().await?;
        self.spiller.finish().await?;
        self.output.profiler = self.partitioner.and_then(|partitioner| partitioner.profiler);
        Ok(self.output)
    }

    async fn flush(&mut self) -> Result<()> {
        let Some(mut partitioner) = self.partitioner.take() else { return Ok(()) };
        for partition in 0..self.output.partitions.len() {
            for batch in partitioner.take(partition, self.batch_size)? {
                self.put(partition, batch).await?;
            }
        }
        partitioner.clear();
        self.buffer.as_ref().map(MemoryReservation::free);
        self.partitioner = Some(partitioner);
        Ok(())
    }

    async fn put(&mut self, partition: usize, batch: RecordBatch) -> Result<()> {
        let chunk = self.store.put(batch, &mut self.spiller).await?;
        self.output.size = self.output.size + chunk.size;
        if chunk.resident().is_none() {
            self.output.spilled_bytes += chunk.size.bytes;
        }
        self.output.partitions[partition].push(chunk);
        Ok(())
    }
}
