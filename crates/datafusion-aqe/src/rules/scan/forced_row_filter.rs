//! Switches off a row filter that a provider turns on for every scan, where a sample shows that it
//! keeps too many rows to pay. The filter above the scan decides every row either way.
//!
//! ```text
//! Filter on v > 7                            Filter on v > 7
//!   scan of v, and of a where v > 7    =>      scan of v, a
//! ```

use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr as LogicalExpr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::physical_expr::{conjunction, create_physical_expr};

use super::row_filter::{LEAST_VALUES, MOST_DECODING, TOO_MANY_KEPT, Trial};
use crate::rules::peek::SMALL_SAMPLE;
use crate::rules::prelude::*;
use crate::rules::selectivity::kept_share;

/// A row filter that keeps less, by a guess or by the sample, also spares the provider's own
/// operators enough rows to pay.
const LEAST_KEPT_SHARE: f64 = 0.03;

/// All that the row filter of `scan` tests, if it has one that is worth a sample. The filter right
/// above it is by `predicate`, but the conditions that the table was given may stand higher up.
pub(super) fn condition_to_judge(
    context: &PlanningContext,
    scan: &Plan,
    predicate: &Expr,
) -> Option<Expr> {
    let table = scan.downcast_ref::<TableScanExec>().filter(|it| it.has_needless_row_filter())?;
    let (size, schema) = (estimate(scan), scan.schema());
    let given = given_conditions(table)?;
    let is_doubtful = |it| kept_share(it, &size.columns) >= LEAST_KEPT_SHARE;
    let whole = conjunction([Arc::clone(predicate), Arc::clone(&given)]);
    let is_worth_it = context.allows(DecisionKind::RowFilter)
        && !context.config().execution.parquet.pushdown_filters
        && is_movable(&whole)
        // A row filter may be all that keeps a row from a condition that fails on it.
        && !can_fail(&whole, &schema)
        && size.rows * schema.fields().len() as f64 >= context.options.scale.of(LEAST_VALUES) as f64
        && is_doubtful(&given)
        && is_doubtful(predicate);
    is_worth_it.then_some(whole)
}

/// Without those on columns that the scan does not return, which the table alone decides.
fn given_conditions(table: &TableScanExec) -> Option<Expr> {
    let columns = DFSchema::try_from(table.plan.schema()).ok()?;
    let is_returned = |it: &LogicalExpr| it.column_refs().iter().all(|it| columns.has_column(it));
    let given = unnormalize_cols(table.read.filters.iter().cloned()).into_iter();
    let parts = given.filter(is_returned).map(|it| {
        create_physical_expr(&it, &columns, &ExecutionProps::new(), &Default::default()).ok()
    });
    Some(conjunction(parts.collect::<Option<Vec<_>>>()?))
}

/// `scan`, with its row filter only if that pays.
pub(super) async fn judge(context: &PlanningContext, scan: Plan, predicate: &Expr) -> Result<Plan> {
    let Some(sample) =
        context.measure.sample(context, &scan, columns_of(predicate), SMALL_SAMPLE).await
    else {
        return Ok(scan);
    };
    let parts = split_conjunction(predicate).into_iter().cloned().collect_vec();
    let trials = sample.places.iter().map(|it| Trial::of(parts.clone(), &it.iter().collect_vec()));
    // Sorted rows may all be kept in one place, and none in another.
    let trials: Vec<_> = trials.try_collect()?;
    let best = trials.into_iter().min_by(|a, b| a.decoding.total_cmp(&b.decoding));
    let is_wasted = |it: &Trial| it.decoding > MOST_DECODING && it.kept >= LEAST_KEPT_SHARE;
    let Some(best) = best.filter(is_wasted) else { return Ok(scan) };
    let rewrite = Decision::new(DecisionKind::RowFilter, context.optimizer.tables.label(&scan));
    context.decline(
        rewrite.with("est_kept", Quantity::Share(best.kept)),
        Objection::new(TOO_MANY_KEPT),
    );
    TableScanExec::without_needless_row_filter(&scan)
}
