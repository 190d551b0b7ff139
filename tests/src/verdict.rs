//! A report's verdict names the true cause.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use datafusion::prelude::SessionContext;
use datafusion_aqe::{AdaptiveOptions, QueryEvent, QueryReport, QueryStatus};
use datafusion_aqe_bench::harness::*;

use crate::session::printed;

/// The report that a listener gets. Its times lie within the caller's, and add up to its own.
async fn heard(ctx: &SessionContext, sql: &str) -> QueryReport {
    let (ctx, last) = (variant(ctx, ""), Arc::new(Mutex::new(None)));
    let slot = Arc::clone(&last);
    let listener = move |_: &str, event: QueryEvent| {
        if let QueryEvent::Ended(report) = event {
            assert!(slot.lock().unwrap().replace(report.clone()).is_none(), "it ended twice");
        }
    };
    {
        let state = ctx.state_ref();
        let mut state = state.write();
        let options: &mut AdaptiveOptions =
            state.config_mut().options_mut().extensions.get_mut().unwrap();
        *options = options.clone().with_listener(Arc::new(listener));
    }
    let start = Instant::now();
    let outcome = ctx.sql(sql).await.unwrap().collect().await;
    let report = last.lock().unwrap().take().unwrap();
    let usage = report.usage.unwrap();
    assert_eq!(
        usage.planning + usage.listing + usage.stages + usage.final_plan,
        report.total_time()
    );
    assert!(
        report.total_time() <= start.elapsed()
            && outcome.is_err() == (report.status == QueryStatus::Failed)
    );
    report
}

#[track_caller]
fn assert_says(report: &QueryReport, cause: &str, advice: Option<&str>) {
    let verdict = report.verdict();
    println!("{report}");
    assert!(verdict.cause.unwrap().contains(cause));
    assert!(advice.map_or(verdict.advice.is_none(), |it| verdict.advice.unwrap().contains(it)));
}

#[tokio::test]
async fn a_skewed_join() {
    let ctx = session(
        "aqe.broadcast_threshold=0 aqe.skew_threshold=100KB aqe.advisory_partition_size=100KB \
        optimizer.hash_join_single_partition_threshold=0 optimizer.hash_join_single_partition_threshold_rows=0",
    );
    execute(&ctx, "CREATE TABLE sales AS SELECT CASE WHEN value % 10 < 9 THEN 0 ELSE value % 5003 END AS buyer FROM range(100000); \
        CREATE TABLE offers AS SELECT value / 16 AS buyer FROM range(30000)").await;
    let sql = "SELECT count(*) FROM sales JOIN offers USING (buyer)";
    let before = heard(&variant(&ctx, "aqe.enabled=false"), sql).await;
    assert_says(
        &before,
        "skew: one of the 4 tasks of the join of offers with sales on buyer",
        Some("aqe.enabled = true"),
    );
    assert_says(&heard(&ctx, sql).await, "were split among tasks", None);
}

#[tokio::test]
async fn a_nested_loop_that_stays() {
    let ctx = session("");
    execute(&ctx, "CREATE TABLE a AS SELECT value AS s FROM range(2000); CREATE TABLE b AS SELECT value AS t FROM range(3000)").await;
    let report = heard(&ctx, "SELECT count(*) FROM a JOIN b ON abs(s - t) <= 1").await;
    assert_says(
        &report,
        "nested loop of a with b on s, t went through every pair: 2,000 by 3,000 rows",
        Some("BETWEEN"),
    );
}

#[tokio::test]
async fn a_join_that_multiplies_rows_is_blamed_for_the_sort_above_it() {
    let ctx = session("");
    execute(&ctx, "CREATE TABLE a AS SELECT value % 50 AS k, value AS v FROM range(5000)").await;
    let sql = "SELECT x.v * y.v AS p FROM a x JOIN a y USING (k) ORDER BY p";
    assert_says(&heard(&ctx, sql).await, "made 500,000 rows from 5,000 and 5,000", Some("repeat"));
}

#[tokio::test]
async fn a_costly_function_is_named() {
    let sql =
        "SELECT regexp_replace(CAST(value AS VARCHAR), '(1|2)+3', 'x', 'g') FROM range(200000)";
    assert_says(&heard(&session(""), sql).await, "regexp_replace", Some("fewer rows"));
}

#[tokio::test]
async fn a_spilling_aggregate() {
    let ctx = session_on(
        pool(12 << 20, true),
        "execution.target_partitions=2 execution.max_spill_file_size_bytes=1",
    );
    execute(
        &ctx,
        "CREATE TABLE clicks AS SELECT value * 7919 % 1000003 AS visitor FROM range(700000)",
    )
    .await;
    let sql = "SELECT max(n) FROM (SELECT count(*) AS n FROM clicks GROUP BY visitor)";
    let cause =
        "spilling: the aggregate of clicks by visitor did not fit in a memory limit of 12.0 MB";
    assert_says(&heard(&ctx, sql).await, cause, Some("more memory"));
    assert_says(
        &heard(&variant(&ctx, "aqe.enabled=false execution.target_partitions=1"), sql).await,
        cause,
        Some("aqe.enabled"),
    );
}

#[tokio::test]
async fn five_thousand_small_files() {
    let (ctx, folder) = (session(""), tempfile::tempdir().unwrap());
    let path = folder.path().display();
    execute(&ctx, &format!("COPY (SELECT * FROM range(9)) TO '{path}/0.parquet'")).await;
    for number in 1..5000 {
        std::fs::copy(format!("{path}/0.parquet"), format!("{path}/{number}.parquet")).unwrap();
    }
    execute(
        &ctx,
        &format!("CREATE EXTERNAL TABLE t (value BIGINT) STORED AS PARQUET LOCATION '{path}/'"),
    )
    .await;
    let report = heard(&ctx, "SELECT sum(value) FROM t").await;
    assert_says(
        &report,
        "many small files: listing, opening and reading 5,000 files",
        Some("few large files"),
    );
    assert!(report.usage.is_some_and(|it| it.bytes_read > 0 && !it.listing.is_zero()));
}

#[tokio::test]
async fn a_failing_write() {
    let (ctx, file) = (session(""), tempfile::NamedTempFile::new().unwrap());
    let join = "SELECT a.value FROM range(50000) a JOIN range(9) b USING (value)";
    for (query, target) in
        itertools::iproduct!([join, "SELECT 1"], ["out/' STORED AS PARQUET", "out.parquet'"])
    {
        let report =
            heard(&ctx, &format!("COPY ({query}) TO '{}/{target}", file.path().display())).await;
        assert_says(&report, "the write failed: not a directory", Some("can be written"));
    }
    let sql = format!("COPY (SELECT 1) TO '{}/out/' STORED AS CSV", file.path().display());
    assert_says(&heard(&ctx, &sql).await, "the write failed: an I/O error", Some("can be written"));
    let folder = tempfile::tempdir().unwrap();
    let sql = format!(
        "COPY (SELECT 1 / (value - 5) FROM range(9)) TO '{}/a.csv'",
        folder.path().display()
    );
    assert_says(&heard(&ctx, &sql).await, "the query failed: an expression failed", None);
}

#[tokio::test]
async fn explain_adaptive_tells_of_a_static_query_too() {
    let text = printed(
        &session(""),
        "EXPLAIN ADAPTIVE SELECT value FROM range(100000) ORDER BY -value LIMIT 5",
    )
    .await;
    for part in [
        "finished in",
        "was left static",
        "time: planning",
        "peak memory: ",
        "costliest operators",
        "of range() by value",
    ] {
        assert!(text.contains(part), "{text}");
    }
}
