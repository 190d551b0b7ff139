//! Adaptive query execution for Apache DataFusion.
//!
//! DataFusion plans a query once, from guesses. This extension runs part of the plan, measures it,
//! and plans the rest from real sizes. The answers stay the same, unless DataFusion's are wrong.
//!
//! ```
//! use datafusion::prelude::*;
//! use datafusion_aqe::AdaptiveExt;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new().with_adaptive_execution();
//!
//! let sql = "SELECT * FROM range(100000) a JOIN range(3) b ON a.value = b.value";
//! assert_eq!(ctx.sql(sql).await?.count().await?, 3);
//! # Ok(())
//! # }
//! ```
//!
//! `EXPLAIN ANALYZE` shows each decision with the numbers behind it, and [`QueryReport`] has them
//! as data. [`AdaptiveOptions`] lists what `SET aqe.…` can change.

#![warn(missing_docs)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

/// Declares the test beside a rule. `sql` must make a rewrite of this kind, and give stock's number of rows.
macro_rules! before_and_after {
    ($kind:ident, $sql:literal $(, $settings:literal)?) => {
        #[cfg(test)]
        #[tokio::test]
        async fn before_and_after() {
            let settings = concat!("" $(, $settings)?);
            let plans = crate::before_and_after::plans(crate::DecisionKind::$kind, $sql, settings).await;
            insta::with_settings!({ description => $sql, omit_expression => true, prepend_module_to_snapshot => false }, {
                insta::assert_snapshot!(module_path!().rsplit("::").next(), plans);
            });
        }
    };
}

mod backend;
#[cfg(test)]
mod before_and_after;
mod byte_size;
#[cfg(feature = "cluster")]
pub mod cluster;
mod common;
mod compat;
mod config;
mod exec;
mod failure;
mod memory;
// Parts of these serve only a cluster.
#[cfg_attr(not(feature = "cluster"), allow(dead_code, unused_imports))]
mod operators;
mod plan;
#[cfg(feature = "parquet")]
mod reading;
mod report;
mod rules;
mod safety;
mod session;
#[cfg_attr(not(feature = "cluster"), allow(dead_code, unused_imports))]
mod stage;
mod stats;
mod table;
mod write;

pub use byte_size::ByteSize;
pub use config::{AdaptiveMode, AdaptiveOptions};
pub use exec::AdaptiveExec;
pub use report::{
    Decision, DecisionKind, Declined, Failure, FallBackCause, Figure, PlanNode, Quantity,
    QueryEvent, QueryListener, QueryReport, QueryStatus, Reading, StageReport, StaticReason,
    TaskGroup, TaskReport, Usage, Verdict,
};
pub use session::{
    AdaptiveExt, AdaptiveReports, AdaptiveRequest, AdaptiveRule, FragmentRule,
    strip_explain_adaptive,
};
pub use table::DescribedTable;

/// The traits and options that most programs need.
///
/// ```
/// use datafusion::prelude::*;
/// use datafusion_aqe::prelude::*;
/// let ctx = SessionContext::new().with_adaptive_execution();
/// ```
pub mod prelude {
    pub use crate::{AdaptiveExt, AdaptiveMode, AdaptiveOptions, AdaptiveReports};
}
