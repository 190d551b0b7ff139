//! DataFusion's SQL shell, with adaptive execution on.

mod args;
mod interrupt;
mod observer;
mod progress;
mod repl;
mod report_folder;
mod script;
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
use script::Script;
use shell::Shell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

enum Ending {
    Done,
    Signalled(interrupt::Signal),
}

fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::from_default_env())
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    run_to_end(Args::parse()).unwrap_or_else(|error| {
        // On standard output, as `datafusion-cli` has it.
        println!("Error: {error}");
        ExitCode::FAILURE
    })
}

fn run_to_end(args: Args) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    Ok(match runtime.block_on(run(args))? {
        Ending::Done => ExitCode::SUCCESS,
        Ending::Signalled(signal) => {
            interrupt::wind_down(runtime);
            (signal as u8).into()
        }
    })
}

fn cannot(what: &str, path: &std::path::Path) -> impl FnOnce(std::io::Error) -> DataFusionError {
    move |error| DataFusionError::from(error).context(format!("cannot {what} {}", path.display()))
}

async fn run(args: Args) -> Result<Ending> {
    if !args.quiet {
        println!("DataFusion CLI v{DATAFUSION_CLI_VERSION}");
    }
    // All are read first, so that none runs if one cannot.
    let scripts =
        args.scripts().iter().map(|path| Script::read(path)).collect::<Result<Vec<_>>>()?;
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
        observer,
        print: PrintOptions {
            format: args.format,
            quiet: args.quiet,
            maxrows: args.maxrows,
            color: args.color,
            instrumented_registry: stores,
        },
    };

    let given = async {
        for script in &scripts {
            shell.run_script(script).await?;
        }
        for command in &args.command {
            shell.run(command).await?;
        }
        Result::<()>::Ok(())
    };
    match interrupt::unless_signalled(given).await {
        Ok(done) => done?,
        Err(signal) => return Ok(Ending::Signalled(signal)),
    }
    if args.is_interactive() {
        return repl::run(&mut shell)
            .await
            .map_err(|error| DataFusionError::External(Box::new(error)));
    }
    Ok(Ending::Done)
}
