use std::sync::atomic::Ordering::SeqCst;

use datafusion_aqe::DecisionKind::{Broadcast, Swap};
use datafusion_aqe_bench::harness::*;

use crate::source::{PARTITIONS, Source};

const JOIN: &str = "SELECT count(*), sum(l.v), sum(r.v) FROM l JOIN r USING (k)";

#[tokio::test]
async fn a_large_input_of_unknown_size_is_judged_within_the_budget_and_read_once() {
    // Each partition may overrun the budget by one batch, and a filter would merge these small ones.
    let ctx = session("aqe.lookahead_budget=200KB aqe.enable_runtime_filters=false");
    let large = Source::new(300_000, 1000).register(&ctx, "l");
    Source::new(100, 1000).register(&ctx, "r");
    let ran = run(&ctx, JOIN).await.unwrap();
    assert_eq!((large.started.load(SeqCst), large.batches.load(SeqCst)), (PARTITIONS, 300));
    assert!(ran.report.stages.iter().any(|stage| !stage.finished));
    assert!(ran.report.stages.iter().all(|stage| stage.bytes <= 400 << 10), "{}", ran.report);
    assert_eq!(figure(ran.fired(Swap), "build_rows"), 100);
    ran.check(&stock(&ctx), JOIN).await.unwrap();
}

#[tokio::test]
async fn wrong_statistics_are_found_out() {
    let ctx = session("");
    Source { claimed_rows: Some(10), ..Source::new(900_000, 50_000) }.register(&ctx, "l");
    Source { claimed_rows: Some(20_000), ..Source::new(20_000, 50_000) }.register(&ctx, "r");
    assert_eq!(figure(checked(&ctx, JOIN).await.fired(Broadcast), "build_rows"), 20_000);
}

#[tokio::test]
async fn a_limit_stops_the_large_input_early_and_it_is_never_stored() {
    let ctx = session("");
    let large =
        Source { claimed_rows: Some(1 << 40), ..Source::new(1 << 40, 100) }.register(&ctx, "l");
    Source { claimed_rows: Some(100), ..Source::new(100, 100) }.register(&ctx, "r");
    let ran = run(&ctx, "SELECT l.v FROM l JOIN r USING (k) LIMIT 10").await.unwrap();
    ran.fired(Broadcast);
    assert_eq!((ran.answer.rows.len(), ran.report.stages.len()), (10, 1));
    assert!(large.batches.load(SeqCst) < 1000);
}

#[tokio::test]
async fn independent_stages_run_side_by_side() {
    let ctx = session("");
    let hanging = || Source { fault: Some((0, crate::source::Fault::Hang)), ..Source::new(10, 10) };
    let sources = [hanging().register(&ctx, "l"), hanging().register(&ctx, "r")];
    let both_started = || sources.iter().all(|source| source.started.load(SeqCst) > 0);
    tokio::select! {
        _ = run(&ctx, JOIN) => panic!("the sources never end"),
        () = eventually(both_started) => assert!(both_started()),
    }
}

#[tokio::test]
async fn a_sample_shows_which_of_two_large_tables_its_filter_leaves_smaller() {
    let ctx = session("");
    execute(&ctx, "CREATE TABLE l AS SELECT value AS k, value AS v FROM range(200000); CREATE TABLE r AS SELECT value / 4 AS k, value AS v FROM range(800000)").await;
    let ran = checked(&ctx, &format!("{JOIN} WHERE r.v % 1000 < 2")).await;
    assert_eq!(ran.report.stages.iter().map(|stage| stage.rows).max(), Some(1600));
}

#[tokio::test]
async fn a_sample_that_misses_the_last_rows_of_a_sorted_file_does_not_make_them_few() {
    let (ctx, folder) = (session(""), tempfile::tempdir().unwrap());
    let file = folder.path().join("l.parquet").display().to_string();
    execute(&ctx, &format!("SET datafusion.execution.target_partitions = 1; COPY (SELECT value % 20000 * 9 AS k, value AS v FROM range(1600000)) TO '{file}' OPTIONS ('format.max_row_group_size' '100000'); SET datafusion.execution.target_partitions = 2; CREATE EXTERNAL TABLE l STORED AS PARQUET LOCATION '{file}'; CREATE TABLE r AS SELECT value AS k, value AS v FROM range(180000)")).await;
    let ran = checked(&ctx, &format!("{JOIN} WHERE l.v >= 1000000")).await;
    assert!(ran.report.stages.iter().all(|stage| stage.label == "r"), "{}", ran.text());
    // Here it lies within the range, and is right.
    let ran = checked(&ctx, &format!("{JOIN} WHERE l.v < 700000 AND l.v % 100003 > 100001")).await;
    assert_eq!(figure(ran.fired(Broadcast), "build_rows"), 6);
}
