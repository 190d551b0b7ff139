//! The benchmark's own queries at a small scale, and its check of answers.

use datafusion_aqe_bench::answer::Cell;
use datafusion_aqe_bench::case::{Case, Setting, Settings};
use datafusion_aqe_bench::harness::*;
use datafusion_aqe_bench::{data, tpch};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a sweep"]
async fn all_22_queries_give_stocks_answers_in_both_modes() {
    if !crate::tools::is_swept(2) {
        return;
    }
    let root = tempfile::tempdir().unwrap();
    let folder = data::tpch(root.path(), 0.01, None).unwrap();
    for number in tpch::QUERIES {
        let case = Case {
            has_tables: true,
            ..Case::new(format!("q{number}"), &tpch::query(number, 0.01).unwrap(), folder.clone())
        };
        let open = async |options: &[&str]| {
            let options = options.iter().map(|option| option.parse::<Setting>().unwrap());
            case.open(&Settings::default().with(options)).await.unwrap()
        };
        let answer = async |session: &datafusion_aqe_bench::case::Session| {
            run_plan(
                &session.ctx,
                session.query().await.unwrap().create_physical_plan().await.unwrap(),
            )
            .await
            .unwrap()
        };
        let stock = open(&["aqe.enabled=false"]).await;
        let expected = answer(&stock).await.answer;
        for mode in ["aqe.mode=auto", "aqe.mode=staged"] {
            let ran =
                answer(&open(&[mode, "aqe.small_plan_rows=0", "aqe.enable_fall_back=false"]).await)
                    .await;
            ran.answer
                .check(&expected, async || stock.query().await)
                .await
                .unwrap_or_else(|e| panic!("q{number}, {mode}: {e}"));
            assert!(
                [1, 6].contains(&number) || !ran.report.decisions.is_empty(),
                "q{number}, {mode}"
            );
        }
    }
}

#[tokio::test]
async fn the_check_of_answers_allows_ties_and_nothing_else() {
    let ctx = session("");
    let sql = "SELECT value FROM range(6) ORDER BY value / 2 LIMIT 3";
    let mut ran = run(&ctx, sql).await.unwrap();
    for (rows, is_right) in [
        ([1, 0, 3], true),
        ([0, 1, 2], true),
        ([0, 2, 1], false),
        ([0, 0, 2], false),
        ([0, 1, 4], false),
    ] {
        ran.answer.rows = rows.map(|value| vec![Cell::Text(value.to_string())]).to_vec();
        assert_eq!(ran.check(&ctx, sql).await.is_ok(), is_right, "{rows:?}");
    }
}
