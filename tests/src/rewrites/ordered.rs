//! Work that needs an order, and work that is spared one.

use datafusion_aqe::DecisionKind::*;
use datafusion_aqe::QueryStatus;
use datafusion_aqe_bench::harness::*;

use super::aggregates::{assert_fires, tables};

#[tokio::test(flavor = "multi_thread")]
async fn lists_in_order_are_built_from_one_sort() {
    let (ctx, _folder) = tables("").await;
    let queries = [
        "SELECT k, string_agg(label, ',' ORDER BY v DESC, id) FROM t GROUP BY k",
        "SELECT k, string_agg(label, ',' ORDER BY id DESC), array_agg(v ORDER BY id) FROM t GROUP BY k",
        "SELECT k, few, array_agg(v ORDER BY id DESC) FILTER (WHERE v > 9), count(*) FROM t GROUP BY k, few",
    ];
    assert_fires(&ctx, SortedAggregate, "aqe.enable_sorted_aggregate", &queries).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_row_of_a_group_is_found_once_for_all_columns() {
    let (ctx, _folder) = tables("").await;
    let queries = [
        "SELECT DISTINCT ON (k) k, id, label, v, price FROM t ORDER BY k, v DESC, id",
        "SELECT k, first_value(label ORDER BY v, id), first_value(price ORDER BY v, id), first_value(run ORDER BY v, id) FROM t GROUP BY k",
    ];
    assert_fires(&ctx, BestRow, "aqe.enable_top_n", &queries).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pivot_is_grouped_by_its_column_first() {
    let (ctx, _folder) = tables("").await;
    let query = |call: &dyn Fn(usize) -> String| {
        format!(
            "SELECT few, {} FROM t GROUP BY few",
            (0..12).map(call).collect::<Vec<_>>().join(", ")
        )
    };
    let queries = [
        query(&|n| format!("sum(CASE WHEN v = {n} THEN price END)")),
        query(&|n| format!("count(*) FILTER (WHERE v = {n}), max(k) FILTER (WHERE v > {n})")),
        query(&|n| format!("sum(CASE WHEN v = {n} THEN k ELSE 0 END)")),
    ];
    assert_fires(&ctx, Pivot, "aqe.enable_pivot", &queries.each_ref().map(String::as_str)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn except_removes_duplicates_from_the_few_rows_that_it_keeps() {
    let (ctx, _folder) = tables("").await;
    let sql =
        "SELECT id / 2, k IS NULL FROM t EXCEPT SELECT id / 2, k IS NULL FROM t WHERE id > 40";
    assert_fires(&ctx, LateDistinct, "aqe.enable_late_distinct", &[sql]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_by_row_number_over_an_inequality_is_a_first_match() {
    let (ctx, _folder) = tables("").await;
    let sql = "SELECT id, earlier FROM (SELECT a.id, b.id AS earlier, row_number() OVER (PARTITION BY a.id ORDER BY b.id DESC) AS n \
        FROM t a JOIN t b ON a.k = b.k AND b.id < a.id) WHERE n = 1";
    checked(&ctx, sql).await.fired(FirstMatch);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deep_page_is_sorted_and_a_shallow_one_keeps_its_heap() {
    let (ctx, _folder) = tables("").await;
    let page = |offset| format!("SELECT * FROM t ORDER BY v DESC, id LIMIT 10 OFFSET {offset}");
    assert_fires(&ctx, FastSort, "aqe.enable_fast_sort", &[&page(15_000)]).await;
    checked(&ctx, &page(0)).await.did_not_fire(FastSort);
}

#[tokio::test(flavor = "multi_thread")]
async fn ordered_work_finishes_in_a_pool_that_holds_a_few_batches() {
    let rows = "(SELECT value * 7919 % 40009 AS k, repeat(md5(CAST(value AS VARCHAR)), 12) AS s FROM range(40000))";
    for is_fair in [false, true] {
        let ctx = session_on(
            pool(8 << 20, is_fair),
            "execution.target_partitions=2 aqe.parallelism=2 execution.batch_size=1024",
        );
        execute(&ctx, &format!("CREATE TABLE t AS SELECT * FROM {rows}")).await;
        for sql in [
            "SELECT * FROM t ORDER BY k",
            "SELECT * FROM t ORDER BY s LIMIT 30000",
            "SELECT k, s, row_number() OVER (ORDER BY s), ntile(10) OVER (ORDER BY s) FROM t",
            "SELECT k % 999, md5(string_agg(s, '' ORDER BY k)) FROM t GROUP BY 1",
        ] {
            let ran = checked(&ctx, sql).await;
            assert!(ran.report.usage.unwrap().spilled_bytes > 0, "{}", ran.text());
        }
        assert_all_freed(&ctx).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rest_of_a_query_with_a_recursion_is_adapted() {
    let (ctx, _folder) = tables("").await;
    let up_to =
        |end| format!("WITH RECURSIVE r AS (SELECT 1 AS k UNION ALL SELECT k + 1 FROM r {end})");
    let sql = format!(
        "{} SELECT label, count(*) FROM t JOIN r USING (k) GROUP BY label",
        up_to("WHERE k < 40")
    );
    let ran = checked(&ctx, &sql).await;
    assert!(ran.report.status == QueryStatus::Finished && !ran.report.decisions.is_empty());

    let endless = format!("{} SELECT few FROM t JOIN r USING (k) LIMIT 3", up_to(""));
    assert_eq!(run(&ctx, &endless).await.unwrap().answer.rows.len(), 3);
}
