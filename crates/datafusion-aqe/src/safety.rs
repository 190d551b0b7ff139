//! Whether an expression or operator may be moved, merged or repeated. Every rule asks here.
//!
//! Each answer comes from a list of what is known to be safe, so anything new is left as written.
//!
//! | a rule wants to | it needs |
//! |---|---|
//! | evaluate an expression in another place, on the same rows or fewer | [`is_movable`] |
//! | evaluate it on rows that it does not meet as written | not [`can_fail`] |
//! | give an operator fewer rows | [`has_movable_expressions`] |
//! | merge an aggregate's states in another way | [`can_regroup`] |
//! | run a plan twice, or once for two | [`is_repeatable`] |
//! | leave a started plan unpolled | to know what it [`holds`] |

use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{Signature, Volatility};
use datafusion::physical_expr::expressions::{
    CaseExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, IsNullExpr, LambdaExpr,
    LambdaVariable, LikeExpr, NegativeExpr, NotExpr, TryCastExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
};
use datafusion::physical_expr::{HigherOrderFunctionExpr, ScalarFunctionExpr};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::WindowUDFExpr;

use crate::compat::debug_text::window_filter;
use crate::operators::{
    BalanceExec, FastSortExec, FenceExec, IndexJoinExec, IndexedExpr, KeyFilterExpr, OverdraftExec,
    ReuseExec, SealedExec, StageReadExec, StreamExec, only_retypes,
};
use crate::plan::expr::any_expression;
use crate::plan::prelude::*;
use crate::plan::source::{
    has_own_parquet_reader, has_plain_store, is_scan, is_series, reads_plain_files,
};
use crate::stage::Holds;

/// Whether `node` is of one of these types. A name proves nothing: an operator behind DataFusion's
/// FFI has the name of the one that it stands for.
macro_rules! is_one_of {
    ($node:expr, $($type:ty),* $(,)?) => { $($node.is::<$type>())||* };
}

pub(crate) use is_one_of;

/// Whether running `plan` a second time gives the same rows and has no other effect.
pub(crate) fn is_repeatable(plan: &Plan) -> bool {
    use datafusion::physical_plan::{
        recursive_query::RecursiveQueryExec, work_table::WorkTableExec,
    };
    nodes(plan).all(|node| {
        (is_scan(node)
            || is_known(node)
            || only_retypes(node)
            || is_one_of!(node, RecursiveQueryExec, WorkTableExec))
            && has_movable_expressions(node)
    })
}

/// Whether it is an operator of DataFusion's or ours whose behaviour the rules rely on. Any other may
/// write something, or call something that does.
pub(crate) fn is_known(node: &Plan) -> bool {
    use datafusion::physical_plan::*;
    polls_input_to_a_batch(node)
        || is_one_of!(
            node,
            joins::CrossJoinExec,
            empty::EmptyExec,
            limit::GlobalLimitExec,
            memory::LazyMemoryExec,
            limit::LocalLimitExec,
            joins::NestedLoopJoinExec,
            placeholder_row::PlaceholderRowExec,
            ReuseExec,
            scalar_subquery::ScalarSubqueryExec,
            joins::SortMergeJoinExec,
            sorts::sort_preserving_merge::SortPreservingMergeExec,
            OverdraftExec,
        )
}

/// Whether an input that it has polled is polled on to its next batch before it gives one itself,
/// or else by a task or another partition.
fn polls_input_to_a_batch(node: &Plan) -> bool {
    use datafusion::physical_plan::*;
    is_one_of!(
        node,
        projection::ProjectionExec,
        filter::FilterExec,
        AggregateExec,
        joins::HashJoinExec,
        BalanceExec,
        windows::BoundedWindowAggExec,
        coalesce_partitions::CoalescePartitionsExec,
        coop::CooperativeExec,
        FenceExec,
        repartition::RepartitionExec,
        sorts::sort::SortExec,
        union::UnionExec,
        unnest::UnnestExec,
        windows::WindowAggExec,
    )
}

