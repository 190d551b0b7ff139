//! Rules of thumb for the share of rows that a predicate keeps. They only choose what to measure.

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NotExpr,
};

use crate::operators::KeyFilterExpr;
use crate::plan::Expr;
use crate::plan::expr::as_column;
use crate::stats::estimate::ColumnEstimate;

const ONE_VALUE: f64 = 0.1;
const RANGE: f64 = 0.4;

/// `columns` may be empty if nothing is known of them.
pub(super) fn kept_share(predicate: &Expr, columns: &[ColumnEstimate]) -> f64 {
    let one_value = |expr: &Expr| {
        let column = as_column(expr).and_then(|index| columns.get(index));
        // Only a range tells how many values there are, and they are seldom spread evenly.
        column.filter(|c| c.range.is_some()).map_or(ONE_VALUE, |c| (1.0 / c.distinct).max(0.002))
    };
    let unless = |negated: bool, share: f64| if negated { 1.0 - share } else { share };
    if let Some(binary) = predicate.downcast_ref::<BinaryExpr>() {
        let sides = || [binary.left(), binary.right()].map(|side| kept_share(side, columns));
        return match binary.op() {
            Operator::And => sides().iter().product(),
            Operator::Or => sides().iter().sum::<f64>().min(1.0),
            Operator::Eq | Operator::IsNotDistinctFrom => one_value(binary.left()),
            Operator::NotEq | Operator::IsDistinctFrom => 1.0 - ONE_VALUE,
            _ => RANGE,
        };
    }
    if let Some(list) = predicate.downcast_ref::<InListExpr>() {
        unless(list.negated(), (one_value(list.expr()) * list.len() as f64).min(0.5))
    } else if let Some(like) = predicate.downcast_ref::<LikeExpr>() {
        unless(like.negated(), ONE_VALUE)
    } else if let Some(not) = predicate.downcast_ref::<NotExpr>() {
        (1.0 - kept_share(not.arg(), columns)).max(ONE_VALUE)
    } else if let Some(keys) = predicate.downcast_ref::<KeyFilterExpr>() {
        keys.expected_share()
    } else if predicate.is::<IsNullExpr>() || predicate.is::<IsNotNullExpr>() {
        unless(predicate.is::<IsNotNullExpr>(), ONE_VALUE / 2.0)
    } else {
        RANGE
    }
}
