//! The folder of `--report`: a page and a JSON file for each query, and an index of them by time.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion_aqe::{QueryReport, QueryStatus};
use minijinja::{Environment, Value, context};

use crate::cannot;

const INDEX: &str = include_str!("index.html");
/// Tells our index from a page of the user's.
const MARK: &str = r#"<meta name="generator" content="datafusion-aqe-cli">"#;

pub struct ReportFolder {
    folder: PathBuf,
    entries: Vec<Entry>,
}

struct Entry {
    time: Duration,
    row: Value,
}

impl Entry {
    fn new(number: u64, report: &QueryReport) -> Self {
        let outcome = match report.status {
            QueryStatus::Failed => "failed",
            QueryStatus::Cancelled => "cancelled",
            _ => "",
        };
        let (time, cause) = (report.total_time(), report.verdict().cause);
        let seconds = format!("{:.3} s", time.as_secs_f64());
        Self { time, row: context! { number, seconds, outcome, cause, sql => report.sql } }
    }
}

impl ReportFolder {
    /// Reports of earlier runs stay in the index. A file that is not a report is passed over.
    pub fn open(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder).map_err(cannot("create", &folder))?;
        let entry = |file: fs::DirEntry| {
            let number = file
                .file_name()
                .to_str()?
                .strip_prefix("query-")?
                .strip_suffix(".json")?
                .parse()
                .ok()?;
            Some(Entry::new(
                number,
                &QueryReport::from_json(&fs::read_to_string(file.path()).ok()?).ok()?,
            ))
        };
        let files = fs::read_dir(&folder).map_err(cannot("read", &folder))?;
        Ok(Self { entries: files.flatten().filter_map(entry).collect(), folder })
    }

    /// Takes the first free number, so that no earlier report is lost. Gives the page's path.
    pub fn add(&mut self, report: &QueryReport) -> Result<PathBuf> {
        let (html, json) = (report.to_html()?, report.to_json()?);
        let mut number = 1;
        loop {
            let page = self.folder.join(format!("query-{number}.html"));
            match File::create_new(&page) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                file => {
                    let written = file.and_then(|mut file| file.write_all(html.as_bytes()));
                    written
                        .and_then(|()| fs::write(page.with_extension("json"), json))
                        .map_err(cannot("write", &page))?;
                    self.entries.push(Entry::new(number, report));
                    return self.write_index().map(|()| page);
                }
            }
        }
    }

    fn write_index(&mut self) -> Result<()> {
        let path = self.folder.join("index.html");
        if fs::read(&path).is_ok_and(|page| !String::from_utf8_lossy(&page).contains(MARK)) {
            return exec_err!(
                "the report is written, but not the index: {} is another page",
                path.display()
            );
        }
        self.entries.sort_by_key(|entry| Reverse(entry.time));
        let queries: Vec<_> = self.entries.iter().map(|entry| entry.row.clone()).collect();
        // The name turns escaping on.
        let page = Environment::new().render_named_str("index.html", INDEX, context! { queries });
        fs::write(&path, page.map_err(|error| DataFusionError::External(Box::new(error)))?)
            .map_err(cannot("write", &path))
    }
}
