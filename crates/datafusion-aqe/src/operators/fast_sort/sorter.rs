//! Sorts rows that are in memory, by the first bytes of their keys.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat, interleave_record_batch};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::Rows;
use datafusion::common::Result;
use itertools::Itertools;

use crate::operators::sort_key::{Prefix, prefix_after};
use crate::plan::batch_of;
use crate::stage::data_size;

/// A longer stretch is halved first, so that no one step is long and a limit spares most of them.
const LONGEST_STRETCH: usize = 1 << 16;
/// Past either, whole keys are compared.
const FEW_TIES: usize = 4;
const DEEPEST_PREFIX: usize = 256;

/// A row, with a part of its key. That is in two halves, which packs it into 24 bytes.
#[derive(Clone, Copy)]
pub(super) struct Place {
    halves: [u64; 2],
    batch: u32,
    row: u32,
}

impl Place {
    pub fn new(key: &[u8], depth: usize, batch: usize, row: usize) -> Self {
        let prefix = prefix_after(key, depth);
        Self {
            halves: [(prefix >> 64) as u64, prefix as u64],
            batch: batch as u32,
            row: row as u32,
        }
    }

    fn prefix(&self) -> Prefix {
        Prefix::from(self.halves[0]) << 64 | Prefix::from(self.halves[1])
    }

    pub fn at(&self) -> (usize, usize) {
        (self.batch as usize, self.row as usize)
    }
}

/// Sorts by the prefixes, which follow `depth` bytes that all share, and then by what comes next.
pub(super) fn sort<'a>(places: &mut [Place], key: &impl Fn(&Place) -> &'a [u8], depth: usize) {
    places.sort_by_key(Place::prefix);
    let depth = depth + size_of::<Prefix>();
    for tied in places.chunk_by_mut(|a, b| a.halves == b.halves).filter(|tied| tied.len() > 1) {
        // No key is the start of another, so if one ends here they are all equal.
        if key(&tied[0]).len() <= depth {
            continue;
        }
        if tied.len() <= FEW_TIES || depth >= DEEPEST_PREFIX {
            tied.sort_by_key(key);
            continue;
        }
        for place in &mut *tied {
            *place = Place::new(key(place), depth, place.at().0, place.at().1);
        }
        sort(tied, key, depth);
    }
}

/// Moves about half of them, with smaller prefixes than the rest, to the front, and counts those.
fn halve(places: &mut [Place]) -> usize {
    let sample = places.iter().step_by(places.len().div_ceil(64)).map(Place::prefix).sorted();
    let middle = sample.as_slice()[sample.len() / 2];
    match move_to_front(places, |prefix| prefix < middle) {
        0 => move_to_front(places, |prefix| prefix == middle),
        smaller => smaller,
    }
}

/// It has no branch to mispredict.
fn move_to_front(places: &mut [Place], test: impl Fn(Prefix) -> bool) -> usize {
    let mut front = 0;
    for at in 0..places.len() {
        let passes = test(places[at].prefix());
        places.swap(front, at);
        front += usize::from(passes);
    }
    front
}

#[derive(Default)]
pub(super) struct Sorter {
    batches: Vec<RecordBatch>,
    /// For each batch, unless its prefixes are its whole keys.
    keys: Vec<Option<Rows>>,
    places: Vec<Place>,
    /// Places before each of these sort before all places after it. The nearest is last.
    stretch_ends: Vec<usize>,
    sorted: usize,
    pub given: usize,
    pub bytes: usize,
}

impl Sorter {
    pub fn rows(&self) -> usize {
        self.places.len()
    }

    pub fn push(&mut self, batch: RecordBatch, keys: Rows) {
        let number = self.batches.len();
        let places = keys.iter().enumerate();
        self.places.extend(places.map(|(row, key)| Place::new(key.data(), 0, number, row)));
        let is_long = keys.lengths().any(|length| length > size_of::<Prefix>());
        let keys = is_long.then_some(keys);
        self.bytes += data_size(&batch) + batch.num_rows() * size_of::<Place>();
        self.bytes += keys.as_ref().map_or(0, Rows::size);
        self.keys.push(keys);
        self.batches.push(batch);
    }

    /// The next rows in order, up to `most`. No more may be pushed after that.
    pub fn next(&mut self, most: usize) -> Result<Option<RecordBatch>> {
        let end = self.places.len().min(self.given.saturating_add(most));
        if end == self.given {
            return Ok(None);
        }
        if self.given == 0 {
            self.share_dictionaries()?;
        }
        while self.sorted < end {
            self.sort_more();
        }
        let next = self.places[self.given..end].iter().map(Place::at).collect_vec();
        self.given = end;
        Ok(Some(interleave_record_batch(&self.batches.iter().collect_vec(), &next)?))
    }

    fn sort_more(&mut self) {
        let mut end = self.stretch_ends.pop().unwrap_or(self.places.len());
        while end - self.sorted > LONGEST_STRETCH {
            let middle = self.sorted + halve(&mut self.places[self.sorted..end]);
            if middle == end {
                break;
            }
            self.stretch_ends.push(std::mem::replace(&mut end, middle));
        }
        let key = |place: &Place| {
            let (batch, row) = place.at();
            self.keys[batch].as_ref().map_or(&[][..], |keys| keys.row(row).data())
        };
        sort(&mut self.places[self.sorted..end], &key, 0);
        self.sorted = end;
    }

    /// Or they would all be merged again for each batch that is given.
    fn share_dictionaries(&mut self) -> Result<()> {
        let Some(schema) = self.batches.first().map(RecordBatch::schema) else { return Ok(()) };
        let types = schema.fields().iter().map(|field| field.data_type());
        for at in types.positions(|it| matches!(it, DataType::Dictionary(..))) {
            let all = concat(&self.batches.iter().map(|it| it.column(at).as_ref()).collect_vec())?;
            let mut start = 0;
            for batch in &mut self.batches {
                let (mut columns, rows) = (batch.columns().to_vec(), batch.num_rows());
                columns[at] = all.slice(start, rows);
                (*batch, start) = (batch_of(&schema, columns, rows)?, start + rows);
            }
        }
        Ok(())
    }
}
