//! Shows a long query's progress on a terminal, and writes reports for `--report`.

use std::fs::{self, File};
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use datafusion::common::Result;
use datafusion_aqe::{QueryEvent, QueryListener, QueryReport, QueryStatus};
use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use crate::cannot;

/// A query that ends sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_millis(500);

pub struct Observer {
    report_folder: Option<PathBuf>,
    is_chatty: bool,
    shows_progress: bool,
    progress: Mutex<Option<Progress>>,
}

struct Progress {
    bar: ProgressBar,
    stages_ended: usize,
    rows: u64,
}

impl Observer {
    /// `None` if it would have nothing to do.
    pub fn try_new(report_folder: Option<PathBuf>, is_chatty: bool) -> Result<Option<Self>> {
        if let Some(folder) = &report_folder {
            fs::create_dir_all(folder).map_err(cannot("create", folder))?;
        }
        let shows_progress =
            is_chatty && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
        let is_needed = shows_progress || report_folder.is_some();
        Ok(is_needed.then(|| Self {
            report_folder,
            is_chatty,
            shows_progress,
            progress: Mutex::new(None),
        }))
    }

    fn show_progress(&self, event: QueryEvent) {
        let Ok(mut current) = self.progress.lock() else { return };
        if let QueryEvent::Ended(_) = event {
            current.take().inspect(|progress| progress.bar.finish_and_clear());
            return;
        }
        let progress = current.get_or_insert_with(|| Progress {
            bar: delayed_bar(),
            stages_ended: 0,
            rows: 0,
        });
        match event {
            QueryEvent::StageStarted(id) => progress.bar.set_prefix(format!("running stage {id}")),
            QueryEvent::FinalPlanStarted => progress.bar.set_prefix("running the final plan"),
            QueryEvent::StageEnded(stage) => {
                progress.stages_ended += 1;
                progress.rows += stage.rows;
                progress.bar.set_message(format!(
                    "(stages ended: {}, their rows: {})",
                    progress.stages_ended, progress.rows
                ));
            }
            _ => {}
        }
    }
}

/// A line that is hidden until [`QUIET_TIME`] has passed.
fn delayed_bar() -> ProgressBar {
    let bar = ProgressBar::hidden();
    let seconds = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = write!(out, "{:.1}s", state.elapsed().as_secs_f64());
    };
    if let Ok(style) = ProgressStyle::with_template("{spinner} {seconds} {prefix} {msg}") {
        bar.set_style(style.with_key("seconds", seconds));
    }
    let waiting = bar.downgrade();
    std::thread::spawn(move || {
        std::thread::sleep(QUIET_TIME);
        if let Some(bar) = waiting.upgrade().filter(|bar| !bar.is_finished()) {
            bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
            bar.enable_steady_tick(Duration::from_millis(100));
        }
    });
    bar
}

impl QueryListener for Observer {
    fn on_event(&self, _: &str, event: QueryEvent) {
        if self.shows_progress {
            self.show_progress(event);
        }
        let (Some(folder), QueryEvent::Ended(report)) = (&self.report_folder, event) else {
            return;
        };
        // `SET`, `CREATE` and the like are planned too, as one operator.
        if matches!(report.status, QueryStatus::Static(_)) && report.initial_plan.len() < 2 {
            return;
        }
        match write_report(folder, report) {
            Ok(page) if self.is_chatty => eprintln!("Report: {}", page.display()),
            Ok(_) => {}
            Err(error) => eprintln!("{error}"),
        }
    }
}

/// Takes the first free number, so that no earlier report is lost.
fn write_report(folder: &Path, report: &QueryReport) -> Result<PathBuf> {
    let mut number = 1;
    loop {
        let page = folder.join(format!("query-{number}.html"));
        match File::create_new(&page) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            file => {
                let (html, json) = (report.to_html()?, report.to_json()?);
                let written = file.and_then(|mut file| file.write_all(html.as_bytes()));
                written
                    .and_then(|()| fs::write(page.with_extension("json"), json))
                    .map_err(cannot("write", &page))?;
                return Ok(page);
            }
        }
    }
}
