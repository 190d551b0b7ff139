//! Delta Lake, through `deltalake-core`.

use std::path::Path;
use std::sync::{Arc, Mutex};

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::{SessionContext, col, lit};
use datafusion_aqe::DecisionKind::{Broadcast, KeyPruning, Reuse, RowFilter, RuntimeFilter};
use datafusion_aqe::{AdaptiveExt, AdaptiveOptions, AdaptiveRule, QueryEvent, QueryReport};
use datafusion_aqe_bench::delta::url_of;
use datafusion_aqe_bench::harness::*;
use deltalake_core::DeltaTable;
use deltalake_core::delta_datafusion::create_session;
use deltalake_core::protocol::SaveMode;
use itertools::Itertools;
use rand::prelude::*;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

const SALES: &str = "SELECT value AS id, value % 60 AS day, 'r' || (value % 2) AS region, value % 97 AS amount FROM range(30000)";
const JOIN: &str = "SELECT a.value AS id, b.value % 5 AS amount FROM range(60000) a JOIN range(0, 30000, 10) b USING (value)";

type Reports = Arc<Mutex<Vec<QueryReport>>>;

/// Delta's own session, and the one line.
fn delta_session() -> (SessionContext, Reports) {
    let (ctx, reports) =
        (create_session().into_inner().with_adaptive_execution(), Reports::default());
    let heard = Arc::clone(&reports);
    let listener = move |_: &str, event: QueryEvent| {
        if let QueryEvent::Ended(report) = event {
            heard.lock().unwrap().push(report.clone());
        }
    };
    let options = AdaptiveOptions::default().with_listener(Arc::new(listener));
    ctx.state_ref().write().config_mut().options_mut().extensions.insert(options);
    set(&ctx, "aqe.parallelism=4 execution.target_partitions=4");
    (ctx, reports)
}

async fn written(ctx: &SessionContext, query: &str, partitions: &[&str]) -> (TempDir, DeltaTable) {
    let folder = tempdir().unwrap();
    let table = DeltaTable::try_from_url(url_of(folder.path()).unwrap()).await.unwrap();
    let rows = ctx.sql(query).await.unwrap().into_unoptimized_plan();
    let write =
        table.write([]).with_input_plan(rows).with_partition_columns(partitions.iter().copied());
    (folder, write.with_session_state(Arc::new(ctx.state())).await.unwrap())
}

async fn register(ctx: &SessionContext, name: &str, table: &DeltaTable) {
    ctx.deregister_table(name).unwrap();
    ctx.register_table(name, table.table_provider().await.unwrap()).unwrap();
}

fn actions(folder: &Path, version: u64) -> Vec<Value> {
    let log =
        std::fs::read_to_string(folder.join(format!("_delta_log/{version:020}.json"))).unwrap();
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Commits version 1, in which a deletion vector takes the first three rows from each file.
fn delete_by_vectors(folder: &Path) {
    const MAGIC: u32 = 1_681_511_377;
    let mut bytes = MAGIC.to_le_bytes().to_vec();
    roaring::RoaringTreemap::from_iter(0..3).serialize_into(&mut bytes).unwrap();
    let size = bytes.len();
    bytes.resize(size.next_multiple_of(4), 0);
    let vector = json!({"storageType": "i", "pathOrInlineDv": z85::encode(bytes), "sizeInBytes": size, "cardinality": 3});
    let features = ["deletionVectors"];
    let mut log = vec![
        json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}}),
    ];
    for mut action in actions(folder, 0).into_iter().filter(|it| it.get("add").is_some()) {
        log.push(json!({"remove": {"path": action["add"]["path"], "dataChange": true, "deletionTimestamp": 1}}));
        action["add"]["deletionVector"] = vector.clone();
        log.push(action);
    }
    let lines: Vec<_> = log.iter().map(Value::to_string).collect();
    std::fs::write(folder.join(format!("_delta_log/{:020}.json", 1)), lines.join("\n")).unwrap();
}

