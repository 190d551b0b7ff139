use datafusion_aqe::DecisionKind::{Broadcast, OutOfCore, Swap};
use datafusion_aqe::{AdaptiveReports, QueryStatus, StaticReason};

use super::*;

#[tokio::test]
async fn a_dictionary_with_one_byte_keys_does_not_stop_a_join_from_being_adapted() {
    for (key, values) in [("UInt8", "Utf8View"), ("Int8", "Utf8")] {
        let tag = format!(
            "arrow_cast(arrow_cast('v' || (value % 100), 'Dictionary({key}, Utf8)'), 'Dictionary({key}, {values})')"
        );
        let setup = format!(
            "SET datafusion.execution.batch_size = 60000; \
            CREATE TABLE tagged AS SELECT value AS k, {tag} AS c FROM range(60000); \
            SET datafusion.execution.batch_size = 8192; \
            CREATE TABLE keys AS SELECT value * 7919 % 100000 AS k FROM range(200000)"
        );
        let scene = Scene::new("", &setup).await;
        let ran = scene
            .gives("SELECT count(c), max(c) FROM tagged JOIN keys USING (k)", "120000,v99")
            .await;
        ran.fired(Broadcast);
        // A column that is only filtered by is in no danger.
        let filtered = "SELECT count(*) FROM keys JOIN tagged USING (k) WHERE c = 'v7'";
        scene.gives(filtered, "1200").await.fired(Swap);
    }
}

#[tokio::test]
async fn a_run_end_column_is_null_in_rows_without_a_partner() {
    let setup = "CREATE TABLE t AS SELECT value AS v FROM range(100000); \
        CREATE TABLE r AS SELECT value AS k, arrow_cast('v' || (value / 100), \
        'RunEndEncoded(\"run_ends\": non-null Int32, \"values\": Utf8)') AS c FROM range(50000)";
    let scene = Scene::new("", setup).await;
    let sql = "SELECT t.v, r.k, c FROM (SELECT v FROM t WHERE v % 997 = 0) t \
        LEFT JOIN (SELECT * FROM r WHERE k < 20) r ON t.v = r.k ORDER BY 1 DESC LIMIT 2";
    let ran = scene.gives(sql, "99700,NULL,NULL 98703,NULL,NULL").await;
    assert_eq!(ran.report.status, QueryStatus::Finished);
    assert!(ran.plan.schema().field(2).data_type().to_string().starts_with("RunEndEncoded"));
}

#[tokio::test]
async fn a_few_very_long_rows_are_not_a_small_plan() {
    let scene = Scene::new("", "").await;
    let rows = "SELECT value AS k, repeat(md5(CAST(value AS VARCHAR)), 1024) AS s FROM range(600)";
    scene.parquet("long", rows, 20).await;
    scene.execute("SET datafusion.runtime.memory_limit = '8M'").await;
    let sql = "SELECT count(a.s < b.s) FROM long a JOIN long b ON a.k = b.k + 1";
    scene.gives(sql, "599").await.fired(OutOfCore);
}

#[tokio::test]
async fn tables_that_were_filled_a_row_at_a_time_are_small() {
    let scene = Scene::new("", "CREATE TABLE t (k INT, s VARCHAR)").await;
    for k in 0..10 {
        scene.execute(&format!("INSERT INTO t VALUES ({k}, 'row {k}')")).await;
    }
    let joins = (1..40).map(|n| format!("JOIN t t{n} ON t{n}.s = t0.s")).join(" ");
    let ran = run(&scene.ctx, &format!("SELECT count(*) FROM t t0 {joins}")).await.unwrap();
    assert_eq!(rows_of(&ran), "10");
    assert_eq!(
        scene.ctx.adaptive_report(&ran.plan).status,
        QueryStatus::Static(StaticReason::Small)
    );
}
