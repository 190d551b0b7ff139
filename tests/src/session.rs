//! Installing the extension, its options, and which plans it leaves alone.

use std::sync::atomic::Ordering::SeqCst;

use datafusion::config::ExtensionOptions;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_plan::displayable;
use datafusion::prelude::*;
use datafusion_aqe::{
    AdaptiveExec, AdaptiveExt, AdaptiveOptions, AdaptiveReports, DecisionKind, QueryStatus,
    StaticReason,
};
use datafusion_aqe_bench::harness::*;
use itertools::Itertools;

use crate::source::Source;

const JOIN: &str = "SELECT a.value FROM range(50000) a JOIN range(40000) b ON a.value = b.value WHERE b.value % 999 = 0";

pub async fn printed(ctx: &SessionContext, sql: &str) -> String {
    ctx.adaptive_sql(sql).await.unwrap().to_string().await.unwrap()
}

#[tokio::test]
async fn it_installs_on_a_context_a_state_and_a_builder_and_twice_is_harmless() {
    let builder = SessionStateBuilder::new_with_default_features;
    let contexts = [
        SessionContext::new().with_adaptive_execution().with_adaptive_execution(),
        builder().build().with_adaptive_execution().into(),
        builder().with_adaptive_execution().with_adaptive_execution().build().into(),
    ];
    for ctx in contexts {
        assert_eq!(checked(&ctx, JOIN).await.text().matches("AdaptiveExec").count(), 1);
    }
}

#[tokio::test]
async fn installing_keeps_the_sessions_tables_id_and_options() {
    let ctx = session("aqe.mode=staged");
    execute(&ctx, "CREATE TABLE t AS SELECT 1").await;
    let id = ctx.state().session_id().to_owned();
    let ctx = ctx.with_adaptive_execution();
    assert!(ctx.table_exist("t").unwrap());
    assert_eq!(ctx.state().session_id(), id);
    assert!(printed(&ctx, "SHOW aqe.mode").await.contains("staged"));
}

#[tokio::test]
async fn installing_keeps_the_functions_that_replaced_built_in_ones() {
    // Each session has a hash order of its own.
    for _ in 0..20 {
        let ctx = SessionContext::new();
        ctx.register_udaf(AggregateUDF::clone(&ctx.udaf("sum").unwrap()).with_aliases(["avg"]));
        ctx.register_udf(ScalarUDF::clone(&ctx.udf("upper").unwrap()).with_aliases(["length"]));
        ctx.register_udf(ScalarUDF::clone(&ctx.udf("reverse").unwrap()).with_aliases(["upper"]));
        let sql = "SELECT concat_ws(' ', avg(value), mean(value), length('ab'), char_length('ab'), \
            upper('ab')) FROM range(4)";
        let answer = printed(&ctx.with_adaptive_execution(), sql).await;
        assert!(answer.contains("| 6 1.5 AB 2 ba "), "{answer}");
    }
}

#[tokio::test]
async fn installing_again_keeps_prepared_statements() {
    let ctx = session("");
    execute(&ctx, "PREPARE p AS SELECT 6 * 7").await;
    assert!(printed(&ctx.with_adaptive_execution(), "EXECUTE p").await.contains("42"));
}

#[tokio::test]
async fn disabled_it_gives_exactly_datafusions_plan() {
    let plain = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(4));
    let plan = async |ctx: SessionContext| {
        let plan = ctx.sql(JOIN).await.unwrap().create_physical_plan().await.unwrap();
        displayable(plan.as_ref()).indent(true).to_string()
    };
    assert_eq!(plan(session("aqe.enabled=false")).await, plan(plain).await);
}

