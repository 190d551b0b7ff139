//! The benchmark's command line.

mod cases;
mod options;

use std::fs;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use datafusion_aqe_bench::case::Case;
#[cfg(feature = "cluster")]
use datafusion_aqe_bench::cluster::servers;
use datafusion_aqe_bench::compare::Comparison;
use datafusion_aqe_bench::generated::{Place, Repertoire};
use datafusion_aqe_bench::summary::{Summary, milliseconds, plain_table};
use datafusion_aqe_bench::{clients, decoding, generated, load, matrix, search, serial, worker};
use itertools::Itertools;
use tracing_subscriber::EnvFilter;

use cases::{prepare, seeds};
use options::{Cli, Options, Suite};

/// As in `datafusion-cli`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn compare_orders(
    comparison: &Comparison,
    cases: &[Case],
    orders: u64,
) -> Result<serde_json::Value> {
    let mut table = plain_table(&["query", "fastest ms", "slowest ms", "slowest / fastest"]);
    let mut results = serde_json::Map::new();
    for case in cases {
        let times = comparison.run_orders(case, orders).await.with_context(|| case.name.clone())?;
        let (fastest, slowest) = times.iter().copied().minmax().into_option().unwrap_or_default();
        table.add_row([
            case.name.clone(),
            milliseconds(fastest),
            milliseconds(slowest),
            format!("{:.2}x", slowest / fastest),
        ]);
        results.insert(case.name.clone(), times.into());
    }
    println!("{table}");
    Ok(results.into())
}

/// The outcomes of the cases that succeed. The others are added to `failed`.
async fn run_each<T>(
    cases: &[Case],
    failed: &mut Vec<String>,
    mut run: impl AsyncFnMut(&Case) -> Result<T>,
) -> Vec<T> {
    let (mut outcomes, bar) = (Vec::new(), indicatif::ProgressBar::new(cases.len() as u64));
    for case in bar.wrap_iter(cases.iter()) {
        match run(case).await {
            Ok(outcome) => outcomes.push(outcome),
            Err(error) => failed.push(format!("{}: {error:#}", case.name)),
        }
    }
    bar.finish_and_clear();
    outcomes
}

/// Prints the results, and returns them as JSON.
async fn run(
    suite: &Suite,
    options: &Options,
    comparison: &Comparison,
    cases: &[Case],
    failed: &mut Vec<String>,
) -> Result<serde_json::Value> {
    #[cfg(feature = "cluster")]
    if let Some(executors) = options.cluster {
        use datafusion_aqe_bench::cluster::compare::{ClusterComparison, print};
        let mut planners = ClusterComparison::start(comparison, executors).await?;
        let outcomes = run_each(cases, failed, async |case| planners.run(case).await).await;
        print(&outcomes);
        return Ok(serde_json::to_value(outcomes)?);
    }
    if let Suite::Tpch { join_orders: Some(orders), .. } = *suite {
        compare_orders(comparison, cases, orders).await
    } else if let Suite::Load { situations: Some(seconds), .. } = *suite {
        clients::compare(comparison, cases, seconds).await
    } else if let Suite::Load { clients, each, .. } = *suite {
        load::compare(comparison, cases, clients, each).await
    } else if let Some(cores) = options.serial_share {
        let measure = async |case: &Case| {
            std::env::set_current_dir(&case.folder)?;
            let cpu = tokio::task::block_in_place(|| {
                serial::measure(case, &comparison.on, cores.into())
            })?;
            Ok((case.name.clone(), cpu))
        };
        let outcomes = run_each(cases, failed, measure).await;
        serial::print(&outcomes);
        Ok(serde_json::to_value(outcomes)?)
    } else if options.decoding_alone {
        let measure = async |case: &Case| {
            std::env::set_current_dir(&case.folder)?;
            let seconds = decoding::seconds(case, &comparison.off).await?;
            println!("{:<8}{:>10} ms", case.name, milliseconds(seconds));
            Ok(seconds)
        };
        let times = run_each(cases, failed, measure).await;
        println!("{:<8}{:>10} ms", "total", milliseconds(times.iter().sum()));
        Ok(times.into())
    } else if options.check_matrix {
        for case in cases {
            failed.extend(matrix::check(case, &comparison.on).await?);
        }
        Ok(serde_json::json!({ "failed": failed }))
    } else if let Suite::Search { seed: None, .. } = suite {
        let outcomes =
            run_each(cases, failed, async |case| search::measure(comparison, case).await).await;
        let summary = Summary::new(outcomes);
        search::print_worst(&summary);
        failed.extend(search::missed_rewrites(&summary));
        Ok(serde_json::to_value(summary)?)
    } else {
        if matches!(suite, Suite::Search { .. }) {
            cases.iter().for_each(|case| println!("{}\n", case.sql));
        }
        let summary =
            Summary::new(run_each(cases, failed, async |case| comparison.run(case).await).await);
        if !summary.queries.is_empty() {
            println!("{}", summary.table().trim_fmt());
        }
        Ok(serde_json::to_value(summary)?)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let Cli { suite, options } = Cli::parse();
    match suite {
        Suite::Worker => {
            let logger = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env());
            logger.with_writer(std::io::stderr).init();
            return worker::serve().await;
        }
        #[cfg(feature = "cluster")]
        Suite::Scheduler { flags } => return servers::scheduler(flags).await,
        #[cfg(feature = "cluster")]
        Suite::Executor { flags } => return servers::executor(flags).await,
        Suite::Generated {
            cases,
            first_seed,
            mock_cluster,
            plain_joins,
            grouped,
            pairs,
            scans,
            ordered,
            meaning,
        } => {
            let place = if mock_cluster { Place::MockCluster } else { Place::InProcess };
            let flags = [
                (plain_joins, Repertoire::PlainJoins),
                (grouped, Repertoire::Grouped),
                (pairs, Repertoire::Pairs),
                (scans, Repertoire::Scans),
                (ordered, Repertoire::Ordered),
                (meaning, Repertoire::Meaning),
            ];
            let chosen = flags.into_iter().find_map(|(is_set, only)| is_set.then_some(only));
            let repertoire = chosen.unwrap_or(Repertoire::All);
            let coverage = generated::run_cases(seeds(first_seed, cases), place, repertoire).await;
            println!("{coverage}");
            ensure!(coverage.failed_seeds.is_empty(), "some cases failed");
            return Ok(());
        }
        _ => {}
    }
    let comparison = options.comparison().await?;
    let json = options.json.as_ref().map(|path| {
        fs::File::create(path).with_context(|| format!("cannot write {}", path.display()))
    });
    let json = json.transpose()?;
    let cases = prepare(&suite, &options).await?;

    let mut failed = Vec::new();
    let results = run(&suite, &options, &comparison, &cases, &mut failed).await?;
    json.map(|file| serde_json::to_writer_pretty(file, &results)).transpose()?;
    ensure!(failed.is_empty(), "{} runs failed\n{}", failed.len(), failed.join("\n"));
    if options.serial_share.is_none() && !options.decoding_alone {
        println!("All answers are right.");
    }
    Ok(())
}
