//! `SortedGroupsExec`: a whole aggregate over rows that are sorted by its keys. It holds one group at a
//! time, and its functions meet each group's rows in order.

use datafusion::arrow::compute::{concat, take_arrays};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::sort_key::changes;
use super::stream::{StreamOperator, Transform};
use crate::plan::prelude::*;

/// A smaller group is no more than a batch on its way, and goes on even if the pool refuses it.
const LARGE_GROUP_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(crate) struct SortedGroups {
    pub keys: Vec<Expr>,
    /// It starts with the keys. `None` once its input has been sorted.
    pub order: Option<LexOrdering>,
    pub calls: Vec<Call>,
    pub schema: SchemaRef,
}

impl StreamOperator for SortedGroups {
    fn name(&self) -> &'static str {
        "SortedGroupsExec"
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn keys(&self) -> Option<Vec<Expr>> {
        Some(self.keys.clone())
    }

    fn order(&self) -> Option<LexOrdering> {
        self.order.clone()
    }

    fn start(&self, _: usize, memory: MemoryReservation) -> Result<Box<dyn Transform>> {
        let accumulators = self.calls.iter().map(Call::accumulator).try_collect()?;
        Ok(Box::new(Groups {
            operator: self.clone(),
            accumulators,
            open: None,
            has_rows: false,
            memory,
        }))
    }
}

struct Groups {
    operator: SortedGroups,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The keys of the last group, which may go on in the next batch.
    open: Option<Vec<ArrayRef>>,
    has_rows: bool,
    memory: MemoryReservation,
}

impl Groups {
    fn emit(&mut self, mut columns: Vec<ArrayRef>, count: usize) -> Result<Vec<RecordBatch>> {
        for accumulator in &mut self.accumulators {
            columns.push(accumulator.evaluate(EmitTo::First(count))?);
        }
        Ok(vec![batch_of(&self.operator.schema, columns, count)?])
    }
}

impl Transform for Groups {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let mut keys = evaluate_expressions_to_arrays(&self.operator.keys, &batch)?;
        for (key, open) in keys.iter_mut().zip(self.open.iter().flatten()) {
            *key = concat(&[open, key])?;
        }
        self.has_rows = true;
        let carried = usize::from(self.open.is_some());
        let (starts, mut count) = (changes(&keys, carried + batch.num_rows())?, 0);
        let groups = starts.iter().map(|is_new| {
            count += usize::from(is_new);
            count - 1
        });
        let groups = groups.collect_vec();
        for (call, accumulator) in self.operator.calls.iter().zip(&mut self.accumulators) {
            call.update(&mut **accumulator, &batch, &groups[carried..], count)?;
        }

        let firsts = UInt64Array::from_iter_values(starts.set_indices().map(|row| row as u64));
        self.open = Some(take_arrays(&keys, &firsts.slice(count - 1, 1), None)?);
        let ended = match count - 1 {
            0 => Vec::new(),
            ended => self.emit(take_arrays(&keys, &firsts.slice(0, ended), None)?, ended)?,
        };
        let size = self.accumulators.iter().map(|it| it.size()).sum();
        match self.memory.try_resize(size) {
            Err(refusal) if ended.is_empty() && size > LARGE_GROUP_BYTES => Err(refusal),
            _ => Ok(ended),
        }
    }

    fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        // Without keys there is one group even if there is no row.
        if !std::mem::replace(&mut self.has_rows, true) && self.operator.keys.is_empty() {
            let of_nothing =
                |call: &Call| call.function.create_accumulator()?.evaluate()?.to_array();
            let columns = self.operator.calls.iter().map(of_nothing).try_collect()?;
            return Ok(vec![batch_of(&self.operator.schema, columns, 1)?]);
        }
        self.open.take().map_or(Ok(Vec::new()), |keys| self.emit(keys, 1))
    }
}

impl fmt::Display for SortedGroups {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let calls = self.calls.iter().map(|call| call.function.name()).join(", ");
        write!(f, "gby=[{}], aggr=[{calls}]", self.keys.iter().join(", "))
    }
}
