//! Ways in which a re-planner goes wrong on DataFusion, or has gone wrong in Spark.

use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionContext, col};
use datafusion_aqe::DecisionKind::{self, *};
use datafusion_aqe_bench::answer::Answer;
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::mock_cluster::on_mock_cluster;
use itertools::iproduct;

use crate::rewrites::skew_split::table;

/// Checks `sql` over Parquet in both modes, with filters inside the scans and not.
async fn holds(options: &str, fires: DecisionKind, sql: &str) -> Ran {
    let (ctx, folder) = (
        session(&format!(
            "{LOW_THRESHOLDS} aqe.advisory_partition_size=8KB aqe.initial_partitions=16 {options}"
        )),
        tempfile::tempdir().unwrap(),
    );
    for (name, rows, hot) in [("hot", 3000, 60), ("even", 1000, 0), ("tiny", 10, 0)] {
        table(&ctx, "source", rows, hot).await;
        let path = folder.path().join(name).display().to_string();
        execute(&ctx, &format!("COPY source TO '{path}/' STORED AS PARQUET; CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{path}/'")).await;
    }
    let mut last = None;
    for (mode, pushes_down) in iproduct!(MODES, [false, true]) {
        let ctx: SessionContext = variant(
            &ctx,
            &format!("aqe.mode={mode} execution.parquet.pushdown_filters={pushes_down}"),
        );
        last = Some(checked(&ctx, sql).await);
    }
    let staged = last.unwrap();
    staged.fired(fires);
    staged
}

const GROUPED: &str = "SELECT k, count(*) AS n FROM hot GROUP BY k";

#[tokio::test]
async fn a_coalesced_read_is_not_taken_as_partitioned_like_another() {
    let sql = format!(
        "SELECT * FROM ({GROUPED}) a JOIN (SELECT k, max(v) FROM even GROUP BY k) b USING (k) JOIN even c USING (k)"
    );
    holds("", Coalesce, &sql).await;
}

#[tokio::test]
async fn a_split_join_is_grouped_again_for_an_aggregate_or_window_on_its_key() {
    holds("", SkewSplit, "SELECT k, count(*) FROM hot JOIN even USING (k) GROUP BY k").await;
    holds("", SkewSplit, "SELECT k, count(*) OVER (PARTITION BY k) FROM hot JOIN even USING (k)")
        .await;
}

#[tokio::test]
async fn union_branches_that_are_coalesced_differently_are_not_interleaved() {
    holds("", Coalesce, &format!("SELECT k, sum(n) FROM ({GROUPED} UNION ALL SELECT k, count(*) FROM tiny GROUP BY k) GROUP BY k")).await;
}

#[tokio::test]
async fn an_order_by_survives_swapping_a_join_whose_probe_side_was_sorted() {
    holds("", Swap, "SELECT hot.v FROM hot JOIN (SELECT * FROM tiny ORDER BY v LIMIT 9) t USING (k) ORDER BY t.v, hot.v DESC").await;
}

#[tokio::test]
async fn a_column_that_is_constant_in_each_branch_still_sorts() {
    let branch =
        |tag| format!("SELECT {tag} AS tag, v % 7 AS k, count(*) AS n FROM hot GROUP BY 2");
    holds(
        "",
        Coalesce,
        &format!("SELECT * FROM ({} UNION ALL {}) ORDER BY tag DESC, k", branch(1), branch(2)),
    )
    .await;
}

#[tokio::test]
async fn a_limit_counts_rows_once_and_keeps_its_offset() {
    holds("", Broadcast, "SELECT count(*) FROM (SELECT * FROM hot JOIN tiny USING (k) LIMIT 70 OFFSET 5) a CROSS JOIN (SELECT 1 FROM even LIMIT 3) b").await;
    holds(
        "",
        RuntimeFilter,
        "SELECT * FROM (SELECT * FROM even ORDER BY v DESC LIMIT 995) e JOIN tiny USING (k)",
    )
    .await;
}

#[tokio::test]
async fn a_top_k_keeps_its_column_order() {
    holds(
        "",
        Swap,
        "SELECT tiny.v + 1, hot.v, k FROM hot JOIN tiny USING (k) ORDER BY 2 DESC LIMIT 3",
    )
    .await;
}

#[tokio::test]
async fn one_target_partition_is_adapted_too() {
    holds("execution.target_partitions=1", Swap, "SELECT count(*) FROM hot JOIN tiny USING (k)")
        .await;
}

#[tokio::test]
async fn not_in_keeps_its_nulls_whichever_side_is_small_and_beside_a_not_exists() {
    for (outer, inner, null) in iproduct!(["hot", "tiny"], ["even", "tiny"], [3, -1]) {
        let keys = format!("SELECT nullif(k + 2, {null}) AS k FROM {inner}");
        let rows = format!("SELECT count(*) FROM (SELECT nullif(k, 1) AS k FROM {outer}) o WHERE");
        holds("aqe.broadcast_threshold=1MB", Broadcast, &format!("{rows} k NOT IN ({keys}) UNION ALL {rows} NOT EXISTS (SELECT 1 FROM ({keys}) i WHERE i.k = o.k)")).await;
    }
}

