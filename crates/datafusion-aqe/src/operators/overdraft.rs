//! A node over an operator that may take more memory than the pool grants it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::byte_size::ByteSize;
use crate::memory::{Overdraft, copy_of, with_pool};
use crate::plan::{Plan, no_expressions};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Borrower {
    /// A nested-loop join, for all of its held side.
    HeldSide,
    /// With what each partition may always borrow.
    Sort { base: usize },
    /// The merge of sorted partitions, which starts when their sorts have filled the pool.
    Merge { base: usize },
}

#[derive(Debug)]
pub(crate) struct OverdraftExec {
    pub input: Plan,
    pub borrower: Borrower,
}

impl DisplayAs for OverdraftExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match self.borrower {
            Borrower::HeldSide => f.write_str(self.name()),
            Borrower::Sort { base } | Borrower::Merge { base } => {
                write!(f, "{}: base={}", self.name(), ByteSize::new(base).rounded())
            }
        }
    }
}

impl ExecutionPlan for OverdraftExec {
    fn name(&self) -> &str {
        "OverdraftExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        match children.pop() {
            Some(input) => Ok(Arc::new(Self { input, ..*self })),
            None => internal_err!("OverdraftExec needs an input"),
        }
    }

    fn execute(
        &self,
        partition: usize,
        ctx: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let pool = Arc::clone(ctx.memory_pool());
        let is_unbounded = matches!(pool.memory_limit(), MemoryLimit::Infinite);
        let ctx = match self.borrower {
            // With no disk the join fails instead, and its held side may be of any size.
            Borrower::HeldSide
                if is_unbounded || !ctx.runtime_env().disk_manager.tmp_files_enabled() =>
            {
                ctx
            }
            Borrower::HeldSide => {
                with_pool(&ctx, Arc::new(Overdraft::for_first_consumer(pool, usize::MAX)))
            }
            Borrower::Merge { base } => {
                with_pool(&ctx, Arc::new(Overdraft::for_first_consumer(pool, base)))
            }
            Borrower::Sort { base } => {
                // Each partition sets this much aside before its first row, which many could not all do.
                let mut config = ctx.session_config().clone();
                let for_merge = &mut config.options_mut().execution.sort_spill_reservation_bytes;
                *for_merge = (*for_merge).min(base / 4);
                with_pool(
                    &copy_of(&ctx).with_session_config(config),
                    Arc::new(Overdraft::for_sort(pool, base)),
                )
            }
        };
        self.input.execute(partition, ctx)
    }

    no_expressions!();
}
