//! Keeps a sort within its memory: what does not fit is sorted and spilled as a run.

use datafusion::arrow::compute::filter_record_batch;
use datafusion::physical_plan::metrics::Count;

use super::merge::merged;
use super::sorter::Sorter;
use super::{Batches, Job};
use crate::common::*;
use crate::config::AdaptiveOptions;
use crate::plan::relabel;
use crate::stage::spill::{Extent, SpillTarget, Spiller};
use crate::stage::{compact, data_size};

/// Runs that are merged at once. A batch of each takes half of the budget.
const FAN_IN: usize = 32;
/// A sort that the pool refuses still holds this much, or its budget if that is less. Shorter runs
/// would cost more to merge than they free.
const LEAST_RUN_BYTES: usize = 1 << 20;
/// Under a limit, the rows that cannot make it are dropped once it holds this many times the limit.
const LIMITS_TO_HOLD: usize = 3;

impl Job {
    /// In a bounded pool its reader would be charged for every buffer that the rows came from.
    pub(super) fn given(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.budget.is_some() { compact(batch) } else { Ok(batch) }
    }

    /// The rows of a batch that is one of so many `parts` of the budget.
    fn rows_in(&self, parts: usize, rows: usize, bytes: usize) -> usize {
        let each = bytes.div_ceil(rows.max(1)).max(1);
        self.budget.map_or(usize::MAX, |budget| budget / parts / each).clamp(1, self.batch_size)
    }

    /// `memory` is freed with the last row.
    fn drain(self, rows: Sorter, memory: Option<MemoryReservation>) -> Batches {
        let most = self.rows_in(2 * FAN_IN, rows.rows, rows.bytes);
        let batches = stream::try_unfold((self, rows, memory), move |(job, mut rows, memory)| {
            let timer = job.metrics.elapsed_compute().timer();
            let next = rows.next(most.min(job.fetch - rows.given));
            let next = next.and_then(|batch| batch.map(|it| job.given(it)).transpose());
            drop(timer);
            std::future::ready(next.map(|batch| batch.map(|it| (it, (job, rows, memory)))))
        });
        batches.boxed()
    }
}

pub(super) struct Runs {
    job: Job,
    held: Sorter,
    memory: MemoryReservation,
    /// A key that as many rows as the limit sort no later than.
    bound: Option<Vec<u8>>,
    disk: SpillTarget,
    spilled: Vec<Vec<Extent>>,
    spilled_bytes: Count,
}

impl Runs {
    pub fn try_new(job: Job, ctx: &TaskContext, own: usize, spilled_bytes: Count) -> Result<Self> {
        let consumer = MemoryConsumer::new(format!("FastSortExec[{own}]")).with_can_spill(true);
        Ok(Self {
            job,
            held: Sorter::default(),
            memory: consumer.register(ctx.memory_pool()),
            bound: None,
            disk: SpillTarget::try_new(ctx, &AdaptiveOptions::default())?,
            spilled: Vec::new(),
            spilled_bytes,
        })
    }

    /// Gives the number of rows.
    pub async fn read(&mut self, mut input: SendableRecordBatchStream) -> Result<usize> {
        let (schema, mut all) = (input.schema(), 0);
        while let Some(batch) = input.try_next().await? {
            let (batch, budget) = (relabel(batch, &schema)?, self.job.budget);
            let rows = batch.num_rows();
            let each = self.job.rows_in(4, rows, budget.map_or(0, |_| data_size(&batch)));
            for start in (0..rows).step_by(each) {
                self.hold(batch.slice(start, each.min(rows - start)))?;
                if self.held.rows / LIMITS_TO_HOLD >= self.job.fetch.max(1) {
                    self.keep_only_the_best().await?;
                }
                let (bytes, budget) = (self.held.bytes, budget.unwrap_or(usize::MAX));
                let is_refused = || self.memory.try_resize(bytes).is_err();
                if bytes > budget || is_refused() && bytes > LEAST_RUN_BYTES {
                    self.spill_held().await?;
                }
            }
            all += rows;
        }
        Ok(all)
    }

    fn hold(&mut self, mut batch: RecordBatch) -> Result<()> {
        let _timer = self.job.metrics.elapsed_compute().timer();
        let mut keys = self.job.encoder.encode(&batch)?;
        if let Some(bound) = self.bound.as_deref() {
            let kept: BooleanArray = keys.iter().map(|key| Some(key.data() < bound)).collect();
            batch = compact(filter_record_batch(&batch, &kept)?)?;
            keys = self.job.encoder.encode(&batch)?;
        }
        if batch.num_rows() > 0 {
            self.held.push(self.job.given(batch)?, keys);
        }
        Ok(())
    }

    async fn keep_only_the_best(&mut self) -> Result<()> {
        let mut best = self.job.clone().drain(std::mem::take(&mut self.held), None);
        while let Some(batch) = best.try_next().await? {
            let (keys, batch) = (self.job.encoder.encode(&batch)?, compact(batch)?);
            self.bound = keys.iter().next_back().map(|key| key.data().to_vec());
            self.held.push(batch, keys);
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    async fn spill_held(&mut self) -> Result<()> {
        let run = self.job.clone().drain(std::mem::take(&mut self.held), None);
        self.spill(run).await?;
        self.memory.free();
        Ok(())
    }

    async fn spill(&mut self, mut run: Batches) -> Result<()> {
        let (mut file, mut extents) = (Spiller::default(), Vec::new());
        while let Some(batch) = run.try_next().await? {
            let extent = file.write(&self.disk, &compact(batch)?).await?;
            self.spilled_bytes.add((extent.range.end - extent.range.start) as usize);
            extents.push(extent);
            tokio::task::consume_budget().await;
        }
        self.spilled.push(extents);
        file.finish().await
    }

    /// Of the oldest runs.
    fn merge_of(&mut self, runs: usize) -> Batches {
        let read = |run: Vec<Extent>| {
            let batches = stream::iter(run).then(async |one| Extent::read_all(&[one]).await);
            batches.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
        };
        merged(self.spilled.drain(..runs).map(read).collect(), self.job.clone())
    }

    pub async fn into_sorted(mut self) -> Result<Batches> {
        if self.spilled.is_empty() {
            return Ok(self.job.drain(self.held, Some(self.memory)));
        }
        self.spill_held().await?;
        while self.spilled.len() > FAN_IN {
            let longer = self.merge_of(FAN_IN.min(self.spilled.len() + 1 - FAN_IN));
            self.spill(longer).await?;
        }
        let batches = self.job.budget.unwrap_or(0) / (2 * FAN_IN) * self.spilled.len();
        // It cannot do with less, so it goes on even if the pool refuses.
        let _refused = self.memory.try_resize(batches);
        let all = self.merge_of(self.spilled.len());
        let memory = self.memory;
        Ok(all.inspect(move |_| _ = &memory).boxed())
    }
}
