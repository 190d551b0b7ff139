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
        "SELECT raw.* FROM raw LEFT SEMI JOIN ids ON id = value",
        "SELECT * FROM raw ORDER BY id LIMIT 38000",
    ];
    let setup = "CREATE TABLE dim AS SELECT value AS key FROM range(100); \
        CREATE TABLE ids AS SELECT * FROM range(38000)";
    for pushes_down in [false, true] {
        let options = format!("execution.parquet.pushdown_filters={pushes_down}");
        let scene = Scene::new(&options, setup).await;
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

const EVERY_PLAN: &str = "aqe.small_plan_rows=0 sql_parser.dialect=duckdb";

#[tokio::test]
async fn nothing_that_tells_the_two_zeros_apart_crosses_a_group_key() {
    let setup = "CREATE TABLE t AS SELECT CAST(CASE value % 2 WHEN 0 THEN '0.0' ELSE '-0.0' END AS DOUBLE) AS f FROM range(2000); \
        CREATE TABLE z AS SELECT CAST('0.0' AS DOUBLE) AS f FROM range(3)";
    let scene = Scene::new(EVERY_PLAN, setup).await;
    let shared = "SELECT count(*) AS n FROM t WHERE TRY_CAST(f AS VARCHAR) NOT LIKE '-%' GROUP BY f \
        UNION ALL SELECT count(*) FROM t GROUP BY f ORDER BY n";
    scene.gives(shared, "1000 2000").await;
    let filtered = "SELECT sum(n) FROM (SELECT f, count(*) AS n FROM t GROUP BY f) a JOIN z ON 1 / a.f = 1 / z.f";
    scene.gives(filtered, "6000").await;
}

#[tokio::test]
async fn a_division_is_still_skipped_when_a_runtime_filter_leaves_few_rows_that_skip_it() {
    let setup = "CREATE TABLE t AS SELECT value % 100 AS c, CAST(value % 100 < 10 AS INT) AS z FROM range(3000); \
        CREATE TABLE pick AS SELECT value AS c FROM range(12)";
    let scene = Scene::new(EVERY_PLAN, setup).await;
    for (rows, expected) in [
        ("SELECT c FROM t GROUP BY c HAVING sum(z) <> 0 AND 1000 / sum(z) > 0", "10"),
        ("SELECT c FROM t WHERE z <> 0 AND 10 / z > 1", "300"),
        ("SELECT c FROM t WHERE z = 0 OR 10 / z > 99", "60"),
    ] {
        let sql = format!("SELECT count(*) FROM ({rows}) a JOIN pick USING (c)");
        scene.gives(&sql, expected).await.fired(RuntimeFilter);
    }
}

#[tokio::test]
async fn a_condition_stays_whole_when_reordering_leaves_its_join_without_keys() {
    let setup = "CREATE TABLE t AS SELECT value % 10 AS k, value AS v, make_array(value % 5) AS l FROM range(3000); \
        CREATE TABLE d AS SELECT value AS k, value % 3 AS g FROM range(10); \
        CREATE TABLE m AS SELECT value + 1 AS n FROM range(40)";
    let scene = Scene::new(EVERY_PLAN, setup).await;
    for (condition, expected) in [
        ("CASE WHEN n > 100 THEN 100 / v + g ELSE 0 END < n", "24000"),
        ("array_any_match(l, x -> x + g > 1 AND n > 3)", "11100"),
    ] {
        let sql = format!(
            "SELECT count(*) FROM m CROSS JOIN t JOIN d ON t.k = d.k AND d.k < 2 AND {condition}"
        );
        scene.gives(&sql, expected).await;
    }
}

#[tokio::test]
async fn a_division_does_not_sink_through_a_limit_once_an_empty_join_is_gone() {
    let setup = "CREATE TABLE t AS SELECT value AS k, value % 2 AS v, value AS w FROM range(2); \
        CREATE TABLE e AS SELECT value AS k FROM range(7)";
    let sql = "SELECT v, 100 / v + k + w FROM (SELECT * FROM t WHERE v <> 0 \
        AND NOT EXISTS (SELECT 1 FROM e WHERE e.k % 9 = 8 AND e.k = t.k) LIMIT 5000)";
    Scene::new(EVERY_PLAN, setup).await.gives(sql, "1,102").await;
}

#[tokio::test]
async fn a_filter_on_a_computed_column_keeps_apart_two_columns_of_one_name() {
    let setup = "CREATE TABLE a AS SELECT value AS j, value % 10 AS v FROM range(100); \
        CREATE TABLE b AS SELECT value AS j, 0 * value AS v FROM range(200)";
    // The repeated sum is computed in a projection. Stock pushes its filter into the one on `b`, and gives no row.
    let sql = "SELECT count(b.j), sum(b.v) FROM a JOIN b ON a.j + 1 = b.j AND a.v + b.v > (SELECT min(v) FROM a) \
        WHERE a.j < 90 AND b.j < 150 AND b.v + a.v > (SELECT max(v) + 4 FROM b)";
    Scene::new(EVERY_PLAN, setup).await.gives(sql, "45,0").await;
}

#[tokio::test]
async fn text_is_parsed_only_where_another_column_allows_it() {
    let setup = "CREATE TABLE a AS SELECT value AS k, value % 2 AS v FROM range(100); \
        CREATE TABLE b AS SELECT value AS k, value % 10 AS d, CASE value % 10 WHEN 0 THEN 'n/a' ELSE '1' END AS code FROM range(200)";
    let scene = Scene::new(EVERY_PLAN, setup).await;
    // DataFusion turns this CASE into an AND.
    for test in
        ["CASE WHEN d > 0 THEN CAST(code AS BIGINT) > v END", "d > v AND CAST(code AS BIGINT) > v"]
    {
        scene
            .gives(&format!("SELECT count(d) FROM a LEFT JOIN b ON a.k = b.k AND {test}"), "40")
            .await;
    }
}
