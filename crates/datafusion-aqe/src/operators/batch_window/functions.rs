//! The window functions. Each carries its state from one batch to the next.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BooleanArray, Int64Array,
    PrimitiveArray, RecordBatch, Scalar, UInt64Array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{nullif, take};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, Schema};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, internal_err};
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::WindowExpr;
use itertools::Itertools;

use crate::plan::window::{Ranking, WindowCall};
use crate::plan::{Expr, is_flat};

pub(super) struct SortedRows {
    pub batch: RecordBatch,
    pub starts_partition: BooleanBuffer,
    /// Peers are the rows of a partition that tie in its order.
    pub starts_peers: BooleanBuffer,
    /// The rows to compute. They follow those of the last call.
    pub wanted: Range<usize>,
}

impl SortedRows {
    fn values_of(&self, expr: &Expr) -> Result<ArrayRef> {
        expr.evaluate(&self.batch)?.into_array(self.batch.num_rows())
    }

    /// Gives each wanted row the value of its last peer.
    fn as_at_last_peer(&self, values: &dyn Array) -> Result<ArrayRef> {
        let mut sources = vec![0; self.wanted.len()];
        let mut last = self.wanted.len() - 1;
        for (at, source) in sources.iter_mut().enumerate().rev() {
            *source = last as u64;
            if self.starts_peers.value(self.wanted.start + at) {
                last = at.saturating_sub(1);
            }
        }
        Ok(take(values, &UInt64Array::from(sources), None)?)
    }
}

/// Gives a value for each wanted row.
pub(super) type Function = Box<dyn FnMut(&SortedRows) -> Result<ArrayRef> + Send>;

pub(super) fn create(
    call: &WindowCall,
    expr: &Arc<dyn WindowExpr>,
    schema: &Schema,
) -> Result<Function> {
    match call {
        WindowCall::Ranking(ranking) => Ok(ranks(*ranking)),
        WindowCall::Lag(rows) => shifted(expr, *rows, 0),
        WindowCall::Lead(rows) => shifted(expr, 0, *rows),
        WindowCall::Running { function, takes_peers } => {
            let Some(mut by_row) = running_total(function, schema)? else {
                return accumulated(Arc::clone(function), *takes_peers);
            };
            Ok(match takes_peers {
                true => Box::new(move |rows| rows.as_at_last_peer(&by_row(rows)?)),
                false => by_row,
            })
        }
        WindowCall::WholePartition(_) => internal_err!("a whole partition is not in sight"),
    }
}

fn ranks(ranking: Ranking) -> Function {
    let (mut number, mut rank) = (0, 0);
    Box::new(move |rows| {
        let next = |row| {
            if rows.starts_partition.value(row) {
                (number, rank) = (0, 0);
            }
            number += 1;
            rank = match (ranking, rows.starts_peers.value(row)) {
                (Ranking::RowNumber, _) | (Ranking::Rank, true) => number,
                (Ranking::DenseRank, true) => rank + 1,
                (_, false) => rank,
            };
            rank
        };
        Ok(Arc::new(UInt64Array::from_iter_values(rows.wanted.clone().map(next))))
    })
}

/// DataFusion shifts the whole batch. Rows that reach into another partition then get the default.
fn shifted(expr: &Arc<dyn WindowExpr>, behind: usize, ahead: usize) -> Result<Function> {
    let standard = expr.as_any().downcast_ref::<StandardWindowExpr>();
    let standard = standard.ok_or_else(|| internal_datafusion_err!("not a lag or a lead"))?;
    let (mut evaluator, expr) =
        (standard.get_standard_func_expr().create_evaluator()?, expr.clone());
    Ok(Box::new(move |rows| {
        let (values, count) = (expr.evaluate_args(&rows.batch)?, rows.batch.num_rows());
        let Range { start, end } = rows.wanted;
        let shifted = evaluator.evaluate_all(&values, count)?.slice(start, end - start);
        let first_row = values.iter().map(|column| column.slice(0, 1)).collect_vec();
        let default = evaluator.evaluate_all(&first_row, 1)?;

        let mut is_outside = vec![false; count];
        for (first, next) in rows.starts_partition.set_indices().chain([count]).tuple_windows() {
            is_outside[first..next.min(first + behind)].fill(true);
            is_outside[first.max(next.saturating_sub(ahead))..next].fill(true);
        }
        let is_outside = BooleanArray::new(BooleanBuffer::from(&is_outside[start..end]), None);
        Ok(match default.is_null(0) {
            true if is_flat(shifted.data_type()) => nullif(&shifted, &is_outside)?,
            // A mask would leave a struct's fields and a map's entries, which `get_field` reads.
            true => {
                let inside = NullBuffer::new(!is_outside.values());
                let rows = UInt64Array::new((0..shifted.len() as u64).collect(), Some(inside));
                take(&shifted, &rows, None)?
            }
            false => zip(&is_outside, &Scalar::new(default), &shifted)?,
        })
    }))
}