#[tokio::test]
async fn a_bad_value_is_refused_naming_the_option_and_what_it_accepts() {
    let ctx = session("");
    let refusals = [
        ("aqe.mode = 'fast'", "aqe.mode cannot be 'fast': it accepts 'auto' or 'staged'"),
        (
            "aqe.broadcast_threshold = '64XB'",
            "aqe.broadcast_threshold cannot be '64XB': it accepts a size",
        ),
        (
            "aqe.skew_factor = 0.5",
            "aqe.skew_factor cannot be '0.5': it accepts a number, 1 or more",
        ),
        ("aqe.initial_partitions = -1", "aqe.initial_partitions cannot be '-1'"),
        (
            "aqe.stage_store = '~/scratch'",
            "aqe.stage_store cannot be '~/scratch': it accepts a URL",
        ),
        ("aqe.enable = true", "aqe.enable is not an option"),
    ];
    for (assignment, message) in refusals {
        let error = ctx.sql(&format!("SET {assignment}")).await.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    execute(&ctx, "SET aqe.mode = 'STAGED'; SET aqe.skew_threshold = '3 MiB'").await;
    assert!(printed(&ctx, "SHOW aqe.skew_threshold").await.contains("3MB"));
}

#[tokio::test]
async fn a_tenant_cannot_set_what_the_host_has_pinned() {
    let options = AdaptiveOptions::default().pin("aqe.stage_memory_limit", "8MB").unwrap();
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_option_extension(options))
        .with_adaptive_execution();
    let error = ctx.sql("SET aqe.stage_memory_limit = '8GB'").await.unwrap_err();
    assert!(error.to_string().contains("pinned by the host"), "{error}");
    assert!(ctx.sql("RESET aqe.stage_memory_limit").await.is_err());
    assert_eq!(
        ctx.state()
            .config_options()
            .extensions
            .get::<AdaptiveOptions>()
            .unwrap()
            .stage_memory_limit
            .bytes(),
        8 << 20
    );
}

#[test]
fn the_manual_lists_every_option_as_the_code_has_it() {
    let documented = include_str!("../../docs/options.md")
        .lines()
        .filter(|line| line.starts_with("| `aqe."))
        .sorted()
        .join("\n");
    let row = |entry: datafusion::config::ConfigEntry| {
        let default = entry.value.map_or("unset".to_owned(), |value| format!("`{value}`"));
        format!("| `{}` | {default} | {} |", entry.key, entry.description)
    };
    let actual = AdaptiveOptions::default().entries().into_iter().map(row).sorted().join("\n");
    assert!(documented == actual, "docs/options.md should list:\n{actual}");
}

#[tokio::test]
async fn planning_and_explain_execute_nothing_and_print_the_whole_initial_plan() {
    let ctx = session("");
    let source = Source::new(5000, 10).register(&ctx, "t");
    let sql = "SELECT a.v FROM t a JOIN t b USING (k)";
    let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    let texts = [
        displayable(plan.as_ref()).indent(false).to_string(),
        printed(&ctx, &format!("EXPLAIN {sql}")).await,
        printed(&ctx, &format!("EXPLAIN FORMAT tree {sql}")).await,
    ];
    for text in texts {
        assert!(
            ["AdaptiveExec", "HashJoinExec", "RepartitionExec", "SourceExec"]
                .iter()
                .all(|name| text.contains(name)),
            "{text}"
        );
    }
    assert_eq!(source.started.load(SeqCst), 0);
}

#[tokio::test]
async fn explain_analyze_shows_each_decision_and_each_operators_metrics_once() {
    let text = printed(&session(""), &format!("EXPLAIN ANALYZE {JOIN}")).await;
    assert!(text.contains("broadcast: Inner join on value = value#2, "), "{text}");
    assert!(text.contains("StageReadExec: stage=1, partitions="), "{text}");
    let joins = text.lines().filter(|line| line.contains("HashJoinExec")).collect_vec();
    assert!(matches!(joins[..], [join] if join.contains("output_rows=41,")), "{text}");
}

