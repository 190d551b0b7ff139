use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::{self, *};
use datafusion_aqe_bench::harness::*;
use tempfile::TempDir;

/// `t` and `d` as Parquet, with thresholds that make 20,000 rows large. `run` is sorted.
pub async fn tables(options: &str) -> (SessionContext, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let ctx = session(&format!(
        "aqe.parallelism=2 execution.target_partitions=2 execution.batch_size=1024 {THRESHOLD_DIVISOR}=200 {options}"
    ));
    let t = "SELECT value AS id, value / 4 AS run, nullif(value * 7919 % 1009, 5) AS k, value % 3 AS few, \
             'a label of some length ' || (value % 7) AS label, nullif(value * 31 % 101, 0) AS v, \
             CAST(value % 977 AS DECIMAL(10, 2)) AS price FROM range(20000)";
    for (name, rows) in [("t", t), ("d", "SELECT value % 1100 AS k, value AS n FROM range(1200)")] {
        let file = format!("'{}/{name}.parquet'", folder.path().display());
        let create = format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION {file}");
        execute(&ctx, &format!("COPY (SELECT * FROM ({rows})) TO {file}; {create}")).await;
    }
    (ctx, folder)
}

/// Each query gets the rewrite, unless `option` is off.
pub async fn assert_fires(
    ctx: &SessionContext,
    kind: DecisionKind,
    option: &str,
    queries: &[&str],
) {
    for sql in queries {
        checked(ctx, sql).await.fired(kind);
    }
    let off = checked(&variant(ctx, &format!("{option}=false")), queries[0]).await;
    off.did_not_fire(kind);
    assert!(off.report.declined.iter().any(|d| d.option.as_deref() == Some(option)));
}

