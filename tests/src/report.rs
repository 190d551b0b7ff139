//! Reports, listeners, logs and the HTML page.

use std::io::Write;
use std::process::Command;
use std::sync::{Arc, Mutex};

use datafusion::prelude::SessionContext;
use datafusion_aqe::{
    AdaptiveExec, AdaptiveOptions, AdaptiveReports, DecisionKind, QueryEvent, QueryReport,
    QueryStatus, StaticReason,
};
use datafusion_aqe_bench::harness::*;
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use crate::faults::{JOIN, drop_after};
use crate::rewrites::skew_split::table;
use crate::session::printed;
use crate::source::{Fault, Source};

async fn skewed_session() -> SessionContext {
    let ctx = session(
        "aqe.broadcast_threshold=0 aqe.skew_threshold=100KB aqe.advisory_partition_size=100KB aqe.min_partition_size=1KB",
    );
    table(&ctx, "l", 30_000, 95).await;
    table(&ctx, "r", 2000, 0).await;
    ctx
}

#[tokio::test]
async fn a_report_has_both_plans_each_stage_each_task_and_what_was_declined() {
    let report = checked(&skewed_session().await, JOIN).await.report;
    assert_eq!(report.status, QueryStatus::Finished);
    let has = |plan: &[datafusion_aqe::PlanNode], operator| {
        plan.iter().any(|node| node.operator == operator)
    };
    assert!(
        !has(&report.initial_plan, "StageReadExec") && has(&report.final_plan, "StageReadExec")
    );
    assert_eq!(
        report.final_plan.iter().filter(|node| node.operator == "StageExec").count(),
        report.stages.len()
    );
    assert_eq!((report.stages[0].rows, report.stages[0].estimated_rows), (2000, 2000));
    assert!(
        report
            .stages
            .iter()
            .all(|stage| stage.tasks.iter().map(|task| task.rows).sum::<u64>() == stage.rows)
    );
    let [join] = &report.task_groups[..] else { panic!("{report}") };
    assert_eq!(join.tasks.len(), join.bytes_after.len());
    assert!(join.bytes_after.iter().max().unwrap() * 3 < *join.bytes_before.iter().max().unwrap());
    assert!(report.declined.iter().any(|d| d.option.as_deref() == Some("aqe.broadcast_threshold")));
}

#[tokio::test]
async fn explain_adaptive_fits_one_screen() {
    let ctx = skewed_session().await;
    let text = printed(&ctx, &format!("explain adaptive {JOIN}")).await;
    assert!(text.contains("skew_split: partition") && text.lines().count() <= 32, "{text}");
    assert!(printed(&ctx, "EXPLAIN ADAPTIVE SELECT 1").await.contains("was left static"));
    assert!(printed(&ctx, "SELECT 40 + 2").await.contains("42"));
}

/// Whether `new` has all that `old` has.
fn is_within(old: &serde_json::Value, new: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Object};
    match (old, new) {
        (Object(old), Object(_)) => old.iter().all(|(key, value)| is_within(value, &new[key])),
        (Array(old), Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(a, b)| is_within(a, b))
        }
        _ => old == new,
    }
}

#[tokio::test]
async fn json_reads_back_and_so_does_the_first_version() {
    let report = checked(&skewed_session().await, JOIN).await.report;
    assert_eq!(
        QueryReport::from_json(&report.to_json().unwrap()).unwrap().to_string(),
        report.to_string()
    );

    let first = include_str!("../data/report-v1.json");
    let stored =
        QueryReport::from_json(&format!("\u{feff}{}", first.replace('\n', "\r\n"))).unwrap();
    assert!(
        stored.decided(DecisionKind::SkewSplit)
            && !stored.final_plan.is_empty()
            && !stored.declined.is_empty()
    );
    assert!(stored.to_html().unwrap().contains("<b>skew_split</b>") && stored.usage.is_none());
    let (before, after): (serde_json::Value, serde_json::Value) = (
        serde_json::from_str(first).unwrap(),
        serde_json::from_str(&stored.to_json().unwrap()).unwrap(),
    );
    assert!(is_within(&before, &after));
    let error =
        QueryReport::from_json(&first.replace("\"version\": 1", "\"version\": 99")).unwrap_err();
    assert!(error.to_string().contains("version 99"), "{error}");
}