/// Whether it is one of ours that computes as its input comes. They all poll as those do.
fn is_our_operator(node: &Plan) -> bool {
    #[cfg(feature = "parquet")]
    if node.is::<crate::reading::ReadAheadExec>() {
        return true;
    }
    is_one_of!(node, StreamExec, IndexJoinExec, FastSortExec)
}

/// Whether it is an operator or a source that neither DataFusion nor we have written.
pub(crate) fn is_foreign(node: &Plan) -> bool {
    use datafusion::physical_plan::*;
    let is_ours =
        is_our_operator(node) || is_one_of!(node, StageReadExec, SealedExec, TableScanExec);
    let is_datafusions = is_one_of!(
        node,
        async_func::AsyncFuncExec,
        buffer::BufferExec,
        joins::PiecewiseMergeJoinExec,
        joins::SymmetricHashJoinExec,
        recursive_query::RecursiveQueryExec,
        sorts::partial_sort::PartialSortExec,
        union::InterleaveExec,
        work_table::WorkTableExec,
        datafusion::datasource::sink::DataSinkExec,
    );
    !(is_known(node)
        || is_ours
        || is_datafusions
        || as_file_scan(node).is_some()
        || as_memory_scan(node).is_some())
}

/// What the streams of `plan`, which is optimized, may own while no one polls them.
pub(crate) fn holds(plan: &Plan, runtime: &RuntimeEnv, stage_store: Option<&Url>) -> Holds {
    let most = nodes(plan).map(|node| holds_itself(node, runtime, stage_store)).max();
    match most.unwrap_or(Holds::Nothing) {
        Holds::WhileItWaits if !nodes(plan).all(leaves_no_input_waiting) => Holds::Anything,
        most => most,
    }
}

fn holds_itself(node: &Plan, runtime: &RuntimeEnv, stage_store: Option<&Url>) -> Holds {
    use datafusion::physical_plan::*;
    if let Some(read) = node.downcast_ref::<StageReadExec>() {
        let is_plain = stage_store.is_none_or(|url| has_plain_store(url, runtime));
        return read.holds().max(if is_plain { Holds::Nothing } else { Holds::WhileItWaits });
    }
    if let Some(sealed) = node.downcast_ref::<SealedExec>() {
        let held = sealed.parts.iter().map(|part| holds(part, runtime, stage_store));
        return held.max().unwrap_or(Holds::Nothing);
    }
    let holds_nothing = if let Some(scan) = as_file_scan(node) {
        reads_plain_files(scan, runtime)
    } else if let Some(lazy) = node.downcast_ref::<memory::LazyMemoryExec>() {
        is_series(lazy)
    } else {
        is_known(node)
            || as_memory_scan(node).is_some()
            || is_our_operator(node)
            || is_one_of!(
                node,
                buffer::BufferExec,
                joins::PiecewiseMergeJoinExec,
                sorts::partial_sort::PartialSortExec,
                union::InterleaveExec,
            )
    };
    if holds_nothing {
        Holds::Nothing
    } else if as_file_scan(node).is_some_and(has_own_parquet_reader) {
        Holds::WhileItWaits
    } else {
        Holds::Anything
    }
}

fn leaves_no_input_waiting(node: &Plan) -> bool {
    node.children().is_empty() || polls_input_to_a_batch(node) || is_our_operator(node)
}

/// Whether `expr` depends on nothing but the columns that it names.
pub(crate) fn is_movable(expr: &Expr) -> bool {
    let is_known = never_fails_itself(expr)
        || expr.is::<BinaryExpr>()
        || expr.is::<CastExpr>()
        || expr.is::<LikeExpr>()
        || expr.is::<NegativeExpr>()
        || expr.is::<ScalarFunctionExpr>()
        || expr.is::<HigherOrderFunctionExpr>()
        || expr.is::<LambdaExpr>()
        || expr.is::<LambdaVariable>();
    is_known && !expr.is_volatile_node() && expr.children().into_iter().all(is_movable)
}

/// Whether all that `node` itself computes is movable, its aggregate and window functions included.
pub(crate) fn has_movable_expressions(node: &Plan) -> bool {
    let aggregates = node.downcast_ref::<AggregateExec>().map_or(&[][..], AggregateExec::aggr_expr);
    !any_expression(node, |expr| !is_movable(expr))
        && aggregates.iter().all(|call| is_steady(call.fun().signature()))
        && window_exprs(node).unwrap_or_default().iter().all(is_steady_window)
}

