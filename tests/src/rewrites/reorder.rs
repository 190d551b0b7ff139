use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::Reorder;
use datafusion_aqe_bench::harness::*;

use crate::source::Source;

/// `a` with `b` makes 400,000 rows, of which `c` keeps 300.
fn tables(options: &str) -> SessionContext {
    let ctx = session(&format!("aqe.enable_runtime_filters=false {options}"));
    Source::new(4000, 20).register(&ctx, "a");
    Source::new(2000, 20).register(&ctx, "b");
    Source::new(3, 20).register(&ctx, "c");
    ctx
}

#[tokio::test]
async fn the_join_that_removes_rows_runs_before_the_one_that_multiplies_them() {
    let last = [
        "JOIN c ON a.v = c.v",
        "LEFT SEMI JOIN c ON a.v = c.v",
        "LEFT ANTI JOIN a c ON a.v = c.v AND c.v > 2",
    ];
    for (mode, last) in itertools::iproduct!(MODES, last) {
        let ctx = tables(&format!("aqe.mode={mode}"));
        let sql =
            format!("SELECT b.v AS bv, a.v, a.k FROM a JOIN b ON a.k = b.k {last} ORDER BY 2, 1");
        let ran = checked(&ctx, &sql).await;
        ran.fired(Reorder);
        assert!(ran.metric("HashJoinExec", "output_rows") < 1000, "{}", ran.text());
        checked(&variant(&ctx, "aqe.enable_join_reordering=false"), &sql)
            .await
            .did_not_fire(Reorder);
    }
}

#[tokio::test]
async fn an_equality_that_is_only_implied_is_used() {
    let ran =
        checked(&tables(""), "SELECT count(*) FROM b JOIN a ON b.k = a.k JOIN c ON a.k = c.k")
            .await;
    ran.fired(Reorder);
    // `b` meets `c`, with which it has no written key, and only then `a`: 300 and 60,000 rows.
    assert_eq!(ran.metric("HashJoinExec", "output_rows"), 60_300, "{}", ran.text());
}

#[tokio::test]
async fn an_expression_that_can_fail_meets_no_row_that_the_written_order_removes() {
    // Only the row of `a` with v = 0 divides by zero, and the first join removes it.
    let sql = "SELECT count(*) FROM a JOIN (SELECT v FROM b WHERE v > 0) b ON a.v = b.v JOIN c ON a.k = c.k AND 100 / (a.v + c.v) >= 0";
    for pushes_down in [true, false] {
        checked(&tables(&format!("execution.parquet.pushdown_filters={pushes_down}")), sql)
            .await
            .fired(Reorder);
    }
}

#[tokio::test]
async fn a_volatile_predicate_is_evaluated_on_the_rows_that_stock_gives_it() {
    let (ctx, calls) = (tables(""), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&calls);
    let count_rows = move |args: &[ColumnarValue]| {
        let rows = ColumnarValue::values_to_arrays(args)?[0].len();
        counter.fetch_add(rows, SeqCst);
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(vec![true; rows]))))
    };
    ctx.register_udf(create_udf(
        "counted",
        vec![DataType::Int64],
        DataType::Boolean,
        Volatility::Volatile,
        Arc::new(count_rows),
    ));
    let sql = "SELECT count(*) FROM (SELECT a.v FROM a JOIN b ON a.k = b.k WHERE counted(a.v + b.v)) ab JOIN c ON ab.v = c.v";
    for ctx in [variant(&ctx, "aqe.enable_runtime_filters=true"), stock(&ctx)] {
        run(&ctx, sql).await.unwrap();
        assert_eq!(calls.swap(0, SeqCst), 400_000);
    }
}

#[tokio::test]
async fn a_join_that_explodes_against_its_estimate_is_not_buffered() {
    // One key of `x` and `y` is hot, which distinct counts do not show.
    let ctx = session("aqe.enable_runtime_filters=false");
    let hot =
        "SELECT CASE WHEN value < 2000 THEN 0 ELSE value END AS k, value AS v FROM range(20000)";
    execute(&ctx, &format!("CREATE TABLE x AS {hot}; CREATE TABLE y AS {hot}; CREATE TABLE z AS SELECT value AS k, value AS v FROM range(300000)")).await;
    let ran = checked(
        &ctx,
        "SELECT count(*), sum(y.v), sum(z.v) FROM x JOIN y ON x.k = y.k JOIN z ON x.v = z.k",
    )
    .await;
    assert!(ran.report.stages.iter().any(|stage| !stage.finished), "{}", ran.report);
    assert!(ran.report.stages.iter().all(|stage| stage.rows < 1_000_000), "{}", ran.report);
}
