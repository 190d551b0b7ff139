//! Planning grows in step with the query. Allocations stand for work, since they do not vary.

use std::path::Path;

use datafusion_aqe_bench::harness::*;
use itertools::Itertools;

/// Of one run on a tiny table, by stock and by us.
fn allocations(folder: &Path, sql: &str) -> [f64; 2] {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let ctx = session(&format!(
        "aqe.small_plan_rows=0 {THRESHOLD_DIVISOR}=1000000 execution.target_partitions=2"
    ));
    let table =
        format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}/'", folder.display());
    runtime.block_on(execute(&ctx, &table));
    [stock(&ctx), ctx].map(|ctx| {
        allocation_counter::measure(|| runtime.block_on(execute(&ctx, sql))).count_total as f64
    })
}

fn assert_in_step(files_for: fn(usize) -> usize, query: fn(usize) -> String) {
    let at = move |count| {
        let folder = tempfile::tempdir().unwrap();
        let first = folder.path().join("0.parquet");
        let copy = format!(
            "COPY (SELECT value AS k, value % 7 AS v FROM range(50)) TO '{}'",
            first.display()
        );
        tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(async { execute(&session(""), &copy).await });
        for number in 1..files_for(count) {
            std::fs::copy(&first, folder.path().join(format!("{number}.parquet"))).unwrap();
        }
        allocations(folder.path(), &query(count))
    };
    let deep = std::thread::Builder::new().stack_size(256 << 20);
    let [few, many] = deep.spawn(move || [100, 1000].map(at)).unwrap().join().unwrap();
    let [stocks, ours] = [0, 1].map(|side| many[side] / few[side]);
    assert!(ours <= 1.5 * stocks.max(10.0), "{few:?} and then {many:?}");
}

const JOINED: &str = "FROM t JOIN range(9) ON k = value";

#[test]
#[ignore = "a sweep"]
fn with_conditions() {
    if !crate::tools::is_swept(2) {
        return;
    }
    assert_in_step(
        |_| 1,
        |count| {
            let conditions = (0..count).map(|n| format!("100 / (k + {n} + 1) <> v")).join(" AND ");
            format!("SELECT count(*) {JOINED} WHERE {conditions}")
        },
    );
}

#[test]
fn with_columns() {
    assert_in_step(
        |_| 1,
        |count| {
            let columns = (0..count).map(|n| format!("v + {n} AS c{n}")).join(", ");
            format!("SELECT * FROM (SELECT k, {columns} FROM t) JOIN range(9) ON k = value")
        },
    );
}

#[test]
fn with_calls() {
    assert_in_step(
        |_| 1,
        |count| {
            let calls = (0..count).map(|n| format!("sum(CASE WHEN v = {n} THEN k END)")).join(", ");
            format!("SELECT k, {calls} {JOINED} GROUP BY k")
        },
    );
}

#[test]
fn with_branches() {
    assert_in_step(
        |_| 1,
        |count| {
            let branches = (0..count).map(|n| format!("WHEN k = {n} THEN 100 / (v + 1)")).join(" ");
            format!("SELECT CASE {branches} END {JOINED}")
        },
    );
}

#[test]
fn with_files() {
    assert_in_step(|count| count, |_| format!("SELECT max(v) {JOINED} WHERE v < 3"));
}
