use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::{Broadcast, Coalesce, SkewSplit};
use datafusion_aqe_bench::harness::*;
use itertools::iproduct;

const LIMITS: &str = "aqe.broadcast_threshold=0 aqe.skew_threshold=100KB aqe.advisory_partition_size=100KB aqe.min_partition_size=1KB";

/// `hot` rows of each 100 have the key 0.
pub async fn table(ctx: &SessionContext, name: &str, rows: usize, hot: usize) {
    let key = format!("CASE WHEN value % 100 < {hot} THEN 0 ELSE value END");
    execute(
        ctx,
        &format!(
            "CREATE OR REPLACE TABLE {name} AS SELECT {key} AS k, value AS v FROM range({rows})"
        ),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hot_key_is_split_at_2_and_200_partitions_for_hash_and_sort_merge_joins() {
    let joins = [
        "l JOIN r",
        "r JOIN l",
        "l LEFT JOIN r",
        "r RIGHT JOIN l",
        "l LEFT SEMI JOIN r",
        "l LEFT ANTI JOIN r",
    ];
    for (mode, partitions, prefers_hash) in iproduct!(MODES, [2, 200], [true, false]) {
        let ctx = session(&format!(
            "{LIMITS} aqe.mode={mode} optimizer.prefer_hash_join={prefers_hash} aqe.enable_runtime_filters=false"
        ));
        table(&ctx, "l", 30_000, 95).await;
        table(&ctx, "r", 2000, 0).await;
        let adaptive = variant(&ctx, &format!("execution.target_partitions={partitions}"));
        for join in joins {
            let sql = format!("SELECT count(*), sum(l.v) FROM {join} ON l.k = r.k");
            let ran = run(&adaptive, &sql).await.unwrap();
            ran.fired(SkewSplit);
            assert_eq!(ran.text().contains("SortMergeJoin"), !prefers_hash);
            ran.check(&stock(&ctx), &sql).await.unwrap();
        }
        checked(&ctx, "SELECT count(*) FROM l FULL JOIN r ON l.k = r.k")
            .await
            .did_not_fire(SkewSplit);
    }
}

#[tokio::test]
async fn a_key_that_multiplies_few_rows_is_seen_only_with_key_statistics() {
    for mode in MODES {
        let ctx = session(&format!("{LIMITS} aqe.mode={mode} aqe.skew_threshold=1MB"));
        table(&ctx, "l", 20_000, 3).await;
        table(&ctx, "r", 20_000, 3).await;
        let sql = "SELECT count(*), sum(l.v + r.v) FROM l JOIN r USING (k)";
        checked(&ctx, sql).await.fired(SkewSplit);
        for option in [
            "aqe.enable_key_statistics=false",
            "aqe.enable_skew_split=false",
            "aqe.skew_threshold=1GB",
            "aqe.skew_factor=9999",
        ] {
            checked(&variant(&ctx, option), sql).await.did_not_fire(SkewSplit);
        }
    }
}

#[tokio::test]
async fn a_hot_key_is_seen_when_the_other_side_is_sorted_with_several_rows_to_a_key() {
    for mode in MODES {
        let ctx = session(&format!("{LIMITS} aqe.mode={mode} aqe.enable_runtime_filters=false"));
        let key = "CASE WHEN value % 5 < 4 THEN 1000 ELSE value * 7919 % 9000 END";
        execute(&ctx, &format!("CREATE TABLE l AS SELECT {key} AS k FROM range(200000)")).await;
        execute(&ctx, "CREATE TABLE r AS SELECT value / 8 AS k FROM range(72000)").await;
        checked(&ctx, "SELECT count(*) FROM l JOIN r USING (k)").await.fired(SkewSplit);
    }
}

#[tokio::test]
async fn both_sides_of_an_inner_join_are_cut_when_both_are_large() {
    let ctx = session(&format!("{LIMITS} aqe.mode=staged aqe.advisory_partition_size=4KB"));
    table(&ctx, "l", 1000, 90).await;
    table(&ctx, "r", 1000, 90).await;
    let ran = checked(&ctx, "SELECT count(*), sum(l.v * r.v) FROM l JOIN r USING (k)").await;
    assert!(
        ["left_pieces", "right_pieces"].iter().all(|side| figure(ran.fired(SkewSplit), side) > 1),
        "{}",
        ran.report
    );
}

#[tokio::test]
async fn skew_split_coalesce_and_broadcast_follow_each_other_in_one_query() {
    let ctx = session(&format!(
        "{LIMITS} aqe.mode=staged aqe.initial_partitions=32 aqe.broadcast_threshold=4KB aqe.enable_runtime_filters=false"
    ));
    table(&ctx, "l", 30_000, 95).await;
    table(&ctx, "r", 2000, 0).await;
    table(&ctx, "large", 200_000, 0).await;
    let sql = "SELECT g.k, n, large.v FROM (SELECT l.v % 50 AS k, count(*) AS n FROM l JOIN r ON l.k = r.k GROUP BY 1) g JOIN large USING (k)";
    let ran = checked(&ctx, sql).await;
    let position = |kind, subject: &str| {
        ran.report
            .decisions
            .iter()
            .position(|d| d.kind == kind && d.subject.contains(subject))
            .unwrap()
    };
    let order = [
        position(SkewSplit, "Inner join"),
        position(Coalesce, "AggregateExec"),
        position(Broadcast, "Inner join"),
    ];
    assert!(order.is_sorted(), "{}", ran.report);
}
