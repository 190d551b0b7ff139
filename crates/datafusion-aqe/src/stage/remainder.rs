//! What a task has yet to produce when its stage passes its byte limit.
//!
//! A query never waits while it holds a paused stream that might own something: what it waits for
//! may need the same permit or connection. So such a stream is not paused. It runs on into the stage
//! store until it ends, is dropped or has a reader, and from then on it streams as in stock.

use super::tasks::spawn;
use super::writer::{TaskOutput, TaskWriter};
use super::{Slice, StageStore, load};
use crate::common::*;
use crate::plan::relabel;

/// What a stream may keep from others while no one polls it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holds {
    Nothing,
    /// A request, or its place in a queue for one. It has none when it has just given a batch.
    WhileItWaits,
    /// Such as a connection, or a response that is half read.
    Anything,
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(crate) struct Remainder {
    pub batches: Batches,
    /// Once it has been polled again.
    pub holds: Holds,
}

impl Remainder {
    /// For a stream that owns nothing at this moment.
    pub(super) fn paused(rest: SendableRecordBatchStream, holds: Holds) -> Self {
        Self { batches: rest.boxed(), holds }
    }

    /// It runs from now on, and dropping it cancels it.
    pub(super) fn running(
        rest: SendableRecordBatchStream,
        holds: Holds,
        schema: SchemaRef,
        store: Arc<StageStore>,
        batch_size: usize,
    ) -> Self {
        let may_stop = Arc::new(AtomicBool::new(holds < Holds::Anything));
        let writer = TaskWriter::new(store, None, 1, batch_size);
        let running = spawn(run_on(rest, schema, writer, Arc::clone(&may_stop)));
        let batches = stream::once(async move {
            may_stop.store(true, Relaxed);
            let (stored, unstored) = running.await?;
            let slices = stored.partitions.iter().flatten().map(Slice::whole).collect();
            Ok::<_, DataFusionError>(load(slices, batch_size).chain(unstored))
        });
        Self { batches: batches.try_flatten().boxed(), holds }
    }
}

/// What was stored, and what follows it. It stops only on a batch, as any reader in stock does.
async fn run_on(
    mut rest: SendableRecordBatchStream,
    schema: SchemaRef,
    mut writer: TaskWriter,
    may_stop: Arc<AtomicBool>,
) -> Result<(TaskOutput, Batches)> {
    let unstored = loop {
        let next = rest.next().await;
        match next {
            Some(Ok(batch)) if may_stop.load(Relaxed) => {
                break stream::iter([Ok(batch)]).chain(rest).boxed();
            }
            Some(Ok(batch)) => writer.push(relabel(batch, &schema)?).await?,
            // An error keeps its place, since a LIMIT may end the query before it.
            end => {
                drop(rest);
                break stream::iter(end).boxed();
            }
        }
        tokio::task::consume_budget().await;
    };
    Ok((writer.finish().await?, unstored))
}
