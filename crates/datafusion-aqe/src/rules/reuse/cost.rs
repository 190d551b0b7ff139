//! Whether running copies once beats running each.
//!
//! Sharing saves the copies' scans and joins. It pays for storing the rows, and each reader then
//! goes through all of them. So copies that keep much of a large table run apart.

use super::view::Fused;
use crate::rules::prelude::*;
use crate::rules::scan::skipping::rows_skipped;
use crate::rules::subplan::can_sample;
use crate::stats::sharing_cost::{SharingCost, Work};

/// Against the work of scanning a row.
const COST_TO_STORE_ROW: f64 = 1.5;
/// For a reader with a condition of its own, which the shared plan has tested too.
const COST_TO_PICK_ROW: f64 = 0.3;
const COST_TO_TEST_ROW: f64 = 0.15;

pub(super) const TOO_COSTLY: Objection =
    Objection::new("sharing would cost as much as running the copies");

fn work_of(plan: &Plan, cost_of_output_row: f64, site: &Site) -> Work {
    let size = estimate(plan);
    let work = (size.work - rows_skipped(plan, site)).max(0.0);
    let made = size.rows.min(work);
    Work { fixed: work - made, for_kept_rows: made * (1.0 + cost_of_output_row) }
}

pub(super) fn sharing_cost(copies: &[&Plan], fused: &Fused, site: &Site) -> SharingCost {
    let mut apart = Work::default();
    for own in copies.iter().map(|copy| work_of(copy, 0.0, site)) {
        apart.fixed += own.fixed;
        apart.for_kept_rows += own.for_kept_rows;
    }
    let pickers = fused.views.iter().filter(|view| view.rows.is_some()).count() as f64;
    let mut shared = work_of(&fused.plan, COST_TO_STORE_ROW + pickers * COST_TO_PICK_ROW, site);
    // Every row that is read meets the condition of every copy.
    if can_sample(&fused.plan) && copies.iter().all(|copy| estimate(copy).rows <= 1.0) {
        shared.fixed *= 1.0 + copies.len() as f64 * COST_TO_TEST_ROW;
    }
    SharingCost { copies: copies.len(), apart, shared }
}
