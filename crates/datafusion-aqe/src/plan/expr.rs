//! Questions about physical expressions, and moving them between schemas.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NotExpr, TryCastExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use itertools::Itertools;

use super::{Expr, Plan};

pub(crate) fn column(schema: &Schema, index: usize) -> Expr {
    Arc::new(Column::new(schema.field(index).name(), index))
}

pub(crate) fn as_column(expr: &Expr) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

pub(crate) fn binary(left: Expr, op: Operator, right: Expr) -> Expr {
    Arc::new(BinaryExpr::new(left, op, right))
}

/// The positions that `expr` reads, ascending.
pub(crate) fn columns_of(expr: &Expr) -> Vec<usize> {
    collect_columns(expr).iter().map(Column::index).sorted().dedup().collect()
}

/// `expr` with each column replaced, by position: names may repeat.
pub(crate) fn substitute(expr: &Expr, replace: impl Fn(usize) -> Option<Expr>) -> Result<Expr> {
    let rewritten = Arc::clone(expr).transform_up(|node| match as_column(&node) {
        Some(index) => replace(index)
            .map(Transformed::yes)
            .ok_or_else(|| internal_datafusion_err!("column {index} is out of reach")),
        None => Ok(Transformed::no(node)),
    })?;
    Ok(rewritten.data)
}

/// Whether any of the node's own expressions passes `test`.
pub(crate) fn any_expression(plan: &Plan, mut test: impl FnMut(&Expr) -> bool) -> bool {
    let walk = plan.apply_expressions(&mut |expr| {
        Ok(if test(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(walk, Ok(TreeNodeRecursion::Continue))
}

pub(crate) fn has_volatile_expression(plan: &Plan) -> bool {
    any_expression(plan, is_volatile)
}

/// Whether some row could make `expr` raise an error. Anything not known to be safe can.
pub(crate) fn can_fail(expr: &Expr, schema: &Schema) -> bool {
    !is_safe_node(expr, schema) || expr.children().into_iter().any(|c| can_fail(c, schema))
}

fn is_safe_node(expr: &Expr, schema: &Schema) -> bool {
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        use Operator::*;
        return match binary.op() {
            Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or => true,
            IsDistinctFrom | IsNotDistinctFrom => true,
            Plus | Minus | Multiply => expr.data_type(schema).is_ok_and(|t| t.is_floating()),
            _ => false,
        };
    }
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        return cast.expr().data_type(schema).is_ok_and(|from| widens(&from, cast.cast_type()));
    }
    if let Some(like) = expr.downcast_ref::<LikeExpr>() {
        return like.pattern().is::<Literal>();
    }
    expr.is::<Column>()
        || expr.is::<Literal>()
        || expr.is::<IsNullExpr>()
        || expr.is::<IsNotNullExpr>()
        || expr.is::<NotExpr>()
        || expr.is::<InListExpr>()
        || expr.is::<CaseExpr>()
        || expr.is::<TryCastExpr>()
        || expr.is::<ScalarSubqueryExpr>()
}

fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Dictionary(_, values), _) => **values == *to || widens(values, to),
        (Utf8 | LargeUtf8 | Utf8View, LargeUtf8 | Utf8View) => true,
        (Decimal128(p, s), Decimal128(q, t)) => {
            t >= s && i16::from(*q) - i16::from(*t) >= i16::from(*p) - i16::from(*s)
        }
        (_, Float64) => from.is_numeric(),
        _ if from.is_integer() && to.is_signed_integer() => {
            to.primitive_width() > from.primitive_width()
        }
        _ => false,
    }
}
