//! Lets a scan skip folders and files by the values of scalar subqueries, which have run by the time
//! that it starts. DataFusion uses those only within a file that it has opened.
//!
//! ```text
//! Filter on day = (SELECT max(day) ...)   =>   the same, over a scan that skips as if for a constant
//! ```

use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;

use super::FilteredScan;
use crate::plan::expr::constant_value;
use crate::rules::costs::ROWS_WORTH_SKIPPING;
use crate::rules::prelude::*;
use crate::safety::has_floats;

impl FilteredScan {
    /// Not those on floats: a file's statistics say nothing of NaN.
    fn parts_with_subqueries(&self) -> Vec<&Expr> {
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

pub(in crate::rules) struct SubqueryValues(FilteredScan);

#[async_trait]
impl Rule for SubqueryValues {
    fn find(node: &Plan, _: &Site) -> Option<Self> {
        FilteredScan::of(node).filter(|it| !it.parts_with_subqueries().is_empty()).map(Self)
    }

    fn may_gain(node: &Plan, site: &Site) -> bool {
        Self::find(node, site).is_some_and(|Self(it)| {
            it.scan.files().nth(1).is_some()
                && estimate(&it.leaf).rows >= site.options.scale.of(ROWS_WORTH_SKIPPING) as f64
        })
    }

    fn decision(&self) -> Option<Decision> {
        Some(self.0.decision(DecisionKind::SubqueryPruning, str::to_owned))
    }

    async fn apply(self: Box<Self>, _: Plan, _: &Arc<PlanningContext>) -> Result<Outcome> {
        let (filtered, mut scan) = (&self.0, self.0.scan.clone());
        for part in filtered.parts_with_subqueries() {
            let known =
                Arc::clone(part).transform_up(|node| match node.is::<ScalarSubqueryExpr>() {
                    true => Ok(Transformed::yes(lit(constant_value(&node)?))),
                    false => Ok(Transformed::no(node)),
                })?;
            scan = scan.without_folders_failing(&known.data).skipping_by(known.data)?;
        }
        let bytes = |scan: &Scan| scan.files().map(|file| file.effective_size()).sum::<u64>();
        let (files, kept) = (scan.files().count(), bytes(&scan));
        Ok(Outcome::rewritten(filtered.over(scan)?)
            .count("files_kept", files as f64)
            .with("size_of_files_kept", Quantity::Bytes(kept))
            .with("size_of_folders_skipped", Quantity::Bytes(bytes(&filtered.scan) - kept)))
    }
}

before_and_after!(
    SubqueryPruning,
    "SELECT sum(v) FROM days WHERE day = (SELECT min(k) + 1 FROM dims)"
);
