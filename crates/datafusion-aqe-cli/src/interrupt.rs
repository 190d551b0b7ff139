//! Ctrl-C outside the read loop. Left to kill the process, it would leave the query's files behind.

use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use tokio::runtime::Runtime;
use tokio::signal::ctrl_c;
use tokio::sync::oneshot;

/// The status of a process that SIGINT has ended.
pub const EXIT_STATUS: u8 = 130;
/// An idle connection is a task too, so there may always be some.
const PATIENCE: Duration = Duration::from_secs(2);

/// `None` if Ctrl-C came first. If `work` does not give way, a second one ends the process.
pub async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Option<T> {
    let (interrupt, interrupted) = oneshot::channel();
    let _listener = SpawnedTask::spawn(async move {
        if ctrl_c().await.is_ok() && interrupt.send(()).is_ok() && ctrl_c().await.is_ok() {
            std::process::exit(EXIT_STATUS.into());
        }
    });
    tokio::select! {
        biased;
        Ok(()) = interrupted => None,
        done = work => Some(done),
    }
}

/// Lets a dropped query's tasks delete their files and stage objects.
pub fn wind_down(runtime: Runtime) {
    let start = Instant::now();
    while runtime.metrics().num_alive_tasks() > 0 && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(5));
    }
    runtime.shutdown_timeout(PATIENCE);
}
