//! A join's held side, with an index for each of its lookups.

use std::sync::atomic::Ordering::AcqRel;

use datafusion::arrow::compute::concat_batches;
use datafusion::common::resources_err;

use super::index::Index;
use super::method::Method;
use crate::common::*;
use crate::stage::data_size;

pub(super) struct Table {
    pub rows: RecordBatch,
    pub indexes: Vec<Index>,
    /// For each row, if the join gives held rows by whether they have a partner.
    pub matched: Vec<AtomicBool>,
    unfinished_readers: AtomicUsize,
    _memory: MemoryReservation,
}

impl Table {
    pub async fn build(
        method: &Method,
        mut held: SendableRecordBatchStream,
        readers: usize,
        memory: MemoryReservation,
    ) -> Result<Self> {
        // A nested loop would have spilled rather than fail, and this side was measured to fit.
        let reserve = |bytes| match method.is_keyless {
            true => {
                memory.grow(bytes);
                Ok(())
            }
            false => memory.try_grow(bytes),
        };
        let mut batches = Vec::new();
        while let Some(batch) = held.try_next().await? {
            reserve(data_size(&batch))?;
            batches.push(batch);
        }
        let rows = concat_batches(&held.schema(), &batches)?;
        drop((batches, held));
        if rows.num_rows() >= u32::MAX as usize {
            return resources_err!("a join cannot index {} rows in one table", rows.num_rows());
        }
        let mut indexes = Vec::new();
        for lookup in &method.lookups {
            tokio::task::consume_budget().await;
            let index = Index::try_new(lookup, &rows)?;
            reserve(index.bytes())?;
            indexes.push(index);
        }
        let marks = if method.gives_held_rows_last() { rows.num_rows() } else { 0 };
        let matched = std::iter::repeat_with(AtomicBool::default).take(marks).collect();
        Ok(Self { rows, indexes, matched, unfinished_readers: readers.into(), _memory: memory })
    }

    /// With `is_settled`, the row needs no further partner.
    pub fn mark(&self, row: u32, is_settled: bool) {
        let Some(mark) = self.matched.get(row as usize).filter(|m| !m.load(Relaxed)) else {
            return;
        };
        mark.store(true, Relaxed);
        for index in self.indexes.iter().filter(|_| is_settled) {
            index.entries.retire(index.positions[row as usize]);
        }
    }

    /// Whether the caller is the last reader, and so sees every mark.
    pub fn finish_reading(&self) -> bool {
        self.unfinished_readers.fetch_sub(1, AcqRel) == 1
    }
}
