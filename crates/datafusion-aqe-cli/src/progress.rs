//! A line on the terminal that shows how far a slow statement has come.

use std::time::Duration;

use datafusion_aqe::QueryEvent;
use indicatif::{HumanCount, ProgressBar, ProgressState, ProgressStyle};

/// A statement that ends sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_secs(1);

pub struct Progress {
    bar: ProgressBar,
    stages_ended: usize,
    rows: u64,
}

impl Progress {
    /// It is hidden until [`QUIET_TIME`] has passed, and cleared when it is dropped.
    pub fn start() -> Self {
        let bar = ProgressBar::hidden().with_prefix("running");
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
        Self { bar, stages_ended: 0, rows: 0 }
    }

    pub fn show(&mut self, event: QueryEvent) {
        match event {
            QueryEvent::StageStarted(id) => self.bar.set_prefix(format!("running stage {id}")),
            QueryEvent::FinalPlanStarted => self.bar.set_prefix("running the final plan"),
            QueryEvent::StageEnded(stage) => {
                self.stages_ended += 1;
                self.rows += stage.rows;
                let (stages, rows) = (self.stages_ended, HumanCount(self.rows));
                self.bar.set_message(format!("(stages ended: {stages}, their rows: {rows})"));
            }
            _ => {}
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
