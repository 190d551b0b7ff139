//! Divides an overloaded partition of a join among several tasks.
//!
//! Each piece of one side is joined with all of that partition of the other side. That gives the
//! same rows if what becomes of a row on the cut side does not depend on its fellows: either side
//! of an inner join, and the preserved side of an outer, semi, anti or mark join.
//!
//! A partition's load counts the rows that it will produce, since a hot key can multiply few rows
//! into many.
//!
//! ```text
//! task: left[3] x right[3]   =>   tasks: left[3, first half] x right[3], left[3, second half] x right[3]
//! ```

use std::collections::BTreeMap;

use datafusion::common::JoinSide::{self, Left, Right};

use super::SIDES;
use super::out_of_core::side_of;
use crate::plan::join::JoinSpec;
use crate::rules::layout::Load;
use crate::stats::Size;
use crate::stats::keys::{KeyProfile, partition_of};

const MAX_PIECES: usize = 256;

/// One side of a partitioned join.
pub(crate) struct Shuffled {
    pub sizes: Vec<Size>,
    pub profile: Option<KeyProfile>,
}

/// How many pieces each side is cut into. Every pair of pieces is a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pieces {
    pub left: usize,
    pub right: usize,
}

pub(crate) fn loads(left: &Shuffled, right: &Shuffled) -> Vec<Load> {
    let width = |side: &Shuffled| {
        let total: Size = side.sizes.iter().copied().sum();
        total.bytes as f64 / total.rows.max(1) as f64
    };
    let row_width = width(left) + width(right);
    // Small enough that a sum over all partitions cannot overflow.
    let most = usize::MAX / (left.sizes.len() + 1) / 2;
    let load = |((&left, &right), rows): ((_, _), f64)| Load {
        inputs: vec![left, right],
        output_bytes: ((rows * row_width) as usize).min(most),
    };
    left.sizes.iter().zip(&right.sizes).zip(matches_by_partition(left, right)).map(load).collect()
}

fn matches_by_partition(left: &Shuffled, right: &Shuffled) -> Vec<f64> {
    let count = left.sizes.len();
    let (Some(left_keys), Some(right_keys)) = (&left.profile, &right.profile) else {
        return vec![0.0; count];
    };
    let (left, right) = (Spread::of(&left.sizes, left_keys), Spread::of(&right.sizes, right_keys));
    let keys_each = (left.light_keys.max(right.light_keys) / count as f64).max(1.0);
    let light = left.light_rows.iter().zip(&right.light_rows);
    let mut matches: Vec<_> = light.map(|(l, r)| l * r / keys_each).collect();
    let only_right = right.heavy.keys().filter(|hash| !left.heavy.contains_key(hash));
    for &hash in left.heavy.keys().chain(only_right) {
        matches[partition_of(hash, count)] += left.rows_of(hash) * right.rows_of(hash);
    }
    matches
}

/// A side's rows, as its heavy keys and the rest.
struct Spread {
    heavy: BTreeMap<u64, f64>,
    light_rows: Vec<f64>,
    light_keys: f64,
    rows_per_light_key: f64,
}

impl Spread {
    fn of(sizes: &[Size], profile: &KeyProfile) -> Self {
        let mut light_rows: Vec<_> = sizes.iter().map(|size| size.rows as f64).collect();
        for key in &profile.heavy {
            let rows = &mut light_rows[partition_of(key.hash, sizes.len())];
            *rows = (*rows - key.rows).max(0.0);
        }
        let light_keys = (profile.distinct - profile.heavy.len() as f64).max(1.0);
        Self {
            heavy: profile.heavy.iter().map(|key| (key.hash, key.rows)).collect(),
            rows_per_light_key: light_rows.iter().sum::<f64>() / light_keys,
            light_rows,
            light_keys,
        }
    }

    fn rows_of(&self, hash: u64) -> f64 {
        self.heavy.get(&hash).copied().unwrap_or(self.rows_per_light_key)
    }
}

