//! The nodes that keep a nested-loop join from spilling.

use datafusion::execution::memory_pool::MemoryLimit;

use crate::memory::{Overdraft, with_pool};
use crate::plan::prelude::*;

#[derive(Debug)]
pub(crate) struct OverdraftExec {
    pub input: Plan,
    /// If not, it lies over the join, which may borrow all of its held side. The join must not take a
    /// refusal beneath it for its own.
    pub is_beneath_join: bool,
}

display_name!(OverdraftExec);

impl ExecutionPlan for OverdraftExec {
    unary_methods!("OverdraftExec", input);

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: the_child(children)?, ..*self }))
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let pool = Arc::clone(ctx.memory_pool());
        let is_unbounded = matches!(pool.memory_limit(), MemoryLimit::Infinite);
        // With no disk the join fails instead, and its held side may be of any size.
        let may_spill = !is_unbounded && ctx.runtime_env().disk_manager.tmp_files_enabled();
        let ctx = match may_spill && !self.is_beneath_join {
            true => with_pool(&ctx, Arc::new(Overdraft::for_first_consumer(pool))),
            false => ctx,
        };
        let rows = self.input.execute(partition, ctx)?;
        let passed_on =
            if self.is_beneath_join { HiddenRefusal::hide } else { HiddenRefusal::reveal };
        Ok(Box::pin(RecordBatchStreamAdapter::new(rows.schema(), rows.map_err(passed_on))))
    }
}

#[derive(Debug)]
struct HiddenRefusal(String);

impl HiddenRefusal {
    fn hide(error: DataFusionError) -> DataFusionError {
        match error.find_root() {
            DataFusionError::ResourcesExhausted(text) => {
                DataFusionError::External(Box::new(Self(text.clone())))
            }
            _ => error,
        }
    }

    fn reveal(error: DataFusionError) -> DataFusionError {
        let DataFusionError::External(root) = error.find_root() else { return error };
        root.downcast_ref::<Self>()
            .map(|it| DataFusionError::ResourcesExhausted(it.0.clone()))
            .unwrap_or(error)
    }
}

impl fmt::Display for HiddenRefusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for HiddenRefusal {}
