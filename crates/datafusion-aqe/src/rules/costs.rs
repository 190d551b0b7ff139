//! The costs and thresholds that several rules share. A cost is in probes of a small hash table.

use crate::stats::estimate::Estimate;

/// With fewer input rows, a look would cost about as much as a rewrite could save.
pub(super) const ROWS_WORTH_A_LOOK: usize = 65_536;
/// A smaller scan is read in the time that adapting its query takes.
pub(super) const ROWS_WORTH_SKIPPING: usize = 200_000;
/// For a rewrite that saves some nanoseconds a row, and takes about a millisecond to make.
pub(super) const ROWS_WORTH_TUNING: usize = 1_000_000;
/// Listing this many takes about a millisecond.
pub(super) const PAIRS_WORTH_SPARING: usize = 250_000;

/// Copying this many bytes costs as much as one probe.
pub(super) const BYTES_FOR_UNIT_COST: f64 = 12.0;
const COST_TO_INSERT_ROW: f64 = 3.0;

pub(super) fn hashing_cost(rows: f64, row_width: f64) -> f64 {
    rows * (COST_TO_INSERT_ROW + row_width / BYTES_FOR_UNIT_COST)
}

pub(super) fn cost_to_hash(side: &Estimate) -> f64 {
    hashing_cost(side.rows, side.row_width())
}
