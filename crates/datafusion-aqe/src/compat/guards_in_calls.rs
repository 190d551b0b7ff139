//! The fault of [`short_circuit`](super::short_circuit), in the arguments and keys of an aggregate, a
//! window or a sort. Several operators may compute those, so the guard is written into the expression.
//!
//! ```text
//! n <> 0 AND 10 / n > 2   =>   n <> 0 AND CASE (n <> 0) IS NOT FALSE WHEN true THEN 10 / n > 2 END
//! ```

use datafusion::logical_expr::{BinaryExpr, Expr, binary_expr, case, lit};

use super::logical::Scope;
use crate::common::*;

pub(super) fn bound(expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
    use LogicalPlan::{Aggregate, Sort, Window};
    let (Aggregate(_) | Sort(_) | Window(_), Expr::BinaryExpr(BinaryExpr { left, op, right })) =
        (scope.node, expr)
    else {
        return Ok(None);
    };
    let is_text = |value: &Expr| scope.type_of(value).is_some_and(|it| it.is_string());
    let divides_or_parses = |part: &Expr| match part {
        Expr::BinaryExpr(it) => {
            matches!(it.op, Operator::Divide | Operator::Modulo) && it.right.any_column_refs()
        }
        Expr::Cast(it) => it.expr.any_column_refs() && is_text(&it.expr) && !is_text(part),
        _ => false,
    };
    let is_at_risk = op.is_logic_operator()
        && !matches!(**right, Expr::Case(_))
        && !left.is_volatile()
        && right.exists(|part| Ok(divides_or_parses(part)))?;
    if !is_at_risk {
        return Ok(None);
    }
    let is_open =
        if *op == Operator::And { left.clone().is_not_false() } else { left.clone().is_not_true() };
    // The simplifier would turn `CASE WHEN` back into AND.
    let guarded = case(is_open).when(lit(true), *right.clone()).end()?;
    Ok(Some(binary_expr(*left.clone(), *op, guarded)))
}
