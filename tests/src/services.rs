//! What a host of others' queries needs: limits, ids, and options as people type them.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::OutOfCore;
use datafusion_aqe::{AdaptiveOptions, AdaptiveRequest};
use datafusion_aqe_bench::harness::*;

const LARGE_JOIN: &str =
    "SELECT sum(a.value) FROM range(400000) a JOIN range(400000) b ON a.value * 7 = b.value * 7";

/// A pool that does not tell its limit.
#[derive(Debug)]
struct Secretive(GreedyMemoryPool);

impl MemoryPool for Secretive {
    fn name(&self) -> &str {
        "secretive"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.0.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.0.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.0.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }
}

impl fmt::Display for Secretive {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn options_of(ctx: &SessionContext) -> AdaptiveOptions {
    ctx.state().config_options().extensions.get::<AdaptiveOptions>().unwrap().clone()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_limit_brings_out_of_core_work_to_any_pool_and_no_query_passes_it() {
    let secretive = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(Secretive(GreedyMemoryPool::new(6 << 20))));
    for runtime in [secretive, RuntimeEnvBuilder::new(), pool(1 << 30, true)] {
        let ctx = session_on(runtime, "aqe.query_memory_limit=5MB aqe.enable_fall_back=false");
        let ran = run(&ctx, LARGE_JOIN).await.unwrap();
        ran.fired(OutOfCore);
        ran.check(&variant(&stock(&ctx), "aqe.query_memory_limit=0"), LARGE_JOIN).await.unwrap();
        let usage = ran.report.usage.unwrap();
        assert!(usage.peak_memory <= 5 << 20 && usage.memory_limit == Some(5 << 20), "{usage:?}");

        // Turning adaptation off is no way round it.
        let error = run(&variant(&ctx, "aqe.enabled=false"), LARGE_JOIN).await.err().unwrap();
        assert!(format!("{error:#}").contains("aqe.query_memory_limit"), "{error:#}");
        assert_all_freed(&ctx).await;
    }
}

#[tokio::test]
async fn an_id_given_with_a_request_is_that_requests_alone() {
    let ctx = session("aqe.query_id=of-session");
    let sql = "SELECT count(*) FROM range(50000) a JOIN range(9) b USING (value)";
    let plan = ctx
        .sql(sql)
        .await
        .unwrap()
        .with_query_id("of-request")
        .create_physical_plan()
        .await
        .unwrap();
    assert_eq!(run_plan(&ctx, plan).await.unwrap().report.id, "of-request");
    assert_eq!(run(&ctx, sql).await.unwrap().report.id, "of-session");
}

#[tokio::test]
async fn options_take_on_off_default_and_a_plain_folder() {
    let (ctx, folder) =
        (session("aqe.mode=staged aqe.stage_memory_limit=0"), tempfile::tempdir().unwrap());
    let store = folder.path().join("my stages é");
    execute(
        &ctx,
        &format!(
            "SET aqe.enable_top_n = off; SET aqe.enabled = 'ON'; SET aqe.stage_store = '{}'",
            store.display()
        ),
    )
    .await;
    assert!(!options_of(&ctx).enable_top_n);
    let ran =
        checked(&ctx, "SELECT count(*) FROM range(50000) a JOIN range(9) b USING (value)").await;
    assert!(ran.report.usage.unwrap().spilled_bytes > 0 && store.is_dir());

    execute(&ctx, "SET aqe.enable_top_n = DEFAULT; SET aqe.stage_store TO default").await;
    assert!(options_of(&ctx).enable_top_n && options_of(&ctx).stage_store.is_none());
}

#[tokio::test]
async fn stage_spills_are_compressed_as_datafusions_are() {
    // Room for the rows only if they are compressed.
    let ctx = session(
        "aqe.mode=staged aqe.stage_memory_limit=0 aqe.stage_spill_limit=400KB aqe.enable_fall_back=false",
    );
    let sql = "SELECT count(*) FROM range(100000) a JOIN range(3) b ON a.value % 3 = b.value \
        JOIN (SELECT value % 2 AS v FROM range(200000)) c ON c.v = b.value + 1 AND a.value < 3";
    assert!(run(&ctx, sql).await.is_err());
    checked(&variant(&ctx, "execution.spill_compression=zstd"), sql).await;
}
