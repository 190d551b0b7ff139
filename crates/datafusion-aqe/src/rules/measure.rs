//! All that a rule may do to learn something. The driver implements it, and so do made-up facts.

use crate::rules::prelude::*;
use crate::stage::{StageOutcome, StageSpec};
use crate::stats::keys::KeySet;

#[async_trait]
pub(crate) trait Measure: Send + Sync {
    /// Makes a fragment whose joins are decided ready to run.
    async fn prepare(&self, context: &Arc<PlanningContext>, fragment: Plan) -> Result<Plan>;

    async fn run(&self, context: &Arc<PlanningContext>, stage: StageSpec) -> Result<StageOutcome>;

    /// Runs a plan here, for its effect alone.
    async fn execute(&self, plan: Plan) -> Result<()>;

    /// Tries a plan on about so many `rows` of its scan. `None` if that fails, as a part of a group can where the whole would not.
    async fn sample(
        &self,
        context: &PlanningContext,
        plan: &Plan,
        columns: Vec<usize>,
        rows: usize,
    ) -> Option<Sample>;

    /// `None` if there is no room for the set.
    async fn keys(
        &self,
        context: &PlanningContext,
        stage: &Stage,
        columns: &[usize],
    ) -> Result<Option<KeySet>>;

    /// Spills this many bytes of the query's stages, but for the one that is `kept`.
    async fn evict(&self, bytes: usize, kept: Option<&Stage>) -> Result<()>;

    #[cfg(feature = "parquet")]
    fn reads(&self) -> Option<&crate::reading::Reads> {
        None
    }

    /// Those that planning has read.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    fn footers(&self) -> Option<Arc<FileMetadataCache>>;
}
