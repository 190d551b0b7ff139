//! Parquet in an object store: several requests at once, no byte twice, and one version of a file.

use std::sync::Arc;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::{KeyPruning, RowFilter};
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::slow_store::SlowStore;
use futures::StreamExt;
use object_store::limit::LimitStore;
use tempfile::TempDir;

const ROWS: &str = "SELECT value AS id, value * 7919 % 100003 AS k, md5(CAST(value AS VARCHAR)) AS s, \
    CAST(value % 977 AS DECIMAL(10, 2)) AS price FROM range(100000)";
const GROUPS: u64 = 20;

pub struct Lake {
    pub ctx: SessionContext,
    pub store: Arc<SlowStore>,
    folder: TempDir,
    /// A store's pace is remembered by its URL, so each test has its own.
    url: String,
}

impl Lake {
    /// With a table `t`.
    pub async fn new(ctx: SessionContext, name: &str) -> Self {
        let (folder, url) = (tempfile::tempdir().unwrap(), format!("slow://{name}"));
        let store = Arc::new(SlowStore::new(Duration::from_millis(10)));
        ctx.register_object_store(&url.parse().unwrap(), store.clone());
        let lake = Self { ctx, store, folder, url };
        lake.write(ROWS).await;
        lake.open(&lake.ctx).await;
        lake
    }