async fn count(ctx: &SessionContext, from: &str) -> usize {
    ctx.sql(&format!("SELECT * FROM {from}")).await.unwrap().count().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_star_join_opens_only_its_partitions_at_any_version_and_with_deletion_vectors() {
    let (writer, _) = delta_session();
    let (folder, mut table) = written(&writer, SALES, &["region", "day"]).await;
    delete_by_vectors(folder.path());
    for ((version, rows), ctx) in
        [((0, 30_000), session("")), ((1, 29_820), session("")), ((1, 29_820), writer)]
    {
        table = deltalake_core::open_table_with_version(table.table_url().clone(), version)
            .await
            .unwrap();
        register(&ctx, "sales", &table).await;
        assert_eq!(count(&ctx, "sales").await, rows);
        execute(&ctx, "CREATE TABLE days AS SELECT value AS day, value % 12 AS kind, 'r' || value AS name FROM range(60)").await;
        // Five scattered days, 25 of them, and a text key.
        for (on, wanted, files) in [
            ("s.day = d.day", "kind = 3", 5),
            ("s.day = d.day", "kind < 5", 25),
            ("region = name", "d.day = 1", 30),
        ] {
            let ran = checked(
                &ctx,
                &format!(
                    "SELECT count(*), sum(amount) FROM sales s JOIN days d ON {on} WHERE {wanted}"
                ),
            )
            .await;
            ran.fired(RuntimeFilter);
            assert_eq!(figure(ran.fired(KeyPruning), "files_after"), files);
            assert_eq!(ran.metric("DataSourceExec", "files_opened"), files as usize);
            assert!(ran.report.stages.iter().any(|stage| stage.label == "days"), "{}", ran.report);
            assert!(!ran.report.to_json().unwrap().contains("region=r"));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_filter_is_switched_off_only_where_it_keeps_many_rows_and_guards_nothing() {
    let (_folder, table) = written(&delta_session().0, SALES, &[]).await;
    // That rewrite guards conditions in a way of its own.
    let ctx = session("test.threshold_divisor=100 aqe.enable_narrow_data=false");
    register(&ctx, "sales", &table).await;
    execute(&ctx, "CREATE TABLE days AS SELECT value AS day FROM range(0, 60, 3)").await;
    for (wanted, stays_on) in [
        ("amount > 10", false),
        ("amount = 3 AND s.day = 3", true),
        ("amount <> 0 AND 1000 / amount > 11", true),
        // The repeated sum is computed in a projection, between this filter and the join's keys.
        ("amount + id > 500 AND amount + id < 510", true),
        ("amount + id > 5 AND amount + id < 90000 AND amount <> 0 AND 1000 / amount > 11", true),
    ] {
        let sql = format!(
            "SELECT region, sum(id) FROM sales s JOIN days USING (day) WHERE {wanted} GROUP BY region"
        );
        let ran = checked(&ctx, &sql).await;
        let is_declined = ran.report.declined.iter().any(|it| it.rewrite.kind == RowFilter);
        let has_filtered = ran.metric("DataSourceExec", "pushdown_rows_matched") > 0;
        assert_eq!((has_filtered, is_declined), (stays_on, !stays_on), "{sql}\n{}", ran.text());
    }
    let top = "SELECT * FROM sales JOIN days USING (day) WHERE amount > 10 ORDER BY id LIMIT 3";
    assert!(checked(&ctx, top).await.report.declined.iter().all(|it| it.rewrite.kind != RowFilter));
}

#[tokio::test(flavor = "multi_thread")]
async fn random_filters_give_the_same_rows_whether_or_not_the_row_filter_stays() {
    const CONDITIONS: [&str; 9] = [
        "amount > 10",
        "amount IS NOT NULL",
        "id >= 2",
        "id < 20000",
        "region = 'r1'",
        "(region = 'r0' OR amount > 50)",
        "s.day NOT IN (3, 6)",
        "amount = 3",
        "amount + id > 5 AND amount + id < 9000",
    ];
    const GUARDED: &str = "amount <> 0 AND 1000 / amount > 11";
    let (mut rng, mut switched_off) = (StdRng::seed_from_u64(1), 0);
    let ctx = session("test.threshold_divisor=100");
    execute(&ctx, "CREATE TABLE days AS SELECT value AS day FROM range(0, 60, 3)").await;
    for (partitions, has_vectors) in [(&[][..], false), (&["region"], false), (&["region"], true)] {
        let (folder, mut table) = written(&delta_session().0, SALES, partitions).await;
        if has_vectors {
            delete_by_vectors(folder.path());
            table.load().await.unwrap();
        }
        register(&ctx, "sales", &table).await;
        // With deletion vectors there is no row filter, and stock then divides by zero.
        let conditions =
            CONDITIONS.into_iter().chain((!has_vectors).then_some(GUARDED)).collect_vec();
        for _ in 0..10 {
            let count = rng.random_range(1..=3);
            let wanted = conditions.choose_multiple(&mut rng, count).join(" AND ");
            let join = ["JOIN", "LEFT JOIN", "LEFT SEMI JOIN"].choose(&mut rng).unwrap();
            let sql = format!(
                "SELECT region, count(*), sum(id) FROM sales s {join} days d ON s.day = d.day WHERE {wanted} GROUP BY region"
            );
            let declined = checked(&ctx, &sql).await.report.declined;
            switched_off += declined.iter().filter(|it| it.rewrite.kind == RowFilter).count();
        }
    }
    assert!(switched_off >= 3, "{switched_off}");
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_are_shared_and_can_fall_back() {
    let (folder, mut table) = written(&delta_session().0, SALES, &[]).await;
    delete_by_vectors(folder.path());
    for _ in 0..2 {
        let ctx = session("test.threshold_divisor=100");
        register(&ctx, "sales", &table).await;
        let totals = "WITH t AS (SELECT day, sum(amount) AS total FROM sales GROUP BY day)";
        checked(
            &ctx,
            &format!("{totals} SELECT a.day, b.total FROM t a JOIN t b ON a.day = b.day + 1"),
        )
        .await
        .fired(Reuse);
        checked(
            &ctx,
            "SELECT count(*) FROM sales a JOIN sales b USING (id) WHERE a.amount < 3 AND b.day > 5",
        )
        .await;

        // A stage has nowhere to go.
        let sql = "SELECT a.id FROM sales a JOIN (SELECT id FROM sales) b USING (id) LIMIT 1";
        let no_room =
            variant(&ctx, "aqe.mode=staged aqe.stage_memory_limit=0 aqe.stage_spill_limit=1");
        let ran = run(&no_room, sql).await.unwrap();
        assert!(ran.report.fell_back && ran.answer.rows.len() == 1, "{}", ran.report);
        table.load().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_adapted_join_is_written_and_committed_with_its_row_count() {
    let (ctx, reports) = delta_session();
    let (folder, table) = written(&ctx, JOIN, &[]).await;
    let added = |version| {
        actions(folder.path(), version)
            .iter()
            .find_map(|it| it["commitInfo"]["operationMetrics"]["num_added_rows"].as_u64())
    };
    assert_eq!(added(0), Some(3000));
    assert!(reports.lock().unwrap().iter().any(|report| report.decided(Broadcast)));

    let rows = ctx
        .sql(&format!("SELECT * FROM ({JOIN}) WHERE id < 100"))
        .await
        .unwrap()
        .into_unoptimized_plan();
    let overwrite = table
        .write([])
        .with_input_plan(rows)
        .with_save_mode(SaveMode::Overwrite)
        .with_replace_where("id < 1000");
    let table = overwrite.with_session_state(Arc::new(ctx.state())).await.unwrap();
    assert_eq!(added(1), Some(10));

    register(&ctx, "t", &table).await;
    run(&ctx, &format!("INSERT INTO t {JOIN}")).await.unwrap().fired(Broadcast);
    register(&ctx, "t", &deltalake_core::open_table(table.table_url().clone()).await.unwrap())
        .await;
    assert_eq!(count(&ctx, "t").await, 2910 + 3000);
}

#[tokio::test(flavor = "multi_thread")]
async fn update_delete_and_merge_count_and_write_what_they_do_in_stock() {
    let (adaptive, _) = delta_session();
    set(&adaptive, "aqe.small_plan_rows=0 test.threshold_divisor=1000");
    // MERGE replaces the planner and keeps the rules.
    let rule = AdaptiveRule::new(PhysicalOptimizer::new().rules);
    let (by_rule, reports) = delta_session();
    let by_rule = SessionStateBuilder::from(by_rule.state())
        .with_physical_optimizer_rules(vec![Arc::new(rule)]);
    let mut outcomes = Vec::new();
    for ctx in [create_session().into_inner(), adaptive, by_rule.build().into()] {
        let state = || Arc::new(ctx.state());
        let (_folder, table) =
            written(&ctx, "SELECT value AS id, value % 7 AS amount FROM range(20000)", &[]).await;
        let update = table
            .update()
            .with_predicate("id % 3 = 0 AND amount < 6")
            .with_update("amount", col("amount") + lit(100));
        let (table, updated) = update.with_session_state(state()).await.unwrap();
        let (table, deleted) =
            table.delete().with_predicate("amount = 2").with_session_state(state()).await.unwrap();
        let merge = table
            .merge(ctx.sql(JOIN).await.unwrap(), "t.id = s.id")
            .with_source_alias("s")
            .with_target_alias("t");
        let merge = merge.when_matched_update(|it| it.update("amount", "s.amount")).unwrap();
        let merge = merge
            .when_not_matched_insert(|it| it.set("id", "s.id").set("amount", "s.amount"))
            .unwrap();
        reports.lock().unwrap().clear();
        let (table, merged) = merge.with_streaming(true).with_session_state(state()).await.unwrap();
        register(&ctx, "t", &table).await;
        let counts = [
            updated.num_updated_rows,
            merged.num_source_rows,
            merged.num_target_rows_updated,
            merged.num_target_rows_inserted,
        ];
        outcomes.push((
            counts,
            deleted.num_deleted_rows,
            run(&ctx, "SELECT * FROM t ORDER BY id").await.unwrap().answer,
        ));
    }
    assert!(outcomes[0] == outcomes[1] && outcomes[0] == outcomes[2] && outcomes[0].0[1] == 3000);
    assert!(reports.lock().unwrap().iter().any(|report| report.decided(Broadcast)));
}

#[tokio::test]
async fn columns_are_cached_until_deletion_vectors_come() {
    let (ctx, reports) = delta_session();
    set(&ctx, "aqe.column_cache_size=100MB");
    let (folder, mut table) = written(&ctx, SALES, &["day"]).await;
    crate::column_cache::settle().await;
    register(&ctx, "sales", &table).await;
    let sql = "SELECT region, sum(amount), count(*) FROM sales GROUP BY region";
    let before = checked(&ctx, sql).await.answer;
    checked(&ctx, sql).await;
    let hits = |report: &QueryReport| report.usage.map_or(0, |it| it.reading.cache_hits);
    assert!(reports.lock().unwrap().iter().map(hits).sum::<u64>() > 0);

    delete_by_vectors(folder.path());
    table.load().await.unwrap();
    register(&ctx, "sales", &table).await;
    assert_ne!(checked(&ctx, sql).await.answer, before);
}
