//! Connections that a service has too few of, and finding that its queries wait for each other.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, stream};
use tokio::sync::Semaphore;

/// A table in a database. A partition takes a connection at its first poll, and holds it to its end.
pub fn pooled_table(
    rows: &RecordBatch,
    partitions: usize,
    batch_rows: usize,
    connections: &Arc<Semaphore>,
) -> Result<Arc<dyn TableProvider>> {
    let cursor = |number| {
        let [start, end] = [number, number + 1].map(|it| rows.num_rows() * it / partitions);
        let batches =
            (start..end).step_by(batch_rows).map(|at| rows.slice(at, batch_rows.min(end - at)));
        let connections = Arc::clone(connections);
        Arc::new(Cursor { schema: rows.schema(), batches: batches.collect(), connections }) as _
    };
    Ok(Arc::new(StreamingTable::try_new(rows.schema(), (0..partitions).map(cursor).collect())?))
}

#[derive(Debug)]
struct Cursor {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    connections: Arc<Semaphore>,
}

impl PartitionStream for Cursor {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (batches, connections) = (self.batches.clone(), Arc::clone(&self.connections));
        let rows = stream::once(connections.acquire_owned()).flat_map(move |connection| {
            stream::iter(batches.clone()).then(move |batch| {
                let _held = &connection;
                async {
                    tokio::task::yield_now().await;
                    Ok(batch)
                }
            })
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows))
    }
}

/// Runs `work` on a thread of its own. `None` if that has nothing to do for seconds on end, which a
/// slow machine does not bring about.
pub async fn unless_stuck<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<Option<T>> {
    const QUIET: Duration = Duration::from_secs(3);
    // The watch itself wakes the thread a few times.
    const LEAST_WORK: Duration = Duration::from_millis(5);
    let run = move || {
        let clock = Arc::new(Mutex::new((Instant::now(), Duration::ZERO)));
        let (on_park, on_unpark) = (Arc::clone(&clock), Arc::clone(&clock));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_park(move || on_park.lock().unwrap().0 = Instant::now())
            .on_thread_unpark(move || {
                let (parked_at, idle) = &mut *on_unpark.lock().unwrap();
                *idle += parked_at.elapsed();
            })
            .build()?;
        let stuck = async {
            while std::mem::take(&mut clock.lock().unwrap().1) < QUIET - LEAST_WORK {
                tokio::time::sleep(QUIET).await;
            }
        };
        Ok(runtime.block_on(async {
            tokio::select! {
                biased;
                done = work => Some(done),
                () = stuck => None,
            }
        }))
    };
    tokio::task::spawn_blocking(run).await?
}
