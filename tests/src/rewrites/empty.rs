use std::sync::atomic::Ordering::SeqCst;

use datafusion_aqe::DecisionKind::Empty;
use datafusion_aqe_bench::harness::*;
use itertools::iproduct;

use super::every_join;
use crate::source::{Fault, Source};

#[tokio::test]
async fn an_empty_side_removes_every_type_of_join() {
    for (mode, empty) in iproduct!(MODES, ["l", "r"]) {
        let ctx = session(&format!("aqe.mode={mode}"));
        for name in ["l", "r"] {
            Source::new(if name == empty { 0 } else { 3000 }, 100).register(&ctx, name);
        }
        for sql in every_join() {
            let ran = checked(&ctx, &sql).await;
            ran.fired(Empty);
            assert!(!ran.text().contains("JoinExec"), "{}", ran.text());
        }
    }
}

#[tokio::test]
async fn removing_a_join_cancels_its_other_input() {
    for mode in MODES {
        let ctx = session(&format!("aqe.mode={mode}"));
        Source::new(3000, 100).register(&ctx, "l");
        let stuck =
            Source { fault: Some((0, Fault::Hang)), ..Source::new(3000, 100) }.register(&ctx, "r");
        let ran = run(&ctx, "SELECT * FROM r JOIN l USING (k) WHERE l.v < 0").await.unwrap();
        ran.fired(Empty);
        assert!(ran.answer.rows.is_empty());
        eventually(|| stuck.open_streams.load(SeqCst) == 0).await;
        assert_eq!(stuck.open_streams.load(SeqCst), 0);
    }
}

#[tokio::test]
async fn an_empty_union_branch_is_removed_and_the_union_keeps_its_names() {
    let ctx = session("");
    Source::new(3000, 100).register(&ctx, "t");
    let ran = checked(&ctx, "SELECT a.v AS first FROM t a JOIN t b USING (k) WHERE b.v < 0 UNION ALL SELECT k AS second FROM t").await;
    assert!(ran.report.decisions.iter().any(|d| d.kind == Empty && d.subject.contains("union")));
    assert!(!ran.text().contains("UnionExec"), "{}", ran.text());
}

#[tokio::test]
async fn an_ungrouped_aggregate_and_an_empty_grouping_set_give_a_row_from_nothing() {
    let ctx = session("aqe.mode=staged");
    Source::new(3000, 100).register(&ctx, "t");
    for group in ["", "GROUP BY GROUPING SETS ((a.k), ())"] {
        let ran = checked(
            &ctx,
            &format!("SELECT count(*) FROM t a JOIN t b ON a.k = b.k WHERE b.v < 0 {group}"),
        )
        .await;
        ran.fired(Empty);
        assert_eq!(ran.answer.rows.len(), 1);
    }
}
