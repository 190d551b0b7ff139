//! DataFusion's own test suite, from the `datafusion-sqllogictest` crate.
//!
//! Every query that gives its expected rows on stock must give stock's answer under each of
//! [`SETTINGS`], and on a mock cluster. Statements run once, adaptively, so the queries after them check what they wrote.
//! `AQE_SLT_DATA` names a folder with the suite's data files; records that need them are skipped
//! without it. `AQE_SLT_FILES` keeps only the files whose path contains it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_aqe::{AdaptiveExec, AdaptiveExt};
use datafusion_sqllogictest::{
    DFColumnType, DataFusion, TestContext, df_value_validator, read_dir_recursive, value_normalizer,
};
use futures::StreamExt;
use indicatif::ProgressBar;
use itertools::Itertools;
use sqllogictest::{Record, Runner, TestErrorKind};

use datafusion_aqe_bench::harness::{LOW_THRESHOLDS, run, run_plan, set, variant};
use datafusion_aqe_bench::mock_cluster::on_mock_cluster;

use crate::tools::is_swept;

const SETTINGS: [[&str; 2]; 4] = [
    ["aqe.mode=auto", ""],
    ["aqe.mode=staged", ""],
    ["aqe.mode=auto", LOW_THRESHOLDS],
    ["aqe.mode=staged", LOW_THRESHOLDS],
];

const LEAST_PASSED_IN_A_QUARTER: usize = 3000;

/// Records that pin a fault of stock's, by a part of their text, and how many rows are right. The last
/// differs only in that a scalar subquery's column is nullable.
const STOCK_IS_WRONG: [(&str, usize); 3] = [
    ("OR id NOT IN (SELECT id FROM inner_table2)", 4),
    ("SELECT DISTINCT x FROM t_uniq ORDER BY x NULLS LAST", 2),
    ("SELECT (SELECT DISTINCT 42 FROM (VALUES (1), (2), (3))", 1),
];

const ON_CLUSTER: [&str; 2] = ["aqe.client_stage_rows=0", LOW_THRESHOLDS];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Count {
    Passed,
    /// Of those that passed.
    Rewritten,
    /// Of those that passed in one process, since DataFusion cannot encode their plans.
    RefusedByCluster,
    SkippedAsStockFails,
    SkippedAsItRepeatsTheLastQuery,
    SkippedAsItPrintsPlansOrSettings,
}

#[derive(Default)]
struct Tally {
    counts: BTreeMap<Count, usize>,
    failures: Vec<String>,
}

impl Tally {
    fn add(&mut self, count: Count, number: usize) {
        *self.counts.entry(count).or_default() += number;
    }
}

fn suite_folder() -> PathBuf {
    let arguments = ["metadata", "--format-version=1", "--locked", "--filter-platform=host-tuple"];
    let output = Command::new(env!("CARGO"))
        .args(arguments)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|p| p["name"] == "datafusion-sqllogictest")
        .unwrap();
    Path::new(package["manifest_path"].as_str().unwrap()).parent().unwrap().to_owned()
}

