//! `x IN (subquery)` is NULL if there is no match and either side has a NULL. DataFusion makes it false
//! instead, except in a `NOT IN` that stands alone and is not correlated (apache/datafusion#8241,
//! #25336, #25339, #25340, #25347, #25474). Wherever the difference shows, it is spelt out:
//!
//! ```text
//! x IN s   =>   EXISTS (s where y = x) OR NULL AND (EXISTS (s where y IS NULL) OR x IS NULL AND EXISTS (s))
//! ```

use datafusion::common::{Column, DFSchema, ExprSchema};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder, col, exists, lit};

use super::one_row_subqueries::has_more_than;
use crate::common::*;

const ITEM: &str = "__aqe_item";

pub(super) fn with_nulls(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_condition_with(&plan, |it| matches!(it, Expr::InSubquery(_))) {
        return Ok(Transformed::no(plan));
    }
    let schema = merge_schema(&plan.inputs());
    plan.map_expressions(|condition| mend(condition, Place::Alone, &schema))
}

/// DataFusion plans `IN` and `EXISTS` only in a filter. One in a join's condition becomes that first.
pub(super) fn has_condition_with(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let LogicalPlan::Filter(filter) = plan else { return false };
    filter.predicate.exists(|it| Ok(test(it))).unwrap_or(false)
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Beneath nothing but ANDs.
    Alone,
    /// Beneath ANDs and ORs, where NULL still means the same as false.
    Positive,
    Elsewhere,
}

fn mend(expr: Expr, place: Place, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let inner = match &expr {
        Expr::InSubquery(test) if is_misread(test, place, schema)? => {
            return spelt_out(test, schema).map(Transformed::yes);
        }
        Expr::Not(inner) => match &**inner {
            Expr::InSubquery(test) => {
                let negated =
                    Expr::InSubquery(InSubquery { negated: !test.negated, ..test.clone() });
                return mend(negated, place, schema);
            }
            _ => Place::Elsewhere,
        },
        Expr::BinaryExpr(both) if both.op == Operator::And => place,
        Expr::BinaryExpr(both) if both.op == Operator::Or && place != Place::Elsewhere => {
            Place::Positive
        }
        _ => Place::Elsewhere,
    };
    expr.map_children(|child| mend(child, inner, schema))
}

fn is_misread(test: &InSubquery, place: Place, schema: &DFSchema) -> Result<bool> {
    let list = &test.subquery.subquery;
    let is_correlated = !list.all_out_ref_exprs().is_empty();
    let has_nulls =
        test.expr.nullable(schema)? || list.schema().fields().iter().any(|it| it.is_nullable());
    Ok(match (place, test.negated) {
        _ if test.expr.is_volatile() || list.schema().fields().len() != 1 => false,
        (Place::Alone | Place::Positive, false) => false,
        // Its join would take a NULL in the correlated columns for one in the list. It also needs a key,
        // and looks for NULLs only in the columns that it reads.
        (Place::Alone, true) => {
            let columns = test.expr.column_refs();
            let is_nullable =
                |it: &&Column| schema.field_from_column(it).is_ok_and(|it| it.is_nullable());
            is_correlated
                || columns.is_empty()
                || test.expr.nullable(schema)? && !columns.iter().any(is_nullable)
        }
        _ => has_nulls,
    })
}

fn spelt_out(test: &InSubquery, schema: &DFSchema) -> Result<Expr> {
    // Under a name of its own, since the list may read the same table as the query.
    let list = LogicalPlanBuilder::from(Arc::clone(&test.subquery.subquery));
    let named = Expr::from(list.schema().qualified_field(0)).alias(ITEM);
    let (item, list) = (col(ITEM), list.project([named])?);
    let may_hold_null = list.schema().field(0).is_nullable();
    let any = |rows: LogicalPlanBuilder| -> Result<Expr> {
        let is_correlated = !rows.plan().all_out_ref_exprs().is_empty();
        match is_correlated {
            true => Ok(exists(Arc::new(rows.build()?))),
            false => has_more_than(0, &Arc::new(rows.limit(0, Some(1))?.build()?)),
        }
    };
    let outer = |column: Column| {
        Ok(Expr::OuterReferenceColumn(
            Arc::clone(schema.qualified_field_from_column(&column)?.1),
            column,
        ))
    };
    let sought = test.expr.as_ref().clone().transform_up(|it| match it {
        Expr::Column(column) => outer(column).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    })?;
    let mut doubts = Vec::new();
    if may_hold_null {
        doubts.push(any(list.clone().filter(item.clone().is_null())?)?);
    }
    if test.expr.nullable(schema)? {
        doubts.push(test.expr.as_ref().clone().is_null().and(any(list.clone())?));
    }
    let doubt =
        doubts.into_iter().reduce(Expr::or).map(|it| lit(ScalarValue::Boolean(None)).and(it));
    let is_in = doubt.into_iter().fold(any(list.filter(item.eq(sought.data))?)?, Expr::or);
    Ok(if test.negated { !is_in } else { is_in })
}
