use std::sync::Arc;
use std::time::Duration;

use datafusion_aqe::DecisionKind::RuntimeFilter;
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::slow_store::SlowStore;

/// Bytes that `sql` reads from `facts`, which `copy` writes, with runtime filters on and off.
async fn bytes_read(copy: &str, table: &str, sql: &str) -> [u64; 2] {
    // DataFusion's own filters are off, so that what is skipped is our doing.
    let ctx = session("optimizer.enable_join_dynamic_filter_pushdown=false aqe.small_plan_rows=0");
    let (folder, store) = (tempfile::tempdir().unwrap(), Arc::new(SlowStore::new(Duration::ZERO)));
    ctx.register_object_store(&"slow://disk".parse().unwrap(), Arc::clone(&store) as _);
    let rows = "SELECT value AS n, 'key ' || lpad(CAST(value AS VARCHAR), 6, '0') AS text, CAST(CAST(value AS INT) AS DATE) AS day, \
        value / 5000 AS part, md5(CAST(value AS VARCHAR)) AS payload FROM range(40000)";
    let path = folder.path().display();
    execute(&ctx, &format!("CREATE TABLE dim AS SELECT *, CAST(part AS VARCHAR) AS folder FROM ({rows}) WHERE n BETWEEN 7000 AND 7100")).await;
    execute(&ctx, &format!("COPY ({rows} ORDER BY n) TO '{path}/' {copy}; CREATE EXTERNAL TABLE facts {table} LOCATION 'slow://disk{path}/'")).await;
    let ran = checked(&ctx, sql).await;
    ran.fired(RuntimeFilter);
    let mut bytes = [0; 2];
    for (bytes, is_on) in bytes.iter_mut().zip([true, false]) {
        store.take_bytes_read();
        run(&variant(&ctx, &format!("aqe.enable_runtime_filters={is_on}")), sql).await.unwrap();
        *bytes = store.take_bytes_read();
    }
    bytes
}

#[tokio::test]
async fn row_groups_and_pages_are_skipped_for_integer_string_date_and_composite_keys() {
    let layouts = [
        "'max_row_group_size' '2000'",
        "'data_page_row_count_limit' '1024', 'dictionary_enabled' 'false'",
    ];
    for (layout, keys) in itertools::iproduct!(layouts, ["n", "text", "day", "part, text"]) {
        let sql = format!("SELECT count(*), max(facts.payload) FROM facts JOIN dim USING ({keys})");
        let [on, off] =
            bytes_read(&format!("STORED AS PARQUET OPTIONS ({layout})"), "STORED AS PARQUET", &sql)
                .await;
        assert!(on * 3 < off, "{keys}, {layout}: {on} against {off}");
    }
}

#[tokio::test]
async fn hive_partitions_are_skipped_in_any_format() {
    for format in ["PARQUET", "CSV"] {
        let layout = format!("STORED AS {format} PARTITIONED BY (part)");
        let [on, off] = bytes_read(
            &layout,
            &layout,
            "SELECT max(facts.payload) FROM facts JOIN dim ON facts.part = dim.folder",
        )
        .await;
        assert!(on * 3 < off, "{format}: {on} against {off}");
    }
}

#[tokio::test]
async fn a_filter_reaches_the_source_through_projections_unions_aggregates_windows_and_joins() {
    let inputs = [
        "SELECT k AS key, v + 1 AS v FROM large",
        "SELECT k AS key, v FROM large UNION ALL SELECT v, k FROM large",
        "SELECT k AS key, sum(v) AS v FROM large GROUP BY k",
        "SELECT k AS key, sum(v) OVER (PARTITION BY k) AS v FROM large",
        "SELECT a.k AS key, max(b.v) AS v FROM large a LEFT JOIN large b ON a.k = b.k GROUP BY 1",
    ];
    for (mode, input) in itertools::iproduct!(MODES, inputs) {
        let ctx = session(&format!("aqe.mode={mode}"));
        execute(&ctx, "CREATE TABLE large AS SELECT value / 2 AS k, value AS v FROM range(40000); CREATE TABLE small AS SELECT value * 999 AS k FROM range(5)").await;
        let ran = checked(
            &ctx,
            &format!("SELECT count(*), sum(v) FROM ({input}) JOIN small ON key = small.k"),
        )
        .await;
        ran.fired(RuntimeFilter);
        assert!((1..=40).contains(&ran.metric("FilterExec", "output_rows")), "{}", ran.text());
        assert!(ran.metric("AggregateExec", "output_rows") < 100, "{}", ran.text());
    }
}

#[tokio::test]
async fn rows_that_a_join_keeps_unmatched_are_not_filtered_and_null_keys_pass_where_they_match() {
    let ctx = session("");
    execute(&ctx, "CREATE TABLE large AS SELECT nullif(value % 9000, 7) AS k FROM range(40000); CREATE TABLE small AS VALUES (1), (2), (NULL)").await;
    for join in ["LEFT JOIN", "FULL JOIN", "LEFT ANTI JOIN"] {
        checked(&ctx, &format!("SELECT count(*) FROM large {join} small ON k = column1"))
            .await
            .did_not_fire(RuntimeFilter);
    }
    checked(&ctx, "SELECT count(*) FROM small WHERE column1 NOT IN (SELECT k FROM large)")
        .await
        .did_not_fire(RuntimeFilter);
    for join in ["JOIN", "RIGHT JOIN", "LEFT SEMI JOIN", "RIGHT ANTI JOIN"] {
        checked(
            &ctx,
            &format!("SELECT count(*) FROM large {join} small ON (k IS NOT DISTINCT FROM column1)"),
        )
        .await
        .fired(RuntimeFilter);
    }
}

#[tokio::test]
async fn dense_integers_get_a_bitmap_and_other_keys_a_bloom_filter() {
    for (key, kind) in
        [("value", "bitmap"), ("value * 1000000007", "bloom"), ("CAST(value AS DOUBLE)", "bloom")]
    {
        let ctx = session("");
        for (name, rows) in [("large", 90_000), ("small", 50)] {
            execute(&ctx, &format!("CREATE TABLE {name} AS SELECT {key} AS k FROM range({rows})"))
                .await;
        }
        let ran = checked(&ctx, "SELECT count(*) FROM large JOIN small USING (k)").await;
        assert!(ran.fired(RuntimeFilter).subject.contains(kind), "{}", ran.text());
    }
}

#[tokio::test]
async fn the_rows_that_a_filter_removes_are_not_removed_again_from_the_joins_estimate() {
    let ctx = session("aqe.mode=staged");
    execute(&ctx, "CREATE TABLE facts AS SELECT value % 50000 AS k, value AS v FROM range(200000)")
        .await;
    execute(&ctx, "CREATE TABLE dates AS SELECT value AS k FROM range(50000)").await;
    let sql =
        "SELECT v, count(*) FROM facts JOIN dates USING (k) WHERE dates.k % 50 = 0 GROUP BY v";
    let ran = checked(&ctx, sql).await;
    ran.fired(RuntimeFilter);
    let joined = ran.report.stages.last().unwrap();
    assert_eq!(joined.rows, 4000);
    assert!((500..16_000).contains(&joined.estimated_rows), "{}", ran.report);
}

#[tokio::test]
async fn no_file_is_read_for_keys_that_are_all_null() {
    let sql = "SELECT count(payload) FROM facts JOIN (SELECT CASE WHEN n % 2 = 2 THEN text END AS k FROM dim) ON text = k";
    let [on, _] = bytes_read("STORED AS PARQUET", "STORED AS PARQUET", sql).await;
    assert_eq!(on, 0);
}
