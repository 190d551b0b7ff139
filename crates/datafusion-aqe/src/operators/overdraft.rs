//! A node over an operator that may take more memory than the pool grants it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;

use crate::byte_size::ByteSize;
use crate::memory::{Overdraft, copy_of, with_pool};
use crate::plan::{Plan, no_expressions};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Borrower {
    /// A nested-loop join, for all of its held side.
    HeldSide,
    /// That side's plan, which borrows nothing. The join must not take its refusals for its own.
    BeneathJoin,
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
            Borrower::HeldSide | Borrower::BeneathJoin => f.write_str(self.name()),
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
            Borrower::BeneathJoin => ctx,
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
        let rows = self.input.execute(partition, ctx)?;
        let passed_on = match self.borrower {
            Borrower::BeneathJoin => HiddenRefusal::hide,
            Borrower::HeldSide => HiddenRefusal::reveal,
            _ => return Ok(rows),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(rows.schema(), rows.map_err(passed_on))))
    }

    no_expressions!();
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
