//! The queries of a bounded pool start in turn, and none waits for ever.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_aqe_bench::harness::*;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::session::printed;

const JOIN: &str = "SELECT a.id, b.s FROM t a JOIN t b ON a.k = b.id";
const WINDOW: &str =
    "SELECT max(n) FROM (SELECT rank() OVER (PARTITION BY k % 9 ORDER BY s) AS n FROM t)";

async fn service() -> SessionContext {
    let ctx = session_on(
        pool(6 << 20, false),
        "execution.target_partitions=2 aqe.parallelism=2 execution.batch_size=1024",
    );
    let rows = "SELECT value AS id, value * 7919 % 60000 AS k, md5(CAST(value AS VARCHAR)) AS s FROM range(60000)";
    execute(&ctx, &format!("CREATE TABLE t AS {rows}")).await;
    ctx
}

async fn start(ctx: &SessionContext) -> SendableRecordBatchStream {
    ctx.sql(JOIN).await.unwrap().execute_stream().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn many_large_queries_take_turns_and_all_finish() {
    let ctx = service().await;
    let clients = [JOIN, WINDOW].repeat(6).into_iter().map(|sql| {
        let ctx = ctx.clone();
        tokio::spawn(async move { checked(&ctx, sql).await.report.usage.unwrap().queued })
    });
    let waits = join_all(clients).await.into_iter().map(Result::unwrap);
    assert!(waits.max().unwrap().as_millis() > 10);
    assert_all_freed(&ctx).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_may_open_queries_before_it_has_drained_the_first() {
    let (ctx, mut open) = (service().await, Vec::new());
    for _ in 0..4 {
        let mut batches = start(&ctx).await;
        let first = tokio::time::timeout(PATIENCE, batches.next()).await.unwrap();
        open.push((first.unwrap().unwrap().num_rows(), batches));
    }
    for (first, batches) in open {
        let rest: Vec<_> = batches.map(|batch| batch.unwrap().num_rows()).collect().await;
        assert_eq!(first + rest.iter().sum::<usize>(), 60_000);
    }
    assert_all_freed(&ctx).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_that_are_dropped_or_never_polled_again_hold_no_one_up() {
    let (ctx, mut stalled) = (service().await, Vec::new());
    for number in 0..8 {
        let mut batches = start(&ctx).await;
        batches.next().now_or_never();
        stalled.extend((number % 2 == 0).then_some(batches));
    }
    checked(&ctx, WINDOW).await;
    drop(stalled);
    assert_all_freed(&ctx).await;
}

/// Runs [`JOIN`] in the same pool each time that it is called.
fn inner_query(ctx: &SessionContext) -> ScalarUDF {
    let ctx = variant(ctx, "");
    let rows = move |_: &[ColumnarValue]| {
        let ran = block_in_place(|| Handle::current().block_on(run(&ctx, JOIN))).unwrap();
        Ok(ColumnarValue::Scalar((ran.answer.rows.len() as i64).into()))
    };
    create_udf("inner_query", vec![Int64], Int64, Volatility::Volatile, Arc::new(rows))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_function_may_run_a_query_inside_a_query() {
    let ctx = service().await;
    ctx.register_udf(inner_query(&ctx));
    let sql = format!("SELECT inner_query(count(s)) FROM ({JOIN})");
    let clients = (0..3).map(|_| {
        let (ctx, sql) = (ctx.clone(), sql.clone());
        tokio::spawn(async move { printed(&ctx, &sql).await })
    });
    for rows in tokio::time::timeout(PATIENCE, join_all(clients)).await.unwrap() {
        assert!(rows.unwrap().contains("| 60000 "));
    }
    assert_all_freed(&ctx).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_short_query_in_a_crowd_takes_one_core() {
    let ctx = session("aqe.parallelism=0 aqe.small_plan_rows=0");
    execute(&ctx, "CREATE TABLE t AS SELECT value AS id, value % 97 AS k FROM range(20000)").await;
    let sql = "SELECT k, count(*) FROM t JOIN t b USING (id, k) GROUP BY k ORDER BY k";
    let took_one_core =
        |ran: &Ran| ran.report.decisions.iter().any(|it| it.subject.contains("among many"));
    assert!(!took_one_core(&checked(&ctx, sql).await));
    // Each is awaited for as long as it is not polled again.
    let mut crowd = Vec::new();
    for _ in 0..8 {
        let mut batches = ctx.sql(sql).await.unwrap().execute_stream().await.unwrap();
        assert!(batches.next().now_or_never().is_none());
        crowd.push(batches);
    }
    let has_cores = std::thread::available_parallelism().unwrap().get() > 1;
    assert_eq!(took_one_core(&checked(&ctx, sql).await), has_cores);
    drop(crowd);
    assert!(!took_one_core(&checked(&ctx, sql).await));
}
