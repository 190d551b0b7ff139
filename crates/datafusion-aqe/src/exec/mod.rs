//! `AdaptiveExec`, the loop that runs what the rules ask for, the fall-back and the journal.

mod adaptive;
mod driver;
mod journal;
mod run;
mod tasks;

pub use adaptive::AdaptiveExec;
pub(crate) use tasks::task_groups;
