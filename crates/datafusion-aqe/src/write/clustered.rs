//! A partitioned write with few files open.
//!
//! DataFusion opens a writer for each partition, and each holds a row group. Here the largest few
//! partitions are written as they come. The rows of the others are gathered in the stage store, and
//! written a few partitions at a time.

use datafusion::common::runtime::JoinSet;
use datafusion::physical_plan::metrics::MetricBuilder;
use tokio::sync::Semaphore;

use super::Write;
use super::files::Files;
use super::folders::Folders;
use super::series::{Series, finish_all};
use super::sink::{file_config, row_group_rows};
use crate::common::*;
use crate::config::AdaptiveOptions;
use crate::memory::shares;
use crate::report::{Decision, DecisionKind, Role, Subject};
use crate::stage::spill::Spiller;
use crate::stage::tasks::join_error;
use crate::stage::{Chunk, Slice, StageStore, compact, data_size, interleave, load, merged, runs};

/// About what an open Parquet file holds: a row group, and the buffer of its upload.
const WRITER_BYTES: usize = 64 << 20;
/// What it holds for each column, however few its rows are.
const COLUMN_WRITER_BYTES: usize = 400 << 10;
const MOST_OPEN_FILES: usize = 64;
/// An open text file holds only the buffer of its upload, which the pool does not count.
const LEAST_OPEN_TEXT_FILES: usize = 8;
/// To take rows from dictionaries costs more with each batch that they could come from.
const MOST_BUFFERED_BATCHES: usize = 256;
const LEAST_BUFFER: usize = 1 << 20;
const LARGEST_BUFFER: usize = 32 << 20;
/// Neighbouring partitions share a stored batch until it has this many rows.
const LEAST_STORED_ROWS: usize = 1024;
/// Small partitions are read back this many bytes at a time.
const GROUP_BYTES: usize = 4 << 20;
/// When this much is gathered, it is written out, so that a write needs no disk of its own size.
const MOST_GATHERED: usize = 16 << 30;

#[derive(Default)]
struct Partition {
    /// Its rows in the buffer, as `interleave` takes them: by batch, then by row.
    buffered: Vec<(usize, usize)>,
    /// A partition has this or gathered rows, so that its rows stay in order.
    series: Option<Series>,
    gathered: Vec<Slice>,
}

struct Clustering<'a> {
    files: &'a Arc<Files>,
    folders: Folders,
    partitions: Vec<Partition>,
    buffer: Vec<RecordBatch>,
    batch_size: usize,
    /// Partitions that may still be written as they come.
    free_writers: usize,
    /// For the writers of gathered rows, together.
    writer_memory: usize,
    empty_writer_bytes: usize,
    store: StageStore,
    spiller: Spiller,
    gathered_bytes: usize,
    all_gathered_bytes: usize,
    spilled_bytes: usize,
}

pub(super) async fn write(
    write: &Write,
    options: &AdaptiveOptions,
    files: &Arc<Files>,
    rows: SendableRecordBatchStream,
) -> Result<u64> {
    let (ctx, config) = (&write.memory.ctx, file_config(&files.exec)?);
    let store = StageStore::try_new(ctx, options, write.memory.pool.broker())?;
    let share = write.memory.pool.size().map(|size| shares::FILE_WRITER.of(size));
    let own_limit = Some(options.stage_spill_limit.bytes()).filter(|bytes| *bytes > 0);
    let of_disk = ctx.runtime_env().disk_manager.max_temp_directory_size() as usize;
    // The query beneath needs its part of either.
    let most_spilled = own_limit.unwrap_or(usize::MAX).min(of_disk) / 4;
    let is_parquet = row_group_rows(files.exec.sink()).is_some();
    let columns = if is_parquet { rows.schema().flattened_fields().len() } else { 0 };
    let empty_writer_bytes = columns * COLUMN_WRITER_BYTES;
    let (writer_bytes, least_writers) = match is_parquet {
        true => (WRITER_BYTES.max(2 * empty_writer_bytes), 0),
        false => {
            let upload = ctx.session_config().options().execution.objectstore_writer_buffer_size;
            (upload.max(1), LEAST_OPEN_TEXT_FILES)
        }
    };
    let writers = match store.can_spill() && most_spilled >= LEAST_BUFFER {
        true => (share.unwrap_or(usize::MAX) / writer_bytes)
            .max(least_writers)
            .min(options.scale.of(MOST_OPEN_FILES)),
        // Gathered rows would take more memory than encoded ones.
        false => usize::MAX,
    };
    let mut clustering = Clustering {
        files,
        folders: Folders::try_new(config, &rows.schema())?,
        partitions: Vec::new(),
        buffer: Vec::new(),
        batch_size: ctx.session_config().batch_size(),
        free_writers: writers,
        writer_memory: share
            .map_or(usize::MAX, |share| 2 * share)
            .clamp(1, MOST_OPEN_FILES / 4 * WRITER_BYTES),
        empty_writer_bytes,
        store,
        spiller: Spiller::default(),
        gathered_bytes: 0,
        all_gathered_bytes: 0,
        spilled_bytes: 0,
    };
    let written = clustering.run(rows, most_spilled).await;

    MetricBuilder::new(&write.watch.metrics).spilled_bytes(0).add(clustering.spilled_bytes);
    if clustering.all_gathered_bytes > 0 {
        let keys = config.table_partition_cols.iter().map(|(name, _)| name).join(", ");
        write.log.decide(
            Decision::new(
                DecisionKind::ClusteredWrite,
                Subject::new(Role::Write, format!("partitions by {keys}")),
            )
            .count("partitions", clustering.partitions.len())
            .count("streamed", writers - clustering.free_writers)
            .bytes("gathered", clustering.all_gathered_bytes)
            .bytes("spilled", clustering.spilled_bytes),
        );
    }
    let deleted = clustering.store.objects_deleted();
    drop(clustering);
    deleted.await;
    written
}

