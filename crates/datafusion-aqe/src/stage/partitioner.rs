//! Divides rows by the hash of their keys. DataFusion's partitioner has a fixed seed, so it cannot
//! split its own output again, and makes a slice of each batch for each partition.

use datafusion::arrow::compute::interleave_record_batch;

use super::compact::data_size;
use crate::plan::prelude::*;
use crate::stats::keys::{KeyProfiler, hash_keys, partition_of, spread_nulls};

/// How a stage's rows are divided.
#[derive(Debug, Clone)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Shuffle<Key = Expr> {
    pub keys: Vec<Key>,
    pub partitions: usize,
    pub seed: u64,
    /// Whether to find the heaviest keys and count the distinct ones.
    pub profile: bool,
    /// Whether rows with a NULL key may go anywhere, since they match nothing.
    pub spreads_nulls: bool,
}

impl<Key> Shuffle<Key> {
    /// The same with its keys encoded, or decoded.
    pub fn map_keys<New>(&self, map: impl Fn(&Key) -> Result<New>) -> Result<Shuffle<New>> {
        let Self { partitions, seed, profile, spreads_nulls, .. } = *self;
        let keys = self.keys.iter().map(map).collect::<Result<_>>()?;
        Ok(Shuffle { keys, partitions, seed, profile, spreads_nulls })
    }
}

/// Gathers many batches, so that each partition's share of them makes a batch of useful size.
pub(super) struct Partitioner {
    shuffle: Shuffle,
    batches: Vec<RecordBatch>,
    /// For each partition, its rows as `interleave` takes them: by batch, then by row.
    rows: Vec<Vec<(usize, usize)>>,
    pub buffered_bytes: usize,
    /// Starts elsewhere for each seed, or a second division would repeat the first.
    rows_seen: u64,
    pub profiler: Option<KeyProfiler>,
}

impl Partitioner {
    pub fn new(shuffle: Shuffle) -> Self {
        Self {
            batches: Vec::new(),
            rows: vec![Vec::new(); shuffle.partitions],
            buffered_bytes: 0,
            rows_seen: shuffle.seed << 48,
            profiler: shuffle.profile.then(KeyProfiler::default),
            shuffle,
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let keys = evaluate_expressions_to_arrays(&self.shuffle.keys, &batch)?;
        let mut hashes = hash_keys(&keys, self.shuffle.seed)?;
        if self.shuffle.spreads_nulls {
            spread_nulls(&keys, &mut hashes, self.rows_seen);
        }
        self.rows_seen += hashes.len() as u64;
        if let Some(profiler) = &mut self.profiler {
            profiler.add(&hashes);
        }
        let (number, partitions) = (self.batches.len(), self.rows.len());
        for (row, &hash) in hashes.iter().enumerate() {
            self.rows[partition_of(hash, partitions)].push((number, row));
        }
        self.buffered_bytes += data_size(&batch) + hashes.len() * size_of::<(usize, usize)>();
        self.batches.push(batch);
        Ok(())
    }

    /// Whether buffering more would cost cache or memory without making better batches.
    pub fn is_full(&self, byte_limit: usize, batch_size: usize) -> bool {
        let rows: usize = self.batches.iter().map(RecordBatch::num_rows).sum();
        self.buffered_bytes >= byte_limit || rows >= self.rows.len() * batch_size * 3 / 4
    }

    /// The buffered rows of one partition. Call [`Self::clear`] after the last.
    pub fn take(&mut self, partition: usize, batch_size: usize) -> Result<Vec<RecordBatch>> {
        let batches: Vec<_> = self.batches.iter().collect();
        let rows = &mut self.rows[partition];
        let taken = rows.chunks(batch_size).map(|rows| interleave(&batches, rows)).collect();
        rows.clear();
        taken
    }

    pub fn clear(&mut self) {
        self.batches.clear();
        self.buffered_bytes = 0;
    }
}

/// Each of `rows` is a batch and a row in it. Arrow's own function needs a column.
pub(crate) fn interleave(batches: &[&RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    match batches.first().filter(|first| first.num_columns() == 0) {
        Some(first) => batch_of(first.schema_ref(), Vec::new(), rows.len()),
        None => Ok(interleave_record_batch(batches, rows)?),
    }
}
