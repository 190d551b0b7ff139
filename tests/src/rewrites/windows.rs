use datafusion_aqe::DecisionKind::*;
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::mock_cluster::on_mock_cluster;

use super::aggregates::{assert_fires, tables};

#[tokio::test(flavor = "multi_thread")]
async fn only_the_best_rows_of_each_group_are_sorted() {
    let (ctx, _folder) = tables("").await;
    let first = |call: &str, condition: &str| {
        format!("SELECT * FROM (SELECT id, {call} AS place FROM t) WHERE {condition}")
    };
    let queries = [
        first("row_number() OVER (PARTITION BY few ORDER BY v DESC, id)", "place <= 3"),
        first("row_number() OVER (PARTITION BY run ORDER BY id DESC)", "place = 1"),
        first("rank() OVER (PARTITION BY label, few ORDER BY v NULLS FIRST)", "4 > place"),
        first("dense_rank() OVER (PARTITION BY k ORDER BY price)", "place <= 2 AND id > 50"),
        first("dense_rank() OVER (ORDER BY label DESC)", "place <= 2"),
    ];
    assert_fires(&ctx, TopN, "aqe.enable_top_n", &queries.each_ref().map(String::as_str)).await;
    assert!(checked(&ctx, &queries[0]).await.metric("BestRowsExec", "output_rows") < 2000);
    for kept in [
        first("rank() OVER (PARTITION BY few ORDER BY v)", "place <= 3 OR id = 7"),
        first("rank() OVER (PARTITION BY few ORDER BY v)", "place <= 15000"),
    ] {
        checked(&ctx, &kept).await.did_not_fire(TopN);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aggregate_over_whole_partitions_is_joined_back() {
    let (ctx, _folder) = tables("").await;
    let queries = [
        "SELECT id, sum(price) OVER (PARTITION BY k), count(v) OVER (PARTITION BY k) FROM t",
        "SELECT id, avg(price) OVER (PARTITION BY v % 5, label), max(label) OVER () FROM t WHERE few > 0",
        "SELECT t.id, d.n, count(v) OVER (PARTITION BY d.n) FROM t LEFT JOIN d ON t.run = d.k",
    ];
    assert_fires(&ctx, WindowJoin, "aqe.enable_window_join", &queries).await;
    let of_floats = "SELECT max(v * 0.5) OVER (PARTITION BY k) FROM t";
    checked(&ctx, of_floats).await.did_not_fire(WindowJoin);
}

#[tokio::test(flavor = "multi_thread")]
async fn ordered_windows_carry_their_state_across_batches() {
    let (ctx, _folder) = tables("").await;
    let queries = [
        "SELECT id, row_number() OVER w, lag(label, 2000, 'none') OVER w, lead(v, 3) OVER w, sum(price) OVER w \
         FROM t WINDOW w AS (PARTITION BY few ORDER BY id)",
        "SELECT id, rank() OVER w, dense_rank() OVER w, count(v) OVER w, max(id) OVER w, \
         sum(id * 4611686018427387904) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY few DESC)",
        "SELECT id, sum(v) OVER (ORDER BY few) FROM t",
        "SELECT id, lag(id) OVER (ORDER BY id), lag(id) OVER (ORDER BY id DESC) FROM t",
    ];
    assert_fires(&ctx, BatchWindow, "aqe.enable_batch_windows", &queries).await;
    let long_keys = "SELECT id, rank() OVER (PARTITION BY few = 0 ORDER BY label DESC, repeat('x', 300) || v) FROM t";
    let in_stretches = checked(&variant(&ctx, "execution.batch_size=16"), long_keys).await;
    assert_eq!(in_stretches.metric("FastSortExec", "output_rows"), 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn frames_and_ranks_by_share_are_computed_a_batch_at_a_time() {
    let (ctx, _folder) = tables("").await;
    let by_id = "PARTITION BY few ORDER BY id";
    for (calls, window) in [
        ("sum(v) OVER w, min(v) OVER w, avg(price) OVER w", format!("{by_id} ROWS 1500 PRECEDING")),
        (
            "count(v) FILTER (WHERE k > 500) OVER w",
            format!("{by_id} ROWS BETWEEN 2 FOLLOWING AND 9 FOLLOWING"),
        ),
        (
            "sum(v * 0.25) OVER w, max(v) OVER w",
            "PARTITION BY few ORDER BY k DESC RANGE 7 PRECEDING".to_owned(),
        ),
        (
            "sum(price) OVER w",
            "PARTITION BY few ORDER BY v GROUPS BETWEEN 1 PRECEDING AND 2 FOLLOWING".to_owned(),
        ),
        ("first_value(label) OVER w, nth_value(v, 3) OVER w", format!("{by_id} ROWS 5 PRECEDING")),
        ("last_value(v) IGNORE NULLS OVER w", by_id.to_owned()),
        ("ntile(7) OVER w", by_id.to_owned()),
        ("percent_rank() OVER w, cume_dist() OVER w", "PARTITION BY few ORDER BY v".to_owned()),
    ] {
        let sql = format!("SELECT id, {calls} FROM t WINDOW w AS ({window})");
        checked(&ctx, &sql).await.fired(BatchWindow);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_function_leaves_its_neighbours_their_fast_sort() {
    let (ctx, _folder) = tables("").await;
    let sql = "SELECT id, rank() OVER w, bit_xor(v) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY v, id)";
    assert_eq!(checked(&ctx, sql).await.metric("FastSortExec", "output_rows"), 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hot_partition_is_sorted_by_all_cores() {
    let (ctx, _folder) = tables("aqe.skew_threshold=10KB aqe.min_partition_size=1").await;
    let sql = "SELECT id, row_number() OVER (PARTITION BY CASE WHEN id % 10 = 0 THEN k END ORDER BY id) FROM t";
    let ran = checked(&ctx, sql).await;
    assert_eq!(figure(ran.fired(SkewSplit), "tasks"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_that_would_change_on_its_way_to_a_cluster_runs_in_the_client() {
    let (ctx, _folder) = tables("aqe.client_stage_rows=0").await;
    let ctx = on_mock_cluster(ctx, None).await.unwrap();
    for calls in [
        "lag(v) IGNORE NULLS OVER (PARTITION BY few ORDER BY id)",
        "lag(v) OVER (PARTITION BY few ORDER BY id), lead(v) OVER (PARTITION BY few ORDER BY id DESC)",
        "lag(v) OVER (ORDER BY id DESC)",
    ] {
        let ran = checked(&ctx, &format!("SELECT id, {calls} FROM t")).await;
        let stays = ran.report.declined.iter().any(|d| d.reason.contains("IGNORE NULLS"));
        assert!(stays || !calls.contains("IGNORE"), "{}", ran.text());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_keeps_its_size_when_a_lead_holds_back_its_last_rows() {
    let (ctx, _folder) = tables("execution.batch_size=64").await;
    let sql = "SELECT id, ntile(3) OVER w, percent_rank() OVER w, cume_dist() OVER w, lead(v, 40) OVER w \
        FROM t WHERE id < 9000 WINDOW w AS (PARTITION BY id / 50 ORDER BY id DESC)";
    checked(&ctx, sql).await.fired(BatchWindow);
}