impl Clustering<'_> {
    async fn run(
        &mut self,
        mut rows: SendableRecordBatchStream,
        most_spilled: usize,
    ) -> Result<u64> {
        let buffer_limit =
            self.store.write_buffer_share(1).min(most_spilled).clamp(LEAST_BUFFER, LARGEST_BUFFER);
        let (reservation, mut written) = (self.store.try_reserve(0), 0);
        let (mut buffered_rows, mut buffered_bytes, mut freed_disk) = (0, 0, 0);
        while let Some(batch) = rows.try_next().await? {
            let numbers = self.folders.of(&batch, &self.files.ctx).await?;
            self.partitions.resize_with(self.folders.paths.len(), Partition::default);
            for (row, partition) in numbers.into_iter().enumerate() {
                self.partitions[partition].buffered.push((self.buffer.len(), row));
            }
            let batch = batch.project(&self.folders.written)?;
            buffered_rows += batch.num_rows();
            buffered_bytes += data_size(&batch) + batch.num_rows() * size_of::<(usize, usize)>();
            self.buffer.push(batch);
            let has_room = reservation.as_ref().is_some_and(|it| {
                it.try_resize(buffered_bytes.saturating_sub(LEAST_BUFFER)).is_ok()
            });
            if buffered_bytes >= if has_room { buffer_limit } else { LEAST_BUFFER }
                || buffered_rows >= self.partitions.len().max(1) * self.batch_size
                || self.buffer.len() >= MOST_BUFFERED_BATCHES
            {
                self.flush().await?;
                (buffered_rows, buffered_bytes) = (0, 0);
            }
            if self.gathered_bytes > MOST_GATHERED || self.spilled_bytes - freed_disk > most_spilled
            {
                written += self.write_gathered().await?;
                freed_disk = self.spilled_bytes;
            }
        }
        self.flush().await?;
        drop((rows, reservation));
        let streamed = self.partitions.iter_mut().filter_map(|it| it.series.take()).collect_vec();
        written += finish_all(streamed).await?;
        Ok(written + self.write_gathered().await?)
    }

    fn take(&self, rows: &[(usize, usize)]) -> Result<RecordBatch> {
        interleave(&self.buffer.iter().collect_vec(), rows)
    }

    async fn flush(&mut self) -> Result<()> {
        let waiting = self.partitions.iter_mut().enumerate();
        let waiting = waiting.filter(|(_, it)| {
            it.series.is_none() && it.gathered.is_empty() && !it.buffered.is_empty()
        });
        let writers = self.free_writers.min(self.folders.paths.len());
        for (number, partition) in waiting.k_largest_by_key(writers, |(_, it)| it.buffered.len()) {
            partition.series = Some(Series::new(self.files, self.folders.paths[number].clone()));
            self.free_writers -= 1;
        }
        let (mut shared_rows, mut owners) = (Vec::new(), Vec::new());
        for number in 0..self.partitions.len() {
            let buffered = std::mem::take(&mut self.partitions[number].buffered);
            for rows in buffered.chunks(self.batch_size) {
                if self.partitions[number].series.is_some() {
                    // The strings of all the other partitions' rows would stay with it.
                    let batch = compact(self.take(rows)?)?;
                    if let Some(series) = &mut self.partitions[number].series {
                        series.push(batch).await?;
                    }
                    continue;
                }
                owners.push((number, rows.len()));
                shared_rows.extend(rows);
                if shared_rows.len() >= LEAST_STORED_ROWS {
                    self.gather(&std::mem::take(&mut shared_rows), std::mem::take(&mut owners))
                        .await?;
                }
            }
        }
        if !owners.is_empty() {
            self.gather(&shared_rows, owners).await?;
        }
        self.buffer.clear();
        Ok(())
    }

    /// Stores `rows` as one batch. `owners` has the partition and the length of each run of them.
    async fn gather(&mut self, rows: &[(usize, usize)], owners: Vec<(usize, usize)>) -> Result<()> {
        let chunk = self.store.put(self.take(rows)?, &mut self.spiller).await?;
        self.gathered_bytes += chunk.size.bytes;
        self.all_gathered_bytes += chunk.size.bytes;
        self.spilled_bytes += if chunk.resident().is_none() { chunk.size.bytes } else { 0 };
        let mut start = 0;
        for (partition, length) in owners {
            self.partitions[partition]
                .gathered
                .push(Slice { chunk: Arc::clone(&chunk), rows: start..start + length });
            start += length;
        }
        Ok(())
    }

    async fn write_gathered(&mut self) -> Result<u64> {
        self.spiller.finish().await?;
        self.gathered_bytes = 0;
        let all = self.partitions.iter_mut().map(|it| std::mem::take(&mut it.gathered)).enumerate();
        let all = all.filter(|(_, slices)| !slices.is_empty()).collect_vec();
        let bytes_of =
            |slices: &[Slice]| slices.iter().map(|slice| slice.size().bytes).sum::<usize>();
        let memory = Arc::new(Semaphore::new(self.writer_memory));
        let (mut writers, mut written) = (JoinSet::<Result<u64>>::new(), 0);
        for group in runs(all, GROUP_BYTES, |(_, slices)| bytes_of(slices)) {
            let loaded = if group.len() > 1 {
                Some(Loaded::of(group.iter().flat_map(|it| &it.1)).await?)
            } else {
                None
            };
            for (number, slices) in group {
                let of_rows = bytes_of(&slices).min(WRITER_BYTES).min(self.writer_memory / 2);
                let needed = of_rows
                    .max(self.empty_writer_bytes)
                    .clamp(self.writer_memory / MOST_OPEN_FILES, self.writer_memory);
                let permit = Arc::clone(&memory).acquire_many_owned(needed as u32).await;
                let mut batches: BoxStream<_> = match &loaded {
                    Some(loaded) => {
                        stream::iter(merged(loaded.rows_of(&slices)?, self.batch_size)).boxed()
                    }
                    None => load(slices, self.batch_size).boxed(),
                };
                let mut series = Series::new(self.files, self.folders.paths[number].clone());
                writers.spawn(async move {
                    let _permit = permit;
                    while let Some(batch) = batches.try_next().await? {
                        series.push(batch).await?;
                    }
                    series.finish().await
                });
                while let Some(ended) = writers.try_join_next() {
                    written += ended.map_err(join_error)??;
                }
            }
        }
        while let Some(ended) = writers.join_next().await {
            written += ended.map_err(join_error)??;
        }
        Ok(written)
    }
}

/// Stored batches that several partitions share, each read once. The key is a chunk's address.
struct Loaded(HashMap<usize, RecordBatch>);

impl Loaded {
    fn of<'a>(
        slices: impl Iterator<Item = &'a Slice>,
    ) -> impl Future<Output = Result<Self>> + 'static {
        let chunks = slices
            .map(|slice| Arc::clone(&slice.chunk))
            .unique_by(|it| Arc::as_ptr(it).addr())
            .collect_vec();
        async move {
            let batches = Chunk::load(&chunks).await?;
            Ok(Self(chunks.iter().map(|chunk| Arc::as_ptr(chunk).addr()).zip(batches).collect()))
        }
    }

    fn rows_of(&self, slices: &[Slice]) -> Result<Vec<RecordBatch>> {
        let part = |Slice { chunk, rows }: &Slice| {
            Some(self.0.get(&Arc::as_ptr(chunk).addr())?.slice(rows.start, rows.len()))
        };
        let parts = slices.iter().map(part).collect::<Option<_>>();
        parts.ok_or_else(|| internal_datafusion_err!("gathered rows are missing"))
    }
}
