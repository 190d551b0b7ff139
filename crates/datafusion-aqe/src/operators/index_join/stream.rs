//! One partition of an indexed join.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{JoinType, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, Count, RecordOutput};
use futures::TryStreamExt;

use super::method::Method;
use super::pairs::{Inputs, Picked};
use super::probe::{Joining, Probe};
use super::table::Table;

pub(super) struct Partition {
    pub method: Arc<Method>,
    pub table: Arc<Table>,
    pub batch_size: usize,
    pub metrics: BaselineMetrics,
    pub listed_pairs: Count,
    pub phase: Phase,
}

pub(super) enum Phase {
    Probing(SendableRecordBatchStream, Option<Probe>),
    /// These held rows have yet to be given or passed over. The batch has the streamed side's columns.
    HeldRows(Range<usize>, RecordBatch),
}

impl Partition {
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Self { method, table, batch_size, metrics, listed_pairs, phase } = self;
        let joining = Joining { method, table, batch_size: *batch_size, listed_pairs };
        loop {
            tokio::task::consume_budget().await;
            if let Phase::Probing(streamed, probe) = phase
                && probe.as_ref().is_none_or(Probe::is_done)
            {
                if let Some(batch) = streamed.try_next().await? {
                    let _timer = metrics.elapsed_compute().timer();
                    *probe = Some(Probe::try_new(batch, joining)?);
                } else {
                    let held = if table.finish_reading() { table.matched.len() } else { 0 };
                    *phase = Phase::HeldRows(0..held, RecordBatch::new_empty(streamed.schema()));
                }
            }
            let _timer = metrics.elapsed_compute().timer();
            let (picked, streamed) = match phase {
                Phase::Probing(_, Some(probe)) => (probe.advance(joining)?, &probe.batch),
                Phase::HeldRows(rest, streamed) if rest.start < rest.end => {
                    (held_rows(rest.take(*batch_size), joining), &*streamed)
                }
                _ => return Ok(None),
            };
            if !picked.held.is_empty() {
                let inputs = Inputs { held: &table.rows, streamed };
                let batch = picked.batch(&method.columns, &method.schema, inputs)?;
                return Ok(Some(batch.record_output(metrics)));
            }
        }
    }
}

/// No streamed column is copied for these rows, so any number stands for a partner.
fn held_rows(rows: impl Iterator<Item = usize>, Joining { method, table, .. }: Joining) -> Picked {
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
