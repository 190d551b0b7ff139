//! DataFusion merges projections without renumbering the parameters of their lambdas
//! (apache/datafusion#24372).

use crate::plan::expr::any_expression;
use crate::plan::lambda::{as_unportable, portable};
use crate::plan::prelude::*;

/// `node`, ready for DataFusion's rules to merge it with the projections that we put beneath it.
pub(super) fn with_portable_lambdas(node: &Plan) -> Result<Option<Plan>> {
    let has_lambda = |expr: &Expr| expr.exists(|e| Ok(as_unportable(e).is_some())).unwrap_or(false);
    if !any_expression(node, has_lambda) {
        return Ok(None);
    }
    if let Some(projection) = bare::<ProjectionExec>(node) {
        let exprs = projection.expr().iter().map(|p| portable(&p.expr)).collect::<Result<_>>()?;
        return project_as(Arc::clone(projection.input()), exprs, &node.schema()).map(Some);
    }
    let own = as_plain_filter(node);
    own.map(|own| filter(Arc::clone(own.input()), portable(own.predicate())?)).transpose()
}
