//! The functions of a frame, in time that does not grow with its width.
//!
//! No value is ever taken back out of a total, so a sum of floats cannot drift, and a NaN counts only
//! while it is in the frame. A frame that starts with its partition carries what it needs of the rows
//! that are dropped.

use std::cmp::Ordering;

use datafusion::arrow::array::{
    ArrowNativeTypeOp, ArrowPrimitiveType, Int64Array, PrimitiveArray, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::arrow::datatypes::{Decimal128Type, Float64Type, Int64Type, UInt64Type};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::sum::Sum;
use datafusion_functions_aggregate_common::utils::DecimalAverager;

use super::functions::{Function, SortedRows};
use crate::plan::aggregate::Extreme;
use crate::plan::prelude::*;

/// Which of a window's frames a function has.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub number: usize,
    pub starts_with_partition: bool,
}

impl Frame {
    fn of<'a>(&self, rows: &'a SortedRows) -> &'a [Range<usize>] {
        &rows.frames[self.number][..rows.wanted.len()]
    }

    /// Joins the `value`s of each frame. `carried` is what the first partition has had so far, and
    /// then that of the rows to be dropped.
    fn fold<A: Copy>(
        &self,
        rows: &SortedRows,
        (none, carried): (A, &mut A),
        value: impl Fn(usize) -> A,
        join: impl Fn(A, A) -> A,
    ) -> Vec<A> {
        let add =
            |total, rows: Range<usize>| rows.fold(total, |total, row| join(total, value(row)));
        if self.starts_with_partition {
            let before = |start| if start == 0 { *carried } else { none };
            let (mut total, mut added) = (*carried, 0..0);
            let totals = self.of(rows).iter().map(|frame| {
                if frame.start != added.start {
                    (total, added) = (before(frame.start), frame.start..frame.start);
                }
                (total, added.end) = (add(total, added.end..frame.end), frame.end);
                total
            });
            let (totals, dropped) = (totals.collect(), rows.dropped_of_last_partition());
            *carried = add(before(dropped.start), dropped);
            return totals;
        }
        // A frame is a part that ends at `middle`, and a part from there that only grows.
        let (mut up_to_middle, mut middle, mut rest, mut end) = (Vec::new(), 0, none, 0);
        let totals = self.of(rows).iter().map(|frame| {
            if frame.start >= middle {
                up_to_middle.clear();
                up_to_middle.push(none);
                let mut total = none;
                up_to_middle.extend(frame.clone().rev().map(|row| {
                    total = join(value(row), total);
                    total
                }));
                (middle, rest, end) = (frame.end, none, frame.end);
            }
            (rest, end) = (add(rest, end..frame.end), frame.end);
            join(up_to_middle[middle - frame.start], rest)
        });
        totals.collect()
    }
}

/// `None` for a function that is not computed here.
pub(super) fn aggregate(
    function: &AggregateFunctionExpr,
    frame: Frame,
    schema: &Schema,
) -> Option<Function> {
    use DataType::{Decimal128, Float64, Int64, UInt64};
    let argument = function.expressions().into_iter().exactly_one().ok()?;
    let (built_in, result) = (function.fun().inner(), function.field().data_type().clone());
    let (is_sum, is_avg) = (built_in.is::<Sum>(), built_in.is::<Avg>());
    let of = argument.data_type(schema).ok().filter(|_| !function.is_distinct())?;
    Some(match (of, result.clone(), Extreme::of(function)) {
        _ if built_in.is::<Count>() => count(argument, frame),
        (of, _, Some(which)) if of == result && is_flat(&of) && !of.is_null() => {
            extreme(argument, frame, which)
        }
        (Int64, Int64, _) if is_sum => sum::<Int64Type>(argument, frame, result, |sum, _| Ok(sum)),
        (UInt64, UInt64, _) if is_sum => {
            sum::<UInt64Type>(argument, frame, result, |sum, _| Ok(sum))
        }
        (Float64, Float64, _) if is_sum || is_avg => {
            let finish = move |sum, count| Ok(if is_avg { sum / count as f64 } else { sum });
            sum::<Float64Type>(argument, frame, result, finish)
        }
        (Decimal128(_, own), Decimal128(digits, scale), _) if is_sum || is_avg => {
            let mean = DecimalAverager::<Decimal128Type>::try_new(own, digits, scale).ok()?;
            let finish =
                move |sum, count| if is_avg { mean.avg(sum, i128::from(count)) } else { Ok(sum) };
            sum::<Decimal128Type>(argument, frame, result, finish)
        }
        _ => return None,
    })
}

