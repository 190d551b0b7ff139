//! COPY and INSERT: their reports, the number and size of their files, and what they leave behind.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::{Broadcast, ClusteredWrite, FileSize, Swap};
use datafusion_aqe::{AdaptiveExec, AdaptiveReports, QueryStatus};
use datafusion_aqe_bench::answer::Answer;
use datafusion_aqe_bench::harness::*;
use itertools::Itertools;
use tempfile::{TempDir, tempdir};

use crate::source::{Fault, Source};

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .sorted()
        .collect()
}

fn sizes_under(folder: &Path) -> Vec<u64> {
    files_under(folder).iter().map(|file| file.metadata().unwrap().len()).collect()
}

/// Rows that compress about as real ones do.
fn rows(count: usize, partition: &str) -> String {
    format!(
        "SELECT value AS id, 'p/' || (value * 7919 % 100003) AS url, {partition} AS part FROM range({count})"
    )
}

struct Copied {
    folder: TempDir,
    ran: Ran,
}

/// `how` follows `STORED AS`. The count, the folders and the rows in them must be stock's.
async fn copied(ctx: &SessionContext, query: &str, how: &str) -> Copied {
    let write = async |ctx: &SessionContext| {
        let folder = tempdir().unwrap();
        let path = folder.path().display();
        let ran = run(ctx, &format!("COPY ({query}) TO '{path}/' STORED AS {how}")).await.unwrap();
        Copied { folder, ran }
    };
    let read = async |it: &Copied| -> (Vec<PathBuf>, Answer) {
        let (reader, path) = (SessionContext::new(), it.folder.path());
        execute(
            &reader,
            &format!("CREATE EXTERNAL TABLE t STORED AS {how} LOCATION '{}/'", path.display()),
        )
        .await;
        let folders = files_under(path)
            .into_iter()
            .map(|it| it.parent().unwrap().strip_prefix(path).unwrap().to_owned());
        (
            folders.unique().collect(),
            run(&reader, "SELECT * FROM t ORDER BY id").await.unwrap().answer,
        )
    };
    let (ours, of_stock) =
        (write(&variant(ctx, "aqe.enable_fall_back=false")).await, write(&stock(ctx)).await);
    assert_eq!(ours.ran.answer, of_stock.ran.answer);
    assert!(read(&ours).await == read(&of_stock).await, "{query}, {how}");
    assert_all_freed(ctx).await;
    ours
}

#[tokio::test]
async fn a_small_result_is_one_file_with_or_without_a_join() {
    let join = "SELECT a.value AS id FROM range(90000) a JOIN range(40000) b USING (value)";
    for (query, format) in
        itertools::iproduct!([join, &rows(40_000, "1")], ["PARQUET", "CSV", "JSON"])
    {
        let Copied { folder, ran } = copied(&session(""), query, format).await;
        assert_eq!(
            (figure(ran.fired(FileSize), "files"), files_under(folder.path()).len()),
            (1, 1)
        );
    }
}

#[tokio::test]
async fn a_large_result_or_partition_becomes_files_of_about_the_target() {
    const TARGET: u64 = 200 << 10;
    let ctx = session(&format!("aqe.target_file_size={TARGET}"));
    for how in ["PARQUET", "CSV", "PARQUET PARTITIONED BY (part)"] {
        let Copied { folder, .. } = copied(&ctx, &rows(300_000, "'all'"), how).await;
        let sizes = sizes_under(folder.path());
        let near = sizes.iter().filter(|size| size.abs_diff(TARGET) < TARGET / 4).count();
        // Each of the files that are open at the end is short.
        assert!(
            near >= 5 && near + 5 >= sizes.len() && sizes.iter().all(|it| *it < TARGET * 3 / 2),
            "{how}: {sizes:?}"
        );
    }
}

