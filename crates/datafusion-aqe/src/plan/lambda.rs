//! Makes lambdas valid over any input.
//!
//! A lambda's parameters are numbered after its input's columns, and nothing renumbers them when
//! the input changes, so a wider one collides with them. Only their order matters: numbered after
//! any possible column, they can go anywhere.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::LambdaVariable;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::expr::any_expression;
use super::{Expr, Plan, as_plain_filter, bare, project_as};

const PAST_ALL_COLUMNS: usize = 1_000_000;

fn as_unportable(expr: &Expr) -> Option<&LambdaVariable> {
    expr.downcast_ref::<LambdaVariable>().filter(|variable| variable.index() < PAST_ALL_COLUMNS)
}

pub(super) fn portable(expr: &Expr) -> Result<Expr> {
    let renumbered = Arc::clone(expr).transform_up(|node| {
        let variable = as_unportable(&node).map(|own| {
            LambdaVariable::new(own.index() + PAST_ALL_COLUMNS, Arc::clone(own.field()))
        });
        Ok(variable
            .map_or_else(|| Transformed::no(node), |v| Transformed::yes(Arc::new(v) as Expr)))
    })?;
    Ok(renumbered.data)
}

/// `node`, ready for DataFusion's rules to merge it with the projections that we put beneath it.
pub(crate) fn with_portable_lambdas(node: Plan) -> Result<Plan> {
    let has_lambda = |expr: &Expr| expr.exists(|e| Ok(as_unportable(e).is_some())).unwrap_or(false);
    if !any_expression(&node, has_lambda) {
        return Ok(node);
    }
    if let Some(projection) = bare::<ProjectionExec>(&node) {
        let exprs = projection.expr().iter().map(|p| portable(&p.expr)).collect::<Result<_>>()?;
        return project_as(Arc::clone(projection.input()), exprs, &node.schema());
    }
    match as_plain_filter(&node) {
        Some(own) => {
            Ok(Arc::new(FilterExec::try_new(portable(own.predicate())?, Arc::clone(own.input()))?))
        }
        None => Ok(node),
    }
}
