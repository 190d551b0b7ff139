use datafusion::arrow::datatypes::DataType;
use datafusion::execution::FunctionRegistry;
use datafusion::functions_aggregate::min_max::MaxAccumulator;
use datafusion::logical_expr::{Volatility, create_udaf};
use datafusion_aqe::DecisionKind::Reuse;
use std::sync::Arc;

use super::*;

#[tokio::test]
async fn an_aggregate_without_keys_keeps_its_row_under_a_condition_without_columns() {
    let setup = "CREATE TABLE t AS SELECT value AS v FROM range(100000); \
        CREATE TABLE cfg (mode VARCHAR) AS VALUES ('full'); \
        CREATE VIEW counts AS \
        SELECT 'full' AS m, count(v) AS n FROM t WHERE (SELECT mode FROM cfg) = 'full' \
        UNION ALL SELECT 'incr', count(v) FROM t WHERE (SELECT mode FROM cfg) = 'incr'";
    let scene = Scene::new("", setup).await;
    scene.gives("SELECT * FROM counts ORDER BY m", "full,100000 incr,0").await;
    // These compare with the same constants, so only fusing them shows that they differ.
    let sql = "SELECT count(v) AS n FROM t WHERE (SELECT mode FROM cfg) = 'full' \
        UNION ALL SELECT count(v) FROM t WHERE (SELECT mode FROM cfg) <> 'full' ORDER BY n";
    scene.gives(sql, "0 100000").await;
}

#[tokio::test]
async fn a_min_does_not_skip_the_rows_that_another_function_needs() {
    let scene = Scene::new("execution.target_partitions=1", "").await;
    let rows = "SELECT value / 100 AS day, value AS odometer, value % 5 AS detour, \
        CASE WHEN value > 50000 THEN value END AS late FROM range(60000)";
    scene.parquet("trips", rows, 2000).await;
    let apart = |other| {
        format!("SELECT * FROM (SELECT min(day) FROM trips) a, (SELECT {other} FROM trips) b")
    };
    scene.gives(&apart("max(odometer + detour)"), "0,60003").await;
    let together = |other| {
        format!("SELECT * FROM (SELECT min(day), {other} FROM trips WHERE detour < 9) a, range(1)")
    };
    scene.gives(&together("max(odometer + detour)"), "0,60003,0").await;
    scene.gives(&together("max(late)"), "0,59999,0").await;
}

#[tokio::test]
async fn volatile_window_filters_and_aggregate_functions_are_not_shared() {
    let setup = "CREATE TABLE m AS SELECT value AS id, value % 1000 AS k FROM range(20000)";
    let scene = Scene::new("", setup).await;
    let accumulator = Arc::new(|_: datafusion::logical_expr::function::AccumulatorArgs| {
        Ok(Box::new(MaxAccumulator::try_new(&DataType::Int64)?) as _)
    });
    let int = DataType::Int64;
    let (output, state) = (Arc::new(int.clone()), Arc::new(vec![int.clone()]));
    let draw = create_udaf("draw", vec![int], output, Volatility::Volatile, accumulator, state);
    scene.ctx.state_ref().write().register_udaf(Arc::new(draw)).unwrap();

    let twice = |rows: &str| {
        format!("WITH c AS ({rows}) SELECT count(*) > 10000 FROM c a JOIN c b USING (id, n)")
    };
    let window = |call| twice(&format!("SELECT id, {call} OVER (PARTITION BY k) AS n FROM m"));
    let cases = [
        (window("count(*) FILTER (WHERE random() < 0.5)"), "false", false),
        (window("count(*) FILTER (WHERE id < 500)"), "true", true),
        (window("draw(id)"), "true", false),
        (twice("SELECT k AS id, draw(id) AS n FROM m GROUP BY k"), "false", false),
        (twice("SELECT k AS id, max(id) AS n FROM m GROUP BY k"), "false", true),
    ];
    for (sql, answer, is_shared) in cases {
        assert_eq!(scene.gives(&sql, answer).await.report.decided(Reuse), is_shared, "{sql}");
    }
}

const SALES: &str = "CREATE TABLE sales AS SELECT value % 200 AS l_p, value % 101 AS l_s, value AS q FROM range(20200); \
    CREATE TABLE part AS SELECT value AS p, value AS size, CAST(value % 2 AS VARCHAR) AS half FROM range(200); \
    CREATE TABLE shop AS SELECT value AS s, value AS nation FROM range(101)";

#[tokio::test]
async fn the_shared_plan_grows_with_the_number_of_copies_and_no_faster() {
    let scene = Scene::new("", SALES).await;
    let mut longest_lines = Vec::new();
    for segments in [8, 16, 64] {
        let segment = |n| {
            format!(
                "SELECT count(*) AS n FROM sales JOIN part ON l_p = p JOIN shop ON l_s = s \
                WHERE size = {n} AND nation = {n}"
            )
        };
        let sql =
            format!("SELECT sum(n) FROM ({})", (0..segments).map(segment).join(" UNION ALL "));
        let ran = scene.gives(&sql, &segments.to_string()).await;
        ran.fired(Reuse);
        let lines = ran.report.final_plan.iter().map(|node| node.text.len());
        longest_lines.push(lines.max().unwrap() / segments);
    }
    assert!(longest_lines.iter().all(|&each| each < 100), "{longest_lines:?}");
}

#[tokio::test]
async fn copies_that_keep_much_of_a_table_run_apart_though_their_filters_look_selective() {
    let scene = Scene::new("", SALES).await;
    let half = |n| format!("SELECT max(q) AS q FROM sales JOIN part ON l_p = p WHERE half = '{n}'");
    let ran =
        scene.gives(&format!("{} UNION ALL {} ORDER BY q", half(0), half(1)), "20198 20199").await;
    ran.did_not_fire(Reuse);
    assert!(ran.report.declined.iter().any(|declined| declined.rewrite.kind == Reuse));
}

#[tokio::test]
async fn a_copys_having_meets_only_the_groups_that_its_where_leaves() {
    let setup = "CREATE TABLE t AS SELECT value % 10 AS k, CAST(value % 10 <> 7 AS INT) AS v FROM range(30000)";
    let sql = "SELECT count(k) FROM (SELECT k, sum(v) FROM t WHERE k <> 7 GROUP BY k HAVING 9000 / sum(v) > 0 \
        UNION ALL SELECT k, sum(v) FROM t GROUP BY k HAVING sum(v) >= 0)";
    Scene::new("", setup).await.gives(sql, "19").await.fired(Reuse);
}
