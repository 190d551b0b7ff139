//! DataFusion's faults that no script can show. Each test fails once its mend can be deleted.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::prelude::SessionContext;
use datafusion_aqe_bench::harness::*;
use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};
use itertools::Itertools;

use crate::scripts::entries;

/// Each has the test of its name below.
const TESTED_HERE: [&str; 4] = ["encodable", "fragile_types", "function_names", "stale_state"];
/// Races, and a fault that only a fragment's plan reaches.
const CHECKED_BY_HAND: [&str; 3] = ["interleave", "packed_files", "repartition_spill"];
const SHARED_CODE: [&str; 5] = ["debug_text", "false_orders", "logical", "mod", "walk"];

#[test]
fn every_mend_has_a_test() {
    let names = |folder| {
        let stems = entries(folder).into_iter();
        stems.map(|path| path.file_stem().unwrap().to_string_lossy().into_owned())
    };
    let listed =
        [&TESTED_HERE[..], &CHECKED_BY_HAND, &SHARED_CODE].concat().into_iter().map(str::to_owned);
    assert_eq!(
        names("../crates/datafusion-aqe/src/compat").sorted().collect_vec(),
        names("scripts/compat").chain(listed).sorted().collect_vec()
    );
}

#[test]
fn an_upgrade_asks_for_the_other_mends_to_be_checked() {
    assert!(
        datafusion::DATAFUSION_VERSION.starts_with("55."),
        "see whether the issues named in {CHECKED_BY_HAND:?} are fixed"
    );
}

#[tokio::test]
async fn encodable() {
    let ctx = SessionContext::new();
    let sql = "SELECT arrow_cast(1.5, 'Float16') AS half";
    let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    let bytes = physical_plan_to_bytes(Arc::clone(&plan)).unwrap();
    assert_ne!(physical_plan_from_bytes(&bytes, &ctx.task_ctx()).unwrap().schema(), plan.schema());
}

#[tokio::test]
async fn fragile_types() {
    let ctx = session("aqe.enabled=false");
    let labels = |first| {
        format!(
            "SELECT value AS k, arrow_cast('k' || (value + {first}), 'Dictionary(Int8, Utf8View)') AS label FROM range(100)"
        )
    };
    execute(&ctx, &format!("CREATE TABLE t AS {} UNION ALL {}", labels(0), labels(0))).await;
    let sql = "SELECT max(label) FROM t JOIN range(100000) ON k = value";
    assert!(!tokio::spawn(async move { run(&ctx, sql).await.is_ok() }).await.unwrap_or(false));
}

#[test]
fn function_names() {
    // Each session has a hash order of its own.
    let takes_its_name_back = |_| {
        let ctx = SessionContext::new();
        let function = |name| ScalarUDF::clone(&ctx.state().scalar_functions()[name]);
        ctx.register_udf(function("upper").with_aliases(["length"]));
        ctx.register_udf(function("reverse").with_aliases(["upper"]));
        let rebuilt = SessionStateBuilder::from(ctx.state()).build();
        rebuilt.scalar_functions()["upper"].name() != "reverse"
    };
    assert!((0..100).any(takes_its_name_back));
}

#[tokio::test]
async fn stale_state() {
    let (ctx, folder) = (session("aqe.enabled=false"), tempfile::tempdir().unwrap());
    let file = folder.path().join("t.parquet").display().to_string();
    execute(&ctx, &format!("COPY (SELECT * FROM range(5000)) TO '{file}'; CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'")).await;
    let first = run(&ctx, "SELECT min(value) FROM t WHERE value % 7 = 0").await.unwrap();
    let again = run_plan(&ctx, reset_plan_states(first.plan).unwrap()).await.unwrap();
    assert_ne!(again.answer, first.answer);
}
