//! Chooses a suite's cases, and puts their data in place.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use datafusion_aqe_bench::case::Case;
use datafusion_aqe_bench::{data, search, tpch};
use itertools::Itertools;

use crate::options::{Options, Suite};

fn cases_in(folder: &Path) -> Result<Vec<Case>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let paths: Vec<_> = entries.map_ok(|entry| entry.path()).try_collect()?;
    let files =
        paths.iter().filter(|path| path.extension().is_some_and(|e| e.eq_ignore_ascii_case("sql")));
    let mut cases: Vec<_> =
        files.map(|path| Case::from_file(path, PathBuf::new())).try_collect()?;
    ensure!(!cases.is_empty(), "{} has no .sql files", folder.display());
    cases.sort_by_key(|case| {
        (case.name.trim_start_matches('q').parse::<u32>().ok(), case.name.clone())
    });
    Ok(cases)
}

pub fn seeds(first: u32, count: u32) -> Range<u64> {
    first.into()..u64::from(first) + u64::from(count)
}

pub async fn prepare(suite: &Suite, options: &Options) -> Result<Vec<Case>> {
    let (root, scale) = (std::path::absolute(&options.data)?, options.scale);
    ensure!(scale > 0.0 && scale.is_finite(), "--scale must be a number above 0");
    let over_tables = async |cases: Vec<Case>, folder: PathBuf| {
        #[cfg(feature = "delta")]
        let folder = if options.delta {
            datafusion_aqe_bench::delta::beside(&folder).await?
        } else {
            folder
        };
        Ok(cases
            .into_iter()
            .map(|case| Case { folder: folder.clone(), has_tables: true, ..case })
            .collect())
    };
    match suite {
        Suite::Tpch { .. } | Suite::Load { situations: None, .. } => {
            let files = if let Suite::Tpch { files, .. } = suite { files } else { &None };
            let case = |number| -> Result<_> {
                let case =
                    Case::new(format!("q{number}"), &tpch::query(number, scale)?, PathBuf::new());
                Ok(Case { published_answer: (scale == 1.0).then_some(number), ..case })
            };
            over_tables(
                options.select(tpch::QUERIES.map(case).try_collect()?)?,
                data::tpch(&root, scale, *files)?,
            )
            .await
        }
        Suite::Tpcds { query_folder } => {
            over_tables(options.select(cases_in(query_folder)?)?, data::tpcds(&root, scale)?).await
        }
        Suite::Workloads | Suite::Short | Suite::Load { .. } => {
            let suite = match suite {
                Suite::Workloads => "workloads",
                Suite::Short => "short",
                _ => "load",
            };
            let mut cases =
                options.select(cases_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join(suite))?)?;
            for case in &mut cases {
                case.folder = root.join(suite).join(&case.name);
                let written_for = case.folder.join("written-for.sql");
                if fs::read_to_string(&written_for).ok().as_ref() != Some(&case.sql) {
                    // A COPY into a folder adds to the files that are there.
                    if case.folder.exists() {
                        fs::remove_dir_all(&case.folder)?;
                    }
                    fs::create_dir_all(&case.folder)?;
                    case.write_files().await?;
                    fs::write(written_for, &case.sql)?;
                }
            }
            Ok(cases)
        }
        Suite::Search { cases, first_seed, seed } => {
            let seeds = seed.map_or(seeds(*first_seed, *cases), |seed| seeds(seed, 1));
            let is_asked = |seed: &u64| {
                options.queries.is_empty() || options.queries.contains(&seed.to_string())
            };
            over_tables(
                seeds.filter(is_asked).map(search::case).collect(),
                search::write_tables(&root, scale)?,
            )
            .await
        }
        Suite::Sql { files } => {
            let here = std::env::current_dir()?;
            let mut cases = options.select(
                files.iter().map(|file| Case::from_file(file, here.clone())).try_collect()?,
            )?;
            for case in &mut cases {
                case.move_to_scratch_folder()?;
                case.write_files().await?;
            }
            Ok(cases)
        }
        _ => Ok(Vec::new()),
    }
}
