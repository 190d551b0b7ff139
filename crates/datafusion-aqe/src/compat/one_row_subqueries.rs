//! DataFusion turns a correlated `EXISTS` or `IN` into a join that drops the subquery's `OFFSET`
//! (apache/datafusion#25283) or an inner `LIMIT` (#25284), and that finds no row where an aggregate
//! without groups has one for no input (#24960). Such a subquery has at most one row that matters, so
//! it becomes a test on scalar subqueries, which DataFusion joins rightly.
//!
//! ```text
//! EXISTS (SELECT 1 FROM s HAVING count(*) < 1)   =>   (SELECT count(*) FROM s) < 1
//! EXISTS (SELECT 1 FROM s OFFSET 2)              =>   (SELECT count(*) FROM s) > 2
//! ```

use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{
    Distinct, Expr, FetchType, LogicalPlanBuilder, SkipType, lit, scalar_subquery,
};

use super::correlation::{is_by_equalities, refuse};
use super::logical::{Rewritten, Stock};
use super::not_in::has_condition_with;
use crate::common::*;

pub(super) fn as_scalar_subqueries(plan: LogicalPlan) -> Rewritten {
    if !has_condition_with(&plan, |it| matches!(it, Expr::Exists(_) | Expr::InSubquery(_))) {
        return Ok(Transformed::no(plan));
    }
    plan.map_expressions(|condition| {
        condition
            .transform_up(|expr| Ok(mended(&expr)?.map_or(Transformed::no(expr), Transformed::yes)))
    })
}

/// DataFusion turns `ANY` and `ALL` into `EXISTS`.
pub(super) fn in_comparisons(plan: LogicalPlan, stock: Stock) -> Rewritten {
    let mut spelt_out = stock(plan)?;
    if spelt_out.transformed {
        spelt_out.data = spelt_out.data.transform_up_with_subqueries(as_scalar_subqueries)?.data;
    }
    Ok(spelt_out)
}

fn mended(test: &Expr) -> Result<Option<Expr>> {
    let (rows, sought, is_negated) = match test {
        Expr::Exists(test) => (&test.subquery.subquery, None, test.negated),
        Expr::InSubquery(test) => (&test.subquery.subquery, Some(&*test.expr), test.negated),
        _ => return Ok(None),
    };
    if rows.all_out_ref_exprs().is_empty() {
        return Ok(None);
    }
    let holds = match (Row::of(rows)?, sought) {
        (Some(row), None) => Some(row.is_there),
        (Some(Row { is_there, values }), Some(sought)) => {
            values.into_iter().next().map(|value| is_there.and(sought.clone().eq(value)))
        }
        (None, None) => has_row_past_offset(rows)?,
        (None, Some(_)) => None,
    };
    Ok(holds.map(|holds| if is_negated { !holds } else { holds }))
}

fn value_of(call: Expr, input: &Arc<LogicalPlan>) -> Result<Expr> {
    let value =
        LogicalPlanBuilder::from(Arc::clone(input)).aggregate(Vec::<Expr>::new(), [call])?;
    Ok(scalar_subquery(Arc::new(value.build()?)))
}

fn has_row_past_offset(rows: &LogicalPlan) -> Result<Option<Expr>> {
    match rows {
        LogicalPlan::Projection(projection) => has_row_past_offset(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => has_row_past_offset(&alias.input),
        LogicalPlan::Distinct(Distinct::All(input)) => has_row_past_offset(input),
        LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
            (_, FetchType::Literal(Some(0))) => Ok(None),
            (SkipType::Literal(0), _) => has_row_past_offset(&limit.input),
            (SkipType::Literal(skip), FetchType::Literal(_)) => {
                has_more_than(skip, &limit.input).map(Some)
            }
            _ => Ok(None),
        },
        _ if loses_limit(rows)? => has_more_than(0, &Arc::new(rows.clone())).map(Some),
        _ => Ok(None),
    }
}

pub(super) fn has_more_than(skipped: usize, rows: &Arc<LogicalPlan>) -> Result<Expr> {
    if !is_by_equalities(rows)? {
        return refuse("OFFSET or LIMIT, by anything but an equality,");
    }
    Ok(value_of(count(lit(1i64)), rows)?.gt(lit(skipped as i64)))
}

/// DataFusion drops each limit that it meets after a correlated filter, inputs first.
fn loses_limit(rows: &LogicalPlan) -> Result<bool> {
    let (mut is_correlated, mut loses) = (false, false);
    rows.clone().transform_up(|node| {
        loses |= is_correlated && matches!(node, LogicalPlan::Limit(_));
        is_correlated |= node.contains_outer_reference();
        Ok(Transformed::no(node))
    })?;
    Ok(loses)
}

/// The one row of an aggregate without groups, in the terms of the outer query.
struct Row {
    /// Never NULL.
    is_there: Expr,
    values: Vec<Expr>,
}

impl Row {
    fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        if let LogicalPlan::Aggregate(aggregate) = plan {
            let values =
                aggregate.aggr_expr.iter().map(|call| value_of(call.clone(), &aggregate.input));
            let row = || Ok(Self { is_there: lit(true), values: values.collect::<Result<_>>()? });
            return aggregate.group_expr.is_empty().then(row).transpose();
        }
        let [input] = plan.inputs()[..] else { return Ok(None) };
        let Some(row) = Self::of(input)? else { return Ok(None) };
        let outside = |expr: &Expr| {
            let replaced = expr.clone().unalias().transform_up(|it| {
                Ok(match it {
                    Expr::OuterReferenceColumn(_, column) => Transformed::yes(Expr::Column(column)),
                    Expr::Column(column) => {
                        let value = row.values.get(input.schema().index_of_column(&column)?);
                        value
                            .cloned()
                            .map_or(Transformed::no(Expr::Column(column)), Transformed::yes)
                    }
                    other => Transformed::no(other),
                })
            });
            replaced.map(|it| it.data)
        };
        Ok(match plan {
            LogicalPlan::Projection(projection) => {
                let values = projection.expr.iter().map(outside).collect::<Result<_>>()?;
                Some(Self { values, ..row })
            }
            LogicalPlan::Filter(filter) => {
                let passes = outside(&filter.predicate)?.is_true();
                Some(Self { is_there: row.is_there.and(passes), ..row })
            }
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(0), FetchType::Literal(None | Some(1..))) => Some(row),
                (SkipType::Literal(_), FetchType::Literal(_)) => {
                    Some(Self { is_there: lit(false), ..row })
                }
                _ => None,
            },
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_) => Some(row),
            _ => None,
        })
    }
}