#[tokio::test]
async fn a_listener_hears_of_progress_and_of_every_way_that_a_query_ends() {
    let (ctx, heard) = (session(""), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&heard);
    let listener = move |id: &str, event: QueryEvent| {
        log.lock().unwrap().push(match event {
            QueryEvent::StageEnded(stage) => format!("{id} stage of {} rows", stage.rows),
            QueryEvent::Ended(report) => format!("{id} {:?}", report.status),
            other => format!("{id} {other:?}"),
        });
    };
    ctx.state_ref()
        .write()
        .config_mut()
        .options_mut()
        .extensions
        .insert(AdaptiveOptions::default().with_listener(Arc::new(listener)));
    set(&ctx, "aqe.query_id=q7");
    let take = || std::mem::take(&mut *heard.lock().unwrap());
    let with_fault =
        |fault| Source { claimed_rows: Some(10), fault, ..Source::new(10, 10) }.register(&ctx, "r");
    Source { claimed_rows: Some(1 << 20), ..Source::new(10, 10) }.register(&ctx, "l");

    with_fault(None);
    run(&ctx, JOIN).await.unwrap();
    assert_eq!(
        take(),
        ["q7 StageStarted(1)", "q7 stage of 10 rows", "q7 FinalPlanStarted", "q7 Finished"]
    );
    with_fault(Some((0, Fault::Error)));
    assert!(run(&ctx, JOIN).await.is_err());
    assert_eq!(take(), ["q7 StageStarted(1)", "q7 Failed"]);
    with_fault(Some((0, Fault::Hang)));
    assert!(!drop_after(&ctx, JOIN, 100).await);
    assert_eq!(take(), ["q7 StageStarted(1)", "q7 Cancelled"]);
    run(&ctx, "SELECT 1").await.unwrap();
    assert_eq!(take(), [format!("q7 {:?}", QueryStatus::Static(StaticReason::NothingToGain))]);

    // A static plan is reported when it ends, and not before.
    let plan = ctx.sql("SELECT k FROM r").await.unwrap().create_physical_plan().await.unwrap();
    assert!(take().is_empty() && AdaptiveExec::find(&plan).is_none());
    assert!(!drop_after(&ctx, "SELECT k FROM r", 100).await);
    eventually(|| !heard.lock().unwrap().is_empty()).await;
    assert_eq!(take(), ["q7 Cancelled"]);
    with_fault(Some((0, Fault::Error)));
    assert!(run(&ctx, "SELECT k FROM r").await.is_err());
    assert_eq!(take(), ["q7 Failed"]);
}

#[tokio::test]
async fn asking_for_a_report_while_the_query_runs_does_not_disturb_it() {
    let ctx = session("aqe.enable_fall_back=false");
    Source::new(20_000, 20_000).register(&ctx, "t");
    let sql =
        "SELECT count(*) FROM t a JOIN t b USING (k) WHERE a.v + b.v > (SELECT max(v) FROM t)";
    let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    let watch = async {
        while AdaptiveExec::find(&plan).unwrap().report().stages.is_empty()
            || ctx.adaptive_report(&plan).status == QueryStatus::Running
        {
            tokio::task::yield_now().await;
            datafusion::physical_plan::displayable(plan.as_ref()).indent(true).to_string();
        }
    };
    let (ran, ()) = tokio::join!(run_plan(&ctx, Arc::clone(&plan)), watch);
    ran.unwrap().check(&stock(&ctx), sql).await.unwrap();
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Runs `sql` under a span called `request`, and gives all that the library logged.
async fn logged(ctx: &SessionContext, sql: &str) -> (Ran, String) {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter("datafusion_aqe=trace,datafusion_aqe_tests=trace")
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::NEW)
        .with_ansi(false)
        .with_writer(move || writer.clone());
    // With only one subscriber, tracing lets another test's thread switch a call site off.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _default = tracing::subscriber::set_default(subscriber.finish());
    let ran = run(ctx, sql)
        .instrument(tracing::info_span!("request"))
        .with_current_subscriber()
        .await
        .unwrap();
    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    (ran, text)
}

#[tokio::test]
async fn each_decision_is_an_event_under_the_callers_span_without_plan_text() {
    let ctx = session("aqe.query_id=q7");
    let (ran, log) = logged(&ctx, "SELECT count(*) FROM range(50000) a JOIN range(9) b USING (value) WHERE b.value <> 987654321").await;
    let events: Vec<_> = log.lines().filter(|line| line.contains("decided")).collect();
    assert_eq!(events.len(), ran.report.decisions.len(), "{log}");
    assert!(events.iter().all(|line| line.contains("request:adaptive_query{id=\"q7\"}")), "{log}");
    assert!(
        log.contains("adaptive_query{id=\"q7\"}:stage{id=1}") && log.contains("decision=broadcast"),
        "{log}"
    );
    assert!(!log.contains("987654321") && !log.contains("value"), "{log}");
}

