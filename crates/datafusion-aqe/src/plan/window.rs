//! What a window's functions compute, for those that the rules know.

use std::any::Any;

use datafusion::arrow::array::Int64Array;
use datafusion::functions_window::cume_dist::CumeDist;
use datafusion::functions_window::lead_lag::WindowShift;
use datafusion::functions_window::nth_value::NthValue;
use datafusion::functions_window::ntile::Ntile;
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
    StandardWindowFunctionExpr,
};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{InputOrderMode, WindowExpr};

use super::expr::{column_names, key_names};
use super::is_wrapper;
use crate::compat::debug_text::window_filter;
use crate::plan::prelude::*;
use crate::report::{Role, Subject};

/// A `lag` or `lead` that reaches further is left to DataFusion.
const LONGEST_SHIFT: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

#[derive(Debug, Clone)]
pub(crate) enum WindowCall {
    Ranking(Ranking),
    /// The value of the row this many before.
    Lag(usize),
    Lead(usize),
    Aggregate(Arc<AggregateFunctionExpr>, Arc<WindowFrame>),
    /// `n` counts from 1, or back from -1.
    Nth {
        n: isize,
        skips_nulls: bool,
        frame: Arc<WindowFrame>,
    },
    Tiles(u64),
    PercentRank,
    CumulativeShare,
}

pub(crate) fn is_whole_partition(frame: &WindowFrame) -> bool {
    frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded()
}

/// As `row_number() OVER ()` does. SQL leaves that order open, but stock reads a small table in one
/// partition, and users count on it.
pub(crate) fn takes_rows_as_they_come(node: &Plan) -> bool {
    window_exprs(node).into_iter().flatten().any(|call| {
        let is_total = matches!(WindowCall::of(call), Some(WindowCall::Aggregate(_, frame)) if is_whole_partition(&frame));
        call.partition_by().is_empty() && call.order_by().is_empty() && !is_total
    })
}

fn integer_at(call: &WindowUDFExpr, at: usize) -> Option<i64> {
    let value = call.args().get(at)?.downcast_ref::<Literal>()?.value();
    i64::try_from(value.cast_to(&DataType::Int64).ok().filter(|_| value.data_type().is_integer())?)
        .ok()
}

/// How many rows away its second argument points, in either direction, unless that is too far.
fn distance_of(call: &WindowUDFExpr) -> Option<usize> {
    let rows = call.args().get(1).map_or(Some(1), |_| integer_at(call, 1))?;
    usize::try_from(rows.unsigned_abs()).ok().filter(|rows| (1..=LONGEST_SHIFT).contains(rows))
}