/// How to cut a skewed partition into tasks of about `target` bytes, if cutting it helps.
pub(crate) fn cut(spec: &JoinSpec, load: &Load, target: usize) -> Option<Pieces> {
    let wanted = load.bytes().div_ceil(target).clamp(2, MAX_PIECES);
    let if_allowed = |side, pieces: usize| if spec.can_cut(side) { pieces } else { 1 };
    // Each piece reads the other side again, so it must save more than that.
    let most = |side: JoinSide| {
        let (own, other) = (side_of(load, side), side_of(load, side.negate()));
        let worthwhile = own.bytes.saturating_add(load.output_bytes) / other.bytes.max(1);
        if_allowed(side, worthwhile.min(own.rows).max(1))
    };
    let larger = if most(Left) >= most(Right) { Left } else { Right };
    // The smaller side is cut only for its own size; the larger takes the rest.
    let by_size = side_of(load, larger.negate()).bytes.div_ceil(target);
    let of_smaller = if_allowed(larger.negate(), by_size.clamp(1, MAX_PIECES.isqrt()));
    let of_larger = if_allowed(larger, wanted.div_ceil(of_smaller).min(most(larger) * of_smaller));
    let [left, right] = SIDES.map(|side| if side == larger { of_larger } else { of_smaller });
    (left * right > 1).then_some(Pieces { left, right })
}

#[cfg(test)]
mod tests {
    use datafusion::common::JoinType;

    use super::*;
    use crate::config::AdaptiveOptions;
    use crate::rules::layout::skew::skewed;
    use crate::stats::keys::HeavyKey;

    fn megabytes(sizes: &[usize]) -> Vec<Size> {
        sizes.iter().map(|mb| Size { rows: mb << 16, bytes: mb << 20 }).collect()
    }

    fn by_bytes(left: &[usize], right: &[usize]) -> Vec<Load> {
        let side = |sizes| Shuffled { sizes: megabytes(sizes), profile: None };
        loads(&side(left), &side(right))
    }

    #[test]
    fn one_of_two_partitions_can_be_skewed() {
        assert_eq!(skewed(&by_bytes(&[900, 100], &[1, 1]), &Default::default()), [true, false]);
    }

    #[test]
    fn a_partition_under_either_limit_stays_whole() {
        let options = AdaptiveOptions::default();
        assert_eq!(skewed(&by_bytes(&[60, 1, 1], &[1, 1, 1]), &options), [false; 3]);
        assert_eq!(skewed(&by_bytes(&[290, 100, 100], &[1, 1, 1]), &options), [false; 3]);
    }

    #[test]
    fn a_key_that_multiplies_rows_is_seen_though_its_bytes_are_few() {
        let profile =
            KeyProfile { distinct: 5e7, heavy: vec![HeavyKey { hash: 0, rows: 20_000.0 }] };
        let side = Shuffled { sizes: megabytes(&[4; 200]), profile: Some(profile) };
        let flags = skewed(&loads(&side, &side), &Default::default());
        assert!(flags[0] && !flags[1..].contains(&true));
    }

    #[test]
    fn only_a_side_that_the_join_type_allows_is_cut() {
        let pieces = |kind, left, right| {
            cut(&JoinSpec::new(kind, Vec::new()), &by_bytes(&[left], &[right])[0], 100 << 20)
        };
        assert_eq!(pieces(JoinType::Inner, 400, 400), Some(Pieces { left: 2, right: 4 }));
        assert_eq!(pieces(JoinType::LeftAnti, 790, 10), Some(Pieces { left: 8, right: 1 }));
        assert_eq!(pieces(JoinType::Right, 10, 790), Some(Pieces { left: 1, right: 8 }));
        assert_eq!(pieces(JoinType::Left, 10, 790), None);
        assert_eq!(pieces(JoinType::Full, 790, 10), None);
    }
}
