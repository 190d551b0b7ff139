//! Seeded random queries, tables and settings, against stock's answers.
//!
//! `AQE_CASES` sets how many, and `AQE_FIRST_SEED` where they start.

mod queries;
mod tables;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::{self, *};
use datafusion_aqe::QueryReport;
use futures::StreamExt;
use itertools::Itertools;
use rand::prelude::*;

use crate::support::{MODES, Ran, assert_all_freed, pool, run, session_on, stock, variant};
use queries::{Generator, Relation};
use tables::TableShape;

fn random_options(rng: &mut StdRng) -> String {
    let choices: &[(&str, &[&str])] = &[
        ("aqe.mode", &MODES),
        ("aqe.small_plan_rows", &["0"]),
        ("aqe.parallelism", &["1", "2", "4", "64"]),
        ("aqe.broadcast_threshold", &["0", "0", "1000", "256MB"]),
        ("aqe.lookahead_budget", &["0", "2000", "512MB", "512MB"]),
        ("aqe.advisory_partition_size", &["500", "4000", "64MB"]),
        ("aqe.min_partition_size", &["1", "1", "1MB"]),
        ("aqe.skew_threshold", &["1"]),
        ("aqe.skew_factor", &["1", "2"]),
        ("aqe.initial_partitions", &["0", "0", "0", "1", "13"]),
        ("aqe.stage_memory_limit", &["0", "3000", "2GB", "2GB", "2GB"]),
        ("aqe.enable_key_statistics", &["true", "true", "true", "true", "false"]),
        ("aqe.enable_join_reordering", &["true", "true", "true", "true", "false"]),
        ("execution.target_partitions", &["1", "2", "3", "4", "7"]),
        ("execution.batch_size", &["3", "16", "64", "8192"]),
        ("execution.parquet.pushdown_filters", &["true", "false"]),
        ("execution.sort_spill_reservation_bytes", &["10000"]),
        ("optimizer.prefer_hash_join", &["true", "true", "true", "false"]),
    ];
    choices.iter().map(|(name, values)| format!("{name}={}", values.choose(rng).unwrap())).join(" ")
}

/// `None` if stock cannot run the case either.
async fn run_case(seed: u64) -> Result<Option<QueryReport>> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let limit = rng.random_bool(0.25).then(|| rng.random_range(150_000..600_000));
    let options = random_options(rng);
    let ctx = session_on(
        limit.map_or_else(RuntimeEnvBuilder::new, |limit| pool(limit, rng.random())),
        &options,
    );

    let folder = rng.random_bool(0.25).then(tempfile::tempdir).transpose()?;
    let (key_types, text_width) =
        (&tables::key_types(rng), if limit.is_some() { 3000 } else { 10 });
    let shape =
        TableShape { key_types, text_width, folder: folder.as_ref().map(|folder| folder.path()) };
    let mut tables = Vec::new();
    for name in (0..rng.random_range(2..=8)).map(|number| format!("t{number}")) {
        tables
            .push(Relation { bound: tables::register(&ctx, &name, &shape, rng).await, sql: name });
    }
    let scans_left = rng.random_range(2..=8);
    let sql = Generator { rng, tables, scans_left, aliases: 0 }.query();
    let outcome = compare(&ctx, &sql, limit.is_some()).await;
    assert_all_freed(&ctx).await;
    outcome.with_context(|| {
        format!("pool={limit:?} keys={key_types:?} parquet={} {options}\n{sql}", folder.is_some())
    })
}

/// A panic in DataFusion's own plan is its failure, not the test's.
async fn run_apart(ctx: &SessionContext, sql: &str) -> Result<Ran> {
    let (ctx, sql) = (ctx.clone(), sql.to_owned());
    tokio::spawn(async move { run(&ctx, &sql).await }).await?
}