#[cfg(unix)]
fn link_contents(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        if !to.join(entry.file_name()).exists() {
            std::os::unix::fs::symlink(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// The suite's paths are relative, so it runs in a process of its own, in a tree of links that is
/// laid out like DataFusion's repository.
#[cfg(unix)]
#[test]
#[ignore = "a sweep"]
fn datafusions_own_suite_gives_stocks_answers() {
    let (root, suite) = (tempfile::tempdir().unwrap(), suite_folder());
    let here = root.path().join("datafusion/sqllogictest");
    std::fs::create_dir_all(here.join("test_files/scratch")).unwrap();
    link_contents(&suite.join("test_files"), &here.join("test_files"));
    link_contents(&suite, &here);
    if let Some(data) = std::env::var_os("AQE_SLT_DATA") {
        let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(data);
        assert!(
            data.join("datafusion").is_dir(),
            "AQE_SLT_DATA: {} has no folder `datafusion`",
            data.display()
        );
        link_contents(&data.join("datafusion"), &root.path().join("datafusion"));
        link_contents(&data, root.path());
    }
    let status = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "sqllogic::suite_in_this_folder", "--ignored", "--nocapture"])
        .env("RUST_MIN_STACK", "16000000")
        .current_dir(here)
        .status();
    assert!(status.unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "started by datafusions_own_suite_gives_stocks_answers"]
async fn suite_in_this_folder() {
    let wanted = std::env::var("AQE_SLT_FILES").unwrap_or_default();
    let is_wanted = |path: &PathBuf| {
        path.extension().is_some_and(|e| e == "slt") && path.to_string_lossy().contains(&wanted)
    };
    let files = read_dir_recursive("test_files").unwrap().into_iter().filter(is_wanted);
    // The longest first, so that no core waits for one file at the end.
    let files = files.sorted_by_cached_key(|path| Reverse(path.metadata().unwrap().len()));
    let files = files.enumerate().filter(|(number, _)| is_swept(*number)).map(|(_, path)| path);
    let runtime = tokio::runtime::Handle::current();
    let tallies = futures::stream::iter(files).map(|path| {
        let runtime = runtime.clone();
        tokio::task::spawn_blocking(move || runtime.block_on(run_file(&path)))
    });
    let mut tallies =
        tallies.buffer_unordered(std::thread::available_parallelism().map_or(1, usize::from));
    let mut total = Tally::default();
    while let Some(tally) = tallies.next().await {
        let tally = tally.unwrap();
        tally.failures.iter().for_each(|failure| println!("{failure}\n"));
        tally.counts.into_iter().for_each(|(count, number)| total.add(count, number));
        total.failures.extend(tally.failures);
    }
    println!("sqllogictest records: {:?}, failed: {}", total.counts, total.failures.len());
    assert!(total.failures.is_empty());
    let quarters = (0..4).filter(|number| is_swept(*number)).count();
    let floor = if wanted.is_empty() { quarters * LEAST_PASSED_IN_A_QUARTER } else { 1 };
    assert!(total.counts[&Count::Passed] >= floor, "too few records ran");
}

async fn run_file(path: &Path) -> Tally {
    let mut tally = Tally::default();
    let relative = path.strip_prefix("test_files").unwrap();
    let records = sqllogictest::parse_file(path).unwrap_or_else(|error| panic!("{error}"));
    // It needs a feature that the tests are built without.
    let Some(fixture) = TestContext::try_new_for_test_file(relative).await else { return tally };
    std::fs::create_dir_all(Path::new("test_files/scratch").join(relative.file_stem().unwrap()))
        .unwrap();
    let ctx = fixture.session_ctx().clone().with_adaptive_execution();
    let mut runner = Runner::new(|| async {
        Ok(DataFusion::new(ctx.clone(), relative.to_owned(), ProgressBar::hidden()))
    });
    runner.add_label("Datafusion");
    runner.with_normalizer(value_normalizer);
    runner.with_validator(df_value_validator);

    let mut last_sql = None;
    for record in records {
        let (Record::Query { sql, loc, .. } | Record::Statement { sql, loc, .. }) = &record else {
            let _ = runner.run_async(record).await;
            continue;
        };
        let (sql, place) = (sql.clone(), loc.to_string());
        let start = sql.trim_start().to_lowercase();
        // The suite repeats a join of ten million rows, which each setting here already does.
        if last_sql.replace(sql.clone()).as_ref() == Some(&sql) && start.starts_with("select") {
            tally.add(Count::SkippedAsItRepeatsTheLastQuery, 1);
            continue;
        }
        if ["explain", "show"].iter().any(|word| start.starts_with(word))
            || start.contains("df_settings")
        {
            tally.add(Count::SkippedAsItPrintsPlansOrSettings, 1);
            continue;
        }
        match run_record(&ctx, &mut runner, record, &sql).await {
            Ok(counts) => counts.iter().for_each(|count| tally.add(*count, 1)),
            Err(error) => tally.failures.push(format!("{place}: {error:#}\n{sql}")),
        }
    }
    tally
}

/// A statement changes the tables, so it runs adaptively, and on stock only if that fails.
async fn run_statement<M: sqllogictest::MakeConnection<Conn = DataFusion>>(
    ctx: &SessionContext,
    runner: &mut Runner<DataFusion, M>,
    record: Record<DFColumnType>,
    statement: &LogicalPlan,
) -> Result<&'static [Count]> {
    set(ctx, "aqe.enabled=true aqe.mode=staged");
    let Err(ours) = runner.run_async(record.clone()).await else { return Ok(&[Count::Passed]) };
    set(ctx, "aqe.enabled=false");
    let has_raised =
        matches!(ours.kind(), TestErrorKind::Fail { .. } | TestErrorKind::ErrorMismatch { .. });
    if !has_raised {
        let Some(source) = statement.inputs().pop() else {
            // With no query in it, there was nothing to adapt.
            return Ok(&[Count::SkippedAsStockFails]);
        };
        // It ran to its end, so a second run must have no rows to write, as when data files are missing.
        let rows = DataFrame::new(ctx.state(), source.clone()).count().await?;
        ensure!(rows == 0, "{ours}");
    }
    let stocks = runner.run_async(record).await.err();
    let stocks = stocks.with_context(|| format!("the statement passes only on stock: {ours}"))?;
    ensure!(has_raised || stocks.to_string() == ours.to_string(), "{ours}\nstock: {stocks}");
    Ok(&[Count::SkippedAsStockFails])
}

async fn run_record<M: sqllogictest::MakeConnection<Conn = DataFusion>>(
    ctx: &SessionContext,
    runner: &mut Runner<DataFusion, M>,
    record: Record<DFColumnType>,
    sql: &str,
) -> Result<&'static [Count]> {
    use LogicalPlan::{Copy, Ddl, Dml, Statement};
    let logical = ctx.state().create_logical_plan(sql).await;
    if let Ok(statement @ (Copy(_) | Ddl(_) | Dml(_) | Statement(_))) = &logical {
        return run_statement(ctx, runner, record, statement).await;
    }
    set(ctx, "aqe.enabled=false");
    if runner.run_async(record).await.is_err() {
        return Ok(&[Count::SkippedAsStockFails]);
    }
    // The last setting adapts every plan that any does.
    let adaptive = |setting: [&str; 2]| {
        variant(
            ctx,
            &format!(
                "aqe.enabled=true aqe.enable_fall_back=false aqe.parallelism=2 {}",
                setting.join(" ")
            ),
        )
    };
    let plan = async |ctx: &SessionContext| {
        ctx.execute_logical_plan(ctx.state().create_logical_plan(sql).await?)
            .await?
            .create_physical_plan()
            .await
    };
    if !plan(&adaptive(SETTINGS[3])).await.is_ok_and(|plan| AdaptiveExec::find(&plan).is_some()) {
        return Ok(&[Count::Passed]);
    }
    // These come out in the order of a hash table, which SQL leaves open inside the array too.
    let lower = sql.to_lowercase();
    if lower.contains("array_agg(distinct")
        && !lower.contains("order by")
        && !lower.contains("sort")
    {
        return Ok(&[Count::Passed]);
    }
    let (expected, mut is_rewritten) = (run(ctx, sql).await, false);
    let cluster = on_mock_cluster(adaptive(ON_CLUSTER), None).await?;
    let sessions = SETTINGS.map(|setting| (setting, adaptive(setting)));
    for (setting, session) in sessions.into_iter().chain([(ON_CLUSTER, cluster)]) {
        // A plan that is left static fails where stock's does, which may be in planning.
        let ran = async { run_plan(&session, plan(&session).await?).await }.await;
        if ran.as_ref().is_err_and(|error| error.to_string().contains("cannot be sent")) {
            return Ok(&[Count::Passed, Count::RefusedByCluster]);
        }
        let Ok(expected) = &expected else {
            // Records pin an internal error of a rule that we have no need of, and running out of memory.
            let may_succeed = expected.as_ref().is_err_and(|error| {
                ["Internal error", "Resources exhausted"]
                    .iter()
                    .any(|e| error.to_string().contains(e))
            });
            ensure!(ran.is_err() || may_succeed, "no error under {setting:?}");
            continue;
        };
        let ran = ran.with_context(|| format!("under {setting:?}"))?;
        if let Some((_, rows)) = STOCK_IS_WRONG.iter().find(|(part, _)| sql.contains(part)) {
            ensure!(ran.answer.rows.len() == *rows, "wrong under {setting:?}");
            continue;
        }
        ran.check_against(&expected.answer, ctx, sql)
            .await
            .with_context(|| format!("under {setting:?}"))?;
        is_rewritten |= !ran.report.decisions.is_empty();
    }
    Ok(if is_rewritten { &[Count::Passed, Count::Rewritten] } else { &[Count::Passed] })
}
