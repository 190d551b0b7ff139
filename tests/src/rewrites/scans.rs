use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::*;
use datafusion_aqe_bench::harness::*;
use tempfile::TempDir;

use super::aggregates::assert_fires;
use crate::providers::Changed;

/// Ways to write the same rows: with page indexes, with none, without statistics or dictionaries, and
/// with dictionaries that overflow.
const WRITERS: [&str; 4] = [
    "'format.statistics_enabled' 'page'",
    "'format.statistics_enabled' 'chunk'",
    "'format.statistics_enabled' 'none', 'format.dictionary_enabled' 'false'",
    "'format.dictionary_page_size_limit' '300', 'format.bloom_filter_on_write' 'true'",
];
const ROWS: &str = "SELECT value AS id, value * 1000003 AS sparse, nullif(value * 7919 % 5003, 5) AS k, \
    CASE value % 4000 WHEN 1 THEN CAST('NaN' AS DOUBLE) WHEN 2 THEN -0.0 ELSE value % 977 END AS f, \
    value / 2000 AS day, 'a path ' || value AS a, 'an agent ' || (value * 31) AS b, 'a host ' || (value % 7) AS c, \
    'a trace ' || (value * 37) AS d, 'an origin ' || (value * 41) AS e, \
    CAST(nullif(value % 977, 3) - 50.25 AS DECIMAL(15, 2)) AS price, CAST(value % 11 AS DECIMAL(5, 1)) AS rate FROM range(20000)";

