//! What may be asked for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum};
use datafusion_aqe::{AdaptiveMode, ByteSize};
use datafusion_aqe_bench::case::{Case, Setting, Settings};
use datafusion_aqe_bench::compare::Comparison;
use itertools::Itertools;

/// Runs queries with adaptive execution off and on, checks the answers and compares the times.
#[derive(Parser)]
pub struct Cli {
    #[command(subcommand)]
    pub suite: Suite,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Suite {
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
pub enum Pool {
    Greedy,
    Fair,
}

#[derive(Args)]
pub struct Options {
    /// Scale factor of TPC-H, TPC-DS or the search's tables.
    #[arg(long, global = true, default_value_t = 1.0)]
    pub scale: f64,
    /// Only these, such as 3,q17 or hot-key, or seeds of the search.
    #[arg(long, global = true, value_delimiter = ',')]
    pub queries: Vec<String>,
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
    pub delta: bool,
    /// Give the "on" side a listener. With --off-set aqe.enabled=true it shows what listening costs.
    #[arg(long, global = true)]
    listen: bool,
    /// Where generated data is kept.
    #[arg(long, global = true, default_value = "data")]
    pub data: PathBuf,
    /// Also write the results to this file.
    #[arg(long, global = true)]
    pub json: Option<PathBuf>,
    /// Print both plans of each query, with their metrics.
    #[arg(long, global = true)]
    explain: bool,
    /// Time nothing. Check the answers in both modes, at 1, 2, 16 and 200 partitions, with
    /// prefer_hash_join on and off.
    #[arg(long, global = true)]
    pub check_matrix: bool,
    /// Time nothing. Plan for this many cores, and report the share of each query's CPU time that no
    /// second core could have taken.
    #[arg(long, global = true, value_name = "CORES", num_args = 0..=1, default_missing_value = "64", value_parser = clap::value_parser!(u16).range(2..))]
    pub serial_share: Option<u16>,
    /// Time only the scans of each query's stock plan, with their rows dropped.
    #[arg(long, global = true)]
    pub decoding_alone: bool,
    /// Start a Ballista cluster with this many one-core executors on loopback, and compare our
    /// planner with Ballista's two. --memory-limit is then that of each executor.
    #[cfg(feature = "cluster")]
    #[arg(long, global = true, value_name = "EXECUTORS", num_args = 0..=1, default_missing_value = "2", value_parser = clap::value_parser!(u16).range(1..))]
    pub cluster: Option<u16>,
}

impl Options {
    pub async fn comparison(&self) -> Result<Comparison> {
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

    pub fn select(&self, mut cases: Vec<Case>) -> Result<Vec<Case>> {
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
