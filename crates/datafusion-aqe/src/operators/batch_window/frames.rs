//! Finds the rows in each row's frame. Both ends only ever move forward.

use std::cmp::Ordering;

use datafusion::arrow::array::{make_comparator, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::compute::kernels::numeric::{add, sub};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};

use super::functions::SortedRows;
use crate::plan::prelude::*;

/// For each row of `rows` from the first that is wanted. One that ends with `rows` may go on.
pub(super) fn frames(
    frame: &WindowFrame,
    order: &[PhysicalSortExpr],
    rows: &SortedRows,
) -> Result<Vec<Range<usize>>> {
    let starts = edges(&frame.start_bound, frame.units, Edge::Start, order, rows)?;
    let ends = edges(&frame.end_bound, frame.units, Edge::End, order, rows)?;
    Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Start,
    /// One past the frame's last row.
    End,
}

fn edges(
    bound: &WindowFrameBound,
    units: WindowFrameUnits,
    edge: Edge,
    order: &[PhysicalSortExpr],
    rows: &SortedRows,
) -> Result<Vec<usize>> {
    let (distance, is_back) = match bound {
        WindowFrameBound::Preceding(distance) => (Some(distance), true),
        WindowFrameBound::Following(distance) => (Some(distance), false),
        WindowFrameBound::CurrentRow => (None, false),
    };
    if bound.is_unbounded() {
        return Ok(for_each_row(rows, |_, _| if is_back { 0 } else { usize::MAX }));
    }
    if let Some(distance) = distance.filter(|_| units == WindowFrameUnits::Range) {
        let key = order.first().ok_or_else(|| internal_datafusion_err!("a range has no key"))?;
        return by_value(key, distance, is_back, edge, rows);
    }
    let steps = distance.map(|it| u64::try_from(it.clone())).transpose()?.unwrap_or(0) as usize;
    let moved = move |at: usize| {
        let at = at + usize::from(edge == Edge::End);
        if is_back { at.saturating_sub(steps) } else { at.saturating_add(steps) }
    };
    if units == WindowFrameUnits::Rows {
        return Ok(for_each_row(rows, |row, _| moved(row)));
    }
    let (starts, mut group) = (rows.starts_peers.set_indices().collect_vec(), 0);
    Ok(for_each_row(rows, |row, _| {
        while starts.get(group + 1).is_some_and(|next| *next <= row) {
            group += 1;
        }
        starts.get(moved(group)).copied().unwrap_or(usize::MAX)
    }))
}

/// What `edge` gives for each row and its partition, kept within that partition.
fn for_each_row(
    rows: &SortedRows,
    mut edge: impl FnMut(usize, Range<usize>) -> usize,
) -> Vec<usize> {
    let count = rows.batch.num_rows();
    let mut edges = Vec::with_capacity(count - rows.wanted.start);
    for (start, end) in rows.starts_partition.set_indices().chain([count]).tuple_windows() {
        let own = start.max(rows.wanted.start)..end;
        edges.extend(own.map(|row| edge(row, start..end).clamp(start, end)));
    }
    edges
}

fn by_value(
    key: &PhysicalSortExpr,
    distance: &ScalarValue,
    is_back: bool,
    edge: Edge,
    rows: &SortedRows,
) -> Result<Vec<usize>> {
    let (keys, distance) = (rows.values_of(&key.expr)?, distance.to_scalar()?);
    let shift = if is_back == key.options.descending { add } else { sub };
    // Where that overflows, the target is NULL, and stands for one beyond every value.
    let targets = shift(&keys, &distance).or_else(|_| {
        let null = new_null_array(shift(&keys.slice(0, 0), &distance)?.data_type(), 1);
        let one = |row| shift(&keys.slice(row, 1), &distance).unwrap_or_else(|_| null.clone());
        let each: Vec<ArrayRef> = (0..keys.len()).map(one).collect();
        concat(&each.iter().map(AsRef::as_ref).collect_vec())
    })?;
    let (compare, with_own) = (
        make_comparator(&keys, &targets, key.options)?,
        make_comparator(&keys, &keys, key.options)?,
    );
    let (has_nulls, beyond) =
        (targets.null_count() > 0, if is_back { Ordering::Greater } else { Ordering::Less });
    let mut at = 0;
    Ok(for_each_row(rows, |row, partition| {
        let overflows = has_nulls && targets.is_null(row) && keys.is_valid(row);
        let order = |at| match overflows {
            true if keys.is_null(at) => with_own(at, row),
            true => beyond,
            false => compare(at, row),
        };
        let is_passed = |order: Ordering| order.is_lt() || edge == Edge::End && order.is_eq();
        at = at.max(partition.start);
        while at < partition.end && is_passed(order(at)) {
            at += 1;
        }
        at
    }))
}
