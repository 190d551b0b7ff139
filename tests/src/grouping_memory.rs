//! Aggregates, windows and sorts that do not fit in the pool.

use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::*;
use datafusion_aqe_bench::harness::*;

const POOL: usize = 4 << 20;

async fn in_small_pool(is_fair: bool) -> SessionContext {
    let ctx = session_on(
        pool(POOL, is_fair),
        "execution.batch_size=512 aqe.parallelism=2 execution.target_partitions=2 \
         execution.sort_spill_reservation_bytes=200000",
    );
    let rows = "SELECT value AS id, CASE WHEN value % 10 = 0 THEN value % 101 END AS hot, \
                'a text of some length, number ' || (value * 7919 % 70001) AS name FROM range(90000)";
    execute(&stock(&ctx), &format!("CREATE TABLE t AS {rows}")).await;
    ctx
}

#[tokio::test(flavor = "multi_thread")]
async fn many_groups_and_distinct_values_move_to_partitions() {
    for is_fair in [false, true] {
        let ctx = in_small_pool(is_fair).await;
        let distinct = "SELECT count(*), count(DISTINCT name), count(DISTINCT id) FILTER (WHERE hot IS NULL) FROM t";
        for sql in [
            "SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM t GROUP BY name)",
            "SELECT name, count(*) AS n FROM t GROUP BY name ORDER BY n DESC, name OFFSET 69990",
            distinct,
        ] {
            checked(&ctx, sql).await.fired(OutOfCore);
            assert_all_freed(&ctx).await;
        }
        assert!(run(&variant(&ctx, "aqe.enabled=false"), distinct).await.is_err());
        let few = checked(&ctx, "SELECT substr(name, 31, 2), count(*) FROM t GROUP BY 1").await;
        few.did_not_fire(OutOfCore);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_partition_larger_than_the_pool_finishes_where_its_frame_allows() {
    let ctx = in_small_pool(false).await;
    let summary =
        |call: &str| format!("SELECT max(name), sum(w) FROM (SELECT name, {call} AS w FROM t)");
    checked(&ctx, &summary("sum(id) OVER (PARTITION BY hot)")).await.fired(WindowJoin);
    for call in ["count(DISTINCT id % 7) OVER (PARTITION BY hot)", "max(id) OVER ()"] {
        checked(&ctx, &summary(call)).await.fired(WindowJoin);
    }
    for call in ["rank()", "lag(id)", "lead(id, 2)", "sum(id)"] {
        let sql = summary(&format!("{call} OVER (PARTITION BY hot ORDER BY id % 1000, id)"));
        checked(&ctx, &sql).await.fired(OutOfCore);
    }
    let whole = summary("ntile(4) OVER (PARTITION BY hot ORDER BY id)");
    let error = run(&variant(&ctx, "aqe.enable_fall_back=false"), &whole).await.err().unwrap();
    assert!(
        error.to_string().contains("needs all of it at once. Raise the memory limit"),
        "{error}"
    );
    assert_all_freed(&ctx).await;
}
