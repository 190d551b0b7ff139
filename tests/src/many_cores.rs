//! Plans for 64 cores, and for pools with room to spare.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion_aqe::DecisionKind::{Broadcast, OutOfCore, SkewSplit};
use datafusion_aqe_bench::harness::*;
use itertools::Itertools;

use crate::rewrites::skew_split::table;

const CORES: &str = "aqe.parallelism=64 execution.target_partitions=64";
const JOIN: &str = "SELECT count(*), sum(l.v) FROM l JOIN r USING (k)";

#[tokio::test(flavor = "multi_thread")]
async fn with_a_memory_limit_a_partitioned_build_is_read_by_many_tasks() {
    let options = format!("{CORES} aqe.broadcast_threshold=0 aqe.enable_runtime_filters=false");
    let ctx = session_on(pool(1 << 30, false), &options);
    table(&ctx, "l", 200_000, 0).await;
    table(&ctx, "r", 100_000, 0).await;
    let ran = checked(&ctx, &format!("{JOIN} WHERE r.v % 9 > 0")).await;
    let text = ran.text();
    let read = text.lines().find(|line| line.contains("StageReadExec")).unwrap();
    assert!(text.contains("mode=Partitioned") && !read.contains("->1,"), "{text}");
    assert_all_freed(&ctx).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_stands_out_among_64_partitions_is_split() {
    let limits =
        "aqe.skew_threshold=100KB aqe.advisory_partition_size=100KB aqe.min_partition_size=1KB";
    let ctx = session(&format!(
        "{CORES} {limits} aqe.broadcast_threshold=0 aqe.enable_runtime_filters=false"
    ));
    table(&ctx, "l", 200_000, 8).await;
    table(&ctx, "r", 200_000, 0).await;
    checked(&ctx, JOIN).await.fired(SkewSplit);
}

#[tokio::test(flavor = "multi_thread")]
async fn unnested_rows_are_aggregated_on_every_core() {
    let ctx = session(&format!("{CORES} aqe.small_plan_rows=0"));
    table(&ctx, "l", 50, 0).await;
    table(&ctx, "r", 50, 0).await;
    let sql = "SELECT n % 999, count(*) FROM (SELECT unnest(range(l.v + 2000)) AS n FROM l JOIN r USING (k)) GROUP BY 1";
    let text = checked(&ctx, sql).await.text();
    assert!(text.lines().any(|line| line.contains("Hash(") && line.contains("], 64)")), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_roomy_pool_changes_no_decision_and_stores_no_more() {
    let options = "aqe.lookahead_budget=100KB";
    let mut runs = Vec::new();
    for ctx in [session(options), session_on(pool(8 << 30, false), options)] {
        table(&ctx, "l", 200_000, 0).await;
        table(&ctx, "r", 100_000, 0).await;
        let ran = checked(&ctx, JOIN).await;
        ran.did_not_fire(OutOfCore);
        assert!(ran.report.stages.iter().all(|stage| !stage.shuffled), "{}", ran.text());
        runs.push((
            ran.report.decisions.iter().map(|d| d.kind).collect_vec(),
            ran.report.stages.len(),
        ));
    }
    assert_eq!(runs[0], runs[1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_of_unknown_size_that_fits_leaves_the_other_side_streaming() {
    let ctx = session_on(pool(64 << 20, false), "aqe.lookahead_budget=0 aqe.broadcast_threshold=0");
    let sql = "SELECT count(*) FROM (SELECT unnest(range(50000)) AS k) a JOIN (SELECT unnest(range(60000)) AS k) b USING (k)";
    let ran = checked(&variant(&ctx, "aqe.small_plan_rows=0"), sql).await;
    assert_eq!(
        ran.report.stages.iter().filter(|stage| stage.shuffled).count(),
        1,
        "{}",
        ran.text()
    );
}

/// Gives its argument back once two calls have been under way at the same time.
fn meeting() -> ScalarUDF {
    let (calls, arrived) = (Mutex::new(0), Condvar::new());
    let wait_for_another = move |args: &[ColumnarValue]| {
        let mut calls = calls.lock().unwrap();
        *calls += 1;
        arrived.notify_all();
        let (_calls, wait) =
            arrived.wait_timeout_while(calls, Duration::from_secs(30), |it| *it < 2).unwrap();
        assert!(!wait.timed_out(), "the other partition never ran");
        Ok(args[0].clone())
    };
    let number = DataType::Int64;
    create_udf(
        "meeting",
        vec![number.clone()],
        number,
        Volatility::Immutable,
        Arc::new(wait_for_another),
    )
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_partitions_of_a_broadcast_join_work_side_by_side_from_their_first_batch() {
    let ctx = session("aqe.parallelism=2 execution.target_partitions=2");
    execute(&ctx, "CREATE TABLE l AS SELECT value % 100000 AS k, value AS v FROM range(600000); CREATE TABLE r AS SELECT value AS k, value AS v FROM range(100000)").await;
    let sql = "SELECT max(meeting(l.v + r.v)) FROM l JOIN r USING (k)";

    for options in ["aqe.mode=auto", "aqe.mode=staged"] {
        let ctx = variant(&ctx, options);
        ctx.register_udf(meeting());
        let ran = run(&ctx, sql).await.unwrap();
        ran.fired(Broadcast);
        ran.check(&stock(&ctx), sql).await.unwrap();
    }
}
