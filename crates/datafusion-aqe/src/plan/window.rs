//! What a window's functions compute, for those that the rules know.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::functions_window::lead_lag::WindowShift;
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, StandardWindowExpr, StandardWindowFunctionExpr,
};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{InputOrderMode, WindowExpr};
use itertools::Itertools;

use super::expr::{column_names, key_names};
use super::{Expr, Plan, bare, is_wrapper, only_child, window_exprs};
use crate::compat::debug_text::window_filter;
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
    /// From the partition's start to the current row, or to the last row that ties with it.
    Running {
        function: Arc<AggregateFunctionExpr>,
        takes_peers: bool,
    },
    WholePartition(Arc<AggregateFunctionExpr>),
}

impl WindowCall {
    fn of(window: &Arc<dyn WindowExpr>) -> Option<Self> {
        if let Some(standard) = window.as_any().downcast_ref::<StandardWindowExpr>() {
            return Self::of_function(standard);
        }
        let plain = window.as_any().downcast_ref::<PlainAggregateWindowExpr>()?;
        let (frame, function) = (window.get_window_frame(), plain.get_aggregate_expr());
        if !frame.start_bound.is_unbounded() || window_filter(window).is_some() {
            return None;
        }
        let function = Arc::new(function.clone());
        match &frame.end_bound {
            WindowFrameBound::CurrentRow => {
                Some(Self::Running { function, takes_peers: frame.units != WindowFrameUnits::Rows })
            }
            end => end.is_unbounded().then_some(Self::WholePartition(function)),
        }
    }

    fn of_function(window: &StandardWindowExpr) -> Option<Self> {
        let call = window.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>()?;
        let function = call.fun();
        let built_in: &dyn Any = &**function.inner();
        match function.name() {
            "row_number" if built_in.is::<RowNumber>() => Some(Self::Ranking(Ranking::RowNumber)),
            "rank" if built_in.is::<Rank>() => Some(Self::Ranking(Ranking::Rank)),
            "dense_rank" if built_in.is::<Rank>() => Some(Self::Ranking(Ranking::DenseRank)),
            _ if built_in.is::<WindowShift>() => Self::of_shift(call),
            _ => None,
        }
    }

    /// Only its evaluator knows whether it was reversed. With IGNORE NULLS that asks for all rows.
    fn of_shift(call: &WindowUDFExpr) -> Option<Self> {
        let offset = match call.args().get(1) {
            Some(offset) => {
                i64::try_from(offset.downcast_ref::<Literal>()?.value().clone()).ok()?
            }
            None => 1,
        };
        let offset = usize::try_from(offset.unsigned_abs()).ok();
        let offset = offset.filter(|rows| (1..=LONGEST_SHIFT).contains(rows))?;
        let row = 2 * LONGEST_SHIFT;
        match call.create_evaluator().ok()?.get_range(row, 2 * row).ok()? {
            needed if needed == (row - offset..row + 1) => Some(Self::Lag(offset)),
            needed if needed == (row..row + offset) => Some(Self::Lead(offset)),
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