fn count(argument: Expr, frame: Frame) -> Function {
    let mut carried = 0;
    Box::new(move |rows| {
        let nulls = rows.values_of(&argument)?.logical_nulls();
        let one = |row| i64::from(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        Ok(Arc::new(Int64Array::from(frame.fold(rows, (0, &mut carried), one, |a, b| a + b))))
    })
}

/// It wraps on overflow, as DataFusion's `sum` does. `finish` gets a sum and the count of its values.
fn sum<T: ArrowPrimitiveType>(
    argument: Expr,
    frame: Frame,
    result: DataType,
    finish: impl Fn(T::Native, i64) -> Result<T::Native> + Send + 'static,
) -> Function {
    let none = (T::Native::ZERO, 0);
    let mut carried = none;
    Box::new(move |rows| {
        let values = rows.values_of(&argument)?;
        let values = values.as_primitive_opt::<T>();
        let values = values.ok_or_else(|| internal_datafusion_err!("a sum got another type"))?;
        let one = |row| if values.is_valid(row) { (values.value(row), 1) } else { none };
        let sums =
            frame.fold(rows, (none, &mut carried), one, |a, b| (a.0.add_wrapping(b.0), a.1 + b.1));
        let results =
            sums.iter().map(|&(sum, count)| if count > 0 { finish(sum, count) } else { Ok(sum) });
        let valid = sums.iter().map(|(_, count)| *count > 0).collect();
        let results =
            PrimitiveArray::<T>::try_new(results.collect::<Result<Vec<_>>>()?.into(), Some(valid))?;
        Ok(Arc::new(results.with_data_type(result.clone())))
    })
}

/// The values of `rows`, followed by those that were carried.
fn with_carried(
    rows: &SortedRows,
    argument: &Expr,
    carried: &Option<ArrayRef>,
) -> Result<ArrayRef> {
    let own = rows.values_of(argument)?;
    Ok(carried.as_ref().map(|carried| concat(&[&own, carried])).transpose()?.unwrap_or(own))
}

fn pick(values: &dyn Array, places: impl IntoIterator<Item = Option<usize>>) -> Result<ArrayRef> {
    let places: UInt64Array = places.into_iter().map(|at| at.map(|at| at as u64)).collect();
    Ok(take(values, &places, None)?)
}

fn extreme(argument: Expr, frame: Frame, which: Extreme) -> Function {
    const NONE: usize = usize::MAX;
    let wins = if which == Extreme::Min { Ordering::Less } else { Ordering::Greater };
    let mut carried = None;
    Box::new(move |rows| {
        let values = with_carried(rows, &argument, &carried)?;
        let (compare, nulls) =
            (make_comparator(&values, &values, SortOptions::default())?, values.nulls());
        let one = |row| if nulls.is_none_or(|it| it.is_valid(row)) { row } else { NONE };
        let better = |a, b| if a == NONE || b != NONE && compare(b, a) == wins { b } else { a };
        let mut best = if carried.is_some() { rows.batch.num_rows() } else { NONE };
        let found = frame.fold(rows, (NONE, &mut best), one, better);
        carried = (best != NONE).then(|| pick(&values, [Some(best)])).transpose()?;
        pick(&values, found.into_iter().map(|at| (at != NONE).then_some(at)))
    })
}

/// The `n`th value of a frame, or from its end if `n` is negative.
pub(super) fn nth(argument: Expr, frame: Frame, n: isize, skips_nulls: bool) -> Function {
    let (mut carried, distance) = (None, n.unsigned_abs());
    Box::new(move |rows| {
        let (values, count) = (with_carried(rows, &argument, &carried)?, rows.batch.num_rows());
        let nulls = values.logical_nulls().filter(|_| skips_nulls);
        let (mut counted, mut before) = ((count..values.len()).collect_vec(), Vec::new());
        for row in 0..count {
            before.push(counted.len());
            counted.extend(nulls.as_ref().is_none_or(|it| it.is_valid(row)).then_some(row));
        }
        before.push(counted.len());
        let within = |rows: &Range<usize>| {
            &counted[if rows.start == 0 { 0 } else { before[rows.start] }..before[rows.end]]
        };
        let place = |frame| match within(frame) {
            all if n > 0 => all.get(distance - 1).copied(),
            all => all.get(all.len().checked_sub(distance)?).copied(),
        };
        if frame.starts_with_partition {
            let all = within(&rows.dropped_of_last_partition());
            let kept = all.len().min(distance);
            let kept = if n > 0 { &all[..kept] } else { &all[all.len() - kept..] };
            carried = Some(pick(&values, kept.iter().copied().map(Some))?);
        }
        pick(&values, frame.of(rows).iter().map(place))
    })
}