/// A loop for the commonest calls, up to each row.
fn running_total(function: &AggregateFunctionExpr, schema: &Schema) -> Result<Option<Function>> {
    let Ok(argument) = function.expressions().into_iter().exactly_one() else { return Ok(None) };
    let (built_in, result) = (function.fun().inner(), function.field().data_type().clone());
    Ok(match (argument.data_type(schema)?, &result) {
        _ if function.is_distinct() => None,
        _ if built_in.is::<Count>() => Some(running_count(argument)),
        _ if !built_in.is::<Sum>() => None,
        (DataType::Int64, DataType::Int64) => Some(running_sum::<Int64Type>(argument, result)),
        (DataType::Float64, DataType::Float64) => {
            Some(running_sum::<Float64Type>(argument, result))
        }
        (DataType::Decimal128(..), DataType::Decimal128(..)) => {
            Some(running_sum::<Decimal128Type>(argument, result))
        }
        _ => None,
    })
}

fn running_count(argument: Expr) -> Function {
    let mut count = 0;
    Box::new(move |rows| {
        let nulls = rows.values_of(&argument)?.logical_nulls();
        let next = |row| {
            let before = if rows.starts_partition.value(row) { 0 } else { count };
            count = before + i64::from(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            count
        };
        Ok(Arc::new(Int64Array::from_iter_values(rows.wanted.clone().map(next))))
    })
}

/// It wraps on overflow, as DataFusion's `sum` does.
fn running_sum<T: ArrowPrimitiveType>(argument: Expr, result: DataType) -> Function {
    let (mut sum, mut has_value) = (T::Native::ZERO, false);
    Box::new(move |rows| {
        let values = rows.values_of(&argument)?;
        let values = values.as_primitive_opt::<T>();
        let values = values.ok_or_else(|| internal_datafusion_err!("a sum got another type"))?;
        let mut sums = Vec::with_capacity(rows.wanted.len());
        let valid = BooleanBuffer::collect_bool(rows.wanted.len(), |at| {
            let row = rows.wanted.start + at;
            if rows.starts_partition.value(row) {
                (sum, has_value) = (T::Native::ZERO, false);
            }
            if values.is_valid(row) {
                (sum, has_value) = (sum.add_wrapping(values.value(row)), true);
            }
            sums.push(sum);
            has_value
        });
        let sums = PrimitiveArray::<T>::try_new(sums.into(), Some(NullBuffer::new(valid)))?;
        Ok(Arc::new(sums.with_data_type(result.clone())))
    })
}

/// Any aggregate function, through its accumulator.
fn accumulated(function: Arc<AggregateFunctionExpr>, takes_peers: bool) -> Result<Function> {
    let mut accumulator = function.create_accumulator()?;
    Ok(Box::new(move |rows| {
        let arguments = evaluate_expressions_to_arrays(&function.expressions(), &rows.batch)?;
        let starts =
            rows.wanted.clone().filter(|&row| !takes_peers || rows.starts_peers.value(row));
        let mut results = Vec::with_capacity(rows.wanted.len());
        for (start, end) in starts.chain([rows.wanted.end]).tuple_windows() {
            if rows.starts_partition.value(start) {
                accumulator = function.create_accumulator()?;
            }
            let added = arguments.iter().map(|values| values.slice(start, end - start));
            accumulator.update_batch(&added.collect_vec())?;
            results.extend(std::iter::repeat_n(accumulator.evaluate()?, end - start));
        }
        ScalarValue::iter_to_array(results)
    }))
}
