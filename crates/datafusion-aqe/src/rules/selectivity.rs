//! Rules of thumb for the share of rows that a predicate keeps. They only choose what to measure.

use datafusion::physical_expr::expressions::{
    InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NotExpr,
};

use crate::operators::{IndexedExpr, KeyFilterExpr};
use crate::rules::prelude::*;
use crate::stats::keys::integer;

const ONE_VALUE: f64 = 0.1;
/// Values are seldom spread evenly.
const LEAST_SHARE: f64 = 0.002;
const RANGE: f64 = 0.4;

/// `columns` may be empty if nothing is known of them.
pub(super) fn kept_share(predicate: &Expr, columns: &[ColumnEstimate]) -> f64 {
    let parts = split_conjunction(predicate).into_iter();
    let others = parts.filter(|part| as_bound(part, columns).is_none());
    share_within_bounds(predicate, columns)
        * others.map(|part| guessed_share(part, columns)).product::<f64>()
}

/// What the predicate's bounds on integer and date columns keep, if values are spread evenly.
pub(super) fn share_within_bounds(predicate: &Expr, columns: &[ColumnEstimate]) -> f64 {
    let bounds =
        split_conjunction(predicate).into_iter().filter_map(|part| as_bound(part, columns));
    let by_column = bounds
        .into_grouping_map()
        .reduce(|a, _, b| *a.start().max(b.start())..=*a.end().min(b.end()));
    let share = |(at, range): (usize, _)| columns[at].share_within(Some(&range)).max(LEAST_SHARE);
    by_column.into_iter().sorted_by_key(|(column, _)| *column).map(share).product()
}

/// A column whose range is known, and the values of it that a comparison with a constant keeps.
fn as_bound(part: &Expr, columns: &[ColumnEstimate]) -> Option<(usize, RangeInclusive<i64>)> {
    let comparison = part.downcast_ref::<BinaryExpr>()?;
    let column = as_column(comparison.left())
        .filter(|&at| columns.get(at).is_some_and(|c| c.range.is_some()))?;
    let value = integer(comparison.right().downcast_ref::<Literal>()?.value())?;
    let kept = match comparison.op() {
        Operator::Lt => i64::MIN..=value.saturating_sub(1),
        Operator::LtEq => i64::MIN..=value,
        Operator::Gt => value.saturating_add(1)..=i64::MAX,
        Operator::GtEq => value..=i64::MAX,
        _ => return None,
    };
    Some((column, kept))
}

fn guessed_share(predicate: &Expr, columns: &[ColumnEstimate]) -> f64 {
    let one_value = |expr: &Expr| {
        let column = as_column(expr).and_then(|index| columns.get(index));
        // Only a range tells how many values there are.
        column
            .filter(|c| c.range.is_some())
            .map_or(ONE_VALUE, |c| (1.0 / c.distinct).max(LEAST_SHARE))
    };
    let unless = |negated: bool, share: f64| if negated { 1.0 - share } else { share };
    if let Some(binary) = predicate.downcast_ref::<BinaryExpr>() {
        let sides = || [binary.left(), binary.right()].map(|side| kept_share(side, columns));
        return match binary.op() {
            Operator::Or => sides().iter().sum::<f64>().min(1.0),
            Operator::Eq | Operator::IsNotDistinctFrom => one_value(binary.left()),
            Operator::NotEq | Operator::IsDistinctFrom => 1.0 - ONE_VALUE,
            _ => RANGE,
        };
    }
    if let Some(constant) = predicate.downcast_ref::<Literal>() {
        f64::from(*constant.value() == true.into())
    } else if let Some(list) = predicate.downcast_ref::<InListExpr>() {
        unless(list.negated(), (one_value(list.expr()) * list.len() as f64).min(0.5))
    } else if let Some(like) = predicate.downcast_ref::<LikeExpr>() {
        unless(like.negated(), ONE_VALUE)
    } else if let Some(not) = predicate.downcast_ref::<NotExpr>() {
        (1.0 - kept_share(not.arg(), columns)).max(ONE_VALUE)
    } else if let Some(keys) = predicate.downcast_ref::<KeyFilterExpr>() {
        keys.expected_share()
    } else if let Some(indexed) = predicate.downcast_ref::<IndexedExpr>() {
        1.0 / indexed.plan.rarity.max(1) as f64
    } else if predicate.is::<IsNullExpr>() || predicate.is::<IsNotNullExpr>() {
        unless(predicate.is::<IsNotNullExpr>(), ONE_VALUE / 2.0)
    } else {
        RANGE
    }
}
