//! `AdaptiveExec`, the loop that runs what the rules ask for, the fall-back and the journal.

mod adaptive;
mod crowd;
mod driver;
mod journal;
mod outlets;
mod record;
mod run;
mod statement;
mod tasks;
mod whole;

pub use adaptive::AdaptiveExec;
pub(crate) use journal::unwatched_report;
pub(crate) use statement::{Cause, PlanningTime, Query, Statement};
pub(crate) use whole::WholeExec;
