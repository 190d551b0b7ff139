//! `GroupTableExec`: one half of an aggregate, on DataFusion's accumulators and a table that suits
//! the measured keys. DataFusion's own operator has no way to be given a table.

mod array;
mod dictionary;
mod table;

use datafusion::common::cast::as_boolean_array;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::aggregates::{AggregateMode, aggregate_expressions};
use datafusion::physical_plan::empty::EmptyExec;

pub(crate) use array::can_index_array;
pub(crate) use dictionary::has_cheap_codes;
pub(crate) use table::TableKind;

use super::NarrowDecimalExpr;
use super::stream::{StreamOperator, Transform};
use table::{Recurrence, Table};

use crate::plan::prelude::*;

#[derive(Debug, Clone)]
pub(crate) struct GroupTable {
    /// What it stands for, over no rows.
    pub half: Plan,
    pub has_narrow_decimals: bool,
    pub kind: TableKind,
    keys: Vec<Expr>,
    key_schema: SchemaRef,
    calls: Vec<Call>,
    /// For each call, its arguments or its states.
    inputs: Vec<Vec<Expr>>,
    /// If not, it makes states, and may give a group several times.
    is_final: bool,
    /// States are passed on when they take more.
    pub memory_limit: usize,
    schema: SchemaRef,
}

impl GroupTable {
    /// Stands for `half`, which has keys and no grouping sets.
    pub fn try_new(half: &AggregateExec, kind: TableKind, memory_limit: usize) -> Result<Self> {
        let keys = half.group_expr().input_exprs();
        let no_rows = Arc::new(EmptyExec::new(half.input().schema()));
        Ok(Self {
            half: with_child(&(Arc::new(half.clone()) as Plan), no_rows)?,
            has_narrow_decimals: false,
            kind,
            key_schema: half.group_expr().group_schema(&half.input().schema())?,
            calls: Call::all_of(half),
            inputs: aggregate_expressions(half.aggr_expr(), half.mode(), keys.len())?,
            is_final: *half.mode() != AggregateMode::Partial,
            schema: half.schema(),
            keys,
            memory_limit,
        })
    }

    pub fn with_narrow_decimals(mut self, input: &Schema) -> Result<Self> {
        for argument in self.inputs.iter_mut().flatten() {
            *argument = NarrowDecimalExpr::put_into(argument, input)?.data;
        }
        Ok(Self { has_narrow_decimals: true, ..self })
    }

    fn accumulators(&self) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
        self.calls.iter().map(Call::accumulator).collect()
    }
}

impl StreamOperator for GroupTable {
    fn name(&self) -> &'static str {
        "GroupTableExec"
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn keys(&self) -> Option<Vec<Expr>> {
        // Each page of an array then lies in one partition.
        let page = |key: &Expr| {
            let number = Arc::new(CastExpr::new(Arc::clone(key), DataType::Int64, None));
            binary(number, Operator::BitwiseShiftRight, lit(i64::from(array::PAGE_BITS)))
        };
        self.is_final.then(|| match self.kind {
            TableKind::Array(_) => self.keys.iter().map(page).collect(),
            _ => self.keys.clone(),
        })
    }

    fn start(&self, _: usize, memory: MemoryReservation) -> Result<Box<dyn Transform>> {
        Ok(Box::new(Groups {
            table: self.kind.create(&self.key_schema)?,
            accumulators: self.accumulators()?,
            operator: self.clone(),
            of_rows: Vec::new(),
            recurrence: Recurrence::default(),
            memory,
        }))
    }
}

struct Groups {
    operator: GroupTable,
    table: Box<dyn Table>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The group of each row of the last batch.
    of_rows: Vec<usize>,
    recurrence: Recurrence,
    memory: MemoryReservation,
}

impl Groups {
    fn accumulate(&mut self, batch: &RecordBatch) -> Result<()> {
        let GroupTable { keys, calls, inputs, is_final, .. } = &self.operator;
        self.table.intern(&evaluate_expressions_to_arrays(keys, batch)?, &mut self.of_rows)?;
        let (of_rows, count) = (&self.of_rows, self.table.len());
        for ((accumulator, call), inputs) in self.accumulators.iter_mut().zip(calls).zip(inputs) {
            let values = evaluate_expressions_to_arrays(inputs, batch)?;
            if *is_final {
                accumulator.merge_batch(&values, of_rows, count)?;
                continue;
            }
            let filter = evaluate_expressions_to_arrays(&call.filter, batch)?.pop();
            let filter = filter.as_deref().map(as_boolean_array).transpose()?;
            accumulator.update_batch(&values, of_rows, filter, count)?;
        }
        Ok(())
    }

    /// All groups so far. It then starts afresh.
    fn emit(&mut self) -> Result<Vec<RecordBatch>> {
        let (operator, count) = (&self.operator, self.table.len());
        if count == 0 {
            return Ok(Vec::new());
        }
        let fresh = operator.kind.create(&operator.key_schema)?;
        let mut columns = std::mem::replace(&mut self.table, fresh).into_keys()?;
        for mut accumulator in std::mem::replace(&mut self.accumulators, operator.accumulators()?) {
            match operator.is_final {
                true => columns.push(accumulator.evaluate(EmitTo::All)?),
                false => columns.extend(accumulator.state(EmitTo::All)?),
            }
        }
        Ok(vec![batch_of(&operator.schema, columns, count)?])
    }
}

impl Transform for Groups {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        self.accumulate(&batch)?;
        match self.operator.kind {
            TableKind::Rows => return self.emit(),
            TableKind::Runs => {
                // The last batch of a file may be too short to tell.
                let have_stopped =
                    batch.num_rows() >= 64 && self.table.len() * 5 > batch.num_rows() * 4;
                if have_stopped || self.recurrence.has_shown(self.table.keys_of_runs())? {
                    self.operator.kind = TableKind::Hash;
                }
                return self.emit();
            }
            _ => {}
        }
        let size = self.table.size() + self.accumulators.iter().map(|a| a.size()).sum::<usize>();
        if self.operator.is_final {
            return self.memory.try_resize(size).map(|()| Vec::new());
        }
        if size <= self.operator.memory_limit && self.memory.try_resize(size).is_ok() {
            return Ok(Vec::new());
        }
        self.memory.free();
        self.emit()
    }

    fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        self.emit()
    }
}

impl fmt::Display for GroupTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mode = if self.is_final { "Final" } else { "Partial" };
        let calls = self.calls.iter().map(|call| call.function.name()).join(", ");
        write!(f, "mode={mode}, table={}, gby=[{}], ", self.kind, self.keys.iter().join(", "))?;
        write!(f, "aggr=[{calls}]")
    }
}
