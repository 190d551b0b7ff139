//! Sizes a join's tasks so that each one's hash table fits in memory.
//!
//! Both inputs are partitioned by key, and a few partitions are joined at a time. A partition that
//! is too large is divided again with another seed. What no seed divides is a single key: then the
//! other side is hashed if that fits, and otherwise the hashed side is taken a piece at a time.
//!
//! ```text
//! HashJoin(left, right)   =>   Sealed: HashJoin(left[p], right[p]) for a few partitions p at a time
//! ```

use datafusion::common::JoinSide;

use super::Join;
use crate::rules::layout::Load;
use crate::stats::Size;

/// The most that DataFusion reserves for a row: 17 bytes a bucket, in a table under half full.
const TABLE_BYTES_PER_ROW: usize = 39;

/// What a hash join reserves for a side of this size.
pub(crate) fn hash_table_need(size: Size) -> usize {
    size.bytes.saturating_add(size.rows.saturating_mul(TABLE_BYTES_PER_ROW))
}

impl Join {
    /// `size`, with what this join's indexes take beyond a hash table.
    pub(super) fn with_indexes(&self, size: Size) -> Size {
        let extra = self.index_bytes_per_row.saturating_sub(TABLE_BYTES_PER_ROW);
        Size { bytes: size.bytes.saturating_add(size.rows.saturating_mul(extra)), ..size }
    }

    pub(super) fn table_need(&self, size: Size) -> usize {
        hash_table_need(self.with_indexes(size))
    }
}

/// A side whose table fits, if either does.
pub(crate) fn side_that_fits(load: &Load, preferred: JoinSide, limit: usize) -> Option<JoinSide> {
    let fits = |side: &JoinSide| hash_table_need(side_of(load, *side)) <= limit;
    [preferred, preferred.negate()].into_iter().find(fits)
}

pub(crate) fn side_of(load: &Load, side: JoinSide) -> Size {
    load.inputs[usize::from(side == JoinSide::Right)]
}

/// Pieces are cut by rows, which may differ in width, so they aim for half of the limit.
pub(crate) fn pieces_to_fit(size: Size, task_limit: usize) -> usize {
    hash_table_need(size).div_ceil((task_limit / 2).max(1)).clamp(1, size.rows.max(1))
}
