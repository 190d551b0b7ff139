//! Ordinary SQL on which a careless rewrite gives a wrong answer, fails or does needless work. Each
//! test has the right value, so that it does not rest on stock being right.

mod contracts;
mod moved_expressions;
mod orders;
mod reuse;
mod types;
mod work;

use datafusion::prelude::SessionContext;
use datafusion_aqe_bench::answer::Cell;
use datafusion_aqe_bench::harness::*;
use itertools::Itertools;
use tempfile::TempDir;

/// A session with a folder of its own, which statements name as `$DIR`.
struct Scene {
    ctx: SessionContext,
    folder: TempDir,
}

impl Scene {
    async fn new(options: &str, setup: &str) -> Self {
        let ctx = session(&format!("aqe.enable_fall_back=false {options}"));
        let scene = Self { ctx, folder: tempfile::tempdir().unwrap() };
        scene.execute(setup).await;
        scene
    }

    fn located(&self, sql: &str) -> String {
        sql.replace("$DIR", &self.folder.path().display().to_string())
    }

    async fn execute(&self, statements: &str) {
        execute(&self.ctx, &self.located(statements)).await;
    }

    /// Adds a table of one Parquet file.
    async fn parquet(&self, name: &str, rows: &str, row_group: usize) {
        let file = format!("'$DIR/{name}.parquet'");
        self.execute(&format!(
            "COPY ({rows}) TO {file} OPTIONS (max_row_group_size {row_group}); \
            CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION {file}"
        ))
        .await;
    }

    /// Asserts the rows of `sql` in `staged` and in `auto`, and returns the second run.
    async fn gives(&self, sql: &str, expected: &str) -> Ran {
        let mut last = None;
        for mode in ["staged", "auto"] {
            let ctx = variant(&self.ctx, &format!("aqe.mode={mode}"));
            let ran = run(&ctx, &self.located(sql)).await;
            let ran = ran.unwrap_or_else(|error| panic!("{mode}: {sql}\n{error:#}"));
            assert_eq!(rows_of(&ran), expected, "{mode}: {sql}\n{}", ran.text());
            last = Some(ran);
        }
        last.unwrap()
    }
}

/// Such as `1,a 2,NULL`.
fn rows_of(ran: &Ran) -> String {
    let show = |cell: &Cell| match cell {
        Cell::Null => "NULL".to_owned(),
        Cell::Float(number) => number.to_string(),
        Cell::Text(text) => text.clone(),
    };
    ran.answer.rows.iter().map(|row| row.iter().map(show).join(",")).join(" ")
}