#[tokio::test]
async fn a_broadcast_sides_unmatched_rows_come_once() {
    holds("", Broadcast, "SELECT tiny.v, hot.v FROM tiny FULL JOIN hot USING (k)").await;
}

#[tokio::test]
async fn tasks_that_run_in_turn_wait_for_no_dynamic_filter_and_lose_no_rows_to_one() {
    holds(
        "aqe.parallelism=1",
        SkewSplit,
        "SELECT count(*), sum(hot.v) FROM even JOIN hot USING (k) WHERE even.v < 900",
    )
    .await;
}

#[tokio::test]
async fn a_predicate_is_pushed_into_a_scan_once() {
    let ran = holds(
        "aqe.enable_runtime_filters=false",
        Broadcast,
        "SELECT count(*) FROM hot JOIN tiny USING (k) WHERE hot.v % 12345 = 0",
    )
    .await;
    assert_eq!(ran.text().matches("% 12345").count(), 1, "{}", ran.text());
}

#[tokio::test]
async fn repeated_column_names_do_not_misdirect_a_filter() {
    holds("", RuntimeFilter, "SELECT a.v, b.v FROM hot a JOIN even b ON a.k = b.v JOIN tiny c ON b.k + 1 = c.v WHERE a.v > b.v").await;
}

#[tokio::test]
async fn several_mark_joins_keep_their_marks_apart() {
    let ran = holds("", Empty, "SELECT v FROM tiny WHERE k = ANY (SELECT k FROM tiny)").await;
    assert_eq!(ran.answer.rows.len(), 10);
}

#[tokio::test]
async fn no_stage_starts_before_its_scalar_subquery_has_ended() {
    holds("", Broadcast, "SELECT count(*) FROM hot JOIN even USING (k) WHERE even.v < (SELECT max(v) FROM tiny WHERE k < (SELECT avg(k) FROM tiny))").await;
}

#[tokio::test]
async fn an_input_without_columns_or_without_files_stays_aligned() {
    holds("", Coalesce, "SELECT sum(1) OVER (PARTITION BY false = false) FROM even").await;
    let (ctx, folder) =
        (session("aqe.mode=staged aqe.broadcast_threshold=0"), tempfile::tempdir().unwrap());
    execute(
        &ctx,
        &format!(
            "CREATE EXTERNAL TABLE none (value BIGINT) STORED AS CSV LOCATION '{}/'",
            folder.path().display()
        ),
    )
    .await;
    checked(&ctx, "SELECT count(*) FROM range(99) r FULL JOIN none USING (value)")
        .await
        .fired(Empty);
}

#[tokio::test]
async fn a_partial_aggregate_that_passes_rows_through_is_not_taken_for_a_group_count() {
    let skipping = "execution.skip_partial_aggregation_probe_rows_threshold=1 execution.skip_partial_aggregation_probe_ratio_threshold=0 execution.batch_size=64";
    holds(skipping, Coalesce, &format!("SELECT count(*) FROM ({GROUPED})")).await;
}

#[tokio::test]
async fn a_nested_loop_join_that_spills_reads_its_held_side_again() {
    let ctx = session_on(
        pool(20_000, false),
        "aqe.mode=staged aqe.enable_range_join=false execution.batch_size=500 execution.target_partitions=1",
    );
    let sql = "SELECT count(*) FROM range(3000) a JOIN range(3100) b ON a.value > b.value + 2900";
    assert!(checked(&ctx, sql).await.metric("NestedLoopJoinExec", "spill_count") > 0);
}

