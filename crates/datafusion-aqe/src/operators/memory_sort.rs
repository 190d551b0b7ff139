//! `MemorySortExec`: sorts all of a partition's keys at once. DataFusion sorts each batch and then
//! merges hundreds of them, which takes twice as long. It cannot spill.

use std::fmt;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::Rows;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::LexOrdering;
use itertools::Itertools;

use super::sort_key::{KeyEncoder, prefix_of};
use super::stream::{StreamOperator, Transform};
use crate::plan::relabel;
use crate::stage::data_size;

const BATCHES_PER_STRETCH: usize = 32;

#[derive(Debug, Clone)]
pub(crate) struct MemorySort {
    pub order: LexOrdering,
    pub schema: SchemaRef,
}

impl StreamOperator for MemorySort {
    fn name(&self) -> &'static str {
        "MemorySortExec"
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(&self, batch_size: usize, memory: MemoryReservation) -> Result<Box<dyn Transform>> {
        Ok(Box::new(Sorter {
            encoder: KeyEncoder::try_new(&self.order, &self.schema)?,
            schema: self.schema(),
            batches: Vec::new(),
            keys: Vec::new(),
            places: Vec::new(),
            stretch_ends: Vec::new(),
            sorted: 0,
            given: 0,
            batch_size,
            memory,
        }))
    }
}

/// A row, with the start of its key. That is in two halves, which packs it into 24 bytes.
#[derive(Clone, Copy)]
struct Place {
    prefix: [u64; 2],
    batch: u32,
    row: u32,
}

struct Sorter {
    encoder: KeyEncoder,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// For each batch.
    keys: Vec<Rows>,
    places: Vec<Place>,
    /// Places before each of these sort before all places after it. The nearest is last.
    stretch_ends: Vec<usize>,
    sorted: usize,
    given: usize,
    batch_size: usize,
    memory: MemoryReservation,
}

impl Sorter {
    /// Sorts the rows that come next. A large stretch is halved first, so that no one step is long.
    fn sort_more(&mut self) {
        let key = |place: &Place| {
            // Rows with equal keys stay as they came, as they mostly do in DataFusion's sort.
            (self.keys[place.batch as usize].row(place.row as usize), place.batch, place.row)
        };
        let prefix =
            |place: &Place| u128::from(place.prefix[0]) << 64 | u128::from(place.prefix[1]);
        let mut end = self.stretch_ends.pop().unwrap_or(self.places.len());
        while end - self.sorted > BATCHES_PER_STRETCH * self.batch_size {
            self.stretch_ends.push(end);
            let (stretch, half) = (&mut self.places[self.sorted..end], (end - self.sorted) / 2);
            stretch.select_nth_unstable_by(half, |a, b| {
                prefix(a).cmp(&prefix(b)).then_with(|| key(a).cmp(&key(b)))
            });
            end = self.sorted + half;
        }
        let stretch = &mut self.places[std::mem::replace(&mut self.sorted, end)..end];
        stretch.sort_unstable_by_key(prefix);
        for tied in stretch.chunk_by_mut(|a, b| a.prefix == b.prefix).filter(|t| t.len() > 1) {
            tied.sort_unstable_by_key(key);
        }
    }
}

impl Transform for Sorter {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let keys = self.encoder.encode(&batch)?;
        self.memory
            .try_grow(data_size(&batch) + keys.size() + batch.num_rows() * size_of::<Place>())?;
        let number = self.batches.len() as u32;
        self.places.extend(keys.iter().map(prefix_of).zip(0..).map(|(prefix, row)| Place {
            prefix: [(prefix >> 64) as u64, prefix as u64],
            batch: number,
            row,
        }));
        self.keys.push(keys);
        self.batches.push(relabel(batch, &self.schema)?);
        Ok(Vec::new())
    }

    fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        if self.given == self.places.len() {
            (self.batches, self.keys) = Default::default();
            self.memory.free();
            return Ok(Vec::new());
        }
        if self.given == self.sorted {
            self.sort_more();
        }
        let next = self.places[self.given..self.sorted].iter().take(self.batch_size);
        let next = next.map(|place| (place.batch as usize, place.row as usize)).collect_vec();
        self.given += next.len();
        Ok(vec![interleave_record_batch(&self.batches.iter().collect_vec(), &next)?])
    }
}

impl fmt::Display for MemorySort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "expr=[{}]", self.order)
    }
}
