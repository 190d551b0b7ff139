//! A real scheduler and real executors, as processes on loopback.

// A test has no context for its tasks to lose.
#![allow(clippy::disallowed_methods)]

mod faults;
mod own_code;

use std::process::Command;
use std::time::Duration;

use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_aqe_ballista::Connection;
use datafusion_aqe_bench::cluster::local::{Launcher, LocalCluster};
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::{data, tpch};
use object_store::aws::AmazonS3Builder;

const SCHEDULER: &str = env!("CARGO_BIN_EXE_datafusion-aqe-scheduler");
const EXECUTOR: &str = env!("CARGO_BIN_EXE_datafusion-aqe-executor");

fn launcher(program: &'static str) -> Launcher {
    Box::new(move |flags| {
        let mut command = Command::new(program);
        command.args(flags);
        command
    })
}

async fn start(executor: Launcher, count: usize, flags: &[&str]) -> LocalCluster {
    let cluster = LocalCluster::start(launcher(SCHEDULER), executor, &["--executor-timeout=5"]);
    let mut cluster = cluster.await.unwrap();
    for _ in 0..count {
        cluster.add_executor(flags).await.unwrap();
    }
    cluster
}

fn connection(cluster: &LocalCluster) -> Connection {
    Connection::new(cluster.scheduler_url(), cluster.stage_store().unwrap())
}

/// Every stage of it is a job.
fn eager_session() -> SessionContext {
    session("aqe.client_stage_rows=0 aqe.min_partition_size=1KB")
}

fn is_cleared(cluster: &LocalCluster) -> bool {
    std::fs::read_dir(cluster.stage_folder()).unwrap().next().is_none()
}

#[tokio::test(flavor = "multi_thread")]
async fn tpch_gives_the_answers_of_one_process() {
    let root = tempfile::tempdir().unwrap();
    let tables = data::tpch(root.path(), 0.01, Some(8)).unwrap();
    let mut cluster = start(launcher(EXECUTOR), 2, &[]).await;
    let ctx = connection(&cluster).open(eager_session()).await.unwrap();
    for table in std::fs::read_dir(tables).unwrap().map(Result::unwrap) {
        let (name, path) = (table.file_name().into_string().unwrap(), table.path());
        let path = format!("{}/", path.display());
        ctx.register_parquet(name, path, ParquetReadOptions::default()).await.unwrap();
    }
    for number in tpch::QUERIES {
        cluster.take_tasks().unwrap();
        for sql in tpch::query(number, 0.01).unwrap().split(';').map(str::trim) {
            if sql.starts_with("select") {
                checked(&ctx, sql).await;
            } else {
                execute(&ctx, sql).await;
            }
        }
        assert!(!cluster.take_tasks().unwrap().is_empty(), "q{number}");
        // The tasks that an empty stage cancels clear their own output, a moment later.
        eventually(|| is_cleared(&cluster)).await;
        assert!(is_cleared(&cluster), "q{number}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stages_go_through_an_s3_server() {
    let Ok(endpoint) = std::env::var("AQE_S3_ENDPOINT") else {
        assert!(std::env::var_os("CI").is_none(), "AQE_S3_ENDPOINT is not set");
        return eprintln!("skipped the cluster's S3 test, since AQE_S3_ENDPOINT is not set");
    };
    let variables = [
        ("AWS_ENDPOINT", endpoint),
        ("AWS_ALLOW_HTTP", "true".into()),
        ("AWS_ACCESS_KEY_ID", "test".into()),
        ("AWS_SECRET_ACCESS_KEY", "test".into()),
    ];
    let store = variables.iter().fold(AmazonS3Builder::new(), |store, (name, value)| {
        store.with_config(name.to_lowercase().parse().unwrap(), value)
    });
    let store = std::sync::Arc::new(store.with_bucket_name("stages").build().unwrap());
    let executor: Launcher = Box::new(move |flags| {
        let mut command = launcher(EXECUTOR)(flags);
        command.envs(variables.clone());
        command
    });
    let cluster = start(executor, 2, &["--bucket=s3://stages"]).await;
    let ctx = eager_session();
    ctx.register_object_store(&"s3://stages".parse().unwrap(), store.clone());
    let connection = Connection::new(cluster.scheduler_url(), "s3://stages/cluster");
    let ctx = connection.open(ctx).await.unwrap();
    set(&ctx, "aqe.broadcast_threshold=0");
    let sql = "SELECT count(*), sum(value) FROM range(50000) a JOIN range(40000) b USING (value)";
    assert!(checked(&ctx, sql).await.report.stages.iter().any(|stage| stage.shuffled));
    let left =
        object_store::ObjectStore::list_with_delimiter(&*store, Some(&"cluster".into())).await;
    assert_eq!(left.unwrap().common_prefixes, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn connecting_names_what_is_missing() {
    let mut cluster = start(launcher(EXECUTOR), 0, &[]).await;
    let failure = async |connection: Connection| {
        let ctx = SessionContext::new();
        let store = std::sync::Arc::new(object_store::memory::InMemory::new());
        ctx.register_object_store(&"memory://client".parse().unwrap(), store);
        connection.open(ctx).await.err().unwrap().to_string()
    };
    let error = failure(connection(&cluster).with_timeout(Duration::from_secs(1))).await;
    assert!(error.contains("has it an executor?"), "{error}");

    cluster.add_executor(&[]).await.unwrap();
    let error = failure(Connection::new(cluster.scheduler_url(), "memory://client/x")).await;
    assert!(error.contains("aqe.stage_store") && error.contains("memory://client"), "{error}");

    cluster.scheduler.process.kill().unwrap();
    cluster.scheduler.process.wait().unwrap();
    let error = failure(connection(&cluster)).await;
    assert!(error.contains("cannot reach the Ballista scheduler at http://127.0.0.1:"), "{error}");
}
