//! DataFusion moves a subquery's correlated filter up to its join, even past operators that then see the
//! rows of every outer row at once (apache/datafusion#25507, #25519). A window is given the correlated
//! columns as partitions. Anything else is refused, as DataFusion refuses what it knows it cannot move.

use datafusion::common::not_impl_err;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Distinct, Expr, Join, JoinType};

use super::logical::{Rewritten, map_keeping_names};
use crate::common::*;

pub(super) fn kept_in_place(plan: LogicalPlan) -> Rewritten {
    let is_correlated = |input: &LogicalPlan| correlations(input).map(|found| !found.is_empty());
    let obstacle = match &plan {
        LogicalPlan::Window(_) => return partitioned(plan),
        LogicalPlan::Join(Join { join_type: JoinType::Left, right: optional, .. })
        | LogicalPlan::Join(Join { join_type: JoinType::Right, left: optional, .. }) => {
            is_correlated(optional)?.then_some("the optional side of an outer join")
        }
        LogicalPlan::Aggregate(aggregate)
            if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) =>
        {
            is_correlated(&aggregate.input)?.then_some("ROLLUP, CUBE or GROUPING SETS")
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            is_correlated(&distinct.input)?.then_some("DISTINCT ON")
        }
        _ => None,
    };
    for input in plan.inputs() {
        if repeats_in_lateral(input)? {
            return refuse("DISTINCT, by anything but an equality,");
        }
    }
    obstacle.map_or(Ok(Transformed::no(plan)), refuse)
}

/// Each test of a subquery becomes a column `mark`, and two that move up together are taken for one.
pub(super) fn with_one_mark(plan: LogicalPlan) -> Rewritten {
    let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
    let mut marks = 0;
    for part in split_conjunction(&filter.predicate).into_iter().filter(|it| it.contains_outer()) {
        part.apply(|it| {
            marks += usize::from(matches!(it, Expr::Exists(_) | Expr::InSubquery(_)));
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    if marks > 1 { refuse("an OR with several subqueries") } else { Ok(Transformed::no(plan)) }
}

pub(super) fn refuse<T>(obstacle: &str) -> Result<T> {
    not_impl_err!(
        "a subquery that refers to the outer query beneath {obstacle} would give wrong rows. \
        Write it as a join"
    )
}

/// The conditions in `plan` that refer to an outer query. Those in a LATERAL refer to `plan` itself.
fn correlations(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut found = Vec::new();
    plan.apply(|node| {
        match node {
            LogicalPlan::Subquery(_) => return Ok(TreeNodeRecursion::Jump),
            LogicalPlan::Filter(filter) if filter.predicate.contains_outer() => {
                let parts = split_conjunction(&filter.predicate).into_iter();
                found.extend(parts.filter(|part| part.contains_outer()).cloned());
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// The expression over the subquery's own rows that `condition` fixes.
fn key_of(condition: &Expr) -> Option<&Expr> {
    let Expr::BinaryExpr(test) = condition else { return None };
    let is_outer = |side: &Expr| !side.any_column_refs();
    [(&test.left, &test.right), (&test.right, &test.left)]
        .into_iter()
        .find(|(own, other)| test.op == Operator::Eq && !own.contains_outer() && is_outer(other))
        .map(|(own, _)| &**own)
}

/// A condition on the outer row alone keeps all of the subquery's rows, or none.
fn picks_rows(condition: &&Expr) -> bool {
    condition.any_column_refs()
}

pub(super) fn is_by_equalities(rows: &LogicalPlan) -> Result<bool> {
    Ok(correlations(rows)?.iter().filter(picks_rows).all(|it| key_of(it).is_some()))
}

/// `EXISTS` and `IN` do not mind repeats.
fn repeats_in_lateral(input: &LogicalPlan) -> Result<bool> {
    let LogicalPlan::Subquery(lateral) = input else { return Ok(false) };
    lateral.subquery.exists(|node| match node {
        LogicalPlan::Distinct(Distinct::All(rows)) => Ok(!is_by_equalities(rows)?),
        _ => Ok(false),
    })
}

fn partitioned(window: LogicalPlan) -> Rewritten {
    let conditions = correlations(&window)?;
    let is_in_sight =
        |key: &&Expr| key.column_refs().iter().all(|it| window.schema().has_column(it));
    let keys =
        conditions.iter().filter(picks_rows).map(|it| key_of(it).filter(is_in_sight).cloned());
    let Some(keys) = keys.collect::<Option<Vec<_>>>() else {
        return refuse("a window, by anything but an equality with one of its columns,");
    };
    if keys.is_empty() {
        return Ok(Transformed::no(window));
    }
    map_keeping_names(window, |call| {
        let Expr::WindowFunction(mut function) = call.clone().unalias() else {
            return Ok(Transformed::no(call));
        };
        let partitions = &mut function.params.partition_by;
        let missing: Vec<_> =
            keys.iter().filter(|key| !partitions.contains(key)).cloned().collect();
        partitions.extend(missing);
        Ok(Transformed::yes(Expr::WindowFunction(function)))
    })
}