impl WindowCall {
    pub fn of(window: &Arc<dyn WindowExpr>) -> Option<Self> {
        let any = window.as_any();
        if let Some(standard) = any.downcast_ref::<StandardWindowExpr>() {
            return Self::of_function(standard);
        }
        let plain = any.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
        let function =
            plain.or(any.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
        let function = function.filter(|_| window_filter(window).is_none())?;
        Some(Self::Aggregate(Arc::new(function.clone()), Arc::clone(window.get_window_frame())))
    }

    fn of_function(window: &StandardWindowExpr) -> Option<Self> {
        let call = window.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>()?;
        let function = call.fun();
        let built_in: &dyn Any = &**function.inner();
        match function.name() {
            "row_number" if built_in.is::<RowNumber>() => Some(Self::Ranking(Ranking::RowNumber)),
            "rank" if built_in.is::<Rank>() => Some(Self::Ranking(Ranking::Rank)),
            "dense_rank" if built_in.is::<Rank>() => Some(Self::Ranking(Ranking::DenseRank)),
            "percent_rank" if built_in.is::<Rank>() => Some(Self::PercentRank),
            _ if built_in.is::<CumeDist>() => Some(Self::CumulativeShare),
            _ if built_in.is::<Ntile>() => {
                u64::try_from(integer_at(call, 0)?).ok().filter(|it| *it > 0).map(Self::Tiles)
            }
            _ if built_in.is::<WindowShift>() => Self::of_shift(call),
            _ if built_in.is::<NthValue>() => Self::of_nth(call, window.get_window_frame()),
            _ => None,
        }
    }

    /// Only its evaluator knows whether it was reversed or ignores NULLs, so that is given known rows.
    fn of_nth(call: &WindowUDFExpr, frame: &Arc<WindowFrame>) -> Option<Self> {
        let distance = distance_of(call)? as i64;
        let last = 2 * distance + 3;
        let pick = |has_nulls: bool| {
            let rows = (0..=last).map(|row| (!has_nulls || row % last != 0).then_some(row));
            let rows: ArrayRef = Arc::new(rows.collect::<Int64Array>());
            let all = 0..rows.len();
            call.create_evaluator().ok()?.evaluate(&[rows], &all).ok()
        };
        let (plain, among_nulls) = (i64::try_from(pick(false)?).ok()?, pick(true)?);
        let n = if plain == distance - 1 { distance } else { -distance } as isize;
        let skips_nulls = !among_nulls.is_null() && among_nulls != plain.into();
        Some(Self::Nth { n, skips_nulls, frame: Arc::clone(frame) })
    }

    /// Only its evaluator knows whether it was reversed. With IGNORE NULLS that asks for all rows.
    fn of_shift(call: &WindowUDFExpr) -> Option<Self> {
        let offset = distance_of(call)?;
        let row = 2 * LONGEST_SHIFT;
        let skipping = |n, start: Option<u64>, end: Option<u64>| {
            let bound =
                if n < 0 { WindowFrameBound::Preceding } else { WindowFrameBound::Following };
            let frame = WindowFrame::new_bounds(
                WindowFrameUnits::Rows,
                bound(start.into()),
                bound(end.into()),
            );
            (call.args().len() < 3).then(|| Self::Nth {
                n,
                skips_nulls: true,
                frame: Arc::new(frame),
            })
        };
        match call.create_evaluator().ok()?.get_range(row, 2 * row).ok()? {
            needed if needed == (row - offset..row + 1) => Some(Self::Lag(offset)),
            needed if needed == (row..row + offset) => Some(Self::Lead(offset)),
            needed if needed == (0..row + 1) => skipping(-(offset as isize), None, Some(1)),
            needed if needed == (row..2 * row) => skipping(offset as isize, Some(1), None),
            _ => None,
        }
    }
}

/// A window operator whose functions are all known, and share their keys.
#[derive(Debug, Clone)]
pub(crate) struct Window {
    pub exprs: Vec<Arc<dyn WindowExpr>>,
    /// One for each of `exprs`.
    pub calls: Vec<WindowCall>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<PhysicalSortExpr>,
}

impl Window {
    pub fn of(plan: &Plan) -> Option<Self> {
        let exprs = window_exprs(plan).filter(|_| !is_wrapper(plan))?;
        let is_plain = bare::<BoundedWindowAggExec>(plan).is_none_or(|bounded| {
            bounded.input_order_mode == InputOrderMode::Sorted && bounded.state_observer().is_none()
        });
        let mut keys = exprs.iter().map(|expr| (expr.partition_by(), expr.order_by()));
        let (partition_by, order_by) = keys.all_equal_value().ok().filter(|_| is_plain)?;
        Some(Self {
            calls: exprs.iter().map(WindowCall::of).collect::<Option<_>>()?,
            exprs: exprs.to_vec(),
            partition_by: partition_by.to_vec(),
            order_by: order_by.to_vec(),
        })
    }

    /// Without the sort keys that are the same for all rows of a partition.
    pub fn without_constant_order(mut self) -> Self {
        self.order_by.retain(|key| !self.partition_by.contains(&key.expr));
        self
    }

    pub fn order_keys(&self) -> Vec<Expr> {
        self.order_by.iter().map(|key| Arc::clone(&key.expr)).collect()
    }

    /// Such as `window by a, b`.
    pub fn describe(&self) -> Subject {
        let text = match self.partition_by.is_empty() {
            true => "window without partitions".to_owned(),
            false => format!("window by {}", key_names(&self.partition_by)),
        };
        Subject::new(Role::Window, text).columns(column_names(&self.partition_by))
    }
}

/// `node`, if it is a window, as one that takes all its rows in one sorted stream.
pub(crate) fn unpartitioned(node: Plan) -> Result<Plan> {
    let Some(input) = only_child(&node).cloned() else { return Ok(node) };
    if let Some(window) = bare::<BoundedWindowAggExec>(&node) {
        let (exprs, mode) = (window.window_expr().to_vec(), window.input_order_mode.clone());
        let observer = window.state_observer().cloned();
        let rebuilt = BoundedWindowAggExec::try_new(exprs, input, mode, false)?;
        return Ok(Arc::new(rebuilt.with_state_observer(observer)?));
    }
    match bare::<WindowAggExec>(&node) {
        Some(window) => {
            Ok(Arc::new(WindowAggExec::try_new(window.window_expr().to_vec(), input, false)?))
        }
        None => Ok(node),
    }
}
