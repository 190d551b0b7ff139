//! Starts `datafusion_aqe_ballista::Scheduler`.

use std::process::ExitCode;

use clap::Parser;

use datafusion_aqe_ballista::Scheduler;

#[tokio::main]
async fn main() -> ExitCode {
    datafusion_aqe_ballista::serve(Scheduler::parse().run()).await
}
