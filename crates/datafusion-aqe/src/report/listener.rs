//! Watching the queries of a session.

use super::{QueryReport, StageReport};

/// Hears of every query that a session runs. Install one with
/// [`AdaptiveOptions::with_listener`](crate::AdaptiveOptions::with_listener).
///
/// It is called on the query's own tasks, so it should return quickly.
pub trait QueryListener: Send + Sync {
    /// `query_id` is the value of `aqe.query_id` when the query was planned, or else a random id.
    fn on_event(&self, query_id: &str, event: QueryEvent<'_>);
}

impl<F: Fn(&str, QueryEvent<'_>) + Send + Sync> QueryListener for F {
    fn on_event(&self, query_id: &str, event: QueryEvent<'_>) {
        self(query_id, event);
    }
}

/// A step in a query's life.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum QueryEvent<'a> {
    /// The stage of this id has begun.
    StageStarted(usize),
    /// A stage has ended, or has been paused.
    StageEnded(&'a StageReport),
    /// All decisions are taken, and the final plan has begun.
    FinalPlanStarted,
    /// The query has finished, failed or been cancelled. For a query that is left static, this is
    /// the only event. A plan that is never executed has none.
    Ended(&'a QueryReport),
}

impl std::fmt::Debug for dyn QueryListener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("QueryListener")
    }
}
