//! Running work as tokio tasks, which are cancelled when they are dropped.

use std::task::Poll;

use datafusion::common::runtime::{SpawnedTask, trace_future};
use futures::stream::FuturesUnordered;
use tokio::task::JoinError;
use tracing::Instrument;

use crate::common::*;

pub(crate) fn join_error(error: JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}

/// A panic is an error.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    SpawnedTask::spawn(work.in_current_span()).map(|ended| ended.map_err(join_error)?)
}

/// For work that must reach its end even if no one waits for it, such as a clean-up. Like
/// DataFusion's own tasks, it has the context that the host's `JoinSetTracer` gives it.
#[expect(clippy::disallowed_methods)]
pub(crate) fn spawn_detached<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    work: F,
) -> impl Future<Output = Result<T>> + use<T, F> {
    tokio::spawn(trace_future(work.in_current_span())).map_err(join_error)
}

/// For work that waits on a disk, and so must stay off the runtime's workers.
pub(crate) fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    SpawnedTask::spawn_blocking(work).map(|ended| ended.map_err(join_error)?)
}

/// Lets the tasks that the caller has just woken run beside it. Tokio keeps the last of them for the
/// caller's thread, where it waits however many others are idle. Its `yield_now` wakes none of those.
pub(crate) fn step_aside_if(mut has_company: bool) -> impl Future<Output = ()> {
    std::future::poll_fn(move |cx| {
        if !std::mem::take(&mut has_company) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// The results in order. They are collected as they end, so the first error stops the rest at once.
pub(crate) async fn spawn_all<T: Send + 'static>(
    work: Vec<impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    let numbered =
        work.into_iter().enumerate().map(|(n, work)| spawn(work).map_ok(move |t| (n, t)));
    let mut ended: Vec<_> = numbered.collect::<FuturesUnordered<_>>().try_collect().await?;
    ended.sort_by_key(|(number, _)| *number);
    Ok(ended.into_iter().map(|(_, result)| result).collect())
}

/// The same, but one piece of work needs no task.
pub(crate) fn side_by_side<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    work: impl IntoIterator<Item = F>,
) -> BoxFuture<'static, Result<Vec<T>>> {
    match <[F; 1]>::try_from(Vec::from_iter(work)) {
        Ok([only]) => only.map_ok(|result| vec![result]).boxed(),
        Err(several) => spawn_all(several).boxed(),
    }
}
