//! Seeded random queries, tables and settings, against the answers of stock and of DuckDB.
//!
//! A seed gives tables of up to 200 rows, settings, and a statement from one of the families in
//! `queries`:
//!
//! | family | what it reaches |
//! |---|---|
//! | `joins`, `expressions` | Nested joins of every type, with lambdas, parameters, scalar subqueries and conditions without columns. |
//! | `copies` | 2 to 17 near-equal aggregates, windows or joins. |
//! | `volatile` | Subplans whose uses must each draw their own random numbers. |
//! | `guarded` | Casts and divisions that would fail on rows that a `WHERE`, `HAVING` or join removes. |
//! | `payload` | Nested, union, dictionary and run-end columns, carried through joins and as keys and arguments. |
//! | `meaning` | Pages, labelled unions under a top-k, subqueries and set operations. `--meaning` draws only these. |
//! | `grouped` | Grouping sets, distinct aggregates, ordered lists, pivots, sorts, aggregates over joins, and windows, with ties, overflow and decimals. `--grouped` draws only these. |
//! | `pairs` | Ranges, ORs, nearest matches and EXISTS over repeated keys, with NaN, reversed intervals and bounds near a type's limits. `--pairs` draws only these. |
//! | `scans` | Lookups, top-k of whole rows, few keys and scalar subqueries, on Parquet with varied pages, statistics and dictionaries. `--scans` draws only these. |
//! | `ordered` | Declared orders, and `COPY` and `INSERT`, which are read back. `--ordered` draws only these. |
//!
//! Most cases shrink the built-in size thresholds, so that small tables are sampled and split. Some are
//! left static as small plans, and some read their tables through a described provider. Some read their
//! files through a slow store, or again through the column cache, before and after the files are
//! replaced. Some run again from several clients through one or two connections, and fail if they stop
//! making progress where stock does not. The order that an adapted plan or a written file declares is
//! checked against its rows, and in some cases that of every operator too.
//!
//! Nothing is retried. The fall-back is on only under a memory limit, and a case fails if it fell back
//! for any reason but memory. An answer must be DuckDB's, with its optimizer on or off. DuckDB is not
//! asked about writes, random numbers, or columns that Parquet cannot hold, and it refuses some syntax.
//! Without its answer, one that differs from stock's passes only if two plain plans both agree with it,
//! one of hash joins and one of nested loops. Those plans share stock's faults in pages, subqueries and
//! set operations, so such a case is then not counted. They share others too, so check a failure with
//! DuckDB before you believe it. A plan that is left to stock for its column types, and still differs
//! from it, counts as stock's failure. The output counts each kind of case, and lists the seeds that
//! ran out of memory, overruled stock or could not run on stock.

mod cached;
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
