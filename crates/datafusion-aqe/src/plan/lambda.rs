//! Makes lambdas valid over any input.
//!
//! A lambda's parameters are numbered after its input's columns, and nothing renumbers them when
//! the input changes, so a wider one collides with them. Only their order matters: numbered after
//! any possible column, they can go anywhere.

use datafusion::physical_expr::expressions::LambdaVariable;

use crate::plan::prelude::*;

const PAST_ALL_COLUMNS: usize = 1_000_000;

pub(crate) fn as_unportable(expr: &Expr) -> Option<&LambdaVariable> {
    expr.downcast_ref::<LambdaVariable>().filter(|variable| variable.index() < PAST_ALL_COLUMNS)
}

pub(crate) fn portable(expr: &Expr) -> Result<Expr> {
    let renumbered = Arc::clone(expr).transform_up(|node| {
        let variable = as_unportable(&node).map(|own| {
            LambdaVariable::new(own.index() + PAST_ALL_COLUMNS, Arc::clone(own.field()))
        });
        Ok(variable
            .map_or_else(|| Transformed::no(node), |v| Transformed::yes(Arc::new(v) as Expr)))
    })?;
    Ok(renumbered.data)
}