    pub async fn open(&self, ctx: &SessionContext) {
        let file = format!("{}{}/t.parquet", self.url, self.folder.path().display());
        execute(ctx, &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'")).await;
    }

    pub async fn write(&self, rows: &str) {
        let file = format!("{}/t.parquet", self.folder.path().display());
        let options = "OPTIONS (max_row_group_size 5000, compression 'uncompressed', dictionary_enabled false)";
        execute(
            &SessionContext::new(),
            &format!("COPY (SELECT * FROM ({rows}) ORDER BY id) TO '{file}' {options}"),
        )
        .await;
    }

    /// Ours, and the bytes that it and stock fetch.
    async fn fetches(&self, sql: &str) -> (Ran, [u64; 2]) {
        let (ran, _) = (checked(&self.ctx, sql).await, self.store.take_bytes_read());
        let mut bytes = [0; 2];
        for (ctx, bytes) in [&self.ctx, &stock(&self.ctx)].into_iter().zip(&mut bytes) {
            run(ctx, sql).await.unwrap();
            *bytes = self.store.take_bytes_read();
        }
        (ran, bytes)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn row_groups_are_on_their_way_together_and_in_order() {
    let lake = Lake::new(session("execution.target_partitions=1"), "together").await;
    let sql = "SELECT id, k FROM t WHERE k % 7 = 0";
    lake.store.take_most_at_once();
    let expected = crate::session::printed(&stock(&lake.ctx), sql).await;
    assert_eq!(lake.store.take_most_at_once(), 1);
    assert_eq!(crate::session::printed(&lake.ctx, sql).await, expected);
    assert!(lake.store.take_most_at_once() > 1);

    let reading = checked(&lake.ctx, sql).await.report.usage.unwrap().reading;
    assert!(reading.requests >= GROUPS && reading.bytes_fetched >= 1_600_000, "{reading:?}");
    assert!(!reading.waiting.is_zero());
    let off = checked(&variant(&lake.ctx, "aqe.enable_read_ahead=false"), sql).await;
    assert!(!off.text().contains("ReadAheadExec"));
    assert_all_freed(&lake.ctx).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_sample_fetched_is_not_fetched_again() {
    let lake = Lake::new(session(&format!("{THRESHOLD_DIVISOR}=200")), "sample").await;
    for sql in [
        "SELECT count(*), max(b.s) FROM t a JOIN t b ON a.k = b.id WHERE a.s LIKE '%ab%'",
        "SELECT sum(a.price) FROM t a JOIN t b ON a.id = b.id WHERE a.k < 9000 AND a.price > 1",
        "SELECT k % 100, count(DISTINCT s), count(DISTINCT id) FROM t GROUP BY 1",
    ] {
        let (ran, [ours, stocks]) = lake.fetches(sql).await;
        assert!(ours <= stocks * 11 / 10, "{ours} against {stocks}\n{}", ran.text());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_fetches_the_other_columns_only_where_it_finds_rows() {
    let lake = Lake::new(session(&format!("{THRESHOLD_DIVISOR}=200")), "lookup").await;
    let (ran, [ours, stocks]) = lake.fetches("SELECT * FROM t WHERE k = 50000").await;
    ran.fired(RowFilter);
    assert!(ours < stocks / 2, "{ours} against {stocks}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_starts_shallow() {
    let lake =
        Lake::new(session("execution.target_partitions=1 execution.batch_size=100"), "limit").await;
    lake.store.take_requests();
    run(&lake.ctx, "SELECT * FROM t WHERE k % 2 = 0 LIMIT 5").await.unwrap();
    assert_all_freed(&lake.ctx).await;
    assert!(lake.store.take_requests() < GROUPS / 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_connection_and_a_small_pool_are_enough() {
    let lake = Lake::new(session_on(pool(4 << 20, false), ""), "scarce").await;
    let limited = LimitStore::new(Arc::clone(&lake.store), 1);
    lake.ctx.register_object_store(&lake.url.parse().unwrap(), Arc::new(limited));
    let ran =
        checked(&lake.ctx, "SELECT max(b.s) FROM t a JOIN t b ON a.k = b.id WHERE a.id < 900")
            .await;
    assert!(ran.text().contains("ReadAheadExec"));
    assert_all_freed(&lake.ctx).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_replaced_meanwhile_is_named() {
    let lake =
        Lake::new(session_on(pool(4 << 20, false), "execution.target_partitions=1"), "replaced")
            .await;
    let mut batches =
        lake.ctx.sql("SELECT * FROM t").await.unwrap().execute_stream().await.unwrap();
    batches.next().await.unwrap().unwrap();
    lake.write(&ROWS.replace("7919", "7907")).await;
    let error = batches.filter_map(async |batch| batch.err()).boxed().next().await.unwrap();
    assert!(error.to_string().contains("t.parquet was replaced"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_skip_row_groups_of_a_file_whose_footer_is_not_at_hand() {
    let lake = Lake::new(session(&format!("{THRESHOLD_DIVISOR}=200")), "evicted").await;
    let setup = "SET datafusion.runtime.metadata_cache_limit = '1K'; \
        CREATE TABLE d AS SELECT value % 2 * 99000 + value AS id FROM range(400)";
    execute(&lake.ctx, setup).await;
    let ran = checked(&lake.ctx, "SELECT max(s) FROM t JOIN d USING (id)").await;
    ran.fired(KeyPruning);
    assert!(ran.report.usage.unwrap().reading.bytes_fetched < 1_000_000, "{}", ran.report);
}

#[tokio::test(flavor = "multi_thread")]
async fn files_whose_columns_have_other_places_or_types_give_the_same_rows() {
    let lake = Lake::new(session("execution.collect_statistics=false"), "places").await;
    let folder = format!("{}/u", lake.folder.path().display());
    let bad = "CASE WHEN value = 9000 THEN 'n/a' ELSE CAST(value AS VARCHAR) END";
    for (number, columns) in
        ["value AS a, -value AS b", "-value AS b, value AS a"].iter().enumerate()
    {
        let rows = format!("SELECT {columns}, {bad} AS v FROM range(20000)");
        execute(
            &lake.ctx,
            &format!(
                "COPY ({rows}) TO '{folder}/{number}.parquet' OPTIONS (max_row_group_size 5000)"
            ),
        )
        .await;
    }
    crate::column_cache::settle().await;
    let table = format!(
        "CREATE EXTERNAL TABLE u (a BIGINT, b BIGINT, v BIGINT) STORED AS PARQUET LOCATION '{}{folder}/'",
        lake.url
    );
    execute(&lake.ctx, &table).await;
    for options in ["", "aqe.column_cache_size=10MB execution.parquet.pushdown_filters=true"] {
        let ctx = variant(&lake.ctx, options);
        assert_eq!(
            checked(&ctx, "SELECT b FROM u WHERE a BETWEEN 7001 AND 7100").await.answer.rows.len(),
            200
        );
        if !options.is_empty() {
            checked(&ctx, "SELECT sum(v) FROM u WHERE a <> 9000").await;
        }
    }
}
