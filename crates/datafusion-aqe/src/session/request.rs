//! Options for one query, in a session that serves many.

use datafusion::prelude::DataFrame;

use crate::config::AdaptiveOptions;

/// Adds [`with_query_id`](Self::with_query_id) to a [`DataFrame`].
pub trait AdaptiveRequest: sealed::Sealed {
    /// Gives this query's report, events and spans the id, in place of `aqe.query_id`.
    ///
    /// ```
    /// # use datafusion::prelude::*;
    /// use datafusion_aqe::{AdaptiveExt, AdaptiveRequest};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let ctx = SessionContext::new().with_adaptive_execution();
    /// ctx.sql("SELECT 1").await?.with_query_id("request-7").collect().await?;
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    fn with_query_id(self, id: impl Into<String>) -> Self;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for datafusion::prelude::DataFrame {}
}

impl AdaptiveRequest for DataFrame {
    fn with_query_id(self, id: impl Into<String>) -> Self {
        with_options(self, |options| options.query_id = Some(id.into()))
    }
}

/// A data frame has its own copy of the session's state.
pub(super) fn with_options(
    query: DataFrame,
    change: impl FnOnce(&mut AdaptiveOptions),
) -> DataFrame {
    let (mut state, plan) = query.into_parts();
    let mut options = AdaptiveOptions::of(state.config_options());
    change(&mut options);
    state.config_mut().options_mut().extensions.insert(options);
    DataFrame::new(state, plan)
}