fn is_steady(function: &Signature) -> bool {
    function.volatility != Volatility::Volatile
}

fn is_steady_window(window: &Arc<dyn WindowExpr>) -> bool {
    let any = window.as_any();
    if let Some(standard) = any.downcast_ref::<StandardWindowExpr>() {
        let call = standard.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>();
        return call.is_some_and(|call| is_steady(call.fun().signature()));
    }
    let plain = any.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    let call = plain.or(any.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
    // Nothing but a function call can be volatile.
    let calls_in_filter = window_filter(window).is_some_and(|it| it.may_call_function);
    call.is_some_and(|call| is_steady(call.fun().signature())) && !calls_in_filter
}

/// Whether some row could make `expr` raise an error.
pub(crate) fn can_fail(expr: &Expr, schema: &Schema) -> bool {
    !is_safe_node(expr, schema) || expr.children().into_iter().any(|c| can_fail(c, schema))
}

/// Whether some input row could make one of `node`'s own expressions raise an error.
pub(crate) fn operator_can_fail(node: &Plan) -> bool {
    match (JoinNode::of(node), &node.children()[..]) {
        (Some(join), _) => join.spec.filter.is_some_and(|f| can_fail(f.expression(), f.schema())),
        (None, [input]) => any_expression(node, |expr| can_fail(expr, &input.schema())),
        (None, _) => any_expression(node, |_| true),
    }
}

/// Whether some group could make the function itself raise an error, whatever its arguments do.
pub(crate) fn aggregate_can_fail(call: &AggregateFunctionExpr) -> bool {
    !is_one_of!(call.fun().inner(), Count, Min, Max, Sum)
}

/// Whether it is a `min` or `max` that no order of the rows, and no kind of accumulator, changes.
pub(crate) fn is_sure_extreme(call: &AggregateFunctionExpr) -> bool {
    is_one_of!(call.fun().inner(), Min, Max) && is_exact(values_of(call.field().data_type()))
}

/// Whether it gives one result with groups and without, however its states are merged. A `corr`, for
/// one, is computed stably only without groups.
pub(crate) fn can_regroup(call: &AggregateFunctionExpr) -> bool {
    use bit_and_or_xor::{bit_and_udaf, bit_or_udaf, bit_xor_udaf};
    use datafusion::functions_aggregate::*;
    let is_bitwise =
        || [bit_and_udaf(), bit_or_udaf(), bit_xor_udaf()].iter().any(|it| **it == *call.fun());
    is_sure_extreme(call)
        || !call.is_distinct() && is_bitwise()
        || is_one_of!(
            call.fun().inner(),
            Count,
            Sum,
            average::Avg,
            bool_and_or::BoolAnd,
            bool_and_or::BoolOr,
            median::Median,
            percentile_cont::PercentileCont,
            approx_distinct::ApproxDistinct,
            variance::VarianceSample,
            variance::VariancePopulation,
            stddev::Stddev,
            stddev::StddevPop,
            covariance::CovarianceSample,
            covariance::CovariancePopulation,
        )
}

/// Whether it computes something from a float. Joins, groups and windows take -0.0 for 0.0, and
/// such an expression may not, so it must not cross one of their keys.
pub(crate) fn tells_zeros_apart(expr: &Expr, schema: &Schema) -> bool {
    let is_float = |at: usize| schema.fields().get(at).is_some_and(|field| has_floats(field));
    !expr.is::<Column>() && columns_of(expr).into_iter().any(is_float)
}

/// Whether any part of it is not known to compare exactly.
pub(crate) fn has_floats(field: &Field) -> bool {
    Schema::new(vec![field.clone()]).flattened_fields().iter().any(|part| {
        let values = values_of(part.data_type());
        !(is_exact(values) || values.is_null() || values.is_nested())
    })
}

fn never_fails_itself(expr: &Expr) -> bool {
    expr.is::<Column>()
        || expr.is::<Literal>()
        || expr.is::<IsNullExpr>()
        || expr.is::<IsNotNullExpr>()
        || expr.is::<NotExpr>()
        || expr.is::<InListExpr>()
        || expr.is::<CaseExpr>()
        || expr.is::<TryCastExpr>()
        || expr.is::<ScalarSubqueryExpr>()
        || expr.is::<KeyFilterExpr>()
        || expr.is::<IndexedExpr>()
        || expr.is::<DynamicFilterPhysicalExpr>()
}

fn is_safe_node(expr: &Expr, schema: &Schema) -> bool {
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        return is_safe_binary(binary, schema);
    }
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        return cast.expr().data_type(schema).is_ok_and(|from| widens(&from, cast.cast_type()));
    }
    if let Some(like) = expr.downcast_ref::<LikeExpr>() {
        return like.pattern().is::<Literal>();
    }
    never_fails_itself(expr)
        || ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref()).is_some()
}

