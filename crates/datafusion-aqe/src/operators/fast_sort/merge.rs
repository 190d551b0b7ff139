//! Merges sorted streams, a batch of each at a time.

use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::row::Rows;
use futures::future::try_join_all;

use super::sorter::{PREFIX_BYTES, Place, sort};
use super::{Batches, Job};
use crate::common::*;

struct Cursor {
    rest: Batches,
    batch: RecordBatch,
    keys: Rows,
    /// The first row that has not been given.
    at: usize,
}

impl Cursor {
    async fn on(mut rest: Batches, job: &Job) -> Result<Option<Self>> {
        while let Some(batch) = rest.try_next().await? {
            if batch.num_rows() > 0 {
                return Ok(Some(Self { keys: job.encoder.encode(&batch)?, rest, batch, at: 0 }));
            }
        }
        Ok(None)
    }

    /// The end of its rows that sort no later than `bound`.
    fn end_by(&self, bound: &[u8]) -> usize {
        let (mut low, mut high) = (self.at, self.batch.num_rows());
        while low < high {
            let middle = low.midpoint(high);
            if self.keys.row(middle).data() <= bound { low = middle + 1 } else { high = middle }
        }
        low
    }
}

pub(super) fn merged(unread: Vec<Batches>, job: Job) -> Batches {
    let steps =
        stream::try_unfold((unread, Vec::new(), job), |(unread, mut open, mut job)| async {
            if job.fetch == 0 {
                return Result::<_>::Ok(None);
            }
            // Together, since one may not give a batch until the others have read their input.
            let started =
                try_join_all(unread.into_iter().map(|rest| Cursor::on(rest, &job))).await?;
            open.extend(started.into_iter().flatten());
            let Some(batches) = step(&mut open, &mut job)? else { return Ok(None) };
            let spent = open.extract_if(.., |cursor| cursor.at == cursor.batch.num_rows());
            let unread = spent.map(|cursor| cursor.rest).collect();
            Ok(Some((stream::iter(batches).map(Ok), (unread, open, job))))
        });
    steps.try_flatten().boxed()
}

/// No row that is still to be read can sort before the least of the batches' last rows.
fn step(open: &mut [Cursor], job: &mut Job) -> Result<Option<Vec<RecordBatch>>> {
    let _timer = job.metrics.elapsed_compute().timer();
    let last_keys = open.iter().map(|it| it.keys.row(it.batch.num_rows() - 1).data());
    let Some(bound) = last_keys.min() else { return Ok(None) };
    let ends = open.iter().map(|cursor| cursor.end_by(bound)).collect_vec();
    let mut places = Vec::new();
    for (number, (cursor, &end)) in open.iter().zip(&ends).enumerate() {
        let place = |row| Place::new(cursor.keys.row(row).data(), 0, number, row);
        places.extend((cursor.at..end).map(place));
    }
    sort(&mut places, &|place| open[place.at().0].keys.row(place.at().1).data(), PREFIX_BYTES);
    places.truncate(job.fetch);
    job.fetch -= places.len();

    let sources = open.iter().map(|cursor| &cursor.batch).collect_vec();
    let longest = sources.iter().map(|batch| batch.num_rows()).fold(1, usize::max);
    let gather = |places: &[Place]| {
        job.given(interleave_record_batch(&sources, &places.iter().map(Place::at).collect_vec())?)
    };
    let batches = places.chunks(longest).map(gather).try_collect()?;
    open.iter_mut().zip(ends).for_each(|(cursor, end)| cursor.at = end);
    Ok(Some(batches))
}
