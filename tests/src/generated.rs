//! A few hundred of the benchmark's generated cases.

use datafusion_aqe::DecisionKind::*;
use datafusion_aqe_bench::generated::{Place, run_cases};
use itertools::Itertools;

#[tokio::test(flavor = "multi_thread")]
async fn generated_queries_give_stocks_answers_and_reach_every_rewrite() {
    let coverage = run_cases(0..800, Place::InProcess).await;
    println!("{coverage:?}");
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    assert!(coverage.compared >= 600, "too few cases ran");
    for kind in
        [Coalesce, Broadcast, Swap, SkewSplit, Empty, Reorder, RuntimeFilter, Reuse, OutOfCore]
    {
        assert!(
            coverage.cases_with[&kind] * 20 >= coverage.compared,
            "{kind} fired in under 5% of cases"
        );
    }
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
        assert_eq!(run_cases(seed..seed + 1, Place::InProcess).await.failed_seeds, [0u64; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn generated_queries_give_stocks_answers_on_a_cluster() {
    let coverage = run_cases(0..300, Place::MockCluster).await;
    assert_eq!(coverage.failed_seeds, [0u64; 0]);
    assert!(coverage.compared >= 200 && coverage.cases_with.len() == 9, "{coverage:?}");
}
