//! A cluster's tasks make the files of a write, and the client publishes them.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::*;
use datafusion_aqe::cluster::connect;
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::mock_cluster::{MockScheduler, STAGE_STORE, on_mock_cluster};
use datafusion_proto::physical_plan::DefaultPhysicalExtensionCodec;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::cluster::retrying;
use crate::rewrites::skew_split::table;

const OPTIONS: &str = "aqe.client_stage_rows=0 aqe.min_partition_size=1KB";
const ROWS: &str = "SELECT l.v, 'row ' || l.v AS name, CAST(CAST(l.v AS INT) AS DATE) AS day, nullif(l.v % 5, 0) AS part FROM l JOIN r ON l.v % 2000 = r.v";

fn with_lake(ctx: SessionContext) -> SessionContext {
    ctx.register_object_store(&"mock://lake".parse().unwrap(), Arc::new(InMemory::new()));
    ctx
}

async fn client(options: &str) -> SessionContext {
    let ctx = with_lake(session(&format!("{OPTIONS} {options}")));
    table(&ctx, "l", 20_000, 0).await;
    table(&ctx, "r", 2000, 0).await;
    ctx
}

/// Those beneath `url`, hidden ones too.
async fn files(ctx: &SessionContext, url: &str) -> Vec<String> {
    let url = datafusion::datasource::listing::ListingTableUrl::parse(url).unwrap();
    let store = ctx.runtime_env().object_store(&url).unwrap();
    store.list(Some(url.prefix())).map_ok(|it| it.location.to_string()).try_collect().await.unwrap()
}

