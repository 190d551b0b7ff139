//! Whatever goes wrong, a query ends with its cause and leaves nothing behind.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;

use datafusion::common::Result;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::OutOfCore;
use datafusion_aqe::{FallBackCause, QueryReport};
use datafusion_aqe_bench::harness::*;
use futures::StreamExt;
use futures::stream::BoxStream;
use itertools::iproduct;
use rand::prelude::*;

use crate::flaky_store::FlakyStore;
use crate::memory::{OPTIONS, POOL, SPREAD_KEYS, tables};
use crate::source::{Fault, Source};

pub const JOIN: &str = "SELECT count(*), sum(l.v + r.v) FROM l JOIN r USING (k)";

/// The error of a query, or its panic, which is how DataFusion passes on an input's.
pub async fn failure(ctx: &SessionContext, sql: &'static str) -> String {
    let ctx = ctx.clone();
    match tokio::spawn(async move { run(&ctx, sql).await.map(|ran| ran.report) }).await {
        Ok(result) => format!("{:#}", result.expect_err("it gave an answer")),
        Err(panic) => panic.to_string(),
    }
}

/// The test's runtime has one thread, so that all its tasks are the query's.
pub async fn assert_nothing_remains(ctx: &SessionContext) {
    assert_all_freed(ctx).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    eventually(|| tasks() == 0).await;
    assert_eq!(tasks(), 0);
}

#[tokio::test]
async fn an_input_that_fails_or_panics_at_any_batch_gives_its_cause() {
    let mut rng = StdRng::seed_from_u64(1);
    for (mode, fault, broken, _) in iproduct!(MODES, [Fault::Error, Fault::Panic], ["l", "r"], 0..4)
    {
        let ctx = session_on(pool(POOL, false), &format!("{OPTIONS} aqe.mode={mode}"));
        let sources = ["l", "r"].map(|name| {
            let fault = (name == broken).then(|| (rng.random_range(0..30), fault));
            Source { fault, ..Source::new(30_000, 30_000) }.register(&ctx, name)
        });
        let error = failure(&ctx, JOIN).await;
        assert!(error.contains("the source broke"), "{error}");
        assert_nothing_remains(&ctx).await;
        assert!(sources.iter().all(|source| source.open_streams.load(SeqCst) == 0));
    }
}

/// Runs `sql` until the scheduler has gone round `turns` times. True if it ended first.
pub async fn drop_after(ctx: &SessionContext, sql: &str, turns: usize) -> bool {
    let mut query = Box::pin(run(ctx, sql));
    for _ in 0..turns {
        if let Poll::Ready(result) = futures::poll!(&mut query) {
            result.unwrap();
            return true;
        }
        tokio::task::yield_now().await;
    }
    false
}

#[tokio::test]
async fn a_stream_that_is_dropped_at_any_point_frees_everything() {
    for mode in MODES {
        let ctx = session_on(pool(POOL, false), &format!("{OPTIONS} aqe.mode={mode}"));
        let sources = ["l", "r"].map(|name| Source::new(20_000, 20_000).register(&ctx, name));
        let mut turns = 0;
        while !drop_after(&ctx, JOIN, turns).await {
            assert_nothing_remains(&ctx).await;
            assert!(sources.iter().all(|source| source.open_streams.load(SeqCst) == 0));
            turns += 1 + turns / 50;
        }
        assert!(turns > 10, "it ended too soon to test anything");
    }
}

#[tokio::test]
async fn a_disk_limit_a_spill_limit_and_disabled_spilling_are_named() {
    let disk = DiskManagerBuilder::default;
    let cases = [
        (disk().with_max_temp_directory_size(100_000), "", "disk space"),
        (disk(), "aqe.stage_spill_limit=100KB", "aqe.stage_spill_limit"),
        (disk().with_mode(DiskManagerMode::Disabled), "", "Resources exhausted"),
    ];
    for (disk, option, cause) in cases {
        let ctx = session_on(
            pool(POOL, false).with_disk_manager_builder(disk),
            &format!("{OPTIONS} {option}"),
        );
        tables(&ctx, SPREAD_KEYS).await;
        let error = failure(&ctx, JOIN).await;
        assert!(error.contains(cause), "{error}");
        assert_nothing_remains(&ctx).await;
    }
}

#[tokio::test]
async fn a_query_that_stock_can_run_without_a_disk_still_runs() {
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let ctx = session_on(
        pool(50 * POOL, false).with_disk_manager_builder(no_disk),
        "aqe.stage_memory_limit=0",
    );
    tables(&ctx, SPREAD_KEYS).await;
    let ran = run(&ctx, JOIN).await.unwrap();
    assert_eq!(ran.report.fall_back_cause, Some(FallBackCause::OutOfResources));
    ran.check(&stock(&ctx), JOIN).await.unwrap();
}