#[tokio::test(flavor = "multi_thread")]
async fn grouping_sets_are_merged_from_their_finest_groups_if_those_are_few() {
    let (ctx, _folder) = tables("").await;
    let queries = [
        "SELECT few, label, v > 9, grouping(few, label), count(*), avg(price), median(id) FROM t GROUP BY CUBE (few, label, v > 9)",
        "SELECT few, label, sum(v) FILTER (WHERE k > 9), count(DISTINCT k) FROM t GROUP BY ROLLUP (few, label)",
        "SELECT few, max(label) FROM t GROUP BY GROUPING SETS ((few), (few), (), ())",
    ];
    assert_fires(&ctx, FinestFirst, "aqe.enable_finest_first", &queries).await;
    let unique = checked(&ctx, "SELECT id, few, count(*) FROM t GROUP BY ROLLUP (id, few)").await;
    unique.did_not_fire(FinestFirst);
    // These depend on the order of the rows if there is a NaN or a NULL field.
    for call in ["max(v * 0.5)", "min(struct(id))"] {
        let sql = format!("SELECT few, {call} FROM t GROUP BY ROLLUP (few)");
        checked(&ctx, &sql).await.did_not_fire(FinestFirst);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_aggregates_become_groups_beside_any_other_call() {
    let (ctx, _folder) = tables("").await;
    let queries = [
        "SELECT k, count(*), count(DISTINCT label), count(DISTINCT v), sum(price) FROM t GROUP BY k",
        "SELECT k, count(DISTINCT label) FILTER (WHERE v > 50), sum(DISTINCT price), avg(v) FROM t GROUP BY k",
        "SELECT count(*), count(DISTINCT id), sum(id * 4611686018427387904) FROM t",
    ];
    assert_fires(&ctx, DistinctSplit, "aqe.enable_distinct_split", &queries).await;
    // Several sets pay only with many groups, or with many cores that would wait for one.
    let many_cores = variant(&ctx, "aqe.parallelism=4 execution.target_partitions=4");
    for two_sets in [
        "SELECT count(DISTINCT id), count(DISTINCT id * 2), count(v) FILTER (WHERE few = 9) FROM t",
        "SELECT count(DISTINCT id / 2), avg(price), min(label) FROM t",
    ] {
        checked(&many_cores, two_sets).await.fired(DistinctSplit);
        checked(&ctx, two_sets).await.did_not_fire(DistinctSplit);
    }
    let few_groups =
        "SELECT label, count(DISTINCT id), count(DISTINCT price) FROM t GROUP BY label";
    checked(&ctx, few_groups).await.did_not_fire(DistinctSplit);
    checked(&ctx, "SELECT count(*), count(DISTINCT few) FROM t").await.did_not_fire(DistinctSplit);
    let many_states = "SELECT count(DISTINCT id), count(*), min(label), avg(price), sum(v) FROM t";
    checked(&ctx, many_states).await.did_not_fire(DistinctSplit);
    // Their states are large, and one of them is never NULL.
    for other in ["approx_distinct(v) + 1", "median(v)", "min([id])"] {
        let sql = format!(
            "SELECT k + 1, count(DISTINCT label), count(DISTINCT id), {other} FROM t GROUP BY k"
        );
        checked(&ctx, &sql).await.did_not_fire(DistinctSplit);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aggregate_moves_below_a_join_whose_keys_repeat() {
    let (ctx, _folder) = tables("").await;
    let queries = [
        "SELECT d.k, count(*), count(v), sum(price), max(label) FROM d LEFT JOIN t ON d.k = t.k GROUP BY d.k",
        "SELECT t.k, d.n, sum(v + 1), count(*) FROM t JOIN d ON d.k = t.k GROUP BY t.k, d.n",
    ];
    assert_fires(&ctx, EarlyAggregate, "aqe.enable_early_aggregate", &queries).await;
    for kept in [
        "SELECT d.n, count(v) FROM d JOIN t ON d.n = t.id GROUP BY d.n",
        "SELECT d.k, count(v) FROM d LEFT JOIN t ON d.k = t.run GROUP BY d.k",
        "SELECT d.k, count(v IS NULL) FROM d LEFT JOIN t ON d.k = t.k GROUP BY d.k",
        "SELECT d.k, sum(1 / (t.id - 19999)) FROM d JOIN t ON d.k = t.run GROUP BY d.k",
    ] {
        checked(&ctx, kept).await.did_not_fire(EarlyAggregate);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_come_round_in_turn_are_still_aggregated_before_their_join() {
    let ctx = session("execution.target_partitions=2");
    execute(&ctx, "CREATE TABLE t AS SELECT value * 7919 % 20011 AS k, value AS v FROM range(1200000); CREATE TABLE d AS SELECT value AS k FROM range(20011)").await;
    let sql = "SELECT d.k, sum(v) FROM d LEFT JOIN t ON d.k = t.k GROUP BY d.k";
    assert_eq!(figure(checked(&ctx, sql).await.fired(EarlyAggregate), "est_groups") / 1000, 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn measured_keys_choose_the_table() {
    let (ctx, _folder) = tables("").await;
    let query = |keys: &str| {
        format!(
            "SELECT {keys}, count(*), avg(price), median(v) FILTER (WHERE few > 0) FROM t GROUP BY {keys}"
        )
    };
    assert_fires(&ctx, GroupTable, "aqe.enable_group_tables", &[&query("k")]).await;
    for (keys, tables) in [
        ("k", "(array, then array)"),
        ("run", "(runs, then array)"),
        ("few, label", "(dictionary, then hash)"),
        // The runs stop, and the few values turn out to be many.
        ("CASE WHEN id % 10000 < 3000 THEN run ELSE k END", "(runs, then hash)"),
        ("few, CASE WHEN id % 10000 < 3000 THEN few ELSE k END", "(dictionary, then hash)"),
    ] {
        let ran = checked(&ctx, &query(keys)).await;
        assert!(ran.fired(GroupTable).subject.ends_with(tables), "{}", ran.text());
    }
}
