//! For the test beside each rule that shows a plan without and with it. `cargo insta review` takes changes.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use itertools::Itertools;

use crate::{AdaptiveExt, AdaptiveOptions, AdaptiveReports, DecisionKind};

/// `facts` and `dims` are Parquet, and `days` has a folder for each day.
const TABLES: &str = "
    COPY (SELECT value * 7919 % 8000 AS id, value % 50 AS k, value / 1000 AS day, value * 31 % 997 AS v,
        'name ' || (value % 9) AS name, 'a long note ' || value AS note, value AS seq,
        CAST(value % 70 AS DECIMAL(9, 2)) AS price FROM range(8000))
        TO 'FOLDER/facts.parquet' OPTIONS ('format.max_row_group_size' '500');
    CREATE EXTERNAL TABLE facts STORED AS PARQUET LOCATION 'FOLDER/facts.parquet';
    COPY (SELECT value AS k, value * 20 AS lo, value * 20 + 20 AS hi FROM range(50)) TO 'FOLDER/dims.parquet';
    CREATE EXTERNAL TABLE dims STORED AS PARQUET LOCATION 'FOLDER/dims.parquet';
    COPY (SELECT v, day FROM facts) TO 'FOLDER/days/' STORED AS PARQUET PARTITIONED BY (day);
    CREATE EXTERNAL TABLE days (v BIGINT, day BIGINT) STORED AS PARQUET PARTITIONED BY (day) LOCATION 'FOLDER/days/'";

pub(crate) async fn plans(kind: DecisionKind, sql: &str, settings: &str) -> String {
    let mut options = AdaptiveOptions::default().with_thresholds_divided_by(1000);
    options = options.with_listener(Arc::new(|_: &str, _: crate::QueryEvent| {}));
    (options.parallelism, options.small_plan_rows) = (2, 0);
    let config = SessionConfig::new().with_target_partitions(2).with_option_extension(options);
    let ctx = SessionContext::new_with_config(config).with_adaptive_execution();
    let folder = tempfile::tempdir().unwrap();
    let run = async |sql: &str| {
        let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        let batches = collect(Arc::clone(&plan), ctx.task_ctx()).await.unwrap();
        (ctx.adaptive_report(&plan), batches.iter().map(|it| it.num_rows()).sum::<usize>())
    };
    let setup = format!("SET aqe.enabled = false; {TABLES}")
        .replace("FOLDER", folder.path().to_str().unwrap());
    for statement in setup.split(';') {
        run(statement).await;
    }
    let (before, rows) = run(sql).await;
    for statement in ["SET aqe.enabled = true"].into_iter().chain(settings.split_terminator(';')) {
        run(statement).await;
    }
    let (after, our_rows) = run(sql).await;
    assert!(after.decided(kind) && our_rows == rows, "{after}");

    let mut text = String::new();
    for (heading, report) in [("before", before), ("after", after)] {
        writeln!(text, "{heading}").unwrap();
        for node in &report.final_plan {
            let kinds = node.decisions.iter().map(|&at| report.decisions[at].kind).sorted().dedup();
            let marks = kinds.map(|it| format!(" <- {it}")).join("");
            writeln!(text, "{}{}{marks}", "  ".repeat(node.depth + 1), node.operator).unwrap();
        }
    }
    text
}
