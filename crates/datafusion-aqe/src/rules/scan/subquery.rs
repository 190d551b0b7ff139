//! Lets a scan skip folders and files by the values of scalar subqueries, which have run by the time
//! that it starts. DataFusion uses those only within a file that it has opened.
//!
//! ```text
//! Filter on day = (SELECT max(day) ...)   =>   the same, over a scan that skips as if for a constant
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::split_conjunction;

use super::FilteredScan;
use crate::plan::Expr;
use crate::plan::expr::{columns_of, constant_value};
use crate::plan::scan::Scan;
use crate::plan::source::label;
use crate::report::{Decision, DecisionKind, Objection};
use crate::rules::PlanningContext;
use crate::safety::{has_floats, is_movable};

impl FilteredScan {
    /// Not those on floats: a file's statistics say nothing of NaN.
    pub(super) fn parts_with_subqueries(&self) -> Vec<&Expr> {
        let schema = self.leaf.schema();
        let mut parts = split_conjunction(&self.predicate);
        parts.retain(|part| {
            part.exists(|it| Ok(it.is::<ScalarSubqueryExpr>())).unwrap_or(false)
                && is_movable(part)
                && !columns_of(part).iter().any(|&at| has_floats(schema.field(at)))
        });
        parts
    }
}

pub(super) fn skip_by_values(context: &PlanningContext, filtered: &FilteredScan) -> Result<Scan> {
    let (parts, mut scan) = (filtered.parts_with_subqueries(), filtered.scan.clone());
    let rewrite = Decision::new(DecisionKind::SubqueryPruning, label(&filtered.leaf));
    if parts.is_empty() {
        return Ok(scan);
    }
    if !context.options.enable_subquery_pruning {
        context.decline(rewrite, Objection::turned_off("aqe.enable_subquery_pruning"));
        return Ok(scan);
    }
    for part in parts {
        let known =
            Arc::clone(part).transform_up(|node| match node.is::<ScalarSubqueryExpr>() {
                true => Ok(Transformed::yes(lit(constant_value(&node)?))),
                false => Ok(Transformed::no(node)),
            })?;
        scan = scan.without_folders_failing(&known.data).skipping_by(known.data)?;
    }
    let bytes =
        |scan: &Scan| scan.files().map(|file| file.effective_size() as usize).sum::<usize>();
    context.decide(
        rewrite
            .count("files_kept", scan.files().count())
            .bytes("size_of_files_kept", bytes(&scan))
            .bytes("size_of_folders_skipped", bytes(&filtered.scan) - bytes(&scan)),
    );
    Ok(scan)
}

#[cfg(test)]
before_and_after!(
    SubqueryPruning,
    "SELECT sum(v) FROM days WHERE day = (SELECT min(k) + 1 FROM dims)"
);
