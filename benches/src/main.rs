//! The benchmark's command line.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum};
use datafusion_aqe::{AdaptiveMode, ByteSize};
use datafusion_aqe_bench::case::{Case, Setting, Settings};
use datafusion_aqe_bench::clients;
#[cfg(feature = "cluster")]
use datafusion_aqe_bench::cluster::servers;
use datafusion_aqe_bench::compare::Comparison;
use datafusion_aqe_bench::generated::{Place, Repertoire};
use datafusion_aqe_bench::summary::{Summary, milliseconds, plain_table};
use datafusion_aqe_bench::{data, decoding, generated, load, matrix, search, serial, tpch, worker};
use itertools::Itertools;
use tracing_subscriber::EnvFilter;

/// As in `datafusion-cli`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs queries with adaptive execution off and on, checks the answers and compares the times.
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    suite: Suite,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Suite {
    /// The 22 TPC-H queries.
    Tpch {
        /// Cut the tables into about this many files.
        #[arg(long)]
        files: Option<u32>,
        /// Time each query, with adaptation on, in this many random orders of its FROM lists.
        #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
        join_orders: Option<u64>,
    },
    /// TPC-DS queries, one to a .sql file.
    Tpcds { query_folder: PathBuf },
    /// The situations in benches/workloads.
    Workloads,
    /// Point lookups and tiny joins, where only the overhead shows. Use many iterations.
    Short,
    /// TPC-H from many clients at once in one pool, and how soon a cancelled query stops.
    Load {
        #[arg(long, default_value_t = 32)]
        clients: usize,
        /// Queries for each client in each iteration.
        #[arg(long, default_value_t = 5)]
        each: usize,
        /// Run the situations in benches/load instead, each for this many seconds an iteration.
        #[arg(long, value_name = "SECONDS", conflicts_with_all = ["clients", "each"])]
        situations: Option<f64>,
    },
    /// Random queries, tables and settings, against stock's answers, and under with_duckdb.py against
    /// DuckDB's too. Nothing is timed.
    Generated {
        #[arg(long, default_value_t = 100_000)]
        cases: u32,
        #[arg(long, default_value_t = 0)]
        first_seed: u32,
        /// Run each stage as tasks that share no memory, as a cluster does.
        #[arg(long)]
        mock_cluster: bool,
        /// Draw only joins of plain columns, whose seeds the tests pin.
        #[arg(long)]
        plain_joins: bool,
        /// Draw only aggregates and windows.
        #[arg(long, conflicts_with = "plain_joins")]
        grouped: bool,
        /// Draw only joins on ranges and ORs, and EXISTS over repeated keys.
        #[arg(long, conflicts_with_all = ["plain_joins", "grouped"])]
        pairs: bool,
        /// Draw only selective reads of Parquet.
        #[arg(long, conflicts_with_all = ["plain_joins", "grouped", "pairs"])]
        scans: bool,
        /// Draw only declared orders and writes.
        #[arg(long, conflicts_with_all = ["plain_joins", "grouped", "pairs", "scans"])]
        ordered: bool,
        /// Draw only pages, labelled unions, subqueries and set operations.
        #[arg(long, conflicts_with_all = ["plain_joins", "grouped", "pairs", "scans", "ordered"])]
        meaning: bool,
    },
    /// Random queries over Parquet tables of 0.1 to 5 million rows, to find those that adaptation
    /// slows down. Each runs three times, and again for --iterations if it seems slower.
    Search {
        #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
        cases: u32,
        #[arg(long, default_value_t = 0)]
        first_seed: u32,
        /// Measure only this case, and print its SQL.
        #[arg(long, conflicts_with_all = ["cases", "first_seed"])]
        seed: Option<u32>,
    },
    /// Your own files. The last query or COPY of each is measured; the statements before it set it up.
    Sql {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    #[command(hide = true)]
    Worker,
    #[cfg(feature = "cluster")]
    #[command(hide = true)]
    Scheduler { flags: Vec<String> },
    #[cfg(feature = "cluster")]
    #[command(hide = true)]
    Executor { flags: Vec<String> },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Pool {
    Greedy,
    Fair,
}

#[derive(Args)]
struct Options {
    /// Scale factor of TPC-H, TPC-DS or the search's tables.
    #[arg(long, global = true, default_value_t = 1.0)]
    scale: f64,
    /// Only these, such as 3,q17 or hot-key, or seeds of the search.
    #[arg(long, global = true, value_delimiter = ',')]
    queries: Vec<String>,
    /// DataFusion's target_partitions.
    #[arg(long, global = true)]
    partitions: Option<usize>,
    /// Size of the memory pool, such as 512MB.
    #[arg(long, global = true)]
    memory_limit: Option<ByteSize>,
    #[arg(long, global = true, value_enum, default_value_t = Pool::Greedy)]
    pool: Pool,
    /// auto or staged.
    #[arg(long, global = true, default_value_t = AdaptiveMode::Auto)]
    mode: AdaptiveMode,
    /// Runs of each query on each side, by turns.
    #[arg(long, global = true, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    iterations: u16,
    /// A run that takes longer than this fails.
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..))]
    time_limit: u64,
    /// An option for both sides.
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    set: Vec<Setting>,
    /// An option for the "off" side only. With aqe.enabled=true it compares two adaptive settings.
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    off_set: Vec<Setting>,
    /// Run the "off" side without any memory limit.
    #[arg(long, global = true)]
    off_unlimited: bool,
    /// Read the tables through a store that adds this to each request.
    #[arg(long, global = true)]
    latency_ms: Option<u64>,
    /// The megabytes a second that each such request gets.
    #[arg(long, global = true, requires = "latency_ms")]
    request_rate: Option<f64>,
    /// Read TPC tables as Delta tables over the same files.
    #[cfg(feature = "delta")]
    #[arg(long, global = true)]
    delta: bool,
    /// Give the "on" side a listener. With --off-set aqe.enabled=true it shows what listening costs.
    #[arg(long, global = true)]
    listen: bool,
    /// Where generated data is kept.
    #[arg(long, global = true, default_value = "data")]
    data: PathBuf,
    /// Also write the results to this file.
    #[arg(long, global = true)]
    json: Option<PathBuf>,
    /// Print both plans of each query, with their metrics.
    #[arg(long, global = true)]
    explain: bool,
    /// Time nothing. Check the answers in both modes, at 1, 2, 16 and 200 partitions, with
    /// prefer_hash_join on and off.
    #[arg(long, global = true)]
    check_matrix: bool,
    /// Time nothing. Plan for this many cores, and report the share of each query's CPU time that no
    /// second core could have taken.
    #[arg(long, global = true, value_name = "CORES", num_args = 0..=1, default_missing_value = "64", value_parser = clap::value_parser!(u16).range(2..))]
    serial_share: Option<u16>,
    /// Time only the scans of each query's stock plan, with their rows dropped.
    #[arg(long, global = true)]
    decoding_alone: bool,
    /// Start a Ballista cluster with this many one-core executors on loopback, and compare our
    /// planner with Ballista's two. --memory-limit is then that of each executor.
    #[cfg(feature = "cluster")]
    #[arg(long, global = true, value_name = "EXECUTORS", num_args = 0..=1, default_missing_value = "2", value_parser = clap::value_parser!(u16).range(1..))]
    cluster: Option<u16>,
}

