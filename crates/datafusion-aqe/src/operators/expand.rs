//! `ExpandExec`: repeats the states of the finest groups once for each grouping set.

use datafusion::physical_plan::aggregates::evaluate_group_by;

use super::stream::{StreamOperator, Transform};
use crate::plan::prelude::*;

#[derive(Debug, Clone)]
pub(crate) struct Expand {
    /// Over the input's first columns. The rest are states.
    pub sets: PhysicalGroupBy,
    pub schema: SchemaRef,
}

impl StreamOperator for Expand {
    fn name(&self) -> &'static str {
        "ExpandExec"
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(&self, _: usize, _: MemoryReservation) -> Result<Box<dyn Transform>> {
        Ok(Box::new(self.clone()))
    }
}

impl Transform for Expand {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let states = batch.columns().iter().skip(self.sets.expr().len());
        let with_states = |mut columns: Vec<_>| {
            columns.extend(states.clone().cloned());
            batch_of(&self.schema, columns, batch.num_rows())
        };
        evaluate_group_by(&self.sets, &batch)?.into_iter().map(with_states).collect()
    }
}

impl fmt::Display for Expand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sets={}", self.sets.groups().len())
    }
}
