//! Installing the extension.

mod explain;
mod planner;
mod rule;

use std::any::Any;
use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

pub use explain::{AdaptiveReports, strip_explain_adaptive};
use planner::AdaptivePlanner;
pub use rule::AdaptiveRule;

use crate::AdaptiveOptions;

/// Adds [`with_adaptive_execution`](Self::with_adaptive_execution) to DataFusion's session types.
pub trait AdaptiveExt {
    /// Turns adaptive execution on. Doing so twice is harmless.
    ///
    /// It wraps the session's query planner and adds the `aqe.*` options, so call it last: a later
    /// `with_query_planner` removes it, and a later `with_config` removes its options.
    #[must_use]
    fn with_adaptive_execution(self) -> Self;
}

impl AdaptiveExt for SessionStateBuilder {
    fn with_adaptive_execution(mut self) -> Self {
        let extensions = &mut self.config().get_or_insert_default().options_mut().extensions;
        if extensions.get::<AdaptiveOptions>().is_none() {
            extensions.insert(AdaptiveOptions::default());
        }
        let planner = self.query_planner();
        if !planner.as_deref().is_some_and(|planner| (planner as &dyn Any).is::<AdaptivePlanner>())
        {
            *planner = Some(Arc::new(AdaptivePlanner::wrapping(planner.take())));
        }
        self
    }
}

impl AdaptiveExt for SessionState {
    fn with_adaptive_execution(self) -> Self {
        let id = self.session_id().to_owned();
        SessionStateBuilder::from(self).with_session_id(id).with_adaptive_execution().build()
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
