//! Running, storing, measuring and reading a stage: a part of the plan that ends before the rest
//! is planned.

mod compact;
mod context;
mod grant;
pub(crate) mod keys;
#[cfg(feature = "cluster")]
mod manifest;
mod object;
mod packed_files;
mod partitioner;
mod pool_watch;
mod read;
mod runner;
mod sealed;
mod spill;
mod store;
mod unspilled;
mod writer;

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;

pub(crate) use compact::data_size;
pub(crate) use context::safe_to_spill_in;
pub(crate) use grant::{JoinMemory, MemoryGrant};
pub(crate) use object::is_stage_store_error;
pub(crate) use partitioner::Shuffle;
pub(crate) use pool_watch::PoolWatch;
pub(crate) use read::{ReadSpec, StageReadExec};
pub(crate) use runner::{StageOutcome, StageRunner};
pub(crate) use sealed::SealedExec;
pub(crate) use store::StageStore;
pub(crate) use unspilled::keep_joins_in_memory;

#[cfg(feature = "cluster")]
pub(crate) use {
    context::copy_of,
    manifest::{JobObject, Manifest, Written},
    object::StageObject,
    runner::TaskOutcome,
    unspilled::UnspilledExec,
    writer::{TaskOutput, TaskWriter},
};

use keys::KeyProfile;
use store::Chunk;

/// Rows, and the bytes that they take in memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Size {
    pub rows: usize,
    pub bytes: usize,
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, bytes: self.bytes + other.bytes }
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |a, b| a + b)
    }
}

/// A stage's output. It is immutable, and each batch is freed when no stage or reader holds it.
#[derive(Debug)]
pub(crate) struct Stage {
    pub id: usize,
    pub schema: SchemaRef,
    /// Hash partitions if the stage was shuffled; otherwise one for each task.
    partitions: Vec<Vec<Arc<Chunk>>>,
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

    /// A few thousand rows from evenly spaced places, of those that are in memory.
    pub fn sample(&self) -> Vec<RecordBatch> {
        const PLACES: usize = 8;
        const ROWS: usize = 8192;
        let count = self.chunks().count();
        let rows_each = ROWS / count.clamp(1, PLACES);
        self.chunks()
            .step_by(count.div_ceil(PLACES).max(1))
            .filter_map(|chunk| chunk.resident())
            .map(|batch| batch.slice(0, rows_each.min(batch.num_rows())))
            .collect()
    }

    /// About the bounds of an integer column, from a sample.
    pub fn sampled_range(&self, column: usize) -> Option<RangeInclusive<i64>> {
        let bounds =
            self.sample().into_iter().filter_map(|batch| keys::bounds(batch.column(column)));
        bounds.reduce(|a, b| *a.start().min(b.start())..=*a.end().max(b.end()))
    }

    fn chunks(&self) -> impl Iterator<Item = &Arc<Chunk>> {
        self.partitions.iter().flatten()
    }

    fn all_partitions(&self) -> Range<usize> {
        0..self.partitions.len()
    }
}
