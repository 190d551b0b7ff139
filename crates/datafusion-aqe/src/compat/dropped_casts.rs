//! DataFusion drops the cast from `CAST(x AS t) = constant`, and casts the constant instead. That is wrong
//! if the cast rounds, gives NULL or moves a time to another zone (apache/datafusion#23095, #25095),
//! or if the constant is finer than `x` (#22142). It also skips row groups by their bounds cast to a time
//! of day. Such a cast is hidden from its rules.

use std::iter::successors;

use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Between, BinaryExpr, Cast, Expr, TryCast, binary_expr};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::logical::Scope;
use crate::common::*;
use crate::safety::widens;

pub(super) fn kept(expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.supports_propagation() => {
            compared(left, *op, right, scope).or_else(|| compared(right, op.swap()?, left, scope))
        }
        Expr::Between(Between { expr, negated, low, high }) => {
            let ends = [(Operator::GtEq, low), (Operator::LtEq, high)];
            let mended = ends.map(|(op, end)| compared(expr, op, end, scope));
            mended.iter().any(Option::is_some).then(|| {
                let [from, to] = mended;
                let from = from.unwrap_or_else(|| expr.clone().gt_eq(*low.clone()));
                let is_within = from.and(to.unwrap_or_else(|| expr.clone().lt_eq(*high.clone())));
                if *negated { !is_within } else { is_within }
            })
        }
        Expr::InList(test) => {
            let is_misread = |item| compared(&test.expr, Operator::Eq, item, scope).is_some();
            let value =
                test.list.iter().any(is_misread).then(|| scope.opaque(&test.expr)).flatten();
            value.map(|value| Expr::InList(InList { expr: Box::new(value), ..test.clone() }))
        }
        _ => None,
    })
}

/// A safe form of `cast op constant`, if that needs one.
fn compared(cast: &Expr, op: Operator, constant: &Expr, scope: &Scope) -> Option<Expr> {
    let (value, to) = operands(cast)?;
    if !value.any_column_refs() || constant.any_column_refs() {
        return None;
    }
    let from = scope.type_of(value)?;
    let hidden = || Some(binary_expr(scope.opaque(cast)?, op, constant.clone()));
    // The rule drops one cast after another.
    let mut casts = successors(Some(cast), |it| Some(operands(it)?.0));
    if casts.any(|it| loses_values(it, scope) == Some(true)) {
        return hidden();
    }
    let finer = value_of(constant, &from, to, scope)?;
    // No value equals it, so the bound may be strict or not, whichever survives being cut off.
    match op {
        _ if finer < ScalarValue::new_zero(&DataType::Int64).ok()? => hidden(),
        Operator::GtEq => Some(binary_expr(cast.clone(), Operator::Gt, constant.clone())),
        Operator::Lt => Some(binary_expr(cast.clone(), Operator::LtEq, constant.clone())),
        Operator::Gt | Operator::LtEq => None,
        _ => hidden(),
    }
}

fn operands(cast: &Expr) -> Option<(&Expr, &DataType)> {
    match cast {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            Some((expr, field.data_type()))
        }
        _ => None,
    }
}

fn loses_values(cast: &Expr, scope: &Scope) -> Option<bool> {
    use DataType::{Decimal32, Decimal64, Decimal128, Timestamp};
    let (value, to) = operands(cast)?;
    let (from, gives_null) = (&scope.type_of(value)?, matches!(cast, Expr::TryCast(_)));
    let scale = |of: &DataType| match of {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    let is_utc = |zone: &str| matches!(zone, "UTC" | "Etc/UTC" | "+00:00" | "Z");
    Some(match (from, to) {
        (Timestamp(..), DataType::Time32(_) | DataType::Time64(_)) => true,
        (_, DataType::Boolean) => from != to,
        (Timestamp(_, None), Timestamp(_, Some(zone))) => !is_utc(zone),
        _ => scale(from).zip(scale(to)).is_some_and(|(before, after)| {
            after < before || gives_null && from != to && !widens(from, to)
        }),
    })
}

/// The count of units in a time that `from` is too coarse to hold.
fn value_of(constant: &Expr, from: &DataType, to: &DataType, scope: &Scope) -> Option<ScalarValue> {
    let (DataType::Timestamp(coarse, _), DataType::Timestamp(fine, _)) = (from, to) else {
        return None;
    };
    (coarse < fine && !constant.contains_scalar_subquery()).then_some(())?;
    let context = SimplifyContext::builder()
        .with_config_options(scope.config.options())
        .with_query_execution_start_time(scope.config.query_execution_start_time());
    let value = ExprSimplifier::new(context.build()).simplify(constant.clone()).ok()?;
    let value = value.as_literal()?;
    let is_held = value.cast_to(from).ok()?.cast_to(to).ok()? == *value;
    value.cast_to(&DataType::Int64).ok().filter(|_| !is_held)
}
