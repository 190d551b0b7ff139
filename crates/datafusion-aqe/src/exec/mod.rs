//! `AdaptiveExec` and its loop: choose what to learn, run it as a stage, and plan the rest.

mod adaptive;
mod contracts;
#[cfg(feature = "cluster")]
mod distribute;
mod exchange;
mod finisher;
mod glimpse;
mod input;
mod join;
mod journal;
mod keyless_join;
mod query;
mod recorded;
mod region;
mod resolve;
mod run;
mod sample;
mod shared;
mod shuffled_join;
mod tasks;

pub use adaptive::AdaptiveExec;
pub(crate) use finisher::{Finisher, Rule};
pub(crate) use recorded::outline;
pub(crate) use tasks::task_groups;
