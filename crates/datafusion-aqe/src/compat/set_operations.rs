//! DataFusion plans `EXCEPT ALL` and `INTERSECT ALL` as anti and semi joins, so one row on the right
//! removes or keeps all its copies on the left (apache/datafusion#12955, #12956). Here the left's
//! copies are numbered, and only as many as the right has find a partner.
//!
//! ```text
//! a ANTI JOIN b ON all   =>   (a, row_number() AS copy) ANTI JOIN (b by all: count(*) AS copies) ON all AND copy <= copies
//! ```

use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::DFSchema;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Join, JoinConstraint, JoinType, LogicalPlanBuilder, cast, col, lit,
};

use super::logical::Rewritten;
use super::signed_zeros;
use crate::common::*;

const COPY: &str = "__aqe_copy";
const COPIES: &str = "__aqe_copies";

fn looks_like_set_operation(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.join_constraint == JoinConstraint::On
}

/// DataFusion's rules make the same join of `EXISTS` with `IS NOT DISTINCT FROM`, and a plan may be
/// optimized again. `USING` means nothing for such a join, and so can mark it.
pub(super) fn note_others(plan: LogicalPlan) -> Rewritten {
    Ok(match plan {
        LogicalPlan::Join(mut join) if looks_like_set_operation(&join) => {
            join.join_constraint = JoinConstraint::Using;
            Transformed::yes(LogicalPlan::Join(join))
        }
        other => Transformed::no(other),
    })
}

fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

fn is_with_all(join: &Join) -> bool {
    let (left, right) = (join.left.schema(), join.right.schema());
    let is_column = |key: &Expr, column: Expr| key.exists(|it| Ok(*it == column)).unwrap_or(false);
    let keys = join.on.iter().zip(columns(left).into_iter().zip(columns(right)));
    let types = left.fields().iter().chain(right.fields()).map(|it| it.data_type().clone());
    looks_like_set_operation(join)
        && join.filter.is_none()
        && [left.fields().len(), right.fields().len()] == [join.on.len(); 2]
        && keys.into_iter().all(|((a, b), (x, y))| is_column(a, x) && is_column(b, y))
        && !is_distinct(&join.left)
        && RowConverter::supports_fields(&types.map(SortField::new).collect::<Vec<_>>())
}

fn is_distinct(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Distinct(_) | LogicalPlan::Aggregate(_))
}

pub(super) fn counting_copies(plan: LogicalPlan) -> Rewritten {
    let join = match plan {
        LogicalPlan::Join(join) if is_with_all(&join) => join,
        other => return Ok(Transformed::no(other)),
    };
    // The keys may be cast, and then make equal what the columns tell apart.
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.into_iter().unzip();
    let copy = row_number().partition_by(left_keys.clone()).build()?.alias(COPY);
    let numbered = LogicalPlanBuilder::from(join.left).window([copy])?.build()?;
    let numbered = signed_zeros::in_window_keys(numbered)?.data;
    let named = right_keys.into_iter().zip(1..).map(|(key, n)| key.alias(format!("__aqe_key_{n}")));
    let counted = LogicalPlanBuilder::from(join.right).project(named)?;
    let right_keys = columns(counted.schema());
    let counted =
        counted.aggregate(right_keys.clone(), [count(lit(1i64)).alias(COPIES)])?.build()?;
    let matched = Join::try_new(
        Arc::new(numbered),
        Arc::new(counted),
        left_keys.into_iter().zip(right_keys).collect(),
        Some(cast(col(COPY), DataType::Int64).lt_eq(col(COPIES))),
        join.join_type,
        join.join_constraint,
        join.null_equality,
        false,
    )?;
    let rows =
        LogicalPlanBuilder::from(LogicalPlan::Join(matched)).project(columns(&join.schema))?;
    rows.build().map(Transformed::yes)
}
