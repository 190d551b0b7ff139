//! Installing the extension.

mod explain;
mod host;
mod outer;
mod partitions;
mod planner;
mod request;
mod rule;
mod sink;
mod tables;

use std::any::Any;
use std::sync::Arc;

use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

pub use explain::{AdaptiveReports, strip_explain_adaptive};
pub use host::FragmentRule;
use planner::AdaptivePlanner;
pub use request::AdaptiveRequest;
pub use rule::AdaptiveRule;

use crate::compat::{function_names, logical};
use crate::config::AdaptiveOptions;

/// Adds [`with_adaptive_execution`](Self::with_adaptive_execution) to DataFusion's session types.
pub trait AdaptiveExt {
    /// Turns adaptive execution on. Doing so twice is harmless.
    ///
    /// It wraps the session's query planner, and adds logical rules and the `aqe.*` options. So call it
    /// last: a later `with_query_planner`, `with_optimizer_rules` or `with_config` removes those. DataFusion
    /// cannot carry `PREPARE`d statements over to the new planner, so prepare them afterwards.
    #[must_use]
    fn with_adaptive_execution(self) -> Self;
}

fn is_adaptive(planner: &(dyn QueryPlanner + Send + Sync)) -> bool {
    (planner as &dyn Any).is::<AdaptivePlanner>()
}

/// The same session, but for `change`.
fn rebuilt(
    state: &SessionState,
    change: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder,
) -> SessionState {
    let builder = SessionStateBuilder::from(state.clone());
    let mut changed = change(builder.with_session_id(state.session_id().to_owned())).build();
    function_names::restore(state, &mut changed);
    changed
}

impl AdaptiveExt for SessionStateBuilder {
    fn with_adaptive_execution(mut self) -> Self {
        let extensions = &mut self.config().get_or_insert_default().options_mut().extensions;
        if extensions.get::<AdaptiveOptions>().is_none() {
            extensions.insert(AdaptiveOptions::default());
        }
        logical::install(&mut self.optimizer().get_or_insert_default().rules);
        let planner = self.query_planner();
        if !planner.as_deref().is_some_and(is_adaptive) {
            *planner = Some(Arc::new(AdaptivePlanner { inner: planner.take() }));
        }
        self
    }
}

impl AdaptiveExt for SessionState {
    fn with_adaptive_execution(self) -> Self {
        let has_options = self.config_options().extensions.get::<AdaptiveOptions>().is_some();
        let has_mends = logical::is_installed(self.optimizers());
        if has_options && has_mends && is_adaptive(&**self.query_planner()) {
            return self;
        }
        rebuilt(&self, SessionStateBuilder::with_adaptive_execution)
    }
}

impl AdaptiveExt for SessionContext {
    fn with_adaptive_execution(self) -> Self {
        // In place, since catalogs may hold a weak reference to the state.
        let adaptive = self.state().with_adaptive_execution();
        *self.state_ref().write() = adaptive;
        self
    }
}
