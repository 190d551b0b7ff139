//! A scalar subquery is NULL if it has no row, but DataFusion takes it to be as nullable as its column
//! (apache/datafusion#24513). It then drops an `IS NULL` or a `coalesce` around it.

use datafusion::logical_expr::{Expr, LogicalPlanBuilder, try_cast};

use super::logical::Scope;
use crate::common::*;

pub(super) fn nullable(expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
    let Expr::ScalarSubquery(subquery) = expr else { return Ok(None) };
    let rows = &subquery.subquery;
    let column = rows.schema().iter().next();
    let Some((table, field)) = column.filter(|(_, it)| !it.is_nullable() && !has_a_row(rows))
    else {
        return Ok(None);
    };
    let value = try_cast(Expr::from((table, field)), field.data_type().clone());
    let nullable = LogicalPlanBuilder::from(Arc::clone(rows))
        .project([value.alias_qualified(table.cloned(), field.name())])?;
    Ok(Some(Expr::ScalarSubquery(subquery.with_plan(Arc::new(nullable.build()?)))))
}

fn has_a_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => has_a_row(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => has_a_row(&alias.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}
