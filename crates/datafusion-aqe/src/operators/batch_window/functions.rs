//! The window functions. Each carries its state from one batch to the next.

use datafusion::arrow::array::{ArrowPrimitiveType, PrimitiveArray, Scalar};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{nullif, take};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_plan::WindowExpr;

use crate::operators::RowsRead;
use crate::plan::prelude::*;
use crate::plan::window::Ranking;

pub(super) struct SortedRows {
    pub batch: RecordBatch,
    pub starts_partition: BooleanBuffer,
    /// Peers are the rows of a partition that tie in its order.
    pub starts_peers: BooleanBuffer,
    /// The rows to compute. They follow those of the last call.
    pub wanted: Range<usize>,
    /// For each of the window's frames, that of each wanted row.
    pub frames: Vec<Vec<Range<usize>>>,
    /// The rows before it will not be seen again.
    pub kept_from: usize,
}

impl SortedRows {
    /// Of the partition of the first row that is kept.
    pub fn dropped_of_last_partition(&self) -> Range<usize> {
        let starts = self.starts_partition.set_indices().take_while(|row| *row <= self.kept_from);
        starts.last().unwrap_or(0)..self.kept_from
    }

    pub fn values_of(&self, expr: &Expr) -> Result<ArrayRef> {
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

/// How a function learns the size of each row's partition.
pub(super) enum PartitionSize {
    /// There is one partition.
    Counted(RowsRead),
    /// By this frame, which is the whole partition.
    OfFrame(usize),
}

/// `value` of each row's number from `numbers` and the size of its partition.
pub(super) fn by_size<T: ArrowPrimitiveType>(
    mut numbers: Function,
    size: PartitionSize,
    value: impl Fn(u64, u64) -> T::Native + Send + 'static,
) -> Function {
    let mut of_partition = 0;
    Box::new(move |rows| {
        let numbers = numbers(rows)?;
        let numbers = numbers.as_primitive::<UInt64Type>().values().iter().enumerate();
        let values = numbers.map(|(at, number)| {
            // The frame of a later row lacks the rows that have been dropped.
            if rows.starts_partition.value(rows.wanted.start + at) {
                of_partition = match &size {
                    PartitionSize::Counted(rows) => rows.total(),
                    PartitionSize::OfFrame(frame) => rows.frames[*frame][at].len(),
                };
            }
            value(*number, of_partition as u64)
        });
        Ok(Arc::new(PrimitiveArray::<T>::from_iter_values(values)))
    })
}

/// Of `tiles` that share `size` rows, of which the first have one more than the rest.
pub(super) fn tile_of(number: u64, size: u64, tiles: u64) -> u64 {
    let (row, each, larger) = (number - 1, size / tiles, size % tiles);
    match row.checked_sub(larger * (each + 1)) {
        None => row / (each + 1) + 1,
        Some(after) => larger + after / each.max(1) + 1,
    }
}

pub(super) fn at_last_peer(mut by_row: Function) -> Function {
    Box::new(move |rows| rows.as_at_last_peer(&by_row(rows)?))
}

pub(super) fn ranks(ranking: Ranking) -> Function {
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
pub(super) fn shifted(expr: &Arc<dyn WindowExpr>, behind: usize, ahead: usize) -> Result<Function> {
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

/// Any aggregate function up to each row, through its accumulator.
pub(super) fn accumulated(
    function: Arc<AggregateFunctionExpr>,
    takes_peers: bool,
) -> Result<Function> {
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
