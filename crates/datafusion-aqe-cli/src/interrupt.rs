//! Ctrl-C and SIGTERM. Left to kill the process, they would leave the query's files behind.

use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use tokio::runtime::Runtime;
use tokio::signal::ctrl_c;
#[cfg(unix)]
use tokio::signal::unix;
use tokio::sync::oneshot;

/// An idle connection is a task too, so there may always be some.
const PATIENCE: Duration = Duration::from_secs(2);

/// By the status of a process that it has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Interrupt = 130,
    Terminate = 143,
}

async fn terminated() {
    #[cfg(unix)]
    if let Ok(mut signals) = unix::signal(unix::SignalKind::terminate()) {
        signals.recv().await;
        return;
    }
    std::future::pending().await
}

async fn next_signal() -> Signal {
    tokio::select! {
        Ok(()) = ctrl_c() => Signal::Interrupt,
        () = terminated() => Signal::Terminate,
    }
}

/// Drops `work` if a signal comes first. If it does not give way, a second one ends the process.
pub async fn unless_signalled<T>(work: impl Future<Output = T>) -> Result<T, Signal> {
    let (sender, signalled) = oneshot::channel();
    let _listener = SpawnedTask::spawn(async move {
        if sender.send(next_signal().await).is_ok() {
            std::process::exit(next_signal().await as i32);
        }
    });
    tokio::select! {
        biased;
        Ok(signal) = signalled => Err(signal),
        done = work => Ok(done),
    }
}

/// Waits for input, which leaves nothing to clean up, so SIGTERM ends the process at once.
pub fn idle<T>(wait: impl FnOnce() -> T) -> T {
    let _listener = SpawnedTask::spawn(async {
        terminated().await;
        std::process::exit(Signal::Terminate as i32);
    });
    wait()
}

/// Lets a dropped query's tasks delete their files and stage objects.
pub fn wind_down(runtime: Runtime) {
    let start = Instant::now();
    while runtime.metrics().num_alive_tasks() > 0 && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(5));
    }
    runtime.shutdown_timeout(PATIENCE);
}
