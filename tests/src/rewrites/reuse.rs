use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::Reuse;
use datafusion_aqe_bench::harness::*;

async fn ledger(options: &str) -> (SessionContext, tempfile::TempDir) {
    let (ctx, folder) = (session(options), tempfile::tempdir().unwrap());
    let file = folder.path().join("ledger.parquet");
    let rows = "SELECT value % 101 AS account, value % 6 AS year, value % 13 AS paid, value % 17 AS owed FROM range(30000)";
    execute(
        &ctx,
        &format!(
            "COPY ({rows}) TO '{0}'; CREATE EXTERNAL TABLE ledger STORED AS PARQUET LOCATION '{0}'",
            file.display()
        ),
    )
    .await;
    (ctx, folder)
}

const YEARLY: &str = "WITH y AS (SELECT account, year, sum(paid) AS paid, sum(owed) AS owed FROM ledger GROUP BY 1, 2)";

#[tokio::test]
async fn copies_that_are_equal_or_differ_in_filters_or_columns_scan_their_table_once() {
    let uses = [
        "SELECT count(*) FROM y a JOIN y b ON a.paid = b.paid",
        "SELECT count(*), sum(a.paid - b.paid) FROM y a JOIN y b USING (account) WHERE a.year >= 1 AND b.year >= 2",
        "SELECT sum(a.paid), sum(b.owed) FROM y a JOIN y b USING (account)",
        "SELECT account, year FROM y WHERE paid = (SELECT max(paid) FROM y)",
        "SELECT paid FROM y UNION ALL SELECT owed FROM y",
    ];
    for (mode, query) in itertools::iproduct!(MODES, uses) {
        let ((ctx, _folder), sql) =
            (ledger(&format!("aqe.mode={mode}")).await, format!("{YEARLY} {query}"));
        let ran = checked(&ctx, &sql).await;
        assert_eq!(figure(ran.fired(Reuse), "readers"), 2);
        assert_eq!(ran.metric("DataSourceExec", "output_rows"), 30_000, "{}", ran.text());
        checked(&variant(&ctx, "aqe.enable_stage_reuse=false"), &sql).await.did_not_fire(Reuse);
    }
}

#[tokio::test]
async fn volatile_copies_are_not_shared() {
    let (ctx, _folder) = ledger("").await;
    let sql = "WITH r AS (SELECT account, sum(random()) AS x FROM ledger GROUP BY 1) SELECT count(*) FROM r a JOIN r b ON a.x = b.x";
    checked(&ctx, sql).await.did_not_fire(Reuse);
}

#[tokio::test]
async fn sources_that_only_print_alike_are_not_shared() {
    let (ctx, folder) = ledger("").await;
    let csv = folder.path().join("numbers.csv");
    std::fs::write(&csv, "1\n2\n".repeat(20_000)).unwrap();
    for (name, has_header, step) in [("a", true, 2), ("b", false, 3)] {
        let options = format!("LOCATION '{}' OPTIONS ('has_header' '{has_header}')", csv.display());
        execute(&ctx, &format!("CREATE EXTERNAL TABLE csv_{name} (k INT) STORED AS CSV {options}; CREATE TABLE memory_{name} AS SELECT value % {step} AS k FROM range(20000)")).await;
    }
    for kind in ["csv", "memory"] {
        let sql = format!(
            "SELECT * FROM (SELECT k, count(*) FROM {kind}_a GROUP BY k) a JOIN (SELECT k, count(*) FROM {kind}_b GROUP BY k) b USING (k)"
        );
        checked(&variant(&ctx, "aqe.small_plan_rows=0"), &sql).await.did_not_fire(Reuse);
    }
}

#[tokio::test]
async fn a_copys_division_never_meets_the_rows_of_the_other_copy() {
    let (ctx, _folder) = ledger("").await;
    let sql = "SELECT * FROM (SELECT year, sum(60 / year) FROM ledger WHERE year > 0 GROUP BY 1) a \
        JOIN (SELECT year, sum(paid) FROM ledger WHERE year < 5 GROUP BY 1) b USING (year)";
    checked(&ctx, sql).await.did_not_fire(Reuse);
}

#[tokio::test]
async fn a_copy_inside_a_subquery_does_not_wait_for_that_subquery() {
    let (ctx, _folder) = ledger("").await;
    let sql = "WITH c AS (SELECT account, paid, count(*) AS n FROM ledger WHERE paid >= (SELECT min(owed) FROM ledger) GROUP BY 1, 2) \
        SELECT count(*) FROM c WHERE n >= (SELECT max(n) FROM c)";
    assert!(checked(&variant(&ctx, "aqe.mode=staged"), sql).await.report.stages.len() > 2);
}