impl Options {
    async fn comparison(&self) -> Result<Comparison> {
        let partitions =
            self.partitions.map(|n| Setting::new("datafusion.execution.target_partitions", n));
        let on = Settings {
            memory_limit: self.memory_limit.map(ByteSize::bytes),
            fair_pool: self.pool == Pool::Fair,
            store_latency: self.latency_ms.map(Duration::from_millis),
            store_rate: self.request_rate.filter(|rate| *rate > 0.0),
            time_limit: Some(Duration::from_secs(self.time_limit)),
            ..Settings::default()
        };
        let on =
            on.with([Setting::new("aqe.mode", self.mode)]).with(partitions).with(self.set.clone());
        let off = if self.off_unlimited { on.unlimited() } else { on.clone() };
        let off = off.with([Setting::new("aqe.enabled", false)]).with(self.off_set.clone());
        // A bad option is reported before any data is generated.
        off.context().await?;
        let on = Settings { listens: self.listen, ..on };
        Ok(Comparison { off, on, iterations: self.iterations.into(), prints_plans: self.explain })
    }

    fn select(&self, mut cases: Vec<Case>) -> Result<Vec<Case>> {
        let names = |case: &Case, asked: &String| {
            let asked = asked.trim().to_lowercase();
            [format!("q{asked}"), asked].contains(&case.name.to_lowercase())
        };
        for asked in &self.queries {
            let known = || cases.iter().map(|case| &case.name).join(", ");
            ensure!(
                cases.iter().any(|case| names(case, asked)),
                "there is no query {asked}, only {}",
                known()
            );
        }
        cases.retain(|case| {
            self.queries.is_empty() || self.queries.iter().any(|asked| names(case, asked))
        });
        Ok(cases)
    }
}

