//! Work that stock avoids, counted rather than timed.

use datafusion_aqe::DecisionKind::{
    Broadcast, FastSort, LateFetch, OutOfCore, RuntimeFilter, SkewSplit,
};

use super::*;

const DIM: &str = "CREATE TABLE dim AS SELECT value AS k, value % 10 AS kind FROM range(1000)";

#[tokio::test]
async fn a_runtime_filter_does_not_make_a_scan_read_a_whole_struct() {
    let scene = Scene::new("", DIM).await;
    let rows = "SELECT value % 1000 AS k, named_struct('n', 1, 'a', md5(CAST(value AS VARCHAR))) AS s FROM range(40000)";
    scene.parquet("events", rows, 50_000).await;
    let sql = "SELECT sum(e.s['n']) FROM events e JOIN dim USING (k) WHERE kind = 3";
    let ran = scene.gives(sql, "4000").await;
    ran.fired(RuntimeFilter);
    let bytes = ran.metric("DataSourceExec", "bytes_scanned");
    assert!((1..100_000).contains(&bytes), "{bytes} bytes in\n{}", ran.text());
}

#[tokio::test]
async fn a_file_is_divided_by_rows_only_if_its_row_groups_are_few_and_no_top_k_skips_them() {
    let scene = Scene::new("test.threshold_divisor=20", DIM).await;
    // In time order, but not declared to be.
    let rows = "SELECT value % 300000 AS ts, value % 1000 AS k FROM range(300000)";
    scene.parquet("coarse", rows, 150_000).await;
    scene.parquet("fine", rows, 20_000).await;
    let is_divided = async |options, table, end| {
        let sql = format!("SELECT ts FROM {table} JOIN dim USING (k) {end}");
        let text = checked(&variant(&scene.ctx, options), &sql).await.text();
        // DataFusion's own pieces are one for each partition.
        text.matches(".parquet").count() > 4
    };
    let (all, top) = ("WHERE ts % 999 = 0", "ORDER BY ts LIMIT 2");
    assert!(is_divided("", "coarse", all).await);
    assert!(!is_divided("", "fine", all).await);
    assert!(!is_divided("", "coarse", top).await);
    assert!(!is_divided("optimizer.repartition_file_scans=false", "coarse", all).await);
}

#[tokio::test]
async fn null_keys_that_match_nothing_are_not_one_hot_key() {
    let setup = "CREATE TABLE items AS SELECT CASE WHEN value % 2 = 1 THEN value END AS k, value AS w FROM range(200000); \
        SET datafusion.runtime.memory_limit = '4M'";
    let scene = Scene::new("aqe.skew_threshold=1", setup).await;
    let sql = "SELECT count(*), sum(x.w + y.w) FROM items x FULL JOIN items y ON x.k = y.k";
    let ran = scene.gives(sql, "300000,20000000000").await;
    ran.fired(OutOfCore);
    ran.did_not_fire(SkewSplit);
    assert!(!ran.text().contains("indivisible"), "{}", ran.text());
}

#[tokio::test]
async fn a_top_k_above_a_join_skips_the_row_groups_that_cannot_beat_its_bound() {
    // With a page index DataFusion selects rows, and then skips no row group by a bound.
    let options = "execution.target_partitions=1 execution.parquet.enable_page_index=false";
    let scene = Scene::new(options, DIM).await;
    let rows = "SELECT value % 300000 AS ts, value % 1000 AS k FROM range(300000)";
    scene.parquet("log", rows, 10_000).await;
    let ran = scene.gives("SELECT ts FROM log JOIN dim USING (k) ORDER BY ts LIMIT 2", "0 1").await;
    assert!(ran.metric("DataSourceExec", "output_rows") < 100_000, "{}", ran.text());
}

#[tokio::test]
async fn a_joins_own_filter_does_not_stop_a_top_k_from_skipping_row_groups() {
    let scene = Scene::new("execution.target_partitions=2", DIM).await;
    let rows = "SELECT value % 300000 AS ts, value % 1100 AS k FROM range(300000)";
    scene.parquet("log", rows, 10_000).await;
    let ran = scene.gives("SELECT ts FROM log JOIN dim USING (k) ORDER BY ts LIMIT 2", "0 1").await;
    assert!(ran.metric("DataSourceExec", "output_rows") < 200_000, "{}", ran.text());
}

#[tokio::test]
async fn an_unfiltered_table_whose_keys_cover_little_of_anothers_range_filters_it() {
    let scene = Scene::new("", "").await;
    for key in ["value * 100", "'id-' || lpad(CAST(value AS VARCHAR), 6, '0')"] {
        let name = key.len();
        for (table, rows) in [("few", 20_000), ("many", 200_000)] {
            scene
                .parquet(
                    &format!("{table}{name}"),
                    &format!("SELECT {key} AS k FROM range({rows})"),
                    50_000,
                )
                .await;
        }
        let sql = format!("SELECT count(*) FROM many{name} JOIN few{name} USING (k)");
        scene.gives(&sql, "20000").await.fired(RuntimeFilter);
    }
}

