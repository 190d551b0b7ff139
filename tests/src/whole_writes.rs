//! Readers see all of a write or none of it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::prelude::SessionContext;
use datafusion_aqe_bench::harness::*;
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::{ObjectMeta, ObjectStore};
use rand::prelude::*;

use crate::session::printed;
use crate::source::{Fault, Source};
use crate::tools::s3;

const BATCHES: usize = 30;

/// `root` is a folder's URL.
async fn writes_are_cut_short(root: &str, store: Arc<dyn ObjectStore>) {
    let rng = &mut StdRng::seed_from_u64(1);
    let prefix = ListingTableUrl::parse(root).unwrap().prefix().clone();
    let objects =
        async || store.list(Some(&prefix)).try_collect::<Vec<ObjectMeta>>().await.unwrap();
    for moment in 0..50 {
        let format = *["PARQUET", "CSV", "JSON", "ARROW"].choose(rng).unwrap();
        let options = format!(
            "aqe.target_file_size={} aqe.small_plan_rows={} execution.objectstore_writer_buffer_size={}",
            ["0", "10KB", "128MB"].choose(rng).unwrap(),
            ["0", "1000000"].choose(rng).unwrap(),
            ["1000", "10000000"].choose(rng).unwrap(),
        );
        let (place, layout) =
            *[("all.data", ""), ("", ""), ("", "PARTITIONED BY (k)")].choose(rng).unwrap();
        let url = format!("{root}/{moment}/{place}");
        let how = format!("STORED AS {format} {layout}");
        let open = async |ctx: SessionContext| {
            ctx.register_object_store(&root.parse().unwrap(), Arc::clone(&store));
            let table = format!(
                "CREATE EXTERNAL TABLE t (v BIGINT NOT NULL, k BIGINT NOT NULL) {how} LOCATION '{url}'"
            );
            execute(&ctx, &table).await;
            ctx
        };
        let ctx = open(session(&options)).await;
        let copy = |query| format!("COPY ({query}) TO '{url}' {how}");
        execute(&ctx, &copy("SELECT value AS v, value % 2 AS k FROM range(10)")).await;
        let before = objects().await.len();
        let assert_old = async || {
            let rows = printed(&open(SessionContext::new()).await, "SELECT sum(v) FROM t").await;
            assert!(rows.contains("| 45 "), "{url} {how} {options}\n{rows}");
        };

        let (batch, fault) =
            (rng.random_range(0..BATCHES), *[Fault::Error, Fault::Hang].choose(rng).unwrap());
        let claimed_rows = Some(BATCHES * 1000);
        let source =
            Source { fault: Some((batch, fault)), claimed_rows, ..Source::new(BATCHES * 1000, 3) };
        let counters = source.register(&ctx, "new");
        let query = *["SELECT v, k FROM new", "SELECT v, k FROM new JOIN range(3) ON k = value"]
            .choose(rng)
            .unwrap();
        let sql = if place.is_empty() && rng.random() {
            format!("INSERT INTO t {query}")
        } else {
            copy(query)
        };
        let writer = ctx.clone();
        let write = tokio::spawn(async move { run(&writer, &sql).await.is_ok() });
        if matches!(fault, Fault::Hang) {
            eventually(|| counters.batches.load(SeqCst) >= batch / 2).await;
            assert_old().await;
            write.abort();
        }
        assert!(!write.await.unwrap_or(false));
        assert_old().await;
        assert_all_freed(&ctx).await;
        for _ in 0..1000 {
            if objects().await.len() == before {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        assert_eq!(objects().await.len(), before, "{url} {how} {options}");
    }
}

#[tokio::test]
async fn a_write_that_is_cut_short_leaves_the_old_table_on_a_disk() {
    let folder = tempfile::tempdir().unwrap();
    let root = format!("file://{}", folder.path().display());
    writes_are_cut_short(&root, Arc::new(LocalFileSystem::new())).await;
}

#[tokio::test]
async fn a_write_that_is_cut_short_leaves_the_old_table_in_a_store() {
    writes_are_cut_short("mock://lake/tables", Arc::new(InMemory::new())).await;
}

#[tokio::test]
async fn a_write_that_is_cut_short_leaves_the_old_table_on_s3() {
    if let Some(store) = s3("tables") {
        writes_are_cut_short(&format!("s3://tables/{}", std::process::id()), store).await;
    }
}

const ROOT_OF_WRITER: &str = "AQE_WRITER_ROOT";
const MOMENT_OF_WRITER: &str = "AQE_WRITER_MOMENT";
const HAS_WRITTEN: &str = "its files are under way";

fn open_at(root: &str, ctx: SessionContext) -> SessionContext {
    if root.starts_with("s3:") {
        ctx.register_object_store(&root.parse().unwrap(), s3("tables").unwrap());
    }
    ctx
}

fn table_at(root: &str) -> String {
    format!(
        "CREATE EXTERNAL TABLE t (v BIGINT NOT NULL, k BIGINT NOT NULL) STORED AS PARQUET PARTITIONED BY (k) LOCATION '{root}/'"
    )
}

#[tokio::test]
#[ignore = "started by a_process_that_is_killed_leaves_the_old_table"]
async fn as_writer() {
    let Ok(root) = std::env::var(ROOT_OF_WRITER) else { return };
    let rng = &mut StdRng::seed_from_u64(std::env::var(MOMENT_OF_WRITER).unwrap().parse().unwrap());
    let (size, mode) = (["0", "10KB", "128MB"].choose(rng).unwrap(), MODES.choose(rng).unwrap());
    let options = format!(
        "aqe.target_file_size={size} aqe.mode={mode} execution.objectstore_writer_buffer_size=1000"
    );
    let (ctx, batch) = (open_at(&root, session(&options)), rng.random_range(1..60));
    // It is killed somewhere on its way to this batch, which never comes.
    let source = Source { fault: Some((batch + 10, Fault::Hang)), ..Source::new(100_000, 3) };
    let counters = source.register(&ctx, "new");
    let sql = format!("{}; INSERT INTO t SELECT v, k FROM new", table_at(&root));
    tokio::join!(execute(&ctx, &sql), async {
        eventually(|| counters.batches.load(SeqCst) >= batch).await;
        println!("{HAS_WRITTEN}");
    });
}

#[tokio::test]
async fn a_process_that_is_killed_leaves_the_old_table() {
    let folder = tempfile::tempdir().unwrap();
    let on_s3 = s3("tables").map(|_| format!("s3://tables/killed-{}", std::process::id()));
    for root in on_s3.into_iter().chain([folder.path().display().to_string()]) {
        let rows = "SELECT value AS v, value % 2 AS k FROM range(10)";
        let copy = format!("COPY ({rows}) TO '{root}/' STORED AS PARQUET PARTITIONED BY (k)");
        execute(&open_at(&root, session("")), &copy).await;

        for moment in 0..50 {
            let mut writer = Command::new(std::env::current_exe().unwrap())
                .args(["--exact", "whole_writes::as_writer", "--ignored", "--nocapture"])
                .envs([(ROOT_OF_WRITER, &root), (MOMENT_OF_WRITER, &moment.to_string())])
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines();
            assert!(lines.any(|line| line.unwrap().contains(HAS_WRITTEN)));
            writer.kill().unwrap();
            writer.wait().unwrap();

            let reader = open_at(&root, SessionContext::new());
            execute(&reader, &table_at(&root)).await;
            let rows = printed(&reader, "SELECT sum(v) FROM t").await;
            assert!(rows.contains("| 45 "), "{root}, moment {moment}");
        }
    }
}

#[tokio::test]
async fn a_write_of_many_parts_is_published_whole_on_s3() {
    let Some(store) = s3("tables") else { return };
    let ctx = session("").enable_url_table();
    ctx.register_object_store(&"s3://tables".parse().unwrap(), store);
    let rows = "SELECT value, repeat('x', 1000) AS text FROM range(25000)";
    execute(&ctx, &format!("COPY ({rows}) TO 's3://tables/large.csv'")).await;
    assert!(printed(&ctx, "SELECT count(*) FROM 's3://tables/large.csv'").await.contains("25000"));
}
