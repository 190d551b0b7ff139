use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::*;
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::mock_cluster::on_mock_cluster;

use super::aggregates::{assert_fires, tables};
use super::every_join_on;

const IN_RANGE: &str = "r.lo <= l.v AND l.v < r.hi";
const EITHER_KEY: &str = "(l.k = r.lo OR l.v = r.v)";

/// `l` has 3,000 points. `r` has 600 intervals: short, empty, reversed, open and a few very long.
async fn intervals(options: &str) -> SessionContext {
    let ctx = session(&format!(
        "aqe.parallelism=2 execution.target_partitions=2 execution.batch_size=256 aqe.small_plan_rows=0 \
         {THRESHOLD_DIVISOR}=100 {options}"
    ));
    let tables = "CREATE TABLE l AS SELECT value AS id, nullif(value % 7, 3) AS k, nullif(value * 7919 % 4001, 9) AS v FROM range(3000); \
         CREATE TABLE r AS SELECT nullif(value % 9, 4) AS k, value * 31 % 997 AS v, nullif(value * 5 + 1000, 1010) AS lo, \
         nullif(value * 5 + 998 + value % 11 + CASE WHEN value % 200 = 150 THEN 900 ELSE 0 END, 1033) AS hi FROM range(600)";
    execute(&ctx, tables).await;
    ctx
}

fn count_on(condition: &str) -> String {
    format!("SELECT count(*), sum(l.v), sum(r.v) FROM l JOIN r ON {condition}")
}

