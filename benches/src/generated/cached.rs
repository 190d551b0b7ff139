//! Runs a case again with the column cache: cold, warm, and after its files have been replaced.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::case::Case;
use crate::harness::{Ran, empty_column_cache, variant};

/// The files of each table.
fn files_in(folder: &Path) -> Result<Vec<Vec<PathBuf>>> {
    let entries = |folder: &Path| -> Result<Vec<PathBuf>> {
        Ok(fs::read_dir(folder)?.flatten().map(|it| it.path()).sorted().collect())
    };
    entries(folder)?.iter().map(|table| entries(table)).collect()
}

/// The cache leaves a file alone that has only just been written.
fn age(file: &Path, seconds: u64) -> Result<()> {
    let time = SystemTime::now() - Duration::from_secs(seconds);
    Ok(File::options().write(true).open(file)?.set_modified(time)?)
}

/// That changes the tables of `case`.
pub async fn check(case: &Case, folder: &Path, size: &str, uncached: &Ran) -> Result<()> {
    let ctx = variant(&case.ctx, &format!("aqe.column_cache_size={size}"));
    let (statement, tables) = (&case.statement, files_in(folder)?);
    let listings = ctx.runtime_env().cache_manager.get_list_files_cache();
    let list_again = || listings.iter().for_each(|it| it.clear());

    tables.iter().flatten().try_for_each(|file| age(file, 60))?;
    list_again();
    for run in ["cold", "warm", "warmer"] {
        let ran = statement.attempt(&ctx).await.outcome.context(run)?;
        statement.check(&ran, uncached, &case.ctx).await.with_context(|| format!("{run} cache"))?;
    }

    for files in &tables {
        if let [first, .., last] = &files[..] {
            fs::rename(last, first)?;
            age(first, 30)?;
        }
    }
    list_again();
    let ran = statement.attempt(&ctx).await.outcome;
    empty_column_cache(&case.ctx).await;
    if let Ok(expected) = statement.attempt(&case.ctx).await.outcome {
        statement.check(&ran?, &expected, &case.ctx).await.context("after files were replaced")?;
    }
    Ok(())
}
