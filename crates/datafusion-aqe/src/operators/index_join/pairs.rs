//! Pairs of rows by their numbers: testing them, and copying their columns.

use datafusion::arrow::array::{UInt32Array, new_null_array};
use datafusion::arrow::compute::{is_not_null, take};
use datafusion::physical_plan::joins::utils::ColumnIndex;

use crate::plan::expr::passing_rows;
use crate::plan::prelude::*;

#[derive(Default)]
pub(super) struct Pairs {
    pub held: Vec<u32>,
    pub streamed: Vec<u32>,
}

/// Rows of a join's output. A NULL stands for a missing partner.
pub(super) struct Picked {
    pub held: UInt32Array,
    pub streamed: UInt32Array,
}

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub held: &'a RecordBatch,
    pub streamed: &'a RecordBatch,
}

impl Pairs {
    pub fn with_capacity(pairs: usize) -> Self {
        Self { held: Vec::with_capacity(pairs), streamed: Vec::with_capacity(pairs) }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    #[inline]
    pub fn push(&mut self, held: u32, streamed: u32) {
        self.held.push(held);
        self.streamed.push(streamed);
    }

    /// Those that pass. Only the columns that `filter` reads are copied.
    pub fn passing(self, filter: Option<&JoinFilter>, inputs: Inputs) -> Result<Self> {
        let Some(filter) = filter.filter(|_| self.len() > 0) else { return Ok(self) };
        let all = Picked::from(self);
        let read = all.batch(filter.column_indices(), filter.schema(), inputs)?;
        let passes = passing_rows(filter.expression(), &read)?;
        let kept = |rows: &UInt32Array| passes.set_indices().map(|at| rows.value(at)).collect();
        Ok(Self { held: kept(&all.held), streamed: kept(&all.streamed) })
    }
}

impl From<Pairs> for Picked {
    fn from(pairs: Pairs) -> Self {
        Self { held: pairs.held.into(), streamed: pairs.streamed.into() }
    }
}

impl Picked {
    pub fn batch(
        &self,
        columns: &[ColumnIndex],
        schema: &SchemaRef,
        from: Inputs,
    ) -> Result<RecordBatch> {
        let count = self.held.len();
        let copy = |values: &ArrayRef, rows: &UInt32Array| match rows.null_count() == count {
            true => Ok(new_null_array(values.data_type(), count)),
            false => take(values, rows, None),
        };
        let column = |source: &ColumnIndex| match source.side {
            JoinSide::Left => copy(from.held.column(source.index), &self.held),
            JoinSide::Right => copy(from.streamed.column(source.index), &self.streamed),
            // A mark join keeps all rows of one side, so at most the other has NULLs.
            JoinSide::None if self.held.null_count() > 0 => {
                Ok(Arc::new(is_not_null(&self.held)?) as _)
            }
            JoinSide::None => Ok(Arc::new(is_not_null(&self.streamed)?) as _),
        };
        batch_of(schema, columns.iter().map(column).collect::<Result<_, _>>()?, count)
    }
}
