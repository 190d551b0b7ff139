//! The least memory in which a query can get on: its scans' buffers, and one task of each operator.

use super::scan::rows_of_largest_group;
use super::scan::skipping::rows_skipped;
use crate::rules::prelude::*;

/// A row group is held as it is stored, beside its pages and the batches on their way up.
const COPIES_IN_A_SCAN: f64 = 1.5;
/// A table that doubles, or rows and their sorted copy.
const COPIES_IN_AN_OPERATOR: f64 = 3.0;
/// An operator that needs more than this share of the pool works in parts.
const SHARE_OF_ONE_TASK: f64 = 0.25;

/// In bytes. Stages run in turn, so only the largest scan counts.
pub(crate) fn least_working_set(raw: &Plan, context: &PlanningContext, cores: usize) -> usize {
    let (site, pool) = (context.site(), context.machine.pool_size.unwrap_or(usize::MAX) as f64);
    let bytes_of = |plan: &Plan| {
        let size = estimate(plan);
        size.rows.min(size.work - rows_skipped(plan, &site)).max(0.0) * size.row_width()
    };
    let (mut of_scan, mut of_operators) = (0.0, 0.0);
    for node in nodes(raw) {
        let holds = node.is::<SortExec>() && node.fetch().is_none()
            || window_exprs(node).is_some()
            || as_final_aggregate(node).is_some();
        let held = match JoinNode::of(node) {
            Some(join) => bytes_of(join.left).min(bytes_of(join.right)),
            None if holds => bytes_of(node),
            None => 0.0,
        };
        of_operators += (COPIES_IN_AN_OPERATOR * held).min(SHARE_OF_ONE_TASK * pool);
        if as_file_scan(node).is_some() {
            let size = estimate(node);
            let batch_rows = site.config.execution.batch_size.get() as f64;
            let open = rows_of_largest_group(node, &site).unwrap_or(batch_rows) * cores as f64;
            of_scan = f64::max(of_scan, COPIES_IN_A_SCAN * size.rows.min(open) * size.row_width());
        }
    }
    (of_scan + of_operators) as usize
}
