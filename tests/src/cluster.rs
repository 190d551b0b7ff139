//! Stages as tasks that share no memory. The Ballista crate has the tests of real processes.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::Distribution::UnspecifiedDistribution;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::*;
use datafusion_aqe::FragmentRule;
use datafusion_aqe::cluster::{JobScheduler, connect};
use datafusion_aqe_bench::answer::Cell;
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::mock_cluster::{MockScheduler, STAGE_STORE, on_mock_cluster};
use datafusion_proto::physical_plan::DefaultPhysicalExtensionCodec;
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::{ObjectMeta, ObjectStore};

use crate::flaky_store::FlakyStore;
use crate::rewrites::every_join;
use crate::rewrites::skew_split::table;

const JOIN: &str =
    "SELECT l.v % 7, count(*), sum(r.v) FROM l JOIN r ON l.k = r.k GROUP BY 1 ORDER BY 1";

/// 95 of each 100 rows of `l` have the same key.
async fn tables(options: &str) -> SessionContext {
    let ctx = session(&format!(
        "aqe.client_stage_rows=0 aqe.min_partition_size=1KB execution.batch_size=512 {options}"
    ));
    table(&ctx, "l", 20_000, 95).await;
    table(&ctx, "r", 2000, 0).await;
    ctx
}

async fn objects(ctx: &SessionContext) -> Vec<ObjectMeta> {
    let store = ctx.runtime_env().object_store_registry.get_store(&STAGE_STORE.parse().unwrap());
    store.unwrap().list(None).try_collect().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_rewrite_fires_and_no_stage_stays_in_the_client() {
    let unfiltered = "aqe.broadcast_threshold=0 aqe.enable_runtime_filters=false";
    let skewed = format!("{unfiltered} aqe.skew_threshold=100KB aqe.advisory_partition_size=100KB");
    let shared = "WITH c AS (SELECT v % 100 AS k, sum(v) AS s FROM l GROUP BY 1) \
        SELECT count(*) FROM c a JOIN c b ON a.s = b.s";
    let three =
        "SELECT count(*) FROM l JOIN r ON l.v % 20 = r.v % 20 JOIN r c ON l.v = c.v WHERE c.k < 3";
    for (kind, options, sql) in [
        (Coalesce, "aqe.initial_partitions=32", JOIN),
        (Broadcast, "", JOIN),
        (Swap, "", JOIN),
        (SkewSplit, &skewed, JOIN),
        (Empty, "", "SELECT count(*) FROM l JOIN r ON l.k = r.k WHERE r.v < 0"),
        (Reorder, "", three),
        (RuntimeFilter, "", "SELECT sum(l.k) FROM l JOIN r ON l.v = r.v WHERE r.k < 10"),
        (Reuse, "", shared),
    ] {
        let ctx = on_mock_cluster(tables(options).await, None).await.unwrap();
        let ran = checked(&ctx, sql).await;
        ran.fired(kind);
        assert!(ran.report.stages.iter().all(|stage| stage.spilled_bytes == stage.bytes), "{kind}");
        assert_eq!(objects(&ctx).await, []);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_join_type_is_right_whichever_side_is_small() {
    let keyless = ["LEFT", "RIGHT", "FULL", "LEFT ANTI"].map(|kind| {
        format!(
            "SELECT count(*) FROM (SELECT * FROM l WHERE v < 50) l {kind} JOIN r ON l.v > r.v + 20"
        )
    });
    for options in ["", "aqe.broadcast_threshold=0", "aqe.client_stage_rows=5000"] {
        let ctx = on_mock_cluster(tables(options).await, None).await.unwrap();
        for sql in every_join().iter().chain(&keyless) {
            assert!(!checked(&ctx, sql).await.report.stages.is_empty());
        }
        // Stock keeps the row whose key is NULL.
        for (key, count) in [("v", "17999"), ("nullif(v, 7)", "0")] {
            let sql = format!(
                "SELECT count(*) FROM l WHERE nullif(v, 3000) NOT IN (SELECT {key} FROM r)"
            );
            let ran = run(&variant(&ctx, "aqe.enable_fall_back=false"), &sql).await.unwrap();
            assert_eq!(ran.answer.rows, [[Cell::Text(count.into())]]);
            assert!(!ran.report.stages.is_empty());
        }
    }
}

#[tokio::test]
async fn a_memory_table_of_one_partition_keeps_its_order() {
    let ctx = session(&format!("aqe.client_stage_rows=0 {LOW_THRESHOLDS}"));
    let inserts = (0..40).map(|n| format!("INSERT INTO t VALUES ({n});")).collect::<String>();
    set(&ctx, "execution.target_partitions=1");
    execute(&ctx, &format!("CREATE TABLE t AS VALUES (99); {inserts}")).await;
    set(&ctx, "execution.target_partitions=4");
    let ctx = on_mock_cluster(ctx, None).await.unwrap();
    let sql = "SELECT DISTINCT column1, row_number() OVER () FROM t";
    assert!(!checked(&ctx, sql).await.report.stages.is_empty());
}

#[tokio::test]
async fn what_datafusions_encoding_would_change_arrives_whole() {
    let (ctx, folder) = (tables("").await, tempfile::tempdir().unwrap());
    let file = folder.path().join("p.parquet").display().to_string();
    let rows = "SELECT 'a' || v AS name, v FROM l";
    execute(
        &ctx,
        &format!(
            "COPY ({rows}) TO '{file}'; CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{file}'"
        ),
    )
    .await;
    let ctx = on_mock_cluster(ctx, None).await.unwrap();
    checked(&ctx, "SELECT count(*) FROM p JOIN r USING (v) WHERE r.v % 1000 = 7 AND r.k >= 0")
        .await
        .fired(RuntimeFilter);
    let hours = "range(TIMESTAMP '2020-01-01', TIMESTAMP '2020-01-02', INTERVAL '1 hour')";
    for sql in [
        "SELECT sum(v) FROM l, range(3)".to_owned(),
        format!("SELECT sum(v) FROM l, {hours}"),
        "SELECT k, max(arrow_cast(1.5, 'Float16')) FROM l JOIN r USING (k) GROUP BY k".to_owned(),
    ] {
        assert!(!checked(&ctx, &sql).await.report.stages.is_empty());
    }
}

#[tokio::test]
async fn a_large_input_is_not_shuffled_when_its_partner_is_broadcast() {
    let ctx = on_mock_cluster(tables("").await, None).await.unwrap();
    let ran = checked(&ctx, JOIN).await;
    ran.fired(Broadcast);
    assert!(ran.report.stages.iter().all(|stage| stage.rows <= 2000), "{}", ran.report);
    assert!(ran.report.stages.iter().any(|stage| stage.tasks.len() == 4), "{}", ran.report);
}

#[tokio::test]
async fn tasks_are_sized_to_the_executors_memory() {
    let sql = "SELECT count(*), sum(a.v + b.v) FROM l a JOIN l b ON a.v = b.v";
    let ctx = on_mock_cluster(tables("").await, Some(400_000)).await.unwrap();
    assert!(figure(checked(&ctx, sql).await.fired(OutOfCore), "task_limit") < 400_000);
    let ctx = on_mock_cluster(tables("").await, None).await.unwrap();
    checked(&ctx, sql).await.did_not_fire(OutOfCore);
}

/// Tops each plan with an operator that DataFusion cannot encode.
#[derive(Debug)]
struct Unencodable;

impl PhysicalOptimizerRule for Unencodable {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(OutputRequirementExec::new(plan, None, UnspecifiedDistribution, None)))
    }

    fn name(&self) -> &str {
        "Unencodable"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn an_operator_without_a_codec_is_refused_by_name() {
    let ctx = on_mock_cluster(tables("").await, None).await.unwrap();
    let state = SessionStateBuilder::from(ctx.state());
    let ctx = state
        .with_physical_optimizer_rule(Arc::new(FragmentRule::new(Arc::new(Unencodable))))
        .build()
        .into();
    let error = run(&ctx, JOIN).await.err().unwrap().to_string();
    assert!(error.contains("OutputRequirementExec cannot be sent to the cluster"), "{error}");
    assert_eq!(objects(&ctx).await, []);
}

#[tokio::test]
async fn deletes_that_hang_do_not_hold_a_finished_query() {
    let ctx = on_mock_cluster(tables("").await, None).await.unwrap();
    let store = FlakyStore::register(&ctx, STAGE_STORE);
    let held = store.deletes.write().await;
    checked(&ctx, JOIN).await;
    assert_ne!(objects(&ctx).await, []);

    drop(held);
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    eventually(|| tasks() == 0).await;
    assert_eq!(objects(&ctx).await, []);
}

/// Runs each ticket several times, at once and in turn, and drops some attempts halfway.
#[derive(Debug)]
pub struct Retrying {
    executor: MockScheduler,
    jobs: AtomicUsize,
    tickets: Mutex<Vec<Vec<u8>>>,
}

#[async_trait]
impl JobScheduler for Retrying {
    async fn run_job(&self, tickets: Vec<Vec<u8>>) -> Result<()> {
        let job = self.jobs.fetch_add(1, SeqCst);
        for (number, ticket) in tickets.iter().enumerate() {
            let mut lost = Box::pin(self.executor.attempt(ticket));
            for _ in 0..(job + number) % 5 {
                if futures::poll!(&mut lost).is_ready() {
                    break;
                }
                tokio::task::yield_now().await;
            }
            drop(lost);
            futures::try_join!(self.executor.attempt(ticket), self.executor.attempt(ticket))?;
            self.executor.attempt(ticket).await?;
        }
        self.tickets.lock().unwrap().extend(tickets);
        Ok(())
    }
}

pub async fn retrying(options: &str) -> (SessionContext, Arc<Retrying>) {
    let ctx = tables(options).await;
    ctx.register_object_store(&STAGE_STORE.parse().unwrap(), Arc::new(InMemory::new()));
    let executor = MockScheduler::new(&ctx, None);
    let scheduler = Arc::new(Retrying { executor, jobs: 0.into(), tickets: Mutex::default() });
    let codec = Arc::new(DefaultPhysicalExtensionCodec {});
    (connect(ctx, Arc::clone(&scheduler) as _, codec, STAGE_STORE).await.unwrap(), scheduler)
}

#[tokio::test]
async fn retried_tasks_count_once_in_rows_and_in_statistics() {
    let options = "aqe.broadcast_threshold=0";
    let once = checked(&on_mock_cluster(tables(options).await, None).await.unwrap(), JOIN).await;
    let (ctx, scheduler) = retrying(options).await;
    let retried = checked(&ctx, JOIN).await;
    let sizes = |ran: &Ran| ran.report.stages.iter().map(|s| [s.rows, s.bytes]).collect::<Vec<_>>();
    assert_eq!(sizes(&retried), sizes(&once));
    assert_eq!(retried.report.decisions, once.report.decisions);

    let late = scheduler.tickets.lock().unwrap().pop().unwrap();
    assert!(scheduler.executor.attempt(&late).await.is_err());
    assert_eq!(objects(&ctx).await, []);
}

#[tokio::test]
async fn tiny_stages_pay_for_no_job() {
    let (ctx, scheduler) = retrying("").await;
    let mut jobs = Vec::new();
    for rows in [0, 5000, 1_000_000] {
        scheduler.jobs.store(0, SeqCst);
        checked(&variant(&ctx, &format!("aqe.client_stage_rows={rows}")), JOIN).await;
        jobs.push(scheduler.jobs.load(SeqCst));
    }
    assert!(jobs[0] > 2 && jobs[1..] == [1, 0], "{jobs:?}");
}

#[test]
fn a_stream_that_is_dropped_at_any_point_leaves_no_object() {
    // A turn then polls one task.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.event_interval(1).enable_all().build().unwrap().block_on(drop_after_each_turn());
}

async fn drop_after_each_turn() {
    let ctx = on_mock_cluster(tables("aqe.broadcast_threshold=0").await, None).await.unwrap();
    for turns in (0..).map(|step| step * step / 4 + step) {
        let mut stream = ctx.sql(JOIN).await.unwrap().execute_stream().await.unwrap();
        for _ in 0..turns {
            if futures::poll!(stream.next()).is_ready() {
                return assert!(turns > 10);
            }
            tokio::task::yield_now().await;
        }
        drop(stream);
        let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
        eventually(|| tasks() == 0).await;
        assert_eq!((tasks(), objects(&ctx).await), (0, Vec::new()), "after {turns} turns");
    }
}