#[tokio::test]
async fn no_value_from_a_table_reaches_a_report_or_a_log() {
    const PLANTED: &str = "7391739173";
    let (ctx, folder) = (session(LOW_THRESHOLDS), tempfile::tempdir().unwrap());
    let path = folder.path().display();
    let rows = format!(
        "SELECT {PLANTED} AS k, 's{PLANTED}' AS s, 'p{PLANTED}' AS part, value AS v FROM range(300)"
    );
    for (name, layout) in [("flat", ""), ("hive", "PARTITIONED BY (part)")] {
        let stored = format!("STORED AS PARQUET {layout}");
        execute(&ctx, &format!("COPY ({rows}) TO '{path}/{name}/' {stored}; CREATE EXTERNAL TABLE {name} {stored} LOCATION '{path}/{name}/'")).await;
    }
    let queries = [
        "SELECT count(*) FROM flat a JOIN flat b USING (k, s) WHERE b.v = 1",
        "SELECT a.k FROM hive a JOIN flat b USING (part) WHERE b.v < 5 ORDER BY a.k, a.s LIMIT 1",
        "SELECT count(*) FROM flat a JOIN hive b USING (v) WHERE a.k >= (SELECT max(k) FROM flat) AND b.s = (SELECT min(s) FROM flat WHERE v > 1)",
        "SELECT max(k) FROM flat",
        "INSERT INTO hive SELECT k, s, v, part FROM hive WHERE v = 0 LIMIT 1",
    ];
    for (sql, options) in
        itertools::iproduct!(queries, ["aqe.mode=auto", "aqe.mode=staged", "aqe.enabled=false"])
    {
        let ctx = variant(&ctx, options);
        let (ran, log) = logged(&ctx, sql).await;
        let report = ctx.adaptive_report(&ran.plan);
        let analyzed = if ran.plan.is::<AdaptiveExec>() { ran.text() } else { String::new() };
        for text in [
            log,
            analyzed,
            report.to_json().unwrap(),
            report.to_html().unwrap(),
            format!("{report} {report:?}"),
        ] {
            assert!(!text.contains(PLANTED), "{sql}, {options}\n{text}");
        }
    }
}

/// The page as a browser has parsed it, or `None` where there is no browser.
fn in_browser(html: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    std::fs::write(&page, html).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom".split(' '));
    // Chromium refuses to start as root with its sandbox.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&page.metadata().unwrap()) == 0 {
        chromium.arg("--no-sandbox");
    }
    let output = chromium
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(&page)
        .output()
        .ok()?;
    Some(String::from_utf8(output.stdout).unwrap())
}

#[tokio::test]
async fn the_page_shows_cause_and_remedy_and_keeps_a_hostile_name_as_text() {
    let ctx = skewed_session().await;
    set(&ctx, "aqe.query_id=</title><i>");
    let side = |table| format!("(SELECT k AS \"</script><b>\", v FROM {table}) {table}");
    let sql = format!(
        "SELECT sum(l.v + r.v) FROM {} JOIN {} USING (\"</script><b>\")",
        side("l"),
        side("r")
    );
    let html = checked(&ctx, &sql).await.report.to_html().unwrap();
    assert!(
        !["</script>", "<i>", "http:", "https:", " src=", " href="]
            .iter()
            .any(|text| html.contains(text)),
        "{html}"
    );

    let Some(dom) = crate::tools::needed(in_browser(&html), "chromium") else { return };
    assert!(dom.contains("&lt;/script&gt;&lt;b&gt;") && !dom.contains("<i>"), "{dom}");
    assert!(
        dom.contains("<b>skew_split</b>")
            && dom.contains("class=\"changed\"")
            && dom.contains("class=\"task"),
        "{dom}"
    );
    assert_eq!(dom.matches("class=\"histogram\"").count(), 2);
    // The graph: the join's own node has its decision, its inputs fork beneath it, and edges have rows.
    let graph = dom.split("id=\"graph\"").nth(1).unwrap().split("<h2>").next().unwrap();
    let node = graph.split("class=\"node").find(|node| node.contains("<b>skew_split</b>")).unwrap();
    assert!(node.contains("join of ") && node.contains("class=\"time\""), "{node}");
    assert!(
        graph.contains("class=\"fork\"")
            && graph.contains("30,000 rows")
            && graph.contains("est. "),
        "{graph}"
    );
}
