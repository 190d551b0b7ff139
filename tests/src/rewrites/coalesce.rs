use datafusion_aqe::DecisionKind::Coalesce;
use datafusion_aqe_bench::harness::*;

const QUERIES: [&str; 3] = [
    "SELECT value % 1000, count(*) FROM range(30000) GROUP BY 1",
    "SELECT sum(n) FROM (SELECT row_number() OVER (PARTITION BY value % 1000 ORDER BY value) AS n FROM range(30000))",
    "SELECT count(*) FROM range(30000) a JOIN range(20000) b USING (value)",
];

#[tokio::test]
async fn small_partitions_are_merged_under_aggregates_windows_and_joins() {
    for (mode, after) in [("auto", 4), ("staged", 2)] {
        let ctx = session(&format!(
            "aqe.mode={mode} execution.target_partitions=200 aqe.broadcast_threshold=0"
        ));
        for sql in QUERIES {
            let ran = checked(&ctx, sql).await;
            let last =
                ran.report.decisions.iter().rfind(|decision| decision.kind == Coalesce).unwrap();
            assert_eq!(figure(last, "partitions_before"), 200);
            assert!(figure(last, "partitions_after") <= after, "{}", ran.text());
            checked(&variant(&ctx, "aqe.enable_coalesce=false"), sql).await.did_not_fire(Coalesce);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn four_hundred_megabytes_in_200_partitions_are_read_as_4() {
    let ctx = session(
        "aqe.mode=staged aqe.initial_partitions=200 aqe.advisory_partition_size=128MB aqe.parallelism_first=false",
    );
    let wide = "SELECT value AS k, repeat('x', 10470 + value % 2) AS text FROM range(40000)";
    let ran = checked(
        &ctx,
        &format!(
            "SELECT sum(length(text)) FROM (SELECT k, max(text) AS text FROM ({wide}) GROUP BY k)"
        ),
    )
    .await;
    let size = figure(ran.fired(Coalesce), "size");
    assert!((395 << 20..410 << 20).contains(&size), "{size}");
    assert!(ran.text().contains("partitions=200->4,"), "{}", ran.text());
}
