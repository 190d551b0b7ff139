//! Tells how many bytes of rows in memory make a file of the size that is wanted.
//!
//! A writer shows its file's size only at the end. So the first file goes by a sample that is encoded
//! into memory, and each later one by the file before it.

use datafusion::datasource::sink::DataSinkExec;
use object_store::memory::InMemory;
use object_store::path::Path;
use tokio::sync::mpsc;

use super::sink::{
    is_compressed_text, not_a_file_sink, row_group_rows, unordered_copy, write_file,
};
use crate::common::*;
use crate::stats::Size;

const SAMPLE_BYTES: usize = 8 << 20;
/// Numbers as JSON can take this many times their size in memory.
const TEXT_GROWTH: usize = 8;

/// Bytes in a file for each byte in memory.
#[derive(Debug, Clone, Copy)]
pub(super) struct Density(f64);

impl Density {
    pub fn of(file_bytes: u64, rows: Size) -> Self {
        Self(file_bytes.max(1) as f64 / rows.bytes.max(1) as f64)
    }
}

pub(super) struct Sizer {
    target: usize,
    /// What one writer may hold, if the pool is bounded and the format is written in row groups.
    share: Option<usize>,
    row_group_rows: Option<usize>,
    /// The most that rows grow by in a file.
    growth: usize,
    sample: Mutex<Sample>,
}

#[derive(Default, Clone)]
struct Sample {
    batches: Vec<RecordBatch>,
    size: Size,
    /// With the bytes that were encoded.
    encoded: Option<(Density, usize)>,
}

impl Sizer {
    pub fn new(exec: &DataSinkExec, target: usize, share: Option<usize>) -> Self {
        let row_group_rows = row_group_rows(exec.sink());
        let is_plain_text = row_group_rows.is_none() && !is_compressed_text(exec.sink());
        Self {
            target,
            growth: if is_plain_text { TEXT_GROWTH } else { 1 },
            share: share.filter(|_| row_group_rows.is_some()),
            row_group_rows,
            sample: Mutex::default(),
        }
    }

    pub fn offer(&self, batch: &RecordBatch, size: Size) {
        let mut sample = self.sample.lock();
        if sample.size.bytes < SAMPLE_BYTES.min(self.share.unwrap_or(usize::MAX) / 4)
            || sample.batches.is_empty()
        {
            sample.batches.push(batch.clone());
            sample.size = sample.size + size;
        }
    }

    /// Whether rows of this size fit in one file however they encode. Most writes need no sample.
    pub fn surely_fits(&self, bytes: usize) -> bool {
        bytes <= self.target.min(self.share.unwrap_or(usize::MAX)) / self.growth
    }

    /// The bytes in memory that fill a file. It ends early if a row group would not fit in its share.
    pub fn capacity(&self, density: Density, rows: Size) -> usize {
        let row_bytes = density.0 * rows.bytes as f64 / rows.rows.max(1) as f64;
        let row_group = row_bytes * self.row_group_rows.unwrap_or(0) as f64;
        let limit = self.share.filter(|share| row_group > *share as f64).unwrap_or(usize::MAX);
        (self.target.min(limit) as f64 / density.0) as usize
    }

    pub async fn sampled_density(
        &self,
        exec: &DataSinkExec,
        ctx: &Arc<TaskContext>,
    ) -> Result<Density> {
        let Sample { batches, size, .. } = {
            let sample = self.sample.lock();
            match sample.encoded {
                // More rows compress better.
                Some((density, bytes)) if sample.size.bytes < bytes + bytes / 2 => {
                    return Ok(density);
                }
                _ => sample.clone(),
            }
        };
        let sink = unordered_copy(exec).ok_or_else(not_a_file_sink)?;
        let (store, path) = (Arc::new(InMemory::new()), Path::from("sample"));
        let (sender, rows) = mpsc::channel(batches.len().max(1));
        batches.into_iter().for_each(|batch| drop(sender.try_send(batch)));
        drop(sender);
        write_file(&*sink, Arc::clone(&store) as _, path.clone(), rows, ctx).await?;
        let density = Density::of(store.head(&path).await?.size, size);
        self.sample.lock().encoded = Some((density, size.bytes));
        Ok(density)
    }
}
