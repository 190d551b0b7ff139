use datafusion_aqe::DecisionKind::{Broadcast, Swap};
use datafusion_aqe_bench::harness::*;
use itertools::iproduct;

use super::every_join;
use crate::source::Source;

#[tokio::test]
async fn the_small_side_is_broadcast_for_every_join_type_without_statistics() {
    for (mode, prefers_hash, small) in iproduct!(MODES, [true, false], ["l", "r"]) {
        let ctx = session(&format!("aqe.mode={mode} optimizer.prefer_hash_join={prefers_hash}"));
        for name in ["l", "r"] {
            Source::new(if name == small { 50 } else { 6000 }, 3000).register(&ctx, name);
        }
        for sql in every_join() {
            let ran = checked(&ctx, &sql).await;
            assert!(figure(ran.fired(Broadcast), "build_rows") <= 50, "{}", ran.text());
            assert_eq!(ran.report.decided(Swap), small == "r", "{}", ran.text());
            assert!(ran.report.stages.iter().all(|stage| !stage.shuffled), "{}", ran.text());
            assert!(
                !ran.text().contains("SortMergeJoin") && !ran.text().contains("partitioning=Hash"),
                "{}",
                ran.text()
            );
        }
    }
}

#[tokio::test]
async fn cross_and_nested_loop_joins_hold_their_smaller_side() {
    let ctx = session("");
    Source::new(20_000, 100).register(&ctx, "l");
    Source::new(3, 100).register(&ctx, "r");
    for join in ["CROSS JOIN r", "JOIN r ON l.k < r.k", "FULL JOIN r ON l.k < r.k"] {
        let ran =
            checked(&ctx, &format!("SELECT count(*), sum(l.v), sum(r.v) FROM l {join}")).await;
        assert_eq!(figure(ran.fired(Swap), "build_rows"), 3);
    }
}

#[tokio::test]
async fn a_threshold_of_zero_never_broadcasts_and_says_so() {
    let ctx = session("aqe.broadcast_threshold=0");
    let ran =
        checked(&ctx, "SELECT count(*) FROM range(50000) a JOIN range(5) b USING (value)").await;
    ran.did_not_fire(Broadcast);
    let declined =
        ran.report.declined.iter().find(|declined| declined.rewrite.kind == Broadcast).unwrap();
    assert_eq!(declined.option.as_deref(), Some("aqe.broadcast_threshold"));
}

#[tokio::test]
async fn a_shuffled_side_is_read_locally_when_the_other_turns_out_small() {
    let ctx =
        session("aqe.mode=staged aqe.broadcast_threshold=10KB aqe.enable_runtime_filters=false");
    Source { claimed_rows: Some(20_000), ..Source::new(20_000, 5000) }.register(&ctx, "l");
    Source { claimed_rows: Some(1 << 30), ..Source::new(40, 5000) }.register(&ctx, "r");
    let ran = checked(&ctx, "SELECT sum(l.v + r.v) FROM l JOIN r USING (k)").await;
    assert_eq!(figure(ran.fired(Broadcast), "build_rows"), 40);
    assert_eq!(figure(ran.fired(Broadcast), "probe_rows"), 20_000);
    assert!(!ran.text().contains("partitioning=Hash"), "{}", ran.text());
}
