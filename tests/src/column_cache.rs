//! Decoded columns are shared, are never stale, let no one in, and give way to queries.

use std::sync::Arc;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_aqe::Reading;
use datafusion_aqe_bench::harness::*;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::flaky_store::FlakyStore;
use crate::read_ahead::Lake;

const CACHED: &str = "aqe.column_cache_size=100MB";
const SUM: &str = "SELECT sum(k), max(s) FROM t";

/// The cache leaves a file alone that has only just been written.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

async fn reading(ctx: &SessionContext, sql: &str) -> Reading {
    checked(ctx, sql).await.report.usage.unwrap().reading
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_is_decoded_once_for_any_literals_and_any_session_of_the_runtime() {
    let lake = Lake::new(session(CACHED), "shared").await;
    settle().await;
    let cold = reading(&lake.ctx, SUM).await;
    assert!(cold.cache_misses > 0 && cold.bytes_fetched > 0, "{cold:?}");

    let other = SessionContext::new_with_config_rt(Default::default(), lake.ctx.runtime_env());
    let other = variant(&datafusion_aqe::AdaptiveExt::with_adaptive_execution(other), CACHED);
    lake.open(&other).await;
    for (ctx, sql) in [(&lake.ctx, "SELECT s FROM t WHERE k < 99"), (&other, SUM)] {
        let warm = reading(ctx, sql).await;
        assert!(warm.cache_hits > 0 && warm.cached_bytes > 0, "{warm:?}");
        assert_eq!((warm.cache_misses, warm.bytes_fetched), (0, 0));
    }
    let (small, sql) = (
        variant(&lake.ctx, &format!("{THRESHOLD_DIVISOR}=200")),
        "SELECT sum(price) FROM t WHERE k < 9000",
    );
    reading(&small, sql).await;
    assert_eq!(reading(&small, sql).await.bytes_fetched, 0);
    let half = reading(&lake.ctx, "SELECT id, s FROM t WHERE id BETWEEN 7000 AND 7100").await;
    assert!(half.cache_hits > 0 && half.cache_hits + half.cache_misses <= 4, "{half:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_replaced_at_the_same_size_is_read_anew() {
    let lake = Lake::new(session(CACHED), "stale").await;
    for factor in [3, 5, 7, 9] {
        let rows = format!(
            "SELECT value AS id, value * {factor} % 10 AS k, 'x' AS s FROM range(30000) WHERE value % 10 = 1"
        );
        lake.write(&rows).await;
        if factor > 5 {
            settle().await;
        }
        for _ in 0..2 {
            let sum = crate::session::printed(&lake.ctx, SUM).await;
            assert!(sum.contains(&format!("| {} ", factor * 3000)), "{factor}\n{sum}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_stopped_or_filtered_scan_decoded_is_not_taken_for_the_whole() {
    let lake =
        Lake::new(session(&format!("{CACHED} execution.parquet.pushdown_filters=true")), "partial")
            .await;
    settle().await;
    for sql in [
        "SELECT k, s FROM t WHERE k = 5",
        "SELECT count(*) FROM (SELECT s FROM t WHERE k > 9 LIMIT 3)",
    ] {
        checked(&lake.ctx, sql).await;
    }
    assert!(reading(&lake.ctx, SUM).await.cache_hits > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_refuses_or_is_another_gets_nothing() {
    let ctx = session(&format!("{CACHED} aqe.enable_fall_back=false"));
    let store = FlakyStore::register(&ctx, "mock://tenant");
    let file = "'mock://tenant/t.parquet'";
    execute(
        &ctx,
        &format!(
            "COPY (SELECT value AS k, 'x' AS s FROM range(30000)) TO {file}; \
        CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION {file}"
        ),
    )
    .await;
    settle().await;
    checked(&ctx, SUM).await;
    assert!(reading(&ctx, SUM).await.cache_hits > 0);

    let plan = ctx.sql(SUM).await.unwrap().create_physical_plan().await.unwrap();
    store.reads_to_throttle.store(1, std::sync::atomic::Ordering::SeqCst);
    assert!(run_plan(&ctx, plan).await.is_err());

    let (other, path) = (InMemory::new(), "t.parquet".into());
    other.put(&path, store.get(&path).await.unwrap().bytes().await.unwrap().into()).await.unwrap();
    ctx.register_object_store(&"mock://tenant".parse().unwrap(), Arc::new(other));
    assert_eq!(reading(&ctx, SUM).await.cache_hits, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_charged_to_the_pool_and_gives_way_before_a_query_spills() {
    let ctx = session_on(pool(24 << 20, false), &format!("{CACHED} execution.target_partitions=1"));
    let lake = Lake::new(ctx, "pool").await;
    settle().await;
    checked(&lake.ctx, "SELECT max(s), sum(k), sum(id) FROM t").await;
    let pool = Arc::clone(&lake.ctx.runtime_env().memory_pool);
    let held = pool.reserved();
    assert!(held > 5 << 20, "{held}");

    let sort = "SELECT value FROM range(1200000) ORDER BY -value";
    let alone = session_on(self::pool(24 << 20, false), "execution.target_partitions=1");
    let spilled = async |ctx| run(ctx, sort).await.unwrap().report.usage.unwrap().spilled_bytes;
    assert!(spilled(&lake.ctx).await <= spilled(&alone).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_from_statistics_needs_no_cache() {
    let lake = Lake::new(session(CACHED), "extremes").await;
    let ran = checked(&lake.ctx, "SELECT count(*), min(k) FROM t").await;
    assert!(!ran.text().contains("AdaptiveExec"), "{}", ran.text());
}
