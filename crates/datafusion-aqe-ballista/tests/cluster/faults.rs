//! What happens to a query when the cluster changes in the middle of a stage.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_aqe_bench::cluster::local::LocalCluster;
use datafusion_aqe_bench::harness::*;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::own_code::{gate, own_executor};
use crate::{connection, eager_session, is_cleared, start};

/// The small side is a finished stage by the time that the large one reaches its gate.
const SQL: &str = "SELECT count(*), sum(passed) \
    FROM (SELECT gate(large.v + small.v) AS passed FROM large JOIN small USING (v))";

/// A query whose tasks wait at their gate, one on each of two executors, with two more queued.
struct Held {
    cluster: LocalCluster,
    ctx: SessionContext,
    gate: TempDir,
    query: JoinHandle<Result<Ran, String>>,
}

impl Held {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut cluster = start(own_executor(folder.path()), 2, &[]).await;
        let ctx = eager_session();
        ctx.register_udf(gate(folder.path()));
        let tables = "CREATE TABLE large AS SELECT value % 100 AS v FROM range(80000); \
            CREATE TABLE small AS SELECT value AS v FROM range(50)";
        execute(&ctx, tables).await;
        let connection = connection(&cluster).with_timeout(Duration::from_secs(10));
        let ctx = connection.open(ctx).await.unwrap();
        cluster.take_tasks().unwrap();
        let session = ctx.clone();
        let query =
            tokio::spawn(async move { run(&session, SQL).await.map_err(|e| e.to_string()) });
        let held = Self { cluster, ctx, gate: folder, query };
        eventually(|| held.waiting().len() == 2 || held.query.is_finished()).await;
        assert!(!held.query.is_finished(), "{:?}", held.query.await.unwrap().err());
        held.until_waiting(2).await;
        held
    }

    /// The processes that have a task at the gate.
    fn waiting(&self) -> BTreeSet<u32> {
        let names = std::fs::read_dir(&self.gate).unwrap().map(|file| file.unwrap().file_name());
        names.filter_map(|name| name.to_str()?.split_once('.')?.0.parse().ok()).collect()
    }

    async fn until_waiting(&self, processes: usize) {
        eventually(|| self.waiting().len() == processes).await;
        assert_eq!(self.waiting().len(), processes);
    }

    fn open(&self) {
        std::fs::write(self.gate.path().join("open"), "").unwrap();
    }

    async fn assert_right_answer(mut self) {
        let finished = self.cluster.take_tasks().unwrap();
        self.open();
        let ran = self.query.await.unwrap().unwrap();
        ran.check(&stock(&self.ctx), SQL).await.unwrap();
        assert!(ran.report.stages.iter().any(|stage| stage.rows == 50), "{}", ran.report);
        let later = self.cluster.take_tasks().unwrap();
        let ran_again = later.iter().any(|task| finished.iter().any(|old| old.job == task.job));
        assert!(!finished.is_empty() && !ran_again);
        assert!(is_cleared(&self.cluster));
    }

    async fn assert_fails_with(self, cause: &str) {
        let error = self.query.await.unwrap().err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_executors_task_is_run_elsewhere_and_no_finished_stage_runs_again() {
    let mut held = Held::new().await;
    held.cluster.executors[0].process.kill().unwrap();
    held.assert_right_answer().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_added_executor_takes_a_queued_task() {
    let mut held = Held::new().await;
    held.cluster.add_executor(&[]).await.unwrap();
    held.until_waiting(3).await;
    held.assert_right_answer().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_stream_stops_the_tasks_and_clears_the_store() {
    let held = Held::new().await;
    held.query.abort();
    held.until_waiting(0).await;
    eventually(|| is_cleared(&held.cluster)).await;
    assert!(is_cleared(&held.cluster));
    held.open();
    checked(&held.ctx, SQL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_scheduler_is_named() {
    let mut held = Held::new().await;
    held.cluster.scheduler.process.kill().unwrap();
    held.assert_fails_with("Ballista scheduler at http://127.0.0.1:").await;
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn a_silent_scheduler_is_named_after_the_timeout() {
    let held = Held::new().await;
    let stop = format!("kill -STOP {}", held.cluster.scheduler.process.id());
    assert!(std::process::Command::new("sh").args(["-c", &stop]).status().unwrap().success());
    held.assert_fails_with("cannot reach the Ballista scheduler").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn losing_every_executor_is_an_error() {
    let mut held = Held::new().await;
    held.cluster.executors.clear();
    held.assert_fails_with("executor").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_is_gone_is_named() {
    let held = Held::new().await;
    std::fs::remove_dir_all(held.cluster.stage_folder()).unwrap();
    held.assert_fails_with("aqe.stage_store").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_is_whole_after_an_executor_is_killed_in_the_middle_of_its_files() {
    let (gate_folder, table) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let cluster = start(own_executor(gate_folder.path()), 2, &[]).await;
    let ctx = eager_session();
    ctx.register_udf(gate(gate_folder.path()));
    let (source, url) = (table.path().join("rows.parquet"), table.path().join("t"));
    let (source, url) = (source.display(), url.display());
    let setup = format!(
        "COPY (SELECT value AS v, value % 3 AS k FROM range(200000)) TO '{source}'; \
         CREATE EXTERNAL TABLE source STORED AS PARQUET LOCATION '{source}'"
    );
    execute(&ctx, &setup).await;
    set(&ctx, "execution.target_partitions=1 aqe.target_file_size=10KB");
    let ctx = connection(&cluster).open(ctx).await.unwrap();
    let rows = "SELECT gate(v - 150000) + 150000 AS v, k FROM source";
    let copy = format!("COPY ({rows}) TO '{url}/' STORED AS PARQUET");
    let session = ctx.clone();
    let query = tokio::spawn(async move { run(&session, &copy).await.map_err(|e| e.to_string()) });
    let mut held = Held { cluster, ctx, gate: gate_folder, query };
    held.until_waiting(1).await;
    let inside = |folder: &Path| {
        std::fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path())
    };
    let hidden =
        inside(&table.path().join("t")).flat_map(|it| inside(&it)).flat_map(|it| inside(&it));
    assert!(hidden.count() > 10, "its task has written files");
    let writer = held.waiting();
    held.cluster.executors.retain(|executor| !writer.contains(&executor.process.id()));
    held.open();

    let ran = held.query.await.unwrap().unwrap();
    ran.fired(datafusion_aqe::DecisionKind::Distribute);
    let reader = stock(&held.ctx);
    execute(&reader, &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{url}/'")).await;
    let [read, expected] =
        ["t", "source"].map(|it| format!("SELECT count(*), sum(v), sum(k) FROM {it} AS r"));
    assert_eq!(
        run(&reader, &read).await.unwrap().answer,
        run(&reader, &expected).await.unwrap().answer
    );
    let mut names = std::fs::read_dir(url.to_string()).unwrap().map(|it| it.unwrap().file_name());
    assert!(names.all(|name| name.to_string_lossy().ends_with(".parquet")));
}
