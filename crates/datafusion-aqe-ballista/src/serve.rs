//! What the `main` of a server does.

use std::process::ExitCode;

use datafusion::common::Result;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Runs a [`Scheduler`](crate::Scheduler) or [`Executor`](crate::Executor) as a program: it logs to
/// standard error as `RUST_LOG` says, and prints the error that ends it.
pub async fn serve(server: impl Future<Output = Result<()>>) -> ExitCode {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into());
    let logger = tracing_subscriber::fmt().with_env_filter(filter.from_env_lossy());
    // The program may have a logger of its own.
    let _ = logger.with_writer(std::io::stderr).try_init();
    match server.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {error}");
            ExitCode::FAILURE
        }
    }
}
