//! A node over a nested-loop join, which is never refused memory for its held side.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::memory::{Overdraft, with_pool};
use crate::plan::{Plan, no_expressions};

#[derive(Debug)]
pub(crate) struct UnspilledExec {
    pub join: Plan,
}

impl DisplayAs for UnspilledExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for UnspilledExec {
    fn name(&self) -> &str {
        "UnspilledExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.join]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        match children.pop() {
            Some(join) => Ok(Arc::new(Self { join })),
            None => internal_err!("UnspilledExec needs an input"),
        }
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        // With no disk the join fails instead, and its held side may be of any size.
        let is_unbounded = matches!(ctx.memory_pool().memory_limit(), MemoryLimit::Infinite);
        if is_unbounded || !ctx.runtime_env().disk_manager.tmp_files_enabled() {
            return self.join.execute(partition, ctx);
        }
        let pool = Overdraft::for_first_consumer(Arc::clone(ctx.memory_pool()));
        self.join.execute(partition, with_pool(&ctx, Arc::new(pool)))
    }

    no_expressions!();
}
