//! The scripts in `tests/scripts`. Each runs in an empty folder, and its last statement must give the
//! rows of its `-- expect:` lines, or the error that `-- or the error:` quotes. A statement that is
//! followed by `-- that must fail` has to. `$DATA` is `tests/data`.
//!
//! `own` has faults of ours. `compat` has a folder for each of DataFusion's, named after its mend.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;
use datafusion_aqe_bench::harness::*;
use futures::{StreamExt, stream};
use itertools::Itertools;
use regex::Regex;

/// The first also runs the statements before the last.
const SETTINGS: [&str; 4] = [
    "",
    "aqe.enable_fall_back=false",
    "aqe.enable_fall_back=false aqe.mode=staged execution.target_partitions=4",
    "aqe.enable_fall_back=false aqe.small_plan_rows=0 test.threshold_divisor=100000",
];

pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted().collect()
}

async fn rows(ctx: &SessionContext, sql: &str) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    for batch in ctx.sql(sql).await?.collect().await? {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
            rows.push(cells.collect::<Result<Vec<_>, _>>()?.join(","));
        }
    }
    Ok(rows)
}

async fn check(path: PathBuf, settings: &[&str]) -> Result<()> {
    let (text, folder) = (fs::read_to_string(path)?, tempfile::tempdir()?);
    let marked = |mark| text.lines().filter_map(move |line| line.strip_prefix(mark));
    let expected = marked("-- expect: ").collect_vec();
    let script = Regex::new(r"\b(TO|LOCATION|FROM|JOIN) '(\w)")?
        .replace_all(&text, format!("$1 '{}/$2", folder.path().display()))
        .replace("$DATA", concat!(env!("CARGO_MANIFEST_DIR"), "/data"))
        .replace(";\n-- that must fail", " /* fails */;");
    let script = script.lines().filter(|line| !line.starts_with("--")).join("\n");
    let statements = script.split(';').filter(|it| !it.trim().is_empty()).collect_vec();
    let (last, first) = statements.split_last().context("it is empty")?;

    let ctx = session(&format!("execution.target_partitions=2 {}", settings[0])).enable_url_table();
    let is_allowed = |error: &anyhow::Error| {
        marked("-- or the error: ").any(|cause| error.to_string().contains(cause))
    };
    for sql in first {
        match rows(&ctx, sql).await {
            Err(error) if is_allowed(&error) => return Ok(()),
            outcome if sql.ends_with("/* fails */") => ensure!(outcome.is_err(), "{sql} passes"),
            outcome => drop(outcome?),
        }
    }
    for options in settings {
        match rows(&variant(&ctx, options), last).await {
            Ok(found) => ensure!(found == expected, "{found:?} under {options:?}"),
            Err(error) => ensure!(is_allowed(&error), "{error} under {options:?}"),
        }
    }
    Ok(())
}

/// A panic counts too.
async fn failure(path: &Path, settings: &'static [&str]) -> Option<String> {
    let outcome = tokio::spawn(check(path.to_owned(), settings)).await;
    let error = outcome.map_err(anyhow::Error::from).and_then(|it| it).err()?;
    Some(format!("{}: {error}", path.display()))
}

async fn assert_right(scripts: Vec<PathBuf>) {
    let failures = stream::iter(&scripts).filter_map(|path| failure(path, &SETTINGS));
    assert_eq!(failures.collect::<Vec<_>>().await.join("\n"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn our_own_faults_stay_mended() {
    assert_right(entries("scripts/own")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn datafusions_faults_are_mended_on_every_plan() {
    assert_right(entries("scripts/compat").into_iter().flat_map(entries).collect()).await;
}

/// Some of stock's faults depend on which file is read first, so a mend's scripts get several tries.
#[tokio::test]
async fn stock_still_needs_each_mend() {
    let mut unneeded = Vec::new();
    for mend in entries("scripts/compat") {
        let is_wrong = async |path: PathBuf| failure(&path, &["aqe.enabled=false"]).await.is_some();
        if !stream::iter(vec![entries(&mend); 20].concat()).any(is_wrong).await {
            unneeded.push(mend);
        }
    }
    assert!(unneeded.is_empty(), "stock is right, so delete the mends of {unneeded:#?}");
}