async fn compare(ctx: &SessionContext, sql: &str, is_limited: bool) -> Result<Option<QueryReport>> {
    let stock = stock(ctx);
    let Ok(expected) = run_apart(&stock, sql).await else { return Ok(None) };
    let ran = match run_apart(ctx, sql).await {
        Ok(ran) => ran,
        Err(error) if is_limited && format!("{error:#}").contains("Resources exhausted") => {
            // Near the limit, whether stock fits depends on how its tasks interleave.
            for _ in 0..5 {
                if run_apart(&variant(ctx, "aqe.enabled=false"), sql).await.is_err() {
                    return Ok(None);
                }
            }
            bail!("stock fits in the pool, but {error:#}");
        }
        Err(error) => return Err(error),
    };
    ensure!(is_limited || !ran.report.fell_back, "fell back\n{}", ran.text());
    if let Err(difference) = ran.check_against(&expected.answer, &stock, sql).await {
        // Stock's own answer sometimes depends on its settings. Its plainest plan then decides.
        let plainest = variant(&stock, PLAINEST_PLAN);
        let context = || format!("{difference:#}\n{}\nstock:\n{}", ran.text(), expected.text());
        ran.check(&plainest, sql).await.with_context(context)?;
        println!("stock disagrees with its own plainest plan, which we agree with: {sql}");
    }
    Ok(Some(ran.report))
}

const PLAINEST_PLAN: &str = "execution.target_partitions=1 execution.batch_size=8192 optimizer.join_reordering=false \
    optimizer.enable_dynamic_filter_pushdown=false execution.parquet.pushdown_filters=false";

fn from_env(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[tokio::test(flavor = "multi_thread")]
async fn generated_queries_give_stocks_answers() {
    let (first, count) = (from_env("AQE_FIRST_SEED", 0), from_env("AQE_CASES", 600));
    let cases = futures::stream::iter(first..first + count)
        .map(|seed| async move { (seed, tokio::spawn(run_case(seed)).await) });
    let mut cases =
        cases.buffer_unordered(std::thread::available_parallelism().map_or(1, usize::from));

    let (mut compared, mut failed) = (0, Vec::new());
    let mut cases_with = BTreeMap::<DecisionKind, u64>::new();
    let mut join_types = BTreeMap::<DecisionKind, BTreeSet<String>>::new();
    while let Some((seed, outcome)) = cases.next().await {
        match outcome.map_err(anyhow::Error::from).and_then(|outcome| outcome) {
            Ok(None) => {}
            Ok(Some(report)) => {
                compared += 1;
                report
                    .decisions
                    .iter()
                    .map(|d| d.kind)
                    .unique()
                    .for_each(|kind| *cases_with.entry(kind).or_default() += 1);
                for decision in &report.decisions {
                    let words = decision.subject.split(' ').tuple_windows();
                    let types =
                        words.filter(|(_, next)| *next == "join").map(|(word, _)| word.to_owned());
                    join_types.entry(decision.kind).or_default().extend(types);
                }
            }
            Err(error) => {
                println!("seed {seed}: {error:#}\n");
                failed.push(seed);
            }
        }
    }
    println!(
        "compared {compared} of {count} cases; cases with each rewrite: {cases_with:?}\n{join_types:?}"
    );
    assert_eq!(failed, [0u64; 0], "these seeds failed");
    if count < 600 {
        return;
    }
    assert!(compared * 10 >= count * 8, "too few cases ran");
    for kind in
        [Coalesce, Broadcast, Swap, SkewSplit, Empty, Reorder, RuntimeFilter, Reuse, OutOfCore]
    {
        assert!(
            cases_with.get(&kind).is_some_and(|cases| cases * 20 >= compared),
            "{kind} fired in under 5% of cases"
        );
    }
    // Decisions name a join in its left form, whichever way it was written.
    let all = ["Full", "Inner", "Left", "LeftAnti", "LeftMark", "LeftSemi"];
    for (kind, types) in [
        (Coalesce, &all[..]),
        (Broadcast, &all),
        (Swap, &all),
        (Empty, &all),
        (SkewSplit, &all[1..]),
    ] {
        assert_eq!(join_types[&kind].iter().collect_vec(), types, "join types under {kind}");
    }
}