#[tokio::test]
async fn a_users_own_file_options_win() {
    for (options, files) in [
        ("execution.minimum_parallel_output_files=3", 3),
        ("execution.soft_max_rows_per_output_file=1", 5),
        ("aqe.target_file_size=0", 4),
    ] {
        let ctx = session(&format!("execution.target_partitions=1 {options}"));
        let Copied { folder, ran } = copied(&ctx, &rows(40_000, "1"), "PARQUET").await;
        ran.did_not_fire(FileSize);
        assert_eq!(files_under(folder.path()).len(), files, "{options}");
    }
    let (ctx, folder) = (session("aqe.target_file_size=1KB"), tempdir().unwrap());
    let (query, path) = (rows(40_000, "1"), folder.path().display());
    execute(&ctx, &format!("COPY ({query}) TO '{path}/a.parquet'")).await;
    let single = DataFrameWriteOptions::new().with_single_file_output(true);
    ctx.sql(&query).await.unwrap().write_csv(&format!("{path}/b"), single, None).await.unwrap();
    assert_eq!(files_under(folder.path()), ["a.parquet", "b"].map(|name| folder.path().join(name)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partitioned_write_finishes_in_a_pool_in_which_stocks_does_not() {
    let ctx = session_on(pool(8 << 20, false), "");
    let hot = "CASE WHEN value % 10 < 9 THEN 0 ELSE value / 10 % 300 END";
    for (count, partition, folders) in
        [(400_000, "value % 40", 40), (400_000, hot, 300), (10_000, "value % 1000", 1000)]
    {
        let query = rows(count, partition);
        let Copied { folder, ran } = copied(&ctx, &query, "PARQUET PARTITIONED BY (part)").await;
        assert_eq!(figure(ran.fired(ClusteredWrite), "partitions"), folders);
        assert!(files_under(folder.path()).len() <= folders as usize + 2);
        let sql = format!(
            "COPY ({query}) TO '{}/' STORED AS PARQUET PARTITIONED BY (part)",
            folder.path().display()
        );
        assert!(run(&variant(&ctx, "aqe.enabled=false"), &sql).await.is_err(), "{partition}");
    }
}

#[tokio::test]
async fn partitions_get_stocks_folders_for_every_kind_of_key() {
    let ctx = session_on(pool(8 << 20, false), "");
    for key in [
        "'a/b %=é' || (value % 3)",
        "value % 4",
        "value % 2 = 0",
        "arrow_cast(CAST(value % 3 AS INT), 'Date32')",
        "(value % 3 - 1) * -0.0",
        "arrow_cast('k' || (value % 3), 'Dictionary(Int32, Utf8)')",
    ] {
        copied(&ctx, &rows(500, key), "PARQUET PARTITIONED BY (part)")
            .await
            .ran
            .fired(ClusteredWrite);
    }
    copied(
        &ctx,
        &format!("SELECT *, id % 2 AS odd FROM ({})", rows(500, "value % 3")),
        "CSV PARTITIONED BY (part, odd)",
    )
    .await;
}

#[tokio::test]
async fn a_null_key_from_an_outer_join_never_joins_another_rows_partition() {
    let folder = tempdir().unwrap();
    let keys = "SELECT value, value + 7 AS part FROM range(3)";
    let query =
        format!("SELECT a.value, part FROM range(20000) a LEFT JOIN ({keys}) b USING (value)");
    let sql = format!(
        "COPY ({query}) TO '{}/' STORED AS CSV PARTITIONED BY (part)",
        folder.path().display()
    );
    run(&session(""), &sql).await.unwrap().fired(Swap);
    let lines = |part| {
        let files = files_under(&folder.path().join(format!("part={part}")));
        fs::read_to_string(&files[0]).unwrap().lines().count() - 1
    };
    assert_eq!(["__HIVE_DEFAULT_PARTITION__", "7", "8", "9"].map(lines), [19_997, 1, 1, 1]);
}

#[tokio::test]
async fn a_null_key_has_a_folder_of_its_own_however_the_rows_are_written() {
    let keys = [
        "nullif(value % 3, 1)",
        "nullif('k' || (value % 3), 'k1')",
        "nullif(value % 3 > 0, value % 3 = 2)",
    ];
    for (options, format, key) in
        itertools::iproduct!(["", "aqe.target_file_size=0"], ["PARQUET", "CSV"], keys)
    {
        let (ctx, folder) = (session_on(pool(8 << 20, false), options), tempdir().unwrap());
        let (path, how) =
            (folder.path().display(), format!("STORED AS {format} PARTITIONED BY (part)"));
        execute(&ctx, &format!("COPY ({}) TO '{path}/' {how}; \
            CREATE EXTERNAL TABLE t (id BIGINT, url VARCHAR, part VARCHAR) {how} LOCATION '{path}/'", rows(300, key))).await;
        let found =
            run(&stock(&ctx), "SELECT id FROM t WHERE part IS NULL ORDER BY id").await.unwrap();
        let expected = format!("SELECT id FROM ({}) WHERE part IS NULL", rows(300, key));
        assert_eq!(
            found.answer.rows,
            run(&stock(&ctx), &format!("{expected} ORDER BY id")).await.unwrap().answer.rows
        );
    }
}

#[tokio::test]
async fn gathered_rows_of_a_16_bit_dictionary_stay_in_small_batches() {
    let query = "SELECT value AS id, value % 3 AS part, arrow_cast('k' || (value / 3 % 30000), 'Dictionary(Int16, Utf8)') AS d FROM range(200000)";
    let ctx = session_on(pool(200 << 20, false), "");
    copied(&ctx, query, "PARQUET PARTITIONED BY (part)").await.ran.fired(ClusteredWrite);
}

#[tokio::test(flavor = "multi_thread")]
async fn few_writers_are_open_if_each_has_many_columns() {
    let columns = (0..40).map(|n| format!("value + {n} AS c{n}")).join(", ");
    let query = format!("SELECT value AS id, value % 70 AS part, {columns} FROM range(1400)");
    let ctx = session_on(pool(20 << 20, false), "");
    copied(&ctx, &query, "PARQUET PARTITIONED BY (part)").await.ran.fired(ClusteredWrite);
}

#[tokio::test]
async fn a_small_disk_neither_fails_a_write_nor_multiplies_its_files() {
    for (memory, disk, folders) in [(2 << 20, "500K", 20), (1 << 30, "5M", 200)] {
        let ctx = session_on(pool(memory, false), "");
        execute(&ctx, &format!("SET datafusion.runtime.max_temp_directory_size = '{disk}'")).await;
        let query = rows(100_000, &format!("value % {folders}"));
        let Copied { folder, .. } = copied(&ctx, &query, "CSV PARTITIONED BY (part)").await;
        assert_eq!(files_under(folder.path()).len(), folders);
    }
}

#[tokio::test]
async fn a_few_partitions_of_text_are_written_as_they_come() {
    let ctx = session_on(pool(8 << 20, false), "");
    let Copied { ran, .. } =
        copied(&ctx, &rows(5000, "value % 5"), "CSV PARTITIONED BY (part)").await;
    ran.did_not_fire(ClusteredWrite);
}

#[tokio::test]
async fn gathered_rows_are_written_out_before_they_pass_the_limit_on_spilling() {
    let ctx = session_on(pool(8 << 20, false), "aqe.stage_spill_limit=6MB");
    let Copied { ran, .. } =
        copied(&ctx, &rows(400_000, "value % 7"), "PARQUET PARTITIONED BY (part)").await;
    assert!(figure(ran.fired(ClusteredWrite), "gathered") > 6 << 20);
}

#[tokio::test]
async fn each_file_of_an_ordered_write_is_sorted_and_says_so() {
    let ctx = session_on(pool(60 << 20, false), "aqe.target_file_size=60KB");
    let query = format!("{} ORDER BY id DESC", rows(100_000, "value % 3"));
    for how in ["PARQUET", "PARQUET PARTITIONED BY (part)"] {
        let Copied { folder, .. } = copied(&ctx, &query, how).await;
        let files = files_under(folder.path());
        assert!(files.len() > 6);
        for file in files {
            let reader =
                ParquetRecordBatchReaderBuilder::try_new(File::open(file).unwrap()).unwrap();
            assert!(reader.metadata().row_group(0).sorting_columns().unwrap()[0].descending);
            let ids = reader
                .build()
                .unwrap()
                .flat_map(|it| it.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec());
            assert!(ids.is_sorted_by(|a, b| a > b));
        }
    }
}

#[tokio::test]
async fn the_sink_is_still_there_for_its_owner_and_the_report_has_the_write() {
    let join = "SELECT a.value AS id FROM range(90000) a JOIN range(40) b USING (value)";
    let Copied { ran, .. } = copied(&session(""), join, "PARQUET").await;
    let sink =
        ran.plan.downcast_ref::<DataSinkExec>().unwrap().sink().downcast_ref::<ParquetSink>();
    assert_eq!(sink.unwrap().written().len(), 1);
    let report = AdaptiveExec::find(&ran.plan).unwrap().report();
    let write = &report.final_plan[0];
    assert!(report.decided(Broadcast) && write.operator == "DataSinkExec" && write.time.is_some());
    assert_eq!(report.decisions[write.decisions[0]].kind, FileSize);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_fails_or_is_cancelled_says_so_leaves_no_file_and_is_not_run_again() {
    for (fault, layout) in
        itertools::iproduct!([Fault::Error, Fault::Hang], ["", "PARTITIONED BY (k)"])
    {
        let (ctx, folder) = (session("aqe.target_file_size=20KB"), tempdir().unwrap());
        let source = Source {
            fault: Some((150, fault)),
            claimed_rows: Some(200_000),
            ..Source::new(200_000, 3)
        };
        let counters = source.register(&ctx, "t");
        let query = "SELECT k, v FROM t JOIN range(3) ON k = value";
        let sql =
            format!("COPY ({query}) TO '{}/' STORED AS PARQUET {layout}", folder.path().display());
        let plan = ctx.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
        let write = collect(Arc::clone(&plan), ctx.task_ctx());
        let status = match fault {
            Fault::Hang => {
                tokio::select! {
                    _ = write => panic!("it hangs"),
                    () = eventually(|| files_under(folder.path()).len() > 2) => QueryStatus::Cancelled,
                }
            }
            _ => write.await.map(drop).map_or(QueryStatus::Failed, |()| panic!("it fails")),
        };
        let report = ctx.adaptive_report(&plan);
        assert!(report.status == status && report.failure.is_none_or(|it| !it.in_write));
        eventually(|| files_under(folder.path()).is_empty()).await;
        assert_eq!(files_under(folder.path()), [] as [PathBuf; 0]);
        assert_eq!(
            counters.started.load(std::sync::atomic::Ordering::SeqCst),
            crate::source::PARTITIONS
        );
        assert_all_freed(&ctx).await;
    }
}
