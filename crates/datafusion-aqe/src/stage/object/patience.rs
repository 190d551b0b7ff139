//! Waits for deletions only as long as they get anywhere.

use std::pin::pin;
use std::sync::mpsc::{RecvTimeoutError, channel};

use futures::future::{Either, select};
use tokio::sync::oneshot;

use crate::common::*;

/// A store may retry a failing request for minutes.
const PATIENCE: Duration = Duration::from_secs(2);

/// Counts the objects that have been deleted.
#[derive(Debug, Clone, Default)]
pub(super) struct Deletions(Arc<AtomicUsize>);

impl Deletions {
    pub fn count_one(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Ends with `done`, or once nothing has been deleted for a while.
    pub async fn wait_for(self, done: impl Future<Output = ()>) {
        let mut done = pin!(done);
        if done.as_mut().now_or_never().is_some() {
            return;
        }
        if let Either::Right(_) = select(done, pin!(self.stall())).await {
            tracing::warn!("aqe.stage_store is slow to delete; the query ends without waiting");
        }
    }

    /// The user's runtime may have no timer, so a thread keeps the time. It ends with this future.
    async fn stall(self) {
        let (_wanted, unwanted) = channel::<()>();
        let (stalled, has_stalled) = oneshot::channel::<()>();
        let watch = move || {
            let mut before = self.0.load(Relaxed);
            while unwanted.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                let now = self.0.load(Relaxed);
                if std::mem::replace(&mut before, now) == now {
                    break;
                }
            }
            drop(stalled);
        };
        // If no thread can be had, there is no wait.
        let _ = std::thread::Builder::new().name("aqe-deletions".into()).spawn(watch);
        let _ = has_stalled.await;
    }
}
