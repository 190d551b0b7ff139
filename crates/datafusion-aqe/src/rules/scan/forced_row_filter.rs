//! Switches off a row filter that a provider turns on for every scan, where a sample shows that it
//! keeps too many rows to pay. The filter above the scan decides every row either way.
//!
//! ```text
//! Filter on v > 7                            Filter on v > 7
//!   scan of v, and of a where v > 7    =>      scan of v, a
//! ```

use std::sync::Arc;

use datafusion::physical_expr::split_conjunction;
use itertools::Itertools;

use super::row_filter::{LEAST_VALUES, MOST_DECODING, TOO_MANY_KEPT, Trial};
use crate::plan::expr::columns_of;
use crate::plan::source::is_remote_scan;
use crate::plan::table_scan::TableScanExec;
use crate::plan::{Expr, Plan};
use crate::report::{Decision, DecisionKind, Objection, Quantity};
use crate::rules::PlanningContext;
use crate::rules::estimator::estimate;
use crate::rules::step::{Planned, Request, Then, ask, done};
use crate::safety::{can_fail, is_movable};

/// Whether `scan`, beneath a filter by `predicate`, has such a row filter and is worth a sample.
pub(super) fn is_worth_judging(context: &PlanningContext, scan: &Plan, predicate: &Expr) -> bool {
    let values = || estimate(scan).rows * scan.schema().fields().len() as f64;
    scan.downcast_ref::<TableScanExec>().is_some_and(TableScanExec::has_needless_row_filter)
        && context.options.enable_row_filters
        && context.capabilities.can_look_ahead
        && !context.config().execution.parquet.pushdown_filters
        && !is_remote_scan(scan)
        && is_movable(predicate)
        // A row filter may be all that keeps a row from a condition that fails on it.
        && !can_fail(predicate, &scan.schema())
        && values() >= context.options.scale.of(LEAST_VALUES) as f64
}

/// `scan`, with its row filter only if that pays.
pub(super) fn judge(context: Arc<PlanningContext>, scan: Plan, predicate: Expr) -> Planned<Plan> {
    let (plan, columns) = (Arc::clone(&scan), columns_of(&predicate));
    ask(|reply| Request::Sample { plan, columns, reply }).then(move |sample| {
        let Some(sample) = sample else { return done(scan) };
        let parts = split_conjunction(&predicate).into_iter().cloned().collect_vec();
        let trials =
            sample.places.iter().map(|it| Trial::of(parts.clone(), &it.iter().collect_vec()));
        // Sorted rows may all be kept in one place, and none in another.
        let trials: Vec<_> = trials.try_collect()?;
        let best = trials.into_iter().min_by(|a, b| a.decoding.total_cmp(&b.decoding));
        let Some(best) = best.filter(|it| it.decoding > MOST_DECODING) else { return done(scan) };
        let rewrite = Decision::new(DecisionKind::RowFilter, context.optimizer.tables.label(&scan));
        context.decline(
            rewrite.with("est_kept", Quantity::Share(best.kept)),
            Objection::new(TOO_MANY_KEPT),
        );
        done(TableScanExec::without_needless_row_filter(&scan)?)
    })
}
