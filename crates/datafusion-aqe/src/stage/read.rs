//! Which rows of a stage a task reads, and loading them.

use datafusion::arrow::compute::concat_batches;
use futures::Stream;

use super::Stage;
use super::store::Chunk;
use crate::common::*;
use crate::stats::Size;

/// Spilled batches are fetched about this much at a time.
const FETCH_BYTES: usize = 2 << 20;

/// What one output partition reads: piece `piece` of `pieces`, by rows, of some partitions.
/// This one type expresses plain, coalesced, split, local and broadcast reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ReadSpec {
    pub partitions: Range<usize>,
    pub piece: usize,
    pub pieces: usize,
}

impl ReadSpec {
    pub fn whole(partitions: Range<usize>) -> Self {
        Self { partitions, piece: 0, pieces: 1 }
    }

    pub fn cut(partitions: Range<usize>, pieces: usize) -> impl Iterator<Item = Self> + Clone {
        (0..pieces).map(move |piece| Self { partitions: partitions.clone(), piece, pieces })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Slice {
    pub chunk: Arc<Chunk>,
    pub rows: Range<usize>,
}

impl Slice {
    pub fn whole(chunk: &Arc<Chunk>) -> Self {
        Self { rows: 0..chunk.size.rows, chunk: Arc::clone(chunk) }
    }

    pub fn size(&self) -> Size {
        let Size { rows, bytes } = self.chunk.size;
        Size { rows: self.rows.len(), bytes: bytes * self.rows.len() / rows.max(1) }
    }
}

pub(crate) fn piece_of(slices: Vec<Slice>, piece: usize, pieces: usize) -> Vec<Slice> {
    let total: usize = slices.iter().map(|slice| slice.rows.len()).sum();
    let wanted = total * piece / pieces..total * (piece + 1) / pieces;
    let mut offset = 0;
    let overlap = |Slice { chunk, rows }| {
        let within = |at: usize| rows.start + at.saturating_sub(offset).min(rows.len());
        let kept = within(wanted.start)..within(wanted.end);
        offset += rows.len();
        (!kept.is_empty()).then_some(Slice { chunk, rows: kept })
    };
    slices.into_iter().filter_map(overlap).collect()
}

impl Stage {
    pub fn slices(&self, spec: &ReadSpec) -> Vec<Slice> {
        let chunks = self.partitions[spec.partitions.clone()].iter().flatten();
        piece_of(chunks.map(Slice::whole).collect(), spec.piece, spec.pieces)
    }
}

/// The slices' rows, with runs of small batches merged up to `batch_size` rows.
pub(crate) fn load(
    slices: Vec<Slice>,
    batch_size: usize,
) -> impl Stream<Item = Result<RecordBatch>> + Send {
    stream::iter(runs(slices, FETCH_BYTES, |slice| slice.chunk.size.bytes))
        .then(move |fetch| async move {
            let chunks = fetch.iter().map(|slice| Arc::clone(&slice.chunk)).collect_vec();
            let batches = Chunk::load(&chunks).await?.into_iter().zip(fetch);
            let batches = batches.map(|(batch, s)| batch.slice(s.rows.start, s.rows.len()));
            Ok::<_, DataFusionError>(stream::iter(merged(batches.collect(), batch_size)))
        })
        .try_flatten()
}

/// Joins small neighbours. A larger batch could overflow a dictionary's 16-bit keys.
pub(crate) fn merged(
    batches: Vec<RecordBatch>,
    batch_size: usize,
) -> impl Iterator<Item = Result<RecordBatch>> {
    runs(batches, batch_size / 2, RecordBatch::num_rows).into_iter().map(merge)
}

fn merge(batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    match &batches[..] {
        [only] => Ok(only.clone()),
        [first, ..] => Ok(concat_batches(first.schema_ref(), &batches)?),
        [] => internal_err!("no batches to merge"),
    }
}

/// Neighbouring items, in runs that weigh at most `limit` or hold one item.
pub(crate) fn runs<T>(items: Vec<T>, limit: usize, weigh: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let (mut runs, mut weight) = (Vec::<Vec<T>>::new(), 0);
    for item in items {
        weight += weigh(&item);
        match runs.last_mut() {
            Some(run) if weight <= limit => run.push(item),
            _ => {
                weight = weigh(&item);
                runs.push(vec![item]);
            }
        }
    }
    runs
}
