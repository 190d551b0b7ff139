//! Follows each statement, for its progress on a terminal and for `--report`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use datafusion::common::Result;
use datafusion_aqe::{QueryEvent, QueryListener, QueryReport};

use crate::progress::Progress;
use crate::report_folder::ReportFolder;

pub struct Observer {
    reports: Option<Mutex<ReportFolder>>,
    is_chatty: bool,
    shows_progress: bool,
    current: Mutex<Option<Statement>>,
}

struct Statement {
    sql: String,
    /// When it came in, or when the last query within it ended.
    since: Instant,
    progress: Option<Progress>,
}

/// A statement is followed until this is dropped.
pub struct Following<'a>(&'a Observer);

impl Drop for Following<'_> {
    fn drop(&mut self) {
        drop(self.0.current.lock().map(|mut current| current.take()));
    }
}

impl Observer {
    /// `None` if it would have nothing to do.
    pub fn try_new(report_folder: Option<PathBuf>, is_chatty: bool) -> Result<Option<Self>> {
        let reports = report_folder.map(ReportFolder::open).transpose()?.map(Mutex::new);
        let shows_progress =
            is_chatty && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
        let is_needed = shows_progress || reports.is_some();
        Ok(is_needed.then(|| Self {
            reports,
            is_chatty,
            shows_progress,
            current: Mutex::new(None),
        }))
    }

    pub fn follow(&self, sql: String) -> Following<'_> {
        let progress = self.shows_progress.then(Progress::start);
        if let Ok(mut current) = self.current.lock() {
            *current = Some(Statement { sql, since: Instant::now(), progress });
        }
        Following(self)
    }

    fn write(&self, report: &QueryReport) {
        let Some(Ok(mut folder)) = self.reports.as_ref().map(Mutex::lock) else { return };
        match folder.add(report) {
            Ok(page) if self.is_chatty => eprintln!("Report: {}", page.display()),
            Ok(_) => {}
            Err(error) => eprintln!("{error}"),
        }
    }
}

impl Statement {
    /// The library sees neither the text, nor the time that it took to parse it and find its tables.
    fn complete(&mut self, report: &mut QueryReport) {
        let unseen = std::mem::replace(&mut self.since, Instant::now())
            .elapsed()
            .saturating_sub(report.total_time());
        report.usage.iter_mut().for_each(|usage| usage.planning += unseen);
        report.sql = Some(self.sql.clone());
    }
}

impl QueryListener for Observer {
    fn on_event(&self, _: &str, event: QueryEvent) {
        let Ok(mut current) = self.current.lock() else { return };
        let QueryEvent::Ended(report) = event else {
            return current
                .iter_mut()
                .flat_map(|it| &mut it.progress)
                .for_each(|it| it.show(event));
        };
        let mut report = report.clone();
        if let Some(statement) = &mut *current {
            statement.progress = None;
            statement.complete(&mut report);
        }
        // `SET`, `CREATE` and the like run too, as one operator. So do the lines of an `EXPLAIN`.
        let reads_files = report.usage.is_some_and(|usage| usage.files > 0);
        if report.initial_plan.len() > 1 || reads_files || report.failure.is_some() {
            self.write(&report);
        }
    }
}
