//! The queries in the manual get the rewrites that they illustrate.

use datafusion::prelude::SessionContext;
use datafusion_aqe::DecisionKind;
use datafusion_aqe_bench::harness::*;
use regex::Regex;

#[tokio::test(flavor = "multi_thread")]
async fn each_rewrite_has_an_entry_whose_query_gets_it() {
    let read = |path| {
        std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let folder = tempfile::tempdir().unwrap();
    let file_name = Regex::new(r"\b(TO|LOCATION) '").unwrap();
    let located = |sql: &str| {
        file_name.replace_all(sql, format!("$1 '{}/", folder.path().display())).into_owned()
    };
    // A hundredth of the rows, and of the sizes from which rewrites pay.
    let options = format!(
        "aqe.parallelism=2 execution.target_partitions=2 execution.batch_size=1024 {THRESHOLD_DIVISOR}=100"
    );
    let shop = Regex::new(r"(\d{3})00\b")
        .unwrap()
        .replace_all(&read("examples/shop.sql"), "$1")
        .into_owned();

    let manual = read("docs/rewrites.md");
    let entry = Regex::new(r"(?s)### `(\w+)`\n.*?```sql\n(.*?)```").unwrap();
    let (mut missed, mut documented) = (Vec::new(), Vec::new());
    execute(&SessionContext::new(), &located(&shop)).await;
    for (_, [name, sql]) in entry.captures_iter(&manual).map(|it| it.extract()) {
        let (ctx, sql) = (session(&options), located(sql));
        for table in ["orders", "customers", "promotions"] {
            let file = format!("{}/shop/{table}.parquet", folder.path().display());
            ctx.register_parquet(table, file, Default::default()).await.unwrap();
        }
        let (settings, query) =
            sql.trim().trim_end_matches(';').rsplit_once(';').unwrap_or(("", &sql));
        execute(&ctx, settings).await;
        let ran = checked(&ctx, query).await;
        missed.extend(
            ran.report.decisions.iter().all(|it| it.kind.to_string() != name).then_some(name),
        );
        documented.push(name);
    }
    assert_eq!(missed, [""; 0]);
    let elsewhere = ["distribute", "file_size", "clustered_write"];
    for kind in DecisionKind::ALL.iter().map(ToString::to_string) {
        assert!(documented.iter().chain(&elsewhere).any(|name| *name == kind), "{kind}");
    }
}
