//! Running, storing, measuring and reading a stage: a part of the plan that ends before the rest
//! is planned.

mod compact;
mod key_sets;
pub(crate) mod object;
mod partitioner;
mod read;
mod remainder;
mod runner;
pub(crate) mod spill;
mod store;
pub(crate) mod tasks;
pub(crate) mod writer;

pub(crate) use compact::{compact, data_size, fixed_size};
pub(crate) use object::is_stage_store_error;
pub(crate) use partitioner::{Shuffle, interleave};
pub(crate) use read::{ReadSpec, Slice, load, merged, piece_of, runs};
pub(crate) use remainder::{Holds, Remainder};
pub(crate) use runner::{RemoteMetrics, StageOutcome, StageRunner, StageSpec, TaskOutcome};
pub(crate) use spill::read_file;
pub(crate) use store::{Chunk, StageStore};

use crate::common::*;
use crate::stats::keys::{self, KeyProfile};
use crate::stats::{Sample, Size};

const SAMPLED_CHUNKS: usize = 8;

/// A stage's output. It is immutable, and each batch is freed when no stage or reader holds it.
#[derive(Debug)]
pub(crate) struct Stage {
    pub id: usize,
    pub schema: SchemaRef,
    /// Hash partitions if the stage was shuffled; otherwise one for each task.
    pub partitions: Vec<Vec<Arc<Chunk>>>,
    /// Of the shuffle keys, if asked for.
    pub profile: Option<KeyProfile>,
}

impl Stage {
    pub fn partition_sizes(&self) -> Vec<Size> {
        self.partitions.iter().map(|chunks| chunks.iter().map(|c| c.size).sum()).collect()
    }

    pub fn size(&self) -> Size {
        self.chunks().map(|chunk| chunk.size).sum()
    }

    pub fn resident_bytes(&self) -> usize {
        self.chunks().filter(|c| c.resident().is_some()).map(|c| c.size.bytes).sum()
    }

    /// All its rows, if they are all in memory.
    pub fn resident_batches(&self) -> Option<Vec<RecordBatch>> {
        self.chunks().map(|chunk| chunk.resident()).collect()
    }

    /// A few thousand rows from evenly spaced places, of those that are in memory.
    pub fn sample(&self) -> Sample {
        self.sample_of(8192, false)
    }

    /// Of the batches in memory. `by_task` if each task has read another place in one source.
    pub fn sample_of(&self, rows: usize, by_task: bool) -> Sample {
        let mut places = vec![Vec::new(); if by_task { self.partitions.len() } else { 1 }];
        for (task, chunk) in self.spaced_chunks() {
            places[if by_task { task } else { 0 }].extend(chunk.resident());
        }
        self.cut_to(rows, places)
    }

    /// Wherever its batches are.
    pub async fn read_sample(&self, rows: usize) -> Result<Sample> {
        let chunks: Vec<_> = self.spaced_chunks().map(|(_, chunk)| Arc::clone(chunk)).collect();
        Ok(self.cut_to(rows, vec![Chunk::load(&chunks).await?]))
    }

    /// A few, each with its partition.
    fn spaced_chunks(&self) -> impl Iterator<Item = (usize, &Arc<Chunk>)> {
        let chunks = self.partitions.iter().enumerate();
        let chunks = chunks.flat_map(|(task, chunks)| chunks.iter().map(move |it| (task, it)));
        chunks.step_by(self.chunks().count().div_ceil(SAMPLED_CHUNKS).max(1))
    }

    fn cut_to(&self, rows: usize, mut places: Vec<Vec<RecordBatch>>) -> Sample {
        let rows_each = rows / self.chunks().count().clamp(1, SAMPLED_CHUNKS);
        for batch in places.iter_mut().flatten() {
            *batch = batch.slice(0, rows_each.min(batch.num_rows()));
        }
        let sample = Sample { places, scale: 1.0 };
        Sample { scale: self.size().rows as f64 / sample.rows().max(1) as f64, ..sample }
    }

    /// About the bounds of an integer column, from a sample.
    pub fn sampled_range(&self, column: usize) -> Option<RangeInclusive<i64>> {
        let sample = self.sample();
        let bounds = sample.batches().filter_map(|batch| keys::bounds(batch.column(column)));
        bounds.reduce(|a, b| *a.start().min(b.start())..=*a.end().max(b.end()))
    }

    fn chunks(&self) -> impl Iterator<Item = &Arc<Chunk>> {
        self.partitions.iter().flatten()
    }

    pub fn all_partitions(&self) -> Range<usize> {
        0..self.partitions.len()
    }
}