#[tokio::test]
async fn a_plan_that_is_kept_for_its_metrics_pins_no_memory() {
    let ctx = session("");
    let ran =
        checked(&ctx, "SELECT count(*) FROM range(50000) a JOIN range(40000) b USING (value)")
            .await;
    assert_all_freed(&ctx).await;
    assert_eq!(ran.metric("HashJoinExec", "output_rows"), 40_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_that_is_sampled_divided_by_rows_or_balanced_gives_each_row_once() {
    let (ctx, folder) = (session(""), tempfile::tempdir().unwrap());
    let file = folder.path().join("t.parquet").display().to_string();
    execute(&ctx, &format!("COPY (SELECT * FROM range(300000)) TO '{file}'; CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'")).await;
    let sql = "SELECT count(*), sum(a.value) FROM t a JOIN t b ON a.value = b.value + 1 WHERE a.value % 3 = 0 AND b.value > 999";
    for is_split in [true, false] {
        let ran = checked(&variant(&ctx, &format!("aqe.enable_scan_split={is_split}")), sql).await;
        assert_eq!(ran.text().contains("file_groups={1 group"), !is_split, "{}", ran.text());
        assert!(ran.text().contains("BalanceExec"), "{}", ran.text());
    }
}

#[tokio::test]
async fn a_projection_does_not_shift_the_columns_of_a_sort_merge_joins_filter() {
    let sql = "SELECT hot.k, even.k FROM (SELECT v + 1 AS w, k FROM hot) hot FULL JOIN even ON hot.k = even.k AND hot.w + even.v > 10";
    let ctx = session("aqe.broadcast_threshold=0 aqe.small_plan_rows=0");
    table(&ctx, "hot", 300, 10).await;
    table(&ctx, "even", 100, 0).await;
    let ran =
        run(&variant(&ctx, "optimizer.prefer_hash_join=false aqe.enable_fall_back=false"), sql)
            .await
            .unwrap();
    assert!(ran.text().contains("SortMergeJoin"), "{}", ran.text());
    ran.check(&stock(&ctx), sql).await.unwrap();
}

#[tokio::test]
async fn a_sorted_probe_side_does_not_make_grouping_sets_look_sorted() {
    for copies in [1, 2] {
        grouping_sets_over_a_sorted_table_are_right(copies).await;
    }
}

/// Each of its `copies` is a partition.
async fn grouping_sets_over_a_sorted_table_are_right(copies: usize) {
    let ctx = session("aqe.small_plan_rows=0 execution.batch_size=16");
    let rows = ctx.sql("SELECT value / 4 AS j, value % 3 AS s FROM range(200)").await.unwrap();
    let schema = Arc::clone(rows.schema().inner());
    let batches = rows.sort_by(vec![col("j")]).unwrap().collect().await.unwrap();
    let sorted = MemTable::try_new(schema, vec![batches; copies]).unwrap();
    let sorted = sorted.with_sort_order(vec![vec![col("j").sort(true, false)]]);
    ctx.register_table("sorted", Arc::new(sorted)).unwrap();
    execute(&ctx, "CREATE TABLE keys AS SELECT * FROM range(40)").await;
    let from = "FROM sorted JOIN keys ON j = value";
    // Stock is wrong here too, so the right answer is spelled out.
    let spelled_out = format!(
        "SELECT j, NULL AS s, count(*) {from} GROUP BY j \
        UNION ALL SELECT NULL, s, count(*) {from} GROUP BY s \
        UNION ALL SELECT NULL, NULL, count(*) {from} ORDER BY j"
    );
    let expected = run(&stock(&ctx), &spelled_out).await.unwrap();
    let sql =
        format!("SELECT j, s, count(*) {from} GROUP BY GROUPING SETS ((j), (s), ()) ORDER BY j");
    for (mode, partitions) in iproduct!(MODES, [1, 2]) {
        let options = format!(
            "aqe.mode={mode} execution.target_partitions={partitions} aqe.client_stage_rows=0"
        );
        let cluster = on_mock_cluster(variant(&ctx, &options), None).await.unwrap();
        for ctx in [variant(&ctx, &options), cluster] {
            let ran = run(&ctx, &sql).await.unwrap();
            ran.fired(Swap);
            let rows = Answer { columns: expected.answer.columns.clone(), rows: ran.answer.rows };
            rows.check(&expected.answer, async || Ok(stock(&ctx).sql(&spelled_out).await?))
                .await
                .expect(&options);
        }
    }
}

#[tokio::test]
async fn a_negative_zero_meets_its_partner_whichever_side_is_hashed() {
    let ctx = session(
        "aqe.small_plan_rows=0 optimizer.prefer_hash_join=false execution.parquet.pushdown_filters=true",
    );
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("zeros.parquet").display().to_string();
    let zeros = "SELECT -CAST(value % 100 AS DOUBLE) AS k FROM range(20000)";
    execute(&ctx, &format!("COPY ({zeros}) TO '{file}'")).await;
    execute(&ctx, &format!("CREATE EXTERNAL TABLE zeros STORED AS PARQUET LOCATION '{file}'"))
        .await;
    execute(&ctx, "CREATE TABLE few AS SELECT CAST(value AS DOUBLE) AS k FROM range(3)").await;
    let ran = checked(&ctx, "SELECT zeros.k FROM zeros JOIN few ON zeros.k = few.k").await;
    ran.fired(Broadcast);
    assert_eq!(ran.answer.rows.len(), 200);
}

#[tokio::test]
async fn a_filter_on_a_repeated_name_stays_on_its_column_above_a_runtime_filter() {
    let sql = "SELECT b.k, b.v FROM hot a FULL JOIN even b ON a.v = b.v + 500 \
        WHERE (a.k < 2 OR b.v > 900) AND b.v IN (SELECT v * 100 FROM tiny WHERE k <> 3 AND k <> 4 AND k > 1)";
    holds("", RuntimeFilter, sql).await;
}
