//! The benchmark's generated cases: a few in every run, and thousands in the sweeps.

use datafusion_aqe::DecisionKind::*;
use datafusion_aqe_bench::generated::{Kind, Place, Repertoire, run_cases};
use itertools::Itertools;

use crate::tools::{has_duckdb, is_swept};

#[tokio::test(flavor = "multi_thread")]
async fn a_few_generated_queries_give_the_right_answers() {
    let coverage = run_cases(5000..5080, Place::InProcess, Repertoire::All).await;
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    assert!(
        coverage.compared >= 65 && (!has_duckdb() || coverage.confirmed_by_duckdb >= 35),
        "{coverage}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a sweep"]
async fn generated_queries_give_stocks_answers_and_reach_every_rewrite() {
    if !is_swept(0) {
        return;
    }
    let coverage = run_cases(0..1000, Place::InProcess, Repertoire::All).await;
    println!("{coverage}");
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    assert!(coverage.compared >= 880, "too few cases ran");
    for kind in Kind::ALL {
        let tally = coverage.kinds.get(kind).copied().unwrap_or_default();
        assert!(tally.compared >= 5 && tally.compared * 2 > tally.generated, "{kind:?}: {tally:?}");
    }
    // Near the limit, whether a plan fits depends on how its tasks interleave, so these vary a little.
    assert!(
        coverage.fell_back.len() + coverage.too_large.len() <= 40,
        "too many ran out of memory"
    );
    assert_eq!(coverage.only_stock_fitted, [0u64; 0]);
    assert!(!has_duckdb() || coverage.confirmed_by_duckdb >= 550, "DuckDB answered too few");
    assert!(coverage.only_referees_agreed.len() <= 8, "the referees overruled stock too often");
    for kind in
        [Coalesce, Broadcast, Swap, SkewSplit, Empty, Reorder, RuntimeFilter, Reuse, OutOfCore]
    {
        assert!(
            coverage.cases_with[&kind] * 20 >= coverage.kinds[&Kind::NestedJoins].compared,
            "{kind} fired less than once for every 20 cases of nested joins"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a sweep"]
async fn generated_aggregates_and_windows_reach_each_of_their_rewrites() {
    if !is_swept(1) {
        return;
    }
    let coverage = run_cases(1000..1600, Place::InProcess, Repertoire::Grouped).await;
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    for kind in [
        FinestFirst,
        DistinctSplit,
        EarlyAggregate,
        GroupTable,
        TopN,
        WindowJoin,
        BatchWindow,
        FastSort,
        SortedAggregate,
        BestRow,
        Pivot,
    ] {
        assert!(coverage.cases_with.get(&kind) >= Some(&2), "{kind}: {coverage}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a sweep"]
async fn generated_ranges_and_ors_reach_each_of_their_rewrites() {
    if !is_swept(1) {
        return;
    }
    let coverage = run_cases(1000..1250, Place::InProcess, Repertoire::Pairs).await;
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    for kind in [RangeJoin, OrJoin, FirstMatch, DistinctKeys, UniqueKey] {
        assert!(coverage.cases_with.contains_key(&kind), "{kind}: {coverage}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a sweep"]
async fn generated_reads_of_parquet_reach_each_rewrite_of_a_scan() {
    if !is_swept(2) {
        return;
    }
    let coverage = run_cases(1000..1300, Place::InProcess, Repertoire::Scans).await;
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    for kind in [RowFilter, KeyPruning, SubqueryPruning, LateFetch, Reuse] {
        assert!(coverage.cases_with.contains_key(&kind), "{kind}: {coverage}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a sweep"]
async fn generated_writes_reach_each_of_their_rewrites() {
    if !is_swept(2) {
        return;
    }
    let coverage = run_cases(1000..1150, Place::InProcess, Repertoire::Ordered).await;
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    for kind in [FileSize, ClusteredWrite] {
        assert!(coverage.cases_with.contains_key(&kind), "{kind}: {coverage}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a sweep"]
async fn generated_joins_of_every_type_reach_each_rewrite_of_a_join() {
    if !is_swept(3) {
        return;
    }
    let coverage = run_cases(0..800, Place::InProcess, Repertoire::PlainJoins).await;
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    let all = ["Full", "Inner", "Left", "LeftAnti", "LeftMark", "LeftSemi"];
    for (kind, types) in [
        (Coalesce, &all[..]),
        (Broadcast, &all),
        (Swap, &all),
        (Empty, &all),
        (SkewSplit, &all[1..]),
    ] {
        assert_eq!(
            coverage.join_types[&kind].iter().collect_vec(),
            types,
            "join types under {kind}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cases_that_reach_a_fault_in_datafusions_rules_give_the_right_answers() {
    // A stale bound, -0.0, sorted grouping sets, an interleaved union, two repeated names, a
    // nested-loop join too large to hold, -0.0 in a sort-merge join, and a small one refused memory.
    for seed in [979, 2587, 3298, 12980, 17860, 23028, 33068, 39486, 72232] {
        let coverage = run_cases(seed..seed + 1, Place::InProcess, Repertoire::PlainJoins).await;
        assert_eq!(coverage.failed_seeds, [0u64; 0]);
    }
    // A sum of two columns of one name, and three casts that another column guards.
    for seed in [703_173, 708_587, 711_647, 717_627, 719_003] {
        let coverage = run_cases(seed..seed + 1, Place::InProcess, Repertoire::All).await;
        assert_eq!(coverage.failed_seeds, [0u64; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a sweep"]
async fn generated_queries_give_stocks_answers_on_a_cluster() {
    if !is_swept(3) {
        return;
    }
    let coverage = run_cases(0..300, Place::MockCluster, Repertoire::All).await;
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    assert!(coverage.compared >= 200 && coverage.cases_with.len() >= 9, "{coverage}");
    for (repertoire, kinds) in [
        (Repertoire::Grouped, &[FinestFirst, TopN, BatchWindow, SortedAggregate][..]),
        (Repertoire::Scans, &[RowFilter, KeyPruning]),
        (Repertoire::Ordered, &[Distribute, FastSort]),
    ] {
        let coverage = run_cases(1000..1100, Place::MockCluster, repertoire).await;
        assert_eq!(coverage.failed_seeds, [0u64; 0]);
        assert!(kinds.iter().all(|kind| coverage.cases_with.contains_key(kind)), "{coverage}");
    }
}