#[tokio::test]
async fn a_row_that_stock_never_reads_cannot_fail_the_query() {
    let ctx = session("aqe.small_plan_rows=0");
    execute(&ctx, "CREATE TABLE large AS SELECT * FROM range(200000); CREATE TABLE small AS SELECT * FROM range(5)").await;
    let sql = "SELECT * FROM (SELECT value AS k FROM large WHERE value % 7 = 9) a JOIN (SELECT 10 / value AS k FROM small) b USING (k)";
    let ctx = variant(&ctx, "optimizer.join_reordering=false execution.target_partitions=1");
    let ran = run(&ctx, sql).await.unwrap();
    assert!(ran.report.fell_back);
    assert_eq!(ran.report.fall_back_cause, Some(FallBackCause::Evaluation));
    ran.check(&stock(&ctx), sql).await.unwrap();

    let stored = QueryReport::from_json(&ran.report.to_json().unwrap()).unwrap();
    for shown in [ran.text(), stored.to_string(), stored.to_html().unwrap()] {
        assert!(shown.contains("own plan (an expression failed)"), "{shown}");
        assert!(!shown.contains("Divide by zero"), "{shown}");
    }
}

#[tokio::test]
async fn a_store_error_in_a_parquet_footer_or_page_does_not_fall_back() {
    let ctx =
        session_on(RuntimeEnvBuilder::new().with_metadata_cache_limit(0), "aqe.small_plan_rows=0");
    let store = FlakyStore::register(&ctx, "flaky://tables");
    let tables = "COPY (SELECT value AS k, value AS v FROM range(1000)) TO 'flaky://tables/t.parquet'; \
        CREATE EXTERNAL TABLE l STORED AS PARQUET LOCATION 'flaky://tables/t.parquet'; \
        CREATE TABLE r AS SELECT * FROM l";
    execute(&ctx, tables).await;
    let mut errors = Vec::new();
    for read in 1.. {
        let plan = ctx.sql(JOIN).await.unwrap().create_physical_plan().await.unwrap();
        store.reads_to_throttle.store(read, SeqCst);
        match run_plan(&ctx, plan).await {
            Ok(ran) => {
                assert!(!ran.report.fell_back, "read {read}");
                break;
            }
            Err(error) => errors.push(error.to_string()),
        }
    }
    assert!(errors.iter().all(|error| error.contains("slow down")), "{errors:?}");
    let in_footer = errors.iter().filter(|error| error.contains("fetch metadata")).count();
    assert!((1..errors.len()).contains(&in_footer), "{errors:?}");
}

/// A host's own kind of temporary file, on a disk with so much room.
struct MemoryDisk {
    room: Arc<AtomicUsize>,
}

#[derive(Clone)]
struct MemoryFile {
    content: Arc<std::sync::Mutex<Vec<u8>>>,
    room: Arc<AtomicUsize>,
}

impl TempFileFactory for MemoryDisk {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(MemoryFile { content: Arc::default(), room: Arc::clone(&self.room) }))
    }
}

impl SpillFile for MemoryFile {
    fn size(&self) -> Option<u64> {
        None
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<bytes::Bytes>>> {
        let parts: Vec<_> = self
            .content
            .lock()
            .unwrap()
            .chunks(5000)
            .map(|part| Ok(part.to_vec().into()))
            .collect();
        Ok(futures::stream::iter(parts).boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for MemoryFile {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let taken = self.room.fetch_update(SeqCst, SeqCst, |room| room.checked_sub(bytes.len()));
        taken.map_err(|_| {
            std::io::Error::new(std::io::ErrorKind::StorageFull, "the disk is full")
        })?;
        self.content.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for MemoryFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_hosts_own_disk_is_used_and_is_named_wherever_it_fills() {
    let room = Arc::new(AtomicUsize::new(usize::MAX));
    let disk = DiskManagerBuilder::default()
        .with_temp_file_factory(Arc::new(MemoryDisk { room: Arc::clone(&room) }));
    let ctx = session_on(pool(POOL, false).with_disk_manager_builder(disk), OPTIONS);
    tables(&ctx, SPREAD_KEYS).await;
    checked(&ctx, JOIN).await.fired(OutOfCore);
    let (needed, mut rng) = (usize::MAX - room.load(SeqCst), StdRng::seed_from_u64(2));
    for _ in 0..10 {
        room.store(rng.random_range(0..needed * 9 / 10), SeqCst);
        let error = failure(&ctx, JOIN).await;
        assert!(error.contains("the disk is full"), "{error}");
        assert_nothing_remains(&ctx).await;
    }
}

#[tokio::test]
async fn a_plan_that_failed_fails_again_and_one_that_was_never_polled_starts_nothing() {
    let ctx = session("");
    Source::new(5000, 10).register(&ctx, "l");
    let broken =
        Source { fault: Some((1, Fault::Error)), ..Source::new(5000, 10) }.register(&ctx, "r");
    let plan = ctx.sql(JOIN).await.unwrap().create_physical_plan().await.unwrap();
    drop(plan.execute(0, ctx.task_ctx()).unwrap());
    tokio::task::yield_now().await;
    assert_eq!(broken.started.load(SeqCst), 0);
    for _ in 0..2 {
        let error = run_plan(&ctx, Arc::clone(&plan)).await.err().unwrap();
        assert!(error.to_string().contains("the source broke"), "{error}");
    }
}
