//! A query that stock answers through a pool or a `LimitStore` does not hang.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::prelude::SessionContext;
use datafusion_aqe::DescribedTable;
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::scarce::{pooled_table, unless_stuck};
use futures::future::join_all;
use itertools::iproduct;
use object_store::limit::LimitStore;
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use tokio::sync::Semaphore;

async fn assert_all_end(ctx: SessionContext, sql: &'static str, clients: usize, case: String) {
    let all = async move {
        let (strict, stock) = (variant(&ctx, "aqe.enable_fall_back=false"), stock(&ctx));
        let expected = run(&stock, sql).await.unwrap().answer;
        for ran in join_all((0..clients).map(|_| run(&strict, sql))).await {
            ran.unwrap().check_against(&expected, &stock, sql).await.unwrap();
        }
    };
    assert!(unless_stuck(all).await.unwrap().is_some(), "{sql} hangs with {case}");
}

#[tokio::test]
async fn tables_that_share_a_pool() {
    const JOIN: &str = "SELECT count(*) FROM a JOIN b USING (id)";
    const TOP_N: &str = "SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY k ORDER BY id) AS n FROM a) WHERE n <= 2";
    const UNION: &str =
        "SELECT k, count(*) FROM (SELECT * FROM a UNION ALL SELECT * FROM b) GROUP BY k";
    let column = |of: fn(i64) -> i64| {
        Arc::new(Int64Array::from_iter_values((0..30_000).map(of))) as ArrayRef
    };
    let rows = RecordBatch::try_from_iter([("id", column(|id| id)), ("k", column(|id| id % 100))])
        .unwrap();
    let cases = [(JOIN, 1, 1, 1), (JOIN, 4, 2, 8), (TOP_N, 2, 4, 1), (UNION, 1, 2, 2)];
    for (case, mode, is_repeatable) in iproduct!(cases, MODES, [false, true]) {
        let (sql, connections, partitions, clients) = case;
        let ctx = session(&format!(
            "aqe.mode={mode} execution.target_partitions=2 test.threshold_divisor=100"
        ));
        let pool = Arc::new(Semaphore::new(connections));
        for name in ["a", "b"] {
            let mut table = pooled_table(&rows, partitions, 500, &pool).unwrap();
            if is_repeatable {
                table = Arc::new(DescribedTable::new(table).repeatable());
            }
            ctx.register_table(name, table).unwrap();
        }
        assert_all_end(ctx, sql, clients, format!("{case:?}, {mode}, {is_repeatable}")).await;
    }
}

#[tokio::test]
async fn files_behind_a_limit_store() {
    const GROUPS: &str = "SELECT k, sum(v) FROM t GROUP BY k ORDER BY k";
    const JOIN: &str = "SELECT count(*) FROM t a JOIN t b USING (id) WHERE b.v = 3";
    let cases = [(GROUPS, 8, 32, 1), (GROUPS, 24, 32, 8), (GROUPS, 1, 4, 2), (JOIN, 1, 4, 2)];
    for (case, format) in iproduct!(cases, ["PARQUET", "CSV"]) {
        let (sql, limit, partitions, clients) = case;
        let ctx = session(&format!(
            "execution.target_partitions={partitions} aqe.parallelism={partitions} \
            aqe.small_plan_rows=0 test.threshold_divisor=100 execution.batch_size=256"
        ));
        let delay =
            ThrottleConfig { wait_get_per_call: Duration::from_millis(2), ..Default::default() };
        let store = Arc::new(InMemory::new());
        let url = "mock://lake".parse().unwrap();
        ctx.register_object_store(&url, Arc::clone(&store) as _);
        let rows = "SELECT value AS id, value % 50 AS k, value % 7 AS v, value / 600 AS part FROM range(19200)";
        execute(&ctx, &format!("COPY ({rows}) TO 'mock://lake/t/' STORED AS {format} PARTITIONED BY (part); \
            CREATE EXTERNAL TABLE t STORED AS {format} LOCATION 'mock://lake/t/'; SELECT count(*) FROM t")).await;
        ctx.register_object_store(
            &url,
            Arc::new(LimitStore::new(ThrottledStore::new(store, delay), limit)),
        );
        assert_all_end(ctx, sql, clients, format!("{case:?}, {format}")).await;
    }
}

#[tokio::test]
async fn a_wait_for_a_connection_that_is_never_freed_is_found() {
    let wait = async { drop(Semaphore::new(0).acquire().await) };
    assert!(unless_stuck(wait).await.unwrap().is_none());
}
