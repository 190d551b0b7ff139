//! Starts `datafusion_aqe_ballista::Executor`.

use std::process::ExitCode;

use clap::Parser;
use datafusion::prelude::SessionContext;
use datafusion_aqe_ballista::Executor;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    datafusion_aqe_ballista::serve(Executor::parse().run(SessionContext::new())).await
}