#[tokio::test]
async fn dataframes_copy_insert_and_scalar_subqueries_are_adapted() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("out.csv");
    for mode in MODES {
        let ctx = session(&format!("aqe.mode={mode}"));
        execute(&ctx, "CREATE TABLE sink (value BIGINT)").await;
        for sql in [
            format!("COPY ({JOIN} ORDER BY 1 DESC) TO '{}'", copy.display()),
            format!("INSERT INTO sink {JOIN}"),
        ] {
            run(&ctx, &sql).await.unwrap().fired(DecisionKind::Broadcast);
        }
        assert_eq!(ctx.table("sink").await.unwrap().count().await.unwrap(), 41);
        assert_eq!(
            std::fs::read_to_string(&copy).unwrap(),
            format!("value\n{}\n", (0..41).rev().map(|n| n * 999).join("\n"))
        );

        let nested = format!(
            "SELECT value FROM range(50000) WHERE value > (SELECT max(value) FROM ({JOIN}))"
        );
        checked(&ctx, &nested).await.fired(DecisionKind::Broadcast);

        let large = ctx.sql("SELECT value AS k FROM range(50000)").await.unwrap();
        let joined = large
            .join(ctx.table("sink").await.unwrap(), JoinType::Inner, &["k"], &["value"], None)
            .unwrap();
        let ran = run_plan(&ctx, joined.create_physical_plan().await.unwrap()).await.unwrap();
        assert_eq!(figure(ran.fired(DecisionKind::Swap), "build_rows"), 41);
        assert_eq!(ran.answer.rows.len(), 41);
    }
}

#[tokio::test]
async fn a_plan_that_is_left_static_says_why() {
    let ctx = session("");
    Source { is_unbounded: true, ..Source::new(usize::MAX / 2, 10) }.register(&ctx, "endless");
    execute(&ctx, "CREATE TABLE small AS SELECT * FROM range(20)").await;
    let recursive = "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r JOIN range(20000) ON n = value WHERE n < 5) SELECT * FROM r";
    let cases = [
        ("SELECT value % 7, count(*) FROM range(50000) GROUP BY 1", StaticReason::NothingToGain),
        ("SELECT * FROM small a JOIN small b USING (value)", StaticReason::Small),
        ("SELECT k FROM range(1) JOIN endless ON value = k LIMIT 3", StaticReason::Unbounded),
        (recursive, StaticReason::Recursive),
    ];
    for (sql, reason) in cases {
        let ran = checked(&ctx, sql).await;
        assert!(AdaptiveExec::find(&ran.plan).is_none(), "{sql}");
        assert_eq!(ctx.adaptive_report(&ran.plan).status, QueryStatus::Static(reason), "{sql}");
    }
}

/// DataFusion's own SQL planner needs more than the default stack for these in a debug build.
fn on_large_stack(test: impl Future<Output = ()> + Send + 'static) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(64 << 20)
        .build()
        .unwrap();
    runtime.block_on(async { tokio::spawn(test).await }).unwrap();
}

#[test]
fn a_join_of_200_tables_runs_as_stock_and_one_of_70_is_adapted() {
    on_large_stack(async {
        let ctx = session("aqe.small_plan_rows=0");
        execute(&ctx, "CREATE TABLE t AS SELECT value AS k FROM range(5)").await;
        let chain = |tables: usize| {
            format!(
                "SELECT t0.k FROM t t0 {}",
                (1..tables).map(|n| format!("JOIN t t{n} ON t{}.k = t{n}.k", n - 1)).join(" ")
            )
        };
        checked(&ctx, &chain(70)).await.fired(DecisionKind::Broadcast);
        let ran = run(&ctx, &chain(200)).await.unwrap();
        assert_eq!(ran.answer.rows.len(), 5);
        assert_eq!(
            ctx.adaptive_report(&ran.plan).status,
            QueryStatus::Static(StaticReason::TooLarge)
        );
    });
}

#[test]
fn a_union_of_1000_joins_runs_as_stock() {
    on_large_stack(async {
        let ctx = session("aqe.small_plan_rows=0");
        execute(&ctx, "CREATE TABLE t AS SELECT value AS k FROM range(5)").await;
        let fifty =
            format!("({})", ["SELECT k FROM t a JOIN t b USING (k)"; 50].join(" UNION ALL "));
        let ran = run(&ctx, &vec![fifty; 20].join(" UNION ALL ")).await.unwrap();
        assert_eq!(ran.answer.rows.len(), 5000);
        assert_eq!(
            ctx.adaptive_report(&ran.plan).status,
            QueryStatus::Static(StaticReason::TooLarge)
        );
    });
}
