//! A sort frees its rows' reservation just before it merges them, and fails if another partition's sort
//! takes that memory meanwhile (apache/datafusion#24739). `OverdraftExec` lends it what it then needs.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;

use crate::byte_size::ByteSize;
use crate::memory::{Overdraft, copy_of, with_pool};
use crate::operators::{StreamOperator, Transform};

#[derive(Debug, Clone)]
pub(crate) struct SortOverdraft {
    pub schema: SchemaRef,
    /// What each partition may always borrow.
    pub base: usize,
}

impl StreamOperator for SortOverdraft {
    fn name(&self) -> &'static str {
        "OverdraftExec"
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn context_of_input(&self, ctx: Arc<TaskContext>) -> Arc<TaskContext> {
        // Each partition sets this much aside before its first row, which many could not all do.
        let mut config = ctx.session_config().clone();
        let for_merge = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *for_merge = (*for_merge).min(self.base / 4);
        let pool = Overdraft::for_sort(Arc::clone(ctx.memory_pool()), self.base);
        with_pool(&copy_of(&ctx).with_session_config(config), Arc::new(pool))
    }

    fn start(&self, _: usize, _: MemoryReservation) -> Result<Box<dyn Transform>> {
        Ok(Box::new(self.clone()))
    }
}

impl Transform for SortOverdraft {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        Ok(vec![batch])
    }
}

impl fmt::Display for SortOverdraft {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "base={}", ByteSize::new(self.base).rounded())
    }
}
