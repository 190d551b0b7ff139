//! Sorts rows that are in memory, by the first bytes of their keys that tell any of them apart.

use datafusion::arrow::compute::{concat, interleave_record_batch};
use datafusion::arrow::row::Rows;

use crate::operators::sort_key::{Prefix, prefix_after};
use crate::plan::prelude::*;
use crate::stage::data_size;

/// A longer stretch is halved first, so that no one step is long and a limit spares most of them.
const LONGEST_STRETCH: usize = 1 << 16;
/// Past either, whole keys are compared.
const FEW_TIES: usize = 4;
const DEEPEST_PREFIX: usize = 256;
pub(super) const PREFIX_BYTES: usize = size_of::<Prefix>();
/// So many bytes of the keys are searched for those that vary.
const SEARCHED_BYTES: usize = 3 * PREFIX_BYTES;

/// A row, with a part of its key. That is in two halves, which packs it into 24 bytes.
#[derive(Clone, Copy)]
pub(super) struct Place {
    halves: [u64; 2],
    batch: u32,
    row: u32,
}

impl Place {
    pub fn new(key: &[u8], depth: usize, batch: usize, row: usize) -> Self {
        Self::with(prefix_after(key, depth), batch, row)
    }

    fn with(prefix: Prefix, batch: usize, row: usize) -> Self {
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

/// Sorts by the prefixes, which stand for the first `depth` bytes of the keys, and then by the rest.
pub(super) fn sort<'a>(places: &mut [Place], key: &impl Fn(&Place) -> &'a [u8], depth: usize) {
    places.sort_by_key(Place::prefix);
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
        sort(tied, key, depth + PREFIX_BYTES);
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

/// The bytes that a prefix is made of, and how much of a key they stand for. Most of a number's bytes
/// are the same in all rows, so several keys fit.
fn varying_bytes(keys: &[Rows]) -> (Vec<usize>, usize) {
    let mut all = keys.iter().flat_map(Rows::iter).map(|key| key.data());
    let chunks = |key| [0, 1, 2].map(|chunk| prefix_after(key, chunk * PREFIX_BYTES));
    let first = chunks(all.next().unwrap_or_default());
    let differs = all.map(chunks).fold([0; 3], |differs: [Prefix; 3], key| {
        std::array::from_fn(|at| differs[at] | key[at] ^ first[at])
    });
    let mut varying = differs.into_iter().flat_map(Prefix::to_be_bytes).positions(|it| it != 0);
    (varying.by_ref().take(PREFIX_BYTES).collect(), varying.next().unwrap_or(SEARCHED_BYTES))
}

#[derive(Default)]
pub(super) struct Sorter {
    batches: Vec<RecordBatch>,
    /// For each batch, until its places are made.
    pushed_keys: Vec<Rows>,
    /// After that, unless its prefixes stand for its whole keys.
    keys: Vec<Option<Rows>>,
    /// The bytes of a key that a prefix stands for.
    depth: usize,
    places: Vec<Place>,
    /// Places before each of these sort before all places after it. The nearest is last.
    stretch_ends: Vec<usize>,
    sorted: usize,
    pub rows: usize,
    pub given: usize,
    pub bytes: usize,
}

impl Sorter {
    pub fn push(&mut self, batch: RecordBatch, keys: Rows) {
        let places = batch.num_rows() * size_of::<Place>();
        // Short keys are freed as their places are made.
        let is_long = keys.lengths().any(|length| length > PREFIX_BYTES);
        self.bytes += data_size(&batch) + places + if is_long { keys.size() } else { 0 };
        self.rows += batch.num_rows();
        self.pushed_keys.push(keys);
        self.batches.push(batch);
    }

    fn make_places(&mut self) {
        let is_longer = |keys: &Rows, depth| keys.lengths().any(|length| length > depth);
        let has_long = self.pushed_keys.iter().any(|keys| is_longer(keys, PREFIX_BYTES));
        let varying = has_long.then(|| varying_bytes(&self.pushed_keys));
        self.depth = varying.as_ref().map_or(PREFIX_BYTES, |(_, depth)| *depth);
        // Picking sixteen bytes one by one is slower than taking them as they lie.
        let picked = varying.filter(|(_, depth)| *depth > PREFIX_BYTES).map(|(bytes, _)| bytes);
        let prefix = |key: &[u8]| match &picked {
            Some(bytes) => bytes.iter().fold(0, |prefix, at| {
                prefix << 8 | Prefix::from(key.get(*at).copied().unwrap_or(0))
            }),
            None => prefix_after(key, 0),
        };
        self.places.reserve_exact(self.rows);
        for (batch, keys) in std::mem::take(&mut self.pushed_keys).into_iter().enumerate() {
            let places = keys.iter().enumerate();
            self.places
                .extend(places.map(|(row, key)| Place::with(prefix(key.data()), batch, row)));
            self.keys.push(is_longer(&keys, self.depth).then_some(keys));
        }
    }

    /// The next rows in order, up to `most`. No more may be pushed after that.
    pub fn next(&mut self, most: usize) -> Result<Option<RecordBatch>> {
        let end = self.rows.min(self.given.saturating_add(most));
        if end == self.given {
            return Ok(None);
        }
        if self.given == 0 {
            self.share_dictionaries()?;
            self.make_places();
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
        sort(&mut self.places[self.sorted..end], &key, self.depth);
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, Int64Array, StringArray};
    use datafusion::arrow::row::{RowConverter, SortField};

    use super::*;

    #[test]
    fn keys_are_told_apart_wherever_they_first_differ() {
        for shared in 0..70 {
            let text =
                |n: i64| (n % 11 > 0).then(|| "x".repeat(shared) + &"y".repeat(n as usize % 7));
            let batch = |start: i64| {
                let numbers = (start..start + 100).map(|n| n * 7919 % 307);
                let texts: ArrayRef = Arc::new(numbers.clone().map(text).collect::<StringArray>());
                let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers));
                RecordBatch::try_from_iter([("text", texts), ("number", numbers)]).unwrap()
            };
            let fields = [DataType::Utf8, DataType::Int64].map(SortField::new);
            let converter = RowConverter::new(fields.to_vec()).unwrap();
            let keys = |batch: &RecordBatch| converter.convert_columns(batch.columns()).unwrap();
            let mut sorter = Sorter::default();
            [0, 100, 200].map(batch).iter().for_each(|it| sorter.push(it.clone(), keys(it)));
            let sorted = keys(&sorter.next(usize::MAX).unwrap().unwrap());
            assert!(
                sorted.num_rows() == 300 && sorted.iter().is_sorted_by(|a, b| a < b),
                "{shared}"
            );
        }
    }
}