/// `t` is one file of 20 row groups, sorted by `id`. `days` is the same rows in ten folders.
async fn files(written_with: &str) -> (SessionContext, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let ctx = session(&format!(
        "aqe.parallelism=2 execution.target_partitions=2 execution.batch_size=1024 aqe.small_plan_rows=0 {THRESHOLD_DIVISOR}=200"
    ));
    let path = folder.path().display();
    let options = format!(
        "OPTIONS ('format.max_row_group_size' 1000, 'format.data_page_row_count_limit' 100, 'format.write_batch_size' 100, {written_with})"
    );
    let statements = format!(
        "COPY ({ROWS}) TO '{path}/t.parquet' {options}; \
         COPY ({ROWS}) TO '{path}/days/' STORED AS PARQUET PARTITIONED BY (day) {options}; \
         CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{path}/t.parquet'; \
         CREATE EXTERNAL TABLE days (id BIGINT, k BIGINT, day INT) STORED AS PARQUET PARTITIONED BY (day) LOCATION '{path}/days/'; \
         CREATE TABLE wanted AS SELECT value / 10 * 9000 + value % 10 + 250 AS n FROM range(30)"
    );
    execute(&ctx, &statements).await;
    (ctx, folder)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_selective_filter_is_tested_before_the_other_columns_are_decoded() {
    let queries = [
        "SELECT * FROM t WHERE k = 4242",
        "SELECT * FROM t WHERE k = 4242 AND 100000 / (k + 1) > 9",
        "SELECT count(*), max(b), max(d), max(e), max(a) FROM t JOIN (SELECT k FROM t WHERE id < 5) few USING (k)",
    ];
    for writer in WRITERS {
        let (ctx, _folder) = files(writer).await;
        assert_fires(&ctx, RowFilter, "aqe.enable_row_filters", &queries).await;
        assert!(
            checked(&ctx, queries[0]).await.metric("DataSourceExec", "pushdown_rows_matched") < 10
        );
        checked(&ctx, "SELECT * FROM t WHERE id % 3 = 1").await.did_not_fire(RowFilter);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_gets_a_row_filter_only_if_statistics_leave_it_many_rows() {
    let sql = "SELECT * FROM t WHERE id = 4242";
    let (with_page_bounds, _folder) = files(WRITERS[0]).await;
    checked(&with_page_bounds, sql).await.did_not_fire(RowFilter);
    let (without_bounds, _folder) = files(WRITERS[2]).await;
    checked(&without_bounds, "SELECT * FROM t WHERE k = 4242").await.fired(RowFilter);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_filter_lets_a_batch_through_if_it_keeps_many_of_its_rows() {
    let (ctx, _folder) = files(WRITERS[0]).await;
    let ran =
        checked(&ctx, "SELECT * FROM t WHERE CASE WHEN id > 15000 THEN id % 2 ELSE k END = 1")
            .await;
    ran.fired(RowFilter);
    assert!(
        (14_000..16_000).contains(&ran.metric("DataSourceExec", "pushdown_rows_pruned")),
        "{}",
        ran.text()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cast_behind_a_row_filter_meets_only_the_rows_that_pass_it() {
    let (ctx, _folder) = files(WRITERS[0]).await;
    // Stock skips the cast since few rows of any batch pass, though in the last ones they are dense
    // enough for the row filter to let all through.
    let is_wanted = "CASE WHEN id > 18000 THEN id % 10 ELSE id % 400 END = 1";
    let sql = format!(
        "SELECT * FROM t WHERE {is_wanted} AND CAST(CASE WHEN sparse % 10 = 3 THEN '7' ELSE a END AS INT) = 7"
    );
    checked(&ctx, &sql).await.fired(RowFilter);
}

#[tokio::test(flavor = "multi_thread")]
async fn row_groups_and_pages_are_skipped_by_the_keys_themselves() {
    let queries = [
        "SELECT count(*), max(a) FROM t JOIN wanted ON id = n",
        "SELECT count(*), max(a) FROM t JOIN wanted ON sparse = n * 1000003",
    ];
    for (writer, rows_read) in WRITERS.into_iter().zip([300..600, 3000..3001]) {
        let (ctx, _folder) = files(writer).await;
        assert_fires(&ctx, KeyPruning, "aqe.enable_key_pruning", &queries).await;
        let ran = checked(&ctx, queries[0]).await;
        assert!(rows_read.contains(&figure(ran.fired(KeyPruning), "rows_read")));
        assert!(ran.fired(RuntimeFilter).to_string().contains("est_kept=0."), "{}", ran.text());
    }
    let (ctx, _folder) = files(WRITERS[2]).await;
    checked(&ctx, queries[0]).await.did_not_fire(KeyPruning);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_many_files_a_few_show_whether_keys_would_skip_any() {
    let (ctx, folder) = files(WRITERS[0]).await;
    let path = folder.path().join("many/").display().to_string();
    let statements = format!(
        "COPY (SELECT id, k, id / 60 AS part FROM t) TO '{path}' STORED AS PARQUET PARTITIONED BY (part); \
         CREATE EXTERNAL TABLE many (id BIGINT, k BIGINT, part INT) STORED AS PARQUET PARTITIONED BY (part) LOCATION '{path}'"
    );
    execute(&ctx, &statements).await;
    let by_id = checked(&ctx, "SELECT count(*), max(k) FROM many JOIN wanted ON id = n").await;
    assert!(figure(by_id.fired(KeyPruning), "rows_read") <= 6 * 60, "{}", by_id.text());
    let by_k = checked(&ctx, "SELECT count(*), max(id) FROM many JOIN wanted ON k = n").await;
    by_k.fired(RuntimeFilter);
    by_k.did_not_fire(KeyPruning);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_value_of_a_subquery_skips_folders_and_row_groups_and_stays_out_of_the_report() {
    let (ctx, _folder) = files(WRITERS[0]).await;
    let queries = [
        "SELECT count(*), sum(k) FROM days WHERE day = (SELECT max(day) FROM days)",
        "SELECT count(*), sum(k) FROM days WHERE id > (SELECT max(n) + 1000 FROM wanted)",
        "SELECT count(*) FROM days WHERE day < (SELECT max(day) FROM days WHERE k < 0) OR day = 3",
    ];
    assert_fires(&ctx, SubqueryPruning, "aqe.enable_subquery_pruning", &queries).await;
    assert_eq!(figure(checked(&ctx, queries[0]).await.fired(SubqueryPruning), "files_kept"), 1);
    let ran = checked(&ctx, queries[1]).await;
    assert!(
        ran.metric("DataSourceExec", "output_rows") < 2200 && !ran.text().contains(" 19259"),
        "{}",
        ran.text()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn subqueries_that_filter_one_table_differently_share_its_scan() {
    let (ctx, _folder) = files(WRITERS[0]).await;
    let sql = "SELECT (SELECT count(*) FROM t WHERE k < 900), (SELECT sum(100 / k) FROM t WHERE k BETWEEN 1 AND 50), \
               (SELECT avg(id) FROM t WHERE k > 4000), (SELECT sum(id) FROM t WHERE k < 0), (SELECT count(id) FROM t WHERE k < 0)";
    assert_eq!(figure(checked(&ctx, sql).await.fired(Reuse), "readers"), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_top_k_decodes_wide_rows_only_for_its_winners() {
    let queries = [
        "SELECT * FROM t WHERE id % 7 = 1 ORDER BY k DESC NULLS LAST, id LIMIT 5",
        "SELECT id, upper(a), b, d, e FROM t ORDER BY k DESC, id DESC LIMIT 2",
        "SELECT * FROM t ORDER BY k NULLS FIRST, id LIMIT 3 OFFSET 4",
        "SELECT * FROM t ORDER BY f DESC LIMIT 6",
        "SELECT *, id * 7919 % 20011 AS computed FROM t ORDER BY computed LIMIT 3",
    ];
    for writer in WRITERS {
        let (ctx, _folder) = files(writer).await;
        assert_fires(&ctx, LateFetch, "aqe.enable_late_fetch", &queries).await;
        checked(&ctx, "SELECT * FROM t WHERE id < 3 ORDER BY k LIMIT 5")
            .await
            .did_not_fire(LateFetch);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn text_is_tested_once_for_each_value_and_small_decimals_are_not_checked() {
    let (ctx, _folder) = files(WRITERS[3]).await;
    let decimals = |sql: &str| {
        let wide =
            "CAST(CASE WHEN id = 777 THEN 9223372036854775807 ELSE -id END AS DECIMAL(22, 1))";
        format!(
            "SELECT {sql} FROM (SELECT CAST(k AS DECIMAL(9, 3)) AS p, {wide} AS q FROM days JOIN wanted ON id % 10 = n - 250)"
        )
    };
    let queries = [
        "SELECT count(*), sum(id) FROM t WHERE upper(c) LIKE '%HOST 3%'",
        "SELECT count(*) FROM t WHERE a ~ '7.7$' AND k > 5 AND coalesce(nullif(c, 'a host 1'), 'x') ILIKE 'X'",
        "SELECT count(*), sum(k) FROM t WHERE c IN ('a host 1', 'a host 2', '', 'a host 5') AND k > 9 AND id % 50 < 2 AND b LIKE '%7' AND 90000 / (k + 1) > 20",
        "SELECT count(*) FROM t WHERE c <> 'a host 3' OR a = 'a path 3'",
        &decimals("p * (1 - q), q - p + 2.25, p * p"),
    ];
    assert_fires(&ctx, NarrowData, "aqe.enable_narrow_data", &queries).await;
    let lambda = "SELECT count(*) FROM t WHERE array_any_match(string_to_array(c, ' '), x -> x = '3') \
                  AND k < 4000 AND array_any_match([id, k], x -> x % 5 = day)";
    checked(&variant(&ctx, "sql_parser.dialect=duckdb"), lambda).await.fired(NarrowData);
    let overflows = run(&ctx, &decimals("q * q * q")).await;
    assert!(overflows.is_err_and(|error| format!("{error:#}").contains("verflow")));
}

#[tokio::test(flavor = "multi_thread")]
async fn small_decimals_are_widened_after_the_filter() {
    let (ctx, folder) = files(WRITERS[0]).await;
    let file = format!("'{}/prices.parquet'", folder.path().display());
    let prices = "SELECT k, price, rate FROM t ORDER BY k + id";
    execute(
        &ctx,
        &format!(
            "COPY ({prices}) TO {file}; CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION {file}"
        ),
    )
    .await;
    for sql in [
        "SELECT sum(price * rate), max(price) FROM p WHERE rate BETWEEN 2 AND 3.5 AND price < 100",
        "SELECT price, rate FROM p WHERE k < 900 AND rate < 9 AND price + 1 > 7 ORDER BY rate, price LIMIT 5",
        "SELECT count(*), min(p.price) FROM p JOIN wanted ON rate = n - 250 WHERE k < 900",
    ] {
        let ran = checked(&ctx, sql).await;
        assert!(
            ran.report.decisions.iter().any(|it| it.subject.starts_with("decimals read")),
            "{}",
            ran.text()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_keys_go_to_the_files_bloom_filters() {
    let (ctx, _folder) = files(WRITERS[3]).await;
    let sql = "SELECT count(*), max(a) FROM t JOIN (SELECT 'a trace ' || (n * 37) AS d FROM wanted WHERE n < 253) few USING (d)";
    let ran = checked(&variant(&ctx, "execution.parquet.pruning=false execution.parquet.enable_page_index=false aqe.enable_row_filters=false"), sql).await;
    ran.fired(RuntimeFilter);
    assert!(ran.metric("DataSourceExec", "output_rows") < 8000, "{}", ran.text());
}

/// A scan of one file with a deletion vector: of each ten rows, it leaves seven.
fn with_deletions(whole: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let source = whole.downcast_ref::<DataSourceExec>().unwrap().data_source();
    let mut scan = source.downcast_ref::<FileScanConfig>().unwrap().clone();
    let kept = RowSelection::from_consecutive_ranges((0..2000).map(|n| n * 10..n * 10 + 7), 20_000);
    let file =
        scan.file_groups[0].files()[0].clone().with_extension(ParquetRowSelection::new(kept));
    scan.file_groups = vec![FileGroup::new(vec![file])];
    Ok(DataSourceExec::from_data_source(scan))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_providers_own_row_selection_holds_under_every_rewrite_of_a_scan() {
    let (ctx, _folder) = files(WRITERS[0]).await;
    ctx.register_table(
        "live",
        Arc::new(Changed(ctx.table_provider("t").await.unwrap(), with_deletions)),
    )
    .unwrap();
    checked(&ctx, "SELECT * FROM live WHERE k = 4242").await.fired(RowFilter);
    checked(&ctx, "SELECT * FROM live ORDER BY k DESC NULLS LAST, id LIMIT 5")
        .await
        .fired(LateFetch);
    let joined = checked(&ctx, "SELECT id, a FROM live JOIN wanted ON id = n").await;
    joined.did_not_fire(KeyPruning);
    assert_eq!(joined.answer.rows.len(), 21);
}
