//! `BatchWindowExec`: computes window functions over sorted rows a batch at a time. DataFusion's
//! operator keeps a state and a batch for each partition, and makes a scalar of each value.

mod functions;

use std::fmt;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use itertools::Itertools;

use super::stream::{StreamOperator, Transform};
use crate::plan::window::{Window, WindowCall};
use crate::plan::{Expr, batch_of, is_flat, relabel, values_of};
use crate::stage::compact;
use functions::{Function, SortedRows};

#[derive(Debug, Clone)]
pub(crate) struct BatchWindow {
    window: Window,
    input_schema: SchemaRef,
    schema: SchemaRef,
    /// Rows that must be in sight before and after one that is computed.
    behind: usize,
    ahead: usize,
    waits_for_peers: bool,
}

impl BatchWindow {
    /// `None` if it cannot compute `window`.
    pub fn new(window: Window, input_schema: SchemaRef, schema: SchemaRef) -> Option<Self> {
        let (mut behind, mut ahead, mut waits_for_peers) = (1, 0, false);
        for call in &window.calls {
            match *call {
                WindowCall::Ranking(_) => {}
                WindowCall::Lag(rows) => behind = behind.max(rows),
                WindowCall::Lead(rows) => ahead = ahead.max(rows),
                WindowCall::Running { takes_peers, .. } => waits_for_peers |= takes_peers,
                WindowCall::WholePartition(_) => return None,
            }
        }
        let keys = window.partition_by.iter().cloned().chain(window.order_keys());
        let can_compare = keys.into_iter().all(|key| is_comparable(&key, &input_schema));
        can_compare.then_some(Self { window, input_schema, schema, behind, ahead, waits_for_peers })
    }
}

fn is_comparable(key: &Expr, schema: &Schema) -> bool {
    key.data_type(schema).is_ok_and(|key| is_flat(values_of(&key)) && !values_of(&key).is_null())
}

impl StreamOperator for BatchWindow {
    fn name(&self) -> &'static str {
        "BatchWindowExec"
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(&self, _: usize, _: MemoryReservation) -> Result<Box<dyn Transform>> {
        let calls = self.window.calls.iter().zip(&self.window.exprs);
        let functions = calls.map(|(call, expr)| functions::create(call, expr, &self.input_schema));
        Ok(Box::new(Progress {
            functions: functions.try_collect()?,
            operator: self.clone(),
            held: Vec::new(),
            done: 0,
            rows_to_wait_for: 0,
        }))
    }
}

struct Progress {
    operator: BatchWindow,
    functions: Vec<Function>,
    held: Vec<RecordBatch>,
    /// The first this many held rows have been given out, and are kept to be looked back at.
    done: usize,
    /// As many as were left waiting, so that a long run of peers is not copied for each batch.
    rows_to_wait_for: usize,
}

impl Progress {
    fn advance(&mut self, is_at_end: bool) -> Result<Vec<RecordBatch>> {
        let BatchWindow { window, input_schema, schema, behind, ahead, .. } = &self.operator;
        let batch = concat_batches(input_schema, &std::mem::take(&mut self.held))?;
        let count = batch.num_rows();
        if count == self.done {
            return Ok(Vec::new());
        }
        let starts_partition = changes(&window.partition_by, &batch)?;
        let starts_peers = &starts_partition | &changes(&window.order_keys(), &batch)?;
        let mut end = if is_at_end { count } else { count.saturating_sub(*ahead) };
        if self.operator.waits_for_peers && !is_at_end {
            end = (0..=end.min(count - 1)).rfind(|&row| starts_peers.value(row)).unwrap_or(0);
        }
        let wanted = self.done..end.max(self.done);

        let kept_from = wanted.end.saturating_sub(*behind);
        self.held.push(compact(batch.slice(kept_from, count - kept_from))?);
        (self.done, self.rows_to_wait_for) = (wanted.end - kept_from, count - wanted.end);
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let mut columns = batch.slice(wanted.start, wanted.len()).columns().to_vec();
        let rows = SortedRows { batch, starts_partition, starts_peers, wanted };
        for function in &mut self.functions {
            columns.push(function(&rows)?);
        }
        Ok(vec![batch_of(schema, columns, rows.wanted.len())?])
    }
}

/// Set for the first row, and for each whose `keys` differ from those of the row before.
fn changes(keys: &[Expr], batch: &RecordBatch) -> Result<BooleanBuffer> {
    let pairs = batch.num_rows() - 1;
    let mut differ = BooleanBuffer::new_unset(pairs);
    for key in evaluate_expressions_to_arrays(keys, batch)? {
        differ = &differ | distinct(&key.slice(0, pairs), &key.slice(1, pairs))?.values();
    }
    let mut starts = datafusion::arrow::array::BooleanBufferBuilder::new(pairs + 1);
    starts.append(true);
    starts.append_buffer(&differ);
    Ok(starts.finish())
}

impl Transform for Progress {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        self.rows_to_wait_for = self.rows_to_wait_for.saturating_sub(batch.num_rows());
        self.held.push(relabel(batch, &self.operator.input_schema)?);
        if self.rows_to_wait_for > 0 { Ok(Vec::new()) } else { self.advance(false) }
    }

    fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        self.advance(true)
    }
}

impl fmt::Display for BatchWindow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "wdw=[{}]", self.window.exprs.iter().map(|expr| expr.name()).join(", "))
    }
}
