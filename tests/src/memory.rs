//! Joins that do not fit in the pool.

use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::{Broadcast, OutOfCore};
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::mock_cluster::on_mock_cluster;
use itertools::iproduct;

use crate::rewrites::every_join;

pub const POOL: usize = 1 << 20;
pub const OPTIONS: &str = "execution.batch_size=1024 aqe.parallelism=2";
/// With it on, the tested side of a semi join shrinks until it fits.
const LISTING_ALL_PAIRS: &str = "aqe.enable_distinct_keys=false";

pub async fn tables(ctx: &SessionContext, [left_key, right_key]: [&str; 2]) {
    for (name, key) in [("l", left_key), ("r", right_key)] {
        execute(&stock(ctx), &format!("CREATE OR REPLACE TABLE {name} AS SELECT {key} AS k, value * 7 % 1000 AS v FROM range(40000)")).await;
    }
}

pub const SPREAD_KEYS: [&str; 2] = ["nullif(value, 5) * 1000", "nullif(value + 9000, 9999) * 1000"];

async fn runs_out_of_core(ctx: &SessionContext, sql: &str) -> Ran {
    let ran = checked(ctx, sql).await;
    ran.fired(OutOfCore);
    assert_all_freed(ctx).await;
    ran
}

#[tokio::test(flavor = "multi_thread")]
async fn every_join_finishes_where_stock_runs_out_of_memory() {
    for (mode, is_fair) in iproduct!(MODES, [false, true]) {
        let ctx = session_on(pool(POOL, is_fair), &format!("{OPTIONS} aqe.mode={mode}"));
        tables(&ctx, SPREAD_KEYS).await;
        let others = [
            "SELECT count(*), sum(l.v) FROM l JOIN r ON (l.k IS NOT DISTINCT FROM r.k)",
            "SELECT count(*), sum(v) FROM l WHERE k NOT IN (SELECT k FROM r WHERE k IS NOT NULL)",
        ];
        for sql in every_join().iter().map(String::as_str).chain(others) {
            runs_out_of_core(&ctx, sql).await;
        }
        let stock_error =
            run(&variant(&ctx, "aqe.enabled=false"), &every_join()[0]).await.err().unwrap();
        assert!(stock_error.to_string().contains("Resources exhausted"), "{stock_error}");
        assert!(
            checked(&ctx, "SELECT k FROM l WHERE k NOT IN (SELECT k FROM r)")
                .await
                .answer
                .rows
                .is_empty()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_single_key_larger_than_the_pool_is_joined_on_either_side() {
    let ctx = session_on(pool(POOL, false), &format!("{OPTIONS} {LISTING_ALL_PAIRS}"));
    let key = |hot, rare| {
        format!("CASE WHEN value % 10 > 0 THEN {hot} WHEN value = 0 THEN {rare} ELSE value END")
    };
    tables(&ctx, [&key(-1, -2), &key(-2, -1)]).await;
    for sql in every_join() {
        runs_out_of_core(&ctx, &sql).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_too_large_on_both_sides_is_joined_a_piece_at_a_time() {
    let ctx = session_on(pool(POOL, false), OPTIONS);
    let wide =
        "SELECT value / 300 AS k, value AS v, repeat('x', 4000 + value) AS text FROM range(320)";
    let ctx = variant(&ctx, "execution.batch_size=8 aqe.small_plan_rows=0");
    execute(&stock(&ctx), &format!("CREATE TABLE l AS {wide}; CREATE TABLE r AS {wide}")).await;
    let on = "l.k = r.k AND l.v - r.v > 290";
    let both = |kind| {
        format!(
            "SELECT count(*), sum(length(l.text)), sum(length(r.text)) FROM l {kind} JOIN r ON {on}"
        )
    };
    // The condition reads the text, so that both sides are wide.
    let matched = format!("EXISTS (SELECT 1 FROM r WHERE {on} AND l.text > r.text)");
    let tests = [matched.clone(), format!("NOT {matched}"), format!("{matched} OR v % 7 = 0")];
    let left = tests.map(|test| format!("SELECT count(*), sum(v) FROM l WHERE {test}"));
    for sql in ["INNER", "LEFT", "RIGHT", "FULL"].map(both).into_iter().chain(left) {
        let ran = runs_out_of_core(&ctx, &sql).await;
        assert!(ran.text().contains("indivisible"), "{sql}\n{}", ran.report);
    }
}

#[tokio::test]
async fn keys_that_are_mostly_null_are_spread_for_every_type_of_join() {
    let ctx = session_on(pool(POOL, false), &format!("{OPTIONS} {LISTING_ALL_PAIRS}"));
    tables(&ctx, ["CASE WHEN value % 10 = 0 THEN value END"; 2]).await;
    for sql in every_join() {
        let ran = runs_out_of_core(&variant(&ctx, "aqe.enable_runtime_filters=false"), &sql).await;
        assert!(!ran.text().contains("indivisible"), "{}", ran.report);
    }
}

#[tokio::test]
async fn wide_nested_and_dictionary_rows_survive_the_disk() {
    let ctx = session_on(pool(2 * POOL, false), "execution.batch_size=128 aqe.parallelism=2");
    let text = "arrow_cast(repeat('x', 100) || value, 'Utf8View')";
    let rows = format!(
        "SELECT value AS k, [{text}] AS list, named_struct('t', {text}) AS item, arrow_cast('d' || (value % 9), 'Dictionary(Int32, Utf8)') AS d FROM range(8000)"
    );
    execute(&stock(&ctx), &format!("CREATE TABLE t AS {rows}")).await;
    runs_out_of_core(&ctx, "SELECT * FROM t a JOIN t b ON a.k = b.k + 1").await;
}

#[tokio::test]
async fn tables_that_fit_alone_but_not_together_share_one_budget() {
    let ctx = session_on(pool(5 * POOL, false), OPTIONS);
    tables(&ctx, SPREAD_KEYS).await;
    let alone = checked(&ctx, "SELECT sum(l.v + r.v) FROM l JOIN r USING (k)").await;
    assert!(
        alone.report.stages.iter().all(|stage| !stage.shuffled),
        "a build that fits pays nothing"
    );
    let joins: String = (1..6).map(|n| format!(" LEFT JOIN r r{n} ON l.k = r{n}.k")).collect();
    let together = checked(
        &ctx,
        &format!("SELECT sum(l.v + r1.v + r2.v + r3.v + r4.v + r5.v) FROM l {joins}"),
    )
    .await;
    assert!(together.report.stages.iter().any(|stage| stage.shuffled));
}

#[tokio::test]
async fn a_join_makes_do_with_what_other_queries_leave() {
    for is_fair in [false, true] {
        let ctx = session_on(pool(100 * POOL, is_fair), OPTIONS);
        tables(&ctx, SPREAD_KEYS).await;
        checked(&ctx, &every_join()[0]).await.fired(Broadcast);
        let other = MemoryConsumer::new("another query").register(&ctx.runtime_env().memory_pool);
        other.try_grow(99 * POOL).unwrap();
        checked(&ctx, &every_join()[0]).await.fired(OutOfCore);
    }
}

#[tokio::test]
async fn stages_spill_past_their_own_cap_when_the_pool_is_unbounded() {
    let ctx = session("aqe.mode=staged aqe.stage_memory_limit=100KB aqe.broadcast_threshold=0");
    tables(&ctx, SPREAD_KEYS).await;
    let ran = checked(&ctx, &every_join()[0]).await;
    assert!(
        ran.report
            .stages
            .iter()
            .all(|stage| stage.bytes - stage.spilled_bytes <= 100 << 10 && stage.spilled_bytes > 0)
    );
    assert_all_freed(&ctx).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_that_would_fill_the_pool_is_sorted_a_few_partitions_at_a_time() {
    let options = format!("{OPTIONS} execution.sort_spill_reservation_bytes=65536");
    let ctx = session_on(pool(POOL, false), &options);
    tables(&ctx, SPREAD_KEYS).await;
    let ranked =
        "SELECT rank() OVER (PARTITION BY l.v ORDER BY l.k) AS place FROM l LEFT JOIN r USING (k)";
    let ran = runs_out_of_core(&ctx, &format!("SELECT sum(place) FROM ({ranked})")).await;
    let mut decisions = ran.report.decisions.iter();
    assert!(
        decisions.any(|d| d.kind == OutOfCore && d.subject.contains("Window")),
        "{}",
        ran.report
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_without_keys_that_does_not_fit_finds_the_rows_without_a_partner() {
    let ctx = session_on(pool(300_000, false), "aqe.small_plan_rows=0 aqe.enable_fall_back=false");
    set(&ctx, "execution.batch_size=4");
    let rows = "SELECT value AS v, repeat('x', 3000) || value AS s FROM range(100)";
    execute(&stock(&ctx), &format!("CREATE TABLE t AS {rows}")).await;
    for kind in ["LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"] {
        let sql = format!("SELECT a.v FROM t a {kind} JOIN t b ON a.v > b.v + 90 AND a.s <> b.s");
        checked(&ctx, &sql).await.fired(OutOfCore);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_without_keys_that_fits_never_spills_however_datafusion_counts_its_rows() {
    // Each column of a batch from disk is counted as large as the whole batch.
    let options = "aqe.mode=staged aqe.stage_memory_limit=0 aqe.enable_fall_back=false \
        aqe.min_partition_size=1 aqe.client_stage_rows=0 execution.batch_size=4";
    let columns = (0..12).map(|n| format!("value + {n} AS c{n}")).collect::<Vec<_>>().join(", ");
    let ctx = session_on(pool(300_000, false), options);
    let free = session(options);
    for (ctx, (name, rows)) in iproduct!([&ctx, &free], [("few", 15), ("many", 60)]) {
        let rows = format!("SELECT {columns}, repeat('x', 3000) || value AS s FROM range({rows})");
        execute(&stock(ctx), &format!("CREATE TABLE {name} AS {rows}")).await;
    }
    let cluster = on_mock_cluster(free, Some(300_000)).await.unwrap();
    let kinds = ["LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI", "RIGHT SEMI", "RIGHT ANTI"];
    for (ctx, kind) in iproduct!([&ctx, &cluster], kinds) {
        let on = "a.c0 > b.c0 + 5 AND a.s <> b.s";
        let sql = format!("SELECT * FROM few a {kind} JOIN many b ON {on}");
        let ran = checked(ctx, &sql).await;
        assert!(ran.text().contains("NestedLoopJoinExec"), "{}", ran.text());
        assert_eq!(ran.metric("NestedLoopJoinExec", "spill_count"), 0, "{kind}");
    }
}
