//! The rewrites of aggregates, windows, sorts and scans, where no input can be paused.

use std::sync::Arc;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::{self, *};
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::mock_cluster::on_mock_cluster;
use datafusion_aqe_bench::slow_store::SlowStore;

use crate::rewrites::aggregates::tables;

/// Each with words that it puts in the plan's text.
const REWRITES: &[(DecisionKind, &str, &str)] = &[
    (
        FinestFirst,
        "ExpandExec",
        "SELECT few, label, count(*), avg(price) FROM t GROUP BY CUBE (few, label)",
    ),
    (
        FinestFirst,
        "ExpandExec",
        "SELECT few, n % 2, sum(v) FROM t JOIN d USING (k) GROUP BY ROLLUP (few, n % 2)",
    ),
    (
        DistinctSplit,
        "distinct#1",
        "SELECT k, count(*), count(DISTINCT label), count(DISTINCT v), sum(price) FROM t GROUP BY k",
    ),
    (GroupTable, "GroupTableExec", "SELECT label, sum(price * (1 - price)) FROM t GROUP BY label"),
    (GroupTable, "GroupTableExec: mode=Final", "SELECT run, count(*) FROM t GROUP BY run"),
    (
        SortedAggregate,
        "SortedGroupsExec",
        "SELECT k, string_agg(label, '>' ORDER BY id DESC), sum(v) FILTER (WHERE few = 1) FROM t GROUP BY k",
    ),
    (SortedAggregate, "SortedGroupsExec", "SELECT array_agg(v ORDER BY id) FROM t WHERE k = 3"),
    (
        SortedAggregate,
        "SortedGroupsExec",
        "SELECT k, array_agg(few ORDER BY id), array_agg(v ORDER BY v), array_agg(DISTINCT v ORDER BY v DESC) FROM t GROUP BY k",
    ),
    (
        EarlyAggregate,
        "key#1",
        "SELECT d.k, count(t.v), sum(price), max(label) FROM d LEFT JOIN t ON d.k = t.k GROUP BY d.k",
    ),
    (
        TopN,
        "BestRowsExec",
        "SELECT * FROM (SELECT id, rank() OVER (PARTITION BY few ORDER BY v DESC, id) AS n FROM t) WHERE n <= 3",
    ),
    (BestRow, "BestRowsExec", "SELECT DISTINCT ON (k) k, label, v FROM t ORDER BY k, id"),
    (WindowJoin, "HashJoinExec", "SELECT id, sum(v) OVER (PARTITION BY few) FROM t"),
    (
        BatchWindow,
        "BatchWindowExec",
        "SELECT id, lag(v) OVER w, sum(v) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY id)",
    ),
    (FastSort, "FastSortExec", "SELECT id, label FROM t ORDER BY v, id"),
    (NarrowData, "per_value(", "SELECT sum(id) FROM t WHERE upper(label) LIKE '%H 3%' AND v > 3"),
    (
        NarrowData,
        "decimals read",
        "SELECT max(k), sum(price) FROM unsorted WHERE price > 5 AND price < 9",
    ),
    (RowFilter, "row_filter", "SELECT * FROM t WHERE k = 17"),
];

async fn assert_all_fire(ctx: &SessionContext) {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("'{}/unsorted.parquet'", folder.path().display());
    let create = format!("CREATE EXTERNAL TABLE unsorted STORED AS PARQUET LOCATION {file}");
    execute(ctx, &format!("COPY (SELECT k, price FROM t) TO {file}; {create}")).await;
    for (kind, operator, sql) in REWRITES {
        let ran = checked(ctx, sql).await;
        ran.fired(*kind);
        assert!(ran.text().contains(operator), "no {operator} in\n{}", ran.text());
        assert!(
            !ran.report.declined.iter().any(|it| it.rewrite.kind == Distribute),
            "{}",
            ran.report
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn they_fire_in_a_clusters_tasks() {
    let (ctx, _folder) = tables("aqe.client_stage_rows=0 aqe.min_partition_size=1KB").await;
    assert_all_fire(&on_mock_cluster(ctx, None).await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn they_fire_in_the_staged_mode() {
    let (ctx, _folder) = tables("aqe.mode=staged").await;
    assert_all_fire(&ctx).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_report_has_the_metrics_of_tasks_and_so_a_verdict() {
    let (ctx, _folder) = tables("aqe.client_stage_rows=0 aqe.min_partition_size=1KB").await;
    let ctx = on_mock_cluster(ctx, None).await.unwrap();
    let sql = "SELECT id + 1, lag(v) OVER (PARTITION BY k ORDER BY id) FROM t WHERE few = 1";
    let ran = checked(&ctx, sql).await;
    assert_eq!(ran.metric("DataSourceExec", "output_rows"), 20_000);
    for operator in ["FilterExec", "FastSortExec", "BatchWindowExec", "ProjectionExec"] {
        let node = ran.report.final_plan.iter().find(|node| node.operator == operator).unwrap();
        assert!(node.rows == Some(6667) && node.time.is_some(), "{operator} in\n{}", ran.text());
    }
    let verdict = ran.report.verdict();
    assert!(verdict.cause.is_some() && !verdict.costliest_operators.is_empty());
    // A stage is stored as a matter of course.
    assert_eq!(ran.report.usage.unwrap().spilled_bytes, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_read_ahead_and_skip_by_keys() {
    let options =
        format!("aqe.client_stage_rows=0 aqe.min_partition_size=1KB {THRESHOLD_DIVISOR}=200");
    let (ctx, folder) = (session(&options), tempfile::tempdir().unwrap());
    let store = Arc::new(SlowStore::new(Duration::from_millis(5)));
    ctx.register_object_store(&"slow://disk".parse().unwrap(), store);
    let file = folder.path().join("docs.parquet").display().to_string();
    let rows = "SELECT value AS id, value % 7 AS words FROM range(100000)";
    let tables = format!(
        "COPY ({rows}) TO '{file}' OPTIONS ('format.max_row_group_size' 1000); \
         CREATE EXTERNAL TABLE docs STORED AS PARQUET LOCATION 'slow://disk{file}'; \
         CREATE TABLE wanted AS SELECT value / 50 * 33000 + value % 50 AS id FROM range(200)"
    );
    execute(&ctx, &tables).await;
    let ctx = on_mock_cluster(ctx, None).await.unwrap();

    let few = checked(&ctx, "SELECT count(*), sum(words) FROM docs JOIN wanted USING (id)").await;
    few.fired(KeyPruning);
    let scans = few.report.final_plan.iter().filter(|node| node.text.contains("docs.parquet"));
    assert_eq!(scans.map(|scan| scan.rows).collect::<Vec<_>>(), [Some(4000)], "{}", few.text());

    let requests = |ran: Ran| ran.report.usage.unwrap().reading.requests;
    let all = "SELECT sum(words) FROM docs";
    assert!(requests(checked(&ctx, all).await) > 0);
    assert_eq!(requests(checked(&variant(&ctx, "aqe.enable_read_ahead=false"), all).await), 0);
}