/// Writes `query` in one process and on the cluster of `ctx`, and compares what can be read back.
async fn written(ctx: &SessionContext, root: &str, query: &str, how: &str) -> Ran {
    let stock = stock(ctx);
    let [ours, theirs] = ["ours", "local"].map(|name| format!("{root}/{name}/"));
    let ran = run(ctx, &format!("COPY ({query}) TO '{ours}' {how}")).await.unwrap();
    let (local, lake) = (client("").await, "mock://lake".parse().unwrap());
    local.register_object_store(
        &lake,
        ctx.runtime_env().object_store_registry.get_store(&lake).unwrap(),
    );
    let expected = run(&local, &format!("COPY ({query}) TO '{theirs}' {how}")).await.unwrap();
    assert_eq!(ran.answer, expected.answer);
    let mut answers = Vec::new();
    for url in [&ours, &theirs] {
        let how = how.split("OPTIONS").next().unwrap();
        execute(
            &stock,
            &format!("DROP TABLE IF EXISTS w; CREATE EXTERNAL TABLE w {how} LOCATION '{url}'"),
        )
        .await;
        answers.push(run(&stock, "SELECT * FROM w ORDER BY v").await.unwrap().answer);
    }
    assert_eq!(answers[0], answers[1], "{how}");
    assert!(files(ctx, &ours).await.iter().all(|path| !path.contains(".aqe-")));
    ran
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_write_each_format_with_one_file_for_a_small_partition() {
    let (ctx, folder) =
        (on_mock_cluster(client("").await, None).await.unwrap(), tempfile::tempdir().unwrap());
    let on_disk = format!("file://{}", folder.path().display());
    for (number, format) in ["PARQUET", "CSV", "JSON"].into_iter().enumerate() {
        for (layout, count) in [("", 1), ("PARTITIONED BY (part)", 5)] {
            let root = format!("{}/{format}{count}", ["mock://lake", &on_disk][number % 2]);
            let ran = written(&ctx, &root, ROWS, &format!("STORED AS {format} {layout}")).await;
            ran.fired(Distribute);
            assert_eq!(figure(ran.fired(FileSize), "files"), count);
            assert_eq!(files(&ctx, &format!("{root}/ours/")).await.len() as u64, count);
            // Only the names of the files have come to the client.
            assert_eq!(ran.report.stages.last().unwrap().rows, count);
            assert_eq!(ran.metric("AdaptiveExec", "output_rows"), 0);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_partition_is_divided_among_tasks_and_sized_files() {
    let ctx = on_mock_cluster(client("aqe.target_file_size=20KB").await, None).await.unwrap();
    let query = &format!("SELECT v, md5(name) AS name, v = 7 AS part FROM ({ROWS})");
    let ran = written(&ctx, "mock://lake", query, "STORED AS CSV PARTITIONED BY (part)").await;
    assert!(figure(ran.fired(Distribute), "tasks") > 2, "{}", ran.report);
    assert!((30..60).contains(&figure(ran.fired(FileSize), "files")), "{}", ran.report);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sorted_write_keeps_its_order_and_says_so() {
    let ctx = on_mock_cluster(client("").await, None).await.unwrap();
    let ran = written(
        &ctx,
        "mock://lake",
        &format!("SELECT struct(name, day) AS s, -v AS w, v FROM ({ROWS}) ORDER BY v DESC"),
        "STORED AS PARQUET",
    )
    .await;
    ran.fired(Distribute);
    let [path] = &files(&ctx, "mock://lake/ours/").await[..] else { panic!("not one file") };
    let store = ctx.runtime_env().object_store_registry.get_store(&"mock://lake".parse().unwrap());
    let bytes = store.unwrap().get(&path.as_str().into()).await.unwrap().bytes().await.unwrap();
    let file = ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap();
    let key = &file.metadata().row_group(0).sorting_columns().unwrap()[0];
    // By its place among the leaves.
    assert_eq!((key.column_idx, key.descending), (3, true));
    let batches = file.build().unwrap().map(|batch| batch.unwrap().column(2).clone());
    let values = batches.flat_map(|column| column.as_primitive::<Int64Type>().values().to_vec());
    assert!(values.eq((0..20_000).rev()));
}

#[tokio::test]
async fn a_task_that_is_lost_or_run_twice_writes_its_rows_once() {
    let (ctx, _) = retrying("").await;
    let ctx = with_lake(ctx);
    written(&ctx, "mock://lake", ROWS, "STORED AS PARQUET PARTITIONED BY (part)")
        .await
        .fired(Distribute);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_writes_what_an_executor_could_not() {
    let stages = Arc::new(InMemory::new());
    let (ctx, executor) = (client("").await, with_lake(session("")));
    for ctx in [&ctx, &executor] {
        ctx.register_object_store(&STAGE_STORE.parse().unwrap(), stages.clone());
    }
    let (scheduler, codec) =
        (MockScheduler::new(&executor, None), DefaultPhysicalExtensionCodec {});
    let apart = connect(ctx, Arc::new(scheduler), Arc::new(codec), STAGE_STORE).await.unwrap();
    let together = on_mock_cluster(client("").await, None).await.unwrap();
    for (ctx, how, reason) in [
        (apart, "STORED AS PARQUET PARTITIONED BY (part)", "cannot write to its folder"),
        (together, "STORED AS CSV OPTIONS ('format.timestamp_tz_format' '%Y')", "would be lost"),
    ] {
        let ran = written(&ctx, "mock://lake", ROWS, how).await;
        ran.did_not_fire(Distribute);
        assert!(ran.report.declined.iter().any(|it| it.reason.contains(reason)), "{}", ran.report);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_fails_in_one_task_leaves_nothing() {
    let ctx = on_mock_cluster(client("aqe.target_file_size=1KB").await, None).await.unwrap();
    execute(
        &ctx,
        "CREATE EXTERNAL TABLE t (v BIGINT NOT NULL) STORED AS CSV LOCATION 'mock://lake/t/'",
    )
    .await;
    let error =
        run(&ctx, "INSERT INTO t SELECT nullif(l.v, 15000) FROM l JOIN r ON l.v % 2000 = r.v")
            .await;
    assert!(error.err().unwrap().to_string().contains("non-nullable"));
    assert_eq!(files(&ctx, "mock://lake/").await, [""; 0]);
}

#[test]
fn a_write_that_is_dropped_at_any_point_leaves_all_or_nothing() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.event_interval(1).enable_all().build().unwrap().block_on(async {
        let ctx = on_mock_cluster(client("").await, None).await.unwrap();
        for turns in (0..).map(|step| step * step / 4 + step) {
            let url = format!("mock://lake/{turns}/");
            let copy = format!("COPY ({ROWS}) TO '{url}' STORED AS CSV PARTITIONED BY (part)");
            let mut stream = ctx.sql(&copy).await.unwrap().execute_stream().await.unwrap();
            for _ in 0..turns {
                if futures::poll!(stream.next()).is_ready() {
                    return assert!(turns > 10);
                }
                tokio::task::yield_now().await;
            }
            drop(stream);
            eventually(|| tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0).await;
            let left = files(&ctx, &url).await;
            let is_whole = left.len() == 5 && left.iter().all(|path| path.ends_with(".csv"));
            assert!(left.is_empty() || is_whole, "after {turns} turns: {left:?}");
        }
    });
}
