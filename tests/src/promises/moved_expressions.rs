use datafusion_aqe::DecisionKind::RuntimeFilter;
use itertools::iproduct;

use super::*;

#[tokio::test]
async fn a_key_that_can_fail_is_computed_only_on_the_rows_that_its_guard_leaves() {
    let rows = "SELECT value AS id, value % 1000 AS k, CASE WHEN value < 38000 THEN 1 ELSE 0 END AS d, \
        CASE WHEN value < 38000 THEN CAST(value % 1000 AS VARCHAR) ELSE 'n/a' END AS code FROM range(40000)";
    let guards = [
        "SELECT * FROM raw WHERE d <> 0",
        "SELECT id, k, d, code FROM raw GROUP BY id, k, d, code HAVING sum(d) > 0",
        "SELECT raw.* FROM raw LEFT SEMI JOIN range(38000) ON id = value",
        "SELECT * FROM raw ORDER BY id LIMIT 38000",
    ];
    for pushes_down in [false, true] {
        let options = format!("execution.parquet.pushdown_filters={pushes_down}");
        let scene =
            Scene::new(&options, "CREATE TABLE dim AS SELECT value AS key FROM range(100)").await;
        scene.parquet("raw", rows, 50_000).await;
        for (guard, key) in iproduct!(guards, ["CAST(code AS BIGINT)", "k / d"]) {
            let sql = format!(
                "SELECT count(id) FROM (SELECT id, {key} AS key FROM ({guard})) e JOIN dim USING (key)"
            );
            scene.gives(&sql, "3800").await.fired(RuntimeFilter);
        }
    }
}

#[tokio::test]
async fn a_division_stays_above_a_condition_that_reordering_made_a_filter() {
    let setup = "CREATE TABLE a AS SELECT value AS k, value % 10 AS x FROM range(30000); \
        CREATE TABLE b AS SELECT value AS k, value % 7 AS y, value AS unused FROM range(700)";
    let sql = "SELECT count(x), count(y), count(z) FROM (SELECT x, y, 100 / (x - y) AS z \
        FROM a JOIN b ON a.k = b.k AND x <> y LEFT JOIN range(5) r ON r.value = a.k)";
    Scene::new("", setup).await.gives(sql, "630,630,630").await;
}

#[tokio::test]
async fn a_lambda_finds_its_parameters_wherever_it_is_moved() {
    let setup = "CREATE TABLE a AS SELECT value AS k, make_array(value % 5, value % 11) AS l FROM range(30000); \
        CREATE TABLE b AS SELECT value AS k, value % 10 AS w FROM range(900)";
    let scene = Scene::new("sql_parser.dialect=duckdb", setup).await;
    let expected = (0..900).filter(|k| (k % 5).max(k % 11) > k % 10).count().to_string();
    let test = "array_any_match(l, e -> e > w)";
    let nested = "array_any_match(l, e -> array_any_match(make_array(w), f -> e > f))";
    for condition in [test, nested] {
        for sql in [
            format!("SELECT count(*) FROM a LEFT JOIN b USING (k) WHERE {condition}"),
            format!("SELECT count(*) FROM a JOIN b ON a.k = b.k AND {condition}"),
            format!("SELECT count(w) FROM b RIGHT JOIN a ON a.k = b.k AND {condition}"),
            format!(
                "SELECT sum(CAST(m AS INT)) FROM (SELECT {condition} AS m FROM a JOIN b USING (k))"
            ),
        ] {
            scene.gives(&sql, &expected).await;
        }
    }
}