fn is_safe_binary(binary: &BinaryExpr, schema: &Schema) -> bool {
    use Operator::*;
    let (left, op, right) = (binary.left(), *binary.op(), binary.right());
    let both = |is: fn(&DataType) -> bool| {
        [left, right].iter().all(|side| side.data_type(schema).is_ok_and(|t| is(&t)))
    };
    // Integers wrap, unless the expression was built to check for overflow.
    let wraps = || *binary == BinaryExpr::new(Arc::clone(left), op, Arc::clone(right));
    let is_positive = |value: &ScalarValue| {
        ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| *value > zero)
    };
    match op {
        Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | IsDistinctFrom | IsNotDistinctFrom => true,
        Plus | Minus | Multiply | Divide | Modulo if both(DataType::is_floating) => true,
        Plus | Minus | Multiply => both(DataType::is_integer) && wraps(),
        Divide | Modulo => {
            both(DataType::is_integer)
                && right.downcast_ref::<Literal>().is_some_and(|by| is_positive(by.value()))
        }
        _ => false,
    }
}

pub(crate) fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Dictionary(_, values), _) => **values == *to || widens(values, to),
        (Utf8 | LargeUtf8 | Utf8View, LargeUtf8 | Utf8View) => true,
        (Decimal128(p, s), Decimal128(q, t)) => {
            t >= s && i16::from(*q) - i16::from(*t) >= i16::from(*p) - i16::from(*s)
        }
        (Decimal64(p, s), Decimal128(q, t)) => (p, s) == (q, t),
        (_, Float64) => from.is_numeric(),
        _ if from.is_integer() && to.is_signed_integer() => {
            to.primitive_width() > from.primitive_width()
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use datafusion::common::DFSchema;
    use datafusion::physical_expr::expressions::NoOp;
    use datafusion::prelude::SessionContext;

    use super::*;

    fn schema() -> Schema {
        let column = |name, data_type| Field::new(name, data_type, true);
        Schema::new(vec![
            column("n", DataType::Int64),
            column("x", DataType::Float64),
            column("d", DataType::Decimal128(38, 0)),
            column("s", DataType::Utf8),
        ])
    }

    fn parsed(sql: &str) -> Expr {
        let (ctx, schema) = (SessionContext::new(), DFSchema::try_from(schema()).unwrap());
        ctx.create_physical_expr(ctx.parse_sql_expr(sql, &schema).unwrap(), &schema).unwrap()
    }

    #[test]
    fn only_what_is_known_not_to_fail_may_meet_new_rows() {
        for safe in ["n + 1 > n * n", "n % 7", "x / x", "TRY_CAST(s AS INT)", "s LIKE 'a%'"] {
            assert!(!can_fail(&parsed(safe), &schema()), "{safe}");
        }
        for risky in ["1 / n", "n / -1", "n % 0", "d * d", "CAST(s AS INT)", "abs(n)"] {
            assert!(can_fail(&parsed(risky), &schema()), "{risky}");
        }
    }

    #[test]
    fn volatile_and_unknown_expressions_stay_where_they_are() {
        assert!(is_movable(&parsed("abs(1 / n)")));
        assert!(!is_movable(&parsed("x < random()")));
        assert!(!is_movable(&(Arc::new(NoOp::new()) as Expr)));
    }
}
