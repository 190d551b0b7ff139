//! `CompactExec`: copies slices out of their large buffers, since a sort is charged for all that each
//! of its batches pins.

use std::fmt;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::stream::{StreamOperator, Transform};
use crate::stage::compact;

#[derive(Debug, Clone)]
pub(crate) struct Compact {
    pub schema: SchemaRef,
}

impl StreamOperator for Compact {
    fn name(&self) -> &'static str {
        "CompactExec"
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(&self, _: usize, _: MemoryReservation) -> Result<Box<dyn Transform>> {
        Ok(Box::new(self.clone()))
    }
}

impl Transform for Compact {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        Ok(vec![compact(batch)?])
    }
}

impl fmt::Display for Compact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "columns={}", self.schema.fields().len())
    }
}
