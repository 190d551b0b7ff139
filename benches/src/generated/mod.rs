//! Seeded random queries, tables and settings, against the answers of stock and of DuckDB.

mod case;
mod columns;
mod coverage;
mod duckdb;
mod judge;
mod progress;
mod queries;
mod referees;
mod statement;
mod tables;
mod write;

use anyhow::{Context, Result};
use futures::StreamExt;

use crate::harness::assert_all_freed;
use case::Case;
pub use coverage::{Coverage, Kind, Tally};
pub use duckdb::PYTHON as DUCKDB_PYTHON;
use judge::{Verdict, judge};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    InProcess,
    /// A memory limit is then that of each task.
    MockCluster,
}

/// Which cases a seed may stand for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Repertoire {
    All,
    /// Joins of plain columns. These seeds keep their cases as the generator grows, so tests pin them.
    PlainJoins,
    /// Aggregates and windows.
    Grouped,
    /// Joins on ranges and ORs, and EXISTS over repeated keys.
    Pairs,
    /// Selective reads of Parquet.
    Scans,
    /// Declared orders and writes.
    Ordered,
    /// Pages, labelled unions, subqueries and set operations.
    Meaning,
}

struct Judged {
    description: String,
    kinds: Vec<Kind>,
    verdict: Verdict,
}

async fn run_case(seed: u64, place: Place, repertoire: Repertoire) -> Result<Judged> {
    let case = Case::draw(seed, place, repertoire).await?;
    let verdict = judge(&case).await.with_context(|| case.to_string())?;
    assert_all_freed(&case.ctx).await;
    Ok(Judged { description: case.to_string(), kinds: case.kinds.into_iter().collect(), verdict })
}

/// Prints each case that fails, and a lone case whatever its outcome.
pub async fn run_cases(
    seeds: std::ops::Range<u64>,
    place: Place,
    repertoire: Repertoire,
) -> Coverage {
    let count = seeds.end - seeds.start;
    let bar = indicatif::ProgressBar::new(count);
    let cases = futures::stream::iter(seeds)
        .map(|seed| async move { (seed, tokio::spawn(run_case(seed, place, repertoire)).await) });
    let mut cases =
        cases.buffer_unordered(2 * std::thread::available_parallelism().map_or(1, usize::from));
    let mut coverage = Coverage::default();
    while let Some((seed, outcome)) = cases.next().await {
        match outcome.map_err(anyhow::Error::from).and_then(|outcome| outcome) {
            Ok(Judged { description, kinds, verdict }) => {
                if count == 1 {
                    println!("seed {seed}: {description}{verdict}\n");
                }
                coverage.add(seed, &kinds, &verdict);
            }
            Err(error) => {
                println!("seed {seed}: {error:#}\n");
                coverage.failed_seeds.push(seed);
            }
        }
        bar.inc(1);
    }
    coverage
}
