//! `MemorySortExec`: sorts all of a partition's keys at once. DataFusion sorts each batch and then
//! merges hundreds of them, which takes twice as long. It cannot spill.

use std::fmt;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::{Row, Rows};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::LexOrdering;
use itertools::Itertools;

use super::sort_key::{KeyEncoder, Prefix, prefix_after, prefix_of};
use super::stream::{StreamOperator, Transform};
use crate::plan::relabel;
use crate::stage::data_size;

const BATCHES_PER_STRETCH: usize = 64;
/// Past either, whole keys are compared.
const FEW_TIES: usize = 4;
const DEEPEST_PREFIX: usize = 256;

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

/// A row, with a part of its key. That is in two halves, which packs it into 24 bytes.
#[derive(Clone, Copy)]
struct Place {
    halves: [u64; 2],
    batch: u32,
    row: u32,
}

impl Place {
    fn new(prefix: Prefix, batch: u32, row: u32) -> Self {
        Self { halves: [(prefix >> 64) as u64, prefix as u64], batch, row }
    }

    fn prefix(&self) -> Prefix {
        Prefix::from(self.halves[0]) << 64 | Prefix::from(self.halves[1])
    }

    fn key<'a>(&self, keys: &'a [Rows]) -> Row<'a> {
        keys[self.batch as usize].row(self.row as usize)
    }
}

/// Sorts by the prefixes, which follow `depth` bytes that all share, and then by what comes next.
fn sort(places: &mut [Place], keys: &[Rows], depth: usize) {
    places.sort_by_key(Place::prefix);
    let depth = depth + size_of::<Prefix>();
    for tied in places.chunk_by_mut(|a, b| a.halves == b.halves).filter(|tied| tied.len() > 1) {
        // No key is the start of another, so if one ends here they are all equal.
        if tied[0].key(keys).data().len() <= depth {
            continue;
        }
        if tied.len() <= FEW_TIES || depth >= DEEPEST_PREFIX {
            tied.sort_by_key(|place| place.key(keys));
            continue;
        }
        for place in &mut *tied {
            *place = Place::new(prefix_after(place.key(keys), depth), place.batch, place.row);
        }
        sort(tied, keys, depth);
    }
}

/// Moves about half of them, with smaller prefixes than the rest, to the front, and counts those.
fn halve(places: &mut [Place]) -> usize {
    let sample = places.iter().step_by(places.len().div_ceil(64)).map(Place::prefix).sorted();
    let middle = sample.as_slice()[sample.len() / 2];
    match itertools::partition(&mut *places, |place| place.prefix() < middle) {
        0 => itertools::partition(places, |place| place.prefix() == middle),
        smaller => smaller,
    }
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
        let mut end = self.stretch_ends.pop().unwrap_or(self.places.len());
        while end - self.sorted > BATCHES_PER_STRETCH * self.batch_size {
            let middle = self.sorted + halve(&mut self.places[self.sorted..end]);
            if middle == end {
                break;
            }
            self.stretch_ends.push(std::mem::replace(&mut end, middle));
        }
        sort(&mut self.places[self.sorted..end], &self.keys, 0);
        self.sorted = end;
    }
}

impl Transform for Sorter {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let keys = self.encoder.encode(&batch)?;
        self.memory
            .try_grow(data_size(&batch) + keys.size() + batch.num_rows() * size_of::<Place>())?;
        let number = self.batches.len() as u32;
        let places = keys.iter().zip(0..).map(|(key, row)| Place::new(prefix_of(key), number, row));
        self.places.extend(places);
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
