//! The shipped servers inside the benchmark's own binary, so that one build is enough.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use datafusion::prelude::SessionContext;
use datafusion_aqe_ballista::{Executor, Scheduler, serve};

fn parse<T: Parser>(flags: Vec<String>) -> T {
    T::parse_from(std::iter::once(String::new()).chain(flags))
}

async fn until_it_ends(server: impl Future<Output = datafusion::common::Result<()>>) -> Result<()> {
    ensure!(serve(server).await == ExitCode::SUCCESS, "the server failed");
    Ok(())
}

pub async fn scheduler(flags: Vec<String>) -> Result<()> {
    until_it_ends(parse::<Scheduler>(flags).run()).await
}

pub async fn executor(flags: Vec<String>) -> Result<()> {
    until_it_ends(parse::<Executor>(flags).run(SessionContext::new())).await
}
