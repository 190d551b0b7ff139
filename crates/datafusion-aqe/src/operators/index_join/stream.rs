//! One partition of an indexed join.

use datafusion::execution::TryEmitter;
use datafusion::physical_plan::metrics::RecordOutput;

use super::pairs::{Inputs, Picked};
use super::probe::{Joining, Probe};
use crate::common::*;

type Output = TryEmitter<RecordBatch, DataFusionError>;

impl Joining {
    pub async fn run(
        &self,
        mut streamed: SendableRecordBatchStream,
        mut output: Output,
    ) -> Result<()> {
        while let Some(batch) = streamed.try_next().await? {
            let timer = self.metrics.elapsed_compute().timer();
            let mut probe = Probe::try_new(&batch, self)?;
            timer.done();
            while !probe.is_done() {
                self.give(|| probe.advance(), &batch, &mut output).await?;
            }
        }
        let held = if self.table.finish_reading() { self.table.matched.len() } else { 0 };
        let no_rows = RecordBatch::new_empty(streamed.schema());
        drop(streamed);
        for start in (0..held).step_by(self.batch_size) {
            let rows = (start..held).take(self.batch_size);
            self.give(|| Ok(held_rows(rows, self)), &no_rows, &mut output).await?;
        }
        Ok(())
    }

    /// Does one bounded piece of work, and gives the rows that it picks.
    async fn give(
        &self,
        pick: impl FnOnce() -> Result<Picked>,
        streamed: &RecordBatch,
        output: &mut Output,
    ) -> Result<()> {
        tokio::task::consume_budget().await;
        let batch = {
            let _timer = self.metrics.elapsed_compute().timer();
            let picked = pick()?;
            if picked.held.is_empty() {
                return Ok(());
            }
            let inputs = Inputs { held: &self.table.rows, streamed };
            picked.batch(&self.method.columns, &self.method.schema, inputs)?
        };
        output.emit(batch.record_output(&self.metrics)).await;
        Ok(())
    }
}

/// No streamed column is copied for these rows, so any number stands for a partner.
fn held_rows(rows: impl Iterator<Item = usize>, Joining { method, table, .. }: &Joining) -> Picked {
    let marked = rows.map(|row| (row as u32, table.matched[row].load(Relaxed).then_some(0)));
    let (held, partners): (Vec<u32>, Vec<Option<u32>>) = marked
        .filter(|(_, partner)| match method.kind {
            JoinType::LeftMark => true,
            JoinType::LeftSemi => partner.is_some(),
            _ => partner.is_none(),
        })
        .unzip();
    Picked { held: held.into(), streamed: partners.into() }
}
