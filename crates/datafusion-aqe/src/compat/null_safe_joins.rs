//! A join on `IS NOT DISTINCT FROM` has keys that match NULLs, and one switch for all of them. DataFusion
//! goes on to add the keys of an `=`, or to give the switch to the joins around it. So such a condition
//! stays a filter while its rules run, and becomes keys after them.

use datafusion::common::NullEquality::{NullEqualsNothing, NullEqualsNull};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, JoinType, binary_expr};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};

use super::logical::{Rewritten, Stock};
use crate::common::*;

/// No rule adds to the condition of a semi, anti or mark join.
fn may_get_keys(join: &Join) -> bool {
    matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
}

pub(super) fn as_filter(plan: LogicalPlan) -> Rewritten {
    match plan {
        LogicalPlan::Join(join) if may_get_keys(&join) && join.null_equality == NullEqualsNull => {
            let keys =
                join.on.into_iter().map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b));
            let filter = conjunction(keys.chain(join.filter));
            let join = Join { on: Vec::new(), filter, null_equality: NullEqualsNothing, ..join };
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    }
}

pub(super) fn not_yet(plan: LogicalPlan, stock: Stock) -> Rewritten {
    stock(plan)?.transform_data(as_filter)
}

/// Joins are ordered by their keys. With no `=` anywhere, all that have keys have the same switch.
pub(super) fn ordered(plan: LogicalPlan, stock: Stock) -> Rewritten {
    let has = |op: Operator| {
        let is_it = |part: &Expr| {
            Ok(
                matches!(part, Expr::BinaryExpr(it) if it.op == op && it.left.any_column_refs() && it.right.any_column_refs()),
            )
        };
        plan.exists(|node| match node {
            LogicalPlan::Join(join) if op == Operator::Eq && !join.on.is_empty() => Ok(true),
            LogicalPlan::Join(Join { filter: Some(condition), .. }) => condition.exists(is_it),
            LogicalPlan::Filter(filter) => filter.predicate.exists(is_it),
            _ => Ok(false),
        })
    };
    if !has(Operator::IsNotDistinctFrom)? || has(Operator::Eq)? {
        return stock(plan);
    }
    plan.transform_up(as_keys)?
        .transform_data(stock)?
        .transform_data(|it| it.transform_up(as_filter))
}

pub(super) fn as_keys(plan: LogicalPlan) -> Rewritten {
    match &plan {
        LogicalPlan::Join(join)
            if may_get_keys(join) && join.on.is_empty() && join.filter.is_some() =>
        {
            ExtractEquijoinPredicate::new().rewrite(plan, &OptimizerContext::new())
        }
        _ => Ok(Transformed::no(plan)),
    }
}