#[tokio::test(flavor = "multi_thread")]
async fn every_join_on_a_range_or_an_or_lists_few_pairs_whichever_side_is_held() {
    let ctx = intervals("").await;
    let keyed = format!("l.k = r.k AND {IN_RANGE}");
    for options in ["", "optimizer.join_reordering=false aqe.broadcast_threshold=0"] {
        for (kind, on) in [(RangeJoin, IN_RANGE), (RangeJoin, &keyed), (OrJoin, EITHER_KEY)] {
            for sql in every_join_on(on) {
                let ran = checked(&variant(&ctx, options), &sql).await;
                ran.fired(kind);
                assert!(
                    (1..9000).contains(&ran.metric("IndexJoinExec", "listed_pairs")),
                    "{}",
                    ran.text()
                );
            }
        }
    }
    assert_fires(&ctx, RangeJoin, "aqe.enable_range_join", &[&count_on(IN_RANGE)]).await;
    assert_fires(&ctx, OrJoin, "aqe.enable_or_join", &[&count_on(EITHER_KEY)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_repeat_too_far_apart_for_a_sample_are_counted() {
    let ctx = intervals("").await;
    // Twelve versions of each key, one round of all keys after another.
    let tables = "CREATE TABLE versions AS SELECT 'k' || (value % 5003) AS k, value / 5003 * 10 AS lo, value / 5003 * 10 + 10 AS hi FROM range(60036); \
         CREATE TABLE facts AS SELECT 'k' || (value * 7919 % 5003) AS k, value % 120 AS v FROM range(150000)";
    execute(&ctx, tables).await;
    let sql =
        "SELECT count(*), sum(lo) FROM facts f JOIN versions r ON f.k = r.k AND lo <= v AND v < hi";
    for options in ["", "aqe.broadcast_threshold=0 aqe.enable_runtime_filters=false"] {
        let ran = checked(&variant(&ctx, options), sql).await;
        ran.fired(RangeJoin);
        assert_eq!(ran.metric("IndexJoinExec", "listed_pairs"), 150_000);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bands_and_overlaps_of_every_type_are_searched_up_to_the_types_limits() {
    let ctx = intervals("").await;
    for of in [
        "# + 9223372036854773000",
        "CAST(# AS DECIMAL(30, 2)) + 1000000000000000000",
        "CASE WHEN # % 500 = 0 THEN CAST('NaN' AS DOUBLE) ELSE (# - 2005) * -0.5 END",
        "CAST(CAST(# AS INT) AS DATE)",
        "to_timestamp_seconds(#)",
    ] {
        let [v, next, lo, hi] = ["l.v", "(l.v + 2)", "r.lo", "r.hi"].map(|it| of.replace('#', it));
        let overlap = format!(
            "SELECT count(*), count(r.v) FROM l LEFT JOIN r ON {lo} < {next} AND {v} <= {hi}"
        );
        let ran = checked(&ctx, &overlap).await;
        ran.fired(RangeJoin);
    }
    let band = "to_timestamp(l.v) BETWEEN to_timestamp(r.v) - INTERVAL '2 seconds' AND to_timestamp(r.v) + INTERVAL '1 second'";
    let guarded = "l.k = r.k AND r.v <> 0 AND l.v BETWEEN r.lo AND r.lo + 900 / r.v";
    for on in [band, guarded, "r.lo <= l.v AND l.v < r.lo + abs(r.k)"] {
        checked(&ctx, &count_on(on)).await.fired(RangeJoin);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_that_stays_a_nested_loop_says_so_with_its_pairs() {
    let ctx = intervals("").await;
    let tiny = "SELECT count(*) FROM range(9) l JOIN range(9) r ON l.value < r.value";
    for (sql, pairs, reason) in [
        (count_on("l.v + r.v = 7"), 1_800_000, "no range or equality"),
        (count_on("l.v > r.v"), 1_800_000, "too many of its pairs"),
        (count_on("l.v + random() / 2 BETWEEN r.lo AND r.hi + 0.7"), 1_800_000, "as written"),
        (tiny.to_owned(), 81, "few others"),
    ] {
        let ran = checked(&ctx, &sql).await;
        ran.did_not_fire(RangeJoin);
        let stays =
            ran.report.declined.iter().find(|it| it.rewrite.subject.contains("nested loop"));
        let stays = stays.unwrap_or_else(|| panic!("{}", ran.text()));
        assert_eq!(figure(&stays.rewrite, "est_pairs"), pairs);
        assert!(stays.reason.contains(reason), "{stays}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_extreme_over_an_inequality_takes_one_partner_for_each_row() {
    let ctx = intervals("").await;
    let queries = [
        "SELECT l.id, max(r.lo) FROM l JOIN r ON r.k = l.k AND r.lo <= l.v GROUP BY l.id",
        "SELECT r.v, r.k, min(l.v), max(r.hi) FROM r LEFT JOIN l ON l.k = r.k AND l.v > r.lo GROUP BY 1, 2",
        "SELECT l.id, max(r.lo) FROM l LEFT JOIN r ON r.lo < l.v AND r.v % 3 = l.k % 3 + r.k * 0 GROUP BY l.id",
        "SELECT r.hi, max(l.v) FROM l JOIN r ON l.v <= r.lo AND l.id <> r.v GROUP BY r.hi",
    ];
    assert_fires(&ctx, FirstMatch, "aqe.enable_first_match", &queries).await;
    assert!(checked(&ctx, queries[0]).await.metric("IndexJoinExec", "listed_pairs") <= 3000);
    for calls in [
        "max(r.lo), count(*)",
        "min(r.lo)",
        "max(r.lo), max(r.v)",
        "max(-r.lo)",
        "max(r.lo) FILTER (WHERE r.lo % 2 = 0)",
    ] {
        let sql = format!(
            "SELECT l.id, {calls} FROM l JOIN r ON r.k = l.k AND r.lo <= l.v GROUP BY l.id"
        );
        checked(&ctx, &sql).await.did_not_fire(FirstMatch);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn exists_and_in_test_one_row_for_each_key() {
    let ctx = intervals("").await;
    let mut queries = vec![
        "SELECT count(*) FROM l WHERE k IN (SELECT k FROM r)".to_owned(),
        "SELECT count(*) FROM l WHERE k NOT IN (SELECT k FROM r WHERE k > 1)".to_owned(),
    ];
    for on in
        ["l.k = r.k", "l.k = r.k AND l.v < r.v", "l.k = r.k AND l.k + 1 <> r.k * 2", "l.v >= r.hi"]
    {
        queries.extend(every_join_on(on).into_iter().skip(4));
    }
    let queries: Vec<_> = queries.iter().map(String::as_str).collect();
    assert_fires(&ctx, DistinctKeys, "aqe.enable_distinct_keys", &queries).await;
    checked(&ctx, "SELECT count(*) FROM l WHERE v IN (SELECT lo FROM r)")
        .await
        .did_not_fire(DistinctKeys);

    let other = "SELECT count(*) FROM l WHERE EXISTS (SELECT 1 FROM r WHERE l.k = r.k AND (l.id + r.v) % 2 = 0)";
    let ran = checked(&ctx, other).await;
    ran.fired(FirstMatch);
    assert!(ran.metric("IndexJoinExec", "listed_pairs") < 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_join_runs_before_a_join_that_multiplies_rows_and_filters_its_scan() {
    let (ctx, _folder) = tables("").await;
    let sql = "SELECT count(*) FROM t JOIN (SELECT k % 3 AS few FROM d) many USING (few) \
               JOIN (SELECT n * 3 AS lo FROM d WHERE k < 30) r ON t.id BETWEEN lo AND lo + 1";
    let ran = checked(&ctx, sql).await;
    ran.fired(Reorder);
    assert_eq!(ran.metric("IndexJoinExec", "listed_pairs"), 120);
    assert!(ran.fired(RuntimeFilter).subject.contains("span"), "{}", ran.text());
}

#[tokio::test(flavor = "multi_thread")]
async fn indexed_joins_run_on_a_cluster() {
    let ctx = on_mock_cluster(intervals("aqe.client_stage_rows=0").await, None).await.unwrap();
    let keyed = format!("l.k = r.k AND {IN_RANGE}");
    for (kind, on) in [(RangeJoin, IN_RANGE), (RangeJoin, &keyed), (OrJoin, EITHER_KEY)] {
        for sql in every_join_on(on) {
            checked(&ctx, &sql).await.fired(kind);
        }
    }
    checked(&ctx, "SELECT count(*) FROM l WHERE k IN (SELECT k FROM r)").await.fired(DistinctKeys);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_that_does_not_fit_is_built_a_piece_at_a_time() {
    let (tables, options) =
        (intervals("").await, format!("aqe.small_plan_rows=0 {THRESHOLD_DIVISOR}=100"));
    let ctx = session_on(
        pool(60_000, false),
        &format!("execution.target_partitions=2 execution.batch_size=64 {options}"),
    );
    for name in ["l", "r"] {
        ctx.register_table(name, tables.table_provider(name).await.unwrap()).unwrap();
    }
    for (kind, on) in [(RangeJoin, IN_RANGE), (OrJoin, EITHER_KEY)] {
        for sql in every_join_on(on) {
            let (ran, expected) = (run(&ctx, &sql).await.unwrap(), checked(&tables, &sql).await);
            ran.fired(kind);
            ran.fired(OutOfCore);
            assert_eq!(ran.answer, expected.answer, "{sql}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_condition_on_marks_is_not_taken_for_a_join() {
    let ctx = intervals("").await;
    for test in ["id IN (SELECT v FROM r) OR v IN (SELECT lo FROM r)", "v > ALL (SELECT v FROM r)"]
    {
        let ran = checked(&ctx, &format!("SELECT count(*) FROM l WHERE {test}")).await;
        assert!(!ran.report.fell_back && !ran.report.decisions.is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_extremes_of_a_tested_side_are_not_taken_from_statistics() {
    let (ctx, _folder) = tables("aqe.small_plan_rows=0").await;
    let sql = "SELECT count(*) FROM (SELECT CAST(n AS TEXT) AS y FROM d) a WHERE EXISTS \
               (SELECT 1 FROM (SELECT CAST(n AS TEXT) AS z FROM d) b WHERE a.y < b.z)";
    checked(&ctx, sql).await.fired(DistinctKeys);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_is_declined_where_it_would_list_as_many_pairs() {
    let ctx = intervals("").await;
    for sql in [
        count_on("l.k = r.k AND (l.k = r.lo OR r.hi > l.k AND r.lo > l.k)"),
        "SELECT count(*) FROM l WHERE EXISTS (SELECT 1 FROM r WHERE l.k = r.k AND l.id + r.v = 7)".to_owned(),
        count_on(&format!("l.k + 100 = r.k AND {IN_RANGE}")),
        "SELECT count(*) FROM l WHERE NOT EXISTS (SELECT 1 FROM r WHERE l.v > r.v AND l.id + r.v < 0)".to_owned(),
    ] {
        assert_eq!(checked(&ctx, &sql).await.metric("IndexJoinExec", "listed_pairs"), 0, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_on_several_keys_finds_its_pairs_by_one_that_is_counted_unique() {
    let (ctx, _folder) = tables("").await;
    let changed = "(SELECT id, label, CASE WHEN id % 9 = 0 THEN NULL ELSE v END AS v FROM t)";
    let queries = [
        format!("SELECT id, label, v FROM t EXCEPT SELECT * FROM {changed}"),
        format!("SELECT id, label, v FROM t INTERSECT SELECT * FROM {changed}"),
        format!("SELECT t.id, c.v FROM t FULL JOIN {changed} c ON t.v = c.v AND t.id = c.id"),
        "SELECT a.id, b.price FROM t a JOIN t b ON a.run = b.id AND a.few = b.few".to_owned(),
    ];
    let queries = queries.each_ref().map(String::as_str);
    assert_fires(&ctx, UniqueKey, "aqe.enable_unique_key", &queries[..3]).await;
    checked(&ctx, queries[3]).await;

    // Its range and its first rows look unique.
    execute(&ctx, "CREATE TABLE late AS SELECT CASE WHEN id BETWEEN 19000 AND 19010 THEN 7 ELSE id END AS id, few FROM t").await;
    let sql = "SELECT count(*) FROM late a JOIN late b USING (id, few)";
    checked(&ctx, sql).await.did_not_fire(UniqueKey);
}
