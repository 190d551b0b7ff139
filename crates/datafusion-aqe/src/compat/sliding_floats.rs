//! A sliding `sum`, `avg` or variance subtracts the values that leave its frame, so after a NaN or an
//! infinity it stays NaN. Here those are counted apart.

use datafusion::arrow::array::Float64Array;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::logical_expr::{Expr, WindowFunctionDefinition, when};
use datafusion::physical_expr::window::{SlidingAggregateWindowExpr, WindowExpr};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::debug_text::window_filter;
use super::logical::Scope;
use crate::common::*;
use crate::plan::aggregate::Call;
use crate::plan::{Plan, bare, is_wrapper, only_child, window_exprs};
use crate::safety::is_one_of;

pub(super) fn recovering(node: &Plan) -> Result<Option<Plan>> {
    let Some((calls, input)) =
        window_exprs(node).filter(|_| !is_wrapper(node)).zip(only_child(node))
    else {
        return Ok(None);
    };
    let mended = calls.iter().map(|call| mended(call, input).unwrap_or_else(|| Arc::clone(call)));
    let mended: Vec<_> = mended.collect();
    if mended.iter().zip(calls).all(|(new, old)| Arc::ptr_eq(new, old)) {
        return Ok(None);
    }
    let input = Arc::clone(input);
    Ok(Some(match bare::<BoundedWindowAggExec>(node) {
        Some(own) => {
            let (mode, is_keyed) = (own.input_order_mode.clone(), !own.partition_keys().is_empty());
            Arc::new(BoundedWindowAggExec::try_new(mended, input, mode, is_keyed)?)
        }
        None => {
            let is_keyed =
                bare::<WindowAggExec>(node).is_some_and(|it| !it.partition_keys().is_empty());
            Arc::new(WindowAggExec::try_new(mended, input, is_keyed)?)
        }
    }))
}

fn mended(call: &Arc<dyn WindowExpr>, input: &Plan) -> Option<Arc<dyn WindowExpr>> {
    let own = call.as_any().downcast_ref::<SlidingAggregateWindowExpr>()?.get_aggregate_expr();
    let function = own.fun().inner();
    let adds = is_one_of!(function, Sum, Avg);
    let is_spread = is_one_of!(function, VarianceSample, VariancePopulation, Stddev, StddevPop);
    let [value] = &own.expressions()[..] else { return None };
    let is_float = value.data_type(&input.schema()).ok()? == DataType::Float64;
    // A FILTER cannot be read back.
    ((adds || is_spread) && is_float && !own.is_distinct() && window_filter(call).is_none())
        .then_some(())?;
    let function = Arc::new(AggregateUDF::from(Recovering { inner: own.fun().clone(), adds }));
    let aggregate = Call::builder(function, Arc::clone(value), own.name(), input).build().ok()?;
    let frame = Arc::clone(call.get_window_frame());
    Some(Arc::new(SlidingAggregateWindowExpr::new(
        Arc::new(aggregate),
        call.partition_by(),
        call.order_by(),
        frame,
        None,
    )))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Recovering {
    inner: AggregateUDF,
    adds: bool,
}

impl AggregateUDFImpl for Recovering {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let finite = self.inner.create_sliding_accumulator(arguments)?;
        Ok(Box::new(Frame { finite, others: [0; 3], adds: self.adds }))
    }
}

const NOT_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

#[derive(Debug)]
struct Frame {
    finite: Box<dyn Accumulator>,
    /// How many of each of [`NOT_FINITE`] it holds.
    others: [i64; 3],
    adds: bool,
}

impl Frame {
    /// `columns` with NULL for each value that it has counted, if it has counted any.
    fn count(&mut self, columns: &[ArrayRef], step: i64) -> Option<[ArrayRef; 1]> {
        let values = columns.first()?.as_primitive_opt::<Float64Type>()?;
        values.values().iter().any(|it| !it.is_finite()).then(|| {
            for value in values.iter().flatten().filter(|it| !it.is_finite()) {
                self.others[if value.is_nan() { 0 } else { 1 + usize::from(value < 0.0) }] += step;
            }
            let finite = values.iter().map(|value| value.filter(|it| it.is_finite()));
            [Arc::new(finite.collect::<Float64Array>()) as ArrayRef]
        })
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let finite = self.count(columns, 1);
        self.finite.update_batch(finite.as_ref().map_or(columns, |it| it))
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let finite = self.count(columns, -1);
        self.finite.retract_batch(finite.as_ref().map_or(columns, |it| it))
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let held = NOT_FINITE.into_iter().zip(self.others).filter(|(_, count)| *count > 0);
        match held.map(|(value, _)| value).reduce(|a, b| a + b) {
            Some(sum) => Ok(if self.adds && !sum.is_nan() { sum } else { f64::NAN }.into()),
            None => self.finite.evaluate(),
        }
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.finite.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.finite.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.finite.merge_batch(states)
    }
}

/// A physical plan does not show a window function's FILTER, so neither this mend nor the batch window
/// could keep it. These functions pass over NULLs.
pub(super) fn filter_in_argument(expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
    let Expr::WindowFunction(call) = expr else { return Ok(None) };
    let (WindowFunctionDefinition::AggregateUDF(function), Some(filter), [value]) =
        (&call.fun, &call.params.filter, &call.params.args[..])
    else {
        return Ok(None);
    };
    let is_known = is_one_of!(function.inner(), Sum, Avg, Count, Min, Max);
    if !is_known || matches!(value, Expr::Literal(value, _) if value.is_null()) {
        return Ok(None);
    }
    let mut call = call.clone();
    (call.params.args, call.params.filter) =
        (vec![when(Expr::clone(filter), value.clone()).end()?], None);
    Ok(Some(Expr::WindowFunction(call)))
}
