//! The decisions for TPC-H and the workloads, at a small scale. `UPDATE_SNAPSHOTS=1` writes them anew.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind::{self, FinestFirst, FirstMatch, KeyPruning, RangeJoin};
use datafusion_aqe_bench::case::{Case, Settings};
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::{data, tpch};
use itertools::Itertools;
use regex::{Captures, Regex};

const DIVISOR: usize = 100;
/// The size options and thresholds, shrunk like the data.
const SHRUNK: &str = "test.threshold_divisor=100 aqe.small_plan_rows=160 aqe.lookahead_budget=5MB \
    aqe.broadcast_threshold=2560KB aqe.advisory_partition_size=640KB aqe.skew_threshold=640KB \
    aqe.min_partition_size=10KB execution.batch_size=256 execution.sort_in_place_threshold_bytes=10000";
/// So that no decision depends on the machine, or on which task is first.
const STEADY: &str = "aqe.parallelism=4 execution.target_partitions=4 aqe.enable_fall_back=false \
    execution.enable_file_stream_work_stealing=false";

/// Sorted and without numbers, since independent stages end in any order.
fn lines(name: &str, ran: &Ran) -> String {
    let numbers = Regex::new(r"(stage|partition) \d+").unwrap();
    // How partitions merge depends on which task made which batch.
    let decisions = ran.report.decisions.iter().filter(|d| d.kind != DecisionKind::Coalesce);
    let lines = decisions.map(|d| format!("  {}: {}\n", d.kind, numbers.replace(&d.subject, "$1")));
    format!("{name}\n{}", lines.sorted().dedup().join(""))
}

fn assert_matches(name: &str, found: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("snapshots").join(name);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, found).unwrap();
    }
    let stored = fs::read_to_string(&path).unwrap();
    let difference = similar::TextDiff::from_lines(stored.as_str(), found);
    assert!(stored == found, "{}", difference.unified_diff().context_radius(8));
}

#[tokio::test]
async fn tpch_is_decided_as_recorded() {
    let root = tempfile::tempdir().unwrap();
    let folder = data::tpch(root.path(), 0.01, None).unwrap();
    let mut found = String::new();
    for (mode, number) in MODES.into_iter().cartesian_product(tpch::QUERIES) {
        let (name, sql) = (format!("q{number}, {mode}"), tpch::query(number, 0.01).unwrap());
        let case = Case { has_tables: true, ..Case::new(name, &sql, folder.clone()) };
        let session = case.open(&Settings::default()).await.unwrap();
        set(&session.ctx, &format!("{SHRUNK} {STEADY} aqe.mode={mode}"));
        let plan = session.query().await.unwrap().create_physical_plan().await.unwrap();
        found += &lines(&case.name, &run_plan(&session.ctx, plan).await.unwrap());
    }
    assert_matches("tpch.txt", &found);
}

type Edits = &'static [(&'static str, &'static str)];

/// Workloads whose rewrite depends on the rows for each key, and the edits that keep that number.
const FEWER_KEYS: [(&str, DecisionKind, Edits); 4] = [
    ("cube-of-few-groups", FinestFirst, &[("% 25 AS", "% 2 AS"), ("% 12 AS", "% 2 AS")]),
    ("last-quote", FirstMatch, &[("% 500 AS", "% 5 AS"), ("% 10000019", "% 100003")]),
    ("validity-intervals", RangeJoin, &[("25000", "250"), ("* 600000)", "* 60000000)")]),
    (
        "scattered-keys",
        KeyPruning,
        &[
            ("2000 * 2200000 + value % 2000", "20 * 22000 + value % 20"),
            ("(20000)", "(200)"),
            (" 100000)", " 1000)"),
        ],
    ),
];

/// The workload with fewer rows and less memory, and its files in `folder`.
fn shrunk(sql: &str, folder: &Path) -> String {
    let replace = |text: &str, pattern, with: &dyn Fn(&Captures) -> String| {
        Regex::new(pattern).unwrap().replace_all(text, with).into_owned()
    };
    let number = |found: &Captures| found[1].parse::<usize>().unwrap();
    let sql = replace(sql, "(?m)^--.*", &|_| String::new());
    let sql = replace(&sql, r"range\((\d{6,})\)", &|n| format!("range({})", number(n) / DIVISOR));
    let sql = replace(&sql, r"= '(\d+)M'", &|n| format!("= '{}K'", (number(n) << 10) / DIVISOR));
    replace(&sql, "(TO|LOCATION) '", &|word| format!("{} '{}/", &word[1], folder.display()))
}

async fn run_last(ctx: &SessionContext, script: &str) -> Ran {
    let (setup, query) = script.trim().trim_end_matches(';').rsplit_once(';').unwrap();
    execute(ctx, setup).await;
    set(ctx, SHRUNK);
    run(ctx, query).await.unwrap()
}

#[tokio::test]
async fn the_workloads_are_decided_as_recorded() {
    let workloads = Path::new(env!("CARGO_MANIFEST_DIR")).join("../benches/workloads");
    let mut found = String::new();
    for path in fs::read_dir(workloads).unwrap().map(|entry| entry.unwrap().path()).sorted() {
        let folder = tempfile::tempdir().unwrap();
        let name = path.file_stem().unwrap().to_string_lossy();
        let special = FEWER_KEYS.iter().find(|it| it.0 == name);
        let script = shrunk(&fs::read_to_string(&path).unwrap(), folder.path());
        let edits = special.into_iter().flat_map(|it| it.2);
        let script = edits.fold(script, |script, (from, to)| script.replace(from, to));
        let ran = run_last(&session(STEADY), &script).await;
        special.inspect(|it| _ = ran.fired(it.1));
        write!(found, "{}", lines(&name, &ran)).unwrap();
    }
    assert_matches("workloads.txt", &found);
}