#[tokio::test]
async fn a_limit_over_several_joins_skips_by_the_keys_of_each() {
    let setup = format!(
        "{DIM}; CREATE TABLE few AS SELECT 200000 + value AS id FROM range(5000) WHERE value % 10 = 0"
    );
    let scene = Scene::new("execution.target_partitions=1", &setup).await;
    scene
        .parquet("log", "SELECT value % 300000 AS id, value % 1000 AS k FROM range(300000)", 10_000)
        .await;
    let joins = "log JOIN few USING (id) JOIN dim a USING (k) JOIN dim b ON b.k = log.k";
    let ran = scene
        .gives(&format!("SELECT count(*) FROM (SELECT 1 FROM {joins} LIMIT 900)"), "500")
        .await;
    assert!(ran.metric("DataSourceExec", "output_rows") < 50_000, "{}", ran.text());
}

#[tokio::test]
async fn many_small_files_are_ruled_out_by_a_joins_keys_before_any_is_opened() {
    let scene = Scene::new("aqe.small_plan_rows=0", DIM).await;
    for file in 0..40 {
        let rows = format!("SELECT value + {file} * 500 AS k FROM range(500)");
        scene.execute(&format!("COPY ({rows}) TO '$DIR/log/{file}.parquet'")).await;
    }
    scene.execute("CREATE EXTERNAL TABLE log STORED AS PARQUET LOCATION '$DIR/log/'").await;
    let ran =
        scene.gives("SELECT count(*) FROM log JOIN dim USING (k) WHERE kind = 3", "100").await;
    assert_eq!(ran.text().matches(".parquet").count(), 2, "{}", ran.text());

    // Nor does DataFusion then test each of them again.
    scene.parquet("all_keys", "SELECT value AS k FROM range(0, 20000, 2)", 10_000).await;
    let ran = scene.gives("SELECT count(*) FROM log JOIN all_keys USING (k)", "10000").await;
    assert!(
        ran.report.decided(Broadcast) && !ran.text().contains("DynamicFilter"),
        "{}",
        ran.text()
    );
}

#[tokio::test]
async fn a_top_k_that_skips_most_files_keeps_its_heap_and_its_one_pass() {
    let scene = Scene::new(&format!("aqe.small_plan_rows=0 {THRESHOLD_DIVISOR}=20"), DIM).await;
    for file in 0..20 {
        let rows = format!(
            "SELECT t, t % 5 AS kind, t * 7919 % 20011 AS mixed, 'a' || t AS a, 'b' || t AS b, 'c' || t AS c \
             FROM (SELECT value + {file} * 1000 AS t FROM range(1000))"
        );
        scene.execute(&format!("COPY ({rows}) TO '$DIR/log/{file}.parquet'")).await;
    }
    scene.execute("CREATE EXTERNAL TABLE log STORED AS PARQUET LOCATION '$DIR/log/'").await;
    for (key, is_rewritten) in [("t", false), ("mixed", true)] {
        let page = format!("SELECT a FROM log ORDER BY {key} LIMIT 1 OFFSET 2000");
        assert_eq!(checked(&scene.ctx, &page).await.report.decided(FastSort), is_rewritten);
        let wide = format!("SELECT * FROM log ORDER BY kind DESC, {key} LIMIT 3");
        assert_eq!(checked(&scene.ctx, &wide).await.report.decided(LateFetch), is_rewritten);
    }
}

#[tokio::test]
async fn a_lookup_of_one_row_is_not_staged() {
    let scene = Scene::new("", DIM).await;
    scene
        .parquet("log", "SELECT value % 300000 AS id, value % 1000 AS k FROM range(300000)", 10_000)
        .await;
    let ran = scene.gives("SELECT kind FROM log JOIN dim USING (k) WHERE id = 1234", "4").await;
    assert!(ran.report.stages.is_empty(), "{}", ran.text());
}

#[tokio::test]
async fn a_limit_does_not_wait_for_a_runtime_filter_to_fill_a_batch() {
    let scene = Scene::new("execution.target_partitions=1", DIM).await;
    scene.parquet("log", "SELECT value % 1000 AS k FROM range(300000)", 300_000).await;
    let sql = "SELECT kind FROM log JOIN dim USING (k) WHERE kind = 3 LIMIT 1";
    let ran = scene.gives(sql, "3").await;
    assert!(ran.metric("DataSourceExec", "output_rows") < 30_000, "{}", ran.text());
}
