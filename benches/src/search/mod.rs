//! A timed search for queries that adaptation slows down.

mod grouped;
mod joins;
mod ordered;
mod pairs;
mod scans;
mod shapes;
mod stocks_best;
mod tables;

use std::path::PathBuf;

use anyhow::Result;
use datafusion_aqe::DecisionKind;
use itertools::Itertools;
use rand::prelude::*;

use crate::case::Case;
use crate::compare::{Comparison, Outcome};
use crate::summary::{Summary, milliseconds, plain_table, remarks};
pub use tables::write_tables;

/// Enough for a median that leaves out the cold run.
const FIRST_RUNS: usize = 3;
const CASES_TO_REACH_ALL: usize = 1000;
const WORST_SHOWN: usize = 15;

/// Its name is the seed and the shape.
pub fn case(seed: u64) -> Case {
    let rng = &mut StdRng::seed_from_u64(seed);
    let shape = shapes::SHAPES.choose_weighted(rng, |shape| shape.weight).unwrap();
    Case::new(format!("{seed} {}", shape.name), &(shape.query)(rng), PathBuf::new())
}

/// The promise is to take at most 10% + 10 ms longer than stock, and 25% + 100 MB more memory. If stock
/// ran out of memory, it was timed without a limit.
fn is_over_bound(Outcome { off, on, off_failure, .. }: &Outcome) -> bool {
    let is_larger =
        off.peak_rss.zip(on.peak_rss).is_some_and(|(off, on)| on > off + off / 4 + (100 << 20));
    off_failure.is_none() && (on.median_seconds > off.median_seconds * 1.1 + 0.010 || is_larger)
}

/// A long search must reach every rewrite of a query in one process.
pub fn missed_rewrites(summary: &Summary) -> Option<String> {
    use DecisionKind::*;
    let is_missed = |kind: &&DecisionKind| {
        let is_made = |case: &Outcome| case.on.decisions.contains_key(&kind.to_string());
        !matches!(kind, Distribute | FileSize | ClusteredWrite)
            && !summary.queries.iter().any(is_made)
    };
    let missed = DecisionKind::ALL.iter().filter(is_missed).join(", ");
    (summary.queries.len() >= CASES_TO_REACH_ALL && !missed.is_empty())
        .then(|| format!("no case made these rewrites: {missed}"))
}

/// A few runs are noisy, so a case that seems slow is measured afresh, with all of the iterations.
pub async fn measure(comparison: &Comparison, case: &Case) -> Result<Outcome> {
    let iterations = comparison.iterations.min(FIRST_RUNS);
    let first = Comparison { iterations, ..comparison.clone() }.run(case).await?;
    if is_over_bound(&first) { comparison.run(case).await } else { Ok(first) }
}

/// Every case over the bound, and then the worst ratios of the rest.
pub fn print_worst(summary: &Summary) {
    let over = summary.queries.iter().filter(|outcome| is_over_bound(outcome)).count();
    let worst_first =
        summary.queries.iter().filter(|it| it.off_failure.is_none()).sorted_by(|a, b| {
            is_over_bound(b).cmp(&is_over_bound(a)).then(a.speed_up().total_cmp(&b.speed_up()))
        });
    let mut table = plain_table(&[
        "seed",
        "off ms",
        "on ms",
        "on / off",
        "MB off",
        "MB on",
        "runs",
        "bound",
        "decisions",
    ]);
    for outcome in worst_first.take(over.max(WORST_SHOWN)) {
        table.add_row([
            outcome.case.name.clone(),
            milliseconds(outcome.off.median_seconds),
            milliseconds(outcome.on.median_seconds),
            format!("{:.2}x", outcome.speed_up().recip()),
            (outcome.off.peak_rss.unwrap_or(0) >> 20).to_string(),
            (outcome.on.peak_rss.unwrap_or(0) >> 20).to_string(),
            outcome.on.seconds.len().to_string(),
            if is_over_bound(outcome) { "over" } else { "" }.to_owned(),
            remarks(outcome),
        ]);
    }
    println!("{}", table.trim_fmt());
    println!(
        "{over} of {} cases are over 10% + 10 ms, or 25% + 100 MB. In all: {:.1} s off and {:.1} s on, with a geometric mean speed-up of {:.2}x.",
        summary.queries.len(),
        summary.total_off_seconds,
        summary.total_on_seconds,
        summary.geometric_mean_speed_up
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::{Setting, Settings};
    use crate::harness::run_plan;

    #[tokio::test(flavor = "multi_thread")]
    async fn every_shape_gives_a_small_answer_that_is_stocks_row_for_row() -> Result<()> {
        let root = tempfile::tempdir()?;
        let folder = write_tables(root.path(), 0.001)?;
        for (shape, seed) in shapes::SHAPES.iter().cartesian_product(0..4) {
            let sql = (shape.query)(&mut StdRng::seed_from_u64(seed));
            let case =
                Case { has_tables: true, ..Case::new(shape.name.into(), &sql, folder.clone()) };
            let answer = async |setting| -> Result<_> {
                let session = case.open(&Settings::default().with([setting])).await?;
                let plan = session.query().await?.create_physical_plan().await?;
                Ok(run_plan(&session.ctx, plan).await?.answer)
            };
            let stock = answer(Setting::new("aqe.enabled", false)).await?;
            assert_eq!(
                answer(Setting::new("aqe.small_plan_rows", 0)).await?,
                stock,
                "{}",
                case.sql
            );
            assert!(stock.rows.len() <= 100, "{}", case.sql);
        }
        Ok(())
    }
}
