//! DataFusion's SQL shell, with adaptive execution on.

mod args;
mod observer;
mod repl;
mod session;
mod shell;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use datafusion::common::{DataFusionError, Result};
use datafusion_aqe::AdaptiveOptions;
use datafusion_cli::DATAFUSION_CLI_VERSION;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_options::PrintOptions;
use tracing_subscriber::EnvFilter;

use args::Args;
use observer::Observer;
use shell::Shell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::from_default_env())
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // On standard output, as `datafusion-cli` has it.
            println!("Error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn cannot(what: &str, path: &std::path::Path) -> impl FnOnce(std::io::Error) -> DataFusionError {
    move |error| DataFusionError::from(error).context(format!("cannot {what} {}", path.display()))
}

async fn run(args: Args) -> Result<()> {
    if !args.quiet {
        println!("DataFusion CLI v{DATAFUSION_CLI_VERSION}");
    }
    if let Some(folder) = &args.data_path {
        std::env::set_current_dir(folder).map_err(cannot("enter", folder))?;
    }
    let observer = Observer::try_new(args.report.clone(), !args.quiet)?.map(Arc::new);
    let options = observer
        .iter()
        .fold(AdaptiveOptions::default(), |options, o| options.with_listener(Arc::clone(o) as _));
    let stores = Arc::new(
        InstrumentedObjectStoreRegistry::new().with_profile_mode(args.object_store_profiling),
    );
    let mut shell = Shell {
        ctx: session::create(&args, options, &stores).await?,
        print: PrintOptions {
            format: args.format,
            quiet: args.quiet,
            maxrows: args.maxrows,
            color: args.color,
            instrumented_registry: stores,
        },
    };

    if args.is_interactive() {
        let home_rc =
            std::env::home_dir().map(|home| home.join(".datafusionrc")).filter(|rc| rc.exists());
        for file in args.rc.unwrap_or_else(|| home_rc.into_iter().collect()) {
            shell.run_file(&file).await?;
        }
        return repl::run(&mut shell)
            .await
            .map_err(|error| DataFusionError::External(Box::new(error)));
    }
    for file in &args.file {
        shell.run_file(file).await?;
    }
    for command in &args.command {
        shell.run(command).await?;
    }
    Ok(())
}
