//! The rule that moves a struct's fields towards their scan drops a projection whose columns have the
//! names of its input's, such as `cents * 100 AS cents` (apache/datafusion#25414). Where it would, the
//! plan stays as it was.

use datafusion::logical_expr::Expr;

use super::logical::{Rewritten, Stock};
use crate::common::*;

pub(super) fn keeping_computed_columns(plan: LogicalPlan, stock: Stock) -> Rewritten {
    let written = matches!(plan, LogicalPlan::Projection(_)).then(|| plan.clone());
    let moved = stock(plan)?;
    match written.filter(|_| moved.transformed) {
        Some(written) if reused_names(&moved.data)? < reused_names(&written)? => {
            Ok(Transformed::no(written))
        }
        _ => Ok(moved),
    }
}

/// How many columns have the name of an input column, and another value.
fn reused_names(plan: &LogicalPlan) -> Result<usize> {
    let mut count = 0;
    plan.apply(|node| {
        if let LogicalPlan::Projection(projection) = node {
            let is_reused = |expr: &&Expr| match expr {
                Expr::Alias(alias) => {
                    alias.expr.try_as_col().is_none_or(|source| source.name != alias.name)
                        && projection.input.schema().has_column_with_unqualified_name(&alias.name)
                }
                _ => false,
            };
            count += projection.expr.iter().filter(is_reused).count();
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(count)
}
