//! Seeded random queries, tables and settings, against stock's answers.

mod queries;
mod tables;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use datafusion_aqe::{DecisionKind, QueryReport};
use futures::StreamExt;
use itertools::Itertools;
use rand::prelude::*;

use crate::harness::{MODES, Ran, assert_all_freed, pool, run, session_on, set, stock, variant};
use crate::mock_cluster::on_mock_cluster;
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

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    InProcess,
    /// A memory limit is then that of each task.
    MockCluster,
}

/// `None` if stock cannot run the case either.
async fn run_case(seed: u64, place: Place) -> Result<Option<Compared>> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let limit = rng.random_bool(0.35).then(|| rng.random_range(100_000..400_000));
    // Stock's own plan hangs now and then if it spills into files of more than one batch.
    let options = format!(
        "{} aqe.enable_fall_back={} execution.max_spill_file_size_bytes=1",
        random_options(rng),
        limit.is_some()
    );
    let own_limit = limit.filter(|_| place == Place::InProcess);
    let mut ctx = session_on(
        own_limit.map_or_else(RuntimeEnvBuilder::new, |limit| pool(limit, rng.random())),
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
    let sql = Generator { rng, tables, scans_left, aliases: 0, is_wide: limit.is_some() }.query();
    if place == Place::MockCluster {
        set(&ctx, &format!("aqe.client_stage_rows={}", [0, 0, 50][seed as usize % 3]));
        ctx = on_mock_cluster(ctx, limit).await?;
    }
    let outcome = match compare(&ctx, &sql, own_limit.is_some()).await {
        // A task has no plan of stock's to fall back on.
        Err(error) if own_limit != limit && format!("{error:#}").contains("esources exhausted") => {
            Ok(None)
        }
        outcome => outcome,
    };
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

async fn compare(ctx: &SessionContext, sql: &str, is_limited: bool) -> Result<Option<Compared>> {
    let stock = stock(ctx);
    let Ok(expected) = run_apart(&stock, sql).await else { return Ok(None) };
    let mut ran = run_apart(ctx, sql).await;
    // Near the limit, whether a plan fits depends on how its tasks interleave, on either side.
    for _ in 0..5 {
        // The last two are how DataFusion's nested-loop join fails when it spills.
        let signs = [
            "esources exhausted",
            "ran out of memory",
            "partition not used yet",
            "no data to spill",
        ];
        let is_exhausted = |error| signs.iter().any(|sign| format!("{error:#}").contains(sign));
        if !(is_limited && ran.as_ref().is_err_and(is_exhausted)) {
            break;
        }
        if run_apart(&variant(ctx, "aqe.enabled=false"), sql).await.is_err() {
            return Ok(None);
        }
        ran = run_apart(ctx, sql).await;
    }
    let ran = ran.context("stock succeeds")?;

    if let Err(difference) = ran.check_against(&expected.answer, &stock, sql).await {
        // DataFusion has faults of its own, which docs/guarantees.md lists. Its plainest plan decides.
        let plainest = plainest(&stock);
        let context = || format!("{difference:#}\n{}\nstock:\n{}", ran.text(), expected.text());
        let referee = run_apart(&plainest, sql).await.with_context(context)?;
        ran.check_against(&referee.answer, &plainest, sql).await.with_context(context)?;
        return Ok(Some(Compared { report: ran.report, stock_was_wrong: true }));
    }
    Ok(Some(Compared { report: ran.report, stock_was_wrong: false }))
}

/// One partition, hash joins as written, and no filter moved by a physical rule.
fn plainest(stock: &SessionContext) -> SessionContext {
    let options = "execution.target_partitions=1 execution.batch_size=8192 optimizer.join_reordering=false \
        optimizer.prefer_hash_join=true";
    let state = variant(stock, options).state();
    let rules = state.physical_optimizers().iter().filter(|rule| {
        !["FilterPushdown", "ProjectionPushdown"].iter().any(|name| rule.name().starts_with(name))
    });
    let rules = rules.cloned().collect();
    SessionStateBuilder::from(state).with_physical_optimizer_rules(rules).build().into()
}

struct Compared {
    report: QueryReport,
    stock_was_wrong: bool,
}

/// What a run of cases reached.
#[derive(Debug, Default)]
pub struct Coverage {
    /// Cases that stock could run.
    pub compared: u64,
    /// Of those, where stock disagreed with its own plainest plan, and we agreed with that.
    pub stock_was_wrong: u64,
    pub failed_seeds: Vec<u64>,
    pub cases_with: BTreeMap<DecisionKind, u64>,
    /// In left form, whichever way the join was written.
    pub join_types: BTreeMap<DecisionKind, BTreeSet<String>>,
}

impl Coverage {
    fn add(&mut self, Compared { report, stock_was_wrong }: &Compared) {
        self.compared += 1;
        self.stock_was_wrong += u64::from(*stock_was_wrong);
        report
            .decisions
            .iter()
            .map(|d| d.kind)
            .unique()
            .for_each(|kind| *self.cases_with.entry(kind).or_default() += 1);
        for decision in &report.decisions {
            let words = decision.subject.split(' ').tuple_windows();
            let types = words.filter(|(_, next)| *next == "join").map(|(word, _)| word.to_owned());
            self.join_types.entry(decision.kind).or_default().extend(types);
        }
    }
}

/// Prints each case that fails.
pub async fn run_cases(seeds: std::ops::Range<u64>, place: Place) -> Coverage {
    let bar = indicatif::ProgressBar::new(seeds.end - seeds.start);
    let cases = futures::stream::iter(seeds)
        .map(|seed| async move { (seed, tokio::spawn(run_case(seed, place)).await) });
    let mut cases =
        cases.buffer_unordered(2 * std::thread::available_parallelism().map_or(1, usize::from));
    let mut coverage = Coverage::default();
    while let Some((seed, outcome)) = cases.next().await {
        match outcome.map_err(anyhow::Error::from).and_then(|outcome| outcome) {
            Ok(report) => report.iter().for_each(|report| coverage.add(report)),
            Err(error) => {
                println!("seed {seed}: {error:#}\n");
                coverage.failed_seeds.push(seed);
            }
        }
        bar.inc(1);
    }
    coverage
}