fn cases_in(folder: &Path) -> Result<Vec<Case>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let paths: Vec<_> = entries.map_ok(|entry| entry.path()).try_collect()?;
    let files =
        paths.iter().filter(|path| path.extension().is_some_and(|e| e.eq_ignore_ascii_case("sql")));
    let mut cases: Vec<_> =
        files.map(|path| Case::from_file(path, PathBuf::new())).try_collect()?;
    ensure!(!cases.is_empty(), "{} has no .sql files", folder.display());
    cases.sort_by_key(|case| {
        (case.name.trim_start_matches('q').parse::<u32>().ok(), case.name.clone())
    });
    Ok(cases)
}

fn seeds(first: u32, count: u32) -> Range<u64> {
    first.into()..u64::from(first) + u64::from(count)
}

/// The chosen cases, with their data in place.
async fn prepare(suite: &Suite, options: &Options) -> Result<Vec<Case>> {
    let (root, scale) = (std::path::absolute(&options.data)?, options.scale);
    ensure!(scale > 0.0 && scale.is_finite(), "--scale must be a number above 0");
    let over_tables = async |cases: Vec<Case>, folder: PathBuf| {
        #[cfg(feature = "delta")]
        let folder = if options.delta {
            datafusion_aqe_bench::delta::beside(&folder).await?
        } else {
            folder
        };
        Ok(cases
            .into_iter()
            .map(|case| Case { folder: folder.clone(), has_tables: true, ..case })
            .collect())
    };
    match suite {
        Suite::Tpch { .. } | Suite::Load { situations: None, .. } => {
            let files = if let Suite::Tpch { files, .. } = suite { files } else { &None };
            let case = |number| -> Result<_> {
                let case =
                    Case::new(format!("q{number}"), &tpch::query(number, scale)?, PathBuf::new());
                Ok(Case { published_answer: (scale == 1.0).then_some(number), ..case })
            };
            over_tables(
                options.select(tpch::QUERIES.map(case).try_collect()?)?,
                data::tpch(&root, scale, *files)?,
            )
            .await
        }
        Suite::Tpcds { query_folder } => {
            over_tables(options.select(cases_in(query_folder)?)?, data::tpcds(&root, scale)?).await
        }
        Suite::Workloads | Suite::Short | Suite::Load { .. } => {
            let suite = match suite {
                Suite::Workloads => "workloads",
                Suite::Short => "short",
                _ => "load",
            };
            let mut cases =
                options.select(cases_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join(suite))?)?;
            for case in &mut cases {
                case.folder = root.join(suite).join(&case.name);
                let written_for = case.folder.join("written-for.sql");
                if fs::read_to_string(&written_for).ok().as_ref() != Some(&case.sql) {
                    // A COPY into a folder adds to the files that are there.
                    if case.folder.exists() {
                        fs::remove_dir_all(&case.folder)?;
                    }
                    fs::create_dir_all(&case.folder)?;
                    case.write_files().await?;
                    fs::write(written_for, &case.sql)?;
                }
            }
            Ok(cases)
        }
        Suite::Search { cases, first_seed, seed } => {
            let seeds = seed.map_or(seeds(*first_seed, *cases), |seed| seeds(seed, 1));
            let is_asked = |seed: &u64| {
                options.queries.is_empty() || options.queries.contains(&seed.to_string())
            };
            over_tables(
                seeds.filter(is_asked).map(search::case).collect(),
                search::write_tables(&root, scale)?,
            )
            .await
        }
        Suite::Sql { files } => {
            let here = std::env::current_dir()?;
            let mut cases = options.select(
                files.iter().map(|file| Case::from_file(file, here.clone())).try_collect()?,
            )?;
            for case in &mut cases {
                case.move_to_scratch_folder()?;
                case.write_files().await?;
            }
            Ok(cases)
        }
        _ => Ok(Vec::new()),
    }
}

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
