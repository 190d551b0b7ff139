//! Expressions that DataFusion simplifies into something else. Each is written in another way first.

use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, binary_expr, lit};

use super::logical::Scope;
use crate::common::*;

/// `s = 'a' AND 'a' = s` is taken for a contradiction (apache/datafusion#24763).
pub(super) fn with_constant_last(expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Gt | GtEq | Lt | LtEq), right }) = expr
    else {
        return Ok(None);
    };
    let is_backwards = matches!(**right, Expr::Column(_))
        && matches!(&**left, Expr::Cast(cast) if cast.expr.as_literal().is_some());
    Ok(op.swap().filter(|_| is_backwards).map(|op| binary_expr(*right.clone(), op, *left.clone())))
}

/// Two lists with nothing in common become true or false, even for NULL (apache/datafusion#24246).
pub(super) fn with_lists_apart(expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return Ok(None) };
    let (Expr::InList(first), Expr::InList(second)) = (&**left, &**right) else { return Ok(None) };
    let may_cancel = match op {
        Operator::And => !(first.negated && second.negated),
        Operator::Or => first.negated && second.negated,
        _ => false,
    };
    let value = (may_cancel && first.expr == second.expr).then(|| scope.opaque(&second.expr));
    Ok(value.flatten().map(|value| {
        let apart = InList { expr: Box::new(value), ..second.clone() };
        binary_expr(*left.clone(), *op, Expr::InList(apart))
    }))
}

/// Next to a bitwise operator, a minus is taken for a bitwise NOT (apache/datafusion#24668).
pub(super) fn with_plain_minus(expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
    use Operator::{BitwiseAnd, BitwiseOr, BitwiseXor};
    let as_bitwise = |expr: &Expr| match expr {
        Expr::BinaryExpr(it) if matches!(it.op, BitwiseAnd | BitwiseOr | BitwiseXor) => {
            Some(it.clone())
        }
        _ => None,
    };
    let subtracted = |expr: &Expr| match expr {
        Expr::Negative(value) => {
            Some(lit(ScalarValue::new_zero(&scope.type_of(value)?).ok()?) - *value.clone())
        }
        _ => None,
    };
    Ok(match expr {
        Expr::Negative(value) => as_bitwise(value).and_then(|_| subtracted(expr)),
        _ => as_bitwise(expr).and_then(|BinaryExpr { left, op, right }| {
            match (subtracted(&left), subtracted(&right)) {
                (None, None) => None,
                (a, b) => Some(binary_expr(a.unwrap_or(*left), op, b.unwrap_or(*right))),
            }
        }),
    })
}

/// `count(x ORDER BY y)` counts only the rows that have a `y` too (apache/datafusion#25055).
pub(super) fn count_without_order(expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
    Ok(match expr {
        Expr::AggregateFunction(call)
            if !call.params.order_by.is_empty() && call.func.inner().is::<Count>() =>
        {
            let mut call = call.clone();
            call.params.order_by.clear();
            Some(Expr::AggregateFunction(call))
        }
        _ => None,
    })
}
