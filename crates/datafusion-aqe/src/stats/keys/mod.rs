//! Statistics of join keys, gathered only where a rule will use them.

mod bitmap;
mod bloom;
#[cfg(feature = "cluster")]
mod portable;
mod profile;
mod set;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};

#[cfg(test)]
pub(crate) use profile::HeavyKey;
pub(crate) use profile::{KeyProfile, KeyProfiler};
pub(crate) use set::{KeySet, KeyValues, bounds, integer, test_each};

/// DataFusion prunes by a list of values only up to this length.
pub(crate) const MOST_PRUNED_BY: usize = 20;
/// Many databases take no longer IN list.
pub(crate) const MOST_LISTED: usize = 1000;

/// One hash for each row. It builds on the hash join's own, so keys that join hash alike.
pub(crate) fn hash_keys(keys: &[ArrayRef], seed: u64) -> Result<Vec<u64>> {
    let mut hashes = vec![0; keys.first().map_or(0, |key| key.len())];
    create_hashes(keys, &RandomState::with_seed(0x5eed), &mut hashes)?;
    let seed = mix(seed);
    hashes.iter_mut().for_each(|hash| *hash = mix(*hash ^ seed));
    Ok(hashes)
}

/// Gives each row with a NULL key a hash of its own, from its number after `first_row`.
pub(crate) fn spread_nulls(keys: &[ArrayRef], hashes: &mut [u64], first_row: u64) {
    let Some(nulls) = set::nulls_of(keys) else { return };
    for row in (!nulls.inner()).set_indices() {
        hashes[row] = mix(first_row + row as u64);
    }
}

pub(crate) fn partition_of(hash: u64, partitions: usize) -> usize {
    (((hash >> 32) * partitions as u64) >> 32) as usize
}

/// Spreads every input bit over the result.
pub(crate) fn mix(value: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let value = (value ^ (value >> 32)).wrapping_mul(ODD);
    let value = (value ^ (value >> 29)).wrapping_mul(ODD);
    value ^ (value >> 32)
}
